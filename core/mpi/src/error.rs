//! Errors, their codes and their texts.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;

use nemra::ErrorKind;

use crate::abi::*;
use crate::export::Arg;
use crate::table::Serial;

pub(crate) type Result<T, E = Error> = std::result::Result<T, E>;

/// Boxed, so that a result fits a register.
pub(crate) struct Error(pub(crate) Box<Details>);

pub(crate) struct Details {
    pub(crate) class: int,
    pub(crate) message: String,
    /// The object whose handler is to hear of it, and that handler, where the call's arguments do not say.
    pub(crate) owner: Option<(int, MPI_Errhandler)>,
    pub(crate) source: Source,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Source {
    /// This library has found a mistake.
    Check,
    /// A call into nemra has failed.
    Nemra,
    /// A function of the program's has returned the class, which the program gets back as it is.
    Callback,
}

impl Error {
    #[cold]
    pub(crate) fn new(class: int, message: impl Into<String>) -> Self {
        Self(Box::new(Details { class, message: message.into(), owner: None, source: Source::Check }))
    }

    #[cold]
    pub(crate) fn coming_from(mut self, source: Source) -> Self {
        self.0.source = source;
        self
    }

    #[cold]
    pub(crate) fn owned_by(mut self, handle: int, handler: MPI_Errhandler) -> Self {
        self.0.owner = Some((handle, handler));
        self
    }
}

impl From<nemra::Error> for Error {
    #[cold]
    #[inline(never)]
    fn from(cause: nemra::Error) -> Self {
        let class = match cause.kind() {
            ErrorKind::InvalidRank => MPI_ERR_RANK,
            ErrorKind::InvalidTag => MPI_ERR_TAG,
            ErrorKind::InvalidArgument => MPI_ERR_ARG,
            ErrorKind::OutOfBounds => MPI_ERR_RMA_RANGE,
            ErrorKind::Truncated => MPI_ERR_TRUNCATE,
            ErrorKind::PeerFailed => MPI_ERR_PROC_ABORTED,
            ErrorKind::Exhausted => MPI_ERR_NO_MEM,
            _ => MPI_ERR_OTHER,
        };
        Self::new(class, cause.to_string()).coming_from(Source::Nemra)
    }
}

/// A code is a class in its lowest byte, and above that a serial number that finds its message.
const CLASS_BITS: int = 0xff;
const MESSAGES_KEPT: usize = 128;
const FIRST_ADDED: int = MPI_ERR_LASTCODE + 1;

static RECENT: Serial<RefCell<VecDeque<(int, String)>>> = Serial(RefCell::new(VecDeque::new()));
/// The class and text of a code that the program has added.
type Added = (int, Vec<u8>);
static ADDED: Serial<RefCell<Vec<Added>>> = Serial(RefCell::new(Vec::new()));
pub(crate) static LAST_USED_CODE: Serial<Cell<int>> = Serial(Cell::new(MPI_ERR_LASTCODE));

/// Makes a code of `class` for which `MPI_Error_string` gives `message`.
pub(crate) fn record(class: int, message: String) -> int {
    if !(0..=CLASS_BITS).contains(&class) {
        return class;
    }
    let mut recent = RECENT.borrow_mut();
    let serial = (recent.back().map_or(0, |(code, _)| code | CLASS_BITS) + 1) & MPI_ERR_LASTCODE;
    let code = serial.max(CLASS_BITS + 1) | class;
    if recent.len() == MESSAGES_KEPT {
        recent.pop_front();
    }
    recent.push_back((code, message));
    code
}

pub(crate) fn describe(class: int) -> &'static str {
    match class {
        MPI_SUCCESS => "no error",
        MPI_ERR_BUFFER => "invalid buffer",
        MPI_ERR_COUNT => "invalid count",
        MPI_ERR_TYPE => "invalid datatype",
        MPI_ERR_TAG => "invalid tag",
        MPI_ERR_COMM => "invalid communicator",
        MPI_ERR_RANK => "invalid rank",
        MPI_ERR_ROOT => "invalid root",
        MPI_ERR_GROUP => "invalid group",
        MPI_ERR_OP => "invalid operation",
        MPI_ERR_TOPOLOGY => "invalid topology",
        MPI_ERR_DIMS => "invalid dimensions",
        MPI_ERR_ARG => "invalid argument",
        MPI_ERR_TRUNCATE => "message truncated",
        MPI_ERR_INTERN => "internal error",
        MPI_ERR_IN_STATUS => "the statuses hold the errors",
        MPI_ERR_PENDING => "request still pending",
        MPI_ERR_REQUEST => "invalid request",
        MPI_ERR_INFO | MPI_ERR_INFO_KEY | MPI_ERR_INFO_VALUE | MPI_ERR_INFO_NOKEY => "invalid info, key or value",
        MPI_ERR_NO_MEM => "out of memory",
        MPI_ERR_UNSUPPORTED_OPERATION => "unsupported operation",
        MPI_ERR_WIN => "invalid window",
        MPI_ERR_BASE => "invalid base address",
        MPI_ERR_LOCKTYPE => "invalid lock type",
        MPI_ERR_KEYVAL => "invalid attribute key",
        MPI_ERR_RMA_SYNC => "wrong synchronisation of a window",
        MPI_ERR_SIZE => "invalid size",
        MPI_ERR_DISP => "invalid displacement",
        MPI_ERR_ASSERT => "invalid assertion",
        MPI_ERR_RMA_RANGE => "access outside a window",
        MPI_ERR_RMA_FLAVOR => "wrong kind of window",
        MPI_ERR_PROC_ABORTED => "a peer has failed",
        _ => "error",
    }
}

fn added(code: Arg<int>) -> Result<usize> {
    let index = code.raw().wrapping_sub(FIRST_ADDED) as usize;
    if index < ADDED.borrow().len() { Ok(index) } else { Err(code.is_not(MPI_ERR_ARG, "a known error code")) }
}

fn class_of(code: Arg<int>) -> Result<int> {
    match code.raw() {
        known @ 0..=MPI_ERR_LASTCODE => Ok(known & CLASS_BITS),
        _ => added(code).map(|index| ADDED.borrow()[index].0),
    }
}

fn add(class: Option<int>) -> int {
    let code = LAST_USED_CODE.get() + 1;
    LAST_USED_CODE.set(code);
    ADDED.borrow_mut().push((class.unwrap_or(code), Vec::new()));
    code
}

functions! {
    fn MPI_Error_class(errorcode: int, errorclass: *mut int) {
        errorclass.set(class_of(errorcode)?)
    }

    fn MPI_Error_string(errorcode: int, string: *mut c_char, resultlen: *mut int) {
        let class = class_of(errorcode)?;
        let text = if errorcode.raw() >= FIRST_ADDED {
            ADDED.borrow()[added(errorcode)?].1.clone()
        } else {
            let recent = RECENT.borrow();
            let kept = recent.iter().find(|(code, _)| *code == errorcode.raw());
            kept.map_or(describe(class), |(_, message)| message).into()
        };
        resultlen.set(string.set_text(text, MPI_MAX_ERROR_STRING)?)
    }

    fn MPI_Add_error_class(errorclass: *mut int) {
        errorclass.set(add(None))
    }

    fn MPI_Add_error_code(errorclass: int, errorcode: *mut int) {
        errorcode.set(add(Some(class_of(errorclass)?)))
    }

    fn MPI_Add_error_string(errorcode: int, string: *const c_char) {
        let index = added(errorcode)?;
        ADDED.borrow_mut()[index].1 = string.text()?.to_vec();
        Ok(())
    }
}
