//! Probes, and receives of the very message that a probe found.

use std::cell::RefCell;
use std::time::Duration;

use nemra::raw;

use crate::abi::*;
use crate::comm::Comm;
use crate::datatype::data::Data;
use crate::error::Result;
use crate::export::Arg;
use crate::messages::{pattern, report};
use crate::request::{Buffers, FROM_NOBODY, Request, Work};
use crate::status::Status;
use crate::table::Table;

/// A matched message is a receive that has been started into the library's memory.
static MATCHED: Table<RefCell<Option<Request>>> = Table::new(0x7000_0000, "a message", MPI_ERR_REQUEST);

/// Leaves the receives that the program never took up to the table of requests.
pub(crate) fn give_up_all() {
    MATCHED.take_all().drain().filter_map(|message| message.take()).for_each(|request| _ = request.register());
}

/// Waits for a message unless there is a `flag` to say that none has come. It is matched if there is a `message`.
fn probe(
    comm: &Comm,
    (source, tag): (Arg<int>, Arg<int>),
    flag: Option<Arg<*mut int>>,
    message: Option<Arg<*mut MPI_Message>>,
    status: Arg<*mut MPI_Status>,
) -> Result<()> {
    let set_flag = |found| flag.map_or(Ok(()), |flag| flag.set_flag(found));
    let Some((from, tag)) = pattern(comm, source, tag)? else {
        status.report(Status::FROM_NOBODY);
        return set_flag(true).and(message.map_or(Ok(()), |message| message.set(MPI_MESSAGE_NO_PROC)));
    };
    let found = match flag {
        Some(_) => comm.group.try_probe(from, tag, Duration::ZERO)?,
        None => Some(comm.group.probe(from, tag)?),
    };
    set_flag(found.is_some())?;
    let Some(found) = found else { return Ok(()) };
    if let Some(message) = message {
        message.set_with(|| claim(comm, found))?;
    }
    report((found.into(), Ok(())), status)
}

fn claim(comm: &Comm, found: nemra::Status) -> Result<MPI_Message> {
    let data = Data::room(found.bytes(), Vec::new())?;
    // SAFETY: the request keeps the data.
    let started = unsafe { raw::irecv(&comm.group, Some(found.source()), Some(found.tag()), data.start, data.len) }?;
    let request = Request::task(comm, Work::Once(Some(started)), Buffers::new(Data::NONE, data), true);
    Ok(MATCHED.insert(RefCell::new(Some(request))))
}

/// The receive of `message`, aimed at the program's buffer. There is none for `MPI_MESSAGE_NO_PROC`.
fn take(buf: Arg<*mut void>, count: Arg<int>, datatype: Arg<int>, message: Arg<*mut int>) -> Result<Option<Request>> {
    if message.get()?.raw() == MPI_MESSAGE_NO_PROC {
        return message.set(MPI_MESSAGE_NULL).map(|()| None);
    }
    let elements = Data::elements(buf, count, datatype)?;
    let aim = |buffers: &mut Buffers| {
        buffers.result_len = elements.len();
        buffers.output.staging.as_mut().expect("`claim` made room").pieces.push(elements);
    };
    Ok(MATCHED.free(message, MPI_MESSAGE_NULL)?.take().map(|request| request.redirect(aim)))
}

functions! {
    fn MPI_Probe(source: int, tag: int, comm: MPI_Comm, status: *mut MPI_Status) {
        probe(comm.comm()?, (source, tag), None, None, status)
    }

    fn MPI_Iprobe(source: int, tag: int, comm: MPI_Comm, flag: *mut int, status: *mut MPI_Status) {
        probe(comm.comm()?, (source, tag), Some(flag), None, status)
    }

    fn MPI_Mprobe(source: int, tag: int, comm: MPI_Comm, message: *mut MPI_Message, status: *mut MPI_Status) {
        probe(comm.comm()?, (source, tag), None, Some(message), status)
    }

    fn MPI_Improbe(
        source: int, tag: int, comm: MPI_Comm, flag: *mut int, message: *mut MPI_Message, status: *mut MPI_Status,
    ) {
        probe(comm.comm()?, (source, tag), Some(flag), Some(message), status)
    }

    fn MPI_Mrecv(
        buf: *mut void, count: int, datatype: MPI_Datatype, message: *mut MPI_Message, status: *mut MPI_Status,
    ) {
        report(take(buf, count, datatype, message)?.map_or((Status::FROM_NOBODY, Ok(())), Request::finish), status)
    }

    fn MPI_Imrecv(
        buf: *mut void, count: int, datatype: MPI_Datatype, message: *mut MPI_Message, request: *mut MPI_Request,
    ) {
        request.set_with(|| Ok(take(buf, count, datatype, message)?.map_or(FROM_NOBODY, Request::register)))
    }
}
