//! How fast a connection has shown itself to be.

use std::time::{Duration, Instant};

/// The measure halves the weight of the past whenever it covers this much busy time.
const MEMORY: Duration = Duration::from_millis(200);
/// A link that was too slow to be given anything is tried again after this long.
const STALE_AFTER: Duration = Duration::from_secs(5);

/// Counts time only while ranges are under way.
#[derive(Default)]
pub(crate) struct Pace {
    /// The bytes that have been asked for, and have not arrived.
    flying: usize,
    /// When a range last ended, or began with no other under way.
    since: Option<Instant>,
    bytes: usize,
    busy: Duration,
}

impl Pace {
    pub(crate) fn flying(&self) -> usize {
        self.flying
    }

    /// Whether ranges are under way, and none has ever ended.
    pub(crate) fn is_stuck(&self) -> bool {
        self.flying > 0 && self.bytes == 0
    }

    /// In bytes a second, once it rests on `least` bytes.
    pub(crate) fn speed(&self, least: usize) -> Option<f64> {
        (self.bytes >= least.max(1) && !self.busy.is_zero()).then(|| self.bytes as f64 / self.busy.as_secs_f64())
    }

    pub(crate) fn begin(&mut self, len: usize, now: Instant) {
        if self.flying == 0 {
            self.since = Some(now);
        }
        self.flying += len;
    }

    pub(crate) fn end(&mut self, len: usize, now: Instant) {
        if self.busy > MEMORY {
            (self.bytes, self.busy) = (self.bytes / 2, self.busy / 2);
        }
        self.flying -= len;
        self.bytes += len;
        self.busy += self.since.replace(now).map_or(Duration::ZERO, |since| now - since);
    }

    pub(crate) fn forget_if_stale(&mut self, now: Instant) {
        if self.flying == 0 && self.since.is_some_and(|since| now - since >= STALE_AFTER) {
            *self = Self::default();
        }
    }
}
