//! Counts a rank's allocations. A test file that includes this has the counting allocator.

use nemra_netmod::conformance::Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

/// How many allocations `batch` makes once warm: the median of 21 runs.
///
/// A queue grows when it first gets to some depth, and the timing of the two ranks decides when that is. Anything that
/// is allocated for messages as such shows in every run.
pub(crate) fn once_warm(mut batch: impl FnMut()) -> u64 {
    let mut counts = [0; 21].map(|_| {
        let before = Counting::allocations();
        batch();
        Counting::allocations() - before
    });
    counts.sort_unstable();
    counts[counts.len() / 2]
}
