//! The memory of an operation, and fitting a message into that of a receive.

use std::ptr::NonNull;

use nemra_base::{Copier, Error, ErrorKind, OpId, RawBuf, Result};
use nemra_layout::Data;

use super::owners::Owner;
use super::{Activity, Op, Ops, Stage};
use crate::matching::Key;

/// The buffer of a receive that takes a message of any length.
pub trait Room: Send {
    /// Allocates the `len` bytes of the message that has matched, if there are any. An error fails the receive.
    fn make(&mut self, len: usize) -> Result<RawBuf>;
}

/// The `memory` of an operation whose data has gaps, and is kept in `with_gaps`. It is empty, so a message for it takes
/// the slow path of one that does not fit, and the fast path needs no test for gaps.
fn gaps() -> RawBuf {
    static MARK: [u8; 1] = [0];
    RawBuf::of(&MARK[..0])
}

impl Op {
    /// Returns the part of a receive's buffer that a message of `len` bytes fills, if it fits.
    #[inline(always)]
    fn meet(&mut self, message: Key, len: usize) -> Option<RawBuf> {
        self.stage = Stage::Busy(Activity::Receive);
        self.key = message;
        self.len = len;
        self.memory.part(0, len)
    }

    fn truncation(&self, room: usize) -> Error {
        let (len, source, tag) = (self.len, self.key.peer, self.key.tag());
        let text =
            format!("a message of {len} bytes from {source} with tag {tag} was cut to fit a buffer of {room} bytes");
        Error::new(ErrorKind::Truncated, text)
    }
}

impl Ops {
    /// Keeps the memory of a receive that has just started, or of a send that is being announced.
    pub(crate) fn give_data(&mut self, id: OpId, data: Data) {
        self.get(id).memory = data.as_contiguous().unwrap_or_else(gaps);
        if data.has_gaps() {
            self.with_gaps.resize(self.with_gaps.len().max(id.0 as usize + 1), Data::EMPTY);
            self.with_gaps[id.0 as usize] = data;
        }
    }

    /// Takes that memory back. There is none the next time.
    pub(crate) fn take_data(&mut self, id: OpId) -> Data {
        match std::mem::replace(&mut self.get(id).memory, RawBuf::EMPTY) {
            memory if memory == gaps() => std::mem::replace(&mut self.with_gaps[id.0 as usize], Data::EMPTY),
            memory => memory.into(),
        }
    }

    /// Gives a receive that has just started, with no buffer, one that grows.
    ///
    /// # Safety
    /// `room` must stay valid and otherwise unused until the operation finishes or this is dropped.
    pub(crate) unsafe fn give_room(&mut self, id: OpId, room: NonNull<dyn Room>) {
        self.get(id).owner = Owner::Attended { is_watched: false };
        self.rooms.insert(id, room);
    }

    /// Notes the signature of the message that a receive has met.
    #[inline(always)]
    pub(crate) fn sign(&mut self, id: OpId, signature: u32) {
        self.get(id).signature = signature;
    }

    /// Notes that a receive has met a message of `len` bytes, and returns the part of its buffer to fill.
    #[inline(always)]
    pub(crate) fn matched(&mut self, id: OpId, message: Key, signature: u32, len: usize) -> Data {
        self.sign(id, signature);
        self.get(id).meet(message, len).map_or_else(|| self.make_fit(id), Data::from)
    }

    /// Where a message goes that does not fit its receive's `memory`: into the data with gaps, or into a buffer from the
    /// receive's [`Room`]. Failing both, the receive gets an error, and as much of the message as fits.
    #[cold]
    #[inline(never)]
    fn make_fit(&mut self, id: OpId) -> Data {
        let (data, op) = (self.take_data(id), &mut self.table[id.0 as usize]);
        if op.len <= data.len() {
            return data.part(0, op.len);
        }
        // SAFETY: the caller of `give_room` vouches for it.
        let made = self.rooms.get_mut(&id).map(|room| unsafe { room.as_mut() }.make(op.len).map(Data::from));
        made.unwrap_or_else(|| Err(op.truncation(data.len()))).unwrap_or_else(|error| {
            op.error = Some(error);
            data
        })
    }

    /// Ends a receive with a whole message.
    ///
    /// # Safety
    /// The receive's buffer must be writable.
    #[inline(always)]
    pub(crate) unsafe fn deliver(&mut self, id: OpId, message: Key, body: &[u8], copier: Copier) {
        let op = self.get(id);
        let (Some(into), owner) = (op.meet(message, body.len()), op.owner) else {
            // SAFETY: the caller makes the same promise.
            return unsafe { self.deliver_long(id, body) };
        };
        op.stage = Stage::Finished;
        // SAFETY: the caller vouches for the buffer.
        unsafe { copier.fill(into, body) };
        if !matches!(owner, Owner::Caller) {
            self.hand_over(id);
        }
    }

    /// # Safety
    /// As for `deliver`.
    #[cold]
    #[inline(never)]
    unsafe fn deliver_long(&mut self, id: OpId, body: &[u8]) {
        // SAFETY: the caller vouches for the buffer, and a new one is the receive's own.
        unsafe { self.make_fit(id).unpack(0, body) };
        self.succeed(id);
    }
}
