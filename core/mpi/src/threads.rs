//! `MPI_THREAD_MULTIPLE`: a call is inside the job's gate, which protects all of the library's state too.
//!
//! Other threads get in while a call waits or tests, and during the program's callbacks. So no table is borrowed then.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering};

use nemra::raw::{Gate, Turn};

static GATE: OnceLock<Gate> = OnceLock::new();
/// 1 if there is one, and else 0. Every call reads this, and a number can be an index as it is.
static GATES: AtomicUsize = AtomicUsize::new(0);

/// The second of `ways` if threads may call at once, and else the first. The second must [`enter`](crate::Library::enter).
#[inline(always)]
pub fn by_thread_level<T: Copy>(ways: &[T; 2]) -> T {
    // SAFETY: it is 0 or 1.
    unsafe { *ways.get_unchecked(GATES.load(Ordering::Relaxed)) }
}

#[inline(always)]
pub(crate) fn is_threaded() -> bool {
    GATES.load(Ordering::Relaxed) != 0
}

pub(crate) fn install(gate: Gate) {
    GATE.set(gate).expect("MPI is initialised once");
    GATES.store(1, Ordering::Relaxed);
}

/// Takes the gate, if there is one.
#[inline(always)]
pub(crate) fn enter() -> Option<Turn<'static>> {
    GATE.get().map(Gate::enter)
}

/// Runs code of the program's, which may wait for a thread that is calling MPI.
pub(crate) fn outside<R>(body: impl FnOnce() -> R) -> R {
    let Some(gate) = GATE.get() else { return body() };
    let _turn = gate.enter();
    gate.outside(body)
}
