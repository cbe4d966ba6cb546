//! MPI's semantics, for the bindings of any ABI or language.
//!
//! [`Library`] has a method for each procedure, with the standard's name and order of arguments. A binding only
//! converts those to the types here, and knows the numbers that stand for handles and constants. This crate
//! communicates only through the documented API of `nemra`, and has no protocol or collective algorithm of its own.
//!
//! Each module imports only from the rows below its own:
//!
//! | Row | Modules |
//! |---|---|
//! | The procedures | `calls` |
//! | All state of a process | `library` |
//! | Operations under way | `window`, `file`, `request` |
//! | Communicators | `comm`, `session`, `buffered`, `topology`, `grid`, `hardware` |
//! | Other objects | `op`, `data`, `datatype`, `info`, `attribute`, `errhandler`, `codes`, `tools`, `table` |
//! | What bindings convert to | `argument`, `status`, `callback`, `memory`, `error`, `handle`, `constants`, `threads` |
//!
//! # The contract
//!
//! Programs keep the rules of the MPI standard that no library can check: a pointer that is not null leads to as much
//! memory as the other arguments say, for as long as the operation needs it, and an object is not freed during a call
//! that uses it. A binding takes that on when it makes an argument, which is `unsafe`.
//!
//! This crate is internal to nemra: use `mpi.h`.

mod argument;
mod attribute;
mod buffered;
mod callback;
mod calls;
mod codes;
mod comm;
pub mod constants;
mod data;
mod datatype;
mod errhandler;
mod error;
mod file;
mod grid;
pub mod handle;
mod hardware;
mod info;
mod library;
mod memory;
mod op;
mod request;
mod session;
mod status;
mod table;
mod threads;
mod tools;
mod topology;
mod window;

pub use argument::{
    Arg, Buffer, Choice, Darg, Displacement, In, InOut, Out, Peer, Reader, Root, Tag, Text, Unused, Weights, Writer,
};
pub use attribute::AttributeValue;
pub use callback::{
    Callback, CancelFunction, ConversionFunction, CopyFunction, DeleteFunction, ExtentFunction, FreeFunction,
    HandlerFunction, QueryFunction, UserFunction,
};
pub use datatype::Integer;
pub use error::{Code, Error, Result};
pub use library::{Abi, Entered, Library, Raised};
pub use nemra_mpi_io::Mode;
pub use status::{Status, StatusLayout, Statuses};
pub use threads::by_thread_level;
