//! A job that several threads use at once.
//!
//! A thread takes the gate for the whole of a call, and with it all that the job and its handles share. It leaves only
//! while it rests in a wait, and to run the program's reductions and wakers. Whoever has polled looks at what the other
//! threads and the futures wait for, and wakes those whose wait is over.

mod futures;
mod waiters;

use std::cell::{Cell, RefCell};
use std::marker::PhantomData;
use std::task::Waker;

pub(crate) use futures::{Advice, Suspension};
use nemra_gate::{Gate, Seat};

use self::futures::Futures;
use self::waiters::Waiters;
use crate::fatal::without_unwinding;
use crate::job::Inner;

pub(crate) struct Threads {
    gate: Gate,
    /// Whether the program lets the helper run its reductions.
    helper_reduces: bool,
    /// Null once it is gone.
    job: Cell<*const Inner>,
    /// How many threads and futures wait, and wakers are due.
    listed: Cell<usize>,
    waiters: Waiters,
    futures: Futures,
    /// To be woken outside the gate.
    due: RefCell<Vec<Waker>>,
}

// SAFETY: only the thread that is inside the gate uses the other fields, and nothing in them is tied to a thread.
unsafe impl Sync for Threads {}
// SAFETY: as above.
unsafe impl Send for Threads {}

/// A thread's stay inside the gate. From [`Gate::enter`](crate::raw::Gate::enter).
#[must_use = "the thread leaves when this is dropped"]
pub struct Turn<'a> {
    threads: &'a Threads,
    /// Absent if the thread was inside already.
    seat: Option<&'static Seat>,
    is_tied_to_thread: PhantomData<*const ()>,
}

impl Turn<'_> {
    /// Whether the thread leaves with this, so that no call of its own is under way around it.
    #[inline(always)]
    pub(crate) fn is_outermost(&self) -> bool {
        self.seat.is_some()
    }
}

impl Drop for Turn<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        if let Some(seat) = self.seat {
            self.threads.leave(seat);
        }
    }
}

impl std::fmt::Debug for Turn<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Turn").finish_non_exhaustive()
    }
}

/// Only `enter` and `as_helper` may be called from outside the gate.
impl Threads {
    pub(crate) fn new(helper_reduces: bool) -> Self {
        let (gate, listed, waiters, futures, due) = Default::default();
        Self { gate, helper_reduces, job: Cell::new(std::ptr::null()), listed, waiters, futures, due }
    }

    /// # Safety
    /// `job` must be null, or stay valid until the next call.
    pub(crate) unsafe fn attach(&self, job: *const Inner) {
        self.job.set(job);
    }

    #[inline(always)]
    pub(crate) fn enter(&self) -> Turn<'_> {
        let seat = Seat::own();
        Turn { threads: self, seat: self.gate.enter(seat).then_some(seat), is_tied_to_thread: PhantomData }
    }

    /// Runs `body` inside the gate, unless the job is gone.
    pub(crate) fn as_helper<R>(&self, body: impl FnOnce(&Inner) -> R) -> Option<R> {
        let _turn = self.enter();
        // Unlike other threads, the helper has no handle that would keep the job while it is outside.
        Some(body(&*self.job()?.this.upgrade()?))
    }

    /// Runs `body` while other threads may enter. It must use nothing that the gate protects.
    pub(crate) fn outside<R>(&self, body: impl FnOnce() -> R) -> R {
        struct Return<'a>(&'a Gate);

        impl Drop for Return<'_> {
            fn drop(&mut self) {
                assert!(self.0.enter(Seat::own()));
            }
        }

        let seat = Seat::own();
        assert!(!self.gate.enter(seat), "the thread is inside the gate");
        self.leave(seat);
        let _return = Return(&self.gate);
        body()
    }

    /// Wakes the threads whose wait is over, and notes such futures for the next time that this thread is outside.
    pub(crate) fn serve(&self, job: &Inner) {
        let Some(mut endpoint) = job.try_endpoint() else { return };
        self.waiters.serve(&mut endpoint);
        self.futures.serve(&mut endpoint, &mut self.due.borrow_mut());
        if endpoint.engine.has_paused() && endpoint.alarm.pollers == 0 && !self.helper_reduces {
            self.waiters.rouse_one(|_| true);
        }
    }

    /// Runs the program's reductions that collectives wait for.
    #[inline]
    pub(crate) fn run_reductions(&self, job: &Inner) {
        if job.endpoint().engine.has_paused() {
            self.run_paused(job);
        }
    }

    #[cold]
    fn run_paused(&self, job: &Inner) {
        if !self.helper_reduces && job.endpoint().alarm.is_helper() {
            return;
        }
        let next = || job.endpoint().engine.next_paused();
        while let Some(mut paused) = next() {
            // SAFETY: the caller keeps the job, and its engine with it.
            self.outside(|| without_unwinding("a reduction", || unsafe { paused.call() }));
            let endpoint = &mut *job.endpoint();
            endpoint.engine.go_on(&mut endpoint.channel, paused);
        }
    }

    /// Has every thread and future look again, since the helper has ended.
    pub(crate) fn rouse_all(&self, job: &Inner) {
        self.waiters.rouse_all();
        self.futures.rouse_all(&mut job.endpoint(), &mut self.due.borrow_mut());
    }

    fn job(&self) -> Option<&Inner> {
        // SAFETY: the caller of `attach` vouches for it, and the job is dropped only inside the gate.
        unsafe { self.job.get().as_ref() }
    }

    #[inline(always)]
    fn leave(&self, seat: &'static Seat) {
        if self.listed.get() == 0 { self.gate.leave(seat) } else { self.serve_and_leave(seat) }
    }

    #[inline(never)]
    fn serve_and_leave(&self, seat: &'static Seat) {
        self.job().inspect(|job| self.serve(job));
        let due = self.due.take();
        self.listed.update(|listed| listed - due.len());
        self.gate.leave(seat);
        // An executor may poll the future right here, or drop it.
        due.into_iter().for_each(|waker| without_unwinding("a waker", || waker.wake()));
    }
}
