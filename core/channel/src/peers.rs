//! What is known of each peer: its route, and whether it lives.

use nemra_base::{Error, Rank};

use crate::transports::Via;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Route {
    /// Nothing has needed one.
    Unused,
    /// Something waits to hear from the peer. If that lasts, it is dialled, to learn whether it lives.
    Wanted,
    Dialling,
    Up(Via),
    /// The peer has failed.
    Closed,
}

/// Each state but the first has the error for a call that needs the peer.
pub(crate) enum Life {
    Alive,
    /// It has begun to shut down: it still runs handlers, but neither sends nor receives tagged messages.
    Leaving(Error),
    /// It has sent its last frame.
    Gone(Error),
    Failed(Error),
}

struct Peer {
    route: Route,
    life: Life,
}

pub(crate) struct Peers {
    /// By rank.
    table: Vec<Peer>,
    /// The peers that have become `Wanted` since the last `take_wanted`.
    wanted: Vec<Rank>,
}

impl Peers {
    pub(crate) fn new(size: u32) -> Self {
        let table = (0..size).map(|_| Peer { route: Route::Unused, life: Life::Alive }).collect();
        Self { table, wanted: Vec::new() }
    }

    /// The number of ranks in the job.
    pub(crate) fn size(&self) -> u32 {
        self.table.len() as u32
    }

    #[inline]
    pub(crate) fn route(&self, peer: Rank) -> Route {
        self.table[peer.index()].route
    }

    /// The transport that carries frames to `peer`, once there is one.
    #[inline]
    pub(crate) fn via(&self, peer: Rank) -> Option<Via> {
        if let Route::Up(via) = self.route(peer) { Some(via) } else { None }
    }

    #[inline]
    pub(crate) fn needs_dial(&self, peer: Rank) -> bool {
        matches!(self.route(peer), Route::Unused | Route::Wanted)
    }

    /// Whether `source`, which may be a wildcard, is a peer that nothing has needed.
    #[inline(always)]
    pub(crate) fn is_unused(&self, source: Rank) -> bool {
        self.table.get(source.index()).is_some_and(|peer| matches!(peer.route, Route::Unused))
    }

    /// The peers whose route is up.
    pub(crate) fn connected(&self) -> Vec<Rank> {
        (0..self.size()).map(Rank).filter(|&peer| self.via(peer).is_some()).collect()
    }

    /// Notes that something waits to hear from `peer`.
    pub(crate) fn want(&mut self, peer: Rank) {
        if self.is_unused(peer) {
            self.table[peer.index()].route = Route::Wanted;
            self.wanted.push(peer);
        }
    }

    pub(crate) fn take_wanted(&mut self) -> impl Iterator<Item = Rank> {
        self.wanted.drain(..)
    }

    pub(crate) fn set_route(&mut self, peer: Rank, route: Route) {
        self.table[peer.index()].route = route;
    }

    #[inline]
    pub(crate) fn life(&self, peer: Rank) -> &Life {
        &self.table[peer.index()].life
    }

    pub(crate) fn set_life(&mut self, peer: Rank, life: Life) {
        self.table[peer.index()].life = life;
    }

    /// Why `peer` can neither send nor receive a tagged message, if so.
    #[inline]
    pub(crate) fn absence(&self, peer: Rank) -> Option<&Error> {
        match self.life(peer) {
            Life::Alive => None,
            Life::Leaving(cause) | Life::Gone(cause) | Life::Failed(cause) => Some(cause),
        }
    }

    /// Why `peer` has failed, if it has.
    #[inline]
    pub(crate) fn failure(&self, peer: Rank) -> Option<&Error> {
        if let Life::Failed(cause) = self.life(peer) { Some(cause) } else { None }
    }

    #[inline]
    pub(crate) fn has_failed(&self, peer: Rank) -> bool {
        self.failure(peer).is_some()
    }
}
