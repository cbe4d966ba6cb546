//! The transport between the ranks of one node, and from a rank to itself.
//!
//! The ranks of a node share memory that grows with use: a doorbell and a pool of blocks for each, and a
//! single-producer ring each way for each pair that talks. Frames go through the rings; bulk data is copied straight
//! between the processes by both sides, or through the pool where that is faster, or denied.
//!
//! It keeps the netmod contract, and knows nothing of matching or launchers. This crate is internal to nemra: use
//! the `nemra` crate.
#![cfg_attr(loom, allow(dead_code, reason = "loom's build leaves out the transport"))]

mod bell;
mod claims;
mod ring;
mod sync;

// Loom's atomics cannot live in a mapping, so its build holds only the code that it checks.
#[cfg(all(test, loom))]
mod loom_tests;
#[cfg(not(loom))]
mod transport;

#[cfg(not(loom))]
pub use transport::{FACTORY, Meeting, Node, Params, Shared, Shm};
