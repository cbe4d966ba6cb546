//! Active messages: a number picks the handler that runs when the message arrives.

use bytemuck::Pod;
use nemra_base::{OpId, Rank, RawBuf};
use nemra_channel::{Replies, USER_HANDLERS};

use crate::background::Started;
use crate::buffer::{Anchored, raw};
use crate::fatal::without_unwinding;
use crate::group::no_such_rank;
use crate::{Buffer, BufferError, Error, Job, Request, Result, raw};

/// The highest number of a user's handler. The rest of the 256 are reserved for the library.
pub const MAX_HANDLER: u8 = *USER_HANDLERS.end();

/// An active message, as its handler gets it, and all that the handler may do with nemra.
pub struct ActiveMessage<'a> {
    source: Rank,
    size: usize,
    payload: &'a [u8],
    replies: Replies<'a>,
}

impl<'a> ActiveMessage<'a> {
    /// The sender's rank in the job.
    pub fn source(&self) -> usize {
        self.source.index()
    }

    /// The data. It has no particular alignment: read values with [`bytemuck::pod_read_unaligned`].
    pub fn payload(&self) -> &'a [u8] {
        self.payload
    }

    /// Sends an active message back. It is copied, and leaves when the handler has returned.
    ///
    /// A handler cannot wait for room, so this fails with [`Exhausted`](crate::ErrorKind::Exhausted) while the copies
    /// that have not left exceed the parameter `reply_bytes`.
    pub fn reply<T: Pod>(&mut self, handler: u8, payload: &[T]) -> Result<()> {
        self.send(self.source(), handler, payload)
    }

    /// Like [`reply`](Self::reply), to any rank.
    pub fn send<T: Pod>(&mut self, to: usize, handler: u8, payload: &[T]) -> Result<()> {
        self.replies.send(rank(to, self.size)?, handler, bytemuck::cast_slice(payload)).map_err(Error)
    }
}

#[inline]
fn rank(rank: usize, size: usize) -> Result<Rank> {
    if rank < size { Ok(Rank(rank as u32)) } else { Err(no_such_rank(rank, size)) }
}

impl Job {
    /// Makes `run` the handler with the number `handler`, from 0 to [`MAX_HANDLER`]. A second for a number is refused.
    ///
    /// Handlers run inside this rank's calls into nemra, for each sender in the order of sending. Messages that come
    /// before their handler are kept for it. A handler must not call into nemra except through its argument, and the
    /// rank ends if it panics.
    ///
    /// ```
    /// use std::{cell::Cell, rc::Rc};
    /// const PING: u8 = 0;
    /// const PONG: u8 = 1;
    ///
    /// let job = nemra::init()?;
    /// let answered = Rc::new(Cell::new(false));
    /// job.add_handler(PING, |message| drop(message.reply(PONG, message.payload())))?;
    /// job.add_handler(PONG, { let answered = answered.clone(); move |_| answered.set(true) })?;
    ///
    /// job.send_active((job.rank() + 1) % job.size(), PING, b"hello")?;
    /// job.wait_until(None, || answered.get())?;
    /// # Ok::<(), nemra::Error>(())
    /// ```
    pub fn add_handler(&self, handler: u8, mut run: impl FnMut(&mut ActiveMessage<'_>) + 'static) -> Result<()> {
        let size = self.size();
        let guarded = Box::new(move |replies: Replies<'_>, source, payload: &[u8]| {
            without_unwinding("a handler", || run(&mut ActiveMessage { source, size, payload, replies }));
        });
        self.inner.endpoint().channel.register(handler, guarded).map_err(Error)
    }

    /// Sends an active message of any length to the rank `to`, and returns once `payload` may be reused.
    #[inline]
    pub fn send_active<T: Pod>(&self, to: usize, handler: u8, payload: &[T]) -> Result<()> {
        // SAFETY: this returns only once the operation has finished.
        let op = unsafe { self.start_active(to, handler, raw(payload)) }?;
        raw::Request::new(&self.inner, op).wait().1
    }

    /// Starts an active message. The request finishes when `payload` has left, not when the handler has run.
    #[inline]
    pub fn isend_active<B: Buffer>(
        &self,
        to: usize,
        handler: u8,
        payload: B,
    ) -> Result<Request<'_, B>, BufferError<B>> {
        let payload = Anchored::new(payload);
        // SAFETY: the request keeps `payload`, whose elements do not move, until the operation has finished.
        let started = unsafe { self.start_active(to, handler, raw(&payload)) };
        let started = started.map(|op| self.inner.endpoint().started(op, Started::Send));
        Request::own(started.map(|op| raw::Request::new(&self.inner, op)), payload)
    }

    /// # Safety
    /// `payload` must stay readable and unchanged until the operation has finished.
    #[inline]
    unsafe fn start_active(&self, to: usize, handler: u8, payload: RawBuf) -> Result<OpId> {
        let to = rank(to, self.size())?;
        // SAFETY: the caller vouches for `payload`.
        unsafe { self.inner.endpoint().channel.send_active(to, handler, payload) }.map_err(Error)
    }
}

impl std::fmt::Debug for ActiveMessage<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("ActiveMessage")
            .field("source", &self.source())
            .field("len", &self.payload.len())
            .finish_non_exhaustive()
    }
}
