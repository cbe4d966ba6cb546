//! Requests that own their buffers, and waiting for several of any kind.

use std::fmt;
use std::mem::ManuallyDrop;
use std::time::Duration;

use nemra_base::OpId;

use self::sealed::Of;
use crate::buffer::Anchored;
use crate::endpoint::Endpoint;
use crate::steps::Blocked;
use crate::wait::Phase;
use crate::{BufferError, Job, Result, Status, raw};

pub(crate) mod sealed {
    use crate::job::Inner;

    /// The job that asks.
    #[derive(Clone, Copy)]
    #[expect(missing_debug_implementations, reason = "no user can name it")]
    pub struct Of<'a>(pub(crate) &'a Inner);

    pub trait Operation {
        /// The operation that is under way or uncollected, if any.
        #[doc(hidden)]
        fn op(&self, job: Of<'_>) -> Option<nemra_base::OpId>;
    }
}

/// A request of any kind, for [`Job::wait_all`](crate::Job::wait_all) and its relatives.
///
/// `None` and an inactive persistent request count as no request.
pub trait Pending: sealed::Operation {}

impl<P: Pending + ?Sized> Pending for &P {}

impl<P: Pending + ?Sized> sealed::Operation for &P {
    #[inline]
    fn op(&self, job: Of<'_>) -> Option<OpId> {
        (**self).op(job)
    }
}

impl<P: Pending> Pending for Option<P> {}

impl<P: Pending> sealed::Operation for Option<P> {
    #[inline]
    fn op(&self, job: Of<'_>) -> Option<OpId> {
        self.as_ref()?.op(job)
    }
}

impl Job {
    /// Waits until all of `requests` have finished. Returns false if `timeout` passes first; they stay pending.
    ///
    /// Each request's own `wait` then gives its outcome at once. To mix kinds of request, pass `&dyn Pending`s.
    pub fn wait_all(&self, requests: &[impl Pending], timeout: Option<Duration>) -> bool {
        let mut rest = requests;
        self.inner.wait_until(timeout, |endpoint, phase| {
            while let [first, others @ ..] = rest {
                let op = first.op(Of(&self.inner));
                if let Some(op) = op.filter(|&op| !endpoint.channel.is_finished(op)) {
                    if phase == Phase::Stuck {
                        endpoint.channel.check_hopeless([op]);
                    }
                    return false;
                }
                rest = others;
            }
            true
        })
    }

    /// Waits until one of `requests` has finished, and returns the first such index.
    ///
    /// It is `None` if `timeout` passes first, or if none of them is active. Each call searches from the start, so
    /// [`wait_some`](Self::wait_some) is quicker at draining a long list.
    pub fn wait_any(&self, requests: &[impl Pending], timeout: Option<Duration>) -> Option<usize> {
        self.wait_for_finished(requests, timeout, |endpoint| self.finished(endpoint, requests).next())
    }

    /// Waits until one of `requests` has finished, and returns the indices of all that have, in ascending order.
    ///
    /// There are none if `timeout` passes first, or if none of them is active. With a zero `timeout`, it only tests.
    pub fn wait_some(&self, requests: &[impl Pending], timeout: Option<Duration>) -> Vec<usize> {
        self.inner.poll();
        let all = |endpoint: &Endpoint| Some(Vec::from_iter(self.finished(endpoint, requests)));
        let found = self.wait_for_finished(requests, timeout, |endpoint| all(endpoint).filter(|all| !all.is_empty()));
        found.unwrap_or_default()
    }

    /// Like [`wait_all`](Self::wait_all), but it only makes progress once.
    pub fn test_all(&self, requests: &[impl Pending]) -> bool {
        self.inner.poll();
        let mut endpoint = self.inner.endpoint();
        // From where the last call stopped, so that a loop does not pass the finished ones again each time.
        let start = endpoint.last_unfinished.min(requests.len());
        let runs =
            |&index: &usize| requests[index].op(Of(&self.inner)).is_some_and(|op| !endpoint.channel.is_finished(op));
        let unfinished = (start..requests.len()).chain(0..start).find(runs);
        endpoint.last_unfinished = unfinished.unwrap_or(0);
        unfinished.is_none()
    }

    /// Like [`wait_any`](Self::wait_any), but it only makes progress once.
    pub fn test_any(&self, requests: &[impl Pending]) -> Option<usize> {
        self.inner.poll();
        self.finished(&self.inner.endpoint(), requests).next()
    }

    /// Waits until `search` finds something, unless none of `requests` is active.
    fn wait_for_finished<R>(
        &self,
        requests: &[impl Pending],
        timeout: Option<Duration>,
        mut search: impl FnMut(&Endpoint) -> Option<R>,
    ) -> Option<R> {
        let ops = || requests.iter().filter_map(|request| request.op(Of(&self.inner)));
        let is_idle = ops().next().is_none();
        let found = self.inner.wait(timeout, |endpoint, phase| {
            if phase == Phase::Stuck {
                endpoint.channel.check_hopeless(ops());
            }
            search(endpoint).map(Some).or(is_idle.then_some(None))
        });
        found.flatten()
    }

    fn finished(&self, endpoint: &Endpoint, requests: &[impl Pending]) -> impl Iterator<Item = usize> {
        let is_over = |op| endpoint.channel.is_over(op);
        (0..).zip(requests).filter(move |(_, it)| it.op(Of(&self.inner)).is_some_and(is_over)).map(|(index, _)| index)
    }
}

/// An operation that is under way, and the buffers that it uses.
///
/// If it is dropped, the operation runs on, and the buffers are freed when it has finished.
#[must_use = "a request gives its buffer and any error to `wait`"]
pub struct Request<'job, B: 'static> {
    raw: raw::Request<'job>,
    /// Taken out by `wait` or the drop.
    buffer: ManuallyDrop<Anchored<B>>,
}

impl<'job, B> Request<'job, B> {
    /// Gives `buffer` to the operation that was started on it, or back to the caller if none was.
    #[inline(always)]
    pub(crate) fn own(started: Result<raw::Request<'job>>, buffer: Anchored<B>) -> Result<Self, BufferError<B>> {
        match started {
            Ok(raw) => Ok(Self::started(raw, buffer)),
            Err(error) => Err(BufferError { error, buffer: buffer.into_inner() }),
        }
    }

    #[inline(always)]
    pub(crate) fn started(raw: raw::Request<'job>, buffer: Anchored<B>) -> Self {
        Self { raw, buffer: ManuallyDrop::new(buffer) }
    }

    /// What keeps `wait` from returning at once.
    #[inline(always)]
    pub(crate) fn blocked(&self) -> Blocked {
        self.raw.blocked()
    }

    /// `wait` as a step.
    pub(crate) async fn outcome(self) -> Result<(B, Status)> {
        self.raw.job().until(self.blocked()).await;
        Ok(self.wait_with_status()?)
    }

    pub(crate) fn cancel(&self) -> bool {
        matches!(self.raw.cancel(), Ok(true))
    }

    /// Makes progress once, and returns whether the operation has finished.
    pub fn test(&self) -> bool {
        self.raw.test()
    }

    /// Waits for the operation, and returns false if `timeout` passes first. It then stays pending.
    pub fn wait_for(&self, timeout: Duration) -> bool {
        self.raw.wait_for(timeout)
    }

    /// Waits for the operation, and hands its buffers back.
    #[inline]
    pub fn wait(self) -> Result<B, BufferError<B>> {
        self.wait_with_status().map(|(buffer, _)| buffer)
    }

    #[inline(always)]
    pub(crate) fn wait_with_status(mut self) -> Result<(B, Status), BufferError<B>> {
        let (status, result) = self.raw.finish();
        // SAFETY: `self` is forgotten next. Nothing else in it needs a drop any more.
        let buffer = unsafe { ManuallyDrop::take(&mut self.buffer) }.into_inner();
        std::mem::forget(self);
        match result {
            Ok(()) => Ok((buffer, status)),
            Err(error) => Err(BufferError { error, buffer }),
        }
    }
}

impl<B> Drop for Request<'_, B> {
    #[inline(always)]
    fn drop(&mut self) {
        // SAFETY: it is not used again.
        let buffer = unsafe { ManuallyDrop::take(&mut self.buffer) };
        if !self.raw.succeeded_at_once() {
            self.raw.abandon(buffer);
        }
    }
}

impl<B> Pending for Request<'_, B> {}

impl<B> sealed::Operation for Request<'_, B> {
    #[inline]
    fn op(&self, job: Of<'_>) -> Option<OpId> {
        self.raw.op(job)
    }
}

impl<B> fmt::Debug for Request<'_, B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Request").finish_non_exhaustive()
    }
}

/// A receive that is under way, and its buffer.
///
/// If it is dropped, it is cancelled. A message that had matched it by then is lost.
#[must_use = "a receive gives its buffer and any error to `wait`"]
pub struct Receive<'job, B: 'static>(pub(crate) Request<'job, B>);

impl<B> Receive<'_, B> {
    /// Makes progress once, and returns whether the receive has finished.
    pub fn test(&self) -> bool {
        self.0.test()
    }

    /// Waits for the receive, and returns false if `timeout` passes first. It then stays pending.
    pub fn wait_for(&self, timeout: Duration) -> bool {
        self.0.wait_for(timeout)
    }

    /// Waits for the receive. The buffer keeps its length, and the status says how much of it was filled.
    #[inline]
    pub fn wait(self) -> Result<(B, Status), BufferError<B>> {
        self.0.wait_with_status()
    }

    /// Cancels the receive, unless a message has matched it. Returns whether it was in time.
    ///
    /// If so, `wait` hands the buffer back with [`ErrorKind::Cancelled`](crate::ErrorKind::Cancelled), and any
    /// message that was on its way can still be received.
    pub fn cancel(&self) -> bool {
        self.0.cancel()
    }
}

impl<B> Pending for Receive<'_, B> {}

impl<B> sealed::Operation for Receive<'_, B> {
    #[inline]
    fn op(&self, job: Of<'_>) -> Option<OpId> {
        self.0.op(job)
    }
}

impl<B> fmt::Debug for Receive<'_, B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Receive").finish_non_exhaustive()
    }
}
