//! The channel as the layers above see it, and the progress that drives its parts.
//!
//! The calls are grouped by subject in the files beside this one. They keep no state of their own.

mod accesses;
mod direct;
mod gaps;
mod lending;
mod memory;
mod operations;
mod partitioned;
mod receives;
mod recovery;
mod report;
mod routes;
mod sends;

use std::os::fd::BorrowedFd;
use std::time::Instant;

use nemra_base::{Error, OpId, Rank, abort_on_panic};
use nemra_netmod::Local;

use crate::deferred::Deferred;
use crate::inbox::Inbox;
use crate::params::Params;
use crate::paths::LostPath;
use crate::protocols::Protocols;
use crate::transports::{Transports, Via};
use crate::{failure, shutdown};

/// Enough polls to empty the longest ring of shared memory, and for a busy netmod to look at its quiet peers.
const POLLS_TO_DRAIN: u32 = 32;

/// One rank's end of all its communication. `L` is the transport within its node.
///
/// A call that starts an operation returns its id, or [`DONE`](crate::DONE). The caller then either `collect`s it
/// once it `is_finished`, or hands it over with `detach`, `then` or `listen`. Failures come back the same way.
pub struct Channel<L> {
    /// First, so that it is dropped before the memory that its operations use.
    transports: Transports<L>,
    protocols: Protocols,
    /// Counts the receives that try the shortcut in `direct`. It wraps to zero when one must go the usual way.
    direct_receives: u8,
    /// A helper thread is the caller.
    is_lent: bool,
    /// This rank has written to a segment itself since it last flushed.
    has_unfenced_writes: bool,
}

impl<L: Local> Channel<L> {
    /// The channel of `rank` in a job of `size`.
    pub fn new(rank: Rank, size: u32, params: &Params, transports: Transports<L>) -> Self {
        let protocols = Protocols::new(rank, size, params);
        Self { transports, protocols, direct_receives: 0, is_lent: false, has_unfenced_writes: false }
    }

    /// This rank.
    #[inline]
    pub fn rank(&self) -> Rank {
        self.protocols.services.rank
    }

    /// The number of ranks in the job.
    pub fn size(&self) -> u32 {
        self.protocols.services.peers.size()
    }

    /// The transports, for their descriptions and counters.
    #[inline]
    pub fn transports(&mut self) -> &mut Transports<L> {
        &mut self.transports
    }

    /// Every failure of a peer so far, the oldest first.
    #[inline]
    pub fn failures(&self) -> &[Error] {
        self.protocols.failures.causes()
    }

    /// Why `peer` has failed, if it has.
    #[inline]
    pub fn failure(&self, peer: Rank) -> Option<&Error> {
        self.protocols.services.peers.failure(peer)
    }

    /// Why the ranks that pass `is_member` cannot all work together: one has failed, or the path between two.
    pub fn failure_among(&self, is_member: impl Fn(Rank) -> bool) -> Option<Error> {
        let failed = self.failures().iter().find(|cause| cause.peer().is_some_and(&is_member));
        failed.cloned().or_else(|| Some(self.protocols.paths.broken_among(is_member)?.error()))
    }

    /// Polls every transport once, and sends what waits. Returns whether anything moved.
    #[inline]
    pub fn progress(&mut self) -> bool {
        abort_on_panic(|| {
            let moved = self.poll();
            if self.has_work() { self.work() | moved } else { moved }
        })
    }

    /// Pushes out the frames that netmods hold back. Every call that tests or waits must do this, or `progress`.
    #[inline(always)]
    pub fn flush(&mut self) {
        if self.is_unflushed() {
            self.transports.flush();
        }
    }

    /// Whether `flush` has anything to do.
    #[inline(always)]
    pub fn is_unflushed(&self) -> bool {
        self.transports.is_unflushed()
    }

    /// Runs timers, and returns when to do so again. Call it before each sleep, and now and then while busy.
    pub fn tick(&mut self, now: Instant) -> Instant {
        let own = self.protocols.failures.tick(&mut self.protocols.services, now);
        self.transports.tick(now, own)
    }

    /// Prepares for a sleep on the descriptors that it returns, unless there is work. They stay open until the channel
    /// is dropped.
    ///
    /// A `progress` in which nothing moved must come right before, and another after.
    pub fn arm(&mut self) -> Option<impl Iterator<Item = BorrowedFd<'_>>> {
        if !self.protocols.services.deferred.is_empty() || self.protocols.services.ops.has_completions() {
            return None;
        }
        Some(self.transports.arm()?.into_iter().flatten())
    }

    /// Begins to leave. Pending receives fail, and tagged messages that arrive from now on are dropped. Peers'
    /// receives from this rank fail too.
    pub fn begin_shutdown(&mut self) {
        self.begin_quiet_shutdown();
        self.protocols.shutdown.announce(&mut self.protocols.services);
    }

    /// Like `begin_shutdown`, which may follow, but peers' receives go on waiting.
    pub fn begin_quiet_shutdown(&mut self) {
        self.protocols.begin_shutdown();
    }

    /// Takes the next step of leaving, and returns whether the channel may be dropped. Call it after each progress.
    pub fn advance_shutdown(&mut self) -> bool {
        let Protocols { services, shutdown, handlers, .. } = &mut self.protocols;
        let is_done = shutdown.advance(services) && self.transports.confirm_frames();
        if is_done {
            handlers.drop_unhandled(services.rank);
        }
        is_done
    }

    #[inline(always)]
    fn poll(&mut self) -> bool {
        let moved = self.transports.local().poll_into(&mut Inbox::new(&mut self.protocols, Via::Local));
        if self.transports.network().is_some() { self.poll_network() | moved } else { moved }
    }

    #[inline(never)]
    fn poll_network(&mut self) -> bool {
        self.transports.poll_network(&mut Inbox::new(&mut self.protocols, Via::Network))
    }

    /// Whether the next `progress` has something to send or do, whatever arrives.
    #[inline(always)]
    pub fn has_work(&self) -> bool {
        let services = &self.protocols.services;
        !services.deferred.is_empty() || services.outbox.has_work()
    }

    /// Does what the transports' events have left to do, and returns whether anything moved.
    #[inline(never)]
    fn work(&mut self) -> bool {
        let mut moved = false;
        while let Some(task) = self.protocols.services.deferred.pop_front() {
            self.run(task);
            moved = true;
        }
        moved |= self.protocols.services.send_backlogs(&mut self.transports);
        self.flush();
        moved
    }

    fn run(&mut self, task: Deferred) {
        let Self { transports, protocols: Protocols { services, remote, streams, .. }, .. } = self;
        match task {
            Deferred::Dial(peer) => self.dial(peer),
            Deferred::Doubt(peer) => self.doubt(peer),
            Deferred::Connected(peer, via) => self.on_connected(peer, via),
            Deferred::Unreachable(peer, cause) => self.on_unreachable(peer, cause),
            Deferred::Silent(peer, cause) => self.on_silent(peer, cause),
            // SAFETY: whoever deferred the fetch keeps `into` writable until `op` finishes.
            Deferred::Fetch { peer, via, ticket, portion, into, op } => unsafe {
                transports.get(via).fetch(peer, ticket, portion, into, op);
            },
            Deferred::Stream { peer, via, rts, into, op } => streams.begin(services, peer, via, rts, into, op),
            Deferred::Handle => self.protocols.handlers.run_postponed(&mut self.protocols.services),
            Deferred::Judge => self.judge_accusations(),
            Deferred::Close(peer, route) => {
                if let Some(via) = route {
                    failure::tell_cut_off(services, transports.get(via), peer);
                }
                transports.all().for_each(|transport| transport.close_peer(peer));
            }
            Deferred::Completions => {
                remote.take_adapter_completions(services, transports);
                streams.take_completions(services);
            }
            Deferred::Remote(peer) => remote.advance(services, transports, peer),
        }
    }

    /// Fails `op`, which has just started, if this rank has said goodbye. Another thread may have done that.
    #[inline]
    fn is_refused(&mut self, op: OpId) -> bool {
        let is_sealed = self.protocols.services.outbox.is_sealed();
        if is_sealed {
            self.protocols.services.ops.finish(op, Err(shutdown::has_shut_down()));
        }
        is_sealed
    }

    /// Acts on the deaths that others have reported.
    fn judge_accusations(&mut self) {
        if !self.protocols.failures.has_accusations() {
            return;
        }
        // The news may have overtaken the last messages of the dead.
        for _ in 0..POLLS_TO_DRAIN {
            self.poll();
        }
        for death in self.protocols.failures.take_accusations() {
            // A rank that has lost the path to another closes it, which that one may take for a death.
            let is_path = self.protocols.paths.has(LostPath { from: death.dead(), to: death.witness() });
            if self.failure(death.witness()).is_none() && !is_path {
                self.protocols.accept_death(death);
            }
        }
    }
}
