//! New frames, offers and fetches. A frame is kept only after it has been sent, so that the copy does not delay it.

use std::cell::RefCell;

use nemra_base::{OpId, RawBuf};
use nemra_netmod::{Frame, Header, Outcome, PackedFrame, Portion, Rail, Ticket};

use super::Peer;
use crate::calls::{Purpose, Range};
use crate::rails::Rails;
use crate::shared::Shared;
use crate::wire::{BondTicket, Stamp};

impl Peer {
    /// Has `send` put a frame on the carrier, if that has all earlier ones and the window has room.
    #[inline]
    fn send_with(
        &mut self,
        (len, op): (usize, Option<OpId>),
        rails: &mut Rails,
        shared: &mut Shared,
        send: impl FnOnce(&mut Self, &mut dyn Rail, Option<OpId>) -> Outcome,
    ) -> Outcome {
        let Some((rail, stamp)) = self.open_carrier(rails, shared) else { return Outcome::Refused };
        let outcome = send(self, &mut rails[rail], op.map(|_| shared.calls.next_name()));
        if outcome != Outcome::Refused {
            shared.counters[rail].bytes_sent += len as u64;
        }
        if let (Outcome::Queued, Some(op)) = (outcome, op) {
            shared.calls.begin(self.rank, stamp, Purpose::Frame(shared.operations.begin(op)));
        }
        outcome
    }

    /// The carrier, made ready for a new frame, if it can take one.
    #[inline]
    fn open_carrier(&mut self, rails: &mut Rails, shared: &Shared) -> Option<(usize, Stamp)> {
        let carrier = self.carrier.filter(|_| self.outgoing.is_open(shared.tuning.window));
        self.has_refused = carrier.is_none();
        let (rail, stamp) = carrier?;
        if self.incoming.acknowledge_with_reply(shared.tuning.window) {
            self.prepend_acknowledgement(&mut rails[rail]);
        }
        Some((rail, stamp))
    }

    /// One that is refused stays owed, for the next frame or the next sweep.
    #[cold]
    fn prepend_acknowledgement(&mut self, rail: &mut dyn Rail) {
        self.incoming.send_acknowledgement(|note| {
            let (header, body) = note.to_frame();
            rail.try_prepend(self.rank, Frame::new(header, &body))
        });
    }

    #[inline]
    pub(crate) fn send(
        &mut self,
        frame: Frame<'_>,
        op: Option<OpId>,
        rails: &mut Rails,
        shared: &mut Shared,
    ) -> Outcome {
        self.send_with((frame.body_len(), op), rails, shared, |this, rail, call| {
            let outcome = rail.try_send(this.rank, frame, call);
            if outcome != Outcome::Refused {
                this.outgoing.keep(frame);
            }
            outcome
        })
    }

    pub(crate) fn send_packed(
        &mut self,
        frame: PackedFrame<'_>,
        op: Option<OpId>,
        rails: &mut Rails,
        shared: &mut Shared,
    ) -> Outcome {
        if frame.len == 0 {
            let outcome = self.send(Frame::new(frame.header, frame.prefix), op, rails, shared);
            if outcome != Outcome::Refused {
                (frame.pack)(&mut []);
            }
            return outcome;
        }
        // The payload exists only in the rail's room, so this copy must come first.
        self.send_with((frame.body_len(), op), rails, shared, |this, rail, call| {
            let outgoing = RefCell::new(&mut this.outgoing);
            let pack = &|room: &mut [u8]| {
                (frame.pack)(room);
                outgoing.borrow_mut().keep(Frame { header: frame.header, prefix: frame.prefix, payload: room });
            };
            rail.try_send_packed(this.rank, PackedFrame { pack, ..frame }, call)
        })
    }

    /// # Safety
    /// Unless the outcome is a refusal, `data` must stay readable and unchanged until `op` completes.
    pub(crate) unsafe fn send_zero_copy(
        &mut self,
        (lead, rest, data): (Frame<'_>, Header, RawBuf),
        op: OpId,
        rails: &mut Rails,
        shared: &mut Shared,
    ) -> Outcome {
        let Some((rail, stamp)) = self.open_carrier(rails, shared) else { return Outcome::Refused };
        let outcome = if rails[rail].zero_copy_lengths().contains(&data.len()) {
            // SAFETY: if the rail keeps the data, a call of that name holds the operation, below.
            let outcome =
                unsafe { rails[rail].try_send_zero_copy(self.rank, lead, rest, data, shared.calls.next_name()) };
            if outcome == Outcome::Refused {
                return outcome;
            }
            shared.counters[rail].bytes_sent += (lead.body_len() + data.len()) as u64;
            outcome
        } else {
            // The carrier has changed to another kind, and gets the data as frames.
            self.outgoing.fall_behind();
            self.make_due(shared);
            Outcome::Sent
        };
        let hold = shared.operations.begin(op);
        if outcome == Outcome::Queued {
            shared.calls.begin(self.rank, stamp, Purpose::Frame(shared.operations.share(&hold)));
        }
        self.outgoing.keep(lead);
        // SAFETY: the operation does not complete while it is held.
        unsafe { self.outgoing.keep_lent(rest, data, hold) };
        Outcome::Queued
    }

    /// # Safety
    /// `from` must stay readable and unchanged until `op` completes.
    pub(crate) unsafe fn offer(&mut self, from: RawBuf, op: OpId, rails: &mut Rails, shared: &mut Shared) -> Ticket {
        let hold = shared.operations.begin(op);
        if let Some(cause) = self.end_cause() {
            shared.operations.release(hold, Err(cause.clone()));
            return Ticket::default();
        }
        // SAFETY: the operation does not complete while it is held.
        let offer = unsafe { self.offers.open(from, hold) };
        let on_carrier = self.carrier.and_then(|(rail, stamp)| {
            let on = (self.rank, rail, stamp);
            Some((stamp, self.offers.ticket(offer, on, &mut rails[rail], &mut shared.calls, &mut shared.operations)?))
        });
        // A rail gives an empty ticket when its connection has broken, and it has yet to say so.
        let on_carrier = on_carrier.filter(|(_, ticket)| *ticket != Ticket::default());
        let (stamp, of_rail) = on_carrier.unwrap_or((Stamp::NONE, Ticket::default()));
        BondTicket { offer, stamp, of_rail }.into()
    }

    /// # Safety
    /// `into` must stay writable and otherwise unused until `op` completes.
    pub(crate) unsafe fn fetch(
        &mut self,
        ticket: Ticket,
        portion: Portion,
        into: RawBuf,
        op: OpId,
        shared: &mut Shared,
    ) {
        let (ticket, hold) = (BondTicket::from(ticket), shared.operations.begin(op));
        if let Some(cause) = self.end_cause() {
            return shared.operations.release(hold, Err(cause.clone()));
        }
        let range = Range { offer: ticket.offer, offset: portion.offset, into, whole: into, hold };
        self.fetches.begin(ticket, &range, portion.is_last, &mut self.links);
        if into.is_empty() {
            return self.on_arrived(range, shared);
        }
        self.fetches.queue(range);
        self.make_due(shared);
    }
}
