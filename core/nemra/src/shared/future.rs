//! Driving an operation or a series of steps from a future's `poll`.

use std::fmt;
use std::future::poll_fn;
use std::pin::Pin;
use std::task::{Context, Poll};

use super::bound::{Bound, Inside};
use crate::Result;
use crate::steps::Blocked;
use crate::threads::{Advice, Suspension};

/// A future's place among those that wait. It must be bound.
pub(super) struct Place {
    inside: Inside,
    state: Suspension,
}

impl Place {
    #[inline(always)]
    pub(super) fn new(inside: Inside) -> Self {
        Self { inside, state: Suspension::default() }
    }

    /// Makes progress, and returns whether `blocked` is over. If not, `yields` says whether the future must wake itself.
    #[inline(always)]
    pub(super) fn is_past(&mut self, blocked: Blocked, context: &Context<'_>, yields: &mut bool) -> bool {
        let advice = self.inside.threads().look(self.inside.inner(), blocked, &mut self.state, context.waker());
        *yields = matches!(advice, Advice::Yield);
        matches!(advice, Advice::GoOn)
    }

    /// Makes it ready for another wait.
    #[inline(always)]
    pub(super) fn vacate(&mut self) {
        self.inside.threads().forget(self.inside.inner(), &mut self.state);
    }
}

impl Drop for Place {
    #[inline(always)]
    fn drop(&mut self) {
        self.vacate();
    }
}

/// The end of a `poll`, outside the gate.
#[inline(always)]
pub(super) fn conclude<R>(outcome: Option<R>, yields: bool, context: &Context<'_>) -> Poll<R> {
    if yields {
        context.waker().wake_by_ref();
    }
    outcome.map_or(Poll::Pending, Poll::Ready)
}

/// The future of an operation that owns no buffer of the program's. It has started already.
///
/// See [Dropping a future](super#dropping-a-future).
#[must_use = "it gives its outcome when it is awaited"]
pub struct Task<T>(Pin<Box<dyn Future<Output = Result<T>> + Send>>);

impl<T> Future for Task<T> {
    type Output = Result<T>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<T>> {
        self.0.as_mut().poll(context)
    }
}

impl<T> fmt::Debug for Task<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Task").finish_non_exhaustive()
    }
}

impl Inside {
    /// A future that takes `steps` inside the gate. They must be fit to be bound.
    pub(super) fn drive<T: Send + 'static>(self, steps: impl Future<Output = Result<T>> + 'static) -> Task<T> {
        self.drive_and(steps, Ok)
    }

    /// The same, and then `finish` runs outside the gate.
    pub(super) fn drive_and<T: Send + 'static, R: 'static>(
        self,
        steps: impl Future<Output = Result<T>> + 'static,
        finish: impl Fn(T) -> Result<R> + Send + 'static,
    ) -> Task<R> {
        let mut bound = Some(self.bind((Place::new(self), Box::pin(steps))));
        Task(Box::pin(poll_fn(move |context| {
            let mut yields = false;
            let output = Bound::finish_if(
                &mut bound,
                |(place, steps), inside| loop {
                    match inside.inner().take_steps(steps.as_mut()) {
                        Ok(output) => break Some(output),
                        Err(blocked) if place.is_past(blocked, context, &mut yields) => {}
                        Err(_) => break None,
                    }
                },
                |_, output| output,
            );
            conclude(output.map(|output| output.and_then(&finish)), yields, context)
        })))
    }
}
