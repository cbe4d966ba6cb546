//! Finding the peers that have died or are out of reach, and cutting them off.

use std::time::{Duration, Instant};

use nemra_base::{Error, Rank};

use super::bulk::Common;
use super::link::State;
use super::pair;
use super::shm::{Shm, link};

/// How often some peers are checked for life, and in how many such rounds all are.
const CHECK_EVERY: Duration = Duration::from_millis(100);
const CHECK_ROUNDS: usize = 6;
const LEAST_CHECKED: usize = 16;
/// Once in this many rounds, one peer's lock is queried whatever its beacon shows. The kernel cannot mark the beacon
/// of a process whose memory was overwritten or taken away.
const QUERY_EVERY: usize = 5;

#[derive(Default)]
pub(super) struct Checks {
    next: Option<Instant>,
    /// The place of the last peer that was checked, among those in use.
    last: usize,
    rounds: usize,
}

impl Shm {
    /// Does a round of checks if one is due, and returns when the next is.
    pub(super) fn check_health(&mut self, now: Instant) -> Option<Instant> {
        if self.checks.next.is_none_or(|due| due <= now) {
            self.checks.next = Some(now + CHECK_EVERY);
            self.check_peers();
            self.check_pool();
        }
        self.checks.next
    }

    pub(super) fn cut_off(&mut self, peer: Rank, cause: Error) {
        let link = link(&mut self.links, peer);
        link.outgoing.close();
        link.is_watched = false;
        link.refused_at = None;
        link.end_loans(&self.node, &mut self.common.pool);
        self.watched.retain(|&watched| watched != peer);
        let Common { offers, completions, .. } = &mut self.common;
        offers.retain(|_, offer| {
            completions.extend((offer.peer == peer).then(|| (offer.op, Err(cause.clone()))));
            offer.peer != peer
        });
        link.state = State::Down(cause);
        self.deferred.note_transfers(peer);
    }

    /// Looks at the next few peers, and notes those that are lost.
    fn check_peers(&mut self) {
        self.checks.rounds += 1;
        if self.checks.rounds.is_multiple_of(QUERY_EVERY) && !self.in_use.is_empty() {
            let turn = (self.checks.rounds / QUERY_EVERY + self.node.me) % self.in_use.len();
            self.node.lives.ask_kernel(link(&mut self.links, self.in_use[turn]).member);
        }
        let count = self.in_use.len().div_ceil(CHECK_ROUNDS).max(LEAST_CHECKED).min(self.in_use.len());
        for _ in 0..count {
            self.checks.last = (self.checks.last + 1) % self.in_use.len();
            let link = link(&mut self.links, self.in_use[self.checks.last]);
            let cause = if link.is_down() || link.member == self.node.me {
                continue;
            } else if let Some(cause) = pair::refusal(&self.node, link.member) {
                cause
            } else if !self.node.lives.is_alive(link.member) {
                Error::peer_failed(link.peer, "has died: its process has left the node's shared memory")
            } else if link.incoming.is_closed() {
                Error::peer_failed(link.peer, "has closed its shm connection")
            } else {
                continue;
            };
            self.deferred.note_loss(link.peer, cause);
        }
    }

    /// Gives up the peers whose frames wait for a block, if the pool has none and can get none.
    fn check_pool(&mut self) {
        let Some(cause) = self.common.pool.take_failure() else { return };
        for link in self.links.iter().flatten().filter(|link| link.refused_at.is_some()) {
            self.deferred.note_loss(link.peer, Error::peer_failed(link.peer, format_args!("is out of reach: {cause}")));
        }
    }
}
