//! Blocks for frames that do not fit in a slot.
//!
//! A sender usually *lends* a block of its pool, and gets it back when the slot is released. That moves each cache line
//! to the receiver's CPU and back again. So two ranks that both send *give* blocks instead: the receiver keeps one for
//! its next frame the other way, and finds it in its own cache.

use std::collections::VecDeque;
use std::ops::Range;

use nemra_netmod::{Frame, RawBuf, has_chiplets, take_over_sources};

use super::layout::FAULT_AROUND;
use crate::ring::Contents;

/// The usual longest frame, with a line for a protocol's fields. Messages are cut, so that both sides copy at once.
pub(super) const FRAME: usize = (16 << 10) + LINE;
/// A stream is long enough to keep both sides busy with fewer, longer copies, which are faster.
pub(super) const LONG_FRAME: usize = 32 << 10;
pub(super) const LINE: usize = 64;
/// Blocks lie far apart, so that a receiver's page fault maps few that are meant for others. The extra line spreads
/// them over the cache's sets.
const STRIDE: usize = FAULT_AROUND / 2 + LINE;
const _: () = assert!(LONG_FRAME + LINE <= STRIDE);
/// The most blocks that one receiver may have on loan.
pub(super) const MOST_LENT: usize = 32;
/// With this many on loan, more are likely to follow.
const BURST: usize = 8;
/// On AMD, a block is up to three times as quick to write once so much else has pushed it out of its reader's own cache.
const COOLING: usize = 1 << 20;
/// The most blocks that a rank gives to one peer, and to all. They stay with that pair for good.
const GIFTS_PER_PEER: u8 = 8;
const GIFTS: usize = 128;
/// The blocks that are meant for loans come first.
const LOANS: usize = 8 * MOST_LENT;

/// There is one block more for each member, which the others can never take from it.
fn blocks(members: usize) -> usize {
    LOANS + GIFTS + members
}

pub(super) fn bytes(members: usize) -> usize {
    blocks(members) * STRIDE
}

/// This rank's blocks that no peer has. The first that will do is taken, which keeps the pages that a rank touches few.
pub(super) struct Pool {
    /// A bit for each block.
    is_free: Vec<u64>,
    free: usize,
    /// Where the rotation goes on.
    next: usize,
    reserve: usize,
    gifts_left: usize,
}

impl Pool {
    pub(super) fn new(members: usize) -> Self {
        let is_free = vec![0; blocks(members).div_ceil(64)];
        let mut pool = Self { is_free, free: 0, next: 0, reserve: members, gifts_left: GIFTS };
        (0..blocks(members)).for_each(|block| pool.put_back(block));
        pool
    }

    pub(super) fn is_low(&self) -> bool {
        self.spare() == 0
    }

    fn spare(&self) -> usize {
        self.free.saturating_sub(self.reserve + self.gifts_left)
    }

    fn first_free(&self, from: usize) -> Option<usize> {
        let mut mask = u64::MAX << (from % 64);
        self.is_free.iter().enumerate().skip(from / 64).find_map(|(word, bits)| {
            let bits = bits & std::mem::replace(&mut mask, u64::MAX);
            (bits != 0).then(|| word * 64 + bits.trailing_zeros() as usize)
        })
    }

    /// Takes the first free block of `wanted`, or else the first of all.
    fn take(&mut self, wanted: Range<usize>) -> usize {
        let block = self.first_free(wanted.start).filter(|&block| block < wanted.end).or_else(|| self.first_free(0));
        let block = block.expect("the reserve covers the gifts, and every receiver's first block");
        self.is_free[block / 64] &= !(1 << (block % 64));
        self.free -= 1;
        block
    }

    /// Goes round as many blocks as it takes frames of `len` bytes to cool, so that long frames keep to the first few.
    fn take_cooled(&mut self, len: usize) -> usize {
        let block = self.take(self.next..MOST_LENT + COOLING / len.max(1));
        self.next = block + 1;
        block
    }

    fn put_back(&mut self, block: usize) {
        self.is_free[block / 64] |= 1 << (block % 64);
        self.free += 1;
    }
}

/// Where a frame's body lies, as its slot says.
#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub(super) struct Place {
    offset: u32,
    /// Whether the offset is in the receiver's pool, and not the sender's.
    is_receivers: u16,
    is_gift: u16,
}

impl Place {
    pub(super) fn is_gift(self) -> bool {
        self.is_gift != 0
    }

    /// The same place, as a slot that goes the other way says it.
    #[inline(always)]
    fn reversed(self) -> Self {
        Self { is_receivers: (self.is_receivers == 0).into(), ..self }
    }

    #[inline(always)]
    fn of(contents: &Contents) -> Self {
        bytemuck::pod_read_unaligned(&contents.bytes[..size_of::<Self>()])
    }
}

/// The blocks that are in use between this rank and one peer.
pub(super) struct Blocks {
    /// This rank's pool, and the peer's.
    pools: [RawBuf; 2],
    /// Those that the peer may still read, each with the position of its slot.
    lent: VecDeque<(u32, u32)>,
    /// Gifts from the peer, ready to be given back, each with how much of it was read. The last is the most likely to
    /// be in the cache.
    kept: Vec<(Place, u32)>,
    given: u8,
    /// The peer's frames in blocks, counted as far as it matters. Each after the first earns it a gift.
    received: u8,
}

impl Blocks {
    pub(super) fn new(own: RawBuf, peers: RawBuf) -> Self {
        Self { pools: [own, peers], lent: VecDeque::new(), kept: Vec::new(), given: 0, received: 0 }
    }

    /// A block for the slot at `position`, unless it would be a loan beyond `most_lent`. Returns the place of the
    /// frame's body, which puts its payload at the start of a line, and the room from there on.
    pub(super) fn take(
        &mut self,
        pool: &mut Pool,
        position: u32,
        most_lent: usize,
        frame: &Frame<'_>,
    ) -> Option<(Place, RawBuf)> {
        let mut place = self.take_kept(frame.body_len()).or_else(|| {
            let is_gift = self.given + 1 < self.received && pool.gifts_left > 0;
            if !is_gift && !self.lent.is_empty() && (self.lent.len() >= most_lent || pool.is_low()) {
                return None;
            }
            let block = if is_gift {
                (self.given, pool.gifts_left) = (self.given + 1, pool.gifts_left - 1);
                pool.take(LOANS..usize::MAX)
            } else {
                let rotates = self.lent.len() >= BURST && has_chiplets();
                let block = if rotates { pool.take_cooled(frame.body_len()) } else { pool.take(0..LOANS) };
                self.lent.push_back((position, block as u32));
                block
            };
            Some(Place { offset: (block * STRIDE) as u32, is_receivers: 0, is_gift: is_gift.into() })
        })?;
        place.offset += (frame.prefix.len().wrapping_neg() % LINE) as u32;
        Some((place, self.pools[usize::from(place.is_receivers)].skip(place.offset as usize)))
    }

    /// Only the part of a gift that was read is in this cache, so the short end of a message makes a poor block for
    /// the start of the next.
    #[inline]
    fn take_kept(&mut self, len: usize) -> Option<Place> {
        let last = self.kept.len().checked_sub(1)?;
        let fit = self.kept.iter().rposition(|&(_, read)| read as usize + LINE >= len).unwrap_or(last);
        Some(if fit == last { self.kept.pop()?.0 } else { self.kept.remove(fit).0 })
    }

    /// The `len` bytes that an incoming slot points to, unless it is malformed. They are about to be read.
    #[inline]
    pub(super) fn begin_reading(&self, contents: &Contents, len: usize) -> Option<RawBuf> {
        let place = Place::of(contents);
        take_over_sources(place.is_gift());
        self.body(place.reversed(), len)
    }

    /// The `len` bytes that an incoming slot points to, if they are a gift, and their place in a slot that returns it.
    pub(super) fn gift(&self, contents: &Contents, len: usize) -> Option<(Place, RawBuf)> {
        let place = Place::of(contents).reversed();
        Some((place, self.body(place, len).filter(|_| place.is_gift())?))
    }

    #[inline(always)]
    fn body(&self, outgoing: Place, len: usize) -> Option<RawBuf> {
        self.pools[usize::from(outgoing.is_receivers)].part(outgoing.offset as usize, len)
    }

    /// Notes that an incoming slot's body has been read.
    #[inline]
    pub(super) fn finish_reading(&mut self, contents: &Contents, len: usize) {
        let place = Place::of(contents);
        take_over_sources(false);
        self.received = (self.received + 1).min(GIFTS_PER_PEER + 1);
        // Whatever a peer claims here, `RawBuf` keeps every write inside the pools.
        if place.is_gift() && self.kept.len() < 2 * usize::from(GIFTS_PER_PEER) {
            self.kept.reserve_exact(2 * usize::from(GIFTS_PER_PEER) - self.kept.len());
            self.kept.push((Place { offset: place.offset & !(LINE as u32 - 1), ..place.reversed() }, len as u32));
        }
    }

    /// How many blocks `take` is sure to find, with `MOST_LENT`.
    pub(super) fn available(&self, pool: &Pool) -> usize {
        self.kept.len() + pool.spare().min(MOST_LENT.saturating_sub(self.lent.len()))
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
}
