//! A rank's blocks, for frames that do not fit in a slot. It makes them as it needs them, a *chunk* at a time.

use std::io;
use std::rc::Rc;

use memmap2::MmapRaw;
use nemra_base::{CpuTuning, Error, RawBuf};

use super::arena::Arena;
use super::node::Node;
use super::valgrind;
use super::views::Views;
use crate::ring::Contents;
use crate::sync::AtomicU32;

/// The usual longest frame, with a line for a protocol's fields. Messages are cut, so that both sides copy at once.
pub(super) const FRAME: usize = (16 << 10) + LINE;
/// A stream is long enough to keep both sides busy with fewer, longer copies, which are faster.
pub(super) const LONG_FRAME: usize = 32 << 10;
/// A slot has 16 bits for the length.
pub(super) const LONGEST_FRAME: usize = (64 << 10) - LINE;
pub(super) const LINE: usize = 64;
/// From one block to the next. The extra line spreads them over the cache's sets, of which there are `SETS`.
pub(super) const STRIDE: usize = (64 << 10) + LINE;
const SETS: usize = 64;
/// The most blocks that one receiver may have on loan.
pub(super) const MOST_LENT: usize = 32;
/// On AMD, a block is up to three times as quick to write once so much else has pushed it out of its reader's own cache.
const COOLING: usize = 1 << 20;
/// The most blocks that a rank gives away.
const GIFTS: usize = 128;
/// With this many on loan, only a receiver that has none gets another.
const LOANS: usize = 8 * MOST_LENT;
/// The most blocks in a chunk.
const CHUNK: usize = 8;
/// Up to this many, making a block is preferred to asking all receivers whether they are done with one.
const FREELY_MADE: usize = 2 * MOST_LENT;

/// The most blocks that a rank has a use for.
pub(super) fn most_blocks(members: usize) -> usize {
    LOANS + GIFTS + members
}

/// The room that a chunk needs, in whichever set it starts.
pub(super) fn chunk_bytes(blocks: usize) -> usize {
    (SETS - 1) * LINE + blocks * STRIDE
}

/// Where a frame's body lies, as its slot says: in which pages of the arena, and where in them.
#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub(super) struct Place {
    pub(super) page: u32,
    pub(super) offset: u32,
    pages: u16,
    is_gift: u16,
}

impl Place {
    pub(super) fn is_gift(self) -> bool {
        self.is_gift != 0
    }

    pub(super) fn pages(self) -> usize {
        self.pages.into()
    }

    #[inline(always)]
    pub(super) fn of(contents: &Contents) -> Self {
        bytemuck::pod_read_unaligned(&contents.bytes[..size_of::<Self>()])
    }
}

/// The first free block that will do is lent, which keeps the pages that a rank touches few.
pub(super) struct Pool {
    arena: Rc<Arena>,
    cursor: &'static AtomicU32,
    /// The blocks for loans, and what they point into.
    blocks: Vec<(Place, RawBuf)>,
    chunks: Vec<MmapRaw>,
    /// A bit for each block.
    is_free: Vec<u64>,
    free: usize,
    lent: usize,
    /// How many blocks for loans it may have.
    most: usize,
    /// Where the rotation goes on.
    next: usize,
    gifts_left: usize,
    /// Why it could not grow. It does not try again before `take_failure`.
    shortage: Option<io::Error>,
    pub(super) views: Views,
    pub(super) is_under_valgrind: bool,
    pub(super) tuning: CpuTuning,
}

impl Pool {
    pub(super) fn new(node: &Node) -> Self {
        let allowed = node.arena.layout.blocks;
        let gifts_left = GIFTS.min(allowed / 3);
        let mut pool = Self {
            arena: node.arena.clone(),
            cursor: node.directory.cursor(),
            blocks: Vec::new(),
            chunks: Vec::new(),
            is_free: Vec::new(),
            free: 0,
            lent: 0,
            most: allowed - gifts_left,
            next: 0,
            gifts_left,
            shortage: None,
            views: Views::new(node.arena.clone()),
            is_under_valgrind: valgrind::is_running(),
            tuning: node.tuning,
        };
        // With one block in hand, a later lack of memory only slows the rank down.
        pool.grow();
        pool
    }

    pub(super) fn has_lent_enough(&self) -> bool {
        self.lent >= LOANS
    }

    /// Whether it is time to take back what all receivers are done with.
    #[inline]
    pub(super) fn is_low(&self) -> bool {
        self.has_lent_enough() || (self.free == 0 && (self.blocks.len() >= FREELY_MADE || !self.may_grow()))
    }

    /// Grows if taking back has brought little, so that the next time is not soon.
    pub(super) fn top_up(&mut self) {
        self.stock(self.lent / 4);
    }

    /// Tries to have `wanted` blocks ready for any receiver, and returns how many of them it has.
    pub(super) fn stock(&mut self, wanted: usize) -> usize {
        let wanted = wanted.min(LOANS.saturating_sub(self.lent));
        while self.free < wanted && self.grow() {}
        self.free.min(wanted)
    }

    pub(super) fn block(&self, block: usize) -> (Place, RawBuf) {
        self.blocks[block]
    }

    fn first_free(&self, from: usize) -> Option<usize> {
        let mut mask = u64::MAX << (from % 64);
        self.is_free.iter().enumerate().skip(from / 64).find_map(|(word, bits)| {
            let bits = bits & std::mem::replace(&mut mask, u64::MAX);
            (bits != 0).then(|| word * 64 + bits.trailing_zeros() as usize)
        })
    }

    /// Takes the first free block from `from` on that lies before `end`, and makes one if that helps.
    fn lend_between(&mut self, from: usize, end: usize) -> Option<usize> {
        let found = self.first_free(from);
        let block = found.or_else(|| (self.blocks.len() < end && self.grow()).then(|| self.first_free(from))?);
        let block = block.filter(|&block| block < end)?;
        self.is_free[block / 64] &= !(1 << (block % 64));
        self.free -= 1;
        self.lent += 1;
        Some(block)
    }

    pub(super) fn lend(&mut self) -> Option<usize> {
        self.lend_between(0, usize::MAX)
    }

    /// Goes round as many blocks as it takes frames of `len` bytes to cool, so that long frames keep to the first few.
    pub(super) fn lend_cold(&mut self, len: usize) -> Option<usize> {
        let end = (MOST_LENT + COOLING / len.max(1)).min(LOANS + GIFTS);
        let block = self.lend_between(self.next, end).or_else(|| self.lend())?;
        self.next = block + 1;
        Some(block)
    }

    pub(super) fn put_back(&mut self, block: usize) {
        self.is_free[block / 64] |= 1 << (block % 64);
        self.free += 1;
        self.lent -= 1;
    }

    /// Forgets loans that will never come back, and may make as many blocks in their place.
    pub(super) fn write_off(&mut self, count: usize) {
        (self.lent, self.most) = (self.lent - count, self.most + count);
    }

    /// A new block that will never return to the pool.
    pub(super) fn make_gift(&mut self) -> Option<Place> {
        if self.gifts_left == 0 || self.shortage.is_some() {
            return None;
        }
        let place = self.take_chunk(1, self.gifts_left).map_err(|cause| self.shortage = Some(cause)).ok()?;
        self.gifts_left -= 1;
        Some(Place { is_gift: 1, ..place })
    }

    /// Lets it try to grow again. Returns why it could not, if it has no block left to wait for.
    pub(super) fn take_failure(&mut self) -> Option<Error> {
        let cause = self.shortage.take().filter(|_| self.free + self.lent == 0)?;
        Some(self.arena.failure("get shared memory for a message", cause))
    }

    fn may_grow(&self) -> bool {
        self.blocks.len() < self.most && self.shortage.is_none()
    }

    /// Adds a chunk, or else one block, and returns whether it could.
    #[cold]
    fn grow(&mut self) -> bool {
        if !self.may_grow() {
            return false;
        }
        let count = self.blocks.len().clamp(1, CHUNK).min(self.most - self.blocks.len());
        self.shortage = self.add_chunk(count).or_else(|_| self.add_chunk(1)).err();
        self.shortage.is_none()
    }

    fn add_chunk(&mut self, count: usize) -> io::Result<()> {
        let first = self.take_chunk(count, self.blocks.len())?;
        let pages = first.page as usize..first.page as usize + first.pages();
        let map = self.arena.map(pages.clone()).inspect_err(|_| self.arena.put_back(pages))?;
        self.is_free.resize((self.blocks.len() + count).div_ceil(64), 0);
        for offset in (first.offset as usize..).step_by(STRIDE).take(count) {
            let room = RawBuf::new(map.as_mut_ptr(), map.len()).skip(offset).first(STRIDE);
            self.is_free[self.blocks.len() / 64] |= 1 << (self.blocks.len() % 64);
            self.blocks.push((Place { offset: offset as u32, ..first }, room));
        }
        self.free += count;
        self.chunks.push(map);
        Ok(())
    }

    /// Takes the pages for `count` blocks, and returns the place of the first, which starts in the cache's `set`.
    fn take_chunk(&self, count: usize, set: usize) -> io::Result<Place> {
        let offset = set % SETS * LINE;
        let pages = self.arena.take_for_good(self.arena.layout.pages(offset + count * STRIDE), self.cursor)?;
        Ok(Place { page: pages.start as u32, offset: offset as u32, pages: pages.len() as u16, is_gift: 0 })
    }
}
