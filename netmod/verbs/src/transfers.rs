//! The reads, writes and atomics to one peer.
//!
//! They share the send queue with messages. So that those never wait long, only as many reads are posted as the adapter
//! starts at once, and only a window of writes.

use std::collections::VecDeque;
use std::io;

use nemra_base::{OpId, RawBuf};
use nemra_netmod::Atomic;
use nemra_verbs::{Access, Request, Span, Target};

use crate::memory::{Cursor, RegionRef, Way};
use crate::pool::{Slot, Use};
use crate::queue::{DEPTH, SendQueue, is_covered};
use crate::shared::Shared;
use crate::wire::SLOT;

/// What one request copies: whole packets at any MTU.
const COPY: usize = 1 << SLOT.ilog2();
const MOST_POSTED: usize = DEPTH as usize / 2;
/// No write is posted while twice this much is on its way: 80 us at 200 Gb/s.
const LONGEST_WRITE: usize = 1 << 20;
/// A request of this length gains nothing from sharing a doorbell or a completion.
const LONG: usize = 64 << 10;

#[derive(Clone, Copy)]
pub(crate) enum Action {
    Read,
    Write,
    Update(Atomic),
    /// A read of the peer's flush word, which cannot pass the earlier writes on the peer's bus.
    Flush,
}

/// What ends with a transfer.
#[derive(Clone, Copy)]
pub(crate) enum Finish {
    Op(OpId),
    /// This many bytes of a fetch have arrived. If they were a piece, the peer is waiting to release it.
    Fetch {
        fetch: u32,
        len: usize,
        piece: bool,
    },
}

/// What the two ends of a link allow.
#[derive(Clone, Copy, Default)]
pub(crate) struct Terms {
    pub(crate) longest: usize,
    /// The reads and atomics that may be outstanding.
    pub(crate) reads: usize,
    pub(crate) flush_word: Target,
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

struct Posted {
    sequence: u16,
    /// Its length, if it is a write.
    written: Option<usize>,
    hold: Hold,
    finish: Option<Finish>,
}

#[derive(Default)]
pub(crate) struct Transfers {
    pub(crate) terms: Terms,
    waiting: VecDeque<Transfer>,
    posted: VecDeque<Posted>,
    /// What the posted requests add up to.
    pinned: usize,
    slots: usize,
    reads: usize,
    written: usize,
}

impl Transfers {
    /// Queues a flush, or a transfer of at least one byte.
    ///
    /// # Safety
    /// `local` must be fit for `action` until `finish` comes out of `next_finished` or the queue pair is destroyed.
    pub(crate) unsafe fn push(&mut self, action: Action, local: RawBuf, remote: Target, finish: Finish) {
        self.waiting.push_back(Transfer { action, local: Cursor::new(local), remote, finish });
    }

    #[inline]
    pub(crate) fn waiting(&self) -> usize {
        self.waiting.len()
    }

    pub(crate) fn has_posted(&self) -> bool {
        !self.posted.is_empty()
    }

    /// Stages as much as there is room for. The caller posts the last batch.
    pub(crate) fn pump(&mut self, shared: &mut Shared, queue: &mut SendQueue) -> io::Result<()> {
        while self.posted.len() < MOST_POSTED
            && queue.has_room()
            && let Some(len) = self.stage(shared, queue)
        {
            // A piece travels while the next is pinned.
            if len >= LONG || queue.is_due() {
                queue.post(shared)?;
            }
        }
        Ok(())
    }

    /// Adds the next request of the oldest transfer to the batch if it can, and returns its length.
    fn stage(&mut self, shared: &mut Shared, queue: &mut SendQueue) -> Option<usize> {
        let (span, hold) = self.next_part(shared, queue.pair.inline_limit())?;
        let transfer = self.waiting.front_mut().expect("the part is its");
        let (at, len, counters) = (transfer.remote, span.len as usize, &mut shared.counters);
        let sequence = queue.stage_transfer(|id| match transfer.action {
            Action::Read => Request::read(id, at, span),
            Action::Flush => Request::read(id, self.terms.flush_word, span),
            Action::Write => Request::write(id, span, at).inline(matches!(hold, Hold::Nothing)),
            Action::Update(Atomic::Add(amount)) => Request::fetch_add(id, at, amount, span),
            Action::Update(Atomic::CompareSwap { expected, new }) => Request::compare_swap(id, at, expected, new, span),
        });
        *match transfer.action {
            Action::Read => &mut counters.rdma_reads,
            Action::Flush => &mut counters.flushes,
            Action::Write => &mut counters.rdma_writes,
            Action::Update(_) => &mut counters.atomics,
        } += 1;
        let written = matches!(transfer.action, Action::Write).then_some(len);
        self.written += written.unwrap_or(0);
        self.reads += usize::from(written.is_none());
        transfer.remote.address = at.address.wrapping_add(len as u64);
        let finish = transfer.local.rest.is_empty().then_some(transfer.finish);
        if finish.is_some() {
            self.waiting.pop_front();
        }
        self.posted.push_back(Posted { sequence, written, hold, finish });
        Some(len)
    }

    fn next_part(&mut self, shared: &mut Shared, inline_limit: usize) -> Option<(Span, Hold)> {
        let Transfer { action, local, .. } = self.waiting.front_mut()?;
        let span = |part: RawBuf, key| Span { address: part.address(), len: part.len() as u32, key };
        let writing = matches!(action, Action::Write);
        let is_full = if writing { self.written >= 2 * LONGEST_WRITE } else { self.reads >= self.terms.reads };
        if is_full {
            return None;
        }
        let (access, longest) = match writing {
            true => (Access::empty(), self.terms.longest.min(LONGEST_WRITE)),
            false => (Access::LOCAL_WRITE, self.terms.longest),
        };
        let way = match action {
            Action::Flush => return Some((shared.flush_word.span(0, 8), Hold::Nothing)),
            Action::Write if local.rest.len() <= inline_limit => {
                return Some((span(local.advance(usize::MAX), 0), Hold::Nothing));
            }
            // Some adapters need an aligned place for the former value, which a slot is.
            Action::Update(_) => Way::Copy,
            // SAFETY: promised to `push`; the reference is dropped before the transfer finishes.
            _ => unsafe { shared.memory.way(local, longest, access, self.pinned, &mut shared.counters) },
        };
        match way {
            Way::Wait => None,
            Way::Direct(held, len) => {
                self.pinned += usize::from(held.is_piece);
                Some((span(local.advance(len), held.region().local_key()), Hold::Memory(held)))
            }
            Way::Copy => {
                let mut slot = shared.pool.take(self.slots, Use::Bulk)?;
                self.slots += 1;
                let part = local.advance(COPY.min(longest));
                shared.counters.bytes_copied += part.len() as u64;
                if writing {
                    // SAFETY: the slot was free, and `push` was promised that the part is readable.
                    unsafe { slot.bytes()[..part.len()].copy_from_slice(part.as_slice()) };
                }
                Some((slot.span(part.len()), Hold::Slot(slot, if writing { RawBuf::EMPTY } else { part })))
            }
        }
    }

    /// Releases what the requests up to `complete` held, as far as the next that ends a transfer.
    #[inline]
    pub(crate) fn next_finished(&mut self, shared: &mut Shared, complete: u16) -> Option<Finish> {
        loop {
            let Posted { written, hold, finish, .. } =
                self.posted.pop_front_if(|posted| is_covered(posted.sequence, complete))?;
            self.written -= written.unwrap_or(0);
            self.reads -= usize::from(written.is_none());
            match hold {
                Hold::Nothing => {}
                Hold::Memory(held) => self.pinned -= usize::from(held.is_piece),
                Hold::Slot(mut slot, into) => {
                    // SAFETY: the slot's request has completed, and `push` was promised that `into` is writable.
                    unsafe { into.fill(slot.bytes()) };
                    self.slots -= 1;
                    shared.pool.give(slot);
                }
            }
            if finish.is_some() {
                return finish;
            }
        }
    }

    /// Returns the operations that were not complete. The queue pair must be gone.
    pub(crate) fn dismantle(self, shared: &mut Shared) -> Vec<OpId> {
        let mut unfinished = Vec::new();
        for Posted { hold, finish, .. } in self.posted {
            if let Hold::Slot(slot, _) = hold {
                shared.pool.give(slot);
            }
            unfinished.extend(finish);
        }
        unfinished.extend(self.waiting.iter().map(|transfer| transfer.finish));
        unfinished.into_iter().filter_map(|finish| if let Finish::Op(op) = finish { Some(op) } else { None }).collect()
    }
}
