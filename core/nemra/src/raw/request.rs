//! A handle to one operation, with no buffer.

use std::any::Any;
use std::rc::Rc;
use std::time::Duration;

use nemra_channel::DONE;
use nemra_netmod::{OpId, Rank};

use crate::endpoint::Endpoint;
use crate::group::Roster;
use crate::job::Inner;
use crate::request::{Pending, sealed};
use crate::{Error, Group, Result, Status};

/// How to give a message's sender as a rank of the receive's group.
#[derive(Clone)]
pub(crate) enum Origin {
    /// The operation is no receive.
    None,
    World,
    Named(u32),
    /// Only a wildcard holds a count on its group, whose members decide whether it can still be matched.
    Member(Rc<Roster>),
}

impl Origin {
    #[inline(always)]
    pub(crate) fn of(group: &Group<'_>, from: Option<usize>) -> Self {
        match from {
            Some(from) => Self::Named(from as u32),
            None if group.roster.is_world() => Self::World,
            None => Self::Member(group.roster.clone()),
        }
    }

    #[inline(always)]
    fn rank(&self, sender: Rank) -> u32 {
        match self {
            Self::None => 0,
            Self::World => sender.0,
            Self::Named(rank) => *rank,
            Self::Member(roster) => roster.position(sender).unwrap_or(0) as u32,
        }
    }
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
    pub(crate) fn receive(job: &'job Inner, op: OpId, origin: Origin) -> Self {
        Self { job, op, origin }
    }

    /// Makes progress once, and returns whether the operation has finished.
    pub fn test(&self) -> bool {
        let mut endpoint = self.job.endpoint();
        endpoint.poll();
        endpoint.channel.is_finished(self.op)
    }

    /// Whether the operation has finished, with no progress made.
    #[inline]
    pub fn is_finished(&self) -> bool {
        self.job.endpoint().channel.is_finished(self.op)
    }

    /// Waits for the operation, and returns false if `timeout` passes first.
    pub fn wait_for(&self, timeout: Duration) -> bool {
        self.job.endpoint().wait_for(self.op, Some(timeout))
    }

    /// Waits for the operation. The status is a receive's, also if its message was truncated, and otherwise empty.
    #[inline(always)]
    pub fn wait(mut self) -> (Status, Result<()>) {
        self.finish()
    }

    #[inline(always)]
    pub(crate) fn finish(&mut self) -> (Status, Result<()>) {
        let mut endpoint = self.job.endpoint();
        if !endpoint.channel.is_finished(self.op) || endpoint.channel.is_unflushed() {
            wait_out_of_line(&mut endpoint, self.op);
        }
        let done = endpoint.channel.collect(std::mem::replace(&mut self.op, DONE));
        let status = match self.origin {
            Origin::None => Status::default(),
            _ => Status { source: self.origin.rank(done.status.source), tag: done.status.tag, bytes: done.status.len },
        };
        (status, done.result.map_err(|cause| endpoint.error(cause)))
    }

    /// Cancels a receive that no message has matched, and returns whether it was in time. If so, `wait` gives
    /// [`ErrorKind::Cancelled`](crate::ErrorKind::Cancelled). It is an error to cancel any other operation.
    pub fn cancel(&self) -> Result<bool> {
        match self.origin {
            Origin::None => Err(Error::invalid("only a receive can be cancelled, not a send or a collective")),
            _ => Ok(self.job.endpoint().channel.cancel(self.op)),
        }
    }

    /// Gives the operation up: a receive is cancelled if it can be, and `keep` lives until the operation has ended.
    #[cold]
    pub(crate) fn abandon(&mut self, keep: Box<dyn Any>) {
        if let Some(mut endpoint) = self.job.try_endpoint() {
            endpoint.channel.cancel(self.op);
        }
        self.detach(keep);
    }

    #[cold]
    fn detach(&mut self, keep: Box<dyn Any>) {
        let op = std::mem::replace(&mut self.op, DONE);
        match self.job.try_endpoint() {
            Some(mut endpoint) => {
                endpoint.channel.detach(op, keep);
                endpoint.channel.flush();
            }
            // Dropped by a handler. The operation cannot be reached from there, so its memory must never be freed.
            None => std::mem::forget(keep),
        }
    }

    pub(crate) fn is_receive(&self) -> bool {
        !matches!(self.origin, Origin::None)
    }

    /// Whether it succeeded as it started, so that it has no outcome to wait for. Any later wait flushes it.
    #[inline(always)]
    pub fn is_done(&self) -> bool {
        self.op == DONE
    }
}

#[inline(never)]
fn wait_out_of_line(endpoint: &mut Endpoint, op: OpId) {
    endpoint.wait_for(op, None);
}

impl Drop for Request<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        if !self.is_done() {
            self.detach(Box::new(()));
        }
    }
}

impl Pending for Request<'_> {}

impl sealed::Operation for Request<'_> {
    #[inline(always)]
    fn op(&self, job: sealed::Of<'_>) -> Option<OpId> {
        assert!(std::ptr::eq(job.0, self.job), "the request belongs to another job");
        Some(self.op)
    }
}
