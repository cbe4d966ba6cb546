//! Files that the members of a group share, as MPI-IO has them. It knows layouts and bytes, and no datatypes or handles.
//!
//! A member sees a file through its [`View`]. An *offset* counts bytes in the file, and a *position* bytes in a view.
//!
//! Each module imports only from the rows below its own:
//!
//! | Row | Modules |
//! |---|---|
//! | Data that its caller converts | `stream` |
//! | An open file | `file` |
//! | Transfers with others | `two_phase`, `worker` |
//! | A member's own transfers | `storage` |
//! | Vocabulary | `view`, `runs`, `options`, `error` |
//!
//! This crate is internal to nemra: use `mpi.h`.

mod error;
mod file;
mod options;
pub mod runs;
mod storage;
mod stream;
mod two_phase;
mod view;
mod worker;

pub use error::{Error, ErrorKind, Result};
pub use file::{File, Place, delete};
pub use options::{Hints, Mode};
pub use storage::{Direction, Memory, Outside};
pub use stream::Stream;
pub use view::View;
pub use worker::Transfer;
