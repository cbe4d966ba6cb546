//! A peer's send credit: how many bytes may go straight to its transport, with no further check.
//!
//! The fast path of a send tests nothing else. So there is credit only while the route is up, the peer is alive, it has
//! asked for no throttle and its backlog is empty. This rank grants it to itself; no frame carries it.

use crate::transports::Via;
use crate::wire::{ENVELOPE_BYTES, Throttle};

/// How much a rank sends to a peer between two polls, in which it would hear that the peer is short of memory.
pub(super) const BETWEEN_POLLS: usize = 1 << 20;

pub(crate) struct SendCredit {
    left: usize,
    /// What has been sent since a send last polled, and `left`.
    granted: usize,
    /// The longest body that is sent as one frame.
    one_frame: usize,
    /// The route, whenever there is credit.
    via: Via,
    /// What the peer has asked for.
    throttle: Throttle,
}

impl SendCredit {
    pub(super) const NONE: Self = Self { left: 0, granted: 0, one_frame: 0, via: Via::Local, throttle: Throttle::Off };

    /// Pays for a frame with `prefix_len` bytes before `len` of data, and returns its route, if it may go at once.
    #[inline(always)]
    pub(crate) fn spend(&mut self, prefix_len: usize, len: usize) -> Option<Via> {
        if !self.fits_one_frame(prefix_len + len) {
            return None;
        }
        self.left = self.left.checked_sub(len + ENVELOPE_BYTES)?;
        Some(self.via)
    }

    #[inline(always)]
    pub(crate) fn fits_one_frame(&self, len: usize) -> bool {
        len <= self.one_frame
    }

    /// Whether `len` bytes may go to the local transport at once, if that takes them as one frame.
    #[inline(always)]
    pub(crate) fn covers_locally(&self, len: usize) -> bool {
        matches!(self.via, Via::Local) && len + ENVELOPE_BYTES <= self.left
    }

    /// Pays for what `covers_locally` has allowed.
    #[inline(always)]
    pub(crate) fn spend_locally(&mut self, len: usize) {
        self.left -= len + ENVELOPE_BYTES;
    }

    pub(super) fn set_route(&mut self, via: Via, one_frame: usize) {
        self.via = via;
        self.one_frame = one_frame;
    }

    pub(super) fn throttle(&self) -> Throttle {
        self.throttle
    }

    pub(super) fn set_throttle(&mut self, throttle: Throttle) {
        self.throttle = throttle;
        self.revoke();
    }

    /// Sends the next message the slow way.
    pub(super) fn revoke(&mut self) {
        self.granted -= std::mem::take(&mut self.left);
    }

    /// Counts what the backlog has sent.
    pub(super) fn count_sent(&mut self, bytes: usize) {
        self.granted += bytes;
    }

    /// Opens the fast path to a live peer whose backlog is empty.
    pub(super) fn grant(&mut self) {
        if self.throttle == Throttle::Off {
            let more = BETWEEN_POLLS.saturating_sub(self.granted);
            self.left += more;
            self.granted += more;
        }
    }

    /// Whether the sender must poll before a message of `len` bytes. If so, the count starts afresh.
    pub(super) fn take_poll(&mut self, len: usize) -> bool {
        let is_due = self.granted - self.left + len.min(self.one_frame) + ENVELOPE_BYTES > BETWEEN_POLLS;
        if is_due {
            self.left = 0;
            self.granted = 0;
        }
        is_due
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn open() -> SendCredit {
        let mut credit = SendCredit::NONE;
        credit.set_route(Via::Network, 1000);
        credit.grant();
        credit
    }

    #[test]
    fn revoking_and_granting_again_never_lets_more_pass_between_two_polls() {
        let (mut credit, mut sent) = (open(), 0);
        while let Some(via) = credit.spend(4, 896) {
            assert_eq!(via, Via::Network);
            sent += 896 + ENVELOPE_BYTES;
            credit.revoke();
            assert_eq!(credit.spend(0, 0), None);
            credit.grant();
        }
        assert_eq!((sent, credit.take_poll(896), credit.take_poll(896)), (BETWEEN_POLLS, true, false));
    }

    #[test]
    fn a_throttled_peer_gets_no_credit_until_the_throttle_is_lifted() {
        let mut credit = open();
        for (throttle, expected) in [(Throttle::AllButTiny, None), (Throttle::Off, Some(Via::Network))] {
            credit.set_throttle(throttle);
            credit.grant();
            assert_eq!(credit.spend(0, 8), expected);
        }
    }
}
