//! What the libraries for both C ABIs share. Each compiles it with its own `abi` and `constants`, and only converts
//! arguments: `nemra-mpi` has the semantics.
//!
//! Each module imports only from the rows below its own:
//!
//! | Row | Modules |
//! |---|---|
//! | The exported functions | `procedures`, which is generated, and `integers` |
//! | A call into the core | `export`, `argument` |
//! | Values that are not in a table | `callback`, `status`, `values` |
//! | The ABI's numbers | the crate's `constants` |
//! | C's types, and how a value is converted | `types`, `convert`, the crate's `abi` |
//!
//! Programs keep the contract that `nemra-mpi` states, and the level of threads that they have asked for.

#[macro_use]
pub(crate) mod convert;
#[macro_use]
pub(crate) mod export;

mod argument;
mod callback;
#[macro_use]
mod integers;
mod procedures;
mod status;
pub(crate) mod types;
mod values;
