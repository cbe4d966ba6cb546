//! What a bond is given beside its rails.

use std::time::{Duration, Instant};

use nemra_base::{Rank, Result};

/// The world outside the rails. A simulation has its own.
pub trait Host {
    /// The time.
    fn now(&self) -> Instant;

    /// The card of `peer`'s bond. It is needed to dial a peer that has made the first connection itself.
    fn card(&mut self, peer: Rank) -> Result<Vec<u8>>;

    /// Shows the user one line.
    fn tell(&mut self, line: &str);
}

/// A bond's limits. `window` and `origin` must be the same on every rank.
#[derive(Clone, Copy, Debug)]
pub struct Tuning {
    /// How long every rail to a peer must be silent, at least, before the peer is given up.
    pub peer_timeout: Duration,
    /// Frames to a peer are refused while this many bytes are kept for replay.
    pub window: usize,
    /// The shortest range that is worth a fetch of its own.
    pub shortest_range: usize,
    /// The position of the first frame. Tests choose one that soon wraps.
    pub origin: u64,
}

impl Tuning {
    /// The limits for real networks. The window fills 100 Gbit/s for a round trip of 120 us. It stays below
    /// a power of two, so that the frame which fills it does not double the buffer.
    pub fn new(peer_timeout: Duration) -> Self {
        Self { peer_timeout, window: 1536 << 10, shortest_range: 64 << 10, origin: 0 }
    }
}
