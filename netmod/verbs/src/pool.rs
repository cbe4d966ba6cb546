//! The send memory: registered slots that all peers share, and that no slow one can use up.

use std::time::{Duration, Instant};

use nemra_base::params::Size;
use nemra_base::{RawBuf, Result, limits};
use nemra_verbs::{Access, Buffer, Span};

use crate::adapter::Adapter;
use crate::sizes::slots_in;
use crate::wire::SLOT;

/// How many slots are added at a time.
const RELIEF: usize = 8;
/// How long all slots must be stuck with slow peers before more are made.
const RELIEVE_AFTER: Duration = Duration::from_millis(20);

/// The sole claim to `SLOT` bytes of a pool. Its holder lives no longer than the pool.
pub(crate) struct Slot {
    memory: RawBuf,
    key: u32,
}

impl Slot {
    #[inline]
    pub(crate) fn span(&self, len: usize) -> Span {
        Span { address: self.memory.address(), len: len.min(SLOT) as u32, key: self.key }
    }

    /// # Safety
    /// No request that names the slot is outstanding.
    #[inline]
    pub(crate) unsafe fn bytes(&mut self) -> &mut [u8] {
        // SAFETY: the pool keeps the memory, no other slot overlaps it, and the adapter is not using it.
        unsafe { self.memory.as_mut_slice() }
    }
}

/// What a slot is wanted for.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Use {
    Frame,
    /// A part of a long transfer, which leaves room for frames.
    Bulk,
}

#[derive(Default)]
enum Supply {
    #[default]
    Flowing,
    /// A queue that held no slot was refused one, and none has come back since.
    Dry(Option<Instant>),
}

#[derive(Default)]
pub(crate) struct Pool {
    free: Vec<Slot>,
    total: usize,
    supply: Supply,
    buffers: Vec<Buffer>,
}

impl Pool {
    pub(crate) fn new(adapter: &Adapter, memory: Size) -> Result<Self> {
        let mut pool = Self::default();
        pool.grow(adapter, slots_in("verbs_send_memory", memory)?)?;
        Ok(pool)
    }

    fn grow(&mut self, adapter: &Adapter, slots: usize) -> Result<()> {
        let buffer = adapter.buffer(slots * SLOT, Access::LOCAL_WRITE)?;
        limits::reserve(&mut self.free, self.total + slots, "for the slots of `verbs_send_memory`")?;
        let key = buffer.region().local_key();
        let slot = |index| Slot { memory: RawBuf::new(buffer.pointer(index * SLOT, SLOT), SLOT), key };
        self.free.extend((0..slots).rev().map(slot));
        self.total += slots;
        self.buffers.push(buffer);
        Ok(())
    }

    pub(crate) fn bytes(&self) -> usize {
        self.total * SLOT
    }

    /// Whether slots should come back without delay.
    #[inline]
    pub(crate) fn is_low(&self) -> bool {
        self.free.len() * 2 < self.total
    }

    /// A slot for a queue that holds `held`. Each gets only a share of what the others have left.
    #[inline]
    pub(crate) fn take(&mut self, held: usize, purpose: Use) -> Option<Slot> {
        if self.has_slot(held, purpose) { self.free.pop() } else { None }
    }

    /// Whether `take` would give one.
    #[inline]
    pub(crate) fn has_slot(&mut self, held: usize, purpose: Use) -> bool {
        let left_to_others = if purpose == Use::Frame { held * 2 } else { held * 3 + 1 };
        let has = left_to_others < self.free.len();
        if !has && held == 0 && matches!(self.supply, Supply::Flowing) {
            self.supply = Supply::Dry(None);
        }
        has
    }

    #[inline]
    pub(crate) fn give(&mut self, slot: Slot) {
        self.free.push(slot);
        self.supply = Supply::Flowing;
    }

    /// When `relieve` next has something to do.
    pub(crate) fn deadline(&mut self, now: Instant) -> Option<Instant> {
        let Supply::Dry(deadline) = &mut self.supply else { return None };
        Some(*deadline.get_or_insert(now + RELIEVE_AFTER))
    }

    /// Adds slots if the pool has been dry for long, and returns whether it did. That takes a stalled queue for every
    /// few slots, so the growth is bounded by the number of peers.
    pub(crate) fn relieve(&mut self, adapter: &Adapter, now: Instant) -> bool {
        if self.deadline(now).is_none_or(|deadline| now < deadline) {
            return false;
        }
        let grown = self.grow(adapter, RELIEF).is_ok();
        self.supply = if grown { Supply::Flowing } else { Supply::Dry(None) };
        grown
    }
}
