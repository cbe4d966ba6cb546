//! An operation that is set up once and started many times, with no buffer.

use std::time::Duration;

use nemra_base::{OpId, RawBuf};
use nemra_channel::{Key, Partitioned};
use nemra_collective::{Collective, Pace, Prepared};
use nemra_layout::Data;

use super::{Keep, Origin, Request};
use crate::background::Started;
use crate::endpoint::Endpoint;
use crate::job::Inner;
use crate::request::{Pending, sealed};
use crate::{Error, Group, Result, Status};

pub(super) enum Plan<'job> {
    Send(Key, RawBuf),
    SendData(Key, Data),
    SendSynchronous(Key, Data),
    Receive(Key, Data, Group<'job>, Option<usize>),
    Collective(Prepared),
    /// A receive has its source and tag.
    Partitioned(Partitioned, Option<Status>),
}

/// An operation that can be started many times. It is *active* from a `start` until the next `wait`.
#[must_use]
pub struct Persistent<'job> {
    pub(crate) job: &'job Inner,
    pub(super) plan: Plan<'job>,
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
    Ok(Persistent::new(
        group,
        Plan::SendSynchronous(group.send_key(to, tag)?, RawBuf::new(data.cast_mut(), len).into()),
    ))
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
        Plan::Receive(group.receive_key(from, tag)?, RawBuf::new(into, len).into(), group.clone(), from),
    ))
}

impl<'job> Persistent<'job> {
    pub(super) fn new(group: &Group<'job>, plan: Plan<'job>) -> Self {
        Self { job: group.job, plan, active: None }
    }

    /// # Safety
    /// As for [`collective_init`](super::collective_init).
    pub(crate) unsafe fn collective(group: &Group<'job>, collective: &Collective<'_>, keep: Keep) -> Result<Self> {
        let mut endpoint = group.job.endpoint();
        let team = group.roster.team(&mut endpoint)?;
        Ok(Self::new(group, Plan::Collective(endpoint.engine.prepare(team, collective, keep).map_err(Error)?)))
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
        let endpoint = &mut *self.job.endpoint();
        let Endpoint { channel, engine, .. } = endpoint;
        if let Plan::Send(key, _) | Plan::SendData(key, _) | Plan::SendSynchronous(key, _) = &self.plan
            && let Some(cause) = channel.context_failure(key.context())
        {
            return Err(Error(cause.clone()));
        }
        // SAFETY: whoever made the plan keeps the contract for each start.
        let (op, started, origin) = unsafe {
            match &self.plan {
                Plan::Send(key, data) => (channel.send(*key, *data), Started::Send, Origin::None),
                Plan::SendData(key, data) => (channel.send_data(*key, None, data), Started::Send, Origin::None),
                Plan::SendSynchronous(key, data) => {
                    (channel.send_synchronous(*key, data.clone()), Started::Send, Origin::None)
                }
                Plan::Receive(key, into, group, from) => {
                    let op = match into.as_contiguous() {
                        Some(memory) => channel.receive(*key, memory),
                        None => channel.receive_data(*key, into),
                    };
                    (op, Started::Other, Origin::of(group, *from))
                }
                Plan::Collective(prepared) => (engine.restart(channel, *prepared), Started::Other, Origin::None),
                Plan::Partitioned(side, _) => (channel.start_partitioned(*side), Started::Other, Origin::None),
            }
        };
        self.active = Some(Request::with_origin(self.job, endpoint.started(op, started), origin));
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
        if let Plan::Collective(_) = self.plan {
            let Endpoint { channel, engine, .. } = &mut *self.job.endpoint();
            engine.advance(channel, Pace::Direct);
        }
        let outcome = self.active.as_mut().map_or((Status::default(), Ok(())), Request::finish);
        match (self.active.take(), &self.plan) {
            (Some(_), &Plan::Partitioned(side, Some(status))) => {
                (Status { bytes: self.job.endpoint().channel.partitioned_len(side), ..status }, outcome.1)
            }
            _ => outcome,
        }
    }

    /// As [`Request::cancel`]; false if it is not active.
    pub fn cancel(&self) -> Result<bool> {
        self.active.as_ref().map_or(Ok(false), Request::cancel)
    }

    /// The request of the latest start, if it is active.
    pub fn request(&self) -> Option<&Request<'job>> {
        self.active.as_ref()
    }

    /// Frees it, and gives the request of the latest start if it is active.
    pub fn into_request(mut self) -> Option<Request<'job>> {
        self.active.take()
    }
}

impl Drop for Persistent<'_> {
    fn drop(&mut self) {
        match self.plan {
            Plan::Collective(prepared) => {
                self.job.release(move |Endpoint { channel, engine, .. }| engine.release(channel, prepared));
            }
            Plan::Partitioned(side, _) => self.job.release(move |endpoint| endpoint.channel.release_partitioned(side)),
            _ => {}
        }
    }
}

impl Pending for Persistent<'_> {}

impl sealed::Operation for Persistent<'_> {
    #[inline]
    fn op(&self, job: sealed::Of<'_>) -> Option<OpId> {
        self.active.as_ref()?.op(job)
    }
}

impl std::fmt::Debug for Persistent<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Persistent").field("active", &self.is_active()).finish_non_exhaustive()
    }
}
