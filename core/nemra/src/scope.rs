//! Nonblocking operations on borrowed memory.

use std::cell::RefCell;
use std::marker::PhantomData;
use std::time::{Duration, Instant};

use bytemuck::Pod;
use nemra_base::OpId;

use crate::fatal::end_rank;
use crate::job::Inner;
use crate::request::{Pending, sealed};
use crate::{Error, Group, Job, Result, Status, View, ViewMut, raw};

/// How long a panic waits for a scope's transfers before it ends the rank.
const UNWIND_TIMEOUT: Duration = Duration::from_secs(2);
/// How long the sends of a scope that has failed may wait for their receives.
const SEND_GRACE: Duration = Duration::from_millis(250);

/// Lends slices to nonblocking operations, and waits for them all when it ends. From [`Job::scope`].
pub struct Scope<'env> {
    job: &'env Inner,
    /// The scope owns them, so that forgetting a handle cannot skip the wait.
    requests: RefCell<Vec<Option<raw::Request<'env>>>>,
    /// Invariant, so that `'env` cannot shrink to a borrow that ends inside the scope.
    env: PhantomData<&'env mut &'env ()>,
}

impl Job {
    /// Runs `body`, and then waits for every operation that it started in the scope. The first error is returned.
    ///
    /// If `body` fails, the scope gives its sends a quarter of a second, and then cancels the sends and receives that
    /// have not matched. A panic cancels those receives at once, and ends the rank if the other operations do not finish within
    /// two seconds, since their memory is about to be freed.
    ///
    /// ```
    /// # let job = nemra::init()?;
    /// # let (world, left, right) = (job.world(), 0, 0);
    /// let mut cells = [0.0, 1.0, 2.0, 3.0, 0.0];
    /// let (left_ghost, rest) = cells.split_at_mut(1);
    /// let (inner, right_ghost) = rest.split_at_mut(3);
    /// job.scope(|scope| {
    ///     scope.irecv(&world, left, 0, left_ghost)?;
    ///     scope.irecv(&world, right, 1, right_ghost)?;
    ///     scope.isend(&world, right, 0, &inner[2..])?;
    ///     scope.isend(&world, left, 1, &inner[..1])
    /// })?;
    /// assert_eq!(cells, [3.0, 1.0, 2.0, 3.0, 1.0]);
    /// # Ok::<(), nemra::Error>(())
    /// ```
    pub fn scope<'env, R, E: From<Error>>(&'env self, body: impl FnOnce(&Scope<'env>) -> Result<R, E>) -> Result<R, E> {
        let requests = RefCell::new(recycle(self.inner.scope_room.take()));
        let scope = Scope { job: &self.inner, requests, env: PhantomData };
        let outcome = body(&scope);
        if outcome.is_err() {
            // Peers that fail in the same way wait for their sends too, and those need this rank's receives.
            scope.end_sends();
            scope.cancel_receives();
        }
        let first_error = scope.finish(|_| true);
        self.inner.scope_room.set(recycle(scope.requests.take()));
        outcome.and_then(|value| first_error.map_or(Ok(value), |error| Err(error.into())))
    }
}

/// Empties a list but keeps its memory, under another lifetime, so that a warm scope allocates nothing.
fn recycle<'new>(requests: Vec<Option<raw::Request<'_>>>) -> Vec<Option<raw::Request<'new>>> {
    requests.into_iter().map_while(|_| None).collect()
}

impl<'env> Scope<'env> {
    /// Starts to send `data`, as [`Group::isend`] does.
    #[inline]
    pub fn isend<T: Pod>(&self, group: &Group<'env>, to: usize, tag: u32, data: &'env [T]) -> Result<()> {
        // SAFETY: `data` stays borrowed beyond the scope, which waits for the request.
        let request = unsafe { raw::isend(group, to, tag, data.as_ptr().cast(), size_of_val(data)) }?;
        self.adopt(request);
        Ok(())
    }

    /// Starts to receive into `into`, as [`Group::irecv`] does. The handle is needed only for the status, or to have
    /// the data before the scope ends.
    #[inline]
    pub fn irecv<'scope, T: Pod>(
        &'scope self,
        group: &Group<'env>,
        from: impl Into<Option<usize>>,
        tag: impl Into<Option<u32>>,
        into: &'env mut [T],
    ) -> Result<ScopedReceive<'scope, 'env, T>> {
        let (from, tag, into) = (from.into(), tag.into(), std::ptr::from_mut(into));
        // SAFETY: as in `isend`; the handle gives `into` back only once the request has finished.
        let request = unsafe { raw::irecv(group, from, tag, into.cast(), into.len() * size_of::<T>()) }?;
        Ok(ScopedReceive { scope: self, index: self.adopt(request), into })
    }

    /// [`isend`](Self::isend) of a view.
    pub fn isend_view<T: Pod, const N: usize>(
        &self,
        group: &Group<'env>,
        to: usize,
        tag: u32,
        data: impl Into<View<'env, T, N>>,
    ) -> Result<()> {
        // SAFETY: as in `isend`.
        self.adopt(unsafe { raw::data::isend(group, to, tag, &data.into().data()?) }?);
        Ok(())
    }

    /// [`irecv`](Self::irecv) into a view, which has its data when the scope ends.
    pub fn irecv_view<T: Pod, const N: usize>(
        &self,
        group: &Group<'env>,
        from: impl Into<Option<usize>>,
        tag: impl Into<Option<u32>>,
        into: impl Into<ViewMut<'env, T, N>>,
    ) -> Result<()> {
        // SAFETY: as in `isend`.
        self.adopt(unsafe { raw::data::irecv(group, from.into(), tag.into(), &into.into().data()?) }?);
        Ok(())
    }

    /// Makes the scope wait for `request`, and returns its place.
    #[inline(always)]
    fn adopt(&self, request: raw::Request<'env>) -> usize {
        let mut requests = self.requests.borrow_mut();
        requests.push(Some(request));
        requests.len() - 1
    }

    /// Waits for the requests that `picks` chooses, and returns the first error.
    #[inline]
    fn finish(&self, picks: impl Fn(&raw::Request<'_>) -> bool) -> Option<Error> {
        let mut first_error = None;
        for request in self.requests.borrow_mut().iter_mut().flatten().filter(|request| picks(request)) {
            if let (_, Err(error)) = request.finish() {
                first_error.get_or_insert(error);
            }
        }
        first_error
    }

    /// Ends the sends of a body that has failed. Their receives may never come, and the error must get out.
    #[cold]
    fn end_sends(&self) {
        let deadline = Instant::now() + SEND_GRACE;
        for send in self.requests.borrow().iter().flatten().filter(|request| !request.is_receive()) {
            if !send.wait_for(deadline.saturating_duration_since(Instant::now())) {
                send.cancel_send();
            }
        }
        self.finish(|request| !request.is_receive());
    }

    fn cancel_receives(&self) {
        // Only receives can be cancelled, and the refusal for the others is of no interest.
        self.requests.borrow().iter().flatten().for_each(|request| drop(request.cancel()));
    }
}

impl Drop for Scope<'_> {
    /// Has requests only during a panic.
    fn drop(&mut self) {
        if self.requests.get_mut().is_empty() {
            return;
        }
        if self.job.try_endpoint().is_some() {
            self.cancel_receives();
            let deadline = Instant::now() + UNWIND_TIMEOUT;
            let ends =
                |request: &raw::Request<'_>| request.wait_for(deadline.saturating_duration_since(Instant::now()));
            if self.requests.get_mut().iter().flatten().all(ends) {
                return;
            }
        }
        end_rank("a panic", "left a scope whose transfers cannot be stopped");
    }
}

/// A receive in a [`Scope`]. If it is dropped, the scope still waits for it.
pub struct ScopedReceive<'scope, 'env, T> {
    scope: &'scope Scope<'env>,
    index: usize,
    into: *mut [T],
}

impl<'env, T: Pod> ScopedReceive<'_, 'env, T> {
    /// Waits for the receive, and gives its slice back.
    #[inline]
    pub fn wait(self) -> Result<(&'env mut [T], Status)> {
        let mut requests = self.scope.requests.borrow_mut();
        let (status, result) = requests[self.index].as_mut().expect("only this takes it").finish();
        requests[self.index] = None;
        // SAFETY: the slice was lent for `'env`, and its receive has finished.
        result.map(|()| (unsafe { &mut *self.into }, status))
    }
}

impl<T> Pending for ScopedReceive<'_, '_, T> {}

impl<T> sealed::Operation for ScopedReceive<'_, '_, T> {
    fn op(&self, job: sealed::Of<'_>) -> Option<OpId> {
        self.scope.requests.borrow()[self.index].op(job)
    }
}

impl std::fmt::Debug for Scope<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Scope").finish_non_exhaustive()
    }
}

impl<T> std::fmt::Debug for ScopedReceive<'_, '_, T> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("ScopedReceive").finish_non_exhaustive()
    }
}
