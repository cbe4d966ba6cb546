//! Tagged receives, probes and cancels, and the messages that arrive before their receive.

use nemra_netmod::{Error, ErrorKind, OpId, Params, Rank, RawBuf, Result};

use crate::channel::{Channel, Core, Deferred};
use crate::matching::{Key, Unexpected};
use crate::ops::{Activity, Stage, Status};
use crate::outbox::Route;
use crate::routing::Via;
use crate::wire::{self, ENVELOPE_BYTES, Offer};

const SHORT: usize = 40;

/// An unexpected message. A short one lies in words, so that it moves in few instructions.
pub(crate) enum Message {
    Short([u64; SHORT / 8], u8),
    Long(Vec<u8>),
    Offered(Offer, Via),
}

impl Message {
    pub(crate) fn len(&self) -> usize {
        match self {
            Self::Short(_, len) => usize::from(*len),
            Self::Long(bytes) => bytes.len(),
            Self::Offered(offer, _) => offer.len as usize,
        }
    }

    fn cost(&self) -> usize {
        ENVELOPE_BYTES + if let Self::Long(bytes) = self { bytes.len() } else { 0 }
    }
}

/// The unexpected messages, and their budget.
pub(crate) struct Held {
    pub(crate) queue: Unexpected<Message>,
    bytes: usize,
    most_bytes: usize,
    most_messages: usize,
    /// The peers that were asked to send only offers.
    throttled: Vec<Rank>,
}

impl Held {
    pub(crate) fn new(params: &Params) -> Self {
        let (most_bytes, most_messages) = (params.unexpected_bytes.0, params.unexpected_messages as usize);
        Self { queue: Unexpected::default(), bytes: 0, most_bytes, most_messages, throttled: Vec::new() }
    }
}

impl Channel {
    /// Starts a receive. `key` may have wildcards.
    ///
    /// # Safety
    /// `into` must stay writable and otherwise unused until the operation finishes or the channel is dropped.
    #[inline(always)]
    pub unsafe fn receive(&mut self, key: Key, into: RawBuf) -> OpId {
        let core = &mut self.core;
        let op = core.ops.start(Stage::Posted, key, into);
        let unrouted = core.outbox.peers.get(key.peer.index()).is_some_and(|peer| matches!(peer.route, Route::Unused));
        if core.held.queue.is_empty() && !core.troubled && !unrouted {
            core.posted.push(key, op);
        } else {
            core.match_or_post(key, op);
        }
        op
    }

    /// Describes the message that a receive with `key` would take now, if there is one.
    pub fn probe(&mut self, key: Key) -> Result<Option<Status>> {
        if let Some((found, message)) = self.core.held.queue.peek(key) {
            return Ok(Some(Status { source: found.peer, tag: found.tag(), len: message.len() }));
        }
        self.core.expect(key).map(|()| None)
    }

    /// Ends a receive that no message has matched with [`ErrorKind::Cancelled`]. Returns whether `op` was one.
    pub fn cancel(&mut self, op: OpId) -> bool {
        let posted = !self.is_finished(op) && self.core.ops.get(op).stage == Stage::Posted;
        if posted {
            self.core.fail_posted(op, Error::new(ErrorKind::Cancelled, "the receive was cancelled"));
        }
        posted
    }
}

impl Core {
    #[cold]
    #[inline(never)]
    fn match_or_post(&mut self, key: Key, op: OpId) {
        let Some((found, message)) = self.take_held(key) else {
            return match self.expect(key) {
                Ok(()) => self.posted.push(key, op),
                Err(cause) => self.ops.finish(op, Err(cause)),
            };
        };
        match message {
            Message::Short(bytes, len) => self.deliver(op, found, &bytemuck::bytes_of(&bytes)[..len.into()]),
            Message::Long(bytes) => {
                self.deliver(op, found, &bytes);
                self.outbox.buffers.give_back(bytes);
            }
            Message::Offered(offer, via) => self.fetch(op, found, offer, via),
        }
    }

    pub(crate) fn fail_posted(&mut self, op: OpId, cause: Error) {
        self.posted.remove(self.ops.get(op).key, op);
        self.ops.finish(op, Err(cause));
    }

    /// Fails the posted receives whose key passes `test`, and returns whether there was one.
    pub(crate) fn fail_posted_if(&mut self, cause: &Error, test: impl Fn(Key) -> bool) -> bool {
        if self.posted.is_empty() {
            return false;
        }
        let doomed = self.ops.pending().filter(|(_, op)| op.stage == Stage::Posted && test(op.key));
        let doomed: Vec<_> = doomed.map(|(id, _)| id).collect();
        doomed.iter().for_each(|&op| self.fail_posted(op, cause.clone()));
        !doomed.is_empty()
    }

    #[inline(always)]
    fn deliver(&mut self, op: OpId, key: Key, body: &[u8]) {
        // SAFETY: the caller of `receive` keeps the buffer writable until the operation finishes.
        unsafe { self.ops.deliver(op, key, body) };
    }

    fn fetch(&mut self, op: OpId, key: Key, offer: Offer, via: Via) {
        let into = self.ops.matched(op, key, offer.len as usize);
        self.deferred.push_back(Deferred::Fetch { peer: key.peer, via, ticket: offer.ticket, into, op });
    }

    /// A whole message has arrived. Returns whether a receive was there for it.
    #[inline(always)]
    pub(crate) fn on_eager(&mut self, key: Key, body: &[u8]) -> bool {
        let receive = self.posted.take(key);
        match receive {
            Some(op) => self.deliver(op, key, body),
            None => self.hold_copy(key, body),
        }
        receive.is_some()
    }

    /// A whole message has been assembled, since no receive was there for its first frame.
    pub(crate) fn on_assembled(&mut self, key: Key, body: Vec<u8>) {
        let Some(op) = self.posted.take(key) else { return self.hold(key, Message::Long(body)) };
        self.deliver(op, key, &body);
        self.outbox.buffers.give_back(body);
    }

    pub(crate) fn on_offer(&mut self, key: Key, offer: Offer, via: Via) {
        match self.posted.take(key) {
            Some(op) => self.fetch(op, key, offer, via),
            None => self.hold(key, Message::Offered(offer, via)),
        }
    }

    #[inline(never)]
    fn hold_copy(&mut self, key: Key, body: &[u8]) {
        if body.len() > SHORT {
            let copy = self.outbox.buffers.copy(body);
            return self.hold(key, Message::Long(copy));
        }
        let mut short = [0u64; _];
        // SAFETY: it is an exclusive array. `fill` spares a word or two the call to `memcpy`.
        unsafe { RawBuf::of_mut(bytemuck::bytes_of_mut(&mut short)).fill(body) };
        self.hold(key, Message::Short(short, body.len() as u8));
    }

    #[inline(always)]
    fn hold(&mut self, key: Key, message: Message) {
        if self.troubled && self.is_closed(key.context()).is_some() {
            return self.discard(key.peer, message);
        }
        let (held, ranks) = (&mut self.held, self.outbox.peers.len());
        let sender = self.outbox.peer(key.peer);
        // A sender within its share is spared, or one flood would take the next senders with it.
        if held.queue.len() >= held.most_messages && sender.held as usize >= held.most_messages.div_ceil(ranks) {
            return self.cut_off_flood(key.peer);
        }
        sender.held += 1;
        held.bytes += message.cost();
        held.queue.push(key, message);
        if held.bytes > held.most_bytes && !std::mem::replace(&mut sender.throttling, true) {
            held.throttled.push(key.peer);
            self.outbox.post(key.peer, wire::THROTTLE, 1, &[]);
        }
    }

    #[cold]
    fn cut_off_flood(&mut self, peer: Rank) {
        let most = self.held.most_messages;
        let what = format!("was cut off: {most} messages wait for a receive; raise NEMRA_UNEXPECTED_MESSAGES");
        self.fail_peer(peer, Error::peer_failed(peer, what));
    }

    #[inline(always)]
    pub(crate) fn take_held(&mut self, key: Key) -> Option<(Key, Message)> {
        let held = &mut self.held;
        let (found, message) = held.queue.take(key)?;
        self.outbox.peer(found.peer).held -= 1;
        held.bytes -= message.cost();
        while held.bytes <= held.most_bytes / 2
            && let Some(peer) = held.throttled.pop()
        {
            self.outbox.peer(peer).throttling = false;
            self.outbox.post(peer, wire::THROTTLE, 0, &[]);
        }
        Some((found, message))
    }

    /// Drops a message that nobody will receive, and lets its sender go on.
    pub(crate) fn discard(&mut self, peer: Rank, message: Message) {
        if let Message::Offered(Offer { ticket, .. }, via) = message {
            let op = self.ops.start_plain(Activity::Receive, peer);
            self.ops.detach(op, Box::new(()));
            self.deferred.push_back(Deferred::Fetch { peer, via, ticket, into: RawBuf::EMPTY, op });
        }
    }
}
