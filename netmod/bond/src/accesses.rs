//! The puts, gets and atomics to one peer that no adapter has at the moment.

use std::collections::VecDeque;
use std::mem;

use nemra_base::{Error, RawBuf};
use nemra_netmod::{Atomic, Remote};

use crate::operations::{Hold, Operations};
use crate::wire::Stamp;

#[derive(Clone, Copy)]
pub(crate) enum Action {
    Put,
    Get,
    Atomic(Atomic),
}

impl Action {
    /// Whether doing it twice is as good as doing it once.
    pub(crate) fn may_repeat(self) -> bool {
        match self {
            Self::Put | Self::Get => true,
            Self::Atomic(Atomic::Add(amount)) => amount == 0,
            Self::Atomic(Atomic::CompareSwap { expected, new }) => expected == new,
        }
    }
}

/// An access, or a part of a put or a get.
pub(crate) struct Access {
    pub(crate) action: Action,
    pub(crate) local: RawBuf,
    /// What that was cut from.
    pub(crate) whole: RawBuf,
    pub(crate) remote: Remote,
    pub(crate) hold: Hold,
}

#[derive(Default)]
pub(crate) struct Accesses {
    transfers: VecDeque<Access>,
    /// The bytes in those.
    queued: usize,
    pub(crate) atomics: VecDeque<Access>,
    /// Puts that have reached an adapter, on a link that later frames and accesses could overtake.
    pub(crate) unconfirmed: Vec<(usize, Stamp, Hold)>,
    /// The connection of the last put that has completed without being confirmed.
    pub(crate) last_put: Option<(usize, Stamp)>,
    /// Atomics in doubt. Each fails so once the peer has acknowledged its position, and thereby shown that it lives.
    pub(crate) doubts: VecDeque<(u64, Hold, Error)>,
}

impl Accesses {
    pub(crate) fn is_waiting(&self) -> bool {
        !(self.transfers.is_empty() && self.atomics.is_empty())
    }

    pub(crate) fn queue(&mut self, access: Access) {
        if let Action::Atomic(_) = access.action {
            return self.atomics.push_back(access);
        }
        self.queued += access.local.len();
        self.transfers.push_back(access);
    }

    /// The oldest put or get, and the bytes of all.
    pub(crate) fn next_transfer(&self) -> Option<(&Access, usize)> {
        Some((self.transfers.front()?, self.queued))
    }

    /// Takes the first `len` bytes of that.
    pub(crate) fn take_transfer(&mut self, len: usize, operations: &mut Operations) -> Access {
        self.queued -= len;
        let next = self.transfers.front_mut().expect("a transfer waits");
        if len == next.local.len() {
            return self.transfers.pop_front().expect("it is there");
        }
        let part = Access { local: next.local.first(len), hold: operations.share(&next.hold), ..*next };
        (next.local, next.remote.address) = (next.local.skip(len), next.remote.address.wrapping_add(len as u64));
        part
    }

    /// Fails them all, since the peer is lost.
    pub(crate) fn abandon(&mut self, cause: &Error, operations: &mut Operations) {
        let Self { transfers, atomics, unconfirmed, doubts, .. } = mem::take(self);
        let waiting = transfers.into_iter().chain(atomics).map(|access| access.hold);
        let done = unconfirmed.into_iter().map(|(.., hold)| hold).chain(doubts.into_iter().map(|(_, hold, _)| hold));
        waiting.chain(done).for_each(|hold| operations.release(hold, Err(cause.clone())));
    }
}
