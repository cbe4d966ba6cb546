//! Sending: straight to the transport while there is credit, and else through the peer's backlog.

use nemra_base::{Error, ErrorKind, OpId, Rank, RawBuf, Result, abort_on_panic};
use nemra_layout::Data;
use nemra_netmod::{Frame, Header, Local, Outcome};

use super::Channel;
use crate::active::check_tag;
use crate::matching::{Context, Key};
use crate::ops::{Activity, DONE};
use crate::peers::Life;
use crate::query::Query;
use crate::send::{Form, Outgoing};
use crate::transports::Via;
use crate::{rendezvous, wire};

impl<L: Local> Channel<L> {
    /// Starts a tagged message to `key.peer`.
    ///
    /// # Safety
    /// `data` must stay readable and unchanged until the operation finishes or the channel is dropped.
    #[inline(always)]
    pub unsafe fn send(&mut self, key: Key, data: RawBuf) -> OpId {
        // SAFETY: the caller vouches for `data`.
        unsafe { self.start_send(key, wire::EAGER, &[], data, Form::Tagged) }
    }

    /// Like `send`, with a signature that plays no part in matching. The receive's status has it.
    ///
    /// # Safety
    /// As for `send`.
    #[inline(always)]
    pub unsafe fn send_signed(&mut self, key: Key, signature: u32, data: RawBuf) -> OpId {
        // SAFETY: the caller vouches for `data`.
        unsafe { self.start_send(key, wire::SIGNED, &signature.to_ne_bytes(), data, Form::Tagged) }
    }

    /// Like `send`, but finishes only once a receive has matched the message.
    ///
    /// # Safety
    /// As for `send`.
    pub unsafe fn send_synchronous(&mut self, key: Key, data: Data) -> OpId {
        // SAFETY: the caller vouches for `data`.
        unsafe { self.send_through_backlog(key, wire::RTS, &[], data, Form::Rendezvous) }
    }

    /// Starts an active message. It finishes when the payload has left, not when the handler has run.
    ///
    /// # Safety
    /// As for `send`.
    #[inline]
    pub unsafe fn send_active(&mut self, to: Rank, tag: u8, payload: RawBuf) -> Result<OpId> {
        check_tag(tag)?;
        // SAFETY: the caller vouches for `payload`.
        Ok(unsafe { self.start_send(Key::new(Context(0), to, tag.into()), tag, &[], payload, Form::Frames) })
    }

    /// Starts a tagged message if it can be copied to the transport at once, and otherwise does nothing.
    #[inline(always)]
    pub fn send_now(&mut self, key: Key, data: &[u8]) -> Option<OpId> {
        self.send_frame(key, wire::EAGER, &[], data)
    }

    /// Sends a query with the next progress. It is dropped if the peer has failed.
    pub fn send_query(&mut self, query: Query) {
        query.send(&mut self.protocols.services);
    }

    /// Tries to cancel `op`, if it is a send. It then ends with [`ErrorKind::Cancelled`], unless its data has left or a
    /// receive has matched it. Either way it no longer waits for a receive.
    pub fn recall(&mut self, op: OpId) {
        let is_to_self =
            self.protocols.services.ops.key_if(op, Activity::Send).is_some_and(|key| key.peer == self.rank());
        if rendezvous::recall(&mut self.protocols.services, op) {
            // With no other rank to ask, programs expect the outcome at once.
            while self.progress() && is_to_self && !self.is_finished(op) {}
        }
    }

    /// For a caller that is about to wait for a synchronous send: an error if no receive can ever match it.
    pub fn check_receiver(&mut self, key: Key) -> Result<()> {
        if key.peer != self.rank() {
            return Ok(());
        }
        // Earlier messages to this rank may yet use the receive up.
        while self.protocols.receives.awaits(key) {
            if !self.progress() {
                return Ok(());
            }
        }
        let text = format!("{} would wait for ever in a synchronous send to itself; start the receive first", key.peer);
        Err(Error::new(ErrorKind::InvalidArgument, text))
    }

    /// # Safety
    /// As for `send`.
    #[inline(always)]
    unsafe fn start_send(&mut self, key: Key, handler: u8, prefix: &[u8], data: RawBuf, form: Form) -> OpId {
        // SAFETY: the caller vouches for `data`.
        unsafe {
            let sent = self.send_frame(key, handler, prefix, data.as_slice());
            sent.unwrap_or_else(|| self.send_later(key, handler, prefix, data, form))
        }
    }

    #[inline(always)]
    pub(super) fn send_frame(&mut self, key: Key, handler: u8, prefix: &[u8], payload: &[u8]) -> Option<OpId> {
        let header = Header { handler, word: key.word };
        match self.protocols.services.outbox.credit(key.peer).spend(prefix.len(), payload.len())? {
            Via::Local => self.transports.local().push(key.peer, Frame { header, prefix, payload }).then_some(DONE),
            Via::Network => self.send_on_network(key, handler, prefix, payload),
        }
    }

    #[inline(never)]
    fn send_on_network(&mut self, key: Key, handler: u8, prefix: &[u8], payload: &[u8]) -> Option<OpId> {
        let frame = Frame { header: Header { handler, word: key.word }, prefix, payload };
        let op = self.protocols.services.ops.start(activity(handler), key, RawBuf::EMPTY);
        let outcome = abort_on_panic(|| self.transports.get(Via::Network).try_send(key.peer, frame, Some(op)));
        self.settle_frame(op, outcome)
    }

    /// The operation of a frame that a netmod was given with `op`, unless it was refused.
    #[inline(always)]
    pub(super) fn settle_frame(&mut self, op: OpId, outcome: Outcome) -> Option<OpId> {
        // Also after a frame that has left, so that a wait ends the netmod's burst, and the next frame leaves at once.
        self.transports.note_unflushed();
        if outcome == Outcome::Queued {
            return Some(op);
        }
        self.protocols.services.ops.abandon(op);
        (outcome == Outcome::Sent).then_some(DONE)
    }

    /// # Safety
    /// As for `send`.
    #[inline(never)]
    unsafe fn send_later(&mut self, key: Key, handler: u8, prefix: &[u8], data: RawBuf, form: Form) -> OpId {
        // SAFETY: the caller makes the same promise.
        unsafe { self.send_through_backlog(key, handler, prefix, data.into(), form) }
    }

    /// # Safety
    /// As for `send`.
    #[inline]
    pub(super) unsafe fn send_through_backlog(
        &mut self,
        key: Key,
        handler: u8,
        prefix: &[u8],
        data: Data,
        form: Form,
    ) -> OpId {
        let op = self.protocols.services.ops.start(activity(handler), key, RawBuf::EMPTY);
        if self.is_refused(op) {
            return op;
        }
        self.connect(key.peer);
        if self.protocols.services.outbox.take_poll(key.peer, data.len()) {
            self.progress();
        }
        let services = &mut self.protocols.services;
        match (services.peers.life(key.peer), form) {
            // A leaving peer still runs handlers.
            (Life::Alive, _) | (Life::Leaving(_), Form::Frames) => {
                let outgoing = Outgoing::new(Header { handler, word: key.word }, prefix, data, form, Some(op));
                services.submit(&mut self.transports, key.peer, outgoing);
            }
            (Life::Leaving(cause) | Life::Gone(cause) | Life::Failed(cause), _) => {
                services.ops.finish(op, Err(cause.clone()));
            }
        }
        op
    }
}

#[inline(always)]
fn activity(handler: u8) -> Activity {
    if wire::USER_HANDLERS.contains(&handler) { Activity::ActiveMessage } else { Activity::Send }
}
