//! Waiting for requests and testing them.

use std::cell::Cell;

use nemra::raw;

use super::{FINISHED, FROM_NOBODY, Kind, REQUESTS, Request, key, owned, received, unknown};
use crate::abi::*;
use crate::environment::job;
use crate::error::{self, Error, Result};
use crate::export::Arg;
use crate::status::Status;
use crate::table::Serial;

type Handles = Arg<*mut MPI_Request>;
type Statuses = Arg<*mut MPI_Status>;

/// Where `MPI_Testall` last stopped. It resumes there, so that a loop of calls does not pass the finished ones again.
static LAST_RUNNING: Serial<Cell<usize>> = Serial(Cell::new(0));

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    /// Null, or persistent and not started.
    Idle,
    Running,
    Finished,
}

/// Sends what nemra holds back for a batch, as every wait must.
#[inline(always)]
pub(crate) fn flush() -> Result<()> {
    job()?.wait_all(&[] as &[raw::Request<'_>], None);
    Ok(())
}

fn state(handle: Arg<MPI_Request>) -> Result<State> {
    match (handle.raw(), REQUESTS.borrow().get(key(handle.raw()))) {
        (MPI_REQUEST_NULL, _) => Ok(State::Idle),
        (FINISHED | FROM_NOBODY, _) => Ok(State::Finished),
        (_, None) => Err(unknown(handle)),
        (_, Some(request)) if !request.is_active() => Ok(State::Idle),
        (_, Some(request)) => Ok(if request.is_finished() { State::Finished } else { State::Running }),
    }
}

/// Waits for one request, reports its status, and frees it unless it is persistent.
#[inline(always)]
fn complete(place: Handles, status: Statuses) -> Result<()> {
    let handle = place.get()?;
    if handle.raw() == FINISHED {
        status.report(Status::EMPTY);
        return place.set(MPI_REQUEST_NULL);
    }
    let receive = REQUESTS.borrow_mut().remove_receive(key(handle.raw()));
    let Some((request, comm)) = receive else { return complete_other(place, status) };
    let (found, result) = received(request.wait());
    status.report(found);
    place.set(MPI_REQUEST_NULL).and(result.map_err(|error| owned(error, comm)))
}

#[inline(never)]
fn complete_other(place: Handles, status: Statuses) -> Result<()> {
    let handle = place.get()?;
    let (found, result) = match handle.raw() {
        FROM_NOBODY => (Status::FROM_NOBODY, Ok(())),
        MPI_REQUEST_NULL => {
            status.report_empty();
            return Ok(());
        }
        other => {
            let mut requests = REQUESTS.borrow_mut();
            let request = requests.get_mut(key(other)).ok_or_else(|| unknown(handle))?;
            if !request.is_active() {
                status.report_empty();
                return Ok(());
            }
            if let Some(task) = request.persistent() {
                let (found, result) = task.finish();
                status.report(found);
                return result.map_err(|error| owned(error, request.comm.clone()));
            }
            requests.remove(key(other)).expect("it was there").finish()
        }
    };
    status.report(found);
    place.set(MPI_REQUEST_NULL).and(result)
}

#[inline(always)]
fn complete_one(place: Handles, status: Statuses) -> Result<()> {
    if place.get()?.raw() == FINISHED {
        flush()?;
    }
    complete(place, status)
}

/// Completes the requests at `indices`, or else the first `count`. The statuses' error fields are written only if some
/// request fails.
#[inline(always)]
fn complete_many(requests: Handles, count: usize, indices: Option<&[usize]>, statuses: Statuses) -> Result<()> {
    let (mut nth, mut failure) = (0, None);
    while nth < count {
        if indices.is_none() && failure.is_none() {
            nth += complete_easy(&mut requests.slice(count)?[nth..], statuses.nth(nth));
            if nth == count {
                break;
            }
        }
        let index = indices.map_or(nth, |indices| indices[nth]);
        let result = complete(requests.at(index), statuses.nth(nth));
        if result.is_err() || failure.is_some() {
            note_outcome(&mut failure, result, index, statuses, nth);
        }
        nth += 1;
    }
    flush().and(failure.map_or(Ok(()), Err))
}

/// Completes the leading requests that have succeeded and leave nothing to do, and returns their number. It is a
/// function of its own so that the loop's state stays in registers.
#[inline(never)]
fn complete_easy(handles: &mut [MPI_Request], statuses: Statuses) -> usize {
    let slots = &mut *REQUESTS.borrow_mut();
    for (nth, handle) in handles.iter_mut().enumerate() {
        let found = if *handle == FINISHED { Some(Status::EMPTY) } else { slots.take_message(key(*handle)) };
        let Some(found) = found else { return nth };
        statuses.report_nth(nth, found);
        *handle = MPI_REQUEST_NULL;
    }
    handles.len()
}

#[cold]
#[inline(never)]
fn note_outcome(failure: &mut Option<Error>, result: Result<()>, index: usize, statuses: Statuses, nth: usize) {
    let Err(Error(mut error)) = result else { return statuses.nth(nth).report_error(MPI_SUCCESS) };
    error.message = format!("request {index}: {}: {}", error::describe(error.class), error.message);
    statuses.nth(nth).report_error(error::record(error.class, error.message.clone()));
    if failure.is_none() {
        (0..nth).for_each(|earlier| statuses.nth(earlier).report_error(MPI_SUCCESS));
        if error.class != MPI_ERR_REQUEST {
            error.class = MPI_ERR_IN_STATUS;
        }
        *failure = Some(Error(error));
    }
}

/// Finds up to `most` finished requests, after waiting for one if `block`. It is `None` if none is active.
fn finished(count: Arg<int>, requests: Handles, most: usize, block: bool) -> Result<Option<Vec<usize>>> {
    let (job, count) = (job()?, count.count()?);
    if !block || most > 1 {
        job.progress();
    }
    loop {
        let (mut found, mut running) = (Vec::new(), false);
        for index in 0..count {
            match state(requests.at(index).get()?)? {
                State::Idle => {}
                State::Running => running = true,
                State::Finished => found.push(index),
            }
            if found.len() == most {
                break;
            }
        }
        if !found.is_empty() || !running || !block {
            return Ok((running || !found.is_empty()).then_some(found));
        }
        let (table, handles) = (REQUESTS.borrow(), requests.slice(count)?);
        let pending: Vec<_> = handles.iter().filter_map(|&handle| table.get(key(handle))?.pending()).collect();
        job.wait_any(&pending, None);
    }
}

fn any(found: Option<Vec<usize>>, requests: Handles, index: Arg<*mut int>, status: Statuses) -> Result<()> {
    index.set(MPI_UNDEFINED)?;
    match found.as_deref() {
        None => status.report_empty(),
        Some([]) => {}
        Some([first, ..]) => index.set_size(*first).and_then(|()| complete_one(requests.at(*first), status))?,
    }
    Ok(())
}

fn some(
    found: Option<Vec<usize>>,
    requests: Handles,
    outcount: Arg<*mut int>,
    indices: Arg<*mut int>,
    statuses: Statuses,
) -> Result<()> {
    let Some(found) = found else { return outcount.set(MPI_UNDEFINED) };
    outcount.set_size(found.len())?;
    indices.fill(found.iter().map(|&index| index as int))?;
    complete_many(requests, found.len(), Some(&found), statuses)
}

/// Gives a finished request's status, and keeps its outcome for the wait that is still to come.
fn peek(handle: MPI_Request) -> Status {
    let Some(request) = REQUESTS.borrow_mut().remove(key(handle)) else {
        return if handle == FROM_NOBODY { Status::FROM_NOBODY } else { Status::EMPTY };
    };
    let (mut task, comm) = request.into_task();
    let outcome = task.finish();
    let status = task.settled.insert(outcome).0;
    assert_eq!(Request { kind: Kind::Task(task), comm }.register(), handle, "the slot that was freed last is reused");
    status
}

functions! {
    fn MPI_Wait(request: *mut MPI_Request, status: *mut MPI_Status) {
        complete_one(request, status)
    }

    fn MPI_Waitall(count: int, requests: *mut MPI_Request, statuses: *mut MPI_Status) {
        complete_many(requests, count.count()?, None, statuses)
    }

    fn MPI_Waitany(count: int, requests: *mut MPI_Request, index: *mut int, status: *mut MPI_Status) {
        any(finished(count, requests, 1, true)?, requests, index, status)
    }

    fn MPI_Waitsome(
        incount: int, requests: *mut MPI_Request, outcount: *mut int, indices: *mut int, statuses: *mut MPI_Status,
    ) {
        some(finished(incount, requests, usize::MAX, true)?, requests, outcount, indices, statuses)
    }

    fn MPI_Test(request: *mut MPI_Request, flag: *mut int, status: *mut MPI_Status) {
        let handle = request.get()?;
        let done = state(handle)? != State::Running || {
            job()?.progress();
            state(handle)? != State::Running
        };
        flag.set_flag(done)?;
        if done { complete_one(request, status) } else { Ok(()) }
    }

    fn MPI_Testall(count: int, requests: *mut MPI_Request, flag: *mut int, statuses: *mut MPI_Status) {
        job()?.progress();
        let start = LAST_RUNNING.get().min(count.count()?);
        for index in (start..count.count()?).chain(0..start) {
            if state(requests.at(index).get()?)? == State::Running {
                LAST_RUNNING.set(index);
                return flag.set_flag(false);
            }
        }
        flag.set_flag(true)?;
        complete_many(requests, count.count()?, None, statuses)
    }

    fn MPI_Testany(count: int, requests: *mut MPI_Request, index: *mut int, flag: *mut int, status: *mut MPI_Status) {
        let found = finished(count, requests, 1, false)?;
        flag.set_flag(found.as_ref().is_none_or(|found| !found.is_empty()))?;
        any(found, requests, index, status)
    }

    fn MPI_Testsome(
        incount: int, requests: *mut MPI_Request, outcount: *mut int, indices: *mut int, statuses: *mut MPI_Status,
    ) {
        some(finished(incount, requests, usize::MAX, false)?, requests, outcount, indices, statuses)
    }

    fn MPI_Request_get_status(request: MPI_Request, flag: *mut int, status: *mut MPI_Status) {
        job()?.progress();
        let state = state(request)?;
        match state {
            State::Idle => status.report_empty(),
            State::Running => {}
            State::Finished => status.report(peek(request.raw())),
        }
        flag.set_flag(state != State::Running)
    }
}
