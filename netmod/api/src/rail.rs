//! What a netmod adds to be one rail of a bond.

use nemra_base::{Rank, RawBuf};

use crate::{Frame, Netmod, Ticket};

/// A netmod on one adapter port or interface, whose connections can be made again.
///
/// A bond calls it, and hides from the channel all that differs from the contract of [`Netmod`]:
///
/// 1. **A lost connection is not a dead peer.** A reset ends a connection or a dial with
///    [`Sink::broken`](crate::Sink::broken). So does sending to a kernel or adapter that has not answered for about
///    [`Setup::rail_timeout`](crate::Setup::rail_timeout). Frames in flight may be lost from some point on. The peer may then
///    be dialled again, and must prove the key again.
/// 2. **`broken` and `lost` come first**: before the failures of that connection's operations, and before the next
///    `connected`. A dial from a peer that counts as connected breaks the old connection. Nothing sent on one connection
///    arrives on another.
/// 3. **`lost` is final.** The peer has closed, has broken the protocol, or was connected once and now its kernel
///    refuses a dial.
/// 4. **The last word of a ticket is zero**, since the bond uses it.
/// 5. **`arm` always gives the same descriptor.**
pub trait Rail: Netmod {
    /// What users call it, such as `tcp eth0`.
    fn label(&self) -> String;

    /// How well it suits the peer's rail of the same netmod that has `card`: more is better, and `None` is not at all.
    ///
    /// The other end must come to the same answer, since each works out the pairs of rails by itself.
    fn affinity(&self, card: &[u8]) -> Option<u8>;

    /// Whether it takes any route that the kernel knows, and so adds nothing while another rail of its netmod works.
    fn is_last_resort(&self) -> bool {
        false
    }

    /// Whether the dial to `peer` has had no answer from its kernel either, which would come even if it computed.
    fn is_dial_unanswered(&self, _peer: Rank) -> bool {
        false
    }

    /// Whether a packet costs so much that the rail has a `try_prepend`. This does not change.
    fn can_prepend(&self) -> bool {
        false
    }

    /// Takes a short frame that is to share a packet with the next one, and returns false if there is no room. That next
    /// frame leaves as soon as it would have without this.
    fn try_prepend(&mut self, _peer: Rank, _frame: Frame<'_>) -> bool {
        false
    }

    /// Announces transfers of ranges of `memory`, for a rail that would otherwise register each by itself.
    ///
    /// # Safety
    /// `memory` must belong to an operation that has not completed.
    unsafe fn anticipate(&mut self, _memory: RawBuf) {}

    /// Ends the connection to `peer` that was last reported. Its operations fail, and no other event of it follows.
    fn reset(&mut self, peer: Rank);

    /// Ends an offer without a last fetch, if it is still open. It succeeds once no fetch can touch its memory.
    fn withdraw(&mut self, peer: Rank, ticket: Ticket);
}
