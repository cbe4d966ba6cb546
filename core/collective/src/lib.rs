//! Collectives as schedules of sends, receives and local steps, and the engine that runs them over the channel.
//!
//! This crate is internal to nemra: use the `nemra` crate.

use nemra_channel::Channel;
use nemra_netmod::Params;

/// One rank's collectives.
pub struct Engine;

impl Engine {
    /// An engine with nothing to run.
    pub fn new(_: &Params) -> Self {
        Self
    }

    /// Takes the channel's notices. Returns whether there was one.
    pub fn advance(&mut self, channel: &mut Channel) -> bool {
        std::iter::from_fn(|| channel.next_notice()).count() != 0
    }
}
