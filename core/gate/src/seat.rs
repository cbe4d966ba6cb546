//! What other threads need to know of a thread: whether it is inside a gate, and how to wake it.

use std::time::Duration;

use crate::sync::Ordering::Relaxed;
use crate::sync::{AtomicU8, AtomicUsize, Condvar, Mutex, lock};

const AWAKE: u8 = 0;
const SIGNALLED: u8 = 1;
const PARKED: u8 = 2;

/// One thread's place at all gates. Seats are reused and never freed, so a stale pointer to one does no harm.
#[derive(Default)]
#[repr(align(128))]
pub struct Seat {
    /// The address of the gate that its thread has entered as the favourite, or zero.
    pub(crate) inside: AtomicUsize,
    state: AtomicU8,
    mutex: Mutex<()>,
    wake_up: Condvar,
}

impl Seat {
    /// Ends the thread's `park`, or its next one. It is only a hint: it publishes no data.
    pub fn signal(&self) {
        if self.state.swap(SIGNALLED, Relaxed) == PARKED {
            // The thread has the mutex until it sleeps.
            drop(lock(&self.mutex));
            self.wake_up.notify_one();
        }
    }

    /// Whether `park` would return at once.
    pub fn is_signalled(&self) -> bool {
        self.state.load(Relaxed) == SIGNALLED
    }

    /// Forgets the signals so far.
    pub fn clear(&self) {
        self.state.store(AWAKE, Relaxed);
    }

    /// Sleeps until a signal, or for `limit`. It may return sooner, and returns whether there was a signal.
    pub fn park(&self, limit: Duration) -> bool {
        let lock = lock(&self.mutex);
        if self.state.compare_exchange(AWAKE, PARKED, Relaxed, Relaxed).is_ok() {
            drop(self.wake_up.wait_timeout(lock, limit));
        }
        self.state.swap(AWAKE, Relaxed) == SIGNALLED
    }
}

#[cfg(not(loom))]
mod own {
    use std::cell::Cell;
    use std::sync::{Mutex, PoisonError};

    use super::{Relaxed, Seat};

    static VACANT: Mutex<Vec<&'static Seat>> = Mutex::new(Vec::new());

    thread_local! {
        /// It has no destructor, so it takes no check, and other destructors can use it.
        static OWN: Cell<Option<&'static Seat>> = const { Cell::new(None) };
        static VACATES: Vacates = const { Vacates };
    }

    struct Vacates;

    impl Drop for Vacates {
        fn drop(&mut self) {
            let seat = OWN.take().filter(|seat| seat.inside.load(Relaxed) == 0);
            VACANT.lock().unwrap_or_else(PoisonError::into_inner).extend(seat);
        }
    }

    impl Seat {
        /// The calling thread's.
        #[inline(always)]
        pub fn own() -> &'static Self {
            OWN.get().unwrap_or_else(take)
        }
    }

    #[cold]
    fn take() -> &'static Seat {
        // It fails only in a destructor of the thread's, and that seat is then not reused.
        let _ = VACATES.try_with(|_| ());
        let vacant = VACANT.lock().unwrap_or_else(PoisonError::into_inner).pop();
        let seat = vacant.unwrap_or_else(|| Box::leak(Box::default()));
        OWN.set(Some(seat));
        seat
    }
}
