//! Errors, as users see them.

use std::fmt;

pub use nemra_base::ErrorKind;

/// A result with nemra's [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What went wrong. It prints as one sentence with the cause and, where there is one, the remedy.
#[derive(Clone)]
pub struct Error(pub(crate) nemra_base::Error);

impl Error {
    #[cold]
    pub(crate) fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self(nemra_base::Error::new(kind, message))
    }

    #[cold]
    pub(crate) fn invalid(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::InvalidArgument, message)
    }

    /// What sort of thing went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind()
    }

    /// The peer whose failure this is, by its rank in [the world](crate::Job::world).
    ///
    /// It can be `None` even for [`ErrorKind::PeerFailed`], when no single peer is known to be the cause.
    pub fn peer(&self) -> Option<usize> {
        self.0.peer().map(|peer| peer.index())
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// The sentence too, since this is what `main` and `unwrap` print.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{self} ({:?})", self.kind())
    }
}

impl std::error::Error for Error {}

/// The error of an operation that owned a buffer, with that buffer. `?` turns it into an [`Error`].
pub struct BufferError<B> {
    pub(crate) error: Error,
    pub(crate) buffer: B,
}

impl<B> BufferError<B> {
    /// What went wrong.
    pub fn error(&self) -> &Error {
        &self.error
    }

    /// The buffer, which nothing uses any more.
    pub fn into_buffer(self) -> B {
        self.buffer
    }
}

impl<B> From<BufferError<B>> for Error {
    fn from(failed: BufferError<B>) -> Self {
        failed.error
    }
}

impl<B> fmt::Display for BufferError<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.error, f)
    }
}

impl<B> fmt::Debug for BufferError<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(&self.error, f)
    }
}

impl<B> std::error::Error for BufferError<B> {}
