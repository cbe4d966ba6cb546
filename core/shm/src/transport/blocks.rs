//! The blocks that are in use between this rank and one peer.
//!
//! A sender usually *lends* a block of its pool, and gets it back when the slot is released. That moves each cache line
//! to the receiver's CPU and back again. So two ranks that both send *give* blocks instead: the receiver keeps one for
//! its next frame the other way, and finds it in its own cache.

use std::collections::VecDeque;

use nemra_base::{Copier, RawBuf};

use super::contest::Contest;
use super::pool::{LINE, MOST_LENT, Place, Pool, STRIDE};
use super::valgrind;
use crate::ring::Contents;

/// With this many on loan, more are likely to follow.
const BURST: usize = 8;
/// The most blocks that a rank gives to one peer. They stay with that pair for good.
const GIFTS_PER_PEER: u8 = 8;

#[derive(Default)]
pub(super) struct Blocks {
    /// Those that the peer may still read, each with the position of its slot.
    lent: VecDeque<(u32, u32)>,
    /// Gifts that are ready to be given, each with how much of it was read. The last is the most likely to be in the
    /// cache.
    kept: Vec<(Place, u32)>,
    given: u8,
    /// The peer's frames in blocks, counted as far as it matters. Each after the first earns it a gift.
    received: u8,
    pub(super) reads: Contest,
    /// `memcpy` writes whole lines without fetching them, and so gains nothing from a cold block.
    pub(super) are_written_plainly: bool,
}

impl Blocks {
    /// A block for the slot at `position`, unless it would be a loan beyond `most_lent`, or the pool has none. Returns
    /// the place of a body of `len` bytes, which puts its payload at the start of a line, and the room from there on.
    // Inlined, since a result in memory is read back in wider words than it was written in. Such a load waits for all
    // earlier stores, which are to lines that the peer holds.
    #[inline(always)]
    pub(super) fn take(
        &mut self,
        pool: &mut Pool,
        position: u32,
        most_lent: usize,
        prefix_len: usize,
        len: usize,
    ) -> Option<(Place, RawBuf)> {
        if self.kept.is_empty()
            && self.given + 1 < self.received
            && let Some(gift) = pool.make_gift()
        {
            self.given += 1;
            self.kept.push((gift, 0));
        }
        let (mut place, room) = self.take_kept(pool, len).or_else(|| self.lend(pool, position, most_lent, len))?;
        let padding = prefix_len.wrapping_neg() % LINE;
        place.offset += padding as u32;
        Some((place, room.skip(padding)))
    }

    /// Only the part of a gift that was read is in this cache, so the short end of a message makes a poor block for
    /// the start of the next.
    #[inline]
    fn take_kept(&mut self, pool: &mut Pool, len: usize) -> Option<(Place, RawBuf)> {
        let last = self.kept.len().checked_sub(1)?;
        let fit = self.kept.iter().rposition(|&(_, read)| read as usize + LINE >= len).unwrap_or(last);
        let room = pool.views.get(self.kept[fit].0, STRIDE)?;
        Some((if fit == last { self.kept.pop()?.0 } else { self.kept.remove(fit).0 }, room))
    }

    fn lend(&mut self, pool: &mut Pool, position: u32, most_lent: usize, len: usize) -> Option<(Place, RawBuf)> {
        if !self.lent.is_empty() && (self.lent.len() >= most_lent || pool.has_lent_enough()) {
            return None;
        }
        let wants_cold = self.lent.len() >= BURST && pool.tuning.bursts_use_cold_blocks && !self.are_written_plainly;
        let block = if wants_cold { pool.lend_cold(len) } else { pool.lend() }?;
        self.lent.push_back((position, block as u32));
        Some(pool.block(block))
    }

    /// The `len` bytes that an incoming slot points to, unless it is malformed. The copier is the fastest for them.
    #[inline(never)]
    pub(super) fn begin_reading(pool: &mut Pool, contents: &Contents, len: usize) -> Option<(RawBuf, Copier)> {
        let place = Place::of(contents);
        let body = Self::mapped(pool, place, len).or_else(|| pool.views.copy(place, len))?;
        // This rank will be the next to write a gift.
        Some((body, if place.is_gift() { Copier::taking_over(&pool.tuning) } else { Copier::sharing(&pool.tuning) }))
    }

    /// The `len` bytes that an incoming slot points to, if they are a gift that can be changed where it lies.
    pub(super) fn gift(pool: &mut Pool, contents: &Contents, len: usize) -> Option<(Place, RawBuf)> {
        let place = Some(Place::of(contents)).filter(|place| place.is_gift())?;
        Some((place, Self::mapped(pool, place, len)?))
    }

    #[inline(always)]
    fn mapped(pool: &mut Pool, place: Place, len: usize) -> Option<RawBuf> {
        let body = pool.views.get(place, len)?;
        if pool.is_under_valgrind {
            // It remembers what this rank last wrote to a gift, which may have been padding.
            valgrind::mark_written(body);
        }
        Some(body)
    }

    /// Notes that an incoming slot's body has been read.
    #[inline]
    pub(super) fn finish_reading(&mut self, contents: &Contents, len: usize) {
        let mut place = Place::of(contents);
        self.received = (self.received + 1).min(GIFTS_PER_PEER + 1);
        // Whatever a peer claims here, `RawBuf` keeps every write inside a mapping of the arena.
        if place.is_gift() && self.kept.len() < 2 * usize::from(GIFTS_PER_PEER) {
            self.kept.reserve_exact(2 * usize::from(GIFTS_PER_PEER) - self.kept.len());
            place.offset &= !(LINE as u32 - 1);
            self.kept.push((place, len as u32));
        }
    }

    /// How many of `wanted` blocks `take` will find, with `MOST_LENT`.
    pub(super) fn available(&self, pool: &mut Pool, wanted: usize) -> usize {
        let loans = wanted.saturating_sub(self.kept.len()).min(MOST_LENT.saturating_sub(self.lent.len()));
        (self.kept.len() + pool.stock(loans)).min(wanted)
    }

    pub(super) fn has_loans(&self) -> bool {
        !self.lent.is_empty()
    }

    /// Returns to the pool the oldest loans, as long as the positions of their slots pass `is_over`.
    pub(super) fn reclaim(&mut self, pool: &mut Pool, is_over: impl Fn(u32) -> bool) {
        while let Some((_, block)) = self.lent.pop_front_if(|(position, _)| is_over(*position)) {
            pool.put_back(block as usize);
        }
    }

    /// Gives up the loans to a peer that is cut off, but may still read them.
    pub(super) fn write_off(&mut self, pool: &mut Pool) {
        pool.write_off(self.lent.drain(..).len());
    }
}
