//! The channel's state, and the progress that drives it.

use std::collections::VecDeque;
use std::os::fd::BorrowedFd;
use std::time::Instant;

use nemra_netmod::{Error, OpId, Params, Rank, RawBuf, Result, Ticket, abort_on_panic};

use crate::active::Handlers;
use crate::contexts::Contexts;
use crate::failure::Watch;
use crate::fallback::Fallbacks;
use crate::inbox::Inbox;
use crate::matching::Posted;
use crate::ops::{Activity, Completion, Ops, Status};
use crate::outbox::{Outbox, Route};
use crate::query::Query;
use crate::receive::Held;
use crate::remote::RemoteMemory;
use crate::routing::{Transports, Via};
use crate::shutdown::Departure;

/// For how many polls the netmods count as busy after something moved in one.
const NETMOD_MEMORY: u32 = 256;

/// One rank's end of all its communication.
///
/// A call that starts an operation returns its id, or [`DONE`](crate::DONE). The caller then either `collect`s it
/// once it `is_finished`, or hands it over with `detach` or `listen`. Failures come back the same way.
pub struct Channel {
    /// First, so that it is dropped before the memory that its operations use.
    pub(crate) transports: Transports,
    pub(crate) core: Core,
    pub(crate) fallbacks: Fallbacks,
    /// A netmod has taken frames since it was last flushed or polled.
    pub(crate) unflushed: bool,
    pub(crate) netmods_busy: u32,
    pub(crate) shortcuts: u8,
    /// Whether segments may have their atomics done by the adapter.
    pub(crate) adapter_atomics: bool,
}

/// All that a transport's events may change. It cannot call a transport, so it defers what needs one.
pub(crate) struct Core {
    pub(crate) rank: Rank,
    pub(crate) ops: Ops,
    pub(crate) outbox: Outbox,
    pub(crate) posted: Posted,
    pub(crate) held: Held,
    pub(crate) handlers: Handlers,
    pub(crate) contexts: Contexts,
    pub(crate) remote: RemoteMemory,
    pub(crate) watch: Watch,
    pub(crate) departure: Departure,
    pub(crate) deferred: VecDeque<Deferred>,
    pub(crate) queries: VecDeque<Query>,
    /// A rank has failed or left, or this one is leaving: receives need a closer look.
    pub(crate) troubled: bool,
}

pub(crate) enum Deferred {
    Dial(Rank),
    Connected(Rank, Via),
    Unreachable(Rank, Via, Error),
    /// `into` stays writable until `op` finishes.
    Fetch {
        peer: Rank,
        via: Via,
        ticket: Ticket,
        into: RawBuf,
        op: OpId,
    },
    /// Other ranks have reported deaths.
    Judge,
    /// A peer has been cut off. It is told so through its route, if it had one.
    Close(Rank, Option<Via>),
    /// A flight of the adapter has ended.
    Landed(u32, Result<()>),
    /// The accesses to a peer's segments can take another step.
    Remote(Rank),
}

impl Channel {
    /// The channel of `rank` in a job of `size`.
    pub fn new(rank: Rank, size: u32, params: &Params, transports: Transports) -> Self {
        let core = Core {
            rank,
            ops: Ops::default(),
            outbox: Outbox::new(size),
            posted: Posted::default(),
            held: Held::new(params),
            handlers: Handlers::new(params),
            contexts: Contexts::default(),
            remote: RemoteMemory::default(),
            watch: Watch::default(),
            departure: Departure::default(),
            deferred: VecDeque::new(),
            queries: VecDeque::with_capacity(32),
            troubled: false,
        };
        Self {
            transports,
            core,
            fallbacks: Fallbacks::default(),
            unflushed: false,
            netmods_busy: 0,
            shortcuts: 0,
            adapter_atomics: params.verbs_atomics,
        }
    }

    /// This rank.
    pub fn rank(&self) -> Rank {
        self.core.rank
    }

    /// The number of ranks in the job.
    pub fn size(&self) -> u32 {
        self.core.outbox.peers.len() as u32
    }

    /// The transports, for their descriptions and counters.
    pub fn transports(&mut self) -> &mut Transports {
        &mut self.transports
    }

    /// Polls every transport once, and sends what waits. Returns whether anything moved.
    #[inline]
    pub fn progress(&mut self) -> bool {
        abort_on_panic(|| {
            let moved = self.poll();
            if self.has_work() { self.work() | moved } else { moved }
        })
    }

    #[inline(always)]
    pub(crate) fn poll(&mut self) -> bool {
        let mut moved = false;
        if let Some(shm) = &mut self.transports.shm {
            moved = shm.poll_into(&mut Inbox { core: &mut self.core, via: Via::Shm, delivered: false });
        }
        if !self.transports.netmods.is_empty() {
            moved |= self.poll_netmods();
        }
        moved
    }

    #[inline(never)]
    fn poll_netmods(&mut self) -> bool {
        let mut moved = false;
        for (index, netmod) in self.transports.netmods.iter_mut().enumerate() {
            moved |= netmod.poll(&mut Inbox { core: &mut self.core, via: Via::Netmod(index as u8), delivered: false });
        }
        self.unflushed = false;
        self.netmods_busy = if moved { NETMOD_MEMORY } else { self.netmods_busy.saturating_sub(1) };
        moved
    }

    #[inline(always)]
    pub(crate) fn has_work(&self) -> bool {
        !self.core.deferred.is_empty() || !self.core.outbox.waiting.is_empty()
    }

    /// Does what the transports' events have left to do.
    #[inline(never)]
    fn work(&mut self) -> bool {
        let moved = self.run_deferred() | self.pump_all();
        self.flush();
        moved
    }

    pub(crate) fn run_deferred(&mut self) -> bool {
        let moved = !self.core.deferred.is_empty();
        while let Some(action) = self.core.deferred.pop_front() {
            match action {
                Deferred::Dial(peer) => {
                    if let Route::Unused | Route::Wanted = self.core.outbox.peer(peer).route {
                        self.dial(peer);
                    }
                }
                Deferred::Connected(peer, via) => {
                    self.adopt_route(peer, via);
                    self.note_adapter_dial(peer, via, Ok(()));
                }
                Deferred::Landed(token, result) => self.land(token, result),
                Deferred::Remote(peer) => self.advance_link(peer),
                Deferred::Unreachable(peer, via, cause) => {
                    if let Via::Netmod(index) = via {
                        self.note_failed_dial(peer, index, cause.clone());
                        if self.core.outbox.peer(peer).route == Route::Dialling(via) {
                            self.dial_from(index + 1, peer, Some(cause.clone()));
                        }
                    }
                    self.note_adapter_dial(peer, via, Err(cause));
                }
                // SAFETY: whoever deferred the fetch keeps `into` writable until `op` finishes.
                Deferred::Fetch { peer, via, ticket, into, op } => unsafe {
                    self.transports.get(via).fetch(peer, ticket, into, op);
                },
                Deferred::Judge => self.judge_accusations(),
                Deferred::Close(peer, route) => {
                    route.into_iter().for_each(|via| self.tell_cut_off(peer, via));
                    self.transports.all().for_each(|transport| transport.close_peer(peer));
                }
            }
        }
        moved
    }

    /// Pushes out the frames that netmods hold back. Every call that tests or waits must do this, or `progress`.
    #[inline(always)]
    pub fn flush(&mut self) {
        if self.unflushed {
            self.flush_netmods();
        }
    }

    /// Whether `flush` has anything to do.
    #[inline(always)]
    pub fn is_unflushed(&self) -> bool {
        self.unflushed
    }

    #[inline(never)]
    fn flush_netmods(&mut self) {
        self.unflushed = false;
        abort_on_panic(|| self.transports.netmods.iter_mut().for_each(|netmod| netmod.flush()));
    }

    /// Runs timers, and returns when to do so again. Call it before each sleep, and now and then while busy.
    pub fn tick(&mut self, now: Instant) -> Instant {
        let own = self.core.tick_watch(now);
        abort_on_panic(|| self.transports.all().filter_map(|transport| transport.tick(now)).fold(own, Instant::min))
    }

    /// Prepares for a sleep on the descriptors that it returns, unless there is work.
    ///
    /// A `progress` in which nothing moved must come right before, and another after.
    pub fn arm(&mut self) -> Option<impl Iterator<Item = BorrowedFd<'_>>> {
        if !self.core.deferred.is_empty() || self.has_notices() {
            return None;
        }
        let mut descriptors = [None; 4];
        for (transport, descriptor) in self.transports.all().zip(&mut descriptors) {
            *descriptor = Some(abort_on_panic(|| transport.arm())?);
        }
        Some(descriptors.into_iter().flatten())
    }

    /// Whether an operation has ended.
    #[inline(always)]
    pub fn is_finished(&self, op: OpId) -> bool {
        self.core.ops.is_finished(op)
    }

    /// Takes the outcome of a finished operation, whose id is then no longer valid.
    #[inline(always)]
    pub fn collect(&mut self, op: OpId) -> Completion {
        self.core.ops.collect(op)
    }

    /// Collects an operation if it has succeeded, and nothing waits for a `flush`. Otherwise it does nothing.
    #[inline(always)]
    pub fn collect_success(&mut self, op: OpId) -> Option<Status> {
        if self.unflushed { None } else { self.core.ops.collect_success(op) }
    }

    /// Gives an operation up. It runs on, and `keep`, which must not use the channel, is dropped when it ends.
    pub fn detach(&mut self, op: OpId, keep: impl Sized + 'static) {
        self.core.ops.detach(op, keep);
    }

    /// Gives an operation up. `callback` gets its outcome, and must neither unwind nor use the channel.
    pub fn then(&mut self, op: OpId, callback: impl FnOnce(Completion) + 'static) {
        self.core.ops.then(op, callback);
    }

    /// Whether an operation is under way that has not been given up, and so is still its caller's to wait for.
    pub fn has_unclaimed_operations(&self) -> bool {
        self.core.ops.any_unclaimed()
    }

    /// Gives an operation up. Its outcome comes with `token` from `next_notice`.
    pub fn listen(&mut self, op: OpId, token: u32) {
        self.core.ops.listen(op, token);
    }

    /// Whether `next_notice` has anything.
    #[inline(always)]
    pub fn has_notices(&self) -> bool {
        !self.core.ops.notices.is_empty()
    }

    /// The token and outcome of an operation that was given to `listen` and has ended.
    #[inline]
    pub fn next_notice(&mut self) -> Option<(u32, Completion)> {
        self.core.ops.notices.pop_front()
    }

    /// Starts an operation that a floor above drives, so that it can be waited for like any other.
    pub fn start_external(&mut self) -> OpId {
        self.core.ops.start_plain(Activity::External, self.core.rank)
    }

    /// Ends an operation from `start_external`.
    pub fn finish_external(&mut self, op: OpId, result: Result<()>) {
        self.core.ops.finish(op, result);
    }
}
