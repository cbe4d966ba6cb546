//! Starting, waiting for, testing and freeing requests.

use std::ffi::c_void;

use nemra::Job;

use crate::argument::{Arg, In, InOut, Int, Out};
use crate::callback::{CancelFunction, FreeFunction, QueryFunction};
use crate::constants::ErrorClass::{MPI_ERR_IN_STATUS, MPI_ERR_REQUEST};
use crate::error::{self, Code, Error, Result, Source};
use crate::handle::{Handle, RequestHandle};
use crate::library::Library;
use crate::request::{FINISHED, Generalised, State, Waited, Wanted, is_still_pending};
use crate::status::Statuses;

type Handles = InOut<RequestHandle>;

impl Library {
    #[inline(always)]
    pub fn start(&self, request: In<RequestHandle>) -> Result<()> {
        self.requests.start(request.get_at(0)?)
    }

    #[inline(always)]
    pub fn startall(&self, count: Int, requests: In<RequestHandle>) -> Result<()> {
        (0..count.count()?).try_for_each(|index| self.requests.start(requests.get_at(index)?))
    }

    pub fn request_free(&self, request: Handles) -> Result<()> {
        let handle = request.get()?;
        self.requests.state(handle).and_then(|_| request.set(Handle::Null))?;
        match handle.value() {
            Handle::Predefined(_) => self.job().map(Job::flush),
            _ => self.requests.free(handle),
        }
    }

    pub fn cancel(&self, request: In<RequestHandle>) -> Result<()> {
        self.requests.cancel(request.get_at(0)?)
    }

    #[inline(always)]
    pub fn wait(&self, request: Handles, status: Statuses) -> Result<()> {
        self.complete_one(request, 0, status)
    }

    #[inline(always)]
    pub fn waitall(&self, count: Int, requests: Handles, statuses: Statuses) -> Result<()> {
        let (count, mut index, mut failure) = (count.count()?, 0, None);
        while index < count {
            let handle = requests.input().get_at(index)?.value();
            match failure.is_none().then(|| self.requests.take_succeeded(handle)).flatten() {
                Some(status) => {
                    statuses.report_at(index, status);
                    requests.output().set_at(index, Handle::Null)?;
                }
                None => self.complete_among(requests, index, statuses, index, &mut failure),
            }
            index += 1;
        }
        self.job()?.flush();
        // The standard leaves the error fields alone on success, but programs that were written for MPICH read them.
        if failure.is_none() {
            statuses.report_successes(count);
        }
        failure.map_or(Ok(()), Err)
    }

    pub fn waitany(&self, count: Int, requests: Handles, index: Out<Option<usize>>, status: Statuses) -> Result<()> {
        self.complete_any(self.finished(count, requests.input(), Wanted::One, true)?, requests, index, status)
    }

    pub fn waitsome(
        &self,
        incount: Int,
        requests: Handles,
        outcount: Out<Option<usize>>,
        indices: Out<usize>,
        statuses: Statuses,
    ) -> Result<()> {
        self.complete_some(
            self.finished(incount, requests.input(), Wanted::All, true)?,
            requests,
            outcount,
            indices,
            statuses,
        )
    }

    #[inline]
    pub fn test(&self, request: Handles, flag: Out<bool>, status: Statuses) -> Result<()> {
        let handle = request.get()?;
        if self.requests.state(handle)? == State::Running {
            self.job()?.progress();
        }
        let is_done = self.requests.state(handle)? != State::Running;
        flag.set(is_done)?;
        let result = if is_done { self.complete_one(request, 0, status) } else { Ok(()) };
        if is_still_pending(&result) { flag.set(false).and(result) } else { result }
    }

    #[inline]
    pub fn testall(&self, count: Int, requests: Handles, flag: Out<bool>, statuses: Statuses) -> Result<()> {
        self.job()?.progress();
        let start = self.last_running.get().min(count.count()?);
        for index in (start..count.count()?).chain(0..start) {
            if self.requests.state(requests.input().get_at(index)?)? == State::Running {
                self.last_running.set(index);
                return flag.set(false);
            }
        }
        flag.set(true)?;
        self.waitall(count, requests, statuses)
    }

    pub fn testany(
        &self,
        count: Int,
        requests: Handles,
        index: Out<Option<usize>>,
        flag: Out<bool>,
        status: Statuses,
    ) -> Result<()> {
        let found = self.finished(count, requests.input(), Wanted::One, false)?;
        flag.set(found.as_ref().is_none_or(|found| !found.is_empty()))?;
        let result = self.complete_any(found, requests, index, status);
        if is_still_pending(&result) { flag.set(false).and(result) } else { result }
    }

    pub fn testsome(
        &self,
        incount: Int,
        requests: Handles,
        outcount: Out<Option<usize>>,
        indices: Out<usize>,
        statuses: Statuses,
    ) -> Result<()> {
        self.complete_some(
            self.finished(incount, requests.input(), Wanted::All, false)?,
            requests,
            outcount,
            indices,
            statuses,
        )
    }

    pub fn request_get_status(&self, request: Arg<RequestHandle>, flag: Out<bool>, status: Statuses) -> Result<()> {
        self.job()?.progress();
        let state = self.requests.state(request)?;
        match state {
            State::Idle => status.report_empty(0),
            State::Running => {}
            State::Finished => status.report(self.requests.peek(request)?),
        }
        flag.set(state != State::Running)
    }

    pub fn request_get_status_all(
        &self,
        count: Int,
        requests: In<RequestHandle>,
        flag: Out<bool>,
        statuses: Statuses,
    ) -> Result<()> {
        self.job()?.progress();
        let states = requests.each(count.count()?, |request| self.requests.state(request))?;
        let are_done = !states.contains(&State::Running);
        flag.set(are_done)?;
        for (index, state) in states.into_iter().enumerate().filter(|_| are_done) {
            match state {
                State::Idle => statuses.report_empty(index),
                _ => statuses.report_at(index, self.requests.peek(requests.get_at(index)?)?),
            }
        }
        Ok(())
    }

    pub fn request_get_status_any(
        &self,
        count: Int,
        requests: In<RequestHandle>,
        index: Out<Option<usize>>,
        flag: Out<bool>,
        status: Statuses,
    ) -> Result<()> {
        let found = self.peek_at(self.finished(count, requests, Wanted::One, false)?, requests, status)?;
        if found.is_none() {
            status.report_empty(0);
        }
        flag.set(found.as_ref().is_none_or(|found| !found.is_empty()))?;
        index.set(found.and_then(|found| found.first().copied()))
    }

    pub fn request_get_status_some(
        &self,
        incount: Int,
        requests: In<RequestHandle>,
        outcount: Out<Option<usize>>,
        indices: Out<usize>,
        statuses: Statuses,
    ) -> Result<()> {
        let found = self.peek_at(self.finished(incount, requests, Wanted::All, false)?, requests, statuses)?;
        outcount.set(found.as_ref().map(Vec::len))?;
        indices.fill(found.into_iter().flatten())
    }

    pub fn grequest_start(
        &self,
        query_fn: Arg<Option<QueryFunction>>,
        free_fn: Arg<Option<FreeFunction>>,
        cancel_fn: Arg<Option<CancelFunction>>,
        extra_state: Arg<*mut c_void>,
        request: Out<RequestHandle>,
    ) -> Result<()> {
        let (query, free, cancel, state) = (query_fn.value(), free_fn.value(), cancel_fn.value(), extra_state.value());
        let (world, is_complete, is_freed) = (self.job()?.world(), false.into(), false.into());
        let operation = Generalised { query, free, cancel, state, world, is_complete, is_freed };
        request.set_with(|| Ok(self.requests.insert_compound(None, operation)))
    }

    pub fn grequest_complete(&self, request: Arg<RequestHandle>) -> Result<()> {
        self.requests.complete_generalised(request)
    }

    /// Reports the statuses of the requests that were `found`.
    fn peek_at(
        &self,
        found: Option<Vec<usize>>,
        requests: In<RequestHandle>,
        statuses: Statuses,
    ) -> Result<Option<Vec<usize>>> {
        for (nth, &index) in found.iter().flatten().enumerate() {
            statuses.report_at(nth, self.requests.peek(requests.get_at(index)?)?);
        }
        Ok(found)
    }

    /// Waits for the request at `index`, reports its status as the `nth`, and nulls its handle unless it is persistent.
    #[inline(always)]
    fn complete(&self, requests: Handles, index: usize, statuses: Statuses, nth: usize) -> Result<()> {
        match self.requests.wait(requests.input().get_at(index)?)? {
            Waited::Nothing => {
                statuses.report_empty(nth);
                Ok(())
            }
            Waited::Kept((status, result)) => {
                statuses.report_at(nth, status);
                result
            }
            Waited::Freed((status, result)) => {
                statuses.report_at(nth, status);
                requests.output().set_at(index, Handle::Null).and(result)
            }
        }
    }

    #[inline(always)]
    fn complete_one(&self, requests: Handles, index: usize, status: Statuses) -> Result<()> {
        if requests.input().get_at(index)?.value() == FINISHED {
            self.job()?.flush();
        }
        self.complete(requests, index, status, 0)
    }

    /// Like `complete`, for one of several. The statuses' error fields are written only once there is a `failure`.
    #[inline(always)]
    fn complete_among(
        &self,
        requests: Handles,
        index: usize,
        statuses: Statuses,
        nth: usize,
        failure: &mut Option<Error>,
    ) {
        let result = self.complete(requests, index, statuses, nth);
        if result.is_err() || failure.is_some() {
            *failure = self.note_outcome(failure.take(), result, index, statuses, nth);
        }
    }

    /// Returns the first failure.
    #[cold]
    #[inline(never)]
    fn note_outcome(
        &self,
        earlier: Option<Error>,
        result: Result<()>,
        index: usize,
        statuses: Statuses,
        nth: usize,
    ) -> Option<Error> {
        let Err(Error(mut error)) = result else {
            statuses.report_error(nth, Code::SUCCESS);
            return earlier;
        };
        error.message = format!("request {index}: {}: {}", error::describe(error.class), error.message);
        let code = match std::mem::replace(&mut error.source, Source::Nemra) {
            Source::Callback(code) => code,
            _ => self.codes.record(error.class, error.message.clone()),
        };
        statuses.report_error(nth, code);
        if earlier.is_some() {
            return earlier;
        }
        statuses.report_successes(nth);
        if error.class != MPI_ERR_REQUEST {
            error.class = MPI_ERR_IN_STATUS;
        }
        Some(Error(error))
    }

    fn finished(&self, count: Int, list: In<RequestHandle>, wanted: Wanted, block: bool) -> Result<Option<Vec<usize>>> {
        self.requests.finished(self.job()?, (count.count()?, list), wanted, block)
    }

    fn complete_any(
        &self,
        found: Option<Vec<usize>>,
        requests: Handles,
        index: Out<Option<usize>>,
        status: Statuses,
    ) -> Result<()> {
        let first = found.as_ref().and_then(|found| found.first().copied());
        index.set(first)?;
        if found.is_none() {
            status.report_empty(0);
        }
        first.map_or(Ok(()), |first| self.complete_one(requests, first, status))
    }

    fn complete_some(
        &self,
        found: Option<Vec<usize>>,
        requests: Handles,
        outcount: Out<Option<usize>>,
        indices: Out<usize>,
        statuses: Statuses,
    ) -> Result<()> {
        outcount.set(found.as_ref().map(Vec::len))?;
        let (found, mut failure) = (found.unwrap_or_default(), None);
        indices.fill(found.iter().copied())?;
        for (nth, index) in found.into_iter().enumerate() {
            self.complete_among(requests, index, statuses, nth, &mut failure);
        }
        self.job()?.flush();
        failure.map_or(Ok(()), Err)
    }
}
