//! A connection's send queue: messages under credit, inline or slotted, posted in batches and rarely signalled.

use std::collections::VecDeque;
use std::io;

use nemra_base::{OpId, Rank};
use nemra_netmod::PackedFrame;
use nemra_verbs::{QueuePair, Request, Span, Target};

use crate::credit::Credit;
use crate::pool::{Slot, Use};
use crate::shared::Shared;
use crate::wire::{Control, HEAD, Head, Work};

/// With its control segments, an inline send of this size fills 256 bytes of an mlx5 queue.
pub(crate) const INLINE: usize = 188;
pub(crate) const DEPTH: u32 = 120;
/// The last places stay free for a grant and for a probe.
const RESERVED: u32 = 2;
const SIGNAL_EVERY: u16 = 16;
pub(crate) const BATCH: usize = 16;

/// Whether the request numbered `sequence` is among those up to `complete`.
#[inline]
pub(crate) fn is_covered(sequence: u16, complete: u16) -> bool {
    complete.wrapping_sub(sequence) as i16 >= 0
}

pub(crate) struct SendQueue {
    pub(crate) pair: QueuePair,
    pub(crate) credit: Credit,
    /// The id of its requests, but for their sequence numbers.
    id: u64,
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
    /// Something waits for the end of a request in the batch.
    is_awaited: bool,
}

/// What follows a message's head.
pub(crate) trait Body: Copy {
    fn size(self) -> usize;

    /// Writes it to the start of `room`.
    fn write(self, room: &mut [u8]);
}

impl Body for [&[u8]; 2] {
    #[inline(always)]
    fn size(self) -> usize {
        self[0].len() + self[1].len()
    }

    #[inline(always)]
    fn write(self, room: &mut [u8]) {
        let [prefix, payload] = self;
        if !prefix.is_empty() {
            room[..prefix.len()].copy_from_slice(prefix);
        }
        room[prefix.len()..][..payload.len()].copy_from_slice(payload);
    }
}

impl Body for PackedFrame<'_> {
    fn size(self) -> usize {
        self.body_len()
    }

    fn write(self, room: &mut [u8]) {
        self.write_body(room);
    }
}

#[inline]
fn join(into: &mut [u8], head: Head, body: impl Body) {
    let (start, room) = into.split_at_mut(HEAD);
    start.copy_from_slice(&head.bytes());
    body.write(room);
}

impl SendQueue {
    /// `serial` tells its completions from those of the peer's earlier connections.
    pub(crate) fn new(pair: QueuePair, credit: Credit, peer: Rank, serial: u8) -> Self {
        // Every connection wraps early, so that a mistake there cannot hide.
        let first = u16::MAX - 2 * SIGNAL_EVERY;
        Self {
            inline_limit: pair.inline_limit().min(INLINE),
            pair,
            credit,
            id: Work::Request { peer, serial, sequence: 0 }.id(),
            last: first,
            signalled: first,
            complete: first,
            slots: VecDeque::new(),
            batch: Vec::with_capacity(BATCH + 1),
            staging: vec![[0; INLINE]; BATCH],
            held: Vec::with_capacity(BATCH),
            is_awaited: false,
        }
    }

    #[inline]
    fn occupied(&self) -> u32 {
        self.last.wrapping_sub(self.complete).into()
    }

    #[inline]
    pub(crate) fn has_room(&self) -> bool {
        self.occupied() < DEPTH - RESERVED
    }

    /// Adds a message with a body of at most `BODY` bytes to the batch, unless there is no room or no credit.
    ///
    /// The caller posts the batch before the next call if it `is_due`, and calls `make_room` after a refusal.
    #[inline(always)]
    pub(crate) fn stage(&mut self, shared: &mut Shared, head: Head, body: impl Body, purpose: Use) -> bool {
        let depth = if purpose == Use::Frame { DEPTH - RESERVED } else { DEPTH / 2 };
        let staged = self.occupied() < depth && self.credit.may_send() && self.write(shared, head, body, purpose);
        if staged {
            self.credit.spend();
        }
        staged
    }

    /// Like `stage`, for a `Grant` or the `Close`, which need no credit. Returns its sequence number.
    pub(crate) fn stage_free(&mut self, shared: &mut Shared, control: Control) -> Option<u16> {
        let len = HEAD + control.encode().1.len();
        if self.occupied() >= DEPTH - 1
            || (len > self.inline_limit && !shared.pool.has_slot(self.slots.len(), Use::Frame))
        {
            return None;
        }
        if control == Control::Grant {
            self.credit.begin_grant(&mut shared.spare);
            shared.counters.grants += 1;
        }
        self.is_awaited |= control == Control::Close;
        let (head, body) = control.encode();
        assert!(self.write(shared, head, [&[], &body[..]], Use::Frame), "there is room");
        Some(self.last)
    }

    #[inline(always)]
    fn write(&mut self, shared: &mut Shared, head: Head, body: impl Body, purpose: Use) -> bool {
        let (sequence, len) = (self.last.wrapping_add(1), HEAD + body.size());
        let mut signal = sequence.wrapping_sub(self.signalled) >= SIGNAL_EVERY;
        let inline = len <= self.inline_limit;
        let span = if inline {
            let staging = &mut self.staging[self.batch.len()];
            join(staging, head.with_limit(self.credit.renew()), body);
            shared.counters.inline_sends += 1;
            Span::inline(&staging[..len])
        } else {
            let Some(mut slot) = shared.pool.take(self.slots.len(), purpose) else { return false };
            // SAFETY: the slot was free.
            join(unsafe { slot.bytes() }, head.with_limit(self.credit.renew()), body);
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
        self.batch.push(Request::send(Work::numbered(self.id, sequence), span).inline(inline).signalled(signal));
        true
    }

    /// Adds a read, write or atomic to the batch, for which there is room. Returns its sequence number.
    pub(crate) fn stage_transfer(&mut self, request: impl FnOnce(u64) -> Request) -> u16 {
        self.last = self.last.wrapping_add(1);
        self.batch.push(request(Work::numbered(self.id, self.last)));
        self.is_awaited = true;
        self.last
    }

    /// Whether the batch is full, or ends with a send that is too long to gain from waiting.
    #[inline]
    pub(crate) fn is_due(&self) -> bool {
        self.batch.len() >= BATCH || self.slots.back().is_some_and(|(sequence, _)| *sequence == self.last)
    }

    /// Has `op` complete when the batch is posted.
    #[inline]
    pub(crate) fn hold(&mut self, op: Option<OpId>) {
        self.held.extend(op);
    }

    #[inline]
    pub(crate) fn post(&mut self, shared: &mut Shared) -> io::Result<()> {
        let Some(last) = self.batch.last_mut() else { return Ok(()) };
        // Requests complete in order, so one completion serves the whole batch.
        if std::mem::take(&mut self.is_awaited) {
            last.signal();
            self.signalled = self.last;
        }
        shared.counters.work_requests += self.batch.len() as u64;
        shared.counters.doorbells += 1;
        // SAFETY: inline messages lie in `staging`. Slots, and all that transfers use, are kept until a completion or
        // the queue pair's end.
        let result = unsafe { self.pair.post(&mut self.batch) };
        self.batch.clear();
        result?;
        if !self.held.is_empty() {
            shared.done.extend(self.held.drain(..).map(|op| (op, Ok(()))));
        }
        Ok(())
    }

    /// Posts the batch, and sees to it that a completion follows if the queue holds anything.
    pub(crate) fn make_room(&mut self, shared: &mut Shared) -> io::Result<()> {
        if self.is_idle() { Ok(()) } else { self.probe(shared) }
    }

    /// Posts the batch, and sees to it that a completion follows: if need be that of an empty write, which the peer's
    /// adapter answers by itself.
    pub(crate) fn probe(&mut self, shared: &mut Shared) -> io::Result<()> {
        if self.signalled == self.complete {
            if self.batch.is_empty() {
                self.stage_transfer(|id| Request::write(id, Span::default(), Target::default()));
                shared.counters.probes += 1;
            }
            self.is_awaited = true;
        }
        self.post(shared)
    }

    /// Whether the peer's adapter is known to have everything.
    pub(crate) fn is_idle(&self) -> bool {
        self.last == self.complete
    }

    pub(crate) fn holds_slots(&self) -> bool {
        !self.slots.is_empty()
    }

    /// Notes that all requests up to `sequence` are complete.
    #[inline]
    pub(crate) fn completed(&mut self, shared: &mut Shared, sequence: u16) {
        self.complete = sequence;
        while let Some((_, slot)) = self.slots.pop_front_if(|(used, _)| is_covered(*used, sequence)) {
            shared.pool.give(slot);
        }
    }

    /// Destroys the queue pair, and returns the operations that never left.
    pub(crate) fn dismantle(self, shared: &mut Shared) -> Vec<OpId> {
        drop(self.pair);
        self.credit.give_back(&mut shared.spare);
        self.slots.into_iter().for_each(|(_, slot)| shared.pool.give(slot));
        self.held
    }
}
