//! Making connections, and ending them in good order.
//!
//! Each side makes its queue pair once, at its own dial or at the peer's hello, so two dials that cross need no
//! tie-break. A side may send once it knows that the other is connected: from an answer, or from a first message.

use std::io;
use std::rc::Rc;
use std::time::Instant;

use bytemuck::Zeroable;
use nemra_base::{Error, ErrorKind, Rank, Result, limits, notice};
use nemra_netmod::Sink;
use nemra_verbs::{AddressHandle, QueuePair, Target};

use crate::card::{Card, Path};
use crate::choice::{RETRIES, ack_timeout, unavailable};
use crate::credit::Credit;
use crate::dial::{Dial, Verdict};
use crate::endpoint::Verbs;
use crate::greeter::{Greeting, kind};
use crate::link::{Connection, Link, Outlook, State};
use crate::peers::Peer;
use crate::queue::SendQueue;
use crate::reason::Reason;
use crate::transfers::Terms;
use crate::wire::Control;

/// The code for 0.64 ms. Credits keep receives from running out, so only a faulty peer meets it.
const RECEIVER_PAUSE: u8 = 12;
/// Each try to resolve a RoCE neighbour may take the kernel a second.
const RESOLVE_TRIES: u32 = 3;

impl Verbs {
    pub(crate) fn dial(&mut self, peer: Rank, card: &[u8]) -> Result<()> {
        let malformed = || Error::peer_failed(peer, "has a malformed verbs card, or another version of nemra");
        let card = Card::parse(card).ok_or_else(malformed)?;
        match self.peers.get(peer) {
            Some(Peer::Unknown) => self.add_link(peer, card)?,
            Some(Peer::Linked(_)) => {}
            Some(Peer::Gone(_)) | None => return Err(self.peers.why_not_open(peer)),
        }
        self.begin_dial(peer);
        Ok(())
    }

    /// If the link is failing, the dial begins once it has ended.
    pub(crate) fn begin_dial(&mut self, peer: Rank) {
        if let Some(link) = self.peers.link(peer).filter(|link| !link.announced || link.is_failing()) {
            link.dialled = true;
            self.want(peer);
            self.start_dial(peer);
        }
    }

    fn add_link(&mut self, peer: Rank, card: Card) -> Result<()> {
        let path = card.path_from(&self.adapter.choice).map_err(|what| unavailable(format!("{peer} {what}")))?;
        self.peers.insert(Link::new(peer, card, path));
        Ok(())
    }

    /// Gives an idle link a queue pair.
    pub(crate) fn make_connection(&mut self, peer: Rank) -> Result<()> {
        let (adapter, inbox) = (&self.adapter, Some(&self.inbox.queue));
        let make = || {
            limits::retrying(|| {
                QueuePair::reliable(&adapter.domain, &self.completions, inbox, adapter.attachment(), self.shape)
            })
        };
        let pair = make().or_else(|cause| if self.shared.memory.empty_cache() { make() } else { Err(cause) });
        let pair = pair.map_err(|cause| adapter.failed(format!("make a queue pair for {peer}"), cause))?;
        self.peers.add_queue_pair(pair.number(), peer);
        let link = self.peers.link(peer).expect("the caller has checked");
        link.serial = link.serial.wrapping_add(1);
        link.connection = Some(Connection {
            queue: SendQueue::new(pair, Credit::new(&mut self.shared.spare), peer, link.serial),
            // Random, so that late packets for an earlier owner of the queue pair's number are out of sequence.
            sequence: self.random.u32(..),
            since: Instant::now(),
        });
        (link.state, link.dial) = (State::Calling, None);
        Ok(())
    }

    /// Destroys a queue pair that is closed or was never open. The next connection is numbered `generation`.
    fn end_connection(&mut self, peer: Rank, generation: u32) {
        self.peers.remove_queue_pair(peer);
        let link = self.peers.link(peer).expect("the caller has checked");
        let is_needed = link.dialled || (link.announced && link.is_waiting());
        link.disconnect(&mut self.shared);
        link.generation = generation;
        // A frame that was refused meanwhile has to be tried again.
        self.has_work = true;
        self.budget.reconsider();
        if is_needed {
            self.want(peer);
        }
    }

    /// Ends a connection whose ends have swapped their last messages.
    #[cold]
    pub(crate) fn finish_close(&mut self, peer: Rank) {
        let link = self.peers.link(peer).expect("the caller has checked");
        let (next, card) = (link.generation + 1, link.card);
        // The acknowledgement of the peer's `Close` may be lost, and nothing would send it again.
        if let Some(address) = link.address.clone() {
            self.greeter.send(Greeting { generation: next, ..self.greeting(peer, kind::ENDED) }, &card, address);
        }
        self.shared.counters.connections_closed += 1;
        self.end_connection(peer, next);
    }

    /// Begins to greet a peer whose link has a queue pair that is not open.
    pub(crate) fn start_dial(&mut self, peer: Rank) {
        let Some(link) = self.peers.link(peer) else { return };
        if matches!(link.state, State::Calling | State::Listening) && link.dial.is_none() {
            let now = Instant::now();
            link.dial = Some(Dial::new(now, self.rail_timeout, self.random.fork()));
            self.list_dial(peer, now);
        }
    }

    pub(crate) fn list_dial(&mut self, peer: Rank, now: Instant) {
        if !self.dialling.contains(&peer) {
            self.dialling.push(peer);
        }
        self.advance_dial(peer, now);
    }

    /// Runs the timers of all dials, and returns the next.
    pub(crate) fn advance_dials(&mut self, now: Instant) -> Option<Instant> {
        let (mut index, mut next) = (0, None::<Instant>);
        while let Some(&peer) = self.dialling.get(index) {
            match self.advance_dial(peer, now) {
                Some(deadline) => (index, next) = (index + 1, Some(next.map_or(deadline, |it| it.min(deadline)))),
                None => _ = self.dialling.swap_remove(index),
            }
        }
        next
    }

    fn advance_dial(&mut self, peer: Rank, now: Instant) -> Option<Instant> {
        let link = self.peers.link(peer).filter(|link| !link.is_failing())?;
        let (only_asks, is_calling) = (link.connection.is_none(), matches!(link.state, State::Calling));
        let (verdict, next) =
            (link.dial.as_mut()?.verdict(&self.adapter, &self.questions, &link.card, now), link.generation + 1);
        let (has_broken, was_unresolved) = (link.is_met, link.was_unresolved);
        let mut failure = match verdict {
            Verdict::Gone => {
                let cause = Error::peer_failed(peer, "had ended while it had no verbs connection to this rank");
                self.give_up(peer, Outlook::Final, cause);
                return None;
            }
            Verdict::Silent => Some("is on a node that does not answer over verbs".to_owned()),
            Verdict::Alive if only_asks => {
                self.peers.link(peer)?.dial = None;
                return None;
            }
            // It computes, so it goes to the end of the line.
            Verdict::Alive if is_calling && self.are_dials_scarce() => {
                self.end_connection(peer, next);
                self.want(peer);
                return None;
            }
            Verdict::Alive | Verdict::Unknown => None,
        };
        let dial = self.peers.link(peer)?.dial.as_mut()?;
        // Otherwise a peer whose death has broken its connection would be dialled for ever.
        if has_broken && dial.is_in_the_dark() && !only_asks {
            failure = Some("does not answer a dial over verbs".to_owned());
        }
        if let Some(fault) = self.greeter.fault.as_ref().filter(|_| !only_asks) {
            failure = Some(format!("cannot be dialled, since the datagram queue pair here has failed: {fault}"));
        }
        // A question looks for the neighbour too, and does not block.
        let may_block = was_unresolved && dial.is_locating();
        if failure.is_none() && dial.is_time_to_greet(now) && !only_asks && !may_block {
            if let Some(silence) = dial.long_silence()
                && !std::mem::replace(&mut self.has_reported_silence, true)
            {
                notice(self.rank, format_args!("has dialled {peer} through {}, {silence}", self.adapter.describe()));
            }
            let greeted = self.greet(peer, kind::HELLO);
            let dial = self.peers.link(peer)?.dial.as_mut()?;
            dial.unresolved = if greeted.is_ok() { 0 } else { dial.unresolved + 1 };
            let cause = greeted.err().filter(|_| dial.unresolved >= RESOLVE_TRIES);
            failure = cause.map(|cause| format!("has a RoCE address that does not resolve: {cause}"));
        }
        if let Some(what) = failure {
            self.give_up(peer, Outlook::Broken, self.blame(peer, what));
        }
        Some(self.peers.link(peer)?.dial.as_ref()?.deadline(now))
    }

    /// Ends an attempt to connect for which one end has no queue pair. A peer that has had one before may again.
    pub(crate) fn give_up_for_room(&mut self, peer: Rank, cause: Error) {
        let is_met = self.peers.link(peer).is_some_and(|link| link.is_met || link.announced);
        self.give_up(peer, if is_met { Outlook::Broken } else { Outlook::Final }, cause);
    }

    /// Ends the attempt to connect.
    fn give_up(&mut self, peer: Rank, outlook: Outlook, cause: Error) {
        let link = self.peers.link(peer).expect("the caller has checked");
        // Once this end has answered, the peer's may count as connected.
        let may_be_open = link.announced || matches!(link.state, State::Listening);
        let fails_link = if outlook == Outlook::Final { link.is_met || link.announced } else { may_be_open };
        if fails_link {
            return self.fail_with(peer, outlook, cause);
        }
        let (was_dialled, next) = (std::mem::take(&mut link.dialled), link.generation + 1);
        self.end_connection(peer, next);
        self.failed_dials.extend(was_dialled.then_some((peer, outlook, cause)));
    }

    /// A goodbye only saves time: if it is lost, the peer's next send, probe or dial goes unanswered.
    pub(crate) fn say_goodbye(&mut self, peer: Rank, kind: u8) {
        let greeting = self.greeting(peer, kind);
        if let Some(Link { address: Some(address), card, .. }) = self.peers.link(peer) {
            self.greeter.send(greeting, card, address.clone());
        }
    }

    #[cold]
    pub(crate) fn report_failed_dials(&mut self, sink: &mut dyn Sink) {
        for (peer, outlook, cause) in self.failed_dials.drain(..) {
            // The peer's own dial may have connected the two since.
            if self.peers.link(peer).is_none_or(|link| !link.announced) {
                match outlook {
                    Outlook::Broken => sink.broken(peer, cause),
                    Outlook::Final => sink.unreachable(peer, cause),
                }
            }
        }
    }

    /// Sends a greeting to a peer that has a connection.
    pub(crate) fn greet(&mut self, peer: Rank, kind: u8) -> io::Result<()> {
        let greeting = self.greeting(peer, kind);
        let Some(link) = self.peers.link(peer) else { return Ok(()) };
        let address = link.resolve(&self.adapter.domain)?;
        let Link { connection: Some(it), card, .. } = link else { return Ok(()) };
        self.shared.counters.greetings += 1;
        let (queue_pair, limit) = (it.queue.pair.number(), it.queue.credit.first_limit());
        self.greeter.send(Greeting { queue_pair, limit, sequence: it.sequence, ..greeting }, card, address);
        Ok(())
    }

    /// Tells a dialler why this rank cannot connect to it.
    pub(crate) fn refuse(&mut self, peer: Rank, card: &Card, cause: &Error) {
        let reason = Reason::new(&cause.to_string());
        self.turn_away(card, Greeting { reason, ..self.greeting(peer, kind::REFUSAL) });
    }

    /// Answers a greeting for which there is no connection. If this fails, the greeting comes again.
    fn turn_away(&mut self, card: &Card, greeting: Greeting) {
        if let Ok(path) = card.path_from(&self.adapter.choice)
            && let Ok(address) = AddressHandle::new(&self.adapter.domain, &path.route)
        {
            self.greeter.send(greeting, card, Rc::new(address));
        }
    }

    fn greeting(&self, to: Rank, kind: u8) -> Greeting {
        let (life, generation) =
            if let Some(Peer::Linked(link)) = self.peers.get(to) { (link.life, link.generation) } else { (0, 0) };
        Greeting {
            card: self.card,
            flush_address: self.shared.flush_word.span(0, 8).address.to_le_bytes(),
            flush_key: self.shared.flush_word.region().remote_key(),
            from: self.rank.0,
            to: to.0,
            life,
            generation,
            kind,
            reads_served: self.adapter.limits().reads_served,
            ..Greeting::zeroed()
        }
    }

    #[cold]
    pub(crate) fn on_datagram(&mut self, slot: u32, len: usize, sink: &mut dyn Sink) {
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
                _ if self.shared.closing => return self.turn_away(card, self.greeting(peer, kind::GOODBYE)),
                _ => return self.turn_away(card, self.greeting(peer, kind::CUT_OFF)),
            }
        }
        if self.peers.link(peer).is_none_or(|link| link.card != *card) {
            return;
        }
        if let kind::GOODBYE | kind::CUT_OFF = greeting.kind {
            self.fail(peer, Outlook::Final, "closed its verbs connection");
            return self.failure(peer).into_iter().for_each(|it| it.is_rebuff = greeting.kind == kind::CUT_OFF);
        }
        self.catch_up(peer, &greeting);
        let Some(link) = self.peers.link(peer).filter(|link| !link.is_failing()) else { return };
        let (theirs, own) = ((greeting.life, greeting.generation), (link.life, link.generation));
        match greeting.kind {
            kind::HELLO | kind::ANSWER if theirs < own => self.turn_away(card, self.greeting(peer, kind::ENDED)),
            _ if theirs != own => {}
            kind::HELLO if matches!(link.state, State::Idle) => self.budget.add_caller(greeting),
            kind::HELLO | kind::ANSWER => self.join(peer, &greeting, sink),
            kind::REFUSAL if matches!(link.state, State::Calling) => {
                // The peer is alive, so this is not its failure, of which the other ranks would be told.
                let text = format!("{peer} refused a verbs connection: {}", greeting.reason.text());
                self.give_up_for_room(peer, Error::new(ErrorKind::Exhausted, text));
            }
            kind::REFUSAL | kind::ENDED => {}
            _ => self.reject(peer, "sent a malformed verbs greeting"),
        }
    }

    /// Acts on the peer's word that its earlier connections have ended.
    fn catch_up(&mut self, peer: Rank, &Greeting { life, generation, .. }: &Greeting) {
        let Some(link) = self.peers.link(peer).filter(|it| (it.life, it.generation) < (life, generation)) else {
            return;
        };
        if link.life < life && (link.announced || link.is_failing()) {
            self.fail(peer, Outlook::Broken, "has lost its end of a verbs connection");
            return self.failure(peer).into_iter().for_each(|failure| failure.next_life = failure.next_life.max(life));
        }
        link.life = life;
        match link.state {
            State::Idle | State::Calling => link.generation = generation,
            // The peer has given up its dial.
            State::Listening => self.end_connection(peer, generation),
            // It ends a connection only once it has this end's `Close`.
            _ if link.has_swapped_closes() => {
                self.shared.counters.connections_closed += 1;
                self.end_connection(peer, generation);
            }
            _ => {}
        }
    }

    /// Acts on a hello or an answer of the link's present generation.
    pub(crate) fn join(&mut self, peer: Rank, greeting: &Greeting, sink: &mut dyn Sink) {
        let link = self.peers.link(peer).expect("the caller has checked");
        // Resolving the address first keeps a lost ARP packet from failing the link: the hello comes again.
        if link.resolve(&self.adapter.domain).is_err() {
            return;
        }
        if let (State::Calling, Some(connection)) = (&link.state, &mut link.connection) {
            let (Path { route, mtu, longest_message }, limits) = (link.path, self.adapter.limits());
            let reads_issued = greeting.reads_served.min(limits.reads_issued);
            let to = nemra_verbs::Connection {
                route,
                mtu,
                remote_number: greeting.queue_pair,
                local_sequence: connection.sequence,
                remote_sequence: greeting.sequence,
                reads_issued,
                reads_served: limits.reads_served,
                ack_timeout: ack_timeout(self.rail_timeout),
                retries: RETRIES,
                receiver_pause: RECEIVER_PAUSE,
            };
            if let Err(cause) = connection.queue.pair.connect(&to) {
                let cause = self.adapter.failed("connect a queue pair", cause);
                self.refuse(peer, &greeting.card, &cause);
                return self.fail(peer, Outlook::Broken, format_args!("cannot be connected to: {cause}"));
            }
            connection.queue.credit.on_limit(greeting.limit);
            let flush_word = Target { address: u64::from_le_bytes(greeting.flush_address), key: greeting.flush_key };
            link.transfers.terms = Terms { longest: longest_message, reads: reads_issued.max(1).into(), flush_word };
            link.state = State::Listening;
            self.budget.reconsider();
        }
        match (greeting.kind, &link.state) {
            // It cannot fail, since the address is resolved.
            (kind::HELLO, State::Listening | State::Open) => _ = self.greet(peer, kind::ANSWER),
            (kind::ANSWER, State::Listening) => {
                link.open(&mut self.shared, sink);
                link.rendezvous.controls.push_front(Control::Ready);
                self.push(peer);
            }
            _ => {}
        }
    }
}
