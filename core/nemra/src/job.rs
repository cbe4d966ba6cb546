//! A rank's membership of its job.

use std::cell::{Cell, RefCell, RefMut};
use std::fmt;
use std::rc::{Rc, Weak};
use std::time::Duration;

use nemra_base::Rank;
use slab::Slab;

use crate::endpoint::Endpoint;
use crate::group::Roster;
use crate::hang::Awaited;
use crate::releases::Releases;
use crate::segment::Open;
use crate::start::Cards;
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
    process: u32,
}

/// What a job's handles share.
pub(crate) struct Inner {
    endpoint: RefCell<Endpoint>,
    pub(crate) cards: Rc<RefCell<Cards>>,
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
    pub(crate) fn endpoint(&self) -> RefMut<'_, Endpoint> {
        self.try_endpoint().expect("a handler or callback called into nemra, which it must not")
    }

    #[inline(always)]
    pub(crate) fn try_endpoint(&self) -> Option<RefMut<'_, Endpoint>> {
        self.endpoint.try_borrow_mut().ok()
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

impl Job {
    pub(crate) fn new(mut endpoint: Endpoint) -> Self {
        let (world, cards, releases) =
            (Roster::world(&mut endpoint), endpoint.cards.clone(), endpoint.releases.clone());
        let inner = Rc::new_cyclic(|this| Inner {
            endpoint: RefCell::new(endpoint),
            cards,
            releases,
            scope_room: Cell::default(),
            open_segments: RefCell::default(),
            wildcard_groups: RefCell::default(),
            callers_memory: Rc::default(),
            this: this.clone(),
        });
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
        self.inner.endpoint().poll()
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
        self.inner.cards.borrow_mut().bootstrap().abort(code, message)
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
        if std::thread::panicking() {
            // Before the transports, so that the launcher hears of this rank's end before its peers can.
            self.inner.cards.borrow_mut().bootstrap = None;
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
