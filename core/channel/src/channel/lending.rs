//! Lending the channel to a helper thread, which must run none of the program's code.

use nemra_netmod::Local;

use super::Channel;
use crate::deferred::Deferred;
use crate::ops::Activity;

/// Up to this many operations, a look at all of them is quick.
const FEW: usize = 4096;

impl<L: Local> Channel<L> {
    /// Says whether the calls from now on come from a helper thread. Meanwhile, handlers and the closures of `then` and
    /// `detach` wait.
    ///
    /// Taking it back calls those closures. The handlers run with the next `progress`, after `recall_postponed`.
    pub fn lend(&mut self, is_lent: bool) {
        if std::mem::replace(&mut self.is_lent, is_lent) != is_lent {
            self.transports.all().for_each(|transport| transport.lend(is_lent));
            self.protocols.handlers.lend(is_lent);
            self.protocols.services.ops.lend(is_lent);
        }
    }

    /// Whether a helper thread has it.
    pub fn is_lent(&self) -> bool {
        self.is_lent
    }

    /// If it `has_postponed_messages`, closes the shortcuts by which a wait would pass them, and returns true.
    pub fn recall_postponed(&mut self) -> bool {
        if !self.has_postponed_messages() {
            return false;
        }
        self.transports.note_unflushed();
        let deferred = &mut self.protocols.services.deferred;
        if !matches!(deferred.front(), Some(Deferred::Handle)) {
            deferred.push_front(Deferred::Handle);
        }
        true
    }

    /// Whether active messages have arrived while it was lent, and have not been handled.
    #[inline]
    pub fn has_postponed_messages(&self) -> bool {
        self.protocols.handlers.has_postponed()
    }

    /// Whether a helper has put off so many that it should stop, and let their senders wait.
    pub fn is_saturated(&self) -> bool {
        self.protocols.handlers.is_saturated()
    }

    /// Whether progress has anything to finish, or with `only_sends` anything to send.
    pub fn is_busy(&mut self, only_sends: bool) -> bool {
        let counts = |activity| !only_sends || matches!(activity, Activity::Send | Activity::ActiveMessage);
        self.has_work() || self.protocols.services.ops.any_pending_with(counts)
    }

    /// A quick `is_busy`. It may be true for an idle channel too.
    pub fn may_be_busy(&mut self) -> bool {
        self.protocols.services.ops.peak() > FEW || self.is_busy(false)
    }
}
