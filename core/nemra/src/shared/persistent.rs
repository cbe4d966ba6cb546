//! Persistent requests that can be awaited.

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use super::bound::{Bound, Inside};
use super::future::{Place, conclude};
use crate::{Buffer, BufferError, BufferMut, Result, Status};

/// A [`crate::Persistent`] for any thread.
#[must_use]
pub struct Persistent<B: 'static>(Bound<(Place, crate::Persistent<'static, B>)>);

impl<B: Send> Persistent<B> {
    pub(super) fn of<E>(inside: Inside, made: Result<crate::Persistent<'static, B>, E>) -> Result<Self, E> {
        made.map(|request| Self(inside.bind((Place::new(inside), request))))
    }
}

impl<B> Persistent<B> {
    /// As [`crate::Persistent::start`].
    #[inline]
    pub fn start(&mut self) -> Result<()> {
        self.0.with_mut(|(_, request), _| request.start())
    }

    /// As [`crate::Persistent::is_active`].
    pub fn is_active(&self) -> bool {
        self.0.with(|(_, request), _| request.is_active())
    }

    /// As [`crate::Persistent::test`].
    pub fn test(&self) -> bool {
        self.0.with(|(_, request), _| request.test())
    }

    /// As [`crate::Persistent::wait_for`].
    pub fn wait_for(&self, timeout: Duration) -> bool {
        self.0.with(|(_, request), _| request.wait_for(timeout))
    }

    /// As [`crate::Persistent::wait`].
    #[inline]
    pub fn wait(&mut self) -> Result<Status> {
        self.0.with_mut(|(place, request), _| finish(place, request))
    }

    /// [`wait`](Self::wait) as a future. If that is dropped, the request stays active.
    #[inline]
    pub fn iwait(&mut self) -> impl Future<Output = Result<Status>> + Send + Unpin {
        Waiting(self)
    }

    /// As [`crate::Persistent::cancel`].
    pub fn cancel(&self) -> Result<bool> {
        self.0.with(|(_, request), _| request.cancel())
    }

    /// As [`crate::Persistent::into_buffer`].
    pub fn into_buffer(self) -> Result<B, BufferError<B>> {
        self.0.consume(|(place, request)| {
            drop(place);
            request.into_buffer()
        })
    }
}

#[inline(always)]
fn finish<B>(place: &mut Place, request: &mut crate::Persistent<'static, B>) -> Result<Status> {
    place.vacate();
    request.wait()
}

struct Waiting<'a, B: 'static>(&'a mut Persistent<B>);

impl<B> Future for Waiting<'_, B> {
    type Output = Result<Status>;

    #[inline]
    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        let mut yields = false;
        let outcome = self.0.0.with_mut(|(place, request), _| {
            place.is_past(request.blocked(), context, &mut yields).then(|| finish(place, request))
        });
        conclude(outcome, yields, context)
    }
}

impl<B: Buffer<Item: Sync>> Persistent<B> {
    /// As [`crate::Persistent::buffer`].
    pub fn buffer(&self) -> Result<&[B::Item]> {
        self.0.with(|(_, request), _| request.buffer())
    }
}

impl<B: BufferMut> Persistent<B> {
    /// As [`crate::Persistent::buffer_mut`].
    pub fn buffer_mut(&mut self) -> Result<&mut [B::Item]> {
        self.0.with_mut(|(_, request), _| request.buffer_mut())
    }
}

impl<I: Buffer<Item: Sync>, O: BufferMut<Item: Sync>> Persistent<(I, O)> {
    /// As [`crate::Persistent::buffers`].
    #[expect(clippy::type_complexity, reason = "a pair of slices needs no name")]
    pub fn buffers(&self) -> Result<(&[I::Item], &[O::Item])> {
        self.0.with(|(_, request), _| request.buffers())
    }
}

impl<I: BufferMut, O: BufferMut> Persistent<(I, O)> {
    /// As [`crate::Persistent::buffers_mut`].
    #[expect(clippy::type_complexity, reason = "a pair of slices needs no name")]
    pub fn buffers_mut(&mut self) -> Result<(&mut [I::Item], &mut [O::Item])> {
        self.0.with_mut(|(_, request), _| request.buffers_mut())
    }
}

impl<B> fmt::Debug for Persistent<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Persistent").finish_non_exhaustive()
    }
}
