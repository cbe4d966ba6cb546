//! Atomics, cells and fences: the real ones, or loom's when it checks this crate.

pub(crate) use implementation::*;

#[cfg(not(loom))]
mod implementation {
    use std::sync::atomic::compiler_fence;
    pub(crate) use std::sync::atomic::{AtomicU32, AtomicU64, Ordering, fence};

    use nix::libc;

    /// `UnsafeCell` with the interface of loom's.
    #[derive(Default)]
    #[repr(transparent)]
    pub(crate) struct UnsafeCell<T>(std::cell::UnsafeCell<T>);

    impl<T> UnsafeCell<T> {
        #[inline(always)]
        pub(crate) fn with<R>(&self, read: impl FnOnce(*const T) -> R) -> R {
            read(self.0.get())
        }

        #[inline(always)]
        pub(crate) fn with_mut<R>(&self, write: impl FnOnce(*mut T) -> R) -> R {
            write(self.0.get())
        }
    }

    /// The free half of a store-load fence. It holds only against a peer's [`heavy_fence`]. Against a
    /// [`patient_fence`], a miss is merely unlikely.
    #[inline(always)]
    pub(crate) fn light_fence() {
        compiler_fence(Ordering::SeqCst);
    }

    /// The costly half: a full fence on every CPU that runs a process that called [`enable_light_fences`].
    pub(crate) fn heavy_fence() {
        assert!(membarrier(libc::MEMBARRIER_CMD_GLOBAL_EXPEDITED), "membarrier worked at start-up");
    }

    /// Stands in for [`heavy_fence`] before a sleep, and interrupts no other CPU: it waits out the peers' store buffers.
    ///
    /// They drain within a fraction of this time, but no manual promises it. So a miss may cost only time: the caller
    /// looks again when it wakes, and no sleep is longer than its next tick.
    pub(crate) fn patient_fence() {
        fence(Ordering::SeqCst);
        let start = std::time::Instant::now();
        while start.elapsed() < std::time::Duration::from_micros(5) {
            std::hint::spin_loop();
        }
        fence(Ordering::SeqCst);
    }

    /// Returns whether this process may use the two halves.
    pub(crate) fn enable_light_fences() -> bool {
        membarrier(libc::MEMBARRIER_CMD_REGISTER_GLOBAL_EXPEDITED)
    }

    fn membarrier(command: libc::c_int) -> bool {
        // SAFETY: the call takes no pointers.
        unsafe { libc::syscall(libc::SYS_membarrier, command, 0, 0) == 0 }
    }
}

#[cfg(loom)]
mod implementation {
    pub(crate) use loom::cell::UnsafeCell;
    pub(crate) use loom::sync::atomic::{AtomicU32, AtomicU64, Ordering, fence};

    // Together, the two halves act as a full fence on each side.
    pub(crate) fn light_fence() {
        fence(Ordering::SeqCst);
    }

    pub(crate) fn patient_fence() {
        fence(Ordering::SeqCst);
    }

    pub(crate) fn heavy_fence() {
        fence(Ordering::SeqCst);
    }
}

/// Keeps a value on cache lines of its own. Processors fetch lines in pairs.
#[derive(Default)]
#[repr(C, align(128))]
pub(crate) struct Padded<T>(pub(crate) T);
