//! Memory that a caller leaves to nemra across calls.

use std::ptr::NonNull;

/// An address and a length, with no lifetime.
///
/// Making one is safe. Whoever passes one to an `unsafe` function vouches for the memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RawBuf {
    start: *mut u8,
    len: usize,
}

impl RawBuf {
    /// No memory at all.
    pub const EMPTY: Self = Self { start: NonNull::dangling().as_ptr(), len: 0 };

    /// The `len` bytes at `start`, which may be null if `len` is zero.
    #[inline]
    pub fn new(start: *mut u8, len: usize) -> Self {
        if start.is_null() { Self::EMPTY } else { Self { start, len } }
    }

    /// Memory that will only be read.
    #[inline]
    pub fn of(bytes: &[u8]) -> Self {
        Self { start: bytes.as_ptr().cast_mut(), len: bytes.len() }
    }

    /// Memory that may be written.
    #[inline]
    pub fn of_mut(bytes: &mut [u8]) -> Self {
        Self { start: bytes.as_mut_ptr(), len: bytes.len() }
    }

    /// The first byte.
    #[inline]
    pub const fn as_ptr(self) -> *mut u8 {
        self.start
    }

    /// The first byte's address, for a peer or an adapter.
    #[inline]
    pub fn address(self) -> u64 {
        self.start.expose_provenance() as u64
    }

    /// The length in bytes.
    #[inline]
    pub fn len(self) -> usize {
        self.len
    }

    /// Whether the length is zero.
    #[inline]
    pub fn is_empty(self) -> bool {
        self.len == 0
    }

    /// The `len` bytes from `offset` on, if they lie inside.
    #[inline]
    pub fn part(self, offset: usize, len: usize) -> Option<Self> {
        (offset.checked_add(len)? <= self.len).then(|| Self { start: self.start.wrapping_add(offset), len })
    }

    /// The first `len` bytes, or all if there are fewer.
    #[inline]
    pub fn first(self, len: usize) -> Self {
        Self { start: self.start, len: len.min(self.len) }
    }

    /// What follows the first `len` bytes; empty if nothing does.
    #[inline]
    pub fn skip(self, len: usize) -> Self {
        let len = len.min(self.len);
        Self { start: self.start.wrapping_add(len), len: self.len - len }
    }

    /// The memory as a slice.
    ///
    /// # Safety
    /// It must be readable, and not written, for `'a`.
    #[inline]
    pub unsafe fn as_slice<'a>(self) -> &'a [u8] {
        // SAFETY: `start` is never null, and the caller vouches for the rest.
        unsafe { std::slice::from_raw_parts(self.start, self.len) }
    }

    /// The memory as a mutable slice.
    ///
    /// # Safety
    /// It must be writable, and not otherwise used, for `'a`.
    #[inline]
    pub unsafe fn as_mut_slice<'a>(self) -> &'a mut [u8] {
        // SAFETY: `start` is never null, and the caller vouches for the rest.
        unsafe { std::slice::from_raw_parts_mut(self.start, self.len) }
    }

    /// Copies the memory to `to`, which is as long and may overlap it.
    ///
    /// # Safety
    /// The memory must be readable, and `to` writable.
    #[inline(always)]
    pub unsafe fn move_to(self, to: Self) {
        // SAFETY: the caller vouches for both. A copy of one word needs no call.
        unsafe { if self.len == 8 { self.start.copy_to(to.start, 8) } else { self.start.copy_to(to.start, self.len) } }
    }

    /// Copies as much of `bytes` as fits to the start of the memory.
    ///
    /// # Safety
    /// The memory must be writable, and must not overlap `bytes`.
    #[inline(always)]
    pub unsafe fn fill(self, bytes: &[u8]) {
        let (from, to, len) = (bytes.as_ptr(), self.start, bytes.len().min(self.len));
        // SAFETY: every access below lies within the first `len` bytes of both sides.
        unsafe {
            // A call to `memcpy` costs more than the copy for the commonest messages: one or two words.
            if len > 16 {
                from.copy_to_nonoverlapping(to, len);
            } else if len >= 8 {
                from.copy_to_nonoverlapping(to, 8);
                from.add(len - 8).copy_to_nonoverlapping(to.add(len - 8), 8);
            } else if len >= 4 {
                from.copy_to_nonoverlapping(to, 4);
                from.add(len - 4).copy_to_nonoverlapping(to.add(len - 4), 4);
            } else if len != 0 {
                [0, len / 2, len - 1].into_iter().for_each(|at| from.add(at).copy_to_nonoverlapping(to.add(at), 1));
            }
        }
    }
}
