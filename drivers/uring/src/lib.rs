//! An io_uring that watches sockets and receives from them, so that finding nothing to do is a memory read.
//!
//! It knows nothing of ranks or messages. No request names the caller's memory: data arrives in buffers that the
//! ring owns. That is what keeps the interface safe.
//!
//! This crate is internal to nemra: use the `nemra` crate.

mod buffers;
mod lifetime;
mod ring;

pub use ring::{Event, Readiness, Ring};
