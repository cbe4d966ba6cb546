//! A peer's queue pair for messages: inline or slotted sends, posted in batches and rarely signalled.

use std::collections::VecDeque;
use std::io;

use nemra_base::{OpId, Rank};
use nemra_verbs::{QueuePair, Request, Shape, Span, Target};

use super::link::Shared;
use super::pool::{Slot, Use};
use super::wire::{HEAD, Head, Work};

/// With its control segments, an inline send of this size fills 256 bytes of an mlx5 queue.
const INLINE: usize = 188;
pub(super) const SHAPE: Shape = Shape { sends: 128, receives: 0, inline: INLINE as u32 };
const SIGNAL_EVERY: u16 = 16;
const BATCH: usize = 16;

pub(super) struct Frames {
    pub(super) pair: QueuePair,
    peer: Rank,
    inline_limit: usize,
    /// Wrapping sequence numbers: of the last request, the last signalled one, and the last known to be complete.
    last: u16,
    signalled: u16,
    complete: u16,
    slots: VecDeque<(u16, Slot)>,
    /// Requests that are yet to be posted, the data of the inline ones, and the operations that end with the post.
    batch: Vec<Request>,
    staging: Vec<[u8; INLINE]>,
    held: Vec<OpId>,
}

#[inline]
fn join(into: &mut [u8], head: Head, [prefix, payload]: [&[u8]; 2]) {
    let (start, body) = into.split_at_mut(HEAD);
    start.copy_from_slice(&head);
    body[..prefix.len()].copy_from_slice(prefix);
    body[prefix.len()..][..payload.len()].copy_from_slice(payload);
}

impl Frames {
    pub(super) fn new(pair: QueuePair, peer: Rank) -> Self {
        // Every connection wraps early, so that a mistake there cannot hide.
        let first = u16::MAX - 2 * SIGNAL_EVERY;
        Self {
            inline_limit: pair.inline_limit().min(INLINE),
            pair,
            peer,
            last: first,
            signalled: first,
            complete: first,
            slots: VecDeque::new(),
            batch: Vec::with_capacity(BATCH + 1),
            staging: vec![[0; INLINE]; BATCH],
            held: Vec::with_capacity(BATCH),
        }
    }

    /// Adds a message with a body of at most `BODY` bytes to the batch, unless there is no room.
    ///
    /// The caller posts the batch before the next call if it `is_due`, and calls `make_room` after a refusal.
    #[inline]
    pub(super) fn stage(&mut self, shared: &mut Shared, head: Head, body: [&[u8]; 2], purpose: Use) -> bool {
        // One place stays free for a probe.
        let depth = if purpose == Use::Frame { SHAPE.sends - 1 } else { SHAPE.sends / 2 };
        if u32::from(self.last.wrapping_sub(self.complete)) >= depth {
            return false;
        }
        let (sequence, len) = (self.last.wrapping_add(1), HEAD + body[0].len() + body[1].len());
        let mut signal = sequence.wrapping_sub(self.signalled) >= SIGNAL_EVERY;
        let inline = len <= self.inline_limit;
        let span = if inline {
            let staging = &mut self.staging[self.batch.len()];
            join(staging, head, body);
            shared.counters.inline_sends += 1;
            Span::inline(&staging[..len])
        } else {
            let Some(mut slot) = shared.pool.take(self.slots.len(), purpose) else { return false };
            // SAFETY: the slot was free.
            join(unsafe { slot.bytes() }, head, body);
            shared.counters.bytes_copied += (len - HEAD) as u64;
            // Unsignalled sends keep their slots while the peer is idle. This way they never keep more than half.
            signal |= shared.pool.is_low();
            let span = slot.span(len);
            self.slots.push_back((sequence, slot));
            span
        };
        self.last = sequence;
        if signal {
            self.signalled = sequence;
            shared.counters.signalled_sends += 1;
        }
        self.batch.push(Request::send(Work::Send(self.peer, sequence).id(), span).inline(inline).signalled(signal));
        true
    }

    /// Whether the batch is full, or ends with a send that is too long to gain from waiting.
    #[inline]
    pub(super) fn is_due(&self) -> bool {
        self.batch.len() >= BATCH || self.slots.back().is_some_and(|(sequence, _)| *sequence == self.last)
    }

    /// Has `op` complete when the batch is posted.
    #[inline]
    pub(super) fn hold(&mut self, op: Option<OpId>) {
        self.held.extend(op);
    }

    #[inline]
    pub(super) fn post(&mut self, shared: &mut Shared) -> io::Result<()> {
        if self.batch.is_empty() {
            return Ok(());
        }
        shared.counters.work_requests += self.batch.len() as u64;
        shared.counters.doorbells += 1;
        // SAFETY: inline data lies in `staging`, and slots are kept until a completion or the queue pair's end.
        let result = unsafe { self.pair.post(&mut self.batch) };
        self.batch.clear();
        result.map_err(|error| error.cause)?;
        shared.done.extend(self.held.drain(..).map(|op| (op, Ok(()))));
        Ok(())
    }

    /// Posts the batch, and sees to it that a completion follows if the queue holds anything.
    pub(super) fn make_room(&mut self, shared: &mut Shared) -> io::Result<()> {
        if self.is_idle() { Ok(()) } else { self.probe(shared) }
    }

    /// Posts the batch, and sees to it that a completion follows: if need be that of an empty write, which the peer's
    /// adapter answers by itself.
    pub(super) fn probe(&mut self, shared: &mut Shared) -> io::Result<()> {
        if self.signalled == self.complete {
            self.last = self.last.wrapping_add(1);
            self.signalled = self.last;
            let id = Work::Send(self.peer, self.last).id();
            self.batch.push(Request::write(id, Span::default(), Target::default()).signalled(true));
            shared.counters.probes += 1;
        }
        self.post(shared)
    }

    /// Whether the peer's adapter is known to have everything.
    pub(super) fn is_idle(&self) -> bool {
        self.last == self.complete
    }

    pub(super) fn holds_slots(&self) -> bool {
        !self.slots.is_empty()
    }

    /// Notes that all requests up to `sequence` are complete.
    #[inline]
    pub(super) fn completed(&mut self, shared: &mut Shared, sequence: u16) {
        self.complete = sequence;
        while self.slots.front().is_some_and(|(used, _)| sequence.wrapping_sub(*used) as i16 >= 0) {
            shared.pool.give(self.slots.pop_front().expect("it has a front").1);
        }
    }

    /// Destroys the queue pair, and returns the operations that never left.
    pub(super) fn dismantle(self, shared: &mut Shared) -> Vec<OpId> {
        drop(self.pair);
        self.slots.into_iter().for_each(|(_, slot)| shared.pool.give(slot));
        self.held
    }
}
