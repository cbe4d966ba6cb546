//! A rank's membership of its job.

use std::cell::{Cell, RefCell};
use std::fmt;
use std::rc::{Rc, Weak};
use std::sync::Arc;
use std::time::Duration;

use nemra_base::Rank;
use nemra_gate::{Hold, Lendable};
use slab::Slab;

use crate::background::Helper;
use crate::endpoint::Endpoint;
use crate::group::Roster;
use crate::hang::Awaited;
use crate::releases::Releases;
use crate::segment::Open;
use crate::start::Cards;
use crate::steps::Blocked;
use crate::threads::{Threads, Turn};
use crate::{Error, Group, Result, leave, raw};

/// This rank's end of a job, from [`init`](crate::init).
///
/// Dropping it shuts down, as [`shutdown`](Self::shutdown) does. But `main` may be about to return an error, which must
/// end the job. So if the other ranks are not leaving within a quarter of a second, a drop on the main thread returns,
/// and the process finishes the shutdown when it exits with status 0. With any other status, and during a panic, the
/// peers see a death.
pub struct Job {
    pub(crate) inner: Rc<Inner>,
    pub(crate) world: Rc<Roster>,
    /// A forked child must not speak for its parent.
    pub(crate) process: u32,
}

/// What a job's handles share.
pub(crate) struct Inner {
    endpoint: Lendable<Endpoint>,
    /// Present if several threads may call at once.
    pub(crate) threads: Option<Arc<Threads>>,
    /// Why the steps that were last taken have stopped.
    pub(crate) blocked: Cell<Option<Blocked>>,
    cards: Rc<RefCell<Cards>>,
    /// The endpoint's, for callers that cannot have that.
    releases: Rc<Releases<Endpoint>>,
    /// The empty list of the last scope, for the next.
    pub(crate) scope_room: Cell<Vec<Option<raw::Request<'static>>>>,
    pub(crate) open_segments: RefCell<Slab<Open>>,
    /// The groups of receives from any source. Their members decide whether such a receive can still be matched.
    pub(crate) wildcard_groups: RefCell<Slab<Rc<Roster>>>,
    /// Whatever uses memory that the program need only keep until the job is gone holds a clone of this.
    pub(crate) callers_memory: Rc<()>,
    pub(crate) this: Weak<Self>,
}

impl Inner {
    #[inline(always)]
    #[track_caller]
    pub(crate) fn endpoint(&self) -> Hold<'_, Endpoint> {
        self.try_endpoint().expect("a handler or callback called into nemra, which it must not")
    }

    #[inline(always)]
    pub(crate) fn try_endpoint(&self) -> Option<Hold<'_, Endpoint>> {
        self.endpoint.hold(Endpoint::take_back)
    }

    /// Has the next hold by the program call [`Endpoint::take_back`].
    pub(crate) fn notice_next_hold(&self) {
        self.endpoint.flag();
    }

    /// Takes the gate, if there is one, for a caller that has come through no shared handle and no binding.
    pub(crate) fn enter(threads: &Option<Arc<Threads>>) -> Option<Turn<'_>> {
        threads.as_deref().map(Threads::enter)
    }

    /// Makes progress once, for a caller that tests now and then.
    #[inline]
    pub(crate) fn poll(&self) -> bool {
        let moved = self.endpoint().poll();
        if let Some(threads) = &self.threads {
            threads.run_reductions(self);
        }
        moved
    }

    /// Also for a handler, whose caller holds the endpoint.
    pub(crate) fn with_cards<R>(&self, body: impl FnOnce(&mut Cards) -> R) -> R {
        // The helper uses them when it dials.
        let _hold = self.try_endpoint();
        body(&mut self.cards.borrow_mut())
    }

    /// Ends background progress for good.
    pub(crate) fn dismiss_helper(&self) {
        let Some(helper) = self.try_endpoint().and_then(|mut it| it.alarm.replace_helper(None)) else { return };
        match &self.threads {
            Some(threads) => {
                threads.rouse_all(self);
                threads.outside(|| drop(helper));
            }
            None => drop(helper),
        }
    }

    /// Does a clean-up now, or with a later tick if a handler or a callback is the caller.
    pub(crate) fn release(&self, release: impl FnOnce(&mut Endpoint) + 'static) {
        let mut release = Some(release);
        self.release_when_ready(move |endpoint| {
            release.take().expect("it is done after one try")(endpoint);
            true
        });
    }

    /// Like `release`, for a clean-up that is tried again until it returns true.
    pub(crate) fn release_when_ready(&self, mut release: impl FnMut(&mut Endpoint) -> bool + 'static) {
        if !self.try_endpoint().is_some_and(|mut endpoint| release(&mut endpoint)) {
            self.releases.push(Box::new(release));
        }
    }
}

impl Drop for Inner {
    fn drop(&mut self) {
        // SAFETY: it is null.
        self.threads.iter().for_each(|threads| unsafe { threads.attach(std::ptr::null()) });
    }
}

impl Job {
    pub(crate) fn new(mut endpoint: Endpoint, threads: Option<Threads>) -> Self {
        if threads.is_some() {
            endpoint.engine.pause_at_reductions();
        }
        let (world, cards, releases) =
            (Roster::world(&mut endpoint), endpoint.cards.clone(), endpoint.releases.clone());
        let inner = Rc::new_cyclic(|this| Inner {
            endpoint: Lendable::new(endpoint),
            threads: threads.map(Arc::new),
            blocked: Cell::new(None),
            cards,
            releases,
            scope_room: Cell::default(),
            open_segments: RefCell::default(),
            wildcard_groups: RefCell::default(),
            callers_memory: Rc::default(),
            this: this.clone(),
        });
        // SAFETY: the drop of `Inner` detaches it, and that of the `Job`, which comes first, dismisses the helper.
        unsafe {
            inner.threads.iter().for_each(|threads| threads.attach(&raw const *inner));
            let helper = Helper::new(&raw const inner.endpoint, inner.threads.clone());
            inner.endpoint().alarm.replace_helper(Some(helper));
        }
        Self { inner, world, process: std::process::id() }
    }

    /// This process's rank.
    pub fn rank(&self) -> usize {
        self.world.rank
    }

    /// The number of ranks.
    pub fn size(&self) -> usize {
        self.world.ranks.len()
    }

    /// The group of all ranks.
    pub fn world(&self) -> Group<'_> {
        Group { job: &self.inner, roster: self.world.clone() }
    }

    /// Moves every operation on and runs handlers, without waiting. Returns whether anything moved.
    pub fn progress(&self) -> bool {
        self.inner.poll()
    }

    /// Sends the short messages that a netmod is holding back to send together. Every wait and test does so too.
    ///
    /// It is for a binding that skips the wait for a request which [succeeded at once](raw::Request::succeeded_at_once).
    #[inline]
    pub fn flush(&self) {
        self.inner.endpoint().flush();
    }

    /// Makes progress until `done` returns true, as a handler may bring about. It must not call into nemra.
    ///
    /// Returns false if `timeout` passes first. Since nemra cannot know whom the condition needs, it is an error if
    /// any rank fails that no earlier call of this method has reported.
    pub fn wait_until(&self, timeout: Option<Duration>, mut done: impl FnMut() -> bool) -> Result<bool> {
        let check = |endpoint: &mut Endpoint, _| {
            if done() {
                return Some(Ok(true));
            }
            if let Err(error) = endpoint.check_has_not_left() {
                return Some(Err(error));
            }
            let cause = endpoint.channel.failures().get(endpoint.failures_returned)?.clone();
            endpoint.failures_returned += 1;
            Some(Err(endpoint.error(cause)))
        };
        self.inner.awaiting(Awaited::Condition, || self.inner.wait(timeout, check)).unwrap_or(Ok(false))
    }

    /// Runs `handler` once for each peer that fails from now on, before any call returns that failure.
    ///
    /// It replaces an earlier handler. It must not call into nemra, and the rank ends if it panics.
    pub fn on_failure(&self, handler: impl FnMut(&Error) + 'static) {
        let earlier = self.inner.endpoint().error_handler.replace(Box::new(handler));
        // Only now, since it may own a handle that needs the endpoint.
        drop(earlier);
    }

    /// The ranks that this one knows to have failed, in the order in which it learnt of them.
    pub fn failed_ranks(&self) -> Vec<usize> {
        self.inner.endpoint().channel.failures().iter().filter_map(|cause| cause.peer()).map(Rank::index).collect()
    }

    /// Prints `message`, asks the launcher to end all ranks, and exits with `code`, or 1 in place of 0.
    pub fn abort(&self, code: i32, message: &str) -> ! {
        match self.inner.with_cards(|cards| -> std::convert::Infallible { cards.abort(code, message) }) {}
    }

    /// Leaves the job, once everything that this rank has sent is delivered and all live ranks are leaving too.
    ///
    /// Handlers run until then. Peers' receives from this rank fail, and tagged messages to it are dropped.
    pub fn shutdown(self) -> Result<()> {
        leave::shut_down(&self.inner)
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        if self.process != std::process::id() {
            return std::mem::forget(self.inner.clone());
        }
        struct Dismissal<'a>(&'a Inner);

        impl Drop for Dismissal<'_> {
            fn drop(&mut self) {
                self.0.dismiss_helper();
            }
        }

        let _dismissal = Dismissal(&self.inner);
        if std::thread::panicking() {
            // Before the transports, so that the launcher hears of this rank's end before its peers can.
            drop(self.inner.with_cards(|cards| cards.bootstrap.take()));
        } else {
            leave::on_drop(&self.inner);
        }
    }
}

impl fmt::Debug for Job {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Job").field("rank", &self.rank()).field("size", &self.size()).finish_non_exhaustive()
    }
}
