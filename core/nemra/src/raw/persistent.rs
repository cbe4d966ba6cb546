//! An operation that is set up once and started many times, with no buffer.

use std::time::Duration;

use nemra_channel::Key;
use nemra_netmod::{OpId, RawBuf};

use super::{Origin, Request};
use crate::job::Inner;
use crate::request::{Pending, sealed};
use crate::{Error, Group, Result, Status};

enum Plan {
    Send(Key, RawBuf),
    SendSynchronous(Key, RawBuf),
    Receive(Key, RawBuf, Origin),
}

/// An operation that can be started many times. It is *active* from a `start` until the next `wait`.
#[must_use]
pub struct Persistent<'job> {
    pub(crate) job: &'job Inner,
    plan: Plan,
    pub(crate) active: Option<Request<'job>>,
}

/// [`Group::send_init`] of `len` bytes.
///
/// # Safety
/// [The contract](super#the-contract) holds for each start.
pub unsafe fn send_init<'job>(
    group: &Group<'job>,
    to: usize,
    tag: u32,
    data: *const u8,
    len: usize,
) -> Result<Persistent<'job>> {
    Ok(Persistent::new(group, Plan::Send(group.send_key(to, tag)?, RawBuf::new(data.cast_mut(), len))))
}

/// [`Group::ssend_init`] of `len` bytes.
///
/// # Safety
/// [The contract](super#the-contract) holds for each start.
pub unsafe fn ssend_init<'job>(
    group: &Group<'job>,
    to: usize,
    tag: u32,
    data: *const u8,
    len: usize,
) -> Result<Persistent<'job>> {
    Ok(Persistent::new(group, Plan::SendSynchronous(group.send_key(to, tag)?, RawBuf::new(data.cast_mut(), len))))
}

/// [`Group::recv_init`] of up to `len` bytes.
///
/// # Safety
/// [The contract](super#the-contract) holds for each start.
pub unsafe fn recv_init<'job>(
    group: &Group<'job>,
    from: Option<usize>,
    tag: Option<u32>,
    into: *mut u8,
    len: usize,
) -> Result<Persistent<'job>> {
    Ok(Persistent::new(
        group,
        Plan::Receive(group.receive_key(from, tag)?, RawBuf::new(into, len), Origin::of(group, from)),
    ))
}

impl<'job> Persistent<'job> {
    fn new(group: &Group<'job>, plan: Plan) -> Self {
        Self { job: group.job, plan, active: None }
    }

    /// Whether it has been started and not yet waited for.
    #[inline]
    pub fn is_active(&self) -> bool {
        self.active.is_some()
    }

    #[inline]
    pub(crate) fn check_inactive(&self) -> Result<()> {
        if self.is_active() {
            Err(Error::invalid("the persistent request is active; wait for it first"))
        } else {
            Ok(())
        }
    }

    /// Starts the operation. It is an error if it is active.
    #[inline]
    pub fn start(&mut self) -> Result<()> {
        self.check_inactive()?;
        let channel = &mut self.job.endpoint().channel;
        // SAFETY: whoever made the plan keeps the contract for each start.
        self.active = Some(unsafe {
            match &self.plan {
                Plan::Send(key, data) => Request::new(self.job, channel.send(*key, *data)),
                Plan::SendSynchronous(key, data) => Request::new(self.job, channel.send_synchronous(*key, *data)),
                Plan::Receive(key, into, origin) => {
                    Request::receive(self.job, channel.receive(*key, *into), origin.clone())
                }
            }
        });
        Ok(())
    }

    /// As [`Request::test`]; true if it is not active.
    pub fn test(&self) -> bool {
        self.active.as_ref().is_none_or(Request::test)
    }

    /// As [`Request::is_finished`]; true if it is not active.
    pub fn is_finished(&self) -> bool {
        self.active.as_ref().is_none_or(Request::is_finished)
    }

    /// As [`Request::wait_for`]; true if it is not active.
    pub fn wait_for(&self, timeout: Duration) -> bool {
        self.active.as_ref().is_none_or(|request| request.wait_for(timeout))
    }

    /// As [`Request::wait`], after which it is not active. If it was not, it returns at once.
    #[inline]
    pub fn wait(&mut self) -> (Status, Result<()>) {
        let outcome = self.active.as_mut().map_or((Status::default(), Ok(())), Request::finish);
        self.active = None;
        outcome
    }

    /// As [`Request::cancel`]; false if it is not active.
    pub fn cancel(&self) -> Result<bool> {
        self.active.as_ref().map_or(Ok(false), Request::cancel)
    }
}

impl Pending for Persistent<'_> {}

impl sealed::Operation for Persistent<'_> {
    #[inline]
    fn op(&self, job: sealed::Of<'_>) -> Option<OpId> {
        self.active.as_ref()?.op(job)
    }
}
