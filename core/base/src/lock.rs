//! A lock in memory that the ranks of a node share.

use std::mem::MaybeUninit;

use nix::libc;

use crate::RawBuf;

/// A mutex between processes. It is the C library's robust one, so a holder that is killed blocks nobody.
#[derive(Clone, Copy)]
pub struct Lock(*mut libc::pthread_mutex_t);

impl Lock {
    /// The memory that it takes, and the alignment that it needs.
    pub const BYTES: usize = 64;

    /// The lock that lies in `memory`.
    pub fn at(memory: RawBuf) -> Self {
        const { assert!(size_of::<libc::pthread_mutex_t>() <= Self::BYTES) };
        assert!(memory.len() >= Self::BYTES && memory.as_ptr().addr().is_multiple_of(Self::BYTES));
        Self(memory.as_ptr().cast())
    }

    /// Makes it ready for use.
    ///
    /// # Safety
    /// Its memory must be writable, and nobody else may use it yet.
    pub unsafe fn initialise(self) {
        let mut attributes = MaybeUninit::uninit();
        // SAFETY: the first call initialises the attributes, and the caller vouches for the mutex.
        unsafe {
            libc::pthread_mutexattr_init(attributes.as_mut_ptr());
            libc::pthread_mutexattr_setpshared(attributes.as_mut_ptr(), libc::PTHREAD_PROCESS_SHARED);
            libc::pthread_mutexattr_setrobust(attributes.as_mut_ptr(), libc::PTHREAD_MUTEX_ROBUST);
            libc::pthread_mutex_init(self.0, attributes.as_ptr());
        }
    }

    /// Runs `body`, which must not unwind, while no other rank does.
    ///
    /// # Safety
    /// It must have been initialised, and its memory must stay mapped.
    pub unsafe fn hold(self, body: impl FnOnce()) {
        // SAFETY: the caller vouches for the mutex, and this thread holds it from the first call to the last.
        unsafe {
            if libc::pthread_mutex_lock(self.0) == libc::EOWNERDEAD {
                libc::pthread_mutex_consistent(self.0);
            }
            body();
            libc::pthread_mutex_unlock(self.0);
        }
    }
}
