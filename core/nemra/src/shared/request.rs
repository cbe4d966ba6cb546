//! Requests that can be awaited.

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use super::bound::{Bound, Inside};
use super::future::{Place, conclude};
use crate::{BufferError, Result, Status};

/// A [`crate::Request`] for any thread. Awaiting it gives what [`wait`](Self::wait) would.
#[must_use = "a request gives its buffer and any error when it is awaited or waited for"]
pub struct Request<B: 'static>(Option<Bound<(Place, crate::Request<'static, B>)>>);

impl<B: Send> Request<B> {
    #[inline(always)]
    pub(super) fn new(inside: Inside, request: crate::Request<'static, B>) -> Self {
        Self(Some(inside.bind((Place::new(inside), request))))
    }

    #[inline(always)]
    pub(super) fn of<E>(inside: Inside, started: Result<crate::Request<'static, B>, E>) -> Result<Self, E> {
        started.map(|request| Self::new(inside, request))
    }
}

impl<B> Request<B> {
    /// As [`crate::Request::test`].
    pub fn test(&self) -> bool {
        self.with(crate::Request::test)
    }

    /// As [`crate::Request::wait_for`].
    pub fn wait_for(&self, timeout: Duration) -> bool {
        self.with(|request| request.wait_for(timeout))
    }

    /// As [`crate::Request::wait`].
    #[inline]
    pub fn wait(self) -> Result<B, BufferError<B>> {
        self.wait_with_status().map(|(buffer, _)| buffer)
    }

    fn with<R>(&self, body: impl FnOnce(&crate::Request<'static, B>) -> R) -> R {
        self.0.as_ref().expect("the request has not been awaited to its end").with(|(_, request), _| body(request))
    }

    #[inline(always)]
    fn wait_with_status(self) -> Result<(B, Status), BufferError<B>> {
        self.0.expect("the request has not been awaited to its end").consume(finish)
    }

    #[inline(always)]
    fn poll_with_status(&mut self, context: &Context<'_>) -> Poll<Result<(B, Status), BufferError<B>>> {
        let mut yields = false;
        let look = |(place, request): &mut (Place, crate::Request<'static, B>), _| {
            place.is_past(request.blocked(), context, &mut yields).then_some(())
        };
        let outcome = Bound::finish_if(&mut self.0, look, |parts, ()| finish(parts));
        conclude(outcome, yields, context)
    }
}

#[inline(always)]
fn finish<B>((place, request): (Place, crate::Request<'static, B>)) -> Result<(B, Status), BufferError<B>> {
    drop(place);
    request.wait_with_status()
}

impl<B> Future for Request<B> {
    type Output = Result<B, BufferError<B>>;

    #[inline]
    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        self.poll_with_status(context).map_ok(|(buffer, _)| buffer)
    }
}

impl<B> fmt::Debug for Request<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Request").finish_non_exhaustive()
    }
}

/// A [`crate::Receive`] for any thread. Awaiting it gives what [`wait`](Self::wait) would.
///
/// If it is dropped, it is cancelled, and a message that had matched it by then is lost. See
/// [Dropping a future](super#dropping-a-future).
#[must_use = "a receive gives its buffer and any error when it is awaited or waited for"]
pub struct Receive<B: 'static>(pub(super) Request<B>);

impl<B> Receive<B> {
    /// As [`crate::Receive::test`].
    pub fn test(&self) -> bool {
        self.0.test()
    }

    /// As [`crate::Receive::wait_for`].
    pub fn wait_for(&self, timeout: Duration) -> bool {
        self.0.wait_for(timeout)
    }

    /// As [`crate::Receive::wait`].
    #[inline]
    pub fn wait(self) -> Result<(B, Status), BufferError<B>> {
        self.0.wait_with_status()
    }

    /// As [`crate::Receive::cancel`]. It ends another thread's [`wait_for`](Self::wait_for) too.
    pub fn cancel(&self) -> bool {
        self.0.with(crate::Request::cancel)
    }
}

impl<B> Future for Receive<B> {
    type Output = Result<(B, Status), BufferError<B>>;

    #[inline]
    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        self.0.poll_with_status(context)
    }
}

impl<B> fmt::Debug for Receive<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Receive").finish_non_exhaustive()
    }
}
