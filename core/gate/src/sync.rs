//! Atomics, locks and fences: the real ones, or loom's when it checks this crate.

pub(crate) use implementation::*;

#[cfg(not(loom))]
mod implementation {
    use std::sync::atomic::compiler_fence;
    pub(crate) use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU8, AtomicUsize, Ordering};
    pub(crate) use std::sync::{Condvar, Mutex, MutexGuard};
    use std::time::Duration;

    /// The free half of a store-load fence. It holds only against another thread's [`heavy_fence`].
    #[inline(always)]
    pub(crate) fn light_fence() {
        compiler_fence(Ordering::SeqCst);
    }

    /// The costly half: a full fence on every CPU that runs a thread of this process.
    pub(crate) fn heavy_fence() {
        assert!(membarrier(libc::MEMBARRIER_CMD_PRIVATE_EXPEDITED), "membarrier worked at start-up");
    }

    /// Returns whether this process may use the two halves.
    pub(crate) fn enable_light_fences() -> bool {
        membarrier(libc::MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED)
    }

    fn membarrier(command: libc::c_int) -> bool {
        // SAFETY: the call takes no pointers.
        unsafe { libc::syscall(libc::SYS_membarrier, command, 0, 0) == 0 }
    }

    /// Reads a flag with one instruction fewer than an atomic load takes.
    ///
    /// # Safety
    /// No other thread may write it meanwhile.
    #[inline(always)]
    pub(crate) unsafe fn read_own(flag: &AtomicBool) -> bool {
        // SAFETY: other threads only read.
        unsafe { *flag.as_ptr() }
    }

    /// Waits a little for a holder, and longer with each of the `tries`: it may have lost its CPU, or be copying.
    pub(crate) fn back_off(tries: u32) {
        match tries {
            ..64 => std::hint::spin_loop(),
            64..256 => std::thread::yield_now(),
            _ => std::thread::sleep(Duration::from_micros(10) * (tries - 255).min(100)),
        }
    }
}

#[cfg(loom)]
mod implementation {
    use loom::sync::atomic::fence;
    pub(crate) use loom::sync::atomic::{AtomicBool, AtomicPtr, AtomicU8, AtomicUsize, Ordering};
    pub(crate) use loom::sync::{Condvar, Mutex, MutexGuard};

    // Together, the two halves act as a full fence on each side.
    pub(crate) fn light_fence() {
        fence(Ordering::SeqCst);
    }

    pub(crate) fn heavy_fence() {
        fence(Ordering::SeqCst);
    }

    pub(crate) fn enable_light_fences() -> bool {
        true
    }

    pub(crate) unsafe fn read_own(flag: &AtomicBool) -> bool {
        flag.load(Ordering::Relaxed)
    }

    pub(crate) fn back_off(_: u32) {
        loom::thread::yield_now();
    }
}

/// These mutexes guard no data that a panic could leave half changed.
pub(crate) fn lock(mutex: &Mutex<()>) -> MutexGuard<'_, ()> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
