//! Counts the process's allocations. A test file that includes this has it as its allocator.

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::atomic::{AtomicUsize, Ordering};

static COUNT: AtomicUsize = AtomicUsize::new(0);

struct Counting;

// SAFETY: it passes every call on to the system's allocator.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        COUNT.fetch_add(1, Ordering::Relaxed);
        // SAFETY: the caller keeps the same contract.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: as above.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

/// How many allocations `batch` makes once warm: the median of 21 runs.
///
/// A queue grows when it first gets to some depth, and the timing of the two ranks decides when that is. Anything that
/// is allocated for messages as such shows in every run.
pub(crate) fn once_warm(mut batch: impl FnMut()) -> usize {
    let mut counts = [0; 21].map(|_| {
        let before = COUNT.load(Ordering::Relaxed);
        batch();
        COUNT.load(Ordering::Relaxed) - before
    });
    counts.sort_unstable();
    counts[counts.len() / 2]
}
