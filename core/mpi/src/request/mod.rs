//! The table of requests, and the life of one request.

mod slots;
pub(crate) mod wait;

use std::cell::RefCell;
use std::mem::ManuallyDrop;
use std::rc::Rc;

use nemra::raw::{self, Combine};
use nemra::{ErrorKind, Pending};

use self::slots::Slots;
use crate::abi::*;
use crate::comm::Comm;
use crate::datatype::data::Data;
use crate::error::{Error, Result};
use crate::export::Arg;
use crate::status::Status;
use crate::table::{Serial, no_such_handle};

/// Stands for any operation that finished as it started, and needs no entry.
pub(crate) const FINISHED: MPI_Request = 0x6c00_0001;
/// The same for a receive from `MPI_PROC_NULL`.
pub(crate) const FROM_NOBODY: MPI_Request = 0x6c00_0002;
const FIRST: MPI_Request = 0xac00_0000_u32 as int;

static REQUESTS: Serial<RefCell<Slots>> = Serial(RefCell::new(Slots::new()));

pub(crate) type Outcome = (Status, Result<()>);

pub(crate) struct Request {
    kind: Kind,
    /// Absent for the world, which is never freed.
    comm: Option<Rc<Comm>>,
}

enum Kind {
    /// A send or a collective, on the program's own memory.
    Silent(raw::Request<'static>),
    Receive(raw::Request<'static>),
    Task(Box<Task>),
}

/// An operation that is persistent or needs steps of this library's.
struct Task {
    work: Work,
    buffers: Buffers,
    receives: bool,
    /// The outcome, from when the operation is found finished until the program collects it.
    settled: Option<Outcome>,
}

pub(crate) enum Work {
    Once(Option<raw::Request<'static>>),
    Persistent(raw::Persistent<'static>),
    /// Persistent, and finished as soon as it is started.
    Immediate(Box<dyn Fn() -> Outcome>),
}

/// The memory of an operation, and what must live as long.
pub(crate) struct Buffers {
    pub(crate) input: Data,
    pub(crate) output: Data,
    /// The output holds input too.
    pub(crate) in_place: bool,
    /// How much of the output the program gets.
    pub(crate) result_len: usize,
    pub(crate) combine: Option<Rc<Combine<'static>>>,
    /// Lets a window count the requests of its accesses.
    #[allow(dead_code, reason = "the window counts the references")]
    pub(crate) access: Option<Rc<()>>,
}

impl Buffers {
    #[inline(always)]
    pub(crate) fn new(input: Data, output: Data) -> Self {
        Self { result_len: output.len, input, output, in_place: false, combine: None, access: None }
    }

    #[inline(always)]
    pub(crate) fn is_plain(&self) -> bool {
        self.input.staging.is_none() && self.output.staging.is_none() && self.combine.is_none()
    }

    #[inline(always)]
    pub(crate) fn pack(&mut self) {
        self.input.pack();
        if self.in_place {
            self.output.pack();
        }
    }
}

/// Translates what nemra says of a receive.
#[inline(always)]
pub(crate) fn received((status, result): (nemra::Status, nemra::Result<()>)) -> Outcome {
    match result {
        Ok(()) => (status.into(), Ok(())),
        Err(cause) if cause.kind() == ErrorKind::Cancelled => (Status::CANCELLED, Ok(())),
        Err(cause) => (status.into(), Err(cause.into())),
    }
}

/// Translates what nemra says of any other operation.
#[inline(always)]
fn ended(result: nemra::Result<()>) -> Outcome {
    match result {
        Ok(()) => (Status::EMPTY, Ok(())),
        Err(cause) if cause.kind() == ErrorKind::Cancelled => (Status::CANCELLED, Ok(())),
        Err(cause) => (Status::EMPTY, Err(cause.into())),
    }
}

/// Hands what a receive got to the program, which has room for `room` bytes.
pub(crate) fn deliver((mut status, mut result): Outcome, output: &mut Data, room: usize) -> Outcome {
    if status.bytes > room {
        let text = format!("a message of {} bytes came for a buffer of {room}", status.bytes);
        (status.bytes, result) = (room, result.and(Err(Error::new(MPI_ERR_TRUNCATE, text))));
    }
    output.unpack(status.bytes);
    (status, result)
}

impl Task {
    #[inline]
    fn pending(&self) -> Option<&dyn Pending> {
        match &self.work {
            Work::Once(Some(request)) => Some(request),
            Work::Persistent(persistent) if persistent.is_active() => Some(persistent),
            _ => None,
        }
    }

    /// Waits for the operation, if it is under way, and takes the outcome.
    #[inline]
    fn finish(&mut self) -> Outcome {
        let outcome = match &mut self.work {
            Work::Persistent(persistent) if persistent.is_active() => Some(persistent.wait()),
            Work::Once(request) => request.take().map(raw::Request::wait),
            _ => None,
        };
        let Buffers { output, result_len, .. } = &mut self.buffers;
        match outcome {
            None => self.settled.take().unwrap_or((Status::EMPTY, Ok(()))),
            Some(outcome) if self.receives => deliver(received(outcome), output, *result_len),
            Some((_, result)) => ended(result.map(|()| output.unpack(*result_len))),
        }
    }
}

impl Request {
    #[inline(always)]
    pub(crate) fn receive(comm: &Comm, request: raw::Request<'static>) -> Self {
        // In this order, a panic drops the request from its registers, and does not force it into memory.
        let comm = comm.share();
        Self { kind: Kind::Receive(request), comm }
    }

    pub(crate) fn task(comm: &Comm, work: Work, buffers: Buffers, receives: bool) -> Self {
        Self { kind: Kind::Task(Box::new(Task { work, buffers, receives, settled: None })), comm: comm.share() }
    }

    #[inline(always)]
    pub(crate) fn register(self) -> MPI_Request {
        // Not dropped by a panic, which ends the job anyway, so that it needs no place in memory.
        let request = ManuallyDrop::new(self);
        FIRST + REQUESTS.borrow_mut().insert(request) as int
    }

    /// The operation, unless there is none to wait for.
    fn pending(&self) -> Option<&dyn Pending> {
        match &self.kind {
            Kind::Silent(request) | Kind::Receive(request) => Some(request),
            Kind::Task(task) => task.pending(),
        }
    }

    fn is_active(&self) -> bool {
        self.pending().is_some() || matches!(&self.kind, Kind::Task(task) if task.settled.is_some())
    }

    fn is_finished(&self) -> bool {
        match &self.kind {
            Kind::Silent(request) | Kind::Receive(request) => request.is_finished(),
            Kind::Task(task) => match &task.work {
                Work::Once(Some(request)) => request.is_finished(),
                Work::Persistent(persistent) => persistent.is_finished(),
                _ => true,
            },
        }
    }

    #[inline(always)]
    fn persistent(&mut self) -> Option<&mut Task> {
        match &mut self.kind {
            Kind::Task(task) if !matches!(task.work, Work::Once(_)) => Some(task),
            _ => None,
        }
    }

    #[inline(always)]
    pub(crate) fn finish(self) -> Outcome {
        let (status, result) = match self.kind {
            Kind::Silent(request) => ended(request.wait().1),
            Kind::Receive(request) => received(request.wait()),
            Kind::Task(task) => finish_task(task),
        };
        (status, result.map_err(|error| owned(error, self.comm)))
    }

    /// Makes it a task, which can keep an outcome or be given buffers.
    fn into_task(self) -> (Box<Task>, Option<Rc<Comm>>) {
        let receives = matches!(self.kind, Kind::Receive(_));
        let task = match self.kind {
            Kind::Task(task) => task,
            Kind::Silent(request) | Kind::Receive(request) => {
                let buffers = Buffers { result_len: usize::MAX, ..Buffers::new(Data::NONE, Data::NONE) };
                Box::new(Task { work: Work::Once(Some(request)), buffers, receives, settled: None })
            }
        };
        (task, self.comm)
    }

    /// Lets the operation run on with no handle. Its data is unpacked, and its buffers freed, as soon as it finishes.
    fn let_go(self) {
        let Task { work, mut buffers, receives, .. } = *self.into_task().0;
        let request = match work {
            Work::Once(request) => request,
            Work::Persistent(persistent) => persistent.into_request(),
            Work::Immediate(_) => None,
        };
        let Some(request) = request else { return };
        request.on_completion(move |received, result| {
            if result.is_ok() {
                buffers.output.unpack(if receives { received.min(buffers.result_len) } else { buffers.result_len });
            }
            drop(buffers);
        });
    }

    /// Asks for a send or a receive to be cancelled. Anything else runs on, and its status says so.
    fn cancel(&self) -> Result<()> {
        let (request, receives) = match &self.kind {
            Kind::Silent(request) => (Some(request), false),
            Kind::Receive(request) => (Some(request), true),
            Kind::Task(task) => match &task.work {
                Work::Once(request) => (request.as_ref(), task.receives),
                Work::Persistent(persistent) => (persistent.request(), task.receives),
                Work::Immediate(_) => (None, false),
            },
        };
        match request {
            Some(request) if receives => drop(request.cancel()?),
            Some(request) => request.cancel_send(),
            None => {}
        }
        Ok(())
    }

    /// Changes the buffers of an operation that is under way in memory of the library's own.
    pub(crate) fn redirect(self, change: impl FnOnce(&mut Buffers)) -> Self {
        let (mut task, comm) = self.into_task();
        change(&mut task.buffers);
        Self { kind: Kind::Task(task), comm }
    }
}

#[inline(never)]
fn finish_task(mut task: Box<Task>) -> Outcome {
    task.finish()
}

/// Sends an error to the handler of the request's communicator.
#[cold]
fn owned(mut error: Error, comm: Option<Rc<Comm>>) -> Error {
    let comm = comm.or_else(|| crate::comm::COMMS.find(MPI_COMM_WORLD));
    error.0.owner = comm.map(|comm| (comm.handle, comm.errhandler.get()));
    error
}

/// Lets all requests run on through the shutdown.
pub(crate) fn give_up_all() {
    let requests = REQUESTS.borrow_mut().take_all();
    requests.for_each(Request::let_go);
}

/// The handle for a send or a collective on the program's own memory.
#[inline(always)]
pub(crate) fn silent(comm: &Comm, request: raw::Request<'static>) -> MPI_Request {
    if request.succeeded_at_once() {
        FINISHED
    } else {
        Request { kind: Kind::Silent(request), comm: comm.share() }.register()
    }
}

#[inline(always)]
fn key(handle: MPI_Request) -> usize {
    handle.wrapping_sub(FIRST) as usize
}

#[cold]
fn unknown(handle: Arg<MPI_Request>) -> Error {
    no_such_handle(handle, "a request", MPI_ERR_REQUEST)
}

#[inline(always)]
fn start(handle: Arg<MPI_Request>) -> Result<()> {
    let mut requests = REQUESTS.borrow_mut();
    let request = requests.get_mut(key(handle.raw())).ok_or_else(|| unknown(handle))?;
    let result = match request.persistent() {
        Some(task) if task.pending().is_none() && task.settled.is_none() => {
            task.buffers.pack();
            match &mut task.work {
                Work::Persistent(persistent) => persistent.start().map_err(Error::from),
                Work::Immediate(run) => {
                    let (status, result) = run();
                    result.map(|()| task.settled = Some((status, Ok(()))))
                }
                Work::Once(_) => unreachable!("it is persistent"),
            }
        }
        _ => Err(handle.error(MPI_ERR_REQUEST, "is still active, or is not persistent")),
    };
    result.map_err(|error| owned(error, request.comm.clone()))
}

functions! {
    fn MPI_Start(request: *mut MPI_Request) {
        start(request.get()?)
    }

    fn MPI_Startall(count: int, requests: *mut MPI_Request) {
        (0..count.count()?).try_for_each(|index| start(requests.at(index).get()?))
    }

    fn MPI_Request_free(request: *mut MPI_Request) {
        let handle = request.get()?;
        if matches!(handle.raw(), FINISHED | FROM_NOBODY) {
            wait::flush()?;
        } else {
            let freed = REQUESTS.borrow_mut().remove(key(handle.raw()));
            freed.ok_or_else(|| unknown(handle))?.let_go();
        }
        request.set(MPI_REQUEST_NULL)
    }

    fn MPI_Cancel(request: *mut MPI_Request) {
        let (handle, requests) = (request.get()?, REQUESTS.borrow());
        match requests.get(key(handle.raw())) {
            Some(request) => request.cancel(),
            None if matches!(handle.raw(), FINISHED | FROM_NOBODY) => Ok(()),
            None => Err(unknown(handle)),
        }
    }
}
