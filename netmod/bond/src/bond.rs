//! The netmod: the calls of its contract, and which peers are tended when.

use std::mem;
use std::ops::Range;
use std::os::fd::BorrowedFd;
use std::time::Instant;

use nemra_base::{Error, OpId, Rank, RawBuf, Result};
use nemra_netmod::{Frame, Header, Limits, Netmod, Outcome, PackedFrame, Portion, Rail, Rma, Sink, Ticket};
use slab::Slab;

use crate::adapters::Registration;
use crate::arrivals::Arrivals;
use crate::peers::Peers;
use crate::rails::{Rails, each_bit};
use crate::shared::{Ending, Order, SWEEP_EVERY, Shared};
use crate::{Host, Tuning, card};

/// Lent data is copied by the first poll that has nothing else to do, or else after this many. Waiting for the
/// acknowledgement instead would make a long exchange take half as long again.
const BUSY_POLLS_PER_LOAN: u32 = 64;

/// A [`Netmod`] made of rails.
pub struct Bond {
    pub(crate) rails: Rails,
    pub(crate) peers: Peers,
    pub(crate) shared: Shared,
    pub(crate) registrations: Slab<Registration>,
    pub(crate) has_atomics: bool,
    limits: Limits,
    /// The peers that a rail has refused something for. Every poll tries again.
    blocked: Vec<Rank>,
    /// The peers that may keep lent data.
    lenders: Vec<Rank>,
    /// The polls until that is copied, even if all of them are busy.
    loan_polls: u32,
    next_sweep: Instant,
}

impl Bond {
    /// Joins `rails` for a rank in a job of `size`. The fastest netmod's rails come first.
    ///
    /// # Panics
    /// If there is no rail.
    pub fn new(size: u32, rails: Vec<Box<dyn Rail>>, tuning: Tuning, host: Box<dyn Host>) -> Result<Self> {
        // Any frame may have to be replayed on any rail.
        let frame = rails.iter().map(|rail| rail.limits().frame).min().expect("a bond has a rail");
        let mut rails = Rails::new(rails)?;
        // Any of them may be the one that reaches a peer's first.
        let has_atomics = rails.all_mut().iter_mut().filter_map(|rail| rail.rma()).all(|rma| rma.has_atomics());
        Ok(Self {
            registrations: Slab::new(),
            has_atomics,
            limits: Limits { frame, ..rails[0].limits() },
            peers: Peers::new(size, (0..rails.all().len()).map(|rail| rails.kind(rail)).collect(), tuning)?,
            blocked: Vec::new(),
            lenders: Vec::new(),
            loan_polls: 0,
            next_sweep: host.now(),
            shared: Shared::new(tuning, host, &rails),
            rails,
        })
    }

    /// Carries out the orders, and then tends the peers that are due.
    fn work(&mut self) {
        loop {
            while let Some(order) = self.shared.orders.pop_front() {
                match order {
                    Order::Reset { peer, rail } => self.rails[rail].reset(peer),
                    Order::Withdraw { peer, offer } => self.peers.meet(peer).withdraw(offer, &mut self.rails),
                    Order::Close(peer) => self.rails.all_mut().iter_mut().for_each(|rail| rail.close_peer(peer)),
                }
            }
            let Some(rank) = self.shared.due.pop() else { return };
            let peer = self.peers.meet(rank);
            if !peer.tend(&mut self.rails, &mut self.shared) && !mem::replace(&mut peer.is_blocked, true) {
                self.blocked.push(rank);
            }
        }
    }

    #[inline]
    fn has_work(&self) -> bool {
        !(self.shared.orders.is_empty() && self.shared.due.is_empty())
    }

    /// Tries again what was refused, and returns whether a peer has got rid of all that.
    fn retry_blocked(&mut self) -> bool {
        let count = self.blocked.len();
        self.blocked.retain(|&rank| {
            let peer = self.peers.meet(rank);
            peer.is_blocked = !peer.tend(&mut self.rails, &mut self.shared);
            peer.is_blocked
        });
        self.blocked.len() < count
    }

    fn copy_loans(&mut self) {
        self.lenders.retain(|&rank| {
            let peer = self.peers.meet(rank);
            peer.is_lender = !peer.copy_loans(&mut self.shared);
            peer.is_lender
        });
    }

    #[inline]
    fn has_reports(&self) -> bool {
        !self.shared.endings.is_empty() || self.shared.operations.has_reports()
    }

    fn report(&mut self, sink: &mut dyn Sink) {
        for (peer, ending) in self.shared.endings.drain(..) {
            match ending {
                Ending::Unreachable(cause) => sink.unreachable(peer, cause),
                Ending::Lost(cause) => sink.lost(peer, cause),
                Ending::Silent(cause) => sink.silent(peer, cause),
            }
        }
        self.shared.operations.report(sink);
    }

    #[inline]
    fn check(&self, header: Header, len: usize) {
        assert!(len <= self.limits.frame && header.handler != Header::RESERVED, "a frame is outside the limits");
    }
}

impl Netmod for Bond {
    fn name(&self) -> &'static str {
        "bond"
    }

    fn limits(&self) -> Limits {
        self.limits
    }

    fn card(&self) -> Vec<u8> {
        let cards: Vec<_> = self.rails.all().iter().map(|rail| (rail.name().as_bytes(), rail.card())).collect();
        card::to_bytes(&cards.iter().map(|(name, card)| card::Entry { name, card }).collect::<Vec<_>>())
    }

    fn connect(&mut self, peer: Rank, card: &[u8]) -> Result<()> {
        self.peers.meet(peer).connect(card, &mut self.rails, &mut self.shared)
    }

    fn watch(&mut self, peer: Rank) {
        self.peers.meet(peer).watch(&mut self.shared);
    }

    fn try_send(&mut self, peer: Rank, frame: Frame<'_>, op: Option<OpId>) -> Outcome {
        self.check(frame.header, frame.body_len());
        self.peers.meet(peer).send(frame, op, &mut self.rails, &mut self.shared)
    }

    fn try_send_packed(&mut self, peer: Rank, frame: PackedFrame<'_>, op: Option<OpId>) -> Outcome {
        self.check(frame.header, frame.body_len());
        self.peers.meet(peer).send_packed(frame, op, &mut self.rails, &mut self.shared)
    }

    fn carrier(&self, peer: Rank) -> Option<&dyn Netmod> {
        Some(&self.rails[self.peers.get(peer)?.route()])
    }

    fn zero_copy_lengths(&self) -> Range<usize> {
        self.rails[0].zero_copy_lengths()
    }

    unsafe fn try_send_zero_copy(
        &mut self,
        rank: Rank,
        lead: Frame<'_>,
        rest: Header,
        data: RawBuf,
        op: OpId,
    ) -> Outcome {
        self.check(lead.header, lead.body_len());
        self.check(rest, 0);
        let peer = self.peers.meet(rank);
        // SAFETY: the caller makes the same promise, since the outcome is never `Sent`.
        let outcome = unsafe { peer.send_zero_copy((lead, rest, data), op, &mut self.rails, &mut self.shared) };
        if outcome != Outcome::Refused && !mem::replace(&mut peer.is_lender, true) {
            if self.lenders.is_empty() {
                self.loan_polls = BUSY_POLLS_PER_LOAN;
            }
            self.lenders.push(rank);
        }
        outcome
    }

    fn flush(&mut self) {
        if !self.blocked.is_empty() {
            self.retry_blocked();
        }
        if self.has_work() {
            self.work();
        }
        self.rails.flush();
    }

    unsafe fn offer(&mut self, peer: Rank, from: RawBuf, op: OpId) -> Ticket {
        // SAFETY: the caller makes the same promise.
        unsafe { self.peers.meet(peer).offer(from, op, &mut self.rails, &mut self.shared) }
    }

    unsafe fn fetch(&mut self, peer: Rank, ticket: Ticket, portion: Portion, into: RawBuf, op: OpId) {
        // SAFETY: the caller makes the same promise.
        unsafe { self.peers.meet(peer).fetch(ticket, portion, into, op, &mut self.shared) };
        self.work();
    }

    fn poll(&mut self, sink: &mut dyn Sink) -> bool {
        let mut moved = false;
        for rail in each_bit(self.rails.begin_poll()) {
            moved |=
                self.rails.poll(rail, &mut Arrivals { rail, peers: &mut self.peers, shared: &mut self.shared, sink });
            // Before the next rail's turn, which must not serve a connection that the peer has called broken.
            if self.has_work() {
                self.work();
                self.rails.flush();
                moved = true;
            }
        }
        if !self.blocked.is_empty() {
            moved |= self.retry_blocked();
            self.rails.flush();
        }
        if !self.lenders.is_empty() {
            self.loan_polls = self.loan_polls.saturating_sub(1);
            if !moved || self.loan_polls == 0 {
                self.copy_loans();
            }
        }
        if self.has_reports() {
            self.report(sink);
            moved = true;
        }
        moved
    }

    fn tick(&mut self, now: Instant) -> Option<Instant> {
        let own_time = self.shared.host.now();
        if own_time >= self.next_sweep {
            self.next_sweep = own_time + SWEEP_EVERY;
            self.peers.for_each(|peer| peer.sweep(own_time, &self.rails, &mut self.shared));
        }
        let sweep = (!self.peers.is_empty()).then(|| now + (self.next_sweep - own_time));
        self.rails.all_mut().iter_mut().filter_map(|rail| rail.tick(now)).chain(sweep).min()
    }

    fn arm(&mut self) -> Option<BorrowedFd<'_>> {
        self.copy_loans();
        let has_new_room = mem::take(&mut self.shared.has_new_room);
        if has_new_room || self.has_work() || self.has_reports() { None } else { self.rails.arm() }
    }

    fn lend(&mut self, is_lent: bool) {
        self.rails.all_mut().iter_mut().for_each(|rail| rail.lend(is_lent));
    }

    fn confirm_frames(&mut self) -> bool {
        let mut are_confirmed = true;
        self.peers.for_each(|peer| are_confirmed &= peer.confirm_frames(&mut self.shared));
        are_confirmed
    }

    fn close_peer(&mut self, peer: Rank) {
        self.shared.endings.retain(|(other, _)| *other != peer);
        self.peers.meet(peer).end(Error::peer_failed(peer, "was cut off"), &mut self.shared);
        self.work();
    }

    fn rma(&mut self) -> Option<&mut dyn Rma> {
        if self.rails.adapters().is_empty() { None } else { Some(self) }
    }

    fn describe(&self) -> Vec<String> {
        self.rails.all().iter().flat_map(|rail| rail.describe()).collect()
    }

    fn counters(&self) -> Vec<(&'static str, u64)> {
        vec![("bytes_kept_for_replay", self.peers.all().map(|peer| peer.kept() as u64).sum())]
    }
}
