//! The sends and receives that runs have under way.
#![forbid(unsafe_code)]

use std::collections::VecDeque;

use nemra_base::{OpId, Rank};
use nemra_channel::{Channel, Completion, Listener};
use nemra_netmod::Local;
use slab::Slab;

pub(crate) struct Transfer {
    pub(crate) run: usize,
    pub(crate) op: OpId,
    pub(crate) peer: Rank,
    /// If it is a receive, the length that is due.
    pub(crate) due: Option<usize>,
    /// How many of the watch's looks have found it under way.
    pub(crate) age: u8,
}

pub(crate) struct Transfers {
    /// By the token that `listener` gets.
    under_way: Slab<Transfer>,
    listener: Listener,
    /// The runs that wait for the program, and not for a transfer.
    pub(crate) paused: VecDeque<usize>,
    pub(crate) pauses_at_reductions: bool,
}

impl Transfers {
    pub(crate) fn new(channel: &mut Channel<impl Local>) -> Self {
        let listener = channel.add_listener();
        Self { under_way: Slab::new(), listener, paused: VecDeque::new(), pauses_at_reductions: false }
    }

    /// Takes the transfer's operation over.
    #[inline(always)]
    pub(crate) fn add(&mut self, channel: &mut Channel<impl Local>, transfer: Transfer) {
        channel.listen(transfer.op, self.listener, self.under_way.insert(transfer) as u32);
    }

    #[inline(always)]
    pub(crate) fn next_ended(&mut self, channel: &mut Channel<impl Local>) -> Option<(Transfer, Completion)> {
        let (token, completion) = channel.next_completion(self.listener)?;
        Some((self.under_way.remove(token as usize), completion))
    }

    pub(crate) fn iter_mut(&mut self) -> impl Iterator<Item = &mut Transfer> {
        self.under_way.iter_mut().map(|(_, transfer)| transfer)
    }

    /// Cancels those of the receives that pass `test` which no message has matched. Returns whether there was one.
    pub(crate) fn cancel(&self, channel: &mut Channel<impl Local>, test: impl Fn(&Transfer) -> bool) -> bool {
        let mut any = false;
        for (token, transfer) in self.under_way.iter().filter(|(_, transfer)| test(transfer)) {
            any |= channel.cancel_listened(transfer.op, self.listener, token as u32);
        }
        any
    }
}
