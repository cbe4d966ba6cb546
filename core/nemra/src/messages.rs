//! Tagged sends and receives.

use std::time::Duration;

use bytemuck::Pod;
use nemra_base::{RawBuf, limits};
use nemra_channel::{DONE, Key};

use crate::buffer::{Anchored, raw, raw_mut};
use crate::endpoint::{Channel, Endpoint};
use crate::growing::whole_elements;
use crate::hang::Awaited;
use crate::job::Inner;
use crate::plain::fill_checked;
use crate::wait::Phase;
use crate::{Buffer, BufferError, BufferMut, Error, ErrorKind, Group, Plain, Receive, Request, Result, raw};

/// The highest tag of a message. Those above are reserved for the library.
pub const MAX_TAG: u32 = i32::MAX as u32;
/// As the source of a receive, matches every member of the group.
pub const ANY_SOURCE: Option<usize> = None;
/// As the tag of a receive, matches every tag.
pub const ANY_TAG: Option<u32> = None;

/// What a receive got, or what a probe found.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Status {
    pub(crate) source: u32,
    pub(crate) tag: u32,
    pub(crate) bytes: usize,
}

impl Status {
    /// The sender's rank in the group.
    pub fn source(&self) -> usize {
        self.source as usize
    }

    /// The message's tag.
    pub fn tag(&self) -> u32 {
        self.tag
    }

    /// The message's length in bytes.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// How many whole elements of type `T` the message holds.
    pub fn count<T>(&self) -> usize {
        self.bytes.checked_div(size_of::<T>()).unwrap_or(0)
    }
}

impl<'job> Group<'job> {
    /// Sends `data` to the member `to`, and returns once `data` may be reused.
    ///
    /// A short message is buffered. A long one to another rank waits for its receive, so two ranks that both send
    /// before they receive need [`send_recv`](Self::send_recv) or [`isend`](Self::isend). Messages from one rank to
    /// another match in the order in which they were sent.
    #[inline]
    pub fn send<T: Plain>(&self, to: usize, tag: u32, data: &[T]) -> Result<()> {
        // SAFETY: a slice is readable.
        unsafe { self.send_bytes(to, tag, raw(data)) }
    }

    /// Like [`send`](Self::send), but returns only once a receive has matched the message.
    ///
    /// To this rank itself, it is an error unless that receive has been started.
    pub fn ssend<T: Plain>(&self, to: usize, tag: u32, data: &[T]) -> Result<()> {
        // SAFETY: a slice is readable.
        unsafe { raw::ssend(self, to, tag, data.as_ptr().cast(), size_of_val(data)) }
    }

    /// Receives the oldest message from `from` with `tag`, which may be [`ANY_SOURCE`] and [`ANY_TAG`].
    ///
    /// The message may be shorter than `into`. A longer one fills it, is used up, and is an error.
    #[inline]
    pub fn recv<T: Plain>(
        &self,
        from: impl Into<Option<usize>>,
        tag: impl Into<Option<u32>>,
        into: &mut [T],
    ) -> Result<Status> {
        fill_checked(
            into,
            #[inline(always)]
            |into| {
                // SAFETY: `fill_checked` gives writable memory.
                let (status, result) = unsafe { self.recv_bytes(from.into(), tag.into(), into) };
                result.map(|()| status)
            },
        )
    }

    /// Receives a message of any length into a new vector.
    pub fn recv_vec<T: Pod>(
        &self,
        from: impl Into<Option<usize>>,
        tag: impl Into<Option<u32>>,
    ) -> Result<(Vec<T>, Status)> {
        let found = self.probe(from, tag)?;
        let mut into =
            whole_elements::<T>(found.bytes).and_then(|count| limits::zeroed(count, "for a message")).map_err(Error)?;
        self.recv(found.source(), found.tag, &mut into).map(|status| (into, status))
    }

    /// Does a [`send`](Self::send) and a [`recv`](Self::recv) at once, as neighbours in a ring or a grid do.
    pub fn send_recv<T: Plain, U: Plain>(
        &self,
        to: usize,
        send_tag: u32,
        data: &[T],
        from: impl Into<Option<usize>>,
        recv_tag: impl Into<Option<u32>>,
        into: &mut [U],
    ) -> Result<Status> {
        let (from, recv_tag) = (from.into(), recv_tag.into());
        self.receive_key(from, recv_tag)?;
        // SAFETY: both slices stay borrowed until both operations have finished.
        let sent = unsafe { raw::isend(self, to, send_tag, data.as_ptr().cast(), size_of_val(data)) }?;
        let received = self.recv(from, recv_tag, into);
        sent.wait().1.and(received)
    }

    /// Starts to send `data`, which the request owns until it has finished.
    #[inline]
    pub fn isend<B: Buffer>(&self, to: usize, tag: u32, data: B) -> Result<Request<'job, B>, BufferError<B>> {
        let data = Anchored::new(data);
        // SAFETY: the request keeps `data`, whose elements do not move, until the operation has finished.
        Request::own(unsafe { raw::isend(self, to, tag, data.as_ptr().cast(), size_of_val(&**data)) }, data)
    }

    /// Like [`isend`](Self::isend), but it finishes only once a receive has matched the message.
    pub fn issend<B: Buffer>(&self, to: usize, tag: u32, data: B) -> Result<Request<'job, B>, BufferError<B>> {
        let data = Anchored::new(data);
        // SAFETY: as in `isend`.
        Request::own(unsafe { raw::issend(self, to, tag, data.as_ptr().cast(), size_of_val(&**data)) }, data)
    }

    /// Starts to receive into `into`, which the request owns until it has finished.
    #[inline]
    pub fn irecv<B: BufferMut>(
        &self,
        from: impl Into<Option<usize>>,
        tag: impl Into<Option<u32>>,
        into: B,
    ) -> Result<Receive<'job, B>, BufferError<B>> {
        let mut into = Anchored::new(into);
        let memory = raw_mut(&mut into);
        // SAFETY: as in `isend`.
        let started = unsafe { raw::irecv(self, from.into(), tag.into(), memory.as_ptr(), memory.len()) };
        Request::own(started, into).map(Receive)
    }

    /// Waits for a message that [`recv`](Self::recv) would take, and describes it without taking it.
    pub fn probe(&self, from: impl Into<Option<usize>>, tag: impl Into<Option<u32>>) -> Result<Status> {
        self.find(from.into(), tag.into(), None).map(|found| found.expect("the wait has no time-out"))
    }

    /// Like [`probe`](Self::probe), but gives up after `timeout`. With zero, it only makes progress once.
    pub fn try_probe(
        &self,
        from: impl Into<Option<usize>>,
        tag: impl Into<Option<u32>>,
        timeout: Duration,
    ) -> Result<Option<Status>> {
        self.find(from.into(), tag.into(), Some(timeout))
    }

    fn find(&self, from: Option<usize>, tag: Option<u32>, timeout: Option<Duration>) -> Result<Option<Status>> {
        let found = self.look_for(self.receive_key(from, tag)?, timeout, Channel::probe)?;
        Ok(found.map(|found| self.status(found)))
    }

    /// Waits until `probe` finds a message that `key` accepts.
    pub(crate) fn look_for<R>(
        &self,
        key: Key,
        timeout: Option<Duration>,
        probe: impl Fn(&mut Channel, Key) -> nemra_base::Result<Option<R>>,
    ) -> Result<Option<R>> {
        let check = |endpoint: &mut Endpoint, phase| {
            let channel = &mut endpoint.channel;
            let found =
                if phase == Phase::Stuck { channel.check_senders(key).map(|()| None) } else { probe(channel, key) };
            found.map_err(|cause| endpoint.error(cause)).transpose()
        };
        self.job.awaiting(Awaited::Probe(key), || self.job.wait(timeout, check)).transpose()
    }

    #[inline]
    pub(crate) fn status(&self, found: nemra_channel::Status) -> Status {
        Status { source: self.roster.position(found.source).unwrap_or(0) as u32, tag: found.tag, bytes: found.len }
    }

    #[inline(always)]
    pub(crate) fn send_key(&self, to: usize, tag: u32) -> Result<Key> {
        Ok(Key::new(self.roster.context, self.peer(to)?, checked(tag)?))
    }

    #[inline(always)]
    pub(crate) fn receive_key(&self, from: Option<usize>, tag: Option<u32>) -> Result<Key> {
        let source = from.map_or(Ok(Key::ANY_SOURCE), |from| self.peer(from))?;
        Ok(Key::new(self.roster.context, source, tag.map_or(Ok(Key::ANY_TAG), checked)?))
    }

    /// # Safety
    /// `data` must be readable.
    #[inline(always)]
    pub(crate) unsafe fn send_bytes(&self, to: usize, tag: u32, data: RawBuf) -> Result<()> {
        let key = self.send_key(to, tag)?;
        let mut endpoint = self.job.endpoint();
        // SAFETY: the caller vouches for `data`.
        let data = unsafe { data.as_slice() };
        if !endpoint.channel.is_unflushed() && endpoint.channel.send_locally(key, data) {
            return Ok(());
        }
        drop(endpoint);
        self.job.send_and_wait(key, data)
    }

    /// # Safety
    /// `into` must be writable.
    #[inline(always)]
    pub(crate) unsafe fn recv_bytes(
        &self,
        from: Option<usize>,
        tag: Option<u32>,
        into: RawBuf,
    ) -> (Status, Result<()>) {
        let key = match self.receive_key(from, tag) {
            Ok(key) => key,
            Err(error) => return (Status::default(), Err(error)),
        };
        if let Some(from) = from {
            let taken = self.job.endpoint().channel.receive_with(
                key,
                #[inline(always)]
                |tag, body, copier| {
                    // SAFETY: the caller vouches for `into`.
                    (body.len() <= into.len()).then(|| unsafe { copier.fill(into, body) })?;
                    Some(Status { source: from as u32, tag, bytes: body.len() })
                },
            );
            if let Some(status) = taken {
                return (status, Ok(()));
            }
        }
        // SAFETY: the caller vouches for `into`.
        unsafe { self.post_and_wait(key, into) }
    }

    /// # Safety
    /// `into` must be writable.
    #[inline(never)]
    unsafe fn post_and_wait(&self, key: Key, into: RawBuf) -> (Status, Result<()>) {
        // SAFETY: this returns only once the operation has finished.
        let op = unsafe { self.job.endpoint().channel.receive(key, into) };
        let (status, result) = self.job.complete(op);
        (self.status(status), result)
    }
}

impl Inner {
    /// A blocking send, by any route.
    #[inline(never)]
    fn send_and_wait(&self, key: Key, data: &[u8]) -> Result<()> {
        let mut endpoint = self.endpoint();
        let channel = &mut endpoint.channel;
        let op = match channel.send_now(key, data) {
            Some(DONE) => {
                endpoint.flush();
                return Ok(());
            }
            Some(op) => op,
            // The receive may come only after this call, so waiting for it could never end.
            None if key.peer == channel.rank() => return send_copy(channel, key, data),
            // SAFETY: this returns only once the operation has finished.
            None => unsafe { channel.send(key, RawBuf::of(data)) },
        };
        drop(endpoint);
        self.finish(op)
    }
}

#[cold]
fn send_copy(channel: &mut Channel, key: Key, data: &[u8]) -> Result<()> {
    let mut copy = Vec::new();
    limits::reserve(&mut copy, data.len(), "for a message to this rank itself").map_err(Error)?;
    copy.extend_from_slice(data);
    // SAFETY: the channel keeps `copy` until the operation has finished.
    let op = unsafe { channel.send(key, RawBuf::of(&copy)) };
    channel.detach(op, copy);
    Ok(())
}

#[inline(always)]
fn checked(tag: u32) -> Result<u32> {
    if tag <= MAX_TAG { Ok(tag) } else { Err(reserved(tag)) }
}

#[cold]
fn reserved(tag: u32) -> Error {
    Error::new(ErrorKind::InvalidTag, format!("tag {tag} is reserved for the library; use 0 to {MAX_TAG}"))
}
