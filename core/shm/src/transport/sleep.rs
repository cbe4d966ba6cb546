//! Going to sleep without missing a frame or the room for one, and waking up.

use std::os::fd::BorrowedFd;

use nemra_base::Rank;

use super::shm::{Shm, link};
use crate::sync::{Ordering, fence, patient_fence};

impl Shm {
    /// As [`Netmod::arm`](nemra_netmod::Netmod::arm).
    pub(super) fn prepare_to_sleep(&mut self) -> Option<BorrowedFd<'_>> {
        self.bell.fall_asleep();
        self.deferred.armed = true;
        self.deferred.pending = true;
        let can_copy = |&peer: &Rank| link(&mut self.links, peer).bulk.can_copy();
        let has_work = self.deferred.transferring.iter().any(can_copy)
            || self.deferred.has_news()
            || !self.common.completions.is_empty();
        if has_work || self.ask_for_the_bell() || self.bell.is_rung() || self.stall() {
            return None;
        }
        self.sleeps += 1;
        Some(self.node.wake_descriptor())
    }

    pub(super) fn wake_up(&mut self) {
        self.watched.iter().for_each(|&peer| link(&mut self.links, peer).incoming.set_watched(true));
        self.bell.wake_up();
        self.node.clear_wake();
    }

    /// Has the senders of the watched rings use the doorbell during a sleep. Returns whether one has sent meanwhile.
    fn ask_for_the_bell(&mut self) -> bool {
        if self.watched.is_empty() {
            return false;
        }
        self.watched.iter().for_each(|&peer| link(&mut self.links, peer).incoming.set_watched(false));
        // Pairs with the light fence in `Producer::is_watched`.
        patient_fence();
        self.watched.iter().any(|&peer| link(&mut self.links, peer).incoming.is_ready())
    }

    /// Asks the peers that refused a send for a wake-up, and returns whether one has made room meanwhile.
    fn stall(&mut self) -> bool {
        if self.links.iter().flatten().all(|link| link.refused_at.is_none()) {
            return false;
        }
        for link in self.links.iter_mut().flatten() {
            // The block that a send waits for may come back from any peer.
            if self.common.pool.is_low() && link.blocks.has_loans() && link.refused_at.is_none() {
                link.note_refusal();
            }
            if link.refused_at.is_some() {
                link.outgoing.stall();
            }
        }
        // Pairs with the fence in `Consumer::release`.
        if self.light_fences {
            patient_fence()
        } else {
            fence(Ordering::SeqCst)
        }
        let mut room = false;
        for link in self.links.iter_mut().flatten() {
            room |= link.refused_at.take_if(|consumed| *consumed != link.outgoing.consumed()).is_some();
        }
        room
    }
}
