//! Sending: straight to the transport if possible, and else through the peer's backlog.

use nemra_netmod::{Frame, Header, Netmod, OpId, Outcome, Rank, RawBuf, abort_on_panic};

use crate::channel::Channel;
use crate::matching::Key;
use crate::ops::{Activity, DONE, Stage};
use crate::outbox::{Form, Life, Outgoing, Route};
use crate::reduce::Scalar;
use crate::routing::Via;
use crate::wire::{self, ENVELOPE_BYTES, Offer, Prefix, Throttle};

/// How much a rank sends to a peer between two polls, in which it would hear that the peer is short of memory.
const ALLOWANCE: usize = 1 << 20;
/// Of the sends that join a backlog, one in this many polls, or the receiver would idle until the sender waits.
const POLL_EVERY: usize = 32;

impl Channel {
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
    pub unsafe fn send_synchronous(&mut self, key: Key, data: RawBuf) -> OpId {
        // SAFETY: the caller vouches for `data`.
        unsafe { self.send_through_backlog(key, wire::OFFER, &[], data, Form::Offer) }
    }

    /// # Safety
    /// As for `send`.
    #[inline(always)]
    pub(crate) unsafe fn start_send(&mut self, key: Key, handler: u8, prefix: &[u8], data: RawBuf, form: Form) -> OpId {
        // SAFETY: the caller vouches for `data`.
        unsafe {
            let sent = self.send_frame(key, handler, prefix, data.as_slice());
            sent.unwrap_or_else(|| self.send_through_backlog(key, handler, prefix, data, form))
        }
    }

    /// Sends a tagged message if shared memory takes it at once, and returns whether it did.
    #[inline(always)]
    pub fn send_locally(&mut self, key: Key, data: &[u8]) -> bool {
        let peer = self.core.outbox.peer(key.peer);
        let is_one_frame = data.len() <= peer.one_frame && !matches!(peer.route, Route::Up(Via::Netmod(_)));
        let Some(left) = peer.allowance.checked_sub(data.len() + ENVELOPE_BYTES).filter(|_| is_one_frame) else {
            return false;
        };
        peer.allowance = left;
        let frame = Frame::new(Header { handler: wire::EAGER, word: key.word }, data);
        self.transports.shm.as_mut().is_some_and(|shm| shm.push(key.peer, frame))
    }

    /// Starts a tagged message if it can be copied to the transport at once, and otherwise does nothing.
    #[inline(always)]
    pub fn send_now(&mut self, key: Key, data: &[u8]) -> Option<OpId> {
        self.send_frame(key, wire::EAGER, &[], data)
    }

    #[inline(always)]
    fn send_frame(&mut self, key: Key, handler: u8, prefix: &[u8], data: &[u8]) -> Option<OpId> {
        let peer = self.core.outbox.peer(key.peer);
        if prefix.len() + data.len() > peer.one_frame {
            return None;
        }
        peer.allowance = peer.allowance.checked_sub(data.len() + ENVELOPE_BYTES)?;
        let header = Header { handler, word: key.word };
        match peer.route {
            Route::Up(Via::Netmod(index)) => self.send_on_netmod(index, key, handler, prefix, data),
            _ => self.transports.shm.as_mut()?.push(key.peer, Frame { header, prefix, payload: data }).then_some(DONE),
        }
    }

    #[inline(never)]
    fn send_on_netmod(&mut self, index: u8, key: Key, handler: u8, prefix: &[u8], data: &[u8]) -> Option<OpId> {
        let frame = Frame { header: Header { handler, word: key.word }, prefix, payload: data };
        let op = self.core.ops.start(Stage::Busy(activity(handler)), key, RawBuf::EMPTY);
        let outcome =
            abort_on_panic(|| self.transports.netmods[usize::from(index)].try_send(key.peer, frame, Some(op)));
        // Also after a frame that has left, so that a wait ends the netmod's burst, and the next frame leaves at once.
        self.unflushed = true;
        if outcome == Outcome::Queued {
            return Some(op);
        }
        self.core.ops.abandon(op);
        (outcome == Outcome::Sent).then_some(DONE)
    }

    /// # Safety
    /// As for `send`.
    #[inline(never)]
    unsafe fn send_through_backlog(&mut self, key: Key, handler: u8, prefix: &[u8], data: RawBuf, form: Form) -> OpId {
        let op = self.core.ops.start(Stage::Busy(activity(handler)), key, RawBuf::EMPTY);
        let peer = self.core.outbox.peer(key.peer);
        let spent = peer.unpolled.saturating_sub(peer.allowance);
        if peer.backlog.is_empty() && spent + data.len().min(peer.one_frame) + ENVELOPE_BYTES > ALLOWANCE {
            (peer.unpolled, peer.allowance) = (0, 0);
            self.progress();
        } else if peer.backlog.len() % POLL_EVERY == POLL_EVERY - 1 {
            self.progress();
        }
        match &self.core.outbox.peer(key.peer).life {
            Life::Leaving(_) if form == Form::Frames => {}
            Life::Leaving(cause) | Life::Gone(cause) | Life::Failed(cause) => {
                self.core.ops.finish(op, Err(cause.clone()));
                return op;
            }
            Life::Alive => {}
        }
        let outgoing = Outgoing::new(Header { handler, word: key.word }, data, form, Some(op));
        self.submit(key.peer, Outgoing { prefix: Prefix::NONE.and(prefix), ..outgoing });
        op
    }

    /// Adds to the backlog of a peer that has not failed, and sends at once if nothing was waiting.
    pub(crate) fn submit(&mut self, to: Rank, outgoing: Outgoing) {
        let peer = self.core.outbox.peer(to);
        peer.backlog.push_back(outgoing);
        if peer.backlog.len() == 1 && abort_on_panic(|| self.pump(to)).blocked {
            self.core.outbox.waiting.push(to);
        }
    }

    pub(crate) fn pump_all(&mut self) -> bool {
        let mut moved = false;
        for index in (0..self.core.outbox.waiting.len()).rev() {
            let pumped = self.pump(self.core.outbox.waiting[index]);
            moved |= pumped.moved;
            if !pumped.blocked {
                self.core.outbox.waiting.swap_remove(index);
            }
        }
        moved
    }

    /// Sends from a peer's backlog until it is empty, the transport refuses, or it is time to poll again.
    fn pump(&mut self, to: Rank) -> Pumped {
        let mut moved = false;
        if let Route::Unused | Route::Wanted = self.core.outbox.peer(to).route {
            self.dial(to);
            moved = true;
        }
        let peer = &mut self.core.outbox.peers[to.index()];
        let unspent = std::mem::take(&mut peer.allowance);
        let Route::Up(via) = peer.route else { return Pumped { moved, blocked: false } };
        let transport = self.transports.get(via);
        let mut sent = 0;
        while let Some(outgoing) = peer.backlog.front_mut() {
            let before = outgoing.data.len();
            let step = (sent < ALLOWANCE).then(|| send_next(transport, to, outgoing, peer.throttled));
            let Some((outcome @ (Outcome::Sent | Outcome::Queued), last)) = step else {
                return Pumped { moved, blocked: true };
            };
            moved = true;
            self.unflushed |= via != Via::Shm;
            sent +=
                ENVELOPE_BYTES + if outgoing.header.handler == wire::OFFER { 0 } else { before - outgoing.data.len() };
            if last {
                if let (Outcome::Sent, Some(op)) = (outcome, outgoing.op) {
                    self.core.ops.succeed(op);
                }
                self.core.outbox.reply_bytes -= outgoing.reply_cost();
                self.core.outbox.buffers.give_back(std::mem::take(&mut outgoing.copy));
                peer.backlog.pop_front();
                peer.dequeued += 1;
            }
        }
        peer.unpolled = peer.unpolled.saturating_sub(unspent) + sent;
        if peer.throttled == Throttle::Off && matches!(peer.life, Life::Alive) {
            peer.allowance = ALLOWANCE.saturating_sub(peer.unpolled);
            peer.unpolled += peer.allowance;
        }
        Pumped { moved, blocked: false }
    }
}

struct Pumped {
    moved: bool,
    /// The route is up, and some of the backlog is left.
    blocked: bool,
}

fn activity(handler: u8) -> Activity {
    if wire::USER_HANDLERS.contains(&handler) { Activity::ActiveMessage } else { Activity::Send }
}

/// Hands the transport the next frame of `outgoing`, and says whether that was its last.
fn send_next(transport: &mut dyn Netmod, to: Rank, outgoing: &mut Outgoing, throttle: Throttle) -> (Outcome, bool) {
    let limits = transport.limits();
    if outgoing.form == Form::Tagged && (throttle.holds_back(outgoing.data.len()) || outgoing.data.len() > limits.eager)
    {
        (outgoing.form, outgoing.header.handler) = (Form::Offer, wire::OFFER);
    }
    if outgoing.form == Form::Offer {
        let (data, op) = (outgoing.data, outgoing.op.take().expect("an offer has an operation"));
        // SAFETY: the data stays readable until its operation finishes, which the transport now decides.
        let ticket = unsafe { transport.offer(to, data, op) };
        let signature = wire::split(outgoing.prefix.bytes()).map_or(0, |(signature, _)| signature);
        outgoing.prefix = Prefix::of(&Offer { len: data.len() as u64, ticket, send: op.0, signature });
        (outgoing.form, outgoing.data) = (Form::Frames, RawBuf::EMPTY);
    }

    if let (Form::Tagged | Form::Frames, Some(op)) = (outgoing.form, outgoing.op)
        // An entry's own copy is recycled as soon as the entry leaves the backlog.
        && outgoing.copy.is_empty()
        && transport.lent_lengths().contains(&outgoing.data.len())
    {
        let (begin, header) = (outgoing.beginning(), |handler| Header { handler, ..outgoing.header });
        let lead = Frame::new(header(wire::BEGIN), begin.bytes());
        // SAFETY: the data stays readable until its operation finishes, which the transport decides if it queues it.
        let outcome = unsafe { transport.try_lend(to, lead, header(wire::MORE), outgoing.data, op) };
        if outcome != Outcome::Refused {
            outgoing.data = RawBuf::EMPTY;
        }
        return (outcome, true);
    }

    let begin;
    let (mut handler, mut prefix, mut data) = (outgoing.header.handler, outgoing.prefix.bytes(), outgoing.data);
    if outgoing.form == Form::Rest {
        (handler, prefix, data) = (wire::MORE, &[], data.first(limits.frame));
    } else if outgoing.form == Form::Pieces {
        data = data.first((limits.frame - prefix.len()) / Scalar::ANY_SIZE * Scalar::ANY_SIZE);
    } else if prefix.len() + data.len() > limits.frame {
        begin = outgoing.beginning();
        // Whole cache lines, so that later pieces are copied as aligned as the first.
        (handler, prefix) = (wire::BEGIN, begin.bytes());
        data = data.first((limits.frame - prefix.len()) / 64 * 64);
    }
    let last = data.len() == outgoing.data.len();
    // SAFETY: the data lies in the entry's own copy, or stays readable until its operation finishes. It is also
    // unchanged, unless it is a get's reply from a segment: see the note on races in `remote`.
    let frame = Frame { header: Header { handler, ..outgoing.header }, prefix, payload: unsafe { data.as_slice() } };
    let outcome = transport.try_send(to, frame, outgoing.op.filter(|_| last));
    if outcome != Outcome::Refused {
        outgoing.data = outgoing.data.skip(data.len());
        match outgoing.form {
            Form::Pieces => outgoing.header.word += data.len() as u64,
            _ => outgoing.form = Form::Rest,
        }
    }
    (outcome, last)
}
