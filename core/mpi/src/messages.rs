//! Sends and receives.
//!
//! Each of the four common calls first tries the short path of [`Plain`]. The general path here also finds the errors.

use nemra::raw;

use crate::abi::*;
use crate::buffered::send_buffered;
use crate::comm::Comm;
use crate::datatype::data::{Data, Elements};
use crate::error::{Error, Result};
use crate::export::Arg;
use crate::plain::Plain;
use crate::request::{self, Buffers, FINISHED, FROM_NOBODY, Outcome, Request, Work};
use crate::status::Status;

/// The arguments that all sends and receives share.
#[derive(Clone, Copy)]
struct Message<'call> {
    buf: Arg<*mut void>,
    count: Arg<int>,
    datatype: Arg<MPI_Datatype>,
    peer: Arg<int>,
    tag: Arg<int>,
    comm: &'call Comm,
}

macro_rules! message {
    ($buf:expr, $count:expr, $datatype:expr, $peer:expr, $tag:expr, $comm:expr) => {
        Message { buf: $buf, count: $count, datatype: $datatype, peer: $peer, tag: $tag, comm: $comm.comm()? }
    };
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Mode {
    Standard,
    Synchronous,
    Buffered,
}

/// The source and tag that a receive matches, or `None` for `MPI_PROC_NULL`.
#[inline(always)]
pub(crate) fn pattern(comm: &Comm, source: Arg<int>, tag: Arg<int>) -> Result<Option<(Option<usize>, Option<u32>)>> {
    let tag = if tag.raw() == MPI_ANY_TAG { None } else { Some(tag.natural(MPI_ERR_TAG)? as u32) };
    match source.raw() {
        MPI_PROC_NULL => Ok(None),
        MPI_ANY_SOURCE => Ok(Some((None, tag))),
        _ => Ok(Some((Some(comm.member(source)?), tag))),
    }
}

impl Message<'_> {
    #[inline(always)]
    fn data(self) -> Result<Data> {
        if self.peer.raw() == MPI_PROC_NULL {
            return self.datatype.counted(self.count.count()?).datatype().map(|_| Data::NONE);
        }
        Data::of(self.buf, self.count, self.datatype)
    }

    /// The rank and tag to send to, or `None` for `MPI_PROC_NULL`.
    #[inline(always)]
    fn address(self) -> Result<Option<(usize, u32)>> {
        let tag = self.tag.natural(MPI_ERR_TAG)? as u32;
        if self.peer.raw() == MPI_PROC_NULL { Ok(None) } else { Ok(Some((self.comm.member(self.peer)?, tag))) }
    }

    fn elements(self) -> Result<Elements> {
        Data::elements(self.buf, self.count, self.datatype)
    }

    #[inline(never)]
    fn send_as(self, mode: Mode) -> Result<()> {
        let Some((to, tag)) = self.address()? else { return self.data().map(drop) };
        if mode == Mode::Buffered {
            return send_buffered(self.comm, to, tag, self.elements()?);
        }
        let (group, data) = (&self.comm.group, self.data()?.packed());
        // SAFETY: the data outlives the wait.
        let result = unsafe {
            match mode {
                Mode::Synchronous => raw::ssend(group, to, tag, data.start, data.len),
                _ => raw::send(group, to, tag, data.start, data.len),
            }
        };
        Ok(result?)
    }

    #[inline(never)]
    fn isend_as(self, mode: Mode) -> Result<MPI_Request> {
        let Some((to, tag)) = self.address()?.filter(|_| mode != Mode::Buffered) else {
            return self.send_as(mode).map(|()| FINISHED);
        };
        let (start, data) = (if mode == Mode::Synchronous { raw::issend } else { raw::isend }, self.data()?.packed());
        // SAFETY: the request keeps a packed copy, and the contract covers the program's own buffer.
        let started = unsafe { start(&self.comm.group, to, tag, data.start, data.len) }?;
        if data.staging.is_none() || started.succeeded_at_once() {
            return Ok(request::silent(self.comm, started));
        }
        Ok(Request::task(self.comm, Work::Once(Some(started)), Buffers::new(data, Data::NONE), false).register())
    }

    fn send_init(self, mode: Mode) -> Result<MPI_Request> {
        let (work, data) = match self.address()? {
            None => (Work::Immediate(Box::new(|| (Status::EMPTY, Ok(())))), self.data()?),
            Some((to, tag)) if mode == Mode::Buffered => {
                let (comm, elements) = (self.comm.keep(), self.elements()?);
                let send = move || (Status::EMPTY, send_buffered(&comm, to, tag, elements.clone()));
                (Work::Immediate(Box::new(send)), Data::NONE)
            }
            Some((to, tag)) => {
                let (init, data) =
                    (if mode == Mode::Synchronous { raw::ssend_init } else { raw::send_init }, self.data()?);
                // SAFETY: as in `isend_as`.
                (Work::Persistent(unsafe { init(&self.comm.group, to, tag, data.start, data.len) }?), data)
            }
        };
        Ok(Request::task(self.comm, work, Buffers::new(data, Data::NONE), false).register())
    }

    #[inline(never)]
    fn recv_any(self) -> Outcome {
        self.recv_after(|| Ok(())).unwrap_or_else(|error| (Status::EMPTY, Err(error)))
    }

    /// Runs `first` only once the receive's arguments have been found valid.
    #[inline(always)]
    fn recv_after(self, first: impl FnOnce() -> Result<()>) -> Result<Outcome> {
        let (pattern, mut data) = (pattern(self.comm, self.peer, self.tag)?, self.data()?);
        first()?;
        let Some((from, tag)) = pattern else { return Ok((Status::FROM_NOBODY, Ok(()))) };
        let len = data.len;
        // SAFETY: the data outlives the call.
        let outcome = request::received(unsafe { raw::recv(&self.comm.group, from, tag, data.start, len) });
        Ok(request::deliver(outcome, &mut data, len))
    }

    #[inline(never)]
    fn irecv_any(self) -> Result<MPI_Request> {
        let data = self.data()?;
        let Some((from, tag)) = pattern(self.comm, self.peer, self.tag)? else { return Ok(FROM_NOBODY) };
        // SAFETY: as in `isend_as`.
        let started = unsafe { raw::irecv(&self.comm.group, from, tag, data.start, data.len) }?;
        Ok(match data.staging {
            None => Request::receive(self.comm, started),
            Some(_) => Request::task(self.comm, Work::Once(Some(started)), Buffers::new(Data::NONE, data), true),
        }
        .register())
    }

    fn recv_init(self) -> Result<MPI_Request> {
        let data = self.data()?;
        let work = match pattern(self.comm, self.peer, self.tag)? {
            None => Work::Immediate(Box::new(|| (Status::FROM_NOBODY, Ok(())))),
            Some((from, tag)) => {
                // SAFETY: as in `isend_as`.
                Work::Persistent(unsafe { raw::recv_init(&self.comm.group, from, tag, data.start, data.len) }?)
            }
        };
        Ok(Request::task(self.comm, work, Buffers::new(Data::NONE, data), true).register())
    }

    /// Sends `data` in place of this message's buffer, while it receives `incoming`.
    #[inline(always)]
    fn exchange(self, data: Data, incoming: Self, status: Arg<*mut MPI_Status>) -> Result<()> {
        let (address, data, mut sending) = (self.address()?, data.packed(), None);
        let outcome = incoming.recv_after(|| {
            // SAFETY: the data outlives the wait below.
            let start = |(to, tag)| unsafe { raw::isend(&self.comm.group, to, tag, data.start, data.len) };
            sending = address.map(start).transpose()?;
            Ok(())
        });
        let sent = sending.map_or(Ok(()), |sending| sending.wait().1);
        report(outcome?, status).and(sent.map_err(Error::from))
    }
}

#[inline(always)]
pub(crate) fn report((found, result): Outcome, status: Arg<*mut MPI_Status>) -> Result<()> {
    status.report(found);
    result
}

/// Adds the three forms of each mode of sending to the other functions.
macro_rules! with_sends {
    ($($blocking:ident $nonblocking:ident $init:ident: $mode:ident;)* { $($others:tt)* }) => {
        functions! {
            $(fn $blocking(buf: *const void, count: int, datatype: MPI_Datatype, dest: int, tag: int, comm: MPI_Comm) {
                match Plain::of(buf.cast_mut(), count, datatype, dest, tag, &comm) {
                    Some(plain) if Mode::$mode == Mode::Standard => plain.send(),
                    _ => message!(buf.cast_mut(), count, datatype, dest, tag, comm).send_as(Mode::$mode),
                }
            }
            fn $nonblocking(
                buf: *const void, count: int, datatype: MPI_Datatype, dest: int, tag: int, comm: MPI_Comm,
                request: *mut MPI_Request,
            ) {
                request.checked()?;
                request.set(match Plain::of(buf.cast_mut(), count, datatype, dest, tag, &comm) {
                    Some(plain) if Mode::$mode == Mode::Standard => plain.isend(),
                    _ => message!(buf.cast_mut(), count, datatype, dest, tag, comm).isend_as(Mode::$mode),
                }?)
            }
            fn $init(
                buf: *const void, count: int, datatype: MPI_Datatype, dest: int, tag: int, comm: MPI_Comm,
                request: *mut MPI_Request,
            ) {
                request.set_with(|| message!(buf.cast_mut(), count, datatype, dest, tag, comm).send_init(Mode::$mode))
            })*
            $($others)*
        }
    };
}

with_sends! {
    MPI_Send MPI_Isend MPI_Send_init: Standard;
    MPI_Rsend MPI_Irsend MPI_Rsend_init: Standard;
    MPI_Ssend MPI_Issend MPI_Ssend_init: Synchronous;
    MPI_Bsend MPI_Ibsend MPI_Bsend_init: Buffered;
    {
        fn MPI_Recv(
            buf: *mut void, count: int, datatype: MPI_Datatype, source: int, tag: int, comm: MPI_Comm,
            status: *mut MPI_Status,
        ) {
            match Plain::of(buf, count, datatype, source, tag, &comm) {
                Some(plain) => report(plain.recv(), status),
                None => report(message!(buf, count, datatype, source, tag, comm).recv_any(), status),
            }
        }

        fn MPI_Irecv(
            buf: *mut void, count: int, datatype: MPI_Datatype, source: int, tag: int, comm: MPI_Comm,
            request: *mut MPI_Request,
        ) {
            request.checked()?;
            request.set(match Plain::of(buf, count, datatype, source, tag, &comm) {
                Some(plain) => plain.irecv(),
                None => message!(buf, count, datatype, source, tag, comm).irecv_any(),
            }?)
        }

        fn MPI_Recv_init(
            buf: *mut void, count: int, datatype: MPI_Datatype, source: int, tag: int, comm: MPI_Comm,
            request: *mut MPI_Request,
        ) {
            request.set_with(|| message!(buf, count, datatype, source, tag, comm).recv_init())
        }

        fn MPI_Sendrecv(
            sendbuf: *const void, sendcount: int, sendtype: MPI_Datatype, dest: int, sendtag: int, recvbuf: *mut void,
            recvcount: int, recvtype: MPI_Datatype, source: int, recvtag: int, comm: MPI_Comm, status: *mut MPI_Status,
        ) {
            let outgoing = message!(sendbuf.cast_mut(), sendcount, sendtype, dest, sendtag, comm);
            outgoing.exchange(outgoing.data()?, message!(recvbuf, recvcount, recvtype, source, recvtag, comm), status)
        }

        fn MPI_Sendrecv_replace(
            buf: *mut void, count: int, datatype: MPI_Datatype, dest: int, sendtag: int, source: int, recvtag: int,
            comm: MPI_Comm, status: *mut MPI_Status,
        ) {
            let outgoing = message!(buf, count, datatype, dest, sendtag, comm);
            let copy = Data::staged(vec![outgoing.elements()?])?;
            outgoing.exchange(copy, Message { peer: source, tag: recvtag, ..outgoing }, status)
        }
    }
}
