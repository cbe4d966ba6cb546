//! What survivors of a failure use: revoking a context, and agreeing.

use nemra_base::{Error, OpId, Rank};
use nemra_netmod::Local;

use super::Channel;
use crate::agreement::Vote;
use crate::matching::Context;

impl<L: Local> Channel<L> {
    /// Closes an open context at all its members, with [`ErrorKind::Revoked`](nemra_base::ErrorKind::Revoked).
    pub fn revoke(&mut self, context: Context) {
        if let Some(members) = self.protocols.receives.members(context) {
            self.protocols.on_revocation(context, members[0]);
        }
    }

    /// This rank's contexts that have been revoked, the oldest first.
    #[inline]
    pub fn revoked(&self) -> &[Context] {
        self.protocols.revocations.own()
    }

    /// From now on a death does not fail receives from any source, but interrupts them until it is acknowledged.
    pub fn await_acknowledgements(&mut self) {
        self.protocols.receives.awaits_acknowledgements = true;
    }

    /// The death that interrupts `op`, which stays posted.
    #[inline(always)]
    pub fn interruption(&self, op: OpId) -> Option<&Error> {
        self.protocols.receives.interruption(&self.protocols.services.ops, op)
    }

    /// Whether `op` has finished or is interrupted.
    #[inline(always)]
    pub fn is_over(&self, op: OpId) -> bool {
        self.is_finished(op) || self.interruption(op).is_some()
    }

    /// Fails `op` if it is interrupted, and returns whether it was.
    #[inline(always)]
    pub fn fail_if_interrupted(&mut self, op: OpId) -> bool {
        let Some(cause) = self.interruption(op).cloned() else { return false };
        self.protocols.receives.fail(&mut self.protocols.services.ops, op, || cause)
    }

    /// Keeps the deaths so far from failing or interrupting a receive from any source.
    pub fn acknowledge_failures(&mut self, context: Context) {
        self.protocols.receives.forget_unreported(context);
    }

    /// Starts the next agreement among `members`, which works in a closed context too. Returns its operation and number.
    pub fn agree(&mut self, context: Context, members: &[Rank], vote: Vote) -> (OpId, u32) {
        self.protocols.agreements.start(&mut self.protocols.services, context, members.to_vec(), vote)
    }

    /// The outcome of an agreement whose operation has finished. It is the same at all live members.
    pub fn take_outcome(&mut self, context: Context, number: u32) -> Option<Vote> {
        self.protocols.agreements.take_outcome(context, number)
    }
}
