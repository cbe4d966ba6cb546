//! Tagged receives, probes and cancels, and the messages that arrive before their receive.

use nemra_netmod::{Error, ErrorKind, OpId, Params, Rank, RawBuf, Result, limits};
use rustc_hash::FxHashMap;

use crate::channel::{Channel, Core, Deferred};
use crate::matching::{Key, Unexpected};
use crate::ops::{Activity, Stage, Status};
use crate::outbox::Route;
use crate::routing::Via;
use crate::wire::{self, ENVELOPE_BYTES, Offer, Throttle};

const SHORT: usize = 40;
/// What the queue's tables take for each message, at most, while they double.
const TABLE_BYTES: usize = 3 * ENVELOPE_BYTES;

/// An unexpected message and its signature. A short one lies in words, so that it moves in few instructions.
pub(crate) enum Message {
    Short([u64; SHORT / 8], u8, u32),
    Long(Vec<u8>, u32),
    Offered(Offer, Via),
}

impl Message {
    pub(crate) fn len(&self) -> usize {
        match self {
            Self::Short(_, len, _) => usize::from(*len),
            Self::Long(bytes, _) => bytes.len(),
            Self::Offered(offer, _) => offer.len as usize,
        }
    }

    fn status(&self, key: Key) -> Status {
        let (Self::Short(_, _, signature) | Self::Long(_, signature) | Self::Offered(Offer { signature, .. }, _)) =
            self;
        Status { source: key.peer, tag: key.tag(), len: self.len(), signature: *signature }
    }

    fn cost(&self) -> usize {
        ENVELOPE_BYTES + if let Self::Long(bytes, _) = self { bytes.len() } else { 0 }
    }
}

/// The unexpected messages, and their budget.
pub(crate) struct Held {
    pub(crate) queue: Unexpected<Message>,
    /// Where each offer is in the queue, by its sender and its send.
    offers: FxHashMap<(Rank, u32), usize>,
    bytes: usize,
    most_bytes: usize,
    most_messages: usize,
    /// Up to this many messages, the queue is within its limit and there is memory for its tables.
    checked_messages: usize,
    /// The peers that were asked to hold messages back.
    throttled: Vec<Rank>,
}

impl Held {
    pub(crate) fn new(params: &Params) -> Self {
        let (most_bytes, most_messages) = (params.unexpected_bytes.0, params.unexpected_messages as usize);
        let (queue, offers, throttled) = Default::default();
        Self {
            queue,
            offers,
            bytes: 0,
            most_bytes,
            most_messages,
            checked_messages: most_messages.min(1024),
            throttled,
        }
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
            return Ok(Some(message.status(found)));
        }
        self.core.expect(key).map(|()| None)
    }

    /// How many messages wait for a receive.
    pub fn unexpected_count(&self) -> usize {
        self.core.held.queue.len()
    }

    /// The keys of those messages, in no particular order.
    pub fn unexpected_keys(&self) -> impl Iterator<Item = Key> {
        self.core.held.queue.iter().map(|(key, _)| key)
    }

    /// Drops the oldest unexpected message that `key` accepts, and lets its sender go on.
    pub fn discard(&mut self, key: Key) -> Option<Status> {
        let (found, message) = self.core.take_held(key)?;
        let status = message.status(found);
        self.core.discard(found.peer, message);
        Some(status)
    }

    /// Ends a receive that no message has matched with [`ErrorKind::Cancelled`]. Returns whether `op` was one.
    pub fn cancel(&mut self, op: OpId) -> bool {
        let posted = !self.is_finished(op) && self.core.ops.get(op).stage == Stage::Posted;
        if posted {
            self.core.fail_posted(op, Error::new(ErrorKind::Cancelled, "the receive was cancelled"));
        }
        posted
    }

    /// Like `cancel`, for an operation that was given to `listen`. It may have ended, and its id be another's by now.
    pub fn cancel_listened(&mut self, op: OpId, token: u32) -> bool {
        self.core.ops.has_listener(op, token) && self.cancel(op)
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
            Message::Short(bytes, len, signature) => {
                self.deliver_signed(op, found, signature, &bytemuck::bytes_of(&bytes)[..len.into()]);
            }
            Message::Long(bytes, signature) => {
                self.deliver_signed(op, found, signature, &bytes);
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

    #[inline(always)]
    fn deliver_signed(&mut self, op: OpId, key: Key, signature: u32, body: &[u8]) {
        self.ops.get(op).signature = signature;
        self.deliver(op, key, body);
    }

    fn fetch(&mut self, op: OpId, key: Key, offer: Offer, via: Via) {
        self.ops.get(op).signature = offer.signature;
        let into = self.ops.matched(op, key, offer.len as usize);
        self.deferred.push_back(Deferred::Fetch { peer: key.peer, via, ticket: offer.ticket, into, op });
    }

    /// A whole message has arrived. Returns whether a receive was there for it.
    #[inline(always)]
    pub(crate) fn on_eager(&mut self, key: Key, body: &[u8]) -> bool {
        let receive = self.posted.take(key);
        match receive {
            Some(op) => self.deliver(op, key, body),
            None => self.hold_copy(key, 0, body),
        }
        receive.is_some()
    }

    /// The same for one with a signature.
    #[inline(always)]
    pub(crate) fn on_signed(&mut self, key: Key, signature: u32, body: &[u8]) -> bool {
        let receive = self.posted.take(key);
        match receive {
            Some(op) => self.deliver_signed(op, key, signature, body),
            None => self.hold_copy(key, signature, body),
        }
        receive.is_some()
    }

    /// A whole message has been assembled, since no receive was there for its first frame.
    pub(crate) fn on_assembled(&mut self, key: Key, signature: u32, body: Vec<u8>) {
        let Some(op) = self.posted.take(key) else { return self.hold(key, Message::Long(body, signature)) };
        self.deliver_signed(op, key, signature, &body);
        self.outbox.buffers.give_back(body);
    }

    pub(crate) fn on_offer(&mut self, key: Key, offer: Offer, via: Via) {
        match self.posted.take(key) {
            Some(op) => self.fetch(op, key, offer, via),
            None => self.hold(key, Message::Offered(offer, via)),
        }
    }

    #[inline(never)]
    fn hold_copy(&mut self, key: Key, signature: u32, body: &[u8]) {
        if body.len() > SHORT {
            return match self.outbox.buffers.copy(body) {
                Ok(copy) => self.hold(key, Message::Long(copy, signature)),
                Err(cause) => self.fail_for_memory(key.peer, &cause),
            };
        }
        let mut short = [0u64; _];
        // SAFETY: it is an exclusive array. `fill` spares a word or two the call to `memcpy`.
        unsafe { RawBuf::of_mut(bytemuck::bytes_of_mut(&mut short)).fill(body) };
        self.hold(key, Message::Short(short, body.len() as u8, signature));
    }

    #[inline(always)]
    fn hold(&mut self, key: Key, message: Message) {
        if self.troubled && self.is_closed(key.context()).is_some() {
            return self.discard(key.peer, message);
        }
        if self.held.queue.len() >= self.held.checked_messages && !self.admit_one_more(key.peer) {
            return;
        }
        let held = &mut self.held;
        self.outbox.peer(key.peer).held += 1;
        held.bytes += message.cost();
        let send = if let Message::Offered(offer, _) = &message { Some(offer.send) } else { None };
        let id = held.queue.push(key, message);
        if let Some(send) = send {
            held.offers.insert((key.peer, send), id);
        }
        if held.bytes > held.most_bytes {
            self.throttle(key.peer);
        }
    }

    /// Whether `peer` has at least its equal share of `total` messages. One within its share is spared, or one flood
    /// would take the next senders with it.
    fn is_flooding(&self, peer: Rank, total: usize) -> bool {
        let peers = &self.outbox.peers;
        self.held.queue.len() >= total && peers[peer.index()].held as usize >= total.div_ceil(peers.len())
    }

    /// Returns whether the queue may take another message from `peer`, and otherwise cuts the peer off.
    #[cold]
    fn admit_one_more(&mut self, peer: Rank) -> bool {
        let (len, most) = (self.held.queue.len(), self.held.most_messages);
        if self.is_flooding(peer, most) {
            let what = format!("was cut off: {most} messages wait for a receive; raise NEMRA_UNEXPECTED_MESSAGES");
            self.fail_peer(peer, Error::peer_failed(peer, what));
            return false;
        }
        // The tables would abort the process if they could not grow, so a trial comes first.
        if len < most
            && let Err(cause) = limits::reserve(&mut Vec::<u8>::new(), len * TABLE_BYTES, "for unexpected messages")
        {
            self.fail_for_memory(peer, &cause);
            return false;
        }
        self.held.checked_messages = most.min(2 * len);
        true
    }

    #[inline(never)]
    fn throttle(&mut self, peer: Rank) {
        // The rest is room for what is on its way before the sender hears of it.
        let nearly_full = self.held.most_messages - self.held.most_messages / 8;
        let wanted = if self.is_flooding(peer, nearly_full) { Throttle::AllButEmpty } else { Throttle::AllButTiny };
        let asked = &mut self.outbox.peer(peer).throttling;
        if wanted > *asked {
            if std::mem::replace(asked, wanted) == Throttle::Off {
                self.held.throttled.push(peer);
            }
            self.outbox.post(peer, wire::THROTTLE, wanted as u64, &[]);
        }
    }

    #[inline(always)]
    pub(crate) fn take_held(&mut self, key: Key) -> Option<(Key, Message)> {
        let (found, message) = self.held.queue.take(key)?;
        if let Message::Offered(offer, _) = &message {
            self.held.offers.remove(&(found.peer, offer.send));
        }
        self.release_budget(found.peer, &message);
        Some((found, message))
    }

    /// Takes the offer that belongs to one of `sender`'s sends, if it waits for a receive.
    pub(crate) fn take_offer(&mut self, sender: Rank, send: u32) -> Option<Message> {
        let (_, message) = self.held.queue.remove(self.held.offers.remove(&(sender, send))?);
        self.release_budget(sender, &message);
        Some(message)
    }

    #[inline(always)]
    fn release_budget(&mut self, sender: Rank, message: &Message) {
        let held = &mut self.held;
        self.outbox.peer(sender).held -= 1;
        held.bytes -= message.cost();
        while held.bytes <= held.most_bytes / 2
            && let Some(peer) = held.throttled.pop()
        {
            self.outbox.peer(peer).throttling = Throttle::Off;
            self.outbox.post(peer, wire::THROTTLE, Throttle::Off as u64, &[]);
        }
    }

    /// Drops a message that nobody will receive, and lets its sender go on.
    pub(crate) fn discard(&mut self, peer: Rank, message: Message) {
        if let Message::Offered(Offer { ticket, .. }, via) = message {
            let op = self.ops.start_plain(Activity::Receive, peer);
            self.ops.detach(op, ());
            self.deferred.push_back(Deferred::Fetch { peer, via, ticket, into: RawBuf::EMPTY, op });
        }
    }
}
