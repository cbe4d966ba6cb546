//! Learning that a peer has failed, failing what needs it, and telling the others.
//!
//! Transports report the loss of connected peers. So that no death goes unseen, a rank also connects to peers that
//! it has long waited for, and to its next live neighbour. Those links form a ring, along which the news reaches all.

use std::cmp::Reverse;
use std::time::{Duration, Instant};

use nemra_netmod::{Error, Frame, Header, Rank};

use crate::channel::{Channel, Core, Deferred};
use crate::outbox::{Life, Outbox, Outgoing, Route};
use crate::routing::Via;
use crate::wire;

/// How long a peer is waited for before it is dialled, at least.
const PATIENCE: Duration = Duration::from_millis(100);
/// Enough polls to empty the longest ring of shared memory, and for a busy netmod to look at its quiet peers.
const LAST_POLLS: u32 = 32;

#[derive(Default)]
pub(crate) struct Watch {
    /// Peers that have been waited for since the last round, and since the one before.
    pub(crate) wanted: Vec<Rank>,
    overdue: Vec<Rank>,
    next_round: Option<Instant>,
    /// In the order in which they became known.
    failures: Vec<Error>,
    /// The ones that other ranks are told of.
    deaths: Vec<Death>,
    /// What other ranks have reported since the last poll.
    accusations: Vec<Death>,
    /// A peer has cut this rank off. The others will too, and that must not be reported as their deaths.
    is_outcast: bool,
}

impl Watch {
    pub(crate) fn has_accusations(&self) -> bool {
        !self.accusations.is_empty()
    }
}

/// A rank's failure, as one witness saw it.
struct Death {
    dead: Rank,
    witness: Rank,
    what: String,
}

impl Death {
    fn tell(&self, peer: Rank, outbox: &mut Outbox) {
        outbox.post_copy(peer, wire::DEATH, death_word(self.dead, self.witness), self.what.clone().into());
    }
}

fn death_word(dead: Rank, witness: Rank) -> u64 {
    u64::from(witness.0) << 32 | u64::from(dead.0)
}

impl Channel {
    /// Every failure of a peer so far, the oldest first.
    #[inline]
    pub fn failures(&self) -> &[Error] {
        &self.core.watch.failures
    }

    /// Acts on the deaths that others have reported.
    ///
    /// A live rank that is cut off, and misses the word of it, sees each of its peers vanish and reports that. So the
    /// most accused is judged first, and the word of a failed witness counts for nothing.
    pub(crate) fn judge_accusations(&mut self) {
        if !self.core.watch.has_accusations() {
            return;
        }
        // The news may have overtaken the last messages of the dead.
        for _ in 0..LAST_POLLS {
            self.poll();
        }
        let mut accusations = std::mem::take(&mut self.core.watch.accusations);
        let accused: Vec<_> = accusations.iter().map(|death| death.dead).collect();
        accusations.sort_by_cached_key(|death| Reverse(accused.iter().filter(|&&dead| dead == death.dead).count()));
        for death in accusations {
            if self.failure(death.witness).is_none() {
                let cause = Error::peer_failed(death.dead, &death.what);
                self.core.condemn(death, cause);
            }
        }
    }

    /// Tells a failed peer that it is being cut off, in case it still listens and there is room.
    pub(crate) fn tell_cut_off(&mut self, peer: Rank, via: Via) {
        if !self.core.outbox.sealed {
            let header = Header { handler: wire::DEATH, word: death_word(peer, self.core.rank) };
            let transport = self.transports.get(via);
            let _ = transport.try_send(peer, Frame::new(header, &[]), None);
            transport.flush();
        }
    }

    /// Why `peer` has failed, if it has.
    pub fn failure(&self, peer: Rank) -> Option<&Error> {
        let peer = &self.core.outbox.peers[peer.index()];
        peer.absence().filter(|_| peer.has_failed())
    }
}

impl Core {
    pub(crate) fn tick_watch(&mut self, now: Instant) -> Instant {
        if let Some(due) = self.watch.next_round.filter(|due| now < *due) {
            return due;
        }
        let size = self.outbox.peers.len() as u32;
        let mut ring = (self.rank.0 + 1..size).chain(0..self.rank.0).map(Rank);
        if let Some(neighbour) = ring.find(|rank| !self.outbox.peers[rank.index()].has_failed()) {
            self.want(neighbour);
        }
        self.deferred.extend(self.watch.overdue.drain(..).map(Deferred::Dial));
        std::mem::swap(&mut self.watch.overdue, &mut self.watch.wanted);
        *self.watch.next_round.insert(now + PATIENCE)
    }

    /// A peer is dead or has misbehaved: cuts it off, and tells the others.
    pub(crate) fn fail_peer(&mut self, peer: Rank, cause: Error) {
        let text = cause.to_string();
        let what = text.strip_prefix(&format!("{peer} ")).unwrap_or(&text).to_owned();
        self.condemn(Death { dead: peer, witness: self.rank, what }, cause);
    }

    /// Cuts off a peer whose message this rank cannot hold. Dropping only the message would lose it in silence.
    #[cold]
    pub(crate) fn fail_for_memory(&mut self, peer: Rank, cause: &Error) {
        self.fail_peer(peer, Error::peer_failed(peer, format_args!("was cut off by {}: {cause}", self.rank)));
    }

    fn condemn(&mut self, death: Death, cause: Error) {
        // Once everybody is leaving, a connection that closes is no news.
        let is_news = !self.outbox.peer(death.dead).has_failed() && !self.departure.all_leaving;
        let is_news = is_news && !(self.watch.is_outcast && death.witness == self.rank);
        self.cut_off(death.dead, cause);
        if is_news {
            for other in self.outbox.select(|other| matches!(other.route, Route::Up(_))) {
                death.tell(other, &mut self.outbox);
            }
            self.watch.deaths.push(death);
        }
    }

    /// Ends all dealings with a peer, and fails what needs it.
    pub(crate) fn cut_off(&mut self, rank: Rank, cause: Error) {
        let peer = self.outbox.peer(rank);
        if peer.has_failed() {
            return;
        }
        let route = if let Route::Up(via) = peer.route { Some(via) } else { None };
        (peer.life, peer.route, peer.allowance) = (Life::Failed(cause.clone()), Route::Closed, 0);
        let receiving = peer.assembly.take().and_then(|assembly| assembly.receive());
        let backlog = std::mem::take(&mut peer.backlog);
        self.outbox.reply_bytes -= backlog.iter().map(Outgoing::reply_cost).sum::<usize>();
        for op in backlog.into_iter().filter_map(|outgoing| outgoing.op).chain(receiving) {
            self.ops.finish(op, Err(cause.clone()));
        }
        self.deferred.push_back(Deferred::Close(rank, route));
        self.fail_remote(rank, &cause);
        self.troubled = true;
        if !self.departure.all_leaving {
            tracing::info!("{cause}");
            self.fail_posted_if(&cause, |key| key.peer == rank);
            self.tell_contexts(rank, &cause);
            self.watch.failures.push(cause);
        }
    }

    /// Brings a peer that has just connected up to date.
    pub(crate) fn tell_deaths(&mut self, peer: Rank) {
        self.watch.deaths.iter().for_each(|death| death.tell(peer, &mut self.outbox));
    }

    pub(crate) fn on_death(&mut self, word: u64, what: &[u8]) -> Option<()> {
        let (dead, witness) = (Rank(word as u32), Rank((word >> 32) as u32));
        self.outbox.peers.get(witness.index()).filter(|_| witness != dead)?;
        if dead == self.rank {
            self.watch.is_outcast = true;
            self.fail_peer(witness, Error::peer_failed(witness, "has cut this rank off; its own error says why"));
        } else if !self.outbox.peers.get(dead.index())?.has_failed() {
            self.watch.accusations.push(Death { dead, witness, what: String::from_utf8_lossy(what).into_owned() });
            self.deferred.push_back(Deferred::Judge);
        }
        Some(())
    }
}
