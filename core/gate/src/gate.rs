//! A lock that is biased towards a thread which has had it to itself for a while.

use std::ptr::{self, null_mut};

use crate::Seat;
use crate::sync::Ordering::{Acquire, Relaxed, Release};
use crate::sync::{AtomicBool, AtomicPtr, AtomicUsize, back_off, enable_light_fences, heavy_fence, light_fence};

/// A thread becomes the favourite after this many entries in a row, which together cost as much as ending that.
const STREAK: usize = if cfg!(loom) { 1 } else { 256 };

/// Lets one thread in at a time. Each call must be given the calling thread's own seat.
///
/// It is not fair. A holder that waits for something must look for a knock, and step aside.
pub struct Gate {
    /// It may enter by marking its own seat. It changes only under the lock.
    favourite: AtomicPtr<Seat>,
    /// The lock, which all other threads take.
    holder: AtomicPtr<Seat>,
    is_knocked: AtomicBool,
    /// Who took the lock last, and how often in a row. Both change only under it.
    last: AtomicPtr<Seat>,
    streak: AtomicUsize,
    has_light_fences: bool,
}

impl Default for Gate {
    fn default() -> Self {
        Self {
            favourite: AtomicPtr::new(null_mut()),
            holder: AtomicPtr::new(null_mut()),
            is_knocked: AtomicBool::new(false),
            last: AtomicPtr::new(null_mut()),
            streak: AtomicUsize::new(0),
            has_light_fences: enable_light_fences(),
        }
    }
}

impl Gate {
    /// Waits until the thread is inside. Returns false if it was so already, and must then not `leave`.
    #[inline(always)]
    #[must_use]
    pub fn enter(&self, seat: &'static Seat) -> bool {
        if seat.inside.load(Relaxed) == 0 && ptr::eq(self.favourite.load(Relaxed), seat) {
            seat.inside.store(self.address(), Relaxed);
            // Pairs with the fence in `end_favour`: that sees the mark, or this sees that the favour has ended.
            light_fence();
            if ptr::eq(self.favourite.load(Relaxed), seat) {
                return true;
            }
            // Pairs with the Acquire in `end_favour`.
            seat.inside.store(0, Release);
        }
        self.lock(seat)
    }

    /// Ends the thread's stay.
    #[inline(always)]
    pub fn leave(&self, seat: &'static Seat) {
        if seat.inside.load(Relaxed) == self.address() {
            // Pairs with the Acquire in `end_favour`.
            seat.inside.store(0, Release);
        } else {
            self.unlock(seat);
        }
    }

    /// Whether another thread is trying to enter.
    #[inline(always)]
    pub fn is_knocked(&self) -> bool {
        self.is_knocked.load(Relaxed)
    }

    /// Like `is_knocked`, and forgets the knock. A thread that has lost its CPU does not knock again.
    pub fn take_knock(&self) -> bool {
        self.is_knocked() && self.is_knocked.swap(false, Relaxed)
    }

    /// For the thread that is inside: whether no other has been for a while.
    pub fn is_quiet(&self) -> bool {
        self.streak.load(Relaxed) >= STREAK
    }

    #[inline(always)]
    fn address(&self) -> usize {
        ptr::from_ref(self).addr()
    }

    #[inline(never)]
    fn lock(&self, seat: &'static Seat) -> bool {
        let own = ptr::from_ref(seat).cast_mut();
        if seat.inside.load(Relaxed) == self.address() || self.holder.load(Relaxed) == own {
            return false;
        }
        // Pairs with the Release in `unlock`.
        let take = || self.holder.compare_exchange(null_mut(), own, Acquire, Relaxed).is_ok();
        self.knock_until(|| self.holder.load(Relaxed).is_null() && take());
        self.end_favour(seat);
        let streak = if self.last.load(Relaxed) == own { self.streak.load(Relaxed) } else { 0 };
        self.last.store(own, Relaxed);
        self.streak.store(STREAK.min(streak + 1), Relaxed);
        true
    }

    fn end_favour(&self, own: &Seat) {
        // SAFETY: it is null, or `unlock` has made it from a seat that lives for ever.
        let Some(favourite) = (unsafe { self.favourite.load(Relaxed).as_ref() }) else { return };
        self.favourite.store(null_mut(), Relaxed);
        if !ptr::eq(favourite, own) {
            // Pairs with the fence in `enter`.
            heavy_fence();
            self.knock_until(|| favourite.inside.load(Acquire) != self.address());
        }
    }

    #[inline(never)]
    fn unlock(&self, seat: &'static Seat) {
        if self.has_light_fences && self.is_quiet() {
            self.favourite.store(ptr::from_ref(seat).cast_mut(), Relaxed);
        }
        // Pairs with the Acquire in `lock`.
        self.holder.store(null_mut(), Release);
    }

    #[inline(always)]
    fn knock_until(&self, mut is_open: impl FnMut() -> bool) {
        let mut tries = 0u32;
        while !is_open() {
            if !self.is_knocked() {
                self.is_knocked.store(true, Relaxed);
            }
            back_off(tries);
            tries = tries.saturating_add(1);
        }
        if tries != 0 {
            self.is_knocked.store(false, Relaxed);
        }
    }
}
