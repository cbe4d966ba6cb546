//! Plain puts and gets, and their flushes, in a window whose memory is all mapped in this process. They are only copies.

use std::cell::Cell;
use std::sync::atomic::{Ordering, fence};

use nemra::{Atomics, Segment};

use super::parts::Part;

/// One in so many flushes goes to nemra anyway, which makes progress for a program that spins, and reports failures.
const FLUSHES_PER_CALL: u32 = 32;

pub(super) struct Direct {
    /// Each member's memory. There is none unless all of it is mapped.
    starts: Vec<*mut u8>,
    has_unfenced_writes: Cell<bool>,
    flushes: Cell<u32>,
}

impl Direct {
    pub(super) fn new(segment: &Segment<'_>, parts: &[Part]) -> Self {
        let mapped = parts.iter().filter(|_| segment.atomics() == Atomics::Cpu);
        let starts = mapped.map(|part| part.address(segment).unwrap_or_default()).collect();
        Self { starts, has_unfenced_writes: Cell::new(false), flushes: Cell::new(0) }
    }

    /// Returns false if it has done nothing.
    ///
    /// # Safety
    /// `len` bytes must be readable at `from`, and lie in the target's memory at `offset`.
    #[inline(always)]
    pub(super) unsafe fn put(&self, target: usize, offset: usize, from: *const u8, len: usize) -> bool {
        self.note_write();
        // SAFETY: the caller vouches for both.
        self.starts.get(target).map(|start| unsafe { copy(from, start.add(offset), len) }).is_some()
    }

    /// # Safety
    /// As for `put`, and `into` must be writable.
    #[inline(always)]
    pub(super) unsafe fn get(&self, target: usize, offset: usize, into: *mut u8, len: usize) -> bool {
        // SAFETY: the caller vouches for both.
        let is_done = self.starts.get(target).map(|start| unsafe { copy(start.add(offset), into, len) }).is_some();
        // Later reads see what was written before the value that this one saw.
        fence(Ordering::Acquire);
        is_done
    }

    /// Notes an access by any way that may have left stores on their way to memory.
    #[inline(always)]
    pub(super) fn note_write(&self) {
        self.has_unfenced_writes.set(true);
    }

    /// Flushes the copies so far, and returns whether that is all that a flush has to do.
    #[inline(always)]
    pub(super) fn flush(&self) -> bool {
        if self.has_unfenced_writes.replace(false) {
            fence(Ordering::SeqCst);
        }
        self.flushes.update(|count| count.wrapping_add(1));
        !self.starts.is_empty() && !self.flushes.get().is_multiple_of(FLUSHES_PER_CALL)
    }
}

/// # Safety
/// As for [`std::ptr::copy`].
#[inline(always)]
unsafe fn copy(from: *const u8, to: *mut u8, len: usize) {
    // SAFETY: the caller vouches for both. A copy of one word needs no call.
    unsafe { if len == 8 { from.copy_to(to, 8) } else { from.copy_to(to, len) } }
}
