//! A peer's queue pair for reads, writes and atomics.
//!
//! It is apart from the frames, so that a small frame never waits behind a long write, nor a one-sided access behind
//! a frame for which a busy peer has no room.

use std::collections::VecDeque;
use std::io;

use nemra_base::{OpId, Rank, RawBuf};
use nemra_netmod::Atomic;
use nemra_verbs::{Access, QueuePair, Request, Shape, Span, Target};

use super::link::Shared;
use super::memory::{Cursor, RegionRef, Way};
use super::pool::{Slot, Use};
use super::wire::{SLOT, Work};

pub(super) const SHAPE: Shape = Shape { sends: 64, receives: 0, inline: 64 };
/// What one request copies: whole packets at any MTU.
const COPY: usize = 1 << SLOT.ilog2();

#[derive(Clone, Copy)]
pub(super) enum Action {
    Read,
    Write,
    Update(Atomic),
}

/// What ends with a transfer.
#[derive(Clone, Copy)]
pub(super) enum Finish {
    Op(OpId),
    /// This many bytes of a fetch have arrived. If they were a piece, the peer is waiting to release it.
    Fetch {
        fetch: u32,
        len: usize,
        piece: bool,
    },
}

struct Transfer {
    action: Action,
    local: Cursor,
    remote: Target,
    finish: Finish,
}

/// What a posted request keeps from other use.
enum Hold {
    Nothing,
    Memory(RegionRef),
    /// A slot, and where its bytes go afterwards.
    Slot(Slot, RawBuf),
}

pub(super) struct Transfers {
    pub(super) pair: QueuePair,
    peer: Rank,
    longest: usize,
    waiting: VecDeque<Transfer>,
    /// Each is signalled, and they complete in order.
    posted: VecDeque<(Hold, Option<Finish>)>,
    pinned: usize,
    slots: usize,
    batch: Vec<Request>,
}

impl Transfers {
    pub(super) fn new(pair: QueuePair, peer: Rank, longest: usize) -> Self {
        let (waiting, posted) = Default::default();
        Self { pair, peer, longest, waiting, posted, pinned: 0, slots: 0, batch: Vec::new() }
    }

    /// Queues a transfer of at least one byte.
    ///
    /// # Safety
    /// `local` must be fit for `action` until `finish` comes out of `completed` or the queue pair is destroyed.
    pub(super) unsafe fn push(&mut self, action: Action, local: RawBuf, remote: Target, finish: Finish) {
        self.waiting.push_back(Transfer { action, local: Cursor::new(local), remote, finish });
    }

    pub(super) fn is_waiting(&self) -> bool {
        !self.waiting.is_empty()
    }

    /// Posts as much as there is room for.
    pub(super) fn pump(&mut self, shared: &mut Shared) -> io::Result<()> {
        while self.posted.len() < SHAPE.sends as usize {
            let pinned = self.pinned;
            if !self.stage(shared) {
                break;
            }
            // This piece travels while the next is pinned.
            if self.pinned > pinned {
                self.post(shared)?;
            }
        }
        self.post(shared)
    }

    fn post(&mut self, shared: &mut Shared) -> io::Result<()> {
        if self.batch.is_empty() {
            return Ok(());
        }
        shared.counters.doorbells += 1;
        // SAFETY: `push` was promised the user's memory, and `posted` keeps the registrations and slots.
        let result = unsafe { self.pair.post(&mut self.batch) };
        self.batch.clear();
        result.map_err(|error| error.cause)
    }

    /// Adds the next request of the oldest transfer to the batch, if it can.
    fn stage(&mut self, shared: &mut Shared) -> bool {
        let Some((span, hold)) = self.next_part(shared) else { return false };
        let transfer = self.waiting.front_mut().expect("the part is its");
        let (id, at, counters) = (Work::Transfer(self.peer).id(), transfer.remote, &mut shared.counters);
        let (request, counter) = match transfer.action {
            Action::Read => (Request::read(id, at, span), &mut counters.rdma_reads),
            Action::Write => {
                (Request::write(id, span, at).inline(matches!(hold, Hold::Nothing)), &mut counters.rdma_writes)
            }
            Action::Update(Atomic::Add(amount)) => (Request::fetch_add(id, at, amount, span), &mut counters.atomics),
            Action::Update(Atomic::CompareSwap { expected, new }) => {
                (Request::compare_swap(id, at, expected, new, span), &mut counters.atomics)
            }
        };
        *counter += 1;
        counters.work_requests += 1;
        transfer.remote.address = at.address.wrapping_add(span.len.into());
        let finish = transfer.local.rest.is_empty().then_some(transfer.finish);
        if finish.is_some() {
            self.waiting.pop_front();
        }
        self.batch.push(request.signalled(true));
        self.posted.push_back((hold, finish));
        true
    }

    fn next_part(&mut self, shared: &mut Shared) -> Option<(Span, Hold)> {
        let Transfer { action, local, .. } = self.waiting.front_mut()?;
        let span = |part: RawBuf, key| Span { address: part.address(), len: part.len() as u32, key };
        let writing = matches!(action, Action::Write);
        if writing && local.rest.len() <= self.pair.inline_limit() {
            return Some((span(local.advance(usize::MAX), 0), Hold::Nothing));
        }
        let access = if writing { Access::empty() } else { Access::LOCAL_WRITE };
        let way = match action {
            // Some adapters need an aligned place for the former value, which a slot is.
            Action::Update(_) => Way::Copy,
            // SAFETY: promised to `push`; the reference is dropped before the transfer finishes.
            _ => unsafe { shared.memory.way(local, self.longest, access, self.pinned, &mut shared.counters) },
        };
        match way {
            Way::Wait => None,
            Way::Direct(held, len) => {
                self.pinned += usize::from(held.is_piece());
                Some((span(local.advance(len), held.region.local_key()), Hold::Memory(held)))
            }
            Way::Copy => {
                let mut slot = shared.pool.take(self.slots, Use::Bulk)?;
                self.slots += 1;
                let part = local.advance(COPY.min(self.longest));
                shared.counters.bytes_copied += part.len() as u64;
                if writing {
                    // SAFETY: the slot was free, and `push` was promised that the part is readable.
                    unsafe { slot.bytes()[..part.len()].copy_from_slice(part.as_slice()) };
                }
                Some((slot.span(part.len()), Hold::Slot(slot, if writing { RawBuf::EMPTY } else { part })))
            }
        }
    }

    /// Notes the success of the oldest request.
    pub(super) fn completed(&mut self, shared: &mut Shared) -> Option<Finish> {
        let (hold, finish) = self.posted.pop_front()?;
        match hold {
            Hold::Nothing => {}
            Hold::Memory(held) => self.pinned -= usize::from(held.is_piece()),
            Hold::Slot(mut slot, into) => {
                // SAFETY: the slot's request has completed, and `push` was promised that `into` is writable.
                unsafe { into.fill(slot.bytes()) };
                self.slots -= 1;
                shared.pool.give(slot);
            }
        }
        finish
    }

    /// Destroys the queue pair, and returns the operations that were not complete.
    pub(super) fn dismantle(self, shared: &mut Shared) -> Vec<OpId> {
        drop(self.pair);
        let mut unfinished = Vec::new();
        for (hold, finish) in self.posted {
            if let Hold::Slot(slot, _) = hold {
                shared.pool.give(slot);
            }
            unfinished.extend(finish);
        }
        unfinished.extend(self.waiting.iter().map(|transfer| transfer.finish));
        unfinished.into_iter().filter_map(|finish| if let Finish::Op(op) = finish { Some(op) } else { None }).collect()
    }
}
