//! One rank's netmod: opening it, sending, and progress.

use std::os::fd::{AsFd, BorrowedFd};
use std::time::{Duration, Instant};
use std::{io, mem};

use nemra_base::params::Size;
use nemra_base::{Error, OpId, Rank, RawBuf, Result};
use nemra_netmod::{Frame, Limits, Netmod, Outcome, Rma, Setup, Sink, Ticket};
use nemra_verbs::{Beacon, Completion, CompletionQueue};

use super::adapter::Adapter;
use super::card::Card;
use super::choice::unavailable;
use super::connecting::completions_for;
use super::counters::Counters;
use super::frames;
use super::greeter::Greeter;
use super::inbox::Inbox;
use super::link::{Link, Shared};
use super::memory::Memory;
use super::peers::Peers;
use super::pool::{Pool, Use};
use super::wire::{BODY, SLOT, Work, frame_head};
use crate::params::Params;

const POLL_BATCH: usize = 32;
/// The links that the completion queue has room for at first.
const FIRST_LINKS: u32 = 16;

pub(crate) struct Verbs {
    // The queue pairs come first, so that they are destroyed before the memory that they use.
    pub(super) peers: Peers,
    pub(super) greeter: Greeter,
    pub(super) inbox: Inbox,
    pub(super) shared: Shared,
    pub(super) completions: CompletionQueue,
    pub(super) adapter: Adapter,
    pub(super) rank: Rank,
    pub(super) card: Card,
    beacon: io::Result<Beacon>,
    pub(super) peer_timeout: Duration,
    pub(super) offers_atomics: bool,
    eager: usize,

    /// Counts polls and flushes.
    epoch: u64,
    /// The first `taken` of these have left the completion queue, and are yet to be acted on.
    batch: [Completion; POLL_BATCH],
    taken: usize,
    pub(super) polled: u64,
    /// Whether room was made, or a link ended, with no completion to show for it.
    pub(super) has_work: bool,
    /// The peers with something to post, with a dial, and with a link that is failing.
    sending: Vec<Rank>,
    pub(super) dialling: Vec<Rank>,
    pub(super) failing: Vec<Rank>,
    pub(super) unreachable: Vec<(Rank, Error)>,
    pub(super) next_sweep: Instant,
    pub(super) port_down: Option<Instant>,
}

#[inline]
fn list(sending: &mut Vec<Rank>, link: &mut Link) {
    if !mem::replace(&mut link.listed, true) {
        sending.push(link.peer);
    }
}

impl Verbs {
    pub(crate) fn open(setup @ Setup { rank, size, key, .. }: &Setup) -> Result<Self> {
        let params = &Params::read(&setup.settings);
        let adapter = Adapter::open(params)?;
        let limits = adapter.limits();
        if limits.queue_depth < frames::SHAPE.sends {
            return Err(unavailable(format!("the queues of {} are too short; use another", adapter.choice.device)));
        }
        let inbox = Inbox::new(&adapter, params.verbs_receive_memory)?;
        let pool = Pool::new(&adapter, params.verbs_send_memory)?;
        let capacity = completions_for(inbox.depth, FIRST_LINKS.min(*size) as usize).min(limits.completions);
        let completions = CompletionQueue::new(adapter.domain.device(), capacity)
            .map_err(|cause| adapter.failed("make a completion queue", cause))?;
        let greeter = Greeter::new(&adapter, &completions, key.clone())?;
        let beacon = adapter.beacon_address(adapter.choice.gid.gid).ok_or(io::ErrorKind::Unsupported.into());
        let beacon = beacon.and_then(Beacon::new);
        let memory = Memory::new(&adapter.domain, params.verbs_odp);
        Ok(Self {
            peers: Peers::new(*size)?,
            card: Card::new(&adapter.choice, greeter.number(), beacon.as_ref().map_or(0, Beacon::service)),
            greeter,
            inbox,
            shared: Shared { pool, memory, counters: Counters::default(), done: Default::default(), closing: false },
            completions,
            adapter,
            rank: *rank,
            beacon,
            peer_timeout: setup.peer_timeout(),
            offers_atomics: params.verbs_atomics,
            eager: params.verbs_eager.0,
            epoch: 1,
            batch: [Completion::default(); POLL_BATCH],
            taken: 0,
            polled: 0,
            has_work: false,
            sending: Vec::new(),
            dialling: Vec::new(),
            failing: Vec::new(),
            unreachable: Vec::new(),
            next_sweep: Instant::now(),
            port_down: None,
        })
    }

    /// Posts what `peer` has waiting, and leaves the rest to later polls.
    pub(super) fn push(&mut self, peer: Rank) {
        let Some(link) = self.peers.open(peer) else { return };
        match link.pump(&mut self.shared) {
            Ok(()) if link.is_waiting() => list(&mut self.sending, link),
            Ok(()) => {}
            Err(cause) => self.post_failed(peer, cause),
        }
    }

    #[inline]
    fn take_completions(&mut self) {
        if self.taken == 0 {
            match self.completions.poll(&mut self.batch) {
                Ok(count) => self.taken = count,
                Err(cause) => self.break_down(format_args!("cannot poll for completions: {cause}")),
            }
        }
    }

    #[inline]
    fn complete(&mut self, completion: Completion, sink: &mut dyn Sink) {
        match (Work::of(completion.id()), completion.result()) {
            (Work::Receive(slot), result) => {
                match (self.peers.owner(completion.queue_pair()), result) {
                    (Some(peer), Ok(len)) => self.receive(peer, slot, len, sink),
                    (Some(peer), Err(status)) => self.request_failed(peer, status),
                    (None, _) => {}
                }
                if let Err(cause) = self.inbox.recycle(slot) {
                    self.break_down(format_args!("cannot post a receive: {cause}"));
                }
            }
            (Work::Send(peer, sequence), Ok(_)) => {
                if let Some(link) = self.peers.link(peer) {
                    link.frames.completed(&mut self.shared, sequence);
                }
            }
            (Work::Transfer(peer), Ok(_)) => {
                if let Some(link) = self.peers.link(peer) {
                    link.transferred(&mut self.shared);
                    list(&mut self.sending, link);
                }
            }
            (Work::Send(peer, _) | Work::Transfer(peer), Err(status)) => self.request_failed(peer, status),
            (Work::GreetingIn(_) | Work::GreetingOut, _) if self.greeter.stopped => {}
            (Work::GreetingIn(slot), Ok(len)) => self.on_datagram(slot, len, sink),
            (Work::GreetingOut, Ok(_)) => self.greeter.sent(),
            (Work::GreetingIn(_) | Work::GreetingOut, Err(_)) => self.greeter.stop(),
        }
    }

    #[inline]
    fn receive(&mut self, peer: Rank, slot: u32, len: usize, sink: &mut dyn Sink) {
        let Some(link) = self.peers.link(peer) else { return };
        // SAFETY: the slot's receive has just completed, and it is recycled afterwards.
        let message = unsafe { self.inbox.message(slot, len) };
        match link.receive(&mut self.shared, message, sink) {
            Ok(()) if link.is_waiting() => list(&mut self.sending, link),
            Ok(()) => {}
            Err(violation) => self.reject(peer, violation),
        }
    }

    fn has_news(&self) -> bool {
        self.has_work
            || self.greeter.stopped
            || !self.shared.done.is_empty()
            || !self.failing.is_empty()
            || !self.unreachable.is_empty()
    }
}

impl Netmod for Verbs {
    fn name(&self) -> &'static str {
        "verbs"
    }

    fn limits(&self) -> Limits {
        Limits { frame: BODY, eager: self.eager }
    }

    fn card(&self) -> Vec<u8> {
        bytemuck::bytes_of(&self.card).to_vec()
    }

    fn connect(&mut self, peer: Rank, card: &[u8]) -> Result<()> {
        self.dial(peer, card)
    }

    fn watch(&mut self, peer: Rank) {
        if let Some(link) = self.peers.link(peer) {
            link.watched = true;
        }
    }

    fn try_send(&mut self, peer: Rank, frame: Frame<'_>, op: Option<OpId>) -> Outcome {
        assert!(frame.body_len() <= BODY, "the frame is longer than the netmod's limit");
        let Some(link) = self.peers.open(peer) else { return Outcome::Refused };
        let (shared, body) = (&mut self.shared, [frame.prefix, frame.payload]);
        let result = if !link.frames.stage(shared, frame_head(frame.header), body, Use::Frame) {
            link.frames.make_room(shared).map(|()| Outcome::Refused)
        } else if mem::replace(&mut link.epoch, self.epoch) != self.epoch || link.frames.is_due() {
            link.frames.post(shared).map(|()| Outcome::Sent)
        } else {
            link.frames.hold(op);
            list(&mut self.sending, link);
            Ok(Outcome::Queued)
        };
        result.unwrap_or_else(|cause| {
            self.post_failed(peer, cause);
            Outcome::Refused
        })
    }

    fn flush(&mut self) {
        self.epoch += 1;
        // Peers that still have something waiting list themselves again, at the end.
        let listed = self.sending.len();
        for index in 0..listed {
            let peer = self.sending[index];
            if let Some(link) = self.peers.link(peer) {
                link.listed = false;
                self.push(peer);
            }
        }
        self.sending.drain(..listed);
    }

    unsafe fn offer(&mut self, peer: Rank, from: RawBuf, op: OpId) -> Ticket {
        let Some(link) = self.peers.open(peer) else {
            self.shared.done.push_back((op, Err(self.peers.why_not_open(peer))));
            return Ticket::default();
        };
        // SAFETY: promised by the caller.
        unsafe { link.rendezvous.offer(&self.shared, from, op) }
    }

    unsafe fn fetch(&mut self, peer: Rank, ticket: Ticket, into: RawBuf, op: OpId) {
        let Some(link) = self.peers.open(peer) else {
            return self.shared.done.push_back((op, Err(self.peers.why_not_open(peer))));
        };
        // SAFETY: promised by the caller.
        match unsafe { link.rendezvous.fetch(&mut self.shared, &mut link.transfers, ticket, into, op) } {
            Ok(()) => self.push(peer),
            Err(violation) => self.reject(peer, violation),
        }
    }

    fn poll(&mut self, sink: &mut dyn Sink) -> bool {
        let mut moved = !self.unreachable.is_empty();
        if moved {
            self.report_unreachable(sink);
        }
        let (fresh, was_stopped) = (self.taken == 0, self.greeter.stopped);
        self.take_completions();
        let count = mem::take(&mut self.taken);
        for index in 0..count {
            self.complete(self.batch[index], sink);
        }
        self.polled += count as u64;
        if !self.failing.is_empty() {
            self.reap(fresh && count < POLL_BATCH, sink);
        }
        // Only a poll that began after the stop can have seen the last stale completion.
        if was_stopped && fresh && count < POLL_BATCH {
            self.greeter.restart(&self.adapter);
        }
        // Before any fetch is reported, so that its `Done` has left by then.
        self.flush();
        moved |= mem::take(&mut self.has_work) || count > 0 || !self.shared.done.is_empty();
        while let Some((op, result)) = self.shared.done.pop_front() {
            sink.completed(op, result);
        }
        moved
    }

    fn tick(&mut self, now: Instant) -> Option<Instant> {
        if now >= self.next_sweep {
            self.sweep(now);
        }
        self.has_work |= self.shared.pool.relieve(&self.adapter, now);
        [Some(self.next_sweep), self.shared.pool.deadline(now), self.advance_dials(now)].into_iter().flatten().min()
    }

    fn arm(&mut self) -> Option<BorrowedFd<'_>> {
        self.flush();
        if let Err(cause) = self.completions.arm() {
            self.break_down(format_args!("cannot wait for completions: {cause}"));
        }
        self.take_completions();
        (self.taken == 0 && !self.has_news()).then(|| self.completions.as_fd())
    }

    fn close_peer(&mut self, peer: Rank) {
        self.close(peer);
    }

    fn rma(&mut self) -> Option<&mut dyn Rma> {
        Some(self)
    }

    fn describe(&self) -> Vec<String> {
        let kibibytes = |bytes: usize| Size(bytes.next_multiple_of(1024));
        let (receive, send) = (kibibytes(self.inbox.depth as usize * SLOT), kibibytes(self.shared.pool.bytes()));
        let plain = if self.shared.memory.pages_on_demand() { "paged on demand" } else { "pinned piece by piece" };
        let mut lines = vec![
            self.adapter.describe(),
            format!("{receive} of receive memory, {send} of send memory; unregistered memory is {plain}"),
        ];
        if let Err(cause) = &self.beacon {
            lines.push(format!(
                "peers cannot tell if this rank dies before they connect: no RDMA connection manager ({cause}); \
                 install librdmacm1 and run `modprobe rdma_ucm`"
            ));
        }
        lines
    }

    fn counters(&self) -> Vec<(&'static str, u64)> {
        let mut counters = self.shared.counters.list();
        counters.push(("receive_memory", u64::from(self.inbox.depth) * SLOT as u64));
        counters.push(("send_memory", self.shared.pool.bytes() as u64));
        counters
    }
}
