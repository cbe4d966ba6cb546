//! The short paths of the common sends, receives, puts and gets. Each returns `None`, having done nothing, unless its
//! arguments are valid and its data has no gaps. A binding then calls the general method, which also finds the errors.

use nemra::raw;

use crate::argument::{Arg, Buffer, Int, Out, Peer, Tag};
use crate::comm::Comm;
use crate::data::Region;
use crate::error::{Error, Result};
use crate::handle::{CommHandle, RequestHandle, TypeHandle, WindowHandle};
use crate::library::Library;
use crate::request::{self, Request};
use crate::status::Statuses;
use crate::window::{Call, Target, Verb};

/// A message with valid arguments, a named peer and tag, and a buffer of a predefined datatype without gaps.
struct Plain<'call> {
    start: *mut u8,
    len: usize,
    peer: usize,
    tag: u32,
    comm: &'call Comm,
}

impl<'call> Plain<'call> {
    #[inline(always)]
    fn of(
        library: &Library,
        region: Region,
        peer: Arg<Peer>,
        tag: Arg<Tag>,
        comm: &'call Arg<CommHandle>,
    ) -> Option<Self> {
        let (Peer::Rank(peer), Tag::Given(tag)) = (peer.value(), tag.value()) else { return None };
        let (comm, len, start) = (library.comms.try_borrow(comm)?, region.plain_len()?, region.buffer.start());
        // Settled here, where it is a rare branch, so that nemra's own check for null folds away.
        let start = if start as isize > 0 { start } else { std::ptr::dangling_mut() };
        let (peer, tag) = (peer as usize, tag.try_into().ok()?);
        raw::reaches(&comm.group, peer).then_some(Self { start, len, peer, tag, comm })
    }
}

impl Library {
    #[inline(always)]
    pub fn send_plain(
        &self,
        buf: Arg<Buffer>,
        count: Int,
        datatype: Arg<TypeHandle>,
        dest: Arg<Peer>,
        tag: Arg<Tag>,
        comm: Arg<CommHandle>,
    ) -> Option<Result<()>> {
        let it = Plain::of(self, Region::new(buf, count, datatype), dest, tag, &comm)?;
        // SAFETY: by the contract, the buffer is readable.
        Some(unsafe { raw::send(&it.comm.group, it.peer, it.tag, it.start, it.len) }.map_err(Error::from))
    }

    #[inline(always)]
    pub fn isend_plain(
        &self,
        buf: Arg<Buffer>,
        count: Int,
        datatype: Arg<TypeHandle>,
        dest: Arg<Peer>,
        tag: Arg<Tag>,
        comm: Arg<CommHandle>,
        request: Out<RequestHandle>,
    ) -> Option<Result<()>> {
        let it = Plain::of(self, Region::new(buf, count, datatype), dest, tag, &comm)?;
        Some(request.set_with(
            #[inline(always)]
            || {
                // SAFETY: by the contract, the buffer stays readable until the request has finished.
                let started = unsafe { raw::isend(&it.comm.group, it.peer, it.tag, it.start, it.len) }?;
                Ok(self.requests.insert_silent(it.comm, started))
            },
        ))
    }

    #[inline(always)]
    pub fn recv_plain(
        &self,
        buf: Arg<Buffer>,
        count: Int,
        datatype: Arg<TypeHandle>,
        source: Arg<Peer>,
        tag: Arg<Tag>,
        comm: Arg<CommHandle>,
        status: Statuses,
    ) -> Option<Result<()>> {
        let it = Plain::of(self, Region::new(buf, count, datatype), source, tag, &comm)?;
        // SAFETY: by the contract, the buffer is writable.
        let received = unsafe { raw::recv(&it.comm.group, Some(it.peer), Some(it.tag), it.start, it.len) };
        let (found, result) = request::received(received);
        status.report(found);
        Some(result)
    }

    #[inline(always)]
    pub fn irecv_plain(
        &self,
        buf: Arg<Buffer>,
        count: Int,
        datatype: Arg<TypeHandle>,
        source: Arg<Peer>,
        tag: Arg<Tag>,
        comm: Arg<CommHandle>,
        request: Out<RequestHandle>,
    ) -> Option<Result<()>> {
        let it = Plain::of(self, Region::new(buf, count, datatype), source, tag, &comm)?;
        Some(request.set_with(
            #[inline(always)]
            || {
                // SAFETY: by the contract, the buffer stays writable until the request has finished.
                let started = unsafe { raw::irecv(&it.comm.group, Some(it.peer), Some(it.tag), it.start, it.len) }?;
                Ok(self.requests.insert(Request::receive(it.comm, started)))
            },
        ))
    }

    #[inline(always)]
    pub fn put_plain(
        &self,
        origin_addr: Arg<Buffer>,
        origin_count: Int,
        origin_datatype: Arg<TypeHandle>,
        rank: Arg<Peer>,
        disp: Int,
        count: Int,
        datatype: Arg<TypeHandle>,
        win: Arg<WindowHandle>,
    ) -> Option<Result<()>> {
        let input = Some(Region::new(origin_addr, origin_count, origin_datatype));
        self.access_plain(
            win,
            Call { verb: Verb::Put, input, output: None, target: Target { rank, disp, count, datatype } },
        )
    }

    #[inline(always)]
    pub fn get_plain(
        &self,
        origin_addr: Arg<Buffer>,
        origin_count: Int,
        origin_datatype: Arg<TypeHandle>,
        rank: Arg<Peer>,
        disp: Int,
        count: Int,
        datatype: Arg<TypeHandle>,
        win: Arg<WindowHandle>,
    ) -> Option<Result<()>> {
        let output = Some(Region::new(origin_addr, origin_count, origin_datatype));
        self.access_plain(
            win,
            Call { verb: Verb::Get, input: None, output, target: Target { rank, disp, count, datatype } },
        )
    }

    #[inline(always)]
    fn access_plain(&self, win: Arg<WindowHandle>, call: Call) -> Option<Result<()>> {
        Some(self.windows.try_borrow(&win)?.access_plain(call, false)?.map(drop))
    }
}
