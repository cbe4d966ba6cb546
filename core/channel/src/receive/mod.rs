//! The receiving side of tagged messages: pairing receives with messages.

mod contexts;
mod failures;
mod unexpected;

use std::ptr::NonNull;

use nemra_base::{Copier, Error, OpId, Rank, RawBuf, Result};
use nemra_layout::Data;
use slab::Slab;

use self::contexts::Contexts;
pub use self::contexts::Traffic;
use self::unexpected::{Message, UnexpectedMessages};
use crate::matching::{Key, Posted};
use crate::ops::{Activity, Ops, Room, Status};
use crate::params::Params;
use crate::rejection::Rejection;
use crate::rendezvous::Announced;
use crate::services::Services;

/// A message that a probe has matched, so that no receive but its own can take it.
#[derive(Debug)]
#[must_use = "its sender may wait until it is received or discarded"]
pub struct Matched(usize);

/// The buffer of every receive in here stays writable until its operation finishes: `start` demands that.
pub(crate) struct Receives {
    posted: Posted,
    unexpected: UnexpectedMessages,
    matched: Slab<(Key, Message)>,
    contexts: Contexts,
    /// Set once this rank is leaving, which closes every context.
    all_closed: Option<Error>,
    /// A rank has failed or left, or a context is closed. Until then, a receive need not look for a reason to fail.
    needs_checks: bool,
    /// A death leaves wildcard receives posted, and interrupts them until the program acknowledges it.
    pub(crate) awaits_acknowledgements: bool,
}

/// What the program does.
impl Receives {
    pub(crate) fn new(size: u32, params: &Params) -> Self {
        let (posted, matched, contexts) = Default::default();
        let unexpected = UnexpectedMessages::new(size, params);
        Self {
            posted,
            unexpected,
            matched,
            contexts,
            all_closed: None,
            needs_checks: false,
            awaits_acknowledgements: false,
        }
    }

    /// # Safety
    /// `into` must stay writable and otherwise unused until the operation finishes or the channel is dropped.
    #[inline(always)]
    pub(crate) unsafe fn start(&mut self, services: &mut Services, key: Key, into: RawBuf) -> OpId {
        let op = services.ops.start(Activity::Posted, key, into);
        if self.unexpected.len() == 0 && !self.needs_checks && !services.peers.is_unused(key.peer) {
            self.posted.push(key, op);
        } else {
            self.match_or_post(services, key, op);
        }
        op
    }

    /// # Safety
    /// `room` must stay valid and otherwise unused until the operation finishes or the channel is dropped.
    pub(crate) unsafe fn start_growing(&mut self, services: &mut Services, key: Key, room: NonNull<dyn Room>) -> OpId {
        let op = services.ops.start(Activity::Posted, key, RawBuf::EMPTY);
        // SAFETY: the caller makes the same promise.
        unsafe { services.ops.give_room(op, room) };
        self.match_or_post(services, key, op);
        op
    }

    /// Like `start`, into memory that may have gaps.
    ///
    /// # Safety
    /// As for `start`.
    #[inline(always)]
    pub(crate) unsafe fn start_data(&mut self, services: &mut Services, key: Key, into: &Data) -> OpId {
        let op = services.ops.start(Activity::Posted, key, RawBuf::EMPTY);
        services.ops.give_data(op, into.clone());
        self.match_or_post(services, key, op);
        op
    }

    /// For a receive that has just started, and has its memory.
    #[cold]
    #[inline(never)]
    fn match_or_post(&mut self, services: &mut Services, key: Key, op: OpId) {
        match self.unexpected.take(services, key) {
            Some((found, message)) => deliver(services, op, found, message),
            None => match self.expect(services, key) {
                Ok(()) => self.posted.push(key, op),
                Err(cause) => services.ops.finish(op, Err(cause)),
            },
        }
    }

    /// Notes that something waits for a message that `key` accepts, unless none can come.
    fn expect(&mut self, services: &mut Services, key: Key) -> Result<()> {
        if let Some(cause) = self.context_failure(key.context()) {
            return Err(cause.clone());
        }
        let failure = if key.peer != Key::ANY_SOURCE {
            services.peers.want(key.peer);
            services.peers.absence(key.peer).cloned()
        } else if self.needs_checks && !self.awaits_acknowledgements {
            self.contexts.take_unreported(key.context())
        } else {
            None
        };
        failure.map_or(Ok(()), Err)
    }

    /// Like `expect`, for a probe, which an interruption fails.
    fn expect_now(&mut self, services: &mut Services, key: Key) -> Result<()> {
        self.expect(services, key)?;
        self.unacknowledged(key).cloned().map_or(Ok(()), Err)
    }

    fn unacknowledged(&self, key: Key) -> Option<&Error> {
        let is_concerned = self.awaits_acknowledgements && key.peer == Key::ANY_SOURCE;
        is_concerned.then(|| self.contexts.first_unreported(key.context()))?
    }

    /// The death that interrupts `op`, if that is a wildcard receive which no message has matched.
    #[inline(always)]
    pub(crate) fn interruption(&self, ops: &Ops, op: OpId) -> Option<&Error> {
        if self.needs_checks { self.find_interruption(ops, op) } else { None }
    }

    #[cold]
    #[inline(never)]
    fn find_interruption(&self, ops: &Ops, op: OpId) -> Option<&Error> {
        self.unacknowledged(ops.key_if(op, Activity::Posted)?)
    }

    pub(crate) fn probe(&mut self, services: &mut Services, key: Key) -> Result<Option<Status>> {
        match self.unexpected.peek(key) {
            Some((found, message)) => Ok(Some(message.status(found))),
            None => self.expect_now(services, key).map(|()| None),
        }
    }

    /// Whether `probe` would give a message or an error. Unlike that, it reports no failure.
    pub(crate) fn can_answer(&mut self, services: &Services, key: Key) -> bool {
        let has_failed = || match key.peer {
            Key::ANY_SOURCE => self.contexts.first_unreported(key.context()).is_some(),
            peer => services.peers.absence(peer).is_some(),
        };
        let has_error = self.needs_checks && (self.context_failure(key.context()).is_some() || has_failed());
        has_error || self.unexpected.peek(key).is_some()
    }

    /// Like `probe`, and takes the message out of the queue.
    pub(crate) fn match_one(&mut self, services: &mut Services, key: Key) -> Result<Option<(Matched, Status)>> {
        let Some((found, message)) = self.unexpected.take(services, key) else {
            return self.expect_now(services, key).map(|()| None);
        };
        let status = message.status(found);
        Ok(Some((Matched(self.matched.insert((found, message))), status)))
    }

    /// # Safety
    /// As for `start`.
    pub(crate) unsafe fn start_matched(&mut self, services: &mut Services, it: Matched, into: &Data) -> OpId {
        let Some((key, message)) = self.matched.try_remove(it.0) else {
            let op = services.ops.start_plain(Activity::Receive, services.rank);
            services.ops.finish(op, Err(self.all_closed.clone().expect("only leaving drops a matched message")));
            return op;
        };
        let op = services.ops.start(Activity::Posted, key, RawBuf::EMPTY);
        services.ops.give_data(op, into.clone());
        deliver(services, op, key, message);
        op
    }

    pub(crate) fn discard_matched(&mut self, services: &mut Services, it: Matched) {
        if let Some((key, message)) = self.matched.try_remove(it.0) {
            message.discard(services, key.peer);
        }
    }

    /// Drops the oldest unexpected message that `key` accepts, and lets its sender go on.
    pub(crate) fn discard(&mut self, services: &mut Services, key: Key) -> Option<Status> {
        let (found, message) = self.unexpected.take(services, key)?;
        let status = message.status(found);
        self.throw_away(services, found, message);
        Some(status)
    }

    /// Fails `op` if it is a receive that no message has matched, and returns whether it was.
    pub(crate) fn fail(&mut self, ops: &mut Ops, op: OpId, cause: impl FnOnce() -> Error) -> bool {
        let Some(key) = ops.key_if(op, Activity::Posted) else { return false };
        self.posted.remove(key, op);
        ops.take_data(op);
        ops.finish(op, Err(cause()));
        true
    }

    /// Whether a receive with `key` would take the next message that it accepts.
    #[inline(always)]
    pub(crate) fn would_be_first(&mut self, key: Key) -> bool {
        self.posted.is_empty() && (self.unexpected.len() == 0 || self.unexpected.peek(key).is_none())
    }

    #[inline(always)]
    pub(crate) fn none_posted(&self) -> bool {
        self.posted.is_empty()
    }

    /// Whether a posted receive accepts `message`.
    pub(crate) fn awaits(&self, message: Key) -> bool {
        self.posted.accepts(message)
    }

    pub(crate) fn unexpected_count(&self) -> usize {
        self.unexpected.len()
    }

    /// The key and the length of each unexpected message, in no particular order.
    pub(crate) fn unexpected(&self) -> impl Iterator<Item = (Key, usize)> {
        self.unexpected.iter().map(|(key, message)| (key, message.status(key).len))
    }
}

/// What arrives.
impl Receives {
    /// Ends the oldest receive that accepts a whole message, and returns whether there was one.
    #[inline(always)]
    pub(crate) fn deliver_if_posted(
        &mut self,
        ops: &mut Ops,
        key: Key,
        signature: Option<u32>,
        body: &[u8],
        copier: Copier,
    ) -> bool {
        let Some(op) = self.posted.take(key) else { return false };
        if let Some(signature) = signature {
            ops.sign(op, signature);
        }
        // SAFETY: the buffer of a posted receive is writable.
        unsafe { ops.deliver(op, key, body, copier) };
        true
    }

    /// Removes the oldest receive that accepts a message whose body is still to come.
    pub(crate) fn take_posted(&mut self, key: Key) -> Option<OpId> {
        self.posted.take(key)
    }

    /// Keeps a copy of a message that `deliver_if_posted` has found no receive for.
    #[inline(always)]
    pub(crate) fn keep_copy(
        &mut self,
        services: &mut Services,
        key: Key,
        signature: u32,
        body: &[u8],
    ) -> Result<(), Rejection> {
        let message = Message::copy_of(body, signature, &mut services.buffers)?;
        self.keep(services, key, message)
    }

    /// A whole message has been assembled, since no receive was there for its first frame.
    pub(crate) fn on_assembled(
        &mut self,
        services: &mut Services,
        key: Key,
        signature: u32,
        bytes: Vec<u8>,
    ) -> Result<(), Rejection> {
        self.on_message(services, key, Message::Long { bytes, signature })
    }

    pub(crate) fn on_announced(&mut self, services: &mut Services, key: Key, it: Announced) -> Result<(), Rejection> {
        self.on_message(services, key, Message::Announced(it))
    }

    /// A sender wants its message back, which it gets unless a receive has matched it.
    pub(crate) fn on_recall(&mut self, services: &mut Services, sender: Rank, send: u32) {
        if let Some(announced) = self.unexpected.take_announced(services, sender, send) {
            announced.confirm_recall(services, sender);
        }
    }

    fn on_message(&mut self, services: &mut Services, key: Key, message: Message) -> Result<(), Rejection> {
        let Some(op) = self.posted.take(key) else { return self.keep(services, key, message) };
        deliver(services, op, key, message);
        Ok(())
    }

    #[inline(always)]
    fn keep(&mut self, services: &mut Services, key: Key, message: Message) -> Result<(), Rejection> {
        if self.context_failure(key.context()).is_none() {
            return self.unexpected.push(services, key, message);
        }
        self.throw_away(services, key, message);
        Ok(())
    }

    /// Drops a message and lets its sender go on. In a revoked context, a send that waits for it fails.
    #[cold]
    fn throw_away(&self, services: &mut Services, key: Key, message: Message) {
        match message {
            Message::Announced(it) if self.revocation(key.context()).is_some() => it.confirm_recall(services, key.peer),
            _ => message.discard(services, key.peer),
        }
    }
}

/// Gives a message to the receive `op`, which has just been started or taken from the posted queue.
#[inline(always)]
fn deliver(services: &mut Services, op: OpId, key: Key, message: Message) {
    #[inline(always)]
    fn copy_out(ops: &mut Ops, op: OpId, key: Key, signature: u32, body: &[u8]) {
        ops.sign(op, signature);
        // SAFETY: the buffer of a receive that has not finished is writable.
        unsafe { ops.deliver(op, key, body, Copier::PLAIN) };
    }
    match message {
        Message::Short { words, len, signature } => {
            copy_out(&mut services.ops, op, key, signature, &bytemuck::bytes_of(&words)[..len.into()])
        }
        Message::Long { bytes, signature } => {
            copy_out(&mut services.ops, op, key, signature, &bytes);
            services.buffers.give_back(bytes);
        }
        Message::Announced(announced) => announced.accept(services, op, key),
    }
}
