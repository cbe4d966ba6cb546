//! A rank's membership of its job.

use std::any::Any;
use std::cell::{Cell, RefCell, RefMut};
use std::fmt;
use std::rc::{Rc, Weak};
use std::time::Duration;

use nemra_netmod::{Rank, Region};
use slab::Slab;

use crate::endpoint::Endpoint;
use crate::group::Roster;
use crate::hang::Awaited;
use crate::segment::{Dropped, Open};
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
    /// Registered memory that was dropped while the endpoint was in use. It lives on until it is deregistered.
    pub(crate) retired: RefCell<Vec<(Region, Box<dyn Any>)>>,
    /// The empty list of the last scope, for the next.
    pub(crate) scope_room: Cell<Vec<Option<raw::Request<'static>>>>,
    pub(crate) open_segments: RefCell<Slab<Open>>,
    pub(crate) dropped_segments: RefCell<Vec<Dropped>>,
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
}

impl Job {
    pub(crate) fn new(mut endpoint: Endpoint) -> Self {
        let (world, cards) = (Roster::world(&mut endpoint), endpoint.cards.clone());
        let inner = Rc::new_cyclic(|this| Inner {
            endpoint: RefCell::new(endpoint),
            cards,
            retired: RefCell::default(),
            scope_room: Cell::default(),
            open_segments: RefCell::default(),
            dropped_segments: RefCell::default(),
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

    /// Makes progress until `done` returns true, as a handler may bring about. It must not call into nemra.
    ///
    /// Returns false if `timeout` passes first. Since nemra cannot know whom the condition needs, it is an error if
    /// any rank fails that no earlier call of this method has reported.
    pub fn wait_until(&self, timeout: Option<Duration>, mut done: impl FnMut() -> bool) -> Result<bool> {
        let (mut endpoint, mut met) = (self.inner.endpoint(), false);
        let is_over = |endpoint: &mut Endpoint, _| {
            met = done();
            met || endpoint.failures_returned < endpoint.channel.failures().len()
        };
        let ended = endpoint.awaiting(Awaited::Condition, |endpoint| endpoint.wait_until(timeout, is_over));
        if met || !ended {
            return Ok(met);
        }
        let cause = endpoint.channel.failures()[endpoint.failures_returned].clone();
        endpoint.failures_returned += 1;
        Err(endpoint.error(cause))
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
