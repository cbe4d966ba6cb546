//! A rank's membership of a job that its threads share.

use std::fmt;
use std::time::Duration;

use bytemuck::Pod;

use super::bound::Bound;
use super::{Group, Request};
use crate::info::{Counter, Rail};
use crate::start::Callers;
use crate::{ActiveMessage, Buffer, BufferError, Builder, Error, Result, leave};

/// Joins the job, as [`crate::init`] does.
pub fn init() -> Result<Job> {
    Builder::new().init_shared()
}

impl Builder {
    /// Joins the job, as [`shared::init`](init) does.
    pub fn init_shared(mut self) -> Result<Job> {
        self.callers = Callers::Shared;
        let job = self.init()?;
        Ok(Job { rank: job.rank(), size: job.size(), bound: Bound::first(job) })
    }
}

/// This rank's end of a job, for any thread. A clone is another handle to it.
///
/// Every group, request and segment keeps the job too. When the last of them is dropped, the rank shuts down as it does
/// when a [`crate::Job`] is. Call [`shutdown`](Self::shutdown) if a handle may never be, such as one in a `static`.
#[derive(Clone)]
pub struct Job {
    bound: Bound<()>,
    rank: usize,
    size: usize,
}

impl Job {
    /// This process's rank.
    pub fn rank(&self) -> usize {
        self.rank
    }

    /// The number of ranks.
    pub fn size(&self) -> usize {
        self.size
    }

    /// The group of all ranks.
    pub fn world(&self) -> Group {
        self.bound.with(|(), inside| Group::new(inside, inside.job().world()))
    }

    /// As [`crate::Job::progress`].
    pub fn progress(&self) -> bool {
        self.with(crate::Job::progress)
    }

    /// As [`crate::Job::wait_until`]. Any thread may call `done`, and the rank ends if it panics.
    pub fn wait_until(&self, timeout: Option<Duration>, done: impl FnMut() -> bool + Send) -> Result<bool> {
        self.with(|job| job.wait_until(timeout, done))
    }

    /// As [`crate::Job::add_handler`], but any thread may run it, also while the program computes.
    ///
    /// No other thread can call nemra meanwhile. So it must not wait for a lock that a thread holds during such a call.
    /// To hand work to a task, send it into an unbounded channel.
    pub fn add_handler(&self, handler: u8, run: impl FnMut(&mut ActiveMessage<'_>) + Send + 'static) -> Result<()> {
        self.with(|job| job.add_handler(handler, run).map(|()| job.inner.endpoint().alarm.add_service()))
    }

    /// As [`crate::Job::send_active`].
    pub fn send_active<T: Pod>(&self, to: usize, handler: u8, payload: &[T]) -> Result<()> {
        self.with(|job| job.send_active(to, handler, payload))
    }

    /// As [`crate::Job::isend_active`].
    pub fn isend_active<B: Buffer + Send>(
        &self,
        to: usize,
        handler: u8,
        payload: B,
    ) -> Result<Request<B>, BufferError<B>> {
        self.bound.with(|(), inside| Request::of(inside, inside.job().isend_active(to, handler, payload)))
    }

    /// As [`crate::Job::on_failure`], with what [`add_handler`](Self::add_handler) says of threads.
    pub fn on_failure(&self, handler: impl FnMut(&Error) + Send + 'static) {
        self.with(|job| {
            job.on_failure(handler);
            job.inner.endpoint().alarm.add_service();
        });
    }

    /// As [`crate::Job::failed_ranks`].
    pub fn failed_ranks(&self) -> Vec<usize> {
        self.with(crate::Job::failed_ranks)
    }

    /// As [`crate::Job::route`].
    pub fn route(&self, peer: usize) -> Result<&'static str> {
        self.with(|job| job.route(peer))
    }

    /// As [`crate::Job::rails`].
    pub fn rails(&self, peer: usize) -> Result<Vec<Rail>> {
        self.with(|job| job.rails(peer))
    }

    /// As [`crate::Job::counters`].
    pub fn counters(&self) -> Vec<Counter> {
        self.with(crate::Job::counters)
    }

    /// As [`crate::Job::abort`].
    pub fn abort(&self, code: i32, message: &str) -> ! {
        match self.with(|job| -> std::convert::Infallible { job.abort(code, message) }) {}
    }

    /// As [`crate::Job::shutdown`]. The receives and collectives of other handles fail from the start of the call, and
    /// their sends once it has returned.
    pub fn shutdown(self) -> Result<()> {
        self.with(|job| leave::shut_down(&job.inner))
    }

    #[inline(always)]
    fn with<R>(&self, body: impl FnOnce(&crate::Job) -> R) -> R {
        self.bound.with(|(), inside| body(inside.job()))
    }
}

impl fmt::Debug for Job {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Job").field("rank", &self.rank).field("size", &self.size).finish_non_exhaustive()
    }
}
