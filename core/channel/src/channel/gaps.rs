//! Sends and receives of data that may have gaps. Without any, each does what its plain form does.

use nemra_base::{OpId, RawBuf, abort_on_panic};
use nemra_layout::Data;
use nemra_netmod::{Header, Local, Outcome, PackedFrame};

use super::Channel;
use crate::matching::Key;
use crate::ops::{Activity, DONE};
use crate::receive::Matched;
use crate::send::Form;
use crate::transports::Via;
use crate::wire;

impl<L: Local> Channel<L> {
    /// Like `send`, or with a `signature` like `send_signed`.
    ///
    /// # Safety
    /// As for `send`.
    pub unsafe fn send_data(&mut self, key: Key, signature: Option<u32>, data: &Data) -> OpId {
        let bytes = signature.unwrap_or(0).to_ne_bytes();
        let (handler, prefix) = if signature.is_some() { (wire::SIGNED, &bytes[..]) } else { (wire::EAGER, &[][..]) };
        // SAFETY: the caller vouches for `data`.
        unsafe {
            let sent = match data.as_contiguous() {
                Some(memory) => self.send_frame(key, handler, prefix, memory.as_slice()),
                None => self.send_packed(key, handler, prefix, data),
            };
            sent.unwrap_or_else(|| self.send_through_backlog(key, handler, prefix, data.clone(), Form::Tagged))
        }
    }

    /// Like `receive`.
    ///
    /// # Safety
    /// As for `receive`.
    pub unsafe fn receive_data(&mut self, key: Key, into: &Data) -> OpId {
        // SAFETY: the caller makes the same promise.
        unsafe { self.protocols.receives.start_data(&mut self.protocols.services, key, into) }
    }

    /// Starts to receive a matched message.
    ///
    /// # Safety
    /// As for `receive`.
    pub unsafe fn receive_matched(&mut self, message: Matched, into: &Data) -> OpId {
        // SAFETY: the caller makes the same promise.
        unsafe { self.protocols.receives.start_matched(&mut self.protocols.services, message, into) }
    }

    /// Packs a message into one frame, if there is credit and room for that.
    ///
    /// # Safety
    /// `data` must be readable.
    unsafe fn send_packed(&mut self, key: Key, handler: u8, prefix: &[u8], data: &Data) -> Option<OpId> {
        let services = &mut self.protocols.services;
        let via = services.outbox.credit(key.peer).spend(prefix.len(), data.len())?;
        // SAFETY: the caller vouches for `data`, and the room is the transport's.
        let pack = &|room: &mut [u8]| unsafe { data.pack(0, room) };
        let frame = PackedFrame { header: Header { handler, word: key.word }, prefix, len: data.len(), pack };
        if via == Via::Local {
            return (self.transports.local().try_send_packed(key.peer, frame, None) == Outcome::Sent).then_some(DONE);
        }
        let op = services.ops.start(Activity::Send, key, RawBuf::EMPTY);
        let outcome = abort_on_panic(|| self.transports.get(via).try_send_packed(key.peer, frame, Some(op)));
        self.settle_frame(op, outcome)
    }
}
