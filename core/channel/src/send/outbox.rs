//! The frames that wait to go to each peer. Only this file grants and revokes send credit.

use std::collections::VecDeque;

use nemra_base::{Error, Rank};
use nemra_netmod::{Local, Netmod};

use super::credit::{BETWEEN_POLLS, SendCredit};
use super::framing::{Outgoing, Sent, Sizes};
use crate::buffers::Buffers;
use crate::ops::Ops;
use crate::peers::Peers;
use crate::transports::{Transports, Via};
use crate::wire::{ENVELOPE_BYTES, Throttle};

/// Of the sends that join a backlog, one in this many polls, or the receiver would idle until the sender waits.
const POLL_EVERY: usize = 32;

struct Destination {
    credit: SendCredit,
    backlog: VecDeque<Outgoing>,
    /// How many entries have left the backlog.
    dequeued: u64,
}

pub(crate) struct Outbox {
    /// By rank.
    destinations: Vec<Destination>,
    /// The peers whose backlog may be able to move.
    waiting: Vec<Rank>,
    /// The `reply_cost` of all backlogs.
    reply_bytes: usize,
    is_sealed: bool,
}

struct Drained {
    moved: bool,
    /// The route is up, and some of the backlog is left.
    is_blocked: bool,
}

impl Outbox {
    pub(crate) fn new(size: u32) -> Self {
        let destination = |_| Destination { credit: SendCredit::NONE, backlog: VecDeque::new(), dequeued: 0 };
        Self {
            destinations: (0..size).map(destination).collect(),
            waiting: Vec::new(),
            reply_bytes: 0,
            is_sealed: false,
        }
    }

    /// What the fast path may spend on `to`.
    #[inline(always)]
    pub(crate) fn credit(&mut self, to: Rank) -> &mut SendCredit {
        &mut self.destinations[to.index()].credit
    }

    /// Closes the fast path to a peer that is no longer alive.
    pub(crate) fn revoke_credit(&mut self, to: Rank) {
        self.credit(to).revoke();
    }

    pub(crate) fn set_throttle(&mut self, to: Rank, throttle: Throttle) {
        self.credit(to).set_throttle(throttle);
    }

    /// Notes that the route to a peer is up.
    pub(crate) fn open(&mut self, to: Rank, via: Via, transport: &dyn Netmod) {
        let Sizes { eager, zero_copy } = Sizes::of(transport, to);
        let longest_copied = if zero_copy.is_empty() { usize::MAX } else { zero_copy.start - 1 };
        self.credit(to).set_route(via, transport.limits().frame.min(eager).min(longest_copied));
        if self.has_backlog(to) {
            self.waiting.push(to);
        }
    }

    /// Fails all that waits to go to a peer.
    pub(crate) fn fail(&mut self, to: Rank, cause: &Error, ops: &mut Ops) {
        self.revoke_credit(to);
        for outgoing in std::mem::take(&mut self.destinations[to.index()].backlog) {
            self.reply_bytes -= outgoing.reply_cost();
            if let Some(op) = outgoing.op() {
                ops.finish(op, Err(cause.clone()));
            }
        }
    }

    /// Notes that this rank says goodbye. Nothing may follow that: a peer that closes with frames unread may lose its
    /// own last ones.
    pub(crate) fn seal(&mut self) {
        self.is_sealed = true;
        // So that no fast path is open, now or later.
        self.destinations.iter_mut().for_each(|destination| destination.credit.set_throttle(Throttle::AllButEmpty));
    }

    pub(crate) fn is_sealed(&self) -> bool {
        self.is_sealed
    }

    pub(crate) fn reply_bytes(&self) -> usize {
        self.reply_bytes
    }

    pub(crate) fn has_backlog(&self, to: Rank) -> bool {
        !self.destinations[to.index()].backlog.is_empty()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.destinations.iter().all(|destination| destination.backlog.is_empty())
    }

    /// Whether `send_all` may have anything to do.
    #[inline(always)]
    pub(crate) fn has_work(&self) -> bool {
        !self.waiting.is_empty()
    }

    /// The number that the next entry for `to` will have.
    pub(crate) fn next_number(&self, to: Rank) -> u64 {
        let destination = &self.destinations[to.index()];
        destination.dequeued + destination.backlog.len() as u64
    }

    /// Whether the entry with that number has left the backlog.
    pub(crate) fn has_sent(&self, to: Rank, number: u64) -> bool {
        self.destinations[to.index()].dequeued > number
    }

    /// Whether a sender must poll before it adds a message of `len` bytes.
    pub(crate) fn take_poll(&mut self, to: Rank, len: usize) -> bool {
        match self.destinations[to.index()].backlog.len() {
            0 => self.credit(to).take_poll(len),
            entries => entries % POLL_EVERY == POLL_EVERY - 1,
        }
    }

    /// Adds to a backlog, for the next `send_all`.
    pub(crate) fn enqueue(&mut self, to: Rank, outgoing: Outgoing) {
        if !self.has_backlog(to) {
            self.waiting.push(to);
        }
        self.push(to, outgoing);
    }

    /// Adds to a backlog, and sends at once if nothing was waiting there.
    pub(crate) fn submit(
        &mut self,
        to: Rank,
        outgoing: Outgoing,
        transports: &mut Transports<impl Local>,
        peers: &Peers,
        ops: &mut Ops,
        buffers: &mut Buffers,
    ) {
        let is_first = !self.has_backlog(to);
        self.push(to, outgoing);
        if is_first && self.send_backlog(to, transports, peers, ops, buffers).is_blocked {
            self.waiting.push(to);
        }
    }

    /// Sends from every backlog that can move, and returns whether one did.
    pub(crate) fn send_all(
        &mut self,
        transports: &mut Transports<impl Local>,
        peers: &Peers,
        ops: &mut Ops,
        buffers: &mut Buffers,
    ) -> bool {
        let mut moved = false;
        for index in (0..self.waiting.len()).rev() {
            let drained = self.send_backlog(self.waiting[index], transports, peers, ops, buffers);
            moved |= drained.moved;
            if !drained.is_blocked {
                self.waiting.swap_remove(index);
            }
        }
        moved
    }

    #[inline(always)]
    fn push(&mut self, to: Rank, outgoing: Outgoing) {
        self.reply_bytes += outgoing.reply_cost();
        let destination = &mut self.destinations[to.index()];
        destination.credit.revoke();
        destination.backlog.push_back(outgoing);
    }

    fn send_backlog(
        &mut self,
        to: Rank,
        transports: &mut Transports<impl Local>,
        peers: &Peers,
        ops: &mut Ops,
        buffers: &mut Buffers,
    ) -> Drained {
        let Some(via) = peers.via(to) else { return Drained { moved: false, is_blocked: false } };
        let sent = self.drain(to, transports.get(via), ops, buffers);
        if sent != 0 && via != Via::Local {
            transports.note_unflushed();
        }
        let is_blocked = self.has_backlog(to);
        if !is_blocked {
            self.credit(to).count_sent(sent);
            if peers.absence(to).is_none() {
                self.credit(to).grant();
            }
        }
        Drained { moved: sent != 0, is_blocked }
    }

    /// Sends until the backlog is empty, the transport refuses, or it is time to poll again. Returns the credit that
    /// this has cost.
    fn drain(&mut self, to: Rank, transport: &mut dyn Netmod, ops: &mut Ops, buffers: &mut Buffers) -> usize {
        let (destination, mut sent) = (&mut self.destinations[to.index()], 0);
        while sent < BETWEEN_POLLS
            && let Some(outgoing) = destination.backlog.front_mut()
        {
            match outgoing.send_next(transport, to, destination.credit.throttle(), ops) {
                Sent::Nothing => break,
                Sent::Part { bytes } => {
                    sent += ENVELOPE_BYTES + bytes;
                    if outgoing.may_yield() && destination.backlog.len() > 1 {
                        destination.backlog.rotate_left(1);
                        destination.dequeued += 1;
                    }
                }
                Sent::Last { bytes, finished } => {
                    sent += ENVELOPE_BYTES + bytes;
                    if let Some(op) = finished {
                        ops.succeed(op);
                    }
                    self.reply_bytes -= outgoing.reply_cost();
                    buffers.give_back(outgoing.take_copy());
                    destination.backlog.pop_front();
                    destination.dequeued += 1;
                }
            }
        }
        sent
    }
}
