//! The MPI library for C programs, with the MPICH ABI.
//!
//! It translates handles, datatypes and errors. It knows only the public API of `nemra`, and has no protocol or
//! collective algorithm of its own. Its interface is `mpi.h`; nothing here is for Rust programs.
//!
//! # The contract
//!
//! C callers keep the rules of the MPI standard that no library can check: a pointer that is not null leads to as much
//! memory as the other arguments say, for as long as the operation needs it; an object is not freed during a call that
//! uses it; and threads call one at a time. `export::Arg` and `table::Serial` are where this is taken on.

#[macro_use]
mod export;

mod abi;
mod attribute;
mod buffered;
mod collective;
mod comm;
mod datatype;
mod environment;
mod errhandler;
mod error;
mod group;
#[cfg(test)]
mod header;
mod info;
mod memory;
mod messages;
mod op;
mod plain;
mod probe;
mod request;
mod status;
mod table;
mod topology;
mod window;
