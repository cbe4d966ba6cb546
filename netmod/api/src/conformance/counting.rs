//! Counting allocations, to show that a fast path makes none.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

thread_local!(static ALLOCATIONS: Cell<u64> = const { Cell::new(0) });
thread_local!(static BYTES: Cell<u64> = const { Cell::new(0) });

/// The system's allocator with a counter. A test binary declares it as its `#[global_allocator]`.
pub struct Counting;

impl Counting {
    /// How many allocations the calling thread has made.
    pub fn allocations() -> u64 {
        ALLOCATIONS.get()
    }

    /// How many bytes they asked for in all, freed or not.
    pub fn bytes() -> u64 {
        BYTES.get()
    }
}

// SAFETY: the system's allocator does the work.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        BYTES.set(BYTES.get().wrapping_add(layout.size() as u64));
        // SAFETY: the caller's promises are passed on.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: the caller's promises are passed on.
        unsafe { System.dealloc(pointer, layout) }
    }
}
