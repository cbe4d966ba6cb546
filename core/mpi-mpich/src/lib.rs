//! The MPI library for C programs, with the MPICH ABI. It only converts arguments: `nemra-mpi` has the semantics.
//!
//! Each module imports only from the rows below its own:
//!
//! | Row | Modules |
//! |---|---|
//! | The exported functions | `generated::procedures` |
//! | A call into the core | `export`, `argument` |
//! | Values that are not in a table | `callback`, `status`, `values` |
//! | The ABI's numbers | `generated::constants` |
//! | C's types, and how a value is converted | `types`, `convert` |
//!
//! Programs keep the contract that `nemra-mpi` states, and the level of threads that they have asked for.
#![allow(non_camel_case_types, non_snake_case, reason = "C's types have the standard's names")]

#[macro_use]
mod convert;
#[macro_use]
mod export;

mod argument;
mod callback;
mod status;
mod types;
mod values;

mod generated {
    pub(crate) mod constants;
    mod procedures;
}
