//! Statuses, and the program's places for them.

use std::ffi::c_void;

use crate::argument::{Peer, Tag};
use crate::constants::ErrorClass::MPI_ERR_ARG;
use crate::error::{Code, Error, Result};

/// What a status says, but for its error.
#[derive(Clone, Copy, Debug)]
pub struct Status {
    /// The sender.
    pub source: Peer,
    /// The message's tag.
    pub tag: Tag,
    /// Its length.
    pub bytes: usize,
    /// Whether the operation was cancelled.
    pub is_cancelled: bool,
}

impl Status {
    /// That of an operation which receives nothing.
    pub const EMPTY: Self = Self { source: Peer::Any, tag: Tag::Any, bytes: 0, is_cancelled: false };
    pub(crate) const FROM_NOBODY: Self = Self { source: Peer::Nobody, ..Self::EMPTY };
    pub(crate) const CANCELLED: Self = Self { is_cancelled: true, ..Self::EMPTY };
}

impl From<nemra::Status> for Status {
    #[inline(always)]
    fn from(status: nemra::Status) -> Self {
        let (source, tag) = (Peer::Rank(status.source() as isize), Tag::Given(status.tag() as i32));
        Self { source, tag, bytes: status.bytes(), is_cancelled: false }
    }
}

/// How a binding reads and writes its statuses. Each function touches only its own part of one, since a program need
/// not have set the others.
#[allow(missing_docs, reason = "each is named after its part")]
pub struct StatusLayout {
    /// Writes the status at an index of an array.
    pub write: unsafe fn(*mut c_void, usize, Status),
    pub write_error: unsafe fn(*mut c_void, usize, Code),
    pub error: unsafe fn(*const c_void) -> Code,
    pub source: unsafe fn(*const c_void) -> Peer,
    pub set_source: unsafe fn(*mut c_void, Peer),
    pub tag: unsafe fn(*const c_void) -> Tag,
    pub set_tag: unsafe fn(*mut c_void, Tag),
    pub bytes: unsafe fn(*const c_void) -> usize,
    pub set_bytes: unsafe fn(*mut c_void, usize),
    pub is_cancelled: unsafe fn(*const c_void) -> bool,
    pub set_cancelled: unsafe fn(*mut c_void, bool),
}

/// The program's status, or its array of them, unless it ignores them.
#[derive(Clone, Copy)]
pub struct Statuses {
    start: *mut c_void,
    layout: &'static StatusLayout,
}

impl Statuses {
    /// `start` is null if they are ignored.
    ///
    /// # Safety
    /// As for [`Out::new`](crate::Out::new).
    #[inline(always)]
    pub unsafe fn new(start: *mut c_void, layout: &'static StatusLayout) -> Self {
        Self { start, layout }
    }

    #[inline(always)]
    pub(crate) fn report(self, status: Status) {
        self.report_at(0, status);
    }

    #[inline(always)]
    pub(crate) fn report_at(self, index: usize, status: Status) {
        if !self.start.is_null() {
            // SAFETY: by the contract, there are as many as the other arguments say.
            unsafe { (self.layout.write)(self.start, index, status) };
        }
    }

    pub(crate) fn report_error(self, index: usize, code: Code) {
        if !self.start.is_null() {
            // SAFETY: as in `report_at`.
            unsafe { (self.layout.write_error)(self.start, index, code) };
        }
    }

    #[inline(always)]
    pub(crate) fn report_successes(self, count: usize) {
        if !self.start.is_null() {
            (0..count).for_each(|index| self.report_error(index, Code::SUCCESS));
        }
    }

    /// The status of a request that is null or inactive.
    pub(crate) fn report_empty(self, index: usize) {
        self.report_at(index, Status::EMPTY);
        self.report_error(index, Code::SUCCESS);
    }

    /// Reads one part.
    pub(crate) fn get<T>(self, part: fn(&StatusLayout) -> unsafe fn(*const c_void) -> T) -> Result<T> {
        // SAFETY: by the contract, a status that is asked for a part has it.
        self.given().map(|status| unsafe { part(self.layout)(status) })
    }

    pub(crate) fn set<T>(self, part: fn(&StatusLayout) -> unsafe fn(*mut c_void, T), value: T) -> Result<()> {
        // SAFETY: by the contract, it is writable.
        self.given().map(|status| unsafe { part(self.layout)(status, value) })
    }

    pub(crate) fn set_error(self, code: Code) -> Result<()> {
        self.given().map(|_| self.report_error(0, code))
    }

    fn given(self) -> Result<*mut c_void> {
        if self.start.is_null() {
            return Err(Error::new(MPI_ERR_ARG, "argument `status` is a null pointer or MPI_STATUS_IGNORE"));
        }
        Ok(self.start)
    }
}
