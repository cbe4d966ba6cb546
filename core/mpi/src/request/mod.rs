//! The table of requests.
//!
//! It is borrowed only within the methods here. A request that is waited for is taken out of it for that time, unless
//! another thread might cancel it.

mod compound;
mod generalised;
mod life;
mod search;
mod slots;

use std::cell::RefCell;
use std::mem::ManuallyDrop;
use std::rc::Rc;

use nemra::raw;

pub(crate) use self::compound::{Exchange, FileAccess, Operation, Then};
pub(crate) use self::generalised::Generalised;
use self::life::{Compound, Kind, Task, owned};
pub(crate) use self::life::{Outcome, Request, Work, received};
pub(crate) use self::search::Wanted;
use self::slots::Slots;
use crate::argument::Arg;
use crate::comm::Comm;
use crate::constants::ErrorClass::{MPI_ERR_REQUEST, MPIX_ERR_PROC_FAILED_PENDING};
use crate::constants::PredefinedRequest::{Finished, FromNobody};
use crate::error::{Error, Result};
use crate::handle::{Handle, RequestHandle};
use crate::status::Status;
use crate::table::no_such_handle;
use crate::threads::is_threaded;

pub(crate) const FINISHED: RequestHandle = Handle::Predefined(Finished);
pub(crate) const FROM_NOBODY: RequestHandle = Handle::Predefined(FromNobody);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum State {
    /// Null, or persistent and not started.
    Idle,
    Running,
    Finished,
}

/// What the wait for a request has come to.
pub(crate) enum Waited {
    /// It was idle.
    Nothing,
    /// It is persistent, and can be started again; or it is still pending.
    Kept(Outcome),
    Freed(Outcome),
}

pub(crate) struct Requests {
    slots: RefCell<Slots>,
    /// The compound requests that the program has freed, until they have finished.
    freed: RefCell<Vec<Rc<Compound>>>,
    search: search::Memory,
}

impl Requests {
    pub(crate) const fn new() -> Self {
        Self { slots: RefCell::new(Slots::new()), freed: RefCell::new(Vec::new()), search: search::Memory::new() }
    }

    #[inline(always)]
    pub(crate) fn insert(&self, request: Request) -> RequestHandle {
        // Not dropped by a panic, which ends the job anyway, so that it needs no place in memory.
        let request = ManuallyDrop::new(request);
        Handle::at(self.slots.borrow_mut().insert(request))
    }

    /// The handle for a send or a collective on the program's own memory.
    #[inline(always)]
    pub(crate) fn insert_silent(&self, comm: &Comm, request: raw::Request<'static>) -> RequestHandle {
        if request.succeeded_at_once() { FINISHED } else { self.insert(Request::silent(comm, request)) }
    }

    pub(crate) fn insert_compound(&self, comm: Option<&Comm>, operation: impl Operation) -> RequestHandle {
        self.insert(Request::compound(comm, operation))
    }

    fn compound(&self, handle: RequestHandle) -> Option<Rc<Compound>> {
        let slots = self.slots.borrow();
        if let Kind::Compound(compound) = &slots.get(handle.place()?)?.kind { Some(compound.clone()) } else { None }
    }

    /// Runs `act`, which must not wait, on a persistent operation. It is `None` for one with `MPI_PROC_NULL`.
    pub(crate) fn partitioned<R>(
        &self,
        handle: Arg<RequestHandle>,
        act: impl FnOnce(&raw::Persistent<'static>) -> nemra::Result<R>,
    ) -> Result<Option<R>> {
        let slots = self.slots.borrow();
        let task = handle.value().place().and_then(|key| slots.get(key)?.as_task());
        let outcome =
            task.ok_or_else(|| handle.error(MPI_ERR_REQUEST, "is not a partitioned request"))?.operation().map(act);
        outcome.transpose().map_err(|cause| self.owned(handle.value(), cause.into()))
    }

    pub(crate) fn complete_generalised(&self, handle: Arg<RequestHandle>) -> Result<()> {
        let compound = self.compound(handle.value());
        let found = compound.as_deref().and_then(Compound::generalised).filter(|it| !it.is_complete.replace(true));
        let found =
            found.ok_or_else(|| handle.error(MPI_ERR_REQUEST, "is not a generalised request that is under way"))?;
        if found.is_freed.get() { self.free(handle) } else { Ok(()) }
    }

    pub(crate) fn state(&self, handle: Arg<RequestHandle>) -> Result<State> {
        match handle.value() {
            Handle::Null => Ok(State::Idle),
            Handle::Predefined(_) => Ok(State::Finished),
            other => {
                other.place().and_then(|key| self.slots.borrow().get(key).map(state_of)).ok_or_else(|| unknown(handle))
            }
        }
    }

    #[inline(always)]
    pub(crate) fn start(&self, handle: Arg<RequestHandle>) -> Result<()> {
        match self.with_persistent(
            handle,
            #[inline(always)]
            |task| (!task.is_active()).then(|| task.start()),
        ) {
            Some(Some(result)) => result.map_err(|error| self.owned(handle.value(), error)),
            _ => Err(self.cannot_start(handle.holding(()), handle.value())),
        }
    }

    #[cold]
    fn cannot_start(&self, name: Arg<()>, handle: RequestHandle) -> Error {
        let handle = name.holding(handle);
        match handle.value().place() {
            Some(key) if self.slots.borrow().get(key).is_some() => {
                self.owned(handle.value(), handle.error(MPI_ERR_REQUEST, "is still active, or is not persistent"))
            }
            _ => unknown(handle),
        }
    }

    /// Runs `act` if the request is persistent. The table is not borrowed meanwhile, since `act` may wait.
    #[inline(always)]
    fn with_persistent<R>(&self, handle: Arg<RequestHandle>, act: impl FnOnce(&mut Task) -> R) -> Option<R> {
        let task: *mut Task = self.slots.borrow_mut().get_mut(handle.value().place()?)?.persistent()?;
        // SAFETY: a task has a box of its own, which stays where it is when the table grows. No other call may use or
        // free a request during a call that uses it.
        Some(act(unsafe { &mut *task }))
    }

    /// Has `error` go to the handler of the request's communicator.
    #[cold]
    fn owned(&self, handle: RequestHandle, error: Error) -> Error {
        let comm = handle.place().and_then(|key| self.slots.borrow().get(key)?.comm.clone());
        owned(error, comm.as_deref())
    }

    pub(crate) fn cancel(&self, handle: Arg<RequestHandle>) -> Result<()> {
        if let Handle::Predefined(_) = handle.value() {
            return Ok(());
        }
        if let Some(compound) = self.compound(handle.value()) {
            return compound.operation.cancel();
        }
        let (key, request) = self.take_out(handle)?;
        let result = request.cancel();
        self.slots.borrow_mut().put_back(key, request);
        result
    }

    /// Frees a handle, and lets its operation run on.
    pub(crate) fn free(&self, handle: Arg<RequestHandle>) -> Result<()> {
        let compound = self.compound(handle.value());
        let generalised = compound.as_deref().and_then(Compound::generalised);
        if let Some(generalised) = generalised.filter(|it| !it.is_finished()) {
            generalised.is_freed.set(true);
            return Ok(());
        }
        let (key, request) = self.take_out(handle)?;
        self.slots.borrow_mut().free(key);
        match (generalised, &compound) {
            (Some(generalised), _) => return generalised.free(),
            (_, Some(compound)) if compound.settled.borrow().is_some() => {}
            (_, Some(compound)) if compound.is_finished() => compound.operation.end_unheard(),
            (_, Some(compound)) => self.freed.borrow_mut().push(compound.clone()),
            _ => request.let_go(),
        }
        self.freed.borrow_mut().retain(|compound| compound.operation.watch().is_some());
        Ok(())
    }

    /// Lets all requests run on through the shutdown.
    pub(crate) fn let_go_of_all(&self) {
        let (requests, mut compounds) = (self.slots.borrow_mut().take_all(), self.freed.take());
        for request in requests {
            if let Kind::Compound(compound) = request.kind { compounds.push(compound) } else { request.let_go() }
        }
        // Their operations may use memory that they own.
        compounds.into_iter().filter(|compound| compound.operation.watch().is_some()).for_each(std::mem::forget);
    }

    /// Frees a request that has succeeded and leaves nothing to do, and gives its status. It may always give `None`.
    #[inline(always)]
    pub(crate) fn take_succeeded(&self, handle: RequestHandle) -> Option<Status> {
        if handle == FINISHED { Some(Status::EMPTY) } else { self.slots.borrow_mut().take_message(handle.place()?) }
    }

    /// Waits for one request, and frees it unless it is persistent.
    #[inline(always)]
    pub(crate) fn wait(&self, handle: Arg<RequestHandle>) -> Result<Waited> {
        if handle.value() == FINISHED {
            return Ok(Waited::Freed((Status::EMPTY, Ok(()))));
        }
        let Some(key) = handle.value().place() else { return self.wait_for_other(handle.holding(()), handle.value()) };
        if is_threaded() {
            self.wait_in_place(key);
        }
        let receive = self.slots.borrow_mut().remove_receive(key);
        let Some((request, comm)) = receive else {
            return match self.with_persistent(
                handle,
                #[inline(always)]
                |task| task.is_active().then(|| task.finish()),
            ) {
                Some(Some((status, result))) => {
                    Ok(Waited::Kept((status, result.map_err(|it| self.owned(handle.value(), it)))))
                }
                Some(None) => Ok(Waited::Nothing),
                None => self.wait_for_other(handle.holding(()), handle.value()),
            };
        };
        let (status, result) = received(request.wait());
        Ok(Waited::Freed((status, result.map_err(|error| owned(error, comm.as_deref())))))
    }

    /// It takes the argument in two parts, which fit registers.
    #[inline(never)]
    fn wait_for_other(&self, name: Arg<()>, handle: RequestHandle) -> Result<Waited> {
        let handle = name.holding(handle);
        match handle.value() {
            Handle::Null => return Ok(Waited::Nothing),
            FROM_NOBODY => return Ok(Waited::Freed((Status::FROM_NOBODY, Ok(())))),
            _ => {}
        }
        if let Some(compound) = self.compound(handle.value()) {
            compound.settled.replace(Some(compound.finish()));
        }
        let (key, request) = self.take_out(handle)?;
        if let Some(error) = request.interruption() {
            self.slots.borrow_mut().put_back(key, request);
            return Ok(Waited::Kept((Status::EMPTY, Err(error))));
        }
        self.slots.borrow_mut().free(key);
        Ok(Waited::Freed(request.finish()))
    }

    #[inline(never)]
    fn wait_in_place(&self, key: usize) {
        self.watch(key).into_iter().for_each(raw::Watch::wait);
    }

    fn watch(&self, key: usize) -> Option<raw::Watch<'static>> {
        self.slots.borrow().get(key)?.watch()
    }

    /// The status of a request that has finished. It stays active.
    pub(crate) fn peek(&self, handle: Arg<RequestHandle>) -> Result<Status> {
        match handle.value() {
            FINISHED => return Ok(Status::EMPTY),
            FROM_NOBODY => return Ok(Status::FROM_NOBODY),
            _ => {}
        }
        if let Some(compound) = self.compound(handle.value()) {
            let (status, result) = compound.generalised().map_or_else(|| compound.finish(), Generalised::query);
            if compound.generalised().is_some() {
                return result.map(|()| status).map_err(|error| self.owned(handle.value(), error));
            }
            compound.settled.replace(Some((status, result)));
            return Ok(status);
        }
        let (key, request) = self.take_out(handle)?;
        if let Some(error) = request.interruption() {
            self.slots.borrow_mut().put_back(key, request);
            return Err(error);
        }
        let (request, status) = request.settle();
        self.slots.borrow_mut().put_back(key, request);
        Ok(status)
    }

    #[inline(always)]
    fn take_out(&self, handle: Arg<RequestHandle>) -> Result<(usize, Request)> {
        let taken = handle.value().place().and_then(|key| Some((key, self.slots.borrow_mut().take_out(key)?)));
        taken.ok_or_else(|| unknown(handle))
    }
}

/// Whether a wait has only been interrupted.
pub(crate) fn is_still_pending(result: &Result<()>) -> bool {
    result.as_ref().is_err_and(|error| error.0.class == MPIX_ERR_PROC_FAILED_PENDING)
}

#[inline(always)]
fn state_of(request: &Request) -> State {
    match request.is_active() {
        false => State::Idle,
        true if request.is_finished() => State::Finished,
        true => State::Running,
    }
}

#[cold]
fn unknown(handle: Arg<RequestHandle>) -> Error {
    no_such_handle(handle, "a request", MPI_ERR_REQUEST)
}
