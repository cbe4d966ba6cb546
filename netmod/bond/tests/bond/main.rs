//! A bond on simulated rails.

mod conformance;
mod failover;
mod malformed;
#[path = "../../testing/network.rs"]
mod network;
mod pair;
mod storms;
mod striping;
