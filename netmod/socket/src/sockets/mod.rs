//! The netmod: the calls of its contract, and which links are written when.

mod endings;
mod rail;
mod reading;

use std::mem;
use std::ops::Range;
use std::os::fd::BorrowedFd;
use std::time::{Duration, Instant};

use nemra_base::{Error, OpId, Rank, RawBuf, Result, limits};
use nemra_netmod::{Frame, Header, Limits, Netmod, Outcome, PackedFrame, Portion, Setup, Sink, Ticket};
use nemra_uring::Readiness;

use self::endings::Ending;
use self::reading::Streak;
use crate::Family;
use crate::connector::{Connector, Dialled};
use crate::link::{Link, Loss, Shared};
use crate::outbox::{Flow, ZERO_COPY_LENGTHS};
use crate::reactor::Reactor;
use crate::wire::LONGEST_FRAME;

/// While a link is read by every poll, epoll is asked about the others in one poll of this many.
const EPOLL_EVERY: u32 = 8;
/// With no link, it is asked after a tick or a sleep. A rank that is too busy for either must still hear a caller.
const UNUSED_EPOLL_EVERY: u32 = 4096;
/// Longer frames gain little from sharing a packet.
const LONGEST_GATHERED: usize = 8 << 10;
/// How often within the rail's time-out links are checked for silence.
const CHECKS: u32 = 10;
/// How often the kernel is asked whether the interface is down, at most. The bond's own timer is what wakes the rank.
const WAY_CHECK_EVERY: Duration = Duration::from_millis(50);

/// A [`Netmod`] on the sockets of one family.
pub struct Sockets<F: Family> {
    reactor: Reactor,
    connector: Connector<F>,
    links: Vec<Option<Box<Link>>>,
    /// How many of those there are.
    linked: usize,
    shared: Shared,
    /// Counts polls and flushes.
    round: u64,
    polls: u32,
    /// A tick or a sleep has come since epoll was last asked.
    is_look_due: bool,
    /// The links that have something to write, and room for it.
    unflushed: Vec<Rank>,
    /// The links whose kernel gathers short frames, until the next poll.
    gathering: Vec<Rank>,
    /// The links that every poll reads.
    hot: Vec<Rank>,
    streak: Streak,
    failed: Vec<(OpId, Error)>,
    endings: Vec<(Rank, Ending)>,
    eager: usize,
    check_every: Duration,
    next_check: Instant,
    next_way_check: Instant,
}

impl<F: Family> Sockets<F> {
    /// Starts to accept connections. `eager` is [`Limits::eager`], and `uring` allows io_uring.
    pub fn open(setup: &Setup, family: F, eager: usize, uring: bool) -> Result<Self> {
        let mut reactor = Reactor::new(uring, setup.serialized)?;
        Ok(Self {
            connector: Connector::new(setup, family, &mut reactor)?,
            reactor,
            links: limits::per_rank(setup.size, || None)?,
            linked: 0,
            shared: Shared { longest_message: F::LONGEST_MESSAGE, ..Shared::default() },
            round: 1,
            polls: 0,
            is_look_due: true,
            unflushed: Vec::new(),
            gathering: Vec::with_capacity(4),
            hot: Vec::with_capacity(4),
            streak: Streak::new(setup.rank),
            failed: Vec::new(),
            endings: Vec::new(),
            eager,
            check_every: (setup.rail_timeout() / CHECKS).max(Duration::from_millis(50)),
            next_check: Instant::now(),
            next_way_check: Instant::now(),
        })
    }

    /// Sees to it that a link's outbox will be written, after anything that may have changed it.
    #[inline]
    fn schedule(&mut self, peer: Rank) {
        let Some(link) = &mut self.links[peer.index()] else { return };
        match link.outbox.flow {
            Flow::Open if !link.listed && link.outbox.has_work() => {
                link.listed = true;
                self.unflushed.push(peer);
            }
            Flow::Open => {}
            Flow::Full if mem::replace(&mut link.awaits_room, true) => {}
            Flow::Full => self.reactor.watch(&link.socket, link.token(), Readiness::Writable),
            // The peer is lost only once its last frames have been read.
            Flow::Broken(_) => self.heat(peer),
        }
    }

    fn pump(&mut self) {
        let count = self.unflushed.len();
        for index in 0..count {
            let peer = self.unflushed[index];
            let Some(link) = &mut self.links[peer.index()] else { continue };
            link.listed = false;
            link.outbox.pump(&link.socket, &mut self.shared);
            self.schedule(peer);
        }
        self.unflushed.drain(..count);
    }

    #[inline]
    fn stop_gathering(&mut self) {
        while let Some(peer) = self.gathering.pop() {
            let Some(link) = &mut self.links[peer.index()] else { continue };
            link.outbox.wants_acknowledgements = false;
            link.singles = 0;
            F::gather(&link.socket, false);
        }
    }

    #[cold]
    fn adopt_connections(&mut self, sink: &mut dyn Sink) {
        while let Some(peer) = self.connector.next_peer() {
            // A connection that the peer has replaced must be reported first.
            self.lose(peer, Loss::Closed);
            self.report(sink);
            match self.connector.take_outcome(peer) {
                Some(Dialled::Connected(socket)) => {
                    self.shared.counters.connections += 1;
                    let link = Link::new(peer, self.shared.counters.connections as u16, socket, &mut self.reactor);
                    self.links[peer.index()] = Some(Box::new(link));
                    self.linked += 1;
                    sink.connected(peer);
                }
                Some(Dialled::Unreachable(cause)) => sink.unreachable(peer, cause),
                Some(Dialled::Broken(cause)) => sink.broken(peer, cause),
                Some(Dialled::Gone(cause)) => sink.lost(peer, cause),
                Some(Dialled::Rebuffed(cause)) => sink.silent(peer, cause),
                None => {}
            }
        }
    }

    #[inline]
    fn has_reports(&self) -> bool {
        !(self.shared.completed.is_empty() && self.failed.is_empty() && self.endings.is_empty())
    }

    fn report(&mut self, sink: &mut dyn Sink) {
        self.shared.completed.drain(..).for_each(|op| sink.completed(op, Ok(())));
        for (peer, ending) in self.endings.drain(..) {
            match ending {
                Ending::Broken(cause) => sink.broken(peer, cause),
                Ending::Lost(cause) => sink.lost(peer, cause),
            }
        }
        self.failed.drain(..).for_each(|(op, cause)| sink.completed(op, Err(cause)));
    }
}

impl<F: Family> Netmod for Sockets<F> {
    fn name(&self) -> &'static str {
        F::NAME
    }

    fn limits(&self) -> Limits {
        Limits { frame: LONGEST_FRAME, eager: self.eager }
    }

    fn card(&self) -> Vec<u8> {
        self.connector.family.card()
    }

    fn connect(&mut self, peer: Rank, card: &[u8]) -> Result<()> {
        self.connector.connect(peer, card, &mut self.reactor)
    }

    fn try_send(&mut self, peer: Rank, frame: Frame<'_>, op: Option<OpId>) -> Outcome {
        assert!(frame.body_len() <= LONGEST_FRAME, "a frame is longer than the netmod's limit");
        let Some(Some(link)) = self.links.get_mut(peer.index()) else { return Outcome::Refused };
        let first = mem::replace(&mut link.sent_in, self.round) != self.round;
        // A program that waits for each of many short sends would pay for a packet each. The kernel can gather them,
        // and needs no further call to send them, only an acknowledgement. So this frame and the next ask for those.
        let gather = first && frame.body_len() <= LONGEST_GATHERED && link.count_single(self.polls);
        link.outbox.wants_acknowledgements |= gather;
        let outcome = link.outbox.send(&link.socket, frame, op, first, &mut self.shared);
        if gather {
            F::gather(&link.socket, true);
            self.gathering.push(peer);
        }
        self.schedule(peer);
        outcome
    }

    fn try_send_packed(&mut self, peer: Rank, frame: PackedFrame<'_>, op: Option<OpId>) -> Outcome {
        assert!(frame.body_len() <= LONGEST_FRAME, "a frame is longer than the netmod's limit");
        self.stop_gathering();
        let Some(Some(link)) = self.links.get_mut(peer.index()) else { return Outcome::Refused };
        let first = mem::replace(&mut link.sent_in, self.round) != self.round;
        let outcome = link.outbox.send_packed(&link.socket, frame, op, first, &mut self.shared);
        self.schedule(peer);
        outcome
    }

    fn zero_copy_lengths(&self) -> Range<usize> {
        // Where a socket keeps boundaries, a read cannot stop at the start of the data.
        if F::LONGEST_MESSAGE.is_none() { ZERO_COPY_LENGTHS } else { 0..0 }
    }

    unsafe fn try_send_zero_copy(
        &mut self,
        peer: Rank,
        lead: Frame<'_>,
        rest: Header,
        data: RawBuf,
        op: OpId,
    ) -> Outcome {
        assert!(
            lead.body_len() <= LONGEST_FRAME && ZERO_COPY_LENGTHS.contains(&data.len()),
            "a length is outside the limits"
        );
        self.stop_gathering();
        let Some(Some(link)) = self.links.get_mut(peer.index()) else { return Outcome::Refused };
        let first = mem::replace(&mut link.sent_in, self.round) != self.round;
        // SAFETY: the caller makes the same promise.
        let outcome =
            unsafe { link.outbox.send_zero_copy(&link.socket, (lead, rest, data), op, first, &mut self.shared) };
        self.schedule(peer);
        outcome
    }

    #[inline]
    fn flush(&mut self) {
        self.round += 1;
        if !self.unflushed.is_empty() {
            self.pump();
        }
    }

    unsafe fn offer(&mut self, peer: Rank, from: RawBuf, op: OpId) -> Ticket {
        let Some(Some(link)) = self.links.get_mut(peer.index()) else {
            self.failed.push((op, Loss::CutOff.error(peer, F::NAME)));
            return Ticket::default();
        };
        // SAFETY: the caller makes the same promise.
        [unsafe { link.outbox.offer(from, op) }, from.len() as u64, 0, 0]
    }

    unsafe fn fetch(&mut self, peer: Rank, ticket: Ticket, portion: Portion, into: RawBuf, op: OpId) {
        let Some(Some(link)) = self.links.get_mut(peer.index()) else {
            return self.failed.push((op, Loss::CutOff.error(peer, F::NAME)));
        };
        // SAFETY: the caller makes the same promise.
        unsafe { link.inbox.expect(into, op) };
        if ticket[1] < portion.offset.saturating_add(into.len()) as u64 || ticket[2..] != [0, 0] {
            return self.lose(peer, Loss::Violation("sent a malformed ticket"));
        }
        // Before the request leaves, so that none of the answer goes through the reactor's buffers.
        if link.inbox.expects_bulk() {
            link.wake(&mut self.reactor);
        }
        link.outbox.request(ticket[0], portion, into.len());
        if mem::replace(&mut link.sent_in, self.round) != self.round {
            link.outbox.pump(&link.socket, &mut self.shared);
        }
        self.schedule(peer);
    }

    fn poll(&mut self, sink: &mut dyn Sink) -> bool {
        let mut moved = !self.unflushed.is_empty();
        self.stop_gathering();
        self.flush();
        self.polls = self.polls.wrapping_add(1);
        // Beside a faster netmod this one may never be used, and must not add a system call to each of that one's polls.
        let is_in_use = mem::take(&mut self.is_look_due)
            || self.polls.is_multiple_of(UNUSED_EPOLL_EVERY)
            || self.linked > 0
            || self.connector.is_busy();
        if self.reactor.turn(is_in_use && (self.hot.is_empty() || self.polls.is_multiple_of(EPOLL_EVERY))) {
            self.handle_events(sink);
            moved = true;
        }
        moved |= self.read_hot(sink);
        if !self.unflushed.is_empty() {
            self.pump();
        }
        if self.connector.has_work() {
            self.adopt_connections(sink);
            moved = true;
        }
        if self.has_reports() {
            self.report(sink);
            moved = true;
        }
        moved
    }

    fn tick(&mut self, now: Instant) -> Option<Instant> {
        self.is_look_due = true;
        if now >= self.next_check {
            self.next_check = now + self.check_every;
            self.check_pulses();
            self.shared.pool.trim();
        }
        if now >= self.next_way_check && (self.linked > 0 || self.connector.is_busy()) {
            self.next_way_check = now + WAY_CHECK_EVERY;
            self.check_way();
        }
        let check = (self.linked > 0).then_some(self.next_check);
        self.connector.tick(now, &mut self.reactor).into_iter().chain(check).min()
    }

    fn arm(&mut self) -> Option<BorrowedFd<'_>> {
        self.is_look_due = true;
        if !self.unflushed.is_empty() || self.connector.has_work() || self.has_reports() {
            return None;
        }
        if self.cool_all() { self.reactor.arm() } else { None }
    }

    fn lend(&mut self, is_lent: bool) {
        self.reactor.lend(is_lent);
        self.is_look_due = true;
    }

    fn close_peer(&mut self, peer: Rank) {
        self.endings.retain(|(other, _)| *other != peer);
        self.end(peer, Loss::CutOff);
    }

    fn describe(&self) -> Vec<String> {
        let mut lines = self.connector.family.describe();
        lines.push(self.reactor.describe());
        lines
    }

    fn counters(&self) -> Vec<(&'static str, u64)> {
        let counters = &self.shared.counters;
        vec![
            ("frames_sent", counters.frames_sent),
            ("frames_received", counters.frames_received),
            ("bytes_sent", counters.bytes_sent),
            ("bytes_received", counters.bytes_received),
            ("bytes_landed", counters.bytes_landed),
            ("send_syscalls", counters.send_syscalls),
            ("receive_syscalls", counters.receive_syscalls),
            ("reactor_syscalls", self.reactor.syscalls()),
            ("connections", counters.connections),
            ("redials", self.connector.redials),
            ("connections_dropped", self.connector.dropped),
        ]
    }
}

impl<F: Family> Drop for Sockets<F> {
    fn drop(&mut self) {
        self.pump();
        (0..self.links.len() as u32).for_each(|peer| drop(self.end(Rank(peer), Loss::CutOff)));
        self.connector.close(&mut self.reactor);
    }
}
