//! The inner loops of packing and unpacking.

use std::mem::MaybeUninit;

use nemra_base::{prefetch_for_read, prefetch_for_write};

use crate::cursor::Visitor;

const LINE: usize = 64;

/// Copies each block to its place in packed memory, or unless `PACKS` the other way.
pub(crate) struct BlockCopy<const PACKS: bool> {
    origin: *mut u8,
    packed: *mut u8,
}

impl<const PACKS: bool> BlockCopy<PACKS> {
    /// # Safety
    /// For every block that it will visit, the source must be readable and the destination writable, and the two must
    /// not overlap.
    pub(crate) unsafe fn new(origin: *mut u8, packed: *mut u8) -> Self {
        Self { origin, packed }
    }
}

impl<const PACKS: bool> Visitor for BlockCopy<PACKS> {
    const NEEDS_ORDER: bool = false;

    #[inline(always)]
    fn visit(&mut self, offset: isize, position: usize, len: usize) {
        let (block, packed) = (self.origin.wrapping_offset(offset), self.packed.wrapping_add(position));
        // SAFETY: the caller of `new` vouches for both.
        unsafe { if PACKS { copy(block, packed, len) } else { copy(packed, block, len) } }
    }

    #[inline(always)]
    fn expect(&self, offset: isize, len: usize) {
        for at in (0..len).step_by(LINE) {
            let line = self.origin.wrapping_offset(offset).wrapping_add(at);
            if PACKS { prefetch_for_read(line) } else { prefetch_for_write(line) }
        }
    }
}

/// A call of `memcpy` would cost more than a short block's copy.
///
/// # Safety
/// As for [`std::ptr::copy_nonoverlapping`], with at least one byte.
#[inline(always)]
unsafe fn copy(from: *const u8, to: *mut u8, len: usize) {
    // SAFETY: the caller vouches for the memory, and each length suits its `N`.
    unsafe {
        match len {
            65.. => from.copy_to_nonoverlapping(to, len),
            32.. => copy_ends::<32>(from, to, len),
            16.. => copy_ends::<16>(from, to, len),
            8.. => copy_ends::<8>(from, to, len),
            4.. => copy_ends::<4>(from, to, len),
            2.. => copy_ends::<2>(from, to, len),
            _ => copy_ends::<1>(from, to, 1),
        }
    }
}

/// Copies the first and the last `N` bytes. They may be padding, and so need not be initialised.
///
/// # Safety
/// As for `copy`, with at least `N` bytes.
#[inline(always)]
unsafe fn copy_ends<const N: usize>(from: *const u8, to: *mut u8, len: usize) {
    // SAFETY: the caller vouches for the memory, and bytes need no alignment.
    unsafe {
        let read = |at: usize| from.add(at).cast::<MaybeUninit<[u8; N]>>().read();
        let (first, last) = (read(0), read(len - N));
        to.cast::<MaybeUninit<[u8; N]>>().write(first);
        to.add(len - N).cast::<MaybeUninit<[u8; N]>>().write(last);
    }
}
