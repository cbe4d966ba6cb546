//! A handle to one operation, with no buffer.

use std::any::Any;
use std::rc::Rc;
use std::time::Duration;

use nemra_base::OpId;
use nemra_channel::{Completion, DONE};

use crate::fatal::without_unwinding;
use crate::group::Roster;
use crate::job::Inner;
use crate::request::{Pending, sealed};
use crate::steps::Blocked;
use crate::{Error, Group, Result, Status};

/// How to give a message's sender as a rank of the receive's group.
#[derive(Clone, Copy)]
pub(crate) enum Origin {
    /// The operation is no receive.
    None,
    Named(u32),
    World,
    /// The group is at this place in the job's `wildcard_groups`, which keeps requests free of counted references.
    Member(u32),
}

impl Origin {
    #[inline(always)]
    pub(crate) fn of(group: &Group<'_>, from: Option<usize>) -> Self {
        match from {
            Some(from) => Self::Named(from as u32),
            None if group.roster.is_world() => Self::World,
            None => Self::Member(group.job.wildcard_groups.borrow_mut().insert(group.roster.clone()) as u32),
        }
    }
}

/// Ends an [`Origin::Member`].
#[inline(never)]
fn take_group(job: &Inner, place: u32) -> Rc<Roster> {
    job.wildcard_groups.borrow_mut().remove(place as usize)
}

/// An operation that is under way. If this is dropped, it runs on.
#[must_use = "the operation's memory is in use until it has finished"]
pub struct Request<'job> {
    job: &'job Inner,
    /// `DONE` once it has been collected or given up.
    op: OpId,
    origin: Origin,
}

impl<'job> Request<'job> {
    #[inline(always)]
    pub(crate) fn new(job: &'job Inner, op: OpId) -> Self {
        Self { job, op, origin: Origin::None }
    }

    #[inline(always)]
    pub(crate) fn with_origin(job: &'job Inner, op: OpId, origin: Origin) -> Self {
        Self { job, op, origin }
    }

    /// Makes progress once, and returns whether the operation has finished.
    pub fn test(&self) -> bool {
        self.job.poll();
        self.is_finished()
    }

    /// Stands for it in [`Job::wait_any`](crate::Job::wait_any) and the like, until it is waited for or dropped.
    #[inline]
    pub fn watch(&self) -> Watch<'job> {
        Watch { job: self.job, op: self.op }
    }

    #[inline(always)]
    pub(crate) fn job(&self) -> &'job Inner {
        self.job
    }

    pub(crate) fn id(&self) -> OpId {
        self.op
    }

    #[inline(always)]
    pub(crate) fn blocked(&self) -> Blocked {
        Blocked::Op(self.op)
    }

    /// Whether the operation has finished, with no progress made.
    #[inline]
    pub fn is_finished(&self) -> bool {
        self.job.endpoint().channel.is_over(self.op)
    }

    /// Waits for the operation, and returns false if `timeout` passes first.
    pub fn wait_for(&self, timeout: Duration) -> bool {
        self.job.wait_for(self.op, timeout)
    }

    /// Waits for a receive from any source. If a death [interrupts](super::await_acknowledgements) that, it gives the
    /// death, and the receive stays posted. For any other operation it gives `None` at once.
    #[inline]
    pub fn wait_or_interruption(&self) -> Option<Error> {
        let (Origin::World | Origin::Member(_)) = self.origin else { return None };
        self.watch().wait();
        let mut endpoint = self.job.endpoint();
        endpoint.channel.interruption(self.op).cloned().map(|cause| endpoint.error(cause))
    }

    /// Waits for the operation. The status is a receive's, also if its message was truncated, and otherwise empty.
    #[inline(always)]
    pub fn wait(self) -> (Status, Result<()>) {
        // Finishing leaves nothing to drop.
        std::mem::ManuallyDrop::new(self).finish()
    }

    #[inline(always)]
    pub(crate) fn finish(&mut self) -> (Status, Result<()>) {
        if let Some(status) = self.take_message() {
            return (status, Ok(()));
        }
        let op = std::mem::replace(&mut self.op, DONE);
        if op == DONE && !self.job.endpoint().channel.is_unflushed() {
            return (Status::default(), Ok(()));
        }
        wait_and_collect(self.job, op, self.origin)
    }

    /// A shortcut for a receive that has succeeded: it gives the status, and leaves nothing to wait for. It makes no
    /// progress, and may always give `None`, after which the request is unchanged.
    #[inline(always)]
    pub fn take_message(&mut self) -> Option<Status> {
        let Origin::Named(source) = self.origin else { return None };
        let found = self.job.endpoint().channel.collect_success(self.op)?;
        self.op = DONE;
        Some(Status { source, tag: found.tag, bytes: found.len })
    }

    /// Cancels a receive that no message has matched, and returns whether it was in time. If so, `wait` gives
    /// [`ErrorKind::Cancelled`](crate::ErrorKind::Cancelled). It is an error to cancel any other operation.
    pub fn cancel(&self) -> Result<bool> {
        match self.origin {
            Origin::None => Err(Error::invalid("only a receive can be cancelled, not a send or a collective")),
            _ => Ok(self.job.endpoint().channel.cancel(self.op)),
        }
    }

    /// Asks for a send to be cancelled, and does nothing to any other operation. The send then no longer waits for a
    /// receive, only for the receiver to call nemra. `wait` gives [`ErrorKind::Cancelled`](crate::ErrorKind::Cancelled)
    /// if the message was taken back, which needs its data to be still here.
    pub fn cancel_send(&self) {
        self.job.endpoint().channel.recall(self.op);
    }

    /// Lets the operation run on, and calls `done` when it has finished, from within some call into nemra.
    ///
    /// `done` gets the length of a receive's message and the result. It must not call into nemra, and the rank ends if
    /// it panics. It is dropped uncalled if the job ends first.
    pub fn on_completion(self, done: impl FnOnce(usize, Result<()>) + 'static) {
        let Self { job, op, origin } = *std::mem::ManuallyDrop::new(self);
        let (mut endpoint, in_use) = (job.endpoint(), job.callers_memory.clone());
        endpoint.channel.then(op, |Completion { status, result }| {
            drop(in_use);
            without_unwinding("a completion's callback", || done(status.len, result.map_err(Error)));
        });
        endpoint.channel.flush();
        drop(endpoint);
        if let Origin::Member(place) = origin {
            take_group(job, place);
        }
    }

    /// Gives the operation up: a receive is cancelled if it can be, and `keep` lives until the operation has ended.
    #[cold]
    pub(crate) fn abandon(&mut self, keep: impl Any) {
        let op = std::mem::replace(&mut self.op, DONE);
        self.job.release(move |endpoint| _ = endpoint.channel.cancel(op));
        detach(self.job, op, self.origin, keep);
    }

    pub(crate) fn is_receive(&self) -> bool {
        !matches!(self.origin, Origin::None)
    }

    /// Whether it succeeded as it started, so that it has no outcome to wait for, and its memory is free.
    ///
    /// A caller that drops such a request in place of waiting must call [`Job::flush`](crate::Job::flush).
    #[inline(always)]
    pub fn succeeded_at_once(&self) -> bool {
        self.op == DONE
    }
}

/// It takes a request's parts, so that requests can live in registers.
#[cold]
#[inline(never)]
fn detach(job: &Inner, op: OpId, origin: Origin, keep: impl Any) {
    job.release(move |endpoint| {
        endpoint.channel.detach(op, keep);
        endpoint.channel.flush();
    });
    if let Origin::Member(place) = origin {
        take_group(job, place);
    }
}

#[cold]
#[inline(never)]
fn detach_from_callers_memory(job: &Inner, op: OpId, origin: Origin) {
    detach(job, op, origin, job.callers_memory.clone());
}

#[inline(never)]
fn wait_and_collect(job: &Inner, op: OpId, origin: Origin) -> (Status, Result<()>) {
    let (found, result) = job.complete(op);
    let source = match origin {
        _ if op == DONE => return (Status::default(), result),
        Origin::None => return (Status::default(), result),
        Origin::Named(rank) => rank,
        Origin::World => found.source.0,
        Origin::Member(place) => take_group(job, place).position(found.source).unwrap_or(0) as u32,
    };
    (Status { source, tag: found.tag, bytes: found.len }, result)
}

impl Drop for Request<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        if !self.succeeded_at_once() {
            detach_from_callers_memory(self.job, self.op, self.origin);
        }
    }
}

impl Pending for Request<'_> {}

impl sealed::Operation for Request<'_> {
    #[inline(always)]
    fn op(&self, job: sealed::Of<'_>) -> Option<OpId> {
        self.watch().op(job)
    }
}

/// A request's operation, for a wait that cannot borrow the request. From [`Request::watch`].
#[derive(Clone, Copy)]
pub struct Watch<'job> {
    job: &'job Inner,
    op: OpId,
}

impl Watch<'_> {
    /// Whether the operation has finished, with no progress made.
    pub fn is_finished(self) -> bool {
        self.job.endpoint().channel.is_over(self.op)
    }

    /// Waits until the operation has finished. The request's own `wait` then returns at once.
    pub fn wait(self) {
        self.job.await_end(self.op, move |channel| channel.interruption(self.op).is_some());
    }
}

impl Pending for Watch<'_> {}

impl sealed::Operation for Watch<'_> {
    #[inline(always)]
    fn op(&self, job: sealed::Of<'_>) -> Option<OpId> {
        assert!(std::ptr::eq(job.0, self.job), "the request belongs to another job");
        Some(self.op)
    }
}

impl std::fmt::Debug for Watch<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Watch").finish_non_exhaustive()
    }
}

impl std::fmt::Debug for Request<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Request").finish_non_exhaustive()
    }
}
