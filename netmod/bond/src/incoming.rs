//! The stream from one peer: each frame once, however often it is replayed.
//!
//! A sender starts no later than the receiver has acknowledged. So no connection is ever ahead of the stream, and
//! nothing has to be put back in order.

use crate::wire::{self, Note, Violation};

pub(crate) struct Incoming {
    /// All before this position has been delivered.
    received: u64,
    /// The weight of what has come since the last acknowledgement.
    unacknowledged: usize,
    owes_acknowledgement: bool,
}

impl Incoming {
    pub(crate) fn new(origin: u64) -> Self {
        Self { received: origin, unacknowledged: 0, owes_acknowledgement: false }
    }

    #[inline]
    pub(crate) fn received(&self) -> u64 {
        self.received
    }

    pub(crate) fn check_start(&self, position: u64) -> Result<u64, Violation> {
        let is_behind = position == self.received || wire::is_after(self.received, position);
        if is_behind { Ok(position) } else { Err(Violation("skipped part of its frames")) }
    }

    /// Counts a frame of `len` bytes on a connection that is at `position`. Unless it is an old one, returns how many
    /// of its bytes are: lent data may be cut differently the second time.
    #[inline]
    pub(crate) fn admit(&mut self, position: &mut u64, len: usize) -> Option<usize> {
        let seen = self.received.wrapping_sub(*position);
        *position = position.wrapping_add(wire::span(len));
        (seen < wire::span(len)).then(|| {
            self.received = *position;
            self.unacknowledged += wire::weight(len);
            seen as usize
        })
    }

    /// Has an acknowledgement sent if at least `weight` waits for one, and returns whether it does.
    #[inline]
    pub(crate) fn acknowledge_from(&mut self, weight: usize) -> bool {
        let is_due = self.unacknowledged >= weight;
        self.owes_acknowledgement |= is_due;
        is_due
    }

    /// Hands `send` the acknowledgement, if one is owed. Returns false if it is refused.
    pub(crate) fn send_acknowledgement(&mut self, send: impl FnOnce(Note) -> bool) -> bool {
        if self.owes_acknowledgement && send(Note::Acknowledge(self.received)) {
            (self.owes_acknowledgement, self.unacknowledged) = (false, 0);
        }
        !self.owes_acknowledgement
    }
}
