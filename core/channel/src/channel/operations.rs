//! Learning how an operation has ended, or handing it over to another owner.

use nemra_base::{OpId, Result};
use nemra_netmod::Local;

use super::Channel;
use crate::ops::{Activity, Completion, Listener, Status};

impl<L: Local> Channel<L> {
    /// Whether an operation has ended.
    #[inline(always)]
    pub fn is_finished(&self, op: OpId) -> bool {
        self.protocols.services.ops.is_finished(op)
    }

    /// Takes the outcome of a finished operation, whose id is then no longer valid.
    #[inline(always)]
    pub fn collect(&mut self, op: OpId) -> Completion {
        self.protocols.services.ops.collect(op)
    }

    /// Collects an operation if it has succeeded, and nothing waits for a `flush`. Otherwise it does nothing.
    #[inline(always)]
    pub fn collect_success(&mut self, op: OpId) -> Option<Status> {
        if self.is_unflushed() { None } else { self.protocols.services.ops.collect_success(op) }
    }

    /// Gives an operation up. It runs on, and `keep`, which must not use the channel, is dropped when it ends.
    pub fn detach(&mut self, op: OpId, keep: impl Sized + 'static) {
        self.then(op, move |_| drop(keep));
    }

    /// Gives an operation up. `callback` gets its outcome, and must neither unwind nor use the channel.
    pub fn then(&mut self, op: OpId, callback: impl FnOnce(Completion) + 'static) {
        self.protocols.services.ops.then(op, callback);
    }

    /// Has `take_ended` name an operation that is under way, once it has ended. It stays the caller's to collect.
    pub fn watch(&mut self, op: OpId) {
        self.protocols.services.ops.watch(op);
    }

    /// The watched operations that have ended since the last call. One that has been collected may lend its id to
    /// another.
    pub fn take_ended(&mut self) -> impl Iterator<Item = OpId> {
        self.protocols.services.ops.take_ended()
    }

    /// Whether an operation is under way that has not been given up, and so is still its caller's to wait for.
    pub fn has_unclaimed_operations(&self) -> bool {
        self.protocols.services.ops.any_unclaimed()
    }

    /// Makes a queue of completions. Its owner must empty it after each progress that `has_completions`.
    pub fn add_listener(&mut self) -> Listener {
        self.protocols.services.ops.add_listener()
    }

    /// Gives an operation up. Its outcome comes with `token` from that listener's `next_completion`.
    #[inline]
    pub fn listen(&mut self, op: OpId, listener: Listener, token: u32) {
        self.protocols.services.ops.listen(op, listener, token);
    }

    /// Whether `next_completion` has anything for any listener.
    #[inline(always)]
    pub fn has_completions(&self) -> bool {
        self.protocols.services.ops.has_completions()
    }

    /// The token and outcome of one of the listener's operations that has ended.
    #[inline(always)]
    pub fn next_completion(&mut self, listener: Listener) -> Option<(u32, Completion)> {
        self.protocols.services.ops.next_completion(listener)
    }

    /// Starts an operation that a layer above drives, so that it can be waited for like any other.
    #[inline]
    pub fn start_external(&mut self) -> OpId {
        let rank = self.rank();
        self.protocols.services.ops.start_plain(Activity::Other, rank)
    }

    /// Ends an operation from `start_external`.
    #[inline]
    pub fn finish_external(&mut self, op: OpId, result: Result<()>) {
        self.protocols.services.ops.finish(op, result);
    }
}
