//! Receives, probes and handlers, and the contexts that tagged messages travel in.

use std::ptr::NonNull;
use std::rc::Rc;

use nemra_base::{Error, ErrorKind, OpId, Rank, RawBuf, Result, abort_on_panic};
use nemra_netmod::Local;

use super::Channel;
use crate::active::Handler;
use crate::matching::{Context, Key};
use crate::ops::{Activity, Listener, Room, Status};
use crate::query::Query;
use crate::receive::{Matched, Traffic};

impl<L: Local> Channel<L> {
    /// Starts a receive. `key` may have wildcards.
    ///
    /// # Safety
    /// `into` must stay writable and otherwise unused until the operation finishes or the channel is dropped.
    #[inline(always)]
    pub unsafe fn receive(&mut self, key: Key, into: RawBuf) -> OpId {
        // SAFETY: the caller makes the same promise.
        unsafe { self.protocols.receives.start(&mut self.protocols.services, key, into) }
    }

    /// Like `receive`, into a buffer that `room` makes for the message.
    ///
    /// # Safety
    /// `room` must stay valid and otherwise unused until the operation finishes or the channel is dropped.
    pub unsafe fn receive_growing(&mut self, key: Key, room: NonNull<dyn Room>) -> OpId {
        // SAFETY: the caller makes the same promise.
        unsafe { self.protocols.receives.start_growing(&mut self.protocols.services, key, room) }
    }

    /// Like `probe`, and keeps the message for `receive_matched` or `discard_matched`.
    pub fn probe_and_match(&mut self, key: Key) -> Result<Option<(Matched, Status)>> {
        self.protocols.receives.match_one(&mut self.protocols.services, key)
    }

    /// Drops a matched message, and lets its sender go on.
    pub fn discard_matched(&mut self, message: Matched) {
        self.protocols.receives.discard_matched(&mut self.protocols.services, message);
    }

    /// Whether `probe` would give a message or an error. It changes nothing.
    pub fn can_answer_probe(&mut self, key: Key) -> bool {
        self.protocols.receives.can_answer(&self.protocols.services, key)
    }

    /// Describes the message that a receive with `key` would take now, if there is one.
    pub fn probe(&mut self, key: Key) -> Result<Option<Status>> {
        self.protocols.receives.probe(&mut self.protocols.services, key)
    }

    /// How many messages wait for a receive.
    pub fn unexpected_count(&self) -> usize {
        self.protocols.receives.unexpected_count()
    }

    /// The keys of those messages, in no particular order.
    pub fn unexpected_keys(&self) -> impl Iterator<Item = Key> {
        self.protocols.receives.unexpected().map(|(key, _)| key)
    }

    /// Drops the oldest unexpected message that `key` accepts, and lets its sender go on.
    pub fn discard(&mut self, key: Key) -> Option<Status> {
        self.protocols.receives.discard(&mut self.protocols.services, key)
    }

    /// Ends a receive that no message has matched with [`ErrorKind::Cancelled`]. Returns whether `op` was one.
    pub fn cancel(&mut self, op: OpId) -> bool {
        let cause = || Error::new(ErrorKind::Cancelled, "the receive was cancelled");
        self.protocols.receives.fail(&mut self.protocols.services.ops, op, cause)
    }

    /// Like `cancel`, for an operation that was given to `listen`. It may have ended, and its id be another's by now.
    pub fn cancel_listened(&mut self, op: OpId, listener: Listener, token: u32) -> bool {
        self.protocols.services.ops.is_listened_to(op, listener, token) && self.cancel(op)
    }

    /// For a caller that has waited long and starts nothing meanwhile: an error if no rank can ever send a message
    /// that `key` accepts.
    pub fn check_senders(&mut self, key: Key) -> Result<()> {
        self.protocols.receives.check_senders(&mut self.protocols.services, key)
    }

    /// Like `check_senders`, for a caller that waits for any of `ops`. If all are receives that no rank can match, it
    /// fails the first.
    pub fn check_hopeless(&mut self, ops: impl IntoIterator<Item = OpId>) {
        let mut first = None;
        for op in ops {
            let Some(key) = self.protocols.services.ops.key_if(op, Activity::Posted) else { return };
            let Err(cause) = self.check_senders(key) else { return };
            first.get_or_insert((op, cause));
        }
        if let Some((op, cause)) = first {
            self.protocols.receives.fail(&mut self.protocols.services.ops, op, || cause);
        }
    }

    /// Gives `tag` its handler, which runs at once for any messages that came early.
    pub fn register(&mut self, tag: u8, handler: Handler) -> Result<()> {
        self.protocols.handlers.register(&mut self.protocols.services, tag, handler)?;
        abort_on_panic(|| self.work());
        Ok(())
    }

    /// The oldest query that has arrived.
    pub fn next_query(&mut self) -> Option<Query> {
        self.protocols.queries.take_oldest()
    }

    /// Says who takes part in a context. Messages may arrive for it before.
    pub fn open_context(&mut self, context: Context, members: Rc<[Rank]>, traffic: Traffic) {
        let failed = self.failure_among(|peer| members.contains(&peer)).filter(|_| traffic == Traffic::Collectives);
        self.protocols.receives.open_context(context, members, traffic);
        self.protocols.apply_revocation(context);
        if let Some(cause) = failed {
            self.close_context(context, cause);
        }
    }

    /// Fails every receive on an open context, now and later, and drops its messages so that their sends finish.
    pub fn close_context(&mut self, context: Context, cause: Error) {
        self.protocols.receives.close_context(&mut self.protocols.services, context, &cause);
    }

    /// Why a context is closed, if it is.
    #[inline]
    pub fn context_failure(&self, context: Context) -> Option<&Error> {
        self.protocols.receives.context_failure(context)
    }

    /// Whether a context has been opened and not forgotten.
    pub fn knows_context(&self, context: Context) -> bool {
        self.protocols.receives.knows_context(context)
    }

    /// Forgets a context that this rank will not use again. Its pending operations go on.
    pub fn forget_context(&mut self, context: Context) {
        self.protocols.receives.forget_context(context);
    }
}
