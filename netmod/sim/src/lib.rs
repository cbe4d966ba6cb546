//! A netmod whose wire is memory, and whose delays and refusals come from a seed.
//!
//! It lets many ranks run the real protocols in one thread, the same way on every run. It is also the template for
//! a new netmod: `endpoint.rs` is the part that every netmod has, and `fabric.rs` stands for the driver.
//! `local.rs` stands for shared memory, so that simulations also take the direct calls within a node.
//!
//! This crate is internal to nemra: use the `nemra` crate.

mod endpoint;
mod fabric;
mod local;

pub use endpoint::Sim;
pub use fabric::{Config, Fabric};
pub use local::{SimLocal, SimMemory};
