//! Errors, and making one member's known to all.

use std::fmt::Display;
use std::io;

use nemra::Group;
use nix::errno::Errno;

/// A result with this crate's [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What went wrong with a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "each is named after its class in MPI")]
pub enum ErrorKind {
    Access,
    AccessMode,
    Argument,
    BadFile,
    FileExists,
    FileInUse,
    Io,
    NoSpace,
    NoSuchFile,
    NotSame,
    Quota,
    ReadOnly,
    Unsupported,
}

use ErrorKind::*;

const KINDS: [ErrorKind; 13] = [
    Access,
    AccessMode,
    Argument,
    BadFile,
    FileExists,
    FileInUse,
    Io,
    NoSpace,
    NoSuchFile,
    NotSame,
    Quota,
    ReadOnly,
    Unsupported,
];

/// Why a call has failed.
#[derive(Clone, Debug)]
pub enum Error {
    /// With a sentence that names the file and the cause.
    File(ErrorKind, String),
    /// The members could not communicate, or there is no memory.
    Nemra(nemra::Error),
}

impl From<nemra::Error> for Error {
    fn from(cause: nemra::Error) -> Self {
        Self::Nemra(cause)
    }
}

impl Error {
    pub(crate) fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self::File(kind, message.into())
    }

    /// `action` completes "cannot".
    pub(crate) fn system(action: impl Display, cause: impl Into<io::Error>) -> Self {
        let cause = cause.into();
        let kind = match cause.raw_os_error().map(Errno::from_raw) {
            Some(Errno::EACCES | Errno::EPERM) => Access,
            Some(Errno::EISDIR | Errno::ELOOP | Errno::ENAMETOOLONG | Errno::ENOTDIR) => BadFile,
            Some(Errno::EEXIST) => FileExists,
            Some(Errno::EBUSY | Errno::ETXTBSY) => FileInUse,
            Some(Errno::ENOSPC) => NoSpace,
            Some(Errno::ENOENT) => NoSuchFile,
            Some(Errno::EDQUOT) => Quota,
            Some(Errno::EROFS) => ReadOnly,
            _ => Io,
        };
        Self::new(kind, format!("cannot {action}: {cause}"))
    }
}

/// Fails at every member if `own` has failed at any. It is also a barrier.
pub(crate) fn all_succeed<T>(group: &Group<'_>, own: Result<T>) -> Result<T> {
    let mut first = [if own.is_ok() { u64::MAX } else { group.rank() as u64 }];
    group.allreduce(&mut first, nemra::Min)?;
    if first == [u64::MAX] {
        return own;
    }
    // The kind, and then as much of the sentence as fits.
    let mut report = [0u8; 400];
    let (kind, text) = match &own {
        Err(Error::File(kind, text)) => (*kind, text.clone()),
        Err(Error::Nemra(cause)) => (Io, cause.to_string()),
        Ok(_) => (Io, String::new()),
    };
    report.iter_mut().zip([kind as u8].into_iter().chain(text.bytes())).for_each(|(place, byte)| *place = byte);
    group.broadcast(first[0] as usize, &mut report)?;
    let text = format!("at rank {}: {}", first[0], String::from_utf8_lossy(&report[1..]).trim_end_matches('\0'));
    own.and(Err(Error::new(KINDS.get(usize::from(report[0])).copied().unwrap_or(Io), text)))
}

/// Fails at every member unless all give the same `value`, which is `what`.
pub(crate) fn all_give(group: &Group<'_>, value: u64, what: &str) -> Result<()> {
    let mut bounds = [value, !value];
    group.allreduce(&mut bounds, nemra::Max)?;
    if bounds[0] == !bounds[1] { Ok(()) } else { Err(Error::new(NotSame, format!("the members differ in {what}"))) }
}
