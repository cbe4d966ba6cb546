//! Sends and receives of any kind. `plain` has short paths for the common ones.

use nemra::raw;

use crate::argument::{Arg, Buffer, Int, Out, Peer, Tag};
use crate::comm::Comm;
use crate::constants::ErrorClass::MPI_ERR_ARG;
use crate::constants::PredefinedHandler::{MPI_ERRORS_ABORT, MPI_ERRORS_ARE_FATAL};
use crate::data::{Buffers, Data, Region};
use crate::datatype::scaled;
use crate::error::{Error, Result};
use crate::handle::{CommHandle, Handle, InfoHandle, RequestHandle, TypeHandle};
use crate::library::Library;
use crate::request::{self, Exchange, FINISHED, FROM_NOBODY, Outcome, Request, Work};
use crate::status::{Status, Statuses};

/// The arguments that all sends and receives share.
#[derive(Clone, Copy)]
struct Message<'call> {
    library: &'static Library,
    region: Region,
    peer: Arg<Peer>,
    tag: Arg<Tag>,
    comm: &'call Comm,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Mode {
    Standard,
    Synchronous,
    Buffered,
}

impl Message<'_> {
    #[inline(always)]
    fn data(self) -> Result<raw::Data> {
        if self.peer.value() == Peer::Nobody {
            let datatype = self.region.datatype.counted(self.region.count.count()?);
            return self.library.types.get(datatype).map(|_| Data::NONE.to_raw());
        }
        self.region.raw(&self.library.types)
    }

    /// The rank and tag to send to, or `None` for `MPI_PROC_NULL`.
    #[inline(always)]
    fn address(self) -> Result<Option<(usize, u32)>> {
        let tag = self.tag.given()?;
        Ok(self.peer.rank(self.comm.group.size())?.map(|to| (to, tag)))
    }

    fn persistent(self, work: Work, receives: bool) -> RequestHandle {
        self.library.requests.insert(Request::task(self.comm, work, Buffers::NONE, receives))
    }

    #[inline(never)]
    fn send_as(self, mode: Mode) -> Result<()> {
        let (address, group, data) = (self.address()?, &self.comm.group, &self.data()?);
        let Some((to, tag)) = address else { return Ok(()) };
        // SAFETY: by the contract, the buffer is readable.
        unsafe {
            match mode {
                Mode::Standard => Ok(raw::data::send(group, to, tag, data)?),
                Mode::Synchronous => Ok(raw::data::ssend(group, to, tag, data)?),
                Mode::Buffered => self.library.buffer_for(self.comm).send(self.library.job()?, group, to, tag, data),
            }
        }
    }

    #[inline(never)]
    fn isend_as(self, mode: Mode) -> Result<RequestHandle> {
        let Some((to, tag)) = self.address()?.filter(|_| mode != Mode::Buffered) else {
            return self.send_as(mode).map(|()| FINISHED);
        };
        let start = if mode == Mode::Synchronous { raw::data::issend } else { raw::data::isend };
        // SAFETY: by the contract, the buffer stays until the request has finished.
        let started = unsafe { start(&self.comm.group, to, tag, &self.data()?) }?;
        Ok(self.library.requests.insert_silent(self.comm, started))
    }

    fn send_init(self, mode: Mode) -> Result<RequestHandle> {
        let (address, data) = (self.address()?, self.data()?);
        let work = match address {
            None => Work::Immediate(Box::new(|| (Status::EMPTY, Ok(())))),
            Some((to, tag)) if mode == Mode::Buffered => {
                let (library, comm) = (self.library, self.comm.keep());
                // SAFETY: by the contract, the buffer is readable at each start.
                let send =
                    move || unsafe { library.buffer_for(&comm).send(library.job()?, &comm.group, to, tag, &data) };
                Work::Immediate(Box::new(move || (Status::EMPTY, send())))
            }
            Some((to, tag)) => {
                let init = if mode == Mode::Synchronous { raw::data::ssend_init } else { raw::data::send_init };
                // SAFETY: as in `isend_as`.
                Work::Persistent(unsafe { init(&self.comm.group, to, tag, &data) }?)
            }
        };
        Ok(self.persistent(work, false))
    }

    #[inline(never)]
    fn recv_any(self) -> Outcome {
        self.recv_after(|| Ok(())).unwrap_or_else(|error| (Status::EMPTY, Err(error)))
    }

    /// Runs `first` only once the receive's arguments have been found valid.
    #[inline(always)]
    fn recv_after(self, first: impl FnOnce() -> Result<()>) -> Result<Outcome> {
        let (pattern, data) = (self.comm.pattern(self.peer, self.tag)?, self.data()?);
        first()?;
        let Some((from, tag)) = pattern else { return Ok((Status::FROM_NOBODY, Ok(()))) };
        // SAFETY: by the contract, the buffer is writable.
        Ok(request::received(unsafe { raw::data::recv(&self.comm.group, from, tag, &data) }))
    }

    #[inline(never)]
    fn irecv_any(self) -> Result<RequestHandle> {
        let data = self.data()?;
        let Some((from, tag)) = self.comm.pattern(self.peer, self.tag)? else { return Ok(FROM_NOBODY) };
        let is_fatal =
            matches!(self.comm.errhandler.get(), Handle::Predefined(MPI_ERRORS_ARE_FATAL | MPI_ERRORS_ABORT));
        // SAFETY: as in `isend_as`.
        let started = unsafe { raw::data::irecv(&self.comm.group, from, tag, &data) }?;
        // The short way to wait for a receive cannot leave it active when a death interrupts it.
        Ok(self.library.requests.insert(match from.is_some() || is_fatal {
            true => Request::receive(self.comm, started),
            false => Request::task(self.comm, Work::Once(Some(started)), Buffers::NONE, true),
        }))
    }

    fn recv_init(self) -> Result<RequestHandle> {
        let data = self.data()?;
        let work = match self.comm.pattern(self.peer, self.tag)? {
            None => Work::Immediate(Box::new(|| (Status::FROM_NOBODY, Ok(())))),
            Some((from, tag)) => {
                // SAFETY: as in `isend_as`.
                Work::Persistent(unsafe { raw::data::recv_init(&self.comm.group, from, tag, &data) }?)
            }
        };
        Ok(self.persistent(work, true))
    }

    /// `count` is that of one partition.
    fn partitioned(self, partitions: Int, receives: bool) -> Result<RequestHandle> {
        let (partitions, count) = (partitions.natural(MPI_ERR_ARG)?, self.region.count);
        let total = count.holding(scaled(count.count()? as isize, partitions as isize)?);
        let data = Self { region: Region { count: total, ..self.region }, ..self }.data()?;
        let (init, status) = match receives {
            true => (raw::precv_init as unsafe fn(_, _, _, _, _) -> _, Status::FROM_NOBODY),
            false => (raw::psend_init as _, Status::EMPTY),
        };
        let work = match self.address()? {
            None => Work::Immediate(Box::new(move || (status, Ok(())))),
            // SAFETY: as in `isend_as`.
            Some((peer, tag)) => Work::Persistent(unsafe { init(&self.comm.group, peer, tag, &data, partitions) }?),
        };
        Ok(self.persistent(work, receives))
    }

    /// Like `exchange`, and it sends the `copy` if there is one.
    fn start_exchange(self, copy: Option<Data>, incoming: Self) -> Result<RequestHandle> {
        let (address, data) = (self.address()?, copy.as_ref().map_or_else(|| self.data(), |copy| Ok(copy.to_raw()))?);
        let (pattern, into, group) =
            (self.comm.pattern(incoming.peer, incoming.tag)?, incoming.data()?, &self.comm.group);
        // SAFETY: as in `isend_as`, and the request keeps the copy.
        let requests = unsafe {
            let receive = pattern.map(|(from, tag)| raw::data::irecv(group, from, tag, &into)).transpose()?;
            let send = address.map(|(to, tag)| raw::data::isend(group, to, tag, &data)).transpose();
            [send.inspect_err(|_| receive.iter().for_each(|receive| drop(receive.cancel())))?, receive]
        };
        Ok(self.library.requests.insert_compound(Some(self.comm), Exchange { requests: requests.into(), _copy: copy }))
    }

    /// Sends `data` in place of this message's buffer, while it receives `incoming`.
    #[inline(always)]
    fn exchange(self, data: &raw::Data, incoming: Self, status: Statuses) -> Result<()> {
        let (address, mut sending) = (self.address()?, None);
        let outcome = incoming.recv_after(|| {
            // SAFETY: the data outlives the wait below.
            let start = |(to, tag)| unsafe { raw::data::isend(&self.comm.group, to, tag, data) };
            sending = address.map(start).transpose()?;
            Ok(())
        });
        let sent = sending.map_or(Ok(()), |sending| sending.wait().1);
        report(outcome?, status).and(sent.map_err(Error::from))
    }
}

#[inline(always)]
pub(super) fn report((found, result): Outcome, status: Statuses) -> Result<()> {
    status.report(found);
    result
}

/// The three forms of each mode of sending.
macro_rules! sends {
    ($($blocking:ident $nonblocking:ident $init:ident: $mode:ident;)*) => {
        impl Library {$(
            #[inline(always)]
            pub fn $blocking(
                &'static self, buf: Arg<Buffer>, count: Int, datatype: Arg<TypeHandle>, dest: Arg<Peer>, tag: Arg<Tag>,
                comm: Arg<CommHandle>,
            ) -> Result<()> {
                self.message(Region::new(buf, count, datatype), dest, tag, &comm)?.send_as(Mode::$mode)
            }

            #[inline(always)]
            pub fn $nonblocking(
                &'static self, buf: Arg<Buffer>, count: Int, datatype: Arg<TypeHandle>, dest: Arg<Peer>, tag: Arg<Tag>,
                comm: Arg<CommHandle>, request: Out<RequestHandle>,
            ) -> Result<()> {
                let region = Region::new(buf, count, datatype);
                request.set_with(|| self.message(region, dest, tag, &comm)?.isend_as(Mode::$mode))
            }

            pub fn $init(
                &'static self, buf: Arg<Buffer>, count: Int, datatype: Arg<TypeHandle>, dest: Arg<Peer>, tag: Arg<Tag>,
                comm: Arg<CommHandle>, request: Out<RequestHandle>,
            ) -> Result<()> {
                let region = Region::new(buf, count, datatype);
                request.set_with(|| self.message(region, dest, tag, &comm)?.send_init(Mode::$mode))
            }
        )*}
    };
}

sends! {
    send isend send_init: Standard;
    rsend irsend rsend_init: Standard;
    ssend issend ssend_init: Synchronous;
    bsend ibsend bsend_init: Buffered;
}

impl Library {
    #[inline(always)]
    pub fn recv(
        &'static self,
        buf: Arg<Buffer>,
        count: Int,
        datatype: Arg<TypeHandle>,
        source: Arg<Peer>,
        tag: Arg<Tag>,
        comm: Arg<CommHandle>,
        status: Statuses,
    ) -> Result<()> {
        let message = self.message(Region::new(buf, count, datatype), source, tag, &comm)?;
        // `recv_plain` takes no wildcards, but they are common enough for a short path too.
        if let (Some(len @ 1..), Some((from, tag))) = (message.region.plain_len(), message.comm.pattern(source, tag)?) {
            // SAFETY: by the contract, the buffer is writable.
            let received = unsafe { raw::recv(&message.comm.group, from, tag, buf.start(), len) };
            return report(request::received(received), status);
        }
        report(message.recv_any(), status)
    }

    #[inline(always)]
    pub fn irecv(
        &'static self,
        buf: Arg<Buffer>,
        count: Int,
        datatype: Arg<TypeHandle>,
        source: Arg<Peer>,
        tag: Arg<Tag>,
        comm: Arg<CommHandle>,
        request: Out<RequestHandle>,
    ) -> Result<()> {
        request.set_with(|| self.message(Region::new(buf, count, datatype), source, tag, &comm)?.irecv_any())
    }

    pub fn recv_init(
        &'static self,
        buf: Arg<Buffer>,
        count: Int,
        datatype: Arg<TypeHandle>,
        source: Arg<Peer>,
        tag: Arg<Tag>,
        comm: Arg<CommHandle>,
        request: Out<RequestHandle>,
    ) -> Result<()> {
        request.set_with(|| self.message(Region::new(buf, count, datatype), source, tag, &comm)?.recv_init())
    }

    #[inline(always)]
    pub fn sendrecv(
        &'static self,
        sendbuf: Arg<Buffer>,
        sendcount: Int,
        sendtype: Arg<TypeHandle>,
        dest: Arg<Peer>,
        sendtag: Arg<Tag>,
        recvbuf: Arg<Buffer>,
        recvcount: Int,
        recvtype: Arg<TypeHandle>,
        source: Arg<Peer>,
        recvtag: Arg<Tag>,
        comm: Arg<CommHandle>,
        status: Statuses,
    ) -> Result<()> {
        let outgoing = self.message(Region::new(sendbuf, sendcount, sendtype), dest, sendtag, &comm)?;
        let incoming =
            Message { region: Region::new(recvbuf, recvcount, recvtype), peer: source, tag: recvtag, ..outgoing };
        outgoing.exchange(&outgoing.data()?, incoming, status)
    }

    pub fn sendrecv_replace(
        &'static self,
        buf: Arg<Buffer>,
        count: Int,
        datatype: Arg<TypeHandle>,
        dest: Arg<Peer>,
        sendtag: Arg<Tag>,
        source: Arg<Peer>,
        recvtag: Arg<Tag>,
        comm: Arg<CommHandle>,
        status: Statuses,
    ) -> Result<()> {
        let outgoing = self.message(Region::new(buf, count, datatype), dest, sendtag, &comm)?;
        // The message that replaces it may have to arrive whole before its own can leave.
        let copy = outgoing.region.copy(&self.types)?;
        outgoing.exchange(&copy.to_raw(), Message { peer: source, tag: recvtag, ..outgoing }, status)
    }

    pub fn isendrecv(
        &'static self,
        sendbuf: Arg<Buffer>,
        sendcount: Int,
        sendtype: Arg<TypeHandle>,
        dest: Arg<Peer>,
        sendtag: Arg<Tag>,
        recvbuf: Arg<Buffer>,
        recvcount: Int,
        recvtype: Arg<TypeHandle>,
        source: Arg<Peer>,
        recvtag: Arg<Tag>,
        comm: Arg<CommHandle>,
        request: Out<RequestHandle>,
    ) -> Result<()> {
        let outgoing = self.message(Region::new(sendbuf, sendcount, sendtype), dest, sendtag, &comm)?;
        let incoming = self.message(Region::new(recvbuf, recvcount, recvtype), source, recvtag, &comm)?;
        request.set_with(|| outgoing.start_exchange(None, incoming))
    }

    pub fn isendrecv_replace(
        &'static self,
        buf: Arg<Buffer>,
        count: Int,
        datatype: Arg<TypeHandle>,
        dest: Arg<Peer>,
        sendtag: Arg<Tag>,
        source: Arg<Peer>,
        recvtag: Arg<Tag>,
        comm: Arg<CommHandle>,
        request: Out<RequestHandle>,
    ) -> Result<()> {
        let outgoing = self.message(Region::new(buf, count, datatype), dest, sendtag, &comm)?;
        let incoming = Message { peer: source, tag: recvtag, ..outgoing };
        request.set_with(|| outgoing.start_exchange(Some(outgoing.region.copy(&self.types)?), incoming))
    }

    pub fn psend_init(
        &'static self,
        buf: Arg<Buffer>,
        partitions: Int,
        count: Int,
        datatype: Arg<TypeHandle>,
        dest: Arg<Peer>,
        tag: Arg<Tag>,
        comm: Arg<CommHandle>,
        info: Arg<InfoHandle>,
        request: Out<RequestHandle>,
    ) -> Result<()> {
        self.hints(info)?;
        request.set_with(|| {
            self.message(Region::new(buf, count, datatype), dest, tag, &comm)?.partitioned(partitions, false)
        })
    }

    pub fn precv_init(
        &'static self,
        buf: Arg<Buffer>,
        partitions: Int,
        count: Int,
        datatype: Arg<TypeHandle>,
        source: Arg<Peer>,
        tag: Arg<Tag>,
        comm: Arg<CommHandle>,
        info: Arg<InfoHandle>,
        request: Out<RequestHandle>,
    ) -> Result<()> {
        self.hints(info)?;
        request.set_with(|| {
            self.message(Region::new(buf, count, datatype), source, tag, &comm)?.partitioned(partitions, true)
        })
    }

    #[inline(always)]
    fn message<'call>(
        &'static self,
        region: Region,
        peer: Arg<Peer>,
        tag: Arg<Tag>,
        comm: &'call Arg<CommHandle>,
    ) -> Result<Message<'call>> {
        Ok(Message { library: self, region, peer, tag, comm: self.comm(comm)? })
    }
}
