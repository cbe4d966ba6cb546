//! Puts and gets.

use bytemuck::Pod;
use nemra_base::{OpId, RawBuf};
use nemra_channel::DONE;

use super::Segment;
use crate::background::Started;
use crate::buffer::{Anchored, raw, raw_mut};
use crate::{Buffer, BufferError, BufferMut, Request, Result, raw};

impl<'job> Segment<'job> {
    /// Writes `data` at `offset` in a member's part, and returns once `data` may be reused.
    ///
    /// It has landed after a [`flush`](Self::flush). Until then, it may be overtaken by any later access.
    #[inline]
    pub fn put<T: Pod>(&self, rank: usize, offset: usize, data: &[T]) -> Result<()> {
        // SAFETY: this returns only once the operation has finished.
        let op = unsafe { self.start_put(rank, offset, raw(data), None) }?;
        self.request(op).wait().1
    }

    /// Like [`put`](Self::put). Once the data has landed, the member's `handler` gets `payload`.
    pub fn put_and_notify<T: Pod>(
        &self,
        rank: usize,
        offset: usize,
        data: &[T],
        handler: u8,
        payload: &[u8],
    ) -> Result<()> {
        // SAFETY: this returns only once the operation has finished.
        let op = unsafe { self.start_put(rank, offset, raw(data), Some((handler, payload))) }?;
        self.request(op).wait().1
    }

    /// Fills `into` from `offset` in a member's part.
    #[inline]
    pub fn get<T: Pod>(&self, rank: usize, offset: usize, into: &mut [T]) -> Result<()> {
        // SAFETY: this returns only once the operation has finished.
        self.finish(unsafe { self.start_get(rank, offset, raw_mut(into)) }?)
    }

    /// Starts a [`put`](Self::put) of `data`, which the request owns until it has finished.
    #[inline]
    pub fn iput<B: Buffer>(&self, rank: usize, offset: usize, data: B) -> Result<Request<'job, B>, BufferError<B>> {
        let data = Anchored::new(data);
        // SAFETY: the request keeps `data`, whose elements do not move, until the operation has finished.
        Request::own(unsafe { self.start_put(rank, offset, raw(&data), None) }.map(|op| self.left_running(op)), data)
    }

    /// Starts a [`get`](Self::get) into `into`, which the request owns until it has finished.
    #[inline]
    pub fn iget<B: BufferMut>(&self, rank: usize, offset: usize, into: B) -> Result<Request<'job, B>, BufferError<B>> {
        let mut into = Anchored::new(into);
        // SAFETY: as in `iput`.
        Request::own(unsafe { self.start_get(rank, offset, raw_mut(&mut into)) }.map(|op| self.left_running(op)), into)
    }

    /// The request of an access that the program may leave under way.
    #[inline(always)]
    pub(crate) fn left_running(&self, op: OpId) -> raw::Request<'job> {
        if op != DONE {
            self.job().endpoint().alarm.note(Started::Other);
        }
        self.request(op)
    }

    #[inline(always)]
    fn request(&self, op: OpId) -> raw::Request<'job> {
        raw::Request::new(self.job(), op)
    }

    /// # Safety
    /// `data` must stay readable and unchanged until the operation has finished.
    #[inline(always)]
    pub(crate) unsafe fn start_put(
        &self,
        rank: usize,
        offset: usize,
        data: RawBuf,
        then: Option<(u8, &[u8])>,
    ) -> Result<OpId> {
        let (segment, mut endpoint) = (&self.parts().data, self.job().endpoint());
        // SAFETY: the caller vouches for `data`.
        unsafe { endpoint.channel.put(segment, rank, offset, data, then) }.map_err(|cause| endpoint.error(cause))
    }

    /// # Safety
    /// `into` must stay writable and otherwise unused until the operation has finished.
    #[inline(always)]
    pub(crate) unsafe fn start_get(&self, rank: usize, offset: usize, into: RawBuf) -> Result<OpId> {
        let (segment, mut endpoint) = (&self.parts().data, self.job().endpoint());
        // SAFETY: the caller vouches for `into`.
        let op = unsafe { endpoint.channel.get(segment, rank, offset, into) }.map_err(|cause| endpoint.error(cause))?;
        endpoint.note_read(op);
        Ok(op)
    }
}
