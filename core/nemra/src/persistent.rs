//! Requests that are set up once, own their buffers, and are started many times.

use std::fmt;
use std::time::Duration;

use nemra_base::{OpId, RawBuf};
use nemra_channel::DONE;

use crate::buffer::Anchored;
use crate::registered::Pinned;
use crate::request::{Pending, sealed};
use crate::steps::Blocked;
use crate::{Buffer, BufferError, BufferMut, Group, Result, Status, raw};

/// An operation that can be started many times, and its buffer, which stays registered with an RDMA adapter.
///
/// It is *active* from a [`start`](Self::start) until the next [`wait`](Self::wait), and its buffer is open to the
/// program at all other times. Dropping an active one is like dropping a [`Request`](crate::Request).
///
/// ```
/// # let job = nemra::init()?;
/// # let (world, peer) = (job.world(), 0);
/// let mut send = world.send_init(peer, 1, vec![0u32; 4])?;
/// let mut recv = world.recv_init(peer, 1, vec![0u32; 4])?;
/// for step in 0..10 {
///     send.buffer_mut()?.fill(step);
///     recv.start()?;
///     send.start()?;
///     send.wait()?;
///     recv.wait()?;
///     assert_eq!(recv.buffer()?, [step; 4]);
/// }
/// # Ok::<(), nemra::Error>(())
/// ```
#[must_use]
pub struct Persistent<'job, B: 'static> {
    raw: raw::Persistent<'job>,
    /// Absent only while it is being handed back or dropped. It is pinned once for each of up to two buffers.
    buffer: Option<Pinned<Pinned<Anchored<B>>>>,
}

impl<'job> Group<'job> {
    /// Sets up a [`send`](Self::send) of `data`.
    pub fn send_init<B: Buffer>(&self, to: usize, tag: u32, data: B) -> Result<Persistent<'job, B>, BufferError<B>> {
        let mut data = Anchored::new(data);
        let memory = data.place();
        // SAFETY: the request keeps `data`, whose elements do not move, and shows it to nobody while active.
        unsafe { Persistent::own(raw::send_init(self, to, tag, memory.as_ptr(), memory.len()), data, memory) }
    }

    /// Sets up an [`ssend`](Self::ssend) of `data`.
    pub fn ssend_init<B: Buffer>(&self, to: usize, tag: u32, data: B) -> Result<Persistent<'job, B>, BufferError<B>> {
        let mut data = Anchored::new(data);
        let memory = data.place();
        // SAFETY: as in `send_init`.
        unsafe { Persistent::own(raw::ssend_init(self, to, tag, memory.as_ptr(), memory.len()), data, memory) }
    }

    /// Sets up a [`recv`](Self::recv) into `into`.
    pub fn recv_init<B: BufferMut>(
        &self,
        from: impl Into<Option<usize>>,
        tag: impl Into<Option<u32>>,
        into: B,
    ) -> Result<Persistent<'job, B>, BufferError<B>> {
        let mut into = Anchored::new(into);
        let (from, tag, memory) = (from.into(), tag.into(), into.place());
        // SAFETY: as in `send_init`.
        unsafe { Persistent::own(raw::recv_init(self, from, tag, memory.as_ptr(), memory.len()), into, memory) }
    }
}

impl<'job, B> Persistent<'job, B> {
    /// Gives `buffer` to the operation that was set up on it, or back to the caller if none was.
    ///
    /// # Safety
    /// `memory` must stay mapped for as long as `buffer` lives.
    pub(crate) unsafe fn own(
        made: Result<raw::Persistent<'job>>,
        buffer: Anchored<B>,
        memory: RawBuf,
    ) -> Result<Self, BufferError<B>> {
        // SAFETY: the caller vouches for `memory`.
        unsafe { Self::own_both(made, buffer, [memory, RawBuf::EMPTY]) }
    }

    /// # Safety
    /// As for `own`.
    pub(crate) unsafe fn own_both(
        made: Result<raw::Persistent<'job>>,
        buffer: Anchored<B>,
        [first, second]: [RawBuf; 2],
    ) -> Result<Self, BufferError<B>> {
        match made {
            Ok(raw) => {
                // SAFETY: the caller vouches for the memory.
                let buffer = unsafe { Pinned::new(raw.job, Pinned::new(raw.job, buffer, first), second) };
                Ok(Self { buffer: Some(buffer), raw })
            }
            Err(error) => Err(BufferError { error, buffer: buffer.into_inner() }),
        }
    }

    /// What keeps `wait` from returning at once.
    #[inline]
    pub(crate) fn blocked(&self) -> Blocked {
        self.raw.request().map_or(Blocked::Op(DONE), raw::Request::blocked)
    }

    #[inline]
    fn idle(&self) -> Result<&B> {
        self.raw.check_inactive().map(|()| &**self.buffer.as_ref().expect("it is there").get().get())
    }

    #[inline]
    fn idle_mut(&mut self) -> Result<&mut B> {
        self.raw.check_inactive().map(|()| &mut **self.buffer.as_mut().expect("it is there").get_mut().get_mut())
    }

    /// Starts the operation. It is an error if it is active.
    #[inline]
    pub fn start(&mut self) -> Result<()> {
        self.raw.start()
    }

    /// Whether it has been started and not yet waited for.
    pub fn is_active(&self) -> bool {
        self.raw.is_active()
    }

    /// Makes progress once, and returns whether `wait` would return at once.
    pub fn test(&self) -> bool {
        self.raw.test()
    }

    /// Waits until `wait` would return at once, and returns false if `timeout` passes first.
    pub fn wait_for(&self, timeout: Duration) -> bool {
        self.raw.wait_for(timeout)
    }

    /// Waits for the operation, after which it is not active. The status is empty unless it is a receive.
    #[inline]
    pub fn wait(&mut self) -> Result<Status> {
        let (status, result) = self.raw.wait();
        result.map(|()| status)
    }

    /// As [`Receive::cancel`](crate::Receive::cancel). It is an error to cancel any other active operation.
    pub fn cancel(&self) -> Result<bool> {
        self.raw.cancel()
    }

    /// Waits if it is active, and hands the buffer back.
    pub fn into_buffer(mut self) -> Result<B, BufferError<B>> {
        let result = self.wait();
        let buffer = self.buffer.take().expect("only this takes it").into_inner().into_inner().into_inner();
        match result {
            Ok(_) => Ok(buffer),
            Err(error) => Err(BufferError { error, buffer }),
        }
    }
}

impl<B: Buffer> Persistent<'_, B> {
    /// The elements. It is an error if the request is active.
    #[inline]
    pub fn buffer(&self) -> Result<&[B::Item]> {
        Ok(self.idle()?)
    }
}

impl<B: BufferMut> Persistent<'_, B> {
    /// The elements, to change. It is an error if the request is active.
    #[inline]
    pub fn buffer_mut(&mut self) -> Result<&mut [B::Item]> {
        Ok(self.idle_mut()?)
    }
}

impl<I: Buffer, O: BufferMut> Persistent<'_, (I, O)> {
    /// A collective's input and output. It is an error if the request is active.
    #[inline]
    #[expect(clippy::type_complexity, reason = "a pair of slices needs no name")]
    pub fn buffers(&self) -> Result<(&[I::Item], &[O::Item])> {
        self.idle().map(|(input, output)| (&**input, &**output))
    }
}

impl<I: BufferMut, O: BufferMut> Persistent<'_, (I, O)> {
    /// A collective's input and output, to change. It is an error if the request is active.
    #[inline]
    #[expect(clippy::type_complexity, reason = "a pair of slices needs no name")]
    pub fn buffers_mut(&mut self) -> Result<(&mut [I::Item], &mut [O::Item])> {
        self.idle_mut().map(|(input, output)| (&mut **input, &mut **output))
    }
}

impl<B> Drop for Persistent<'_, B> {
    fn drop(&mut self) {
        if let Some(request) = &mut self.raw.active {
            request.abandon(self.buffer.take());
        }
    }
}

impl<B> Pending for Persistent<'_, B> {}

impl<B> sealed::Operation for Persistent<'_, B> {
    #[inline]
    fn op(&self, job: sealed::Of<'_>) -> Option<OpId> {
        self.raw.op(job)
    }
}

impl<B> fmt::Debug for Persistent<'_, B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Persistent").field("active", &self.is_active()).finish_non_exhaustive()
    }
}
