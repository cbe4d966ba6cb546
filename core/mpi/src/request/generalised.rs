//! Generalised requests, whose work is the program's own.

use std::cell::Cell;
use std::ffi::c_void;

use nemra::{Group, raw};

use super::compound::Operation;
use super::life::Outcome;
use crate::callback::{CancelFunction, FreeFunction, QueryFunction, failure};
use crate::error::Result;
use crate::status::Status;

pub(crate) struct Generalised {
    pub(crate) query: Option<QueryFunction>,
    pub(crate) free: Option<FreeFunction>,
    pub(crate) cancel: Option<CancelFunction>,
    pub(crate) state: *mut c_void,
    pub(crate) world: Group<'static>,
    pub(crate) is_complete: Cell<bool>,
    /// The program has freed the request, and keeps its handle only to complete it.
    pub(crate) is_freed: Cell<bool>,
}

impl Generalised {
    pub(super) fn query(&self) -> Outcome {
        let (status, result) = self.query.map_or((Status::EMPTY, Ok(())), |query| query.call(self.state));
        (status, result.map_err(|code| failure("a request's query function", code)))
    }

    pub(super) fn free(&self) -> Result<()> {
        self.free
            .map_or(Ok(()), |free| free.call(self.state))
            .map_err(|code| failure("a request's free function", code))
    }
}

impl Operation for Generalised {
    fn is_finished(&self) -> bool {
        self.is_complete.get()
    }

    fn wait(&self) {
        raw::wait_for_threads(&self.world, || self.is_complete.get());
    }

    fn outcome(&self) -> Outcome {
        let (status, result) = self.query();
        (status, self.free().and(result))
    }

    fn cancel(&self) -> Result<()> {
        let result = self.cancel.map_or(Ok(()), |cancel| cancel.call((self.state, self.is_complete.get())));
        result.map_err(|code| failure("a request's cancel function", code))
    }
}
