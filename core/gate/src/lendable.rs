//! A `RefCell` that a helper thread can visit between its owner's holds.

use std::cell::UnsafeCell;
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};
use std::sync::TryLockError;

use crate::sync::Ordering::{Acquire, Relaxed, Release};
use crate::sync::{AtomicBool, Mutex, MutexGuard, enable_light_fences, heavy_fence, light_fence, lock, read_own};

/// A value that its owner holds often, and a helper seldom. It is not `Sync`, so there is one owner at a time.
pub struct Lendable<T> {
    /// Only the owner writes it.
    is_held: AtomicBool,
    /// Sends the owner through the mutex. It changes only under that.
    is_flagged: AtomicBool,
    /// Without `membarrier`, the flag stays up.
    has_light_fences: bool,
    /// The helper has it for the whole of a visit.
    mutex: Mutex<()>,
    process: u32,
    value: UnsafeCell<T>,
}

/// The owner's access.
pub struct Hold<'a, T>(&'a Lendable<T>);

/// The helper's access.
pub struct Visit<'a, T> {
    value: *mut T,
    _lock: MutexGuard<'a, ()>,
    borrow: PhantomData<&'a mut T>,
}

impl<T> Lendable<T> {
    /// Takes `value`.
    pub fn new(value: T) -> Self {
        Self::with_fences(value, enable_light_fences())
    }

    pub(crate) fn with_fences(value: T, has_light_fences: bool) -> Self {
        Self {
            is_held: AtomicBool::new(false),
            is_flagged: AtomicBool::new(!has_light_fences),
            has_light_fences,
            mutex: Mutex::new(()),
            process: std::process::id(),
            value: UnsafeCell::new(value),
        }
    }

    /// Gives the owner the value, once any visit has ended. It is `None` if the owner holds it already, or if this
    /// process was forked during a visit.
    ///
    /// After a visit, and perhaps at other times, `on_return` comes first. If that returns true, it also comes before the
    /// next hold.
    #[inline(always)]
    pub fn hold(&self, on_return: fn(&mut T) -> bool) -> Option<Hold<'_, T>> {
        // SAFETY: only the owner writes it.
        if unsafe { read_own(&self.is_held) } {
            return None;
        }
        self.is_held.store(true, Relaxed);
        // Pairs with the fence in `visit`: the helper sees this hold, or this sees the flag.
        light_fence();
        if self.is_flagged.load(Relaxed) && !self.take_back(on_return) {
            return None;
        }
        Some(Hold(self))
    }

    #[cold]
    #[inline(never)]
    fn take_back(&self, on_return: fn(&mut T) -> bool) -> bool {
        let _lock = match self.mutex.try_lock() {
            Ok(lock) => lock,
            // The helper is not in the child, so the value stays held for good.
            Err(TryLockError::WouldBlock) if self.process != std::process::id() => return false,
            Err(poisoned_or_taken) => {
                drop(poisoned_or_taken);
                lock(&self.mutex)
            }
        };
        // SAFETY: no visit is under way, and later ones will see the hold.
        let stays = on_return(unsafe { &mut *self.value.get() });
        self.is_flagged.store(stays || !self.has_light_fences, Relaxed);
        true
    }

    /// Has the next hold begin as after a visit.
    pub fn flag(&self) {
        let _lock = lock(&self.mutex);
        self.is_flagged.store(true, Relaxed);
    }

    /// False if the owner has held it since the last visit. True may mean either.
    ///
    /// # Safety
    /// `this` must be alive. Any thread may call it.
    pub unsafe fn may_be_lent(this: *const Self) -> bool {
        // SAFETY: the caller vouches for `this`, and the field is atomic.
        unsafe { &(*this).is_flagged }.load(Relaxed)
    }

    /// Gives the helper the value, unless the owner holds it.
    ///
    /// # Safety
    /// `this` must stay alive for `'a`. The caller must do nothing with the value that is wrong on its thread.
    pub unsafe fn visit<'a>(this: *const Self) -> Option<Visit<'a, T>> {
        // SAFETY: the caller vouches for `this`. Up to the end, only its atomics and its mutex are used.
        let this: &'a Self = unsafe { &*this };
        let lock = lock(&this.mutex);
        if !this.is_flagged.load(Relaxed) {
            this.is_flagged.store(true, Relaxed);
            // Pairs with the fence in `hold`.
            heavy_fence();
        }
        // Pairs with the Release in `Hold::drop`.
        (!this.is_held.load(Acquire)).then(|| Visit { value: this.value.get(), _lock: lock, borrow: PhantomData })
    }
}

impl<T> Deref for Hold<'_, T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        // SAFETY: there is no other hold, and no visit.
        unsafe { &*self.0.value.get() }
    }
}

impl<T> DerefMut for Hold<'_, T> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: as for `deref`.
        unsafe { &mut *self.0.value.get() }
    }
}

impl<T> Drop for Hold<'_, T> {
    #[inline(always)]
    fn drop(&mut self) {
        // Pairs with the Acquire in `visit`.
        self.0.is_held.store(false, Release);
    }
}

impl<T> Deref for Visit<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        // SAFETY: there is no hold, and the next waits for the mutex.
        unsafe { &*self.value }
    }
}

impl<T> DerefMut for Visit<'_, T> {
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: as for `deref`.
        unsafe { &mut *self.value }
    }
}
