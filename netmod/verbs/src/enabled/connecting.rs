//! Setting up links.
//!
//! Each side makes its queue pairs once, at its own dial or at the peer's hello, so two dials that cross need no
//! tie-break. A side may send once it knows that the other is connected: from an answer, or from a first message.

use std::io;
use std::rc::Rc;
use std::time::Instant;

use bytemuck::Zeroable;
use nemra_base::{Error, ErrorKind, Rank, Result, limits, nonce};
use nemra_netmod::Sink;
use nemra_verbs::{AddressHandle, Connection, QueuePair};

use super::card::{Card, Path};
use super::choice::{RETRIES, ack_timeout};
use super::dial::{Dial, ROUNDS};
use super::endpoint::Verbs;
use super::frames::{self, Frames};
use super::greeter::{self, Greeting, kind};
use super::link::{Link, State};
use super::peers::Peer;
use super::reason::Reason;
use super::transfers::{self, Transfers};
use super::wire::Control;

/// The code for 0.06 ms: about the time in which a receiver empties its queue.
const RECEIVER_PAUSE: u8 = 5;
/// Each try to resolve a RoCE neighbour may take the kernel a second.
const RESOLVE_TRIES: u32 = 3;

/// The completions that can be outstanding with an inbox of `receives` and this many links.
pub(super) fn completions_for(receives: u32, links: usize) -> u32 {
    let each = frames::SHAPE.sends + transfers::SHAPE.sends;
    (receives + greeter::SHAPE.sends + greeter::SHAPE.receives).saturating_add(each.saturating_mul(links as u32))
}

impl Verbs {
    pub(super) fn dial(&mut self, peer: Rank, card: &[u8]) -> Result<()> {
        let malformed = || Error::peer_failed(peer, "has a malformed verbs card, or another version of nemra");
        let card = Card::parse(card).ok_or_else(malformed)?;
        match self.peers.get(peer) {
            Some(Peer::Unknown) => self.add_link(peer, card)?,
            Some(Peer::Linked(_)) => {}
            Some(Peer::Gone(_)) | None => return Err(self.peers.why_not_open(peer)),
        }
        let link = self.peers.link(peer).expect("it has one now");
        if !link.announced && link.dial.is_none() {
            let now = Instant::now();
            link.dial = Some(Dial::new(now, self.peer_timeout / ROUNDS));
            self.dialling.push(peer);
            self.advance_dial(peer, now);
        }
        Ok(())
    }

    fn add_link(&mut self, peer: Rank, card: Card) -> Result<()> {
        let path = card.path_from(&self.adapter.choice).map_err(|what| Error::peer_failed(peer, what))?;
        self.reserve_completions()?;
        let (adapter, inbox) = (&self.adapter, Some(&self.inbox.queue));
        let pair = |shape| {
            limits::retrying(|| {
                QueuePair::reliable(&adapter.domain, &self.completions, inbox, adapter.attachment(), shape)
            })
            .map_err(|cause| adapter.failed(format!("make a queue pair for {peer}"), cause))
        };
        let link = Link {
            frames: Frames::new(pair(frames::SHAPE)?, peer),
            transfers: Transfers::new(pair(transfers::SHAPE)?, peer, path.longest_message),
            rendezvous: Default::default(),
            peer,
            state: State::Calling,
            epoch: 0,
            listed: false,
            announced: false,
            watched: false,
            card,
            path,
            address: None,
            // Random, so that late packets for an earlier owner of the queue pair's number are out of sequence.
            sequence: bytemuck::pod_read_unaligned(&nonce()[..4]),
            dial: None,
        };
        self.peers.insert(link);
        Ok(())
    }

    /// Makes room in the completion queue for one more link.
    fn reserve_completions(&self) -> Result<()> {
        let (links, most) = (self.peers.link_count(), self.adapter.limits().completions);
        let needed = completions_for(self.inbox.depth, links + 1);
        if needed <= self.completions.capacity() {
            return Ok(());
        }
        if needed > most {
            let device = &self.adapter.choice.device;
            let message = format!("{device} has room for the completions of only {links} peers; use another netmod");
            return Err(Error::new(ErrorKind::Exhausted, message));
        }
        let capacity = needed.saturating_add(needed / 2).min(most);
        limits::retrying(|| self.completions.resize(capacity))
            .map_err(|cause| self.adapter.failed("enlarge a completion queue", cause))
    }

    /// Runs the timers of all dials, and returns the next.
    pub(super) fn advance_dials(&mut self, now: Instant) -> Option<Instant> {
        let (mut dialling, mut next) = (std::mem::take(&mut self.dialling), None::<Instant>);
        dialling.retain(|&peer| {
            let deadline = self.advance_dial(peer, now);
            next = next.into_iter().chain(deadline).min();
            deadline.is_some()
        });
        self.dialling = dialling;
        next
    }

    fn advance_dial(&mut self, peer: Rank, now: Instant) -> Option<Instant> {
        let link = self.peers.link(peer).filter(|link| !matches!(link.state, State::Failing(_)))?;
        let dial = link.dial.as_mut()?;
        let mut verdict = dial.verdict(&self.adapter, &link.card, now).map(str::to_owned);
        if let Some(fault) = &self.greeter.fault {
            verdict = Some(format!("cannot be dialled, since the datagram queue pair here has failed: {fault}"));
        }
        if verdict.is_none() && dial.is_time_to_greet(now) {
            let greeted = self.greet(peer, kind::HELLO);
            let dial = self.peers.link(peer)?.dial.as_mut()?;
            dial.unresolved = if greeted.is_ok() { 0 } else { dial.unresolved + 1 };
            let failure = greeted.err().filter(|_| dial.unresolved >= RESOLVE_TRIES);
            verdict = failure.map(|cause| format!("has a RoCE address that does not resolve: {cause}"));
        }
        if let Some(what) = verdict {
            self.give_up_dial(peer, self.blame(peer, what));
        }
        Some(self.peers.link(peer)?.dial.as_ref()?.deadline(now))
    }

    /// The link stays, since the peer may have its numbers and yet connect to it.
    fn give_up_dial(&mut self, peer: Rank, cause: Error) {
        if self.peers.link(peer).and_then(|link| link.dial.take()).is_some() {
            self.unreachable.push((peer, cause));
        }
    }

    #[cold]
    pub(super) fn report_unreachable(&mut self, sink: &mut dyn Sink) {
        for (peer, cause) in self.unreachable.drain(..) {
            // The peer's own dial may have connected the two since.
            if self.peers.link(peer).is_none_or(|link| !link.announced) {
                sink.unreachable(peer, cause);
            }
        }
    }

    /// Sends a greeting to a peer that has a link.
    pub(super) fn greet(&mut self, peer: Rank, kind: u16) -> io::Result<()> {
        let greeting = self.greeting(peer, kind);
        let Some(link) = self.peers.link(peer) else { return Ok(()) };
        let address = match &link.address {
            Some(address) => address.clone(),
            None => link.address.insert(Rc::new(AddressHandle::new(&self.adapter.domain, &link.path.route)?)).clone(),
        };
        let (frames, transfers) = (link.frames.pair.number(), link.transfers.pair.number());
        self.shared.counters.greetings += 1;
        self.greeter.send(Greeting { frames, transfers, sequence: link.sequence, ..greeting }, &link.card, address);
        Ok(())
    }

    /// Tells a dialler why this rank cannot connect to it.
    fn refuse(&mut self, peer: Rank, card: &Card, cause: &Error) {
        self.turn_away(
            card,
            Greeting { reason: Reason::new(&cause.to_string()), ..self.greeting(peer, kind::REFUSAL) },
        );
    }

    /// Answers a hello for which there is no link. If this fails, the hello comes again.
    fn turn_away(&mut self, card: &Card, greeting: Greeting) {
        if let Ok(path) = card.path_from(&self.adapter.choice)
            && let Ok(address) = AddressHandle::new(&self.adapter.domain, &path.route)
        {
            self.greeter.send(greeting, card, Rc::new(address));
        }
    }

    fn greeting(&self, to: Rank, kind: u16) -> Greeting {
        let (from, reads_served) = (self.rank.0, self.adapter.limits().reads_served.into());
        Greeting { card: self.card, from, to: to.0, kind, reads_served, ..Greeting::zeroed() }
    }

    #[cold]
    pub(super) fn on_datagram(&mut self, slot: u32, len: usize, sink: &mut dyn Sink) {
        let greeting = self.greeter.receive(slot, len, &self.card);
        let Some(greeting) = greeting.filter(|it| it.to == self.rank.0 && it.from < self.peers.size()) else {
            self.shared.counters.rejected_greetings += 1;
            return;
        };
        let (peer, card) = (Rank(greeting.from), &greeting.card);
        if greeting.kind == kind::HELLO {
            match self.peers.get(peer) {
                Some(Peer::Linked(_)) => {}
                Some(Peer::Unknown) if !self.shared.closing => {
                    if let Err(cause) = self.add_link(peer, *card) {
                        return self.refuse(peer, card, &cause);
                    }
                }
                _ => return self.turn_away(card, self.greeting(peer, kind::GOODBYE)),
            }
        }
        if self.peers.link(peer).is_none_or(|link| link.card != *card || matches!(link.state, State::Failing(_))) {
            return;
        }
        match greeting.kind {
            kind::HELLO | kind::ANSWER => self.join(peer, &greeting, sink),
            kind::REFUSAL => {
                // The peer is alive, so this is not its failure, of which the other ranks would be told.
                let text = format!("{peer} refused a verbs connection: {}", greeting.reason.text());
                self.give_up_dial(peer, Error::new(ErrorKind::Exhausted, text));
            }
            kind::GOODBYE => self.fail(peer, "closed its verbs connection"),
            _ => self.reject(peer, "sent a malformed verbs greeting"),
        }
    }

    fn join(&mut self, peer: Rank, greeting: &Greeting, sink: &mut dyn Sink) {
        let link = self.peers.link(peer).expect("the caller has checked");
        if matches!(link.state, State::Calling) {
            let (Path { route, mtu, .. }, limits) = (link.path, self.adapter.limits());
            // Resolving the address first keeps a lost ARP packet from failing the link: the hello comes again.
            if link.address.is_none() {
                let Ok(address) = AddressHandle::new(&self.adapter.domain, &route) else { return };
                link.address = Some(Rc::new(address));
            }
            let to = |remote_number| Connection {
                route,
                mtu,
                remote_number,
                local_sequence: link.sequence,
                remote_sequence: greeting.sequence,
                reads_issued: greeting.reads_served.min(limits.reads_issued.into()) as u8,
                reads_served: limits.reads_served,
                ack_timeout: ack_timeout(self.peer_timeout),
                retries: RETRIES,
                receiver_pause: RECEIVER_PAUSE,
            };
            let joined = link.frames.pair.connect(&to(greeting.frames));
            if let Err(cause) = joined.and_then(|()| link.transfers.pair.connect(&to(greeting.transfers))) {
                let cause = self.adapter.failed("connect a queue pair", cause);
                self.refuse(peer, &greeting.card, &cause);
                return self.fail(peer, format_args!("cannot be connected to: {cause}"));
            }
            link.state = State::Listening;
        }
        if greeting.kind == kind::HELLO {
            // It cannot fail, since the address is resolved.
            _ = self.greet(peer, kind::ANSWER);
        } else if !link.announced {
            link.announce(&mut self.shared, sink);
            link.rendezvous.controls.push_back(Control::Ready);
            self.push(peer);
        }
    }
}
