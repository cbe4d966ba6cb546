//! The life of one request.

use std::any::Any;
use std::cell::RefCell;
use std::rc::Rc;

use nemra::{ErrorKind, raw};

use super::compound::Operation;
use super::generalised::Generalised;
use crate::comm::Comm;
use crate::constants::ErrorClass::MPIX_ERR_PROC_FAILED_PENDING;
use crate::data::Buffers;
use crate::error::{Error, Result};
use crate::handle::{CommHandle, Object};
use crate::status::Status;

pub(crate) type Outcome = (Status, Result<()>);

pub(crate) struct Request {
    pub(super) kind: Kind,
    /// Absent for the world, which is never freed.
    pub(super) comm: Option<Rc<Comm>>,
}

pub(super) enum Kind {
    /// A send or a collective, on the program's own memory. Its status is empty.
    Silent(raw::Request<'static>),
    Receive(raw::Request<'static>),
    Task(Box<Task>),
    Compound(Rc<Compound>),
}

/// It is shared, so that it can be waited for while it stays in the table.
pub(super) struct Compound {
    pub(super) operation: Box<dyn Operation>,
    /// The outcome, from when the operation is found finished until the program collects it.
    pub(super) settled: RefCell<Option<Outcome>>,
}

impl Compound {
    pub(super) fn generalised(&self) -> Option<&Generalised> {
        (&*self.operation as &dyn Any).downcast_ref()
    }

    pub(super) fn is_finished(&self) -> bool {
        self.settled.borrow().is_some() || self.operation.is_finished()
    }

    pub(super) fn finish(&self) -> Outcome {
        self.settled.take().unwrap_or_else(|| {
            self.operation.wait();
            self.operation.outcome()
        })
    }
}

/// An operation that is persistent, or needs something kept.
pub(super) struct Task {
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
pub(super) fn ended(result: nemra::Result<()>) -> Outcome {
    match result {
        Ok(()) => (Status::EMPTY, Ok(())),
        Err(cause) if cause.kind() == ErrorKind::Cancelled => (Status::CANCELLED, Ok(())),
        Err(cause) => (Status::EMPTY, Err(cause.into())),
    }
}

/// Waits for a receive from any source, and gives the death that interrupts it. The request then stays active.
fn interruption(request: &raw::Request<'static>) -> Option<Error> {
    request.wait_or_interruption().map(|cause| Error::new(MPIX_ERR_PROC_FAILED_PENDING, cause.to_string()))
}

impl Task {
    #[inline]
    fn pending(&self) -> Option<&raw::Request<'static>> {
        match &self.work {
            Work::Once(request) => request.as_ref(),
            Work::Persistent(persistent) => persistent.request(),
            Work::Immediate(_) => None,
        }
    }

    #[inline(always)]
    pub(super) fn is_active(&self) -> bool {
        self.pending().is_some() || self.settled.is_some()
    }

    pub(super) fn operation(&self) -> Option<&raw::Persistent<'static>> {
        if let Work::Persistent(persistent) = &self.work { Some(persistent) } else { None }
    }

    /// Starts a persistent one that is not active.
    #[inline(always)]
    pub(super) fn start(&mut self) -> Result<()> {
        match &mut self.work {
            Work::Persistent(persistent) => persistent.start().map_err(Error::from),
            Work::Immediate(run) => {
                let (status, result) = run();
                result.map(|()| self.settled = Some((status, Ok(()))))
            }
            Work::Once(_) => unreachable!("it is persistent"),
        }
    }

    /// Waits for the operation, if it is under way, and takes the outcome.
    #[inline(always)]
    pub(super) fn finish(&mut self) -> Outcome {
        match &mut self.work {
            // Its outcome fits a register.
            Work::Persistent(persistent) if persistent.is_active() && !self.receives => ended(persistent.wait().1),
            _ => self.finish_any(),
        }
    }

    #[inline(never)]
    fn finish_any(&mut self) -> Outcome {
        if let Some(error) = self.pending().and_then(interruption) {
            return (Status::EMPTY, Err(error));
        }
        let outcome = match &mut self.work {
            Work::Persistent(persistent) if persistent.is_active() => Some(persistent.wait()),
            Work::Once(request) => request.take().map(raw::Request::wait),
            _ => None,
        };
        match outcome {
            None => self.settled.take().unwrap_or((Status::EMPTY, Ok(()))),
            Some(outcome) if self.receives => received(outcome),
            Some((_, result)) => ended(result),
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
    pub(crate) fn silent(comm: &Comm, request: raw::Request<'static>) -> Self {
        let comm = comm.share();
        Self { kind: Kind::Silent(request), comm }
    }

    pub(super) fn compound(comm: Option<&Comm>, operation: impl Operation) -> Self {
        let compound = Compound { operation: Box::new(operation), settled: RefCell::new(None) };
        Self { kind: Kind::Compound(Rc::new(compound)), comm: comm.and_then(Comm::share) }
    }

    /// An operation that must end before it does, if it has one.
    #[inline(always)]
    pub(super) fn watch(&self) -> Option<raw::Watch<'static>> {
        match &self.kind {
            Kind::Compound(compound) => compound.operation.watch(),
            _ => self.pending().map(raw::Request::watch),
        }
    }

    /// The operation, unless there is none to wait for.
    #[inline(always)]
    fn pending(&self) -> Option<&raw::Request<'static>> {
        match &self.kind {
            Kind::Silent(request) | Kind::Receive(request) => Some(request),
            Kind::Task(task) => task.pending(),
            Kind::Compound(_) => None,
        }
    }

    #[inline(always)]
    pub(crate) fn is_active(&self) -> bool {
        if let Kind::Task(task) = &self.kind { task.is_active() } else { true }
    }

    #[inline(always)]
    pub(crate) fn is_finished(&self) -> bool {
        match &self.kind {
            Kind::Compound(compound) => compound.is_finished(),
            _ => self.pending().is_none_or(raw::Request::is_finished),
        }
    }

    pub(super) fn as_task(&self) -> Option<&Task> {
        if let Kind::Task(task) = &self.kind { Some(task) } else { None }
    }

    #[inline(always)]
    pub(super) fn persistent(&mut self) -> Option<&mut Task> {
        match &mut self.kind {
            Kind::Task(task) if !matches!(task.work, Work::Once(_)) => Some(task),
            _ => None,
        }
    }

    pub(super) fn interruption(&self) -> Option<Error> {
        self.pending().and_then(interruption).map(|error| owned(error, self.comm.as_deref()))
    }

    /// Gives the status of a request that has finished, and keeps its outcome for the wait that is still to come.
    pub(crate) fn settle(self) -> (Self, Status) {
        let (mut task, comm) = self.into_task();
        let outcome = task.finish();
        let status = task.settled.insert(outcome).0;
        (Self { kind: Kind::Task(task), comm }, status)
    }

    #[inline(always)]
    pub(crate) fn finish(self) -> Outcome {
        let (status, result) = match self.kind {
            Kind::Silent(request) => ended(request.wait().1),
            Kind::Receive(request) => received(request.wait()),
            Kind::Task(task) => finish_task(task),
            Kind::Compound(compound) => compound.finish(),
        };
        (status, result.map_err(|error| owned(error, self.comm.as_deref())))
    }

    /// Makes it a task, which can keep an outcome.
    fn into_task(self) -> (Box<Task>, Option<Rc<Comm>>) {
        let receives = matches!(self.kind, Kind::Receive(_));
        let task = match self.kind {
            Kind::Task(task) => task,
            Kind::Compound(_) => unreachable!("the table sees to those itself"),
            Kind::Silent(request) | Kind::Receive(request) => {
                Box::new(Task { work: Work::Once(Some(request)), buffers: Buffers::NONE, receives, settled: None })
            }
        };
        (task, self.comm)
    }

    /// Lets the operation run on with no handle. Its buffers are freed as soon as it finishes.
    pub(crate) fn let_go(self) {
        let Task { work, buffers, .. } = *self.into_task().0;
        let request = match work {
            Work::Once(request) => request,
            Work::Persistent(persistent) => persistent.into_request(),
            Work::Immediate(_) => None,
        };
        let Some(request) = request else { return };
        request.on_completion(move |_, _| drop(buffers));
    }

    /// Asks for a send or a receive to be cancelled. Anything else runs on, and its status says so.
    pub(crate) fn cancel(&self) -> Result<()> {
        let receives = match &self.kind {
            Kind::Task(task) => task.receives,
            other => matches!(other, Kind::Receive(_)),
        };
        match self.pending() {
            Some(request) if receives => drop(request.cancel()?),
            Some(request) => request.cancel_send(),
            None => {}
        }
        Ok(())
    }
}

#[inline(never)]
fn finish_task(mut task: Box<Task>) -> Outcome {
    task.finish()
}

/// Sends an error to the handler of a request's communicator, which is absent if it is the world.
#[cold]
pub(crate) fn owned(error: Error, comm: Option<&Comm>) -> Error {
    match comm {
        _ if error.0.owner.is_some() => error,
        Some(comm) => comm.own(error),
        None => error.owned_by(Object::Comm(CommHandle::WORLD), None),
    }
}
