//! What makes a handle of the one-thread API fit for any thread: it is used and dropped only inside the job's gate.

use std::cell::Cell;
use std::mem::ManuallyDrop;
use std::ptr::NonNull;
use std::sync::Arc;

use crate::job::Inner;
use crate::threads::{Threads, Turn};

/// What all handles of a job own together. They are counted inside the gate, so that none takes an atomic instruction.
struct Core {
    job: crate::Job,
    threads: Arc<Threads>,
    handles: Cell<usize>,
}

/// Shows that the thread is inside a job's gate, and that the job is alive. It must not leave the call that gave it,
/// except within a value that is bound.
#[derive(Clone, Copy)]
pub(super) struct Inside(NonNull<Core>);

impl Inside {
    #[inline(always)]
    fn core(self) -> &'static Core {
        // SAFETY: a handle is alive. What borrows the job is bound, and so dropped while one still is.
        unsafe { self.0.as_ref() }
    }

    #[inline(always)]
    pub(super) fn job(self) -> &'static crate::Job {
        &self.core().job
    }

    #[inline(always)]
    pub(super) fn inner(self) -> &'static Inner {
        &self.job().inner
    }

    #[inline(always)]
    pub(super) fn threads(self) -> &'static Threads {
        &self.core().threads
    }

    /// Makes a handle. Apart from what belongs to this job, all in `value` must be `Send`.
    #[inline(always)]
    pub(super) fn bind<T>(self, value: T) -> Bound<T> {
        self.core().handles.update(|handles| handles + 1);
        Bound { core: self.0, value: ManuallyDrop::new(value) }
    }
}

/// A handle, which keeps its job.
pub(super) struct Bound<T> {
    core: NonNull<Core>,
    value: ManuallyDrop<T>,
}

// SAFETY: the value is reached only inside the gate, as is all that it shares with the job's other handles. This module's
// public methods take only such buffers and closures as are `Send`.
unsafe impl<T> Send for Bound<T> {}
// SAFETY: as above.
unsafe impl<T> Sync for Bound<T> {}

impl<T> Unpin for Bound<T> {}

impl Bound<()> {
    /// The first handle of a job that has a gate.
    pub(super) fn first(job: crate::Job) -> Self {
        let threads = job.inner.threads.clone().expect("a shared job has a gate");
        let core = Box::new(Core { job, threads, handles: Cell::new(1) });
        Self { core: Box::leak(core).into(), value: ManuallyDrop::new(()) }
    }
}

impl<T> Bound<T> {
    #[inline(always)]
    fn enter(&self) -> Turn<'static> {
        Inside(self.core).threads().enter()
    }

    #[inline(always)]
    pub(super) fn with<'a, R>(&'a self, body: impl FnOnce(&'a T, Inside) -> R) -> R {
        let _turn = self.enter();
        body(&self.value, Inside(self.core))
    }

    #[inline(always)]
    pub(super) fn with_mut<'a, R>(&'a mut self, body: impl FnOnce(&'a mut T, Inside) -> R) -> R {
        let _turn = self.enter();
        body(&mut self.value, Inside(self.core))
    }

    /// Gives up the handle once `body` has returned.
    #[inline(always)]
    pub(super) fn consume<R>(self, body: impl FnOnce(T) -> R) -> R {
        let mut this = ManuallyDrop::new(self);
        let _leaving = Leaving { core: this.core, turn: ManuallyDrop::new(this.enter()) };
        // SAFETY: `this` is neither used again nor dropped.
        body(unsafe { ManuallyDrop::take(&mut this.value) })
    }

    /// Uses the handle in `place`, and gives it up to `finish` if `look` returns something. It enters the gate once.
    #[inline(always)]
    pub(super) fn finish_if<A, R>(
        place: &mut Option<Self>,
        look: impl FnOnce(&mut T, Inside) -> Option<A>,
        finish: impl FnOnce(T, A) -> R,
    ) -> Option<R> {
        let this = place.as_mut().expect("a future is not polled once it is ready");
        let turn = this.enter();
        let found = look(&mut this.value, Inside(this.core))?;
        let mut this = ManuallyDrop::new(place.take()?);
        let _leaving = Leaving { core: this.core, turn: ManuallyDrop::new(turn) };
        // SAFETY: `this` is neither used again nor dropped.
        Some(finish(unsafe { ManuallyDrop::take(&mut this.value) }, found))
    }
}

impl<T: Clone> Clone for Bound<T> {
    fn clone(&self) -> Self {
        self.with(|value, inside| inside.bind(value.clone()))
    }
}

impl<T> Drop for Bound<T> {
    fn drop(&mut self) {
        // In a forked child, the thread that was inside the gate never leaves it.
        if Inside(self.core).job().process == std::process::id() {
            let _leaving = Leaving { core: self.core, turn: ManuallyDrop::new(self.enter()) };
            // SAFETY: it is not used again.
            unsafe { ManuallyDrop::drop(&mut self.value) };
        }
    }
}

/// The last stay of a handle inside the gate.
struct Leaving {
    core: NonNull<Core>,
    turn: ManuallyDrop<Turn<'static>>,
}

impl Drop for Leaving {
    #[inline(always)]
    fn drop(&mut self) {
        let handles = &Inside(self.core).core().handles;
        handles.update(|handles| handles - 1);
        // SAFETY: it is not used again.
        let turn = unsafe { ManuallyDrop::take(&mut self.turn) };
        // A handler cannot wait for a shutdown, so a job whose last handle it drops stays until the process ends.
        if handles.get() == 0 && turn.is_outermost() {
            end(self.core, turn);
        }
    }
}

#[cold]
fn end(core: NonNull<Core>, turn: Turn<'static>) {
    // SAFETY: `first` leaked the box, and no handle is left.
    let Core { job, threads, .. } = *unsafe { Box::from_raw(core.as_ptr()) };
    // The turn borrows from `threads`, so it comes first, also in a panic.
    let _in_order = (job, turn, threads);
}
