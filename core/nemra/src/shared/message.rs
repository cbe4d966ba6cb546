//! Matched probes, which give a thread a message that no other can take.

use std::fmt;
use std::time::Duration;

use bytemuck::Pod;

use super::bound::{Bound, Inside};
use super::{Group, Receive, Request, Task};
use crate::buffer::{Anchored, raw_mut};
use crate::growing::whole_elements;
use crate::steps::Blocked;
use crate::{BufferMut, Error, Result, Status, raw};

/// A message that has been matched and not yet received. Dropping it discards the message.
#[must_use = "the message is lost unless it is received"]
pub struct Message {
    bound: Bound<(raw::Message<'static>, Inside)>,
    status: Status,
}

impl Group {
    /// Waits for a message that [`recv`](Self::recv) would take, and keeps it from all other receives.
    pub fn mprobe(&self, from: impl Into<Option<usize>>, tag: impl Into<Option<u32>>) -> Result<Message> {
        self.find(from.into(), tag.into(), None).map(|found| found.expect("the wait has no time-out"))
    }

    /// Like [`mprobe`](Self::mprobe), but gives up after `timeout`. With zero, it only makes progress once.
    pub fn try_mprobe(
        &self,
        from: impl Into<Option<usize>>,
        tag: impl Into<Option<u32>>,
        timeout: Duration,
    ) -> Result<Option<Message>> {
        self.find(from.into(), tag.into(), Some(timeout))
    }

    /// [`mprobe`](Self::mprobe) as a future. It matches only in the poll that finishes it, so dropping it loses nothing.
    ///
    /// Each call into the job looks at all of these that wait. For thousands, use [`irecv_vec`](Self::irecv_vec).
    pub fn improbe(&self, from: impl Into<Option<usize>>, tag: impl Into<Option<u32>>) -> Task<Message> {
        let (from, tag) = (from.into(), tag.into());
        self.bound.with(|group, inside| {
            let group = group.clone();
            inside.drive(async move {
                let key = group.receive_key(from, tag)?;
                loop {
                    match raw::Message::take(&group, key)? {
                        Some(message) => return Ok(Message::new(inside, message)),
                        None => group.job.until(Blocked::Probe(key)).await,
                    }
                }
            })
        })
    }

    fn find(&self, from: Option<usize>, tag: Option<u32>, timeout: Option<Duration>) -> Result<Option<Message>> {
        self.bound.with(|group, inside| Ok(raw::mprobe(group, from, tag, timeout)?.map(|it| Message::new(inside, it))))
    }
}

impl Message {
    fn new(inside: Inside, message: raw::Message<'static>) -> Self {
        Self { status: message.status(), bound: inside.bind((message, inside)) }
    }

    /// Its sender, tag and length.
    pub fn status(&self) -> Status {
        self.status
    }

    /// Receives it, as [`Group::recv`] would.
    pub fn recv<T: Pod>(self, into: &mut [T]) -> Result<Status> {
        let into = raw_mut(into);
        // SAFETY: the slice stays borrowed until the operation has finished.
        let (status, result) = self.bound.consume(|(message, _)| unsafe { message.irecv(&into.into()) }.wait());
        result.map(|()| status)
    }

    /// Receives it into a new vector.
    pub fn recv_vec<T: Pod>(self) -> Result<Vec<T>> {
        let mut into = raw::zeroed(whole_elements::<T>(self.status.bytes()).map_err(Error)?)?;
        self.recv(&mut into).map(|_| into)
    }

    /// Starts to receive it, as [`Group::irecv`] would.
    pub fn irecv<B: BufferMut + Send>(self, into: B) -> Receive<B> {
        let mut into = Anchored::new(into);
        let memory = raw_mut(&mut into);
        self.bound.consume(|(message, inside)| {
            // SAFETY: the request keeps `into`, whose elements do not move, until the operation has finished.
            let started = unsafe { message.irecv(&memory.into()) };
            Receive(Request::new(inside, crate::Request::started(started, into)))
        })
    }
}

impl fmt::Debug for Message {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Message").field("status", &self.status).finish_non_exhaustive()
    }
}
