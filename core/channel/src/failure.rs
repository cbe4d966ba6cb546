//! Learning that a peer has failed, failing what needs it, and telling the others.
//!
//! Transports report the loss of connected peers. So that no death goes unseen, a rank also connects to peers that
//! it has long waited for, and to its next live neighbour. Those links form a ring, along which the news reaches all.

use std::time::{Duration, Instant};

use nemra_netmod::{Error, Rank};

use crate::channel::{Channel, Core, Deferred};
use crate::outbox::{Life, Route};
use crate::wire;

/// How long a peer is waited for before it is dialled, at least.
const PATIENCE: Duration = Duration::from_millis(100);

#[derive(Default)]
pub(crate) struct Watch {
    /// Peers that have been waited for since the last round, and since the one before.
    pub(crate) wanted: Vec<Rank>,
    overdue: Vec<Rank>,
    next_round: Option<Instant>,
    /// In the order in which they became known.
    failures: Vec<Error>,
    /// The ones that other ranks are told of.
    deaths: Vec<(Rank, String)>,
}

impl Channel {
    /// Every failure of a peer so far, the oldest first.
    #[inline]
    pub fn failures(&self) -> &[Error] {
        &self.core.watch.failures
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

    /// A peer is dead: cuts it off, and tells the others.
    pub(crate) fn fail_peer(&mut self, peer: Rank, cause: Error) {
        // Once everybody is leaving, a connection that closes is no news.
        if !self.outbox.peer(peer).has_failed() && !self.departure.all_leaving {
            let text = cause.to_string();
            let what = text.strip_prefix(&format!("{peer} ")).unwrap_or(&text).to_owned();
            for other in self.outbox.select(|other| matches!(other.route, Route::Up(_))) {
                self.outbox.post(other, wire::DEATH, peer.0.into(), what.as_bytes());
            }
            self.watch.deaths.push((peer, what));
        }
        self.cut_off(peer, cause);
    }

    /// Ends all dealings with a peer, and fails what needs it.
    pub(crate) fn cut_off(&mut self, rank: Rank, cause: Error) {
        let peer = self.outbox.peer(rank);
        if peer.has_failed() {
            return;
        }
        (peer.life, peer.route, peer.allowance) = (Life::Failed(cause.clone()), Route::Closed, 0);
        let receiving = peer.assembly.take().and_then(|assembly| assembly.receive());
        for op in std::mem::take(&mut peer.backlog).into_iter().filter_map(|outgoing| outgoing.op).chain(receiving) {
            self.ops.finish(op, Err(cause.clone()));
        }
        self.deferred.push_back(Deferred::Close(rank));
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
        for (dead, what) in &self.watch.deaths {
            self.outbox.post(peer, wire::DEATH, dead.0.into(), what.as_bytes());
        }
    }

    pub(crate) fn on_death(&mut self, word: u64, what: &[u8]) -> Option<()> {
        let dead = Rank(u32::try_from(word).ok().filter(|&dead| (dead as usize) < self.outbox.peers.len())?);
        if dead != self.rank && !self.outbox.peer(dead).has_failed() {
            self.deferred.push_back(Deferred::Believe(dead, Error::peer_failed(dead, String::from_utf8_lossy(what))));
        }
        Some(())
    }
}
