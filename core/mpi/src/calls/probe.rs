//! Probes, and receives of the very message that a probe found.

use std::rc::Rc;
use std::time::Duration;

use nemra::raw;

use super::messages::report;
use crate::argument::{Arg, Buffer, InOut, Int, Out, Peer, Tag};
use crate::comm::Comm;
use crate::constants::PredefinedMessage::MPI_MESSAGE_NO_PROC;
use crate::data::Region;
use crate::error::Result;
use crate::handle::{CommHandle, Handle, MessageHandle, RequestHandle, TypeHandle};
use crate::library::Library;
use crate::request::{FROM_NOBODY, Request};
use crate::status::{Status, Statuses};

impl Library {
    pub fn probe(&self, source: Arg<Peer>, tag: Arg<Tag>, comm: Arg<CommHandle>, status: Statuses) -> Result<()> {
        self.look_for(self.comm(&comm)?, source, tag, None, None, status)
    }

    pub fn iprobe(
        &self,
        source: Arg<Peer>,
        tag: Arg<Tag>,
        comm: Arg<CommHandle>,
        flag: Out<bool>,
        status: Statuses,
    ) -> Result<()> {
        self.look_for(self.comm(&comm)?, source, tag, Some(flag), None, status)
    }

    pub fn mprobe(
        &self,
        source: Arg<Peer>,
        tag: Arg<Tag>,
        comm: Arg<CommHandle>,
        message: Out<MessageHandle>,
        status: Statuses,
    ) -> Result<()> {
        self.look_for(self.comm(&comm)?, source, tag, None, Some(message), status)
    }

    pub fn improbe(
        &self,
        source: Arg<Peer>,
        tag: Arg<Tag>,
        comm: Arg<CommHandle>,
        flag: Out<bool>,
        message: Out<MessageHandle>,
        status: Statuses,
    ) -> Result<()> {
        self.look_for(self.comm(&comm)?, source, tag, Some(flag), Some(message), status)
    }

    pub fn mrecv(
        &self,
        buf: Arg<Buffer>,
        count: Int,
        datatype: Arg<TypeHandle>,
        message: InOut<MessageHandle>,
        status: Statuses,
    ) -> Result<()> {
        let receive = self.take_message(Region::new(buf, count, datatype), message)?;
        report(receive.map_or((Status::FROM_NOBODY, Ok(())), Request::finish), status)
    }

    pub fn imrecv(
        &self,
        buf: Arg<Buffer>,
        count: Int,
        datatype: Arg<TypeHandle>,
        message: InOut<MessageHandle>,
        request: Out<RequestHandle>,
    ) -> Result<()> {
        request.check()?;
        let receive = self.take_message(Region::new(buf, count, datatype), message)?;
        request.set(receive.map_or(FROM_NOBODY, |receive| self.requests.insert(receive)))
    }

    /// Waits for a message unless there is a `flag` to say that none has come. It is matched if there is a `message`.
    fn look_for(
        &self,
        comm: &Comm,
        source: Arg<Peer>,
        tag: Arg<Tag>,
        flag: Option<Out<bool>>,
        message: Option<Out<MessageHandle>>,
        status: Statuses,
    ) -> Result<()> {
        let set_flag = |found| flag.map_or(Ok(()), |flag| flag.set(found));
        let Some((from, tag)) = comm.pattern(source, tag)? else {
            status.report(Status::FROM_NOBODY);
            let no_proc = Handle::Predefined(MPI_MESSAGE_NO_PROC);
            return set_flag(true).and(message.map_or(Ok(()), |message| message.set(no_proc)));
        };
        let timeout = flag.map(|_| Duration::ZERO);
        let found = match (message, timeout) {
            (Some(message), _) => {
                message.check().and(set_flag(false))?;
                let matched = raw::mprobe(&comm.group, from, tag, timeout)?;
                let found = matched.as_ref().map(raw::Message::status);
                matched.map_or(Ok(()), |matched| message.set(self.messages.insert((matched, comm.keep()))))?;
                found
            }
            (None, Some(timeout)) => comm.group.try_probe(from, tag, timeout)?,
            (None, None) => Some(comm.group.probe(from, tag)?),
        };
        set_flag(found.is_some())?;
        found.map_or(Ok(()), |found| report((found.into(), Ok(())), status))
    }

    /// Starts the receive of `message`. There is none for `MPI_MESSAGE_NO_PROC`.
    fn take_message(&self, region: Region, message: InOut<MessageHandle>) -> Result<Option<Request>> {
        if message.get()?.value() == Handle::Predefined(MPI_MESSAGE_NO_PROC) {
            return message.set(Handle::Null).map(|()| None);
        }
        let data = region.raw(&self.types)?;
        let (matched, comm) = Rc::into_inner(self.messages.free(message)?).expect("only the table keeps a message");
        let is_own = !comm.is_inter() && matched.status().source() == comm.group.rank();
        // SAFETY: by the contract, the buffer stays until the request has finished.
        let started = unsafe { matched.irecv(&data) };
        // It needs no other rank. Other libraries copy it at once, and programs free the buffers on that assumption.
        if is_own {
            started.watch().wait();
        }
        Ok(Some(Request::receive(&comm, started)))
    }
}
