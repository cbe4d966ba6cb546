//! Errors, and the codes that stand for them.

use std::fmt::{self, Display, Formatter};

use nemra::ErrorKind;
use nemra_mpi_io as io;

use crate::constants::ErrorClass::{self, *};
use crate::handle::{HandlerHandle, Object};

/// A result with this crate's [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What a procedure returns to the program.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Code {
    /// A class, and a serial number that finds its message. That is 0 for the class itself.
    Library(ErrorClass, u32),
    /// The codes and classes that the program has added, counted from 1. `MPI_ERR_LASTCODE` comes before them.
    Added(u32),
    /// Any other number. It has a class if it lies in the range that the ABI keeps for the library.
    #[allow(missing_docs, reason = "see above")]
    Foreign { number: i32, class: Option<i32> },
}

impl Code {
    /// `MPI_SUCCESS`
    pub const SUCCESS: Self = Self::Library(MPI_SUCCESS, 0);
    /// Serial numbers lie below this.
    pub const SERIALS: u32 = 1 << 22;
}

impl Display for Code {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::Library(class, _) => write!(f, "{class:?}"),
            Self::Added(number) => write!(f, "the error code MPI_ERR_LASTCODE + {number}"),
            Self::Foreign { number, .. } => write!(f, "the error code {number}"),
        }
    }
}

/// Why a procedure has failed. A binding hands it to [`Library::raise`](crate::Library::raise).
// Boxed, so that a result fits a register.
pub struct Error(pub(crate) Box<Details>);

pub(crate) struct Details {
    pub(crate) class: ErrorClass,
    pub(crate) message: String,
    /// The object whose handler is to hear of it, where the call's arguments do not say.
    pub(crate) owner: Option<Object>,
    /// That handler, since the object's handle may have been freed.
    pub(crate) handler: Option<HandlerHandle>,
    pub(crate) source: Source,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Source {
    /// This library has found a mistake.
    Check,
    /// That mistake is a handle that names nothing, as all do while MPI is not running.
    UnknownHandle,
    /// A call into nemra has failed.
    Nemra,
    /// A function of the program's has returned this code, which the program gets back as it is.
    Callback(Code),
    /// The program wants a handler called with this code. Its call succeeds.
    Program(Code),
    /// The tool interface has found a mistake. Its class is returned, and no handler is called.
    Tool,
}

impl Error {
    #[cold]
    pub(crate) fn new(class: ErrorClass, message: impl Into<String>) -> Self {
        Self(Box::new(Details { class, message: message.into(), owner: None, handler: None, source: Source::Check }))
    }

    #[cold]
    pub(crate) fn coming_from(mut self, source: Source) -> Self {
        self.0.source = source;
        self
    }

    #[cold]
    pub(crate) fn owned_by(mut self, owner: Object, handler: Option<HandlerHandle>) -> Self {
        self.0.owner = Some(owner);
        self.0.handler = handler;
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
            ErrorKind::PeerFailed => MPIX_ERR_PROC_FAILED,
            ErrorKind::Revoked => MPIX_ERR_REVOKED,
            ErrorKind::Exhausted => MPI_ERR_NO_MEM,
            _ => MPI_ERR_OTHER,
        };
        Self::new(class, cause.to_string()).coming_from(Source::Nemra)
    }
}

impl From<io::Error> for Error {
    #[cold]
    fn from(cause: io::Error) -> Self {
        let (kind, message) = match cause {
            io::Error::Nemra(cause) => return cause.into(),
            io::Error::File(kind, message) => (kind, message),
        };
        let class = match kind {
            io::ErrorKind::Access => MPI_ERR_ACCESS,
            io::ErrorKind::AccessMode => MPI_ERR_AMODE,
            io::ErrorKind::Argument => MPI_ERR_ARG,
            io::ErrorKind::BadFile => MPI_ERR_BAD_FILE,
            io::ErrorKind::FileExists => MPI_ERR_FILE_EXISTS,
            io::ErrorKind::FileInUse => MPI_ERR_FILE_IN_USE,
            io::ErrorKind::Io => MPI_ERR_IO,
            io::ErrorKind::NoSpace => MPI_ERR_NO_SPACE,
            io::ErrorKind::NoSuchFile => MPI_ERR_NO_SUCH_FILE,
            io::ErrorKind::NotSame => MPI_ERR_NOT_SAME,
            io::ErrorKind::Quota => MPI_ERR_QUOTA,
            io::ErrorKind::ReadOnly => MPI_ERR_READ_ONLY,
            io::ErrorKind::Unsupported => MPI_ERR_UNSUPPORTED_OPERATION,
        };
        Self::new(class, message).coming_from(Source::Nemra)
    }
}

pub(crate) fn describe(class: ErrorClass) -> &'static str {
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
        MPI_ERR_CONVERSION => "a value cannot be converted",
        MPI_ERR_UNSUPPORTED_DATAREP => "unknown data representation",
        MPI_ERR_RMA_FLAVOR => "wrong kind of window",
        MPI_ERR_PROC_ABORTED | MPIX_ERR_PROC_FAILED => "a peer has failed",
        MPIX_ERR_PROC_FAILED_PENDING => "a peer has failed, and the receive is still pending",
        MPIX_ERR_REVOKED => "communicator revoked",
        MPI_ERR_SESSION => "invalid session",
        MPI_ERR_ERRHANDLER => "invalid error handler",
        MPI_ERR_FILE => "invalid file handle",
        MPI_ERR_IO => "input or output failed",
        MPI_ERR_ACCESS => "permission denied",
        MPI_ERR_AMODE => "invalid access mode",
        MPI_ERR_BAD_FILE => "invalid file name",
        MPI_ERR_FILE_EXISTS => "the file exists",
        MPI_ERR_FILE_IN_USE => "the file is in use",
        MPI_ERR_NO_SUCH_FILE => "no such file",
        MPI_ERR_NO_SPACE => "not enough space",
        MPI_ERR_QUOTA => "quota exceeded",
        MPI_ERR_READ_ONLY => "read-only file or file system",
        MPI_ERR_DUP_DATAREP => "the data representation exists",
        MPI_ERR_NOT_SAME => "the members' arguments differ",
        _ => "error",
    }
}
