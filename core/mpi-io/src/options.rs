//! What a file is opened with.

use crate::error::ErrorKind::{Access, AccessMode, ReadOnly};
use crate::error::{Error, Result};

/// The parts of MPI's access mode.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[allow(missing_docs, reason = "each is named after its constant in MPI")]
pub struct Mode {
    pub read_only: bool,
    pub read_write: bool,
    pub write_only: bool,
    pub create: bool,
    pub exclusive: bool,
    pub delete_on_close: bool,
    pub unique_open: bool,
    pub sequential: bool,
    pub append: bool,
}

impl Mode {
    /// Its parts, in the order of their declaration.
    pub fn flags(&mut self) -> [&mut bool; 9] {
        let Self {
            read_only,
            read_write,
            write_only,
            create,
            exclusive,
            delete_on_close,
            unique_open,
            sequential,
            append,
        } = self;
        [read_only, read_write, write_only, create, exclusive, delete_on_close, unique_open, sequential, append]
    }

    pub(crate) fn check(self) -> Result<()> {
        let complaint = if [self.read_only, self.read_write, self.write_only].into_iter().filter(|&it| it).count() != 1
        {
            "needs exactly one of MPI_MODE_RDONLY, MPI_MODE_RDWR and MPI_MODE_WRONLY"
        } else if self.read_only && (self.create || self.exclusive) {
            "cannot create a file that is only read"
        } else if self.read_write && self.sequential {
            "cannot both read and write a sequential file"
        } else {
            return Ok(());
        };
        Err(Error::new(AccessMode, format!("the access mode {complaint}")))
    }

    pub(crate) fn check_readable(self) -> Result<()> {
        if self.write_only { Err(Error::new(Access, "the file was opened with MPI_MODE_WRONLY")) } else { Ok(()) }
    }

    pub(crate) fn check_writable(self) -> Result<()> {
        if self.read_only { Err(Error::new(ReadOnly, "the file was opened with MPI_MODE_RDONLY")) } else { Ok(()) }
    }
}

/// How to access a file. The first member's hints apply to all.
#[derive(Clone, Copy, Debug)]
pub struct Hints {
    /// Whether collective transfers may go through aggregators.
    pub collective_buffering: bool,
    /// How much of the file an aggregator holds at a time.
    pub buffer_size: usize,
    /// How many members are aggregators. With 0, they are up to four on each node.
    pub aggregators: usize,
    /// Those of a new file, before the umask.
    pub permissions: u32,
}

impl Default for Hints {
    fn default() -> Self {
        Self { collective_buffering: true, buffer_size: 2 << 20, aggregators: 0, permissions: 0o666 }
    }
}
