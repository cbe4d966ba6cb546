//! `MPI_THREAD_MULTIPLE`: a call is inside the job's gate, which protects all of the library's state too.
//!
//! Other threads get in while a call waits or tests, and during the program's callbacks. So no table is borrowed then.
//! Before there is a job, any thread may make the few calls that need none, and a plain lock stands in for the gate.

use std::cell::Cell;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};

use nemra::raw::{Gate, Turn};

static GATE: OnceLock<Gate> = OnceLock::new();
/// 1 while threads may call at once, and else 0. Every call reads this, and a number can be an index as it is.
static GATES: AtomicUsize = AtomicUsize::new(1);
static BEFORE_START: Mutex<()> = Mutex::new(());

thread_local! {
    static HOLDS_LOCK: Cell<bool> = const { Cell::new(false) };
}

/// Keeps other threads out until it is dropped.
#[expect(dead_code, reason = "they are only dropped")]
pub(crate) enum Stay {
    /// There is nobody to keep out, or a caller does that.
    Unneeded,
    InGate(Turn<'static>),
    BeforeStart(EarlyLock),
}

pub(crate) struct EarlyLock(#[expect(dead_code, reason = "it is only dropped")] MutexGuard<'static, ()>);

impl Drop for EarlyLock {
    #[cold]
    #[inline(never)]
    fn drop(&mut self) {
        HOLDS_LOCK.set(false);
    }
}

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

/// Replaces the lock that is used before there is a job, with the job's gate or with nothing.
/// The caller must `enter` anew before it uses any state.
pub(crate) fn install(gate: Option<Gate>) {
    match gate {
        Some(gate) => GATE.set(gate).expect("a process has one job"),
        None => GATES.store(0, Ordering::Relaxed),
    }
}

#[inline(always)]
pub(crate) fn enter() -> Stay {
    GATE.get().map_or_else(enter_without_gate, |gate| Stay::InGate(gate.enter()))
}

#[cold]
#[inline(never)]
fn enter_without_gate() -> Stay {
    if !is_threaded() || HOLDS_LOCK.get() {
        return Stay::Unneeded;
    }
    let lock = BEFORE_START.lock().unwrap_or_else(PoisonError::into_inner);
    if let Some(gate) = GATE.get() {
        return Stay::InGate(gate.enter());
    }
    HOLDS_LOCK.set(true);
    Stay::BeforeStart(EarlyLock(lock))
}

/// Runs code of the program's, which may wait for a thread that is calling MPI.
pub(crate) fn outside<R>(body: impl FnOnce() -> R) -> R {
    let Some(gate) = GATE.get() else { return body() };
    let _turn = gate.enter();
    gate.outside(body)
}
