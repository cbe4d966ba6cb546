//! The MPI library for C programs, with the MPICH ABI.
#![allow(non_camel_case_types, non_snake_case, reason = "C's types have the standard's names")]

// Both ABIs compile this source. It is a link, so that a package holds it.
#[macro_use]
mod binding;

mod abi;
#[path = "generated/constants.rs"]
mod constants;
mod symbols;
