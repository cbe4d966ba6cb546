//! A message whose data stays with its sender until a receive has matched it.
//!
//! The sender offers the data to its transport, and sends an RTS with the ticket. The receiver fetches the data, which
//! ends both operations. The state is in the table of operations and in the transports. If either side has
//! gaps, `streams` moves the data.
//!
//! Only a fetch ends an offer, and a netmod may report that before an earlier frame. So cancelling a send takes four
//! steps: `RECALL`, `RECALLED` once the receiver has withdrawn the message, `RELEASE` once the sender has noted that,
//! and an empty fetch.

use nemra_base::{Error, ErrorKind, OpId, Rank};
use nemra_layout::Data;
use nemra_netmod::Portion;

use crate::deferred::Deferred;
use crate::matching::{Context, Key};
use crate::ops::Activity;
use crate::rejection::Rejection;
use crate::services::Services;
use crate::transports::Via;
use crate::wire::{self, ReadyToSend};

/// An RTS that has arrived, and the transport that has its data.
pub(crate) struct Announced {
    rts: ReadyToSend,
    via: Via,
}

impl Announced {
    pub(crate) fn parse(body: &[u8], via: Via) -> Result<Self, Rejection> {
        Ok(Self { rts: wire::split(body)?.0, via })
    }

    pub(crate) fn len(&self) -> usize {
        self.rts.len()
    }

    pub(crate) fn signature(&self) -> u32 {
        self.rts.signature
    }

    /// The sender's name for its send.
    pub(crate) fn send(&self) -> u32 {
        self.rts.send
    }

    /// Fetches the data for the receive that has matched it.
    pub(crate) fn accept(self, services: &mut Services, op: OpId, key: Key) {
        let into = services.ops.matched(op, key, self.signature(), self.len());
        self.fetch(services, key.peer, into, op);
    }

    /// Ends the send without taking its data.
    pub(crate) fn decline(self, services: &mut Services, sender: Rank) {
        let op = services.ops.start_plain(Activity::Receive, sender);
        services.ops.detach(op, ());
        self.fetch(services, sender, Data::EMPTY, op);
    }

    /// Tells the sender that no receive will match it, since it has been recalled or its context revoked.
    pub(crate) fn confirm_recall(self, services: &mut Services, sender: Rank) {
        services.post(sender, wire::RECALLED, 0, bytemuck::bytes_of(&self.rts));
    }

    fn fetch(self, services: &mut Services, peer: Rank, into: Data, op: OpId) {
        let Self { rts, via } = self;
        services.deferred.push_back(match rts.ticket().zip(into.as_contiguous()) {
            Some((ticket, into)) => Deferred::Fetch { peer, via, ticket, portion: Portion::LAST, into, op },
            None => Deferred::Stream { peer, via, rts, into, op },
        });
    }
}

/// Asks the receiver to withdraw the message of `op`. Returns whether that is a send which is under way.
pub(crate) fn recall(services: &mut Services, op: OpId) -> bool {
    let Some(key) = services.ops.key_if(op, Activity::Send) else { return false };
    // It follows the RTS, so it cannot name a later send that has the same id.
    services.post(key.peer, wire::RECALL, op.0.into(), &[]);
    true
}

/// Recalls every send that is under way in a context.
pub(crate) fn recall_all(services: &mut Services, context: Context) {
    let in_context = Vec::from_iter(services.ops.pending().filter(|(.., key)| key.context() == context));
    for (op, ..) in in_context {
        recall(services, op);
    }
}

/// `revocation` gives the error of a context that has been revoked.
pub(crate) fn on_recalled<'a>(
    services: &mut Services,
    receiver: Rank,
    body: &[u8],
    revocation: impl FnOnce(Context) -> Option<&'a Error>,
) -> Result<(), Rejection> {
    let (rts, _): (ReadyToSend, _) = wire::split(body)?;
    let op = OpId(rts.send);
    let key = services.ops.key_if(op, Activity::Send).filter(|key| key.peer == receiver);
    let cause = revocation(key.ok_or(Rejection::Malformed("it names no send to that rank"))?.context()).cloned();
    services.ops.set_error(op, cause.unwrap_or_else(|| Error::new(ErrorKind::Cancelled, "the send was cancelled")));
    services.post(receiver, wire::RELEASE, 0, bytemuck::bytes_of(&rts));
    Ok(())
}
