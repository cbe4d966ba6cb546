//! Cancelling a send whose offer no receive has matched.
//!
//! Only a fetch ends an offer, and a netmod may report that before an earlier frame. So the receiver first says that it
//! has withdrawn the message, and does its empty fetch once the sender has noted that.

use nemra_netmod::{Error, ErrorKind, OpId, Rank};

use crate::channel::{Channel, Core};
use crate::receive::Message;
use crate::routing::Via;
use crate::wire::{self, Offer};

impl Channel {
    /// Tries to cancel `op`, if it is a send. It then ends with [`ErrorKind::Cancelled`], unless its data has left or a
    /// receive has matched it. Either way it no longer waits for a receive.
    pub fn recall(&mut self, op: OpId) {
        // It follows the offer, so it cannot name a later send that has the same id.
        if let Some(key) = self.core.ops.pending_send(op) {
            self.core.outbox.post(key.peer, wire::RECALL, op.0.into(), &[]);
            self.progress();
        }
    }
}

impl Core {
    pub(crate) fn on_recall(&mut self, sender: Rank, send: u32) {
        if let Some(Message::Offered(offer, _)) = self.take_offer(sender, send) {
            self.outbox.post(sender, wire::RECALLED, 0, bytemuck::bytes_of(&offer));
        }
    }

    /// `None` means that the frame is malformed.
    pub(crate) fn on_recalled(&mut self, receiver: Rank, offer: Offer) -> Option<()> {
        let op = OpId(offer.send);
        self.ops.pending_send(op).filter(|key| key.peer == receiver)?;
        self.ops.get(op).error = Some(Error::new(ErrorKind::Cancelled, "the send was cancelled"));
        self.outbox.post(receiver, wire::RELEASE, 0, bytemuck::bytes_of(&offer));
        Some(())
    }

    pub(crate) fn on_release(&mut self, sender: Rank, offer: Offer, via: Via) {
        self.discard(sender, Message::Offered(offer, via));
    }
}
