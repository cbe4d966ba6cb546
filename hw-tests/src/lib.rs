//! What the tests between two hosts share, and the soak. `ci/hw` runs them.
//!
//! This crate is internal to nemra.
#![forbid(unsafe_code)]

mod hosts;
mod shell;
pub mod soak;

pub use hosts::{Place, SideLink};
pub use shell::{Finally, shell};
