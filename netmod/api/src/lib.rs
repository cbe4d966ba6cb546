//! The contract between nemra's channel and its netmods, and the words that all floors share.
//!
//! A netmod moves frames and bulk data between ranks. It knows nothing of matching, groups or
//! launchers. [`Netmod`] states the contract, and the `conformance` module checks it.
//!
//! This crate is internal to nemra: use the `nemra` crate.

mod buffer;
#[cfg(feature = "conformance")]
pub mod conformance;
mod copy;
mod cpu;
mod error;
mod frame;
mod ids;
mod key;
pub mod limits;
mod netmod;
mod notice;
pub mod params;
pub mod ports;
mod rma;
mod unwind;

pub use buffer::RawBuf;
pub use copy::take_over_sources;
pub use cpu::{has_chiplets, prefetch_for_write};
pub use error::{Error, ErrorKind, Result};
pub use frame::{Frame, Header};
pub use ids::{OpId, Rank};
pub use key::{JobKey, Nonce, Proof, nonce};
pub use netmod::{Limits, Netmod, Outcome, Setup, Sink, Ticket, sleep_on};
pub use notice::notice;
pub use params::Params;
pub use rma::{Atomic, Region, Remote, Rma};
pub use unwind::abort_on_panic;
