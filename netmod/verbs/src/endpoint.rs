//! One rail: opening it, sending, and progress.

use std::os::fd::{AsFd, BorrowedFd};
use std::time::{Duration, Instant};
use std::{io, mem};

use fastrand::Rng;
use nemra_base::params::Size;
use nemra_base::{Error, OpId, Rank, RawBuf, Result, nonce};
use nemra_netmod::{Frame, Header, Limits, Netmod, Outcome, PackedFrame, Portion, Rma, Setup, Sink, Ticket};
use nemra_verbs::{Access, Beacon, Completion, CompletionQueue, Shape};
use nix::sys::sysinfo::sysinfo;

use crate::adapter::{Adapter, locked_memory_limit};
use crate::budget::Budget;
use crate::card::Card;
use crate::counters::Counters;
use crate::credit::Spare;
use crate::dial::Questions;
use crate::failure::Sweep;
use crate::greeter::Greeter;
use crate::inbox::Inbox;
use crate::link::{Link, Outlook, State};
use crate::memory::Memory;
use crate::params::Params;
use crate::peers::Peers;
use crate::pool::{Pool, Use};
use crate::queue;
use crate::queue::Body;
use crate::shared::Shared;
use crate::sizes::{Demand, Sizes};
use crate::wire::{BODY, SLOT, Work, frame_head};

const POLL_BATCH: usize = 32;

pub(crate) struct Verbs {
    // The queue pairs come first, so that they are destroyed before the memory that they use.
    pub(crate) peers: Peers,
    pub(crate) greeter: Greeter,
    pub(crate) inbox: Inbox,
    pub(crate) shared: Shared,
    pub(crate) completions: CompletionQueue,
    pub(crate) adapter: Adapter,
    pub(crate) rank: Rank,
    pub(crate) card: Card,
    beacon: io::Result<Beacon>,
    pub(crate) peer_timeout: Duration,
    pub(crate) rail_timeout: Duration,
    pub(crate) offers_atomics: bool,
    eager: usize,
    pub(crate) shape: Shape,
    pub(crate) budget: Budget,
    pub(crate) questions: Questions,
    pub(crate) random: Rng,
    /// Whether the user has been told of a dial that gets no answer.
    pub(crate) has_reported_silence: bool,

    /// Counts polls and flushes.
    pub(crate) epoch: u64,
    /// The first `taken` of these have left the completion queue, and are yet to be acted on.
    batch: [Completion; POLL_BATCH],
    taken: usize,
    pub(crate) polled: u64,
    /// Whether room was made, or a link ended, with no completion to show for it.
    pub(crate) has_work: bool,
    /// The peers with something to post, with a dial, and with a link that is failing.
    pub(crate) sending: Vec<Rank>,
    pub(crate) dialling: Vec<Rank>,
    pub(crate) failing: Vec<Rank>,
    pub(crate) failed_dials: Vec<(Rank, Outlook, Error)>,
    pub(crate) sweep: Sweep,
    pub(crate) is_port_down: bool,
}

#[inline]
pub(crate) fn list(sending: &mut Vec<Rank>, link: &mut Link) {
    if !mem::replace(&mut link.listed, true) {
        sending.push(link.peer);
    }
}

impl Verbs {
    /// It shares the limits on locked memory equally with the rank's other `rails`.
    pub(crate) fn open(setup: &Setup, params: &Params, adapter: Adapter, rails: usize) -> Result<Self> {
        let (Setup { rank, size, key, on_node, .. }, locked_memory) =
            (setup, locked_memory_limit().map(|it| it / rails));
        let demand = Demand { ranks: *size, ranks_on_node: on_node.ranks, locked_memory };
        let sizes = Sizes::plan(params, &adapter.choice.device, adapter.limits(), &demand)?;
        let inbox = Inbox::new(&adapter, &sizes)?;
        let pool = Pool::new(&adapter, params.verbs_send_memory)?;
        let completions = CompletionQueue::new(adapter.domain.device(), sizes.completions(), on_node.index)
            .map_err(|cause| adapter.failed("make a completion queue", cause))?;
        let greeter = Greeter::new(&adapter, &completions, key.clone())?;
        let widest = Shape { sends: queue::DEPTH, receives: 0, inline: queue::INLINE as u32, lean: true };
        let shape = adapter.find_shape(widest, &completions, &inbox.queue)?;
        let beacon = adapter.beacon_address(adapter.choice.gid.gid).ok_or(io::ErrorKind::Unsupported.into());
        let beacon = beacon.and_then(Beacon::new);
        // Memory that the program has freed stays pinned until its next call, so even without a limit there is a bound.
        let installed = sysinfo().map_or(usize::MAX, |system| system.ram_total() as usize);
        let may_pin = (installed / 8 / on_node.ranks as usize).min(demand.locked_memory.unwrap_or(usize::MAX) / 4);
        let shared = Shared {
            pool,
            spare: Spare::new(sizes.credits(), sizes.connections),
            memory: Memory::new(&adapter.domain, params, may_pin),
            flush_word: adapter.buffer(8, Access::LOCAL_WRITE | Access::REMOTE_READ)?,
            counters: Counters::default(),
            done: Default::default(),
            closing: false,
        };
        Ok(Self {
            peers: Peers::new(*size)?,
            card: Card::new(&adapter.choice, greeter.number(), beacon.as_ref().map_or(0, Beacon::service)),
            greeter,
            inbox,
            shared,
            completions,
            adapter,
            rank: *rank,
            beacon,
            peer_timeout: setup.peer_timeout(),
            rail_timeout: setup.rail_timeout(),
            offers_atomics: params.verbs_atomics,
            eager: params.verbs_eager.0,
            shape,
            budget: Budget::new(sizes.connections),
            questions: Questions::default(),
            random: Rng::with_seed(bytemuck::pod_read_unaligned(&nonce()[..8])),
            has_reported_silence: false,
            epoch: 1,
            batch: [Completion::default(); POLL_BATCH],
            taken: 0,
            polled: 0,
            has_work: false,
            sending: Vec::new(),
            dialling: Vec::new(),
            failing: Vec::new(),
            failed_dials: Vec::new(),
            sweep: Sweep::new(),
            is_port_down: false,
        })
    }

    /// Posts what `peer` has waiting, and leaves the rest to later polls.
    pub(crate) fn push(&mut self, peer: Rank) {
        let Some(link) = self.peers.usable(peer) else { return };
        match link.pump(&mut self.shared) {
            Ok(true) => list(&mut self.sending, link),
            Ok(false) if link.is_closed() => self.finish_close(peer),
            Ok(false) if link.is_waiting() => self.want(peer),
            Ok(false) => {}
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
            (Work::Request { peer, serial, sequence }, result) => {
                // A probe may end after the connection that it was for.
                let link = self.peers.link(peer).filter(|link| link.serial == serial && link.connection.is_some());
                match (link, result) {
                    (None, _) => {}
                    (Some(link), Ok(_)) => {
                        link.completed(&mut self.shared, sequence);
                        if link.is_waiting() || !matches!(link.state, State::Open) {
                            list(&mut self.sending, link);
                        }
                    }
                    (Some(_), Err(status)) => self.request_failed(peer, status),
                }
            }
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
        link.heard_in = self.epoch;
        match link.receive(&mut self.shared, message, sink) {
            Ok(true) => list(&mut self.sending, link),
            Ok(false) => {}
            Err(violation) => self.reject(peer, violation),
        }
    }

    fn has_news(&self) -> bool {
        self.has_work
            || self.budget.is_due
            || self.greeter.stopped
            || !self.shared.done.is_empty()
            || !self.failing.is_empty()
            || !self.failed_dials.is_empty()
    }

    #[inline(always)]
    fn send(&mut self, peer: Rank, header: Header, body: impl Body, op: Option<OpId>) -> Outcome {
        assert!(body.size() <= BODY, "the frame is longer than the netmod's limit");
        let Some(link) = self.peers.link(peer) else { return Outcome::Refused };
        let is_first = link.sent_in != self.epoch;
        let Some(queue) = link.open_queue() else {
            if link.announced {
                self.want(peer);
            }
            return Outcome::Refused;
        };
        let shared = &mut self.shared;
        let result = if !queue.stage(shared, frame_head(header), body, Use::Frame) {
            queue.make_room(shared).map(|()| Outcome::Refused)
        } else if is_first || queue.is_due() {
            let posted = queue.post(shared);
            link.sent_in = self.epoch;
            posted.map(|()| Outcome::Sent)
        } else {
            queue.hold(op);
            list(&mut self.sending, link);
            Ok(Outcome::Queued)
        };
        result.unwrap_or_else(|cause| {
            self.post_failed(peer, cause);
            Outcome::Refused
        })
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
        self.send(peer, frame.header, [frame.prefix, frame.payload], op)
    }

    fn try_send_packed(&mut self, peer: Rank, frame: PackedFrame<'_>, op: Option<OpId>) -> Outcome {
        self.send(peer, frame.header, frame, op)
    }

    fn flush(&mut self) {
        self.epoch += 1;
        if self.sending.is_empty() {
            return;
        }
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
        let Some(link) = self.peers.usable(peer) else {
            self.refuse_op(peer, op);
            return Ticket::default();
        };
        // SAFETY: promised by the caller.
        unsafe { link.rendezvous.offer(&mut self.shared, from, op) }
    }

    unsafe fn fetch(&mut self, peer: Rank, ticket: Ticket, portion: Portion, into: RawBuf, op: OpId) {
        let Some(link) = self.peers.usable(peer) else {
            return self.refuse_op(peer, op);
        };
        // SAFETY: promised by the caller.
        match unsafe { link.rendezvous.fetch(&mut self.shared, &mut link.transfers, ticket, portion, into, op) } {
            Ok(()) => self.push(peer),
            Err(violation) => self.reject(peer, violation),
        }
    }

    fn poll(&mut self, sink: &mut dyn Sink) -> bool {
        let mut moved = !self.failed_dials.is_empty();
        if moved {
            self.report_failed_dials(sink);
        }
        if self.budget.is_due {
            self.admit(sink);
            moved = true;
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
        self.sweep_if_due(now);
        self.shared.memory.tidy();
        self.has_work |= self.shared.pool.relieve(&self.adapter, now);
        let admission = self.budget.tick(now);
        [Some(self.sweep.next), self.shared.pool.deadline(now), self.advance_dials(now), admission]
            .into_iter()
            .flatten()
            .min()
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
        let (connections, inline) = (self.budget.connections, self.shape.inline);
        let mut lines = vec![
            self.adapter.describe(),
            format!("{receive} of receive memory, {send} of send memory"),
            format!("at most {connections} connections, with {inline} bytes inline"),
            format!("unregistered memory is {}", self.shared.memory.describe()),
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
        counters.push(("pinned_memory", self.shared.memory.pinned_bytes() as u64));
        counters.push(("queue_pairs", self.peers.connection_count() as u64));
        counters.push(("open_questions", self.questions.open() as u64));
        counters
    }
}
