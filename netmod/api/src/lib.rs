//! The contract between nemra's channel and its netmods.
//!
//! A netmod moves frames and bulk data between ranks. It knows nothing of matching, groups or
//! launchers. [`Netmod`] states the contract, and the `conformance` module checks it.
//!
//! This crate is internal to nemra: use the `nemra` crate.

#[cfg(feature = "conformance")]
pub mod conformance;
mod factory;
mod frame;
mod local;
mod netmod;
mod rail;
mod rma;

pub use factory::{Factory, OnNode, Rails, Setup};
pub use frame::{Frame, Header, PackedFrame};
pub use local::{Direction, Local, SharedMemory, YieldToPeer};
pub use netmod::{Limits, MOST_TRANSPORTS, Netmod, Outcome, Portion, Sink, Ticket, sleep_on};
pub use rail::Rail;
pub use rma::{Atomic, NO_KEY, Region, RegionKey, Remote, Rma};
