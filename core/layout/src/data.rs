//! A layout at an address, or any range of its positions.

use std::mem::MaybeUninit;
use std::sync::Arc;

use nemra_base::{Copier, RawBuf};

use crate::copy::BlockCopy;
use crate::cursor::walk;
use crate::layout::{DataLayout, Node};

/// A copy with gaps on both sides goes through a buffer of this length, which stays in the nearest cache.
const BOUNCE: usize = 8 << 10;
/// From this mean length on, a seek for each block costs less than that second copy.
const LONG_BLOCK: usize = 512;

// Public: `nemra` re-exports it, so its `pub` items and trait impls must stay.
/// Memory that may have gaps: an origin and a [`DataLayout`], with no lifetime.
///
/// Making one is safe. Whoever passes one to an `unsafe` function vouches for its bytes. Its gaps are never touched.
#[derive(Clone)]
pub struct Data {
    /// Without a node, the first byte.
    origin: *mut u8,
    len: usize,
    /// The position in the node at which it starts.
    start: usize,
    node: Option<Arc<Node>>,
}

#[doc(hidden)]
impl From<RawBuf> for Data {
    #[inline(always)]
    fn from(memory: RawBuf) -> Self {
        Self { origin: memory.as_ptr(), len: memory.len(), start: 0, node: None }
    }
}

impl Data {
    /// The bytes that `layout` picks from `origin` on.
    #[inline]
    pub fn new(origin: *mut u8, layout: DataLayout) -> Self {
        Self { origin: origin.wrapping_offset(layout.offset), len: layout.len, start: 0, node: layout.node }
    }

    /// How many bytes it has.
    #[inline(always)]
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether it has none.
    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Copies its bytes from `position` on into `packed`, as far as both reach.
    ///
    /// # Safety
    /// They must be readable, and lie apart from `packed`.
    #[inline]
    pub unsafe fn pack(&self, position: usize, packed: &mut [u8]) {
        // SAFETY: the caller vouches for the bytes, and a slice is writable.
        unsafe { self.pack_into(position, RawBuf::of_mut(packed)) }
    }

    /// Copies `packed` into its bytes from `position` on, as far as both reach.
    ///
    /// # Safety
    /// They must be writable, and lie apart from `packed`.
    #[inline]
    pub unsafe fn unpack(&self, position: usize, packed: &[u8]) {
        // SAFETY: the caller vouches for the bytes.
        unsafe { self.fill(position, packed, Copier::PLAIN) }
    }

    /// The `len` bytes from `position` on, as far as it has them.
    #[inline]
    pub fn part(&self, position: usize, len: usize) -> Self {
        let mut part = self.clone();
        part.advance(position);
        part.len = part.len.min(len);
        part
    }

    /// Copies it to the start of `to`, as far as both reach.
    ///
    /// # Safety
    /// It must be readable, and `to` writable. They may overlap only if neither has gaps.
    pub unsafe fn copy_to(&self, to: &Self) {
        let len = self.len.min(to.len);
        // SAFETY: the caller vouches for both, and the bounce buffer is written before it is read.
        unsafe {
            match (self.as_contiguous(), to.as_contiguous()) {
                (Some(from), Some(to)) => from.as_ptr().copy_to(to.as_ptr(), len),
                (Some(from), None) => to.copy_blocks::<false>(0, from),
                (None, Some(to)) => self.copy_blocks::<true>(0, to),
                _ if self.has_blocks_of(LONG_BLOCK) => {
                    self.part(0, len).for_each_block(|position, block| to.copy_blocks::<false>(position, block));
                }
                _ if to.has_blocks_of(LONG_BLOCK) => {
                    to.part(0, len).for_each_block(|position, block| self.copy_blocks::<true>(position, block));
                }
                _ => {
                    let mut bounce = MaybeUninit::<[u8; BOUNCE]>::uninit();
                    for position in (0..len).step_by(BOUNCE) {
                        let piece = RawBuf::new(bounce.as_mut_ptr().cast(), BOUNCE.min(len - position));
                        self.copy_blocks::<true>(position, piece);
                        to.copy_blocks::<false>(position, piece);
                    }
                }
            }
        }
    }
}

#[doc(hidden)]
impl Data {
    pub const EMPTY: Self = Self { origin: RawBuf::EMPTY.as_ptr(), len: 0, start: 0, node: None };

    /// Its memory, unless that has gaps.
    #[inline(always)]
    pub fn as_contiguous(&self) -> Option<RawBuf> {
        self.node.is_none().then(|| RawBuf::new(self.origin, self.len))
    }

    #[inline(always)]
    pub fn has_gaps(&self) -> bool {
        self.node.is_some()
    }

    /// At most how many blocks its layout has.
    pub fn blocks(&self) -> usize {
        self.node.as_ref().map_or(1, |node| node.blocks)
    }

    /// Whether it has no gaps, or its layout's blocks have at least this mean length.
    pub fn has_blocks_of(&self, len: usize) -> bool {
        self.node.as_ref().is_none_or(|node| node.len / node.blocks >= len)
    }

    /// Drops its first `len` bytes, or all if there are fewer.
    #[inline(always)]
    pub fn advance(&mut self, len: usize) {
        let len = len.min(self.len);
        match self.node {
            None => self.origin = self.origin.wrapping_add(len),
            Some(_) => self.start += len,
        }
        self.len -= len;
    }

    /// Gives each block with its position, in order.
    pub fn for_each_block(&self, mut visit: impl FnMut(usize, RawBuf)) {
        let visit: &mut dyn FnMut(_, _, _) =
            &mut |offset, position, len| visit(position, RawBuf::new(self.origin.wrapping_offset(offset), len));
        match &self.node {
            Some(node) => walk(node, 0, self.start..self.start + self.len, visit),
            None if self.len == 0 => {}
            None => visit(0, 0, self.len),
        }
    }

    /// Like `unpack`. `copier` is the fastest for `packed`.
    ///
    /// # Safety
    /// As for `unpack`.
    #[inline(always)]
    pub unsafe fn fill(&self, position: usize, packed: &[u8], copier: Copier) {
        // SAFETY: the caller vouches for the bytes, and a slice is readable.
        unsafe {
            match self.as_contiguous() {
                Some(memory) => copier.fill(memory.skip(position), packed),
                None => self.copy_blocks::<false>(position, RawBuf::of(packed)),
            }
        }
    }

    /// Like `pack`.
    ///
    /// # Safety
    /// As for `pack`, and `packed` must be writable.
    #[inline]
    pub unsafe fn pack_into(&self, position: usize, packed: RawBuf) {
        // SAFETY: the caller vouches for both.
        unsafe {
            match self.as_contiguous().map(|memory| memory.skip(position).first(packed.len())) {
                Some(memory) => memory.as_ptr().copy_to_nonoverlapping(packed.as_ptr(), memory.len()),
                None => self.copy_blocks::<true>(position, packed),
            }
        }
    }

    /// # Safety
    /// As for `BlockCopy::new`.
    #[inline(never)]
    unsafe fn copy_blocks<const PACKS: bool>(&self, position: usize, packed: RawBuf) {
        let (node, position) = (self.node.as_ref().expect("it has gaps"), position.min(self.len));
        let (start, len) = (self.start + position, packed.len().min(self.len - position));
        // SAFETY: the caller vouches for both, and the range is no longer than either.
        walk(node, 0, start..start + len, unsafe { BlockCopy::<PACKS>::new(self.origin, packed.as_ptr()) });
    }
}

impl std::fmt::Debug for Data {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Data").field("len", &self.len).field("has_gaps", &self.has_gaps()).finish_non_exhaustive()
    }
}
