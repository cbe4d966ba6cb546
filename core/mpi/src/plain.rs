//! The short path of the four common sends and receives.

use nemra::raw;

use crate::abi::*;
use crate::comm::{COMMS, Comm};
use crate::datatype::data::Data;
use crate::error::Result;
use crate::export::Arg;
use crate::request::{self, Outcome, Request};

/// A message with valid arguments, a named peer and tag, and a buffer of a predefined datatype without gaps.
pub(crate) struct Plain<'call> {
    start: *mut u8,
    len: usize,
    peer: usize,
    tag: u32,
    comm: &'call Comm,
}

impl<'call> Plain<'call> {
    #[inline(always)]
    pub(crate) fn of(
        buf: Arg<*mut void>,
        count: Arg<int>,
        datatype: Arg<MPI_Datatype>,
        peer: Arg<int>,
        tag: Arg<int>,
        comm: &'call Arg<MPI_Comm>,
    ) -> Option<Self> {
        let (comm, len) = (COMMS.try_lend(comm)?, Data::plain(buf, count, datatype)?);
        // Settled here, where it is a rare branch, so that nemra's own check for null folds away.
        let start = if buf.raw() as isize > 0 { buf.raw().cast() } else { std::ptr::dangling_mut() };
        let (peer, tag) = (peer.raw() as usize, tag.raw().try_into().ok()?);
        (peer < comm.group.size()).then_some(Self { start, len, peer, tag, comm })
    }

    #[inline(always)]
    pub(crate) fn send(self) -> Result<()> {
        // SAFETY: by the contract, the buffer is readable.
        Ok(unsafe { raw::send(&self.comm.group, self.peer, self.tag, self.start, self.len) }?)
    }

    #[inline(always)]
    pub(crate) fn isend(self) -> Result<MPI_Request> {
        // SAFETY: by the contract, the buffer stays readable until the request has finished.
        let started = unsafe { raw::isend(&self.comm.group, self.peer, self.tag, self.start, self.len) }?;
        Ok(request::silent(self.comm, started))
    }

    #[inline(always)]
    pub(crate) fn recv(self) -> Outcome {
        // SAFETY: by the contract, the buffer is writable.
        request::received(unsafe { raw::recv(&self.comm.group, Some(self.peer), Some(self.tag), self.start, self.len) })
    }

    #[inline(always)]
    pub(crate) fn irecv(self) -> Result<MPI_Request> {
        // SAFETY: by the contract, the buffer stays writable until the request has finished.
        let started = unsafe { raw::irecv(&self.comm.group, Some(self.peer), Some(self.tag), self.start, self.len) }?;
        Ok(Request::receive(self.comm, started).register())
    }
}
