//! The one error type of all layers.

use std::sync::Arc;
use std::{fmt, io};

use nix::errno::Errno;

use crate::{Rank, limits};

/// A result with nemra's [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

// Public: `nemra` re-exports it, so its `pub` items and trait impls must stay.
/// What sort of thing went wrong.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// No such rank in the group.
    InvalidRank,
    /// A tag or a handler's number that is reserved, or a number that already has a handler.
    InvalidTag,
    /// An access outside a segment, or a misaligned one.
    OutOfBounds,
    /// Any other wrong argument, or a call at the wrong time.
    InvalidArgument,
    /// An unknown parameter or netmod, or a value that does not parse.
    Config,
    /// A message was longer than the buffer that received it.
    Truncated,
    /// The receive was cancelled before a message matched it, or this rank has shut down.
    Cancelled,
    /// A peer died, shut down, broke the protocol or cannot be reached. The error names no peer if there is no
    /// single one, as when every other member of a group has gone.
    PeerFailed,
    /// A netmod lacks its device, library or kernel module.
    Unavailable,
    /// A limit of nemra or of the system was reached.
    Exhausted,
    /// The launcher, or the meeting at start-up, failed.
    Bootstrap,
    /// Any other failure of the operating system or an adapter.
    System,
    /// A member has revoked the group.
    Revoked,
}

/// A failure: its kind, the peer that it concerns, and a sentence with the cause and the remedy.
#[derive(Clone, Debug)]
pub struct Error(Arc<Details>);

#[derive(Debug)]
struct Details {
    kind: ErrorKind,
    peer: Option<Rank>,
    message: String,
}

impl Error {
    /// An error that concerns no peer in particular.
    #[cold]
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self(Arc::new(Details { kind, peer: None, message: message.into() }))
    }

    /// The failure of `peer`. It reads "rank 3 " and then `what`, such as "closed its tcp connection".
    #[cold]
    pub fn peer_failed(peer: Rank, what: impl fmt::Display) -> Self {
        Self(Arc::new(Details { kind: ErrorKind::PeerFailed, peer: Some(peer), message: format!("{peer} {what}") }))
    }

    /// A failed system call. It reads "cannot " and then `action`, the cause, and the remedy for a known limit.
    /// A cause that wraps an error of nemra's keeps its kind.
    #[cold]
    pub fn system(action: impl fmt::Display, cause: impl Into<io::Error>) -> Self {
        let cause = cause.into();
        if let Some(inner) = cause.get_ref().and_then(|inner| inner.downcast_ref::<Self>()) {
            return Self::new(inner.kind(), format!("cannot {action}: {inner}"));
        }
        match cause.raw_os_error().map(Errno::from_raw).and_then(limits::remedy) {
            Some(remedy) => Self::new(ErrorKind::Exhausted, format!("cannot {action}: {cause}; {remedy}")),
            None => Self::new(ErrorKind::System, format!("cannot {action}: {cause}")),
        }
    }

    /// What sort of thing went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// The peer whose failure this is.
    pub fn peer(&self) -> Option<Rank> {
        self.0.peer
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.message)
    }
}

impl std::error::Error for Error {}
