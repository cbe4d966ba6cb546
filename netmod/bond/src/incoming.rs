//! The stream from one peer: each frame once, however often it is replayed.
//!
//! A sender starts no later than the receiver has acknowledged. So no connection is ever ahead of the stream, and
//! nothing has to be put back in order.

use crate::wire::{self, Note, Violation};

/// The receiver acknowledges this many times in a window...
const ACKNOWLEDGEMENTS: usize = 16;
/// ...or, while it waits for a frame of its own to take one along, at least this many. A packet of its own would cost an
/// exchange of long messages a fifteenth of its time.
const FEWEST_ACKNOWLEDGEMENTS: usize = 3;

pub(crate) struct Incoming {
    /// All before this position has been delivered.
    received: u64,
    /// The weight of what has come since the last acknowledgement.
    unacknowledged: usize,
    owes_acknowledgement: bool,
    /// Whether the carrier lets an acknowledgement share the packet of a frame.
    pub(crate) can_prepend: bool,
    /// It does, and this rank has sent a frame since the last acknowledgement that went alone. So another is likely.
    has_replied: bool,
}

impl Incoming {
    pub(crate) fn new(origin: u64) -> Self {
        Self {
            received: origin,
            unacknowledged: 0,
            owes_acknowledgement: false,
            can_prepend: false,
            has_replied: false,
        }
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

    /// Has an acknowledgement sent if too much of `window` waits for one, and returns whether it does.
    #[inline]
    pub(crate) fn acknowledge_if_due(&mut self, window: usize) -> bool {
        self.acknowledge_from(window / if self.has_replied { FEWEST_ACKNOWLEDGEMENTS } else { ACKNOWLEDGEMENTS })
    }

    /// Notes that a frame is about to leave, and returns whether an acknowledgement should go with it.
    #[inline]
    pub(crate) fn acknowledge_with_reply(&mut self, window: usize) -> bool {
        self.has_replied = self.can_prepend;
        self.can_prepend && self.acknowledge_from(window / ACKNOWLEDGEMENTS)
    }

    /// Like `send_acknowledgement`, for one that needs a packet of its own.
    pub(crate) fn send_acknowledgement_alone(&mut self, send: impl FnOnce(Note) -> bool) -> bool {
        self.has_replied &= !self.owes_acknowledgement;
        self.send_acknowledgement(send)
    }

    /// Hands `send` the acknowledgement, if one is owed. Returns false if it is refused.
    pub(crate) fn send_acknowledgement(&mut self, send: impl FnOnce(Note) -> bool) -> bool {
        if self.owes_acknowledgement && send(Note::Acknowledge(self.received)) {
            (self.owes_acknowledgement, self.unacknowledged) = (false, 0);
        }
        !self.owes_acknowledgement
    }
}
