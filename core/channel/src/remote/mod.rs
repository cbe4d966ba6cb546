//! Remote memory: puts, gets and atomic updates of other ranks' segments.
//!
//! An access takes one of three ways. Memory that this rank has mapped takes plain loads and stores. A netmod with
//! remote memory in hardware takes it to the adapter. Anything else travels in frames, which the owner acts on.
//!
//! # Races
//!
//! Peers may write a segment while this rank copies from or to it, if the program does not order its accesses. The
//! copy is then a `memcpy` that races with another process or an adapter, for which Rust's memory model has no
//! defined form. It is relied on to give a mix of the values. Nothing here acts on such bytes or reads them twice, and
//! the only reference that covers them is a frame's payload, while a netmod copies it.

mod access;
mod adapter;
mod exposure;
mod frames;
mod segment;
mod update;

use std::collections::{BTreeMap, VecDeque};

use nemra_base::{Copier, Error, OpId, Rank, Result};
use nemra_netmod::Local;

pub(crate) use self::access::{Access, Notification, What};
use self::adapter::Adapter;
use self::exposure::Exposures;
pub use self::exposure::{Exposure, SegmentCard};
use self::frames::{Frames, Piece};
pub(crate) use self::segment::Place;
pub use self::segment::{Atomics, Segment};
pub use self::update::{Action, Update};
use crate::deferred::Deferred;
use crate::ops::{Activity, DONE, Ops};
use crate::rejection::Rejection;
use crate::services::Services;
use crate::transports::{Transports, Via};

/// Picks the way for each access to memory that is not mapped here, and flushes both.
pub(crate) struct RemoteMemory {
    exposures: Exposures,
    frames: Frames,
    adapter: Adapter,
    /// By peer: a flush that waits until the adapter is idle, and all that has been started since.
    lines: BTreeMap<Rank, VecDeque<Waiting>>,
}

/// Later accesses wait behind a flush, or other threads could keep the adapter busy for ever.
enum Waiting {
    Flush(OpId),
    Access(Access),
}

impl RemoteMemory {
    pub(crate) fn new(ops: &mut Ops) -> Self {
        let (exposures, frames, lines) = Default::default();
        Self { exposures, frames, adapter: Adapter::new(ops), lines }
    }

    pub(crate) fn exposures(&mut self) -> &mut Exposures {
        &mut self.exposures
    }

    pub(crate) fn start(&mut self, services: &mut Services, transports: &mut Transports<impl Local>, access: Access) {
        let peer = access.peer;
        if access.remote.is_none() {
            return self.frames.start(services, transports, access);
        }
        if let Some(line) = self.lines.get_mut(&peer).filter(|line| !line.is_empty()) {
            return line.push_back(Waiting::Access(access));
        }
        self.adapter.enqueue(transports, access);
        self.advance(services, transports, peer);
    }

    /// Starts an operation that finishes when all earlier accesses to `peer` have taken effect.
    pub(crate) fn flush(
        &mut self,
        services: &mut Services,
        transports: &mut Transports<impl Local>,
        peer: Rank,
    ) -> OpId {
        let failure = services.peers.failure(peer).or(self.adapter.doubt(peer)).cloned();
        if failure.is_none() && !self.frames.is_dirty(peer) && !self.adapter.is_busy(peer) {
            return DONE;
        }
        let op = services.ops.start_plain(Activity::Remote, peer);
        match failure {
            Some(cause) => services.ops.finish(op, Err(cause)),
            None => {
                self.lines.entry(peer).or_default().push_back(Waiting::Flush(op));
                self.advance(services, transports, peer);
            }
        }
        op
    }

    pub(crate) fn unflushed_peers(&self) -> impl Iterator<Item = Rank> {
        self.frames.dirty_peers().chain(self.adapter.busy_peers().filter(|&peer| !self.frames.is_dirty(peer)))
    }

    /// Takes the next step of the accesses to a peer, and of the flushes that wait for them.
    pub(crate) fn advance(&mut self, services: &mut Services, transports: &mut Transports<impl Local>, peer: Rank) {
        loop {
            while let Some(access) = self.adapter.take_stranded(peer) {
                self.frames.start(services, transports, access);
            }
            self.adapter.advance(services, transports, peer);
            let Some(line) = self.lines.get_mut(&peer) else { return };
            if let Some(Waiting::Flush(_)) = line.front() {
                self.adapter.confirm_puts(&mut services.ops, transports, peer);
                if self.adapter.is_busy(peer) {
                    return;
                }
            }
            match line.pop_front() {
                None => return,
                Some(Waiting::Access(access)) => self.adapter.enqueue(transports, access),
                Some(Waiting::Flush(op)) => self.end_flush(services, transports, peer, op),
            }
        }
    }

    /// The rest of a flush, once the adapter is idle.
    fn end_flush(&mut self, services: &mut Services, transports: &mut Transports<impl Local>, peer: Rank, op: OpId) {
        match services.peers.failure(peer).or(self.adapter.doubt(peer)) {
            Some(cause) => {
                services.ops.finish(op, Err(cause.clone()));
                self.frames.mark_clean(peer);
            }
            None if self.frames.is_dirty(peer) => self.frames.ping(services, transports, peer, op),
            None => services.ops.succeed(op),
        }
    }

    pub(crate) fn on_frame(
        &mut self,
        services: &mut Services,
        peer: Rank,
        position: u64,
        body: &[u8],
        copier: Copier,
    ) -> Result<(), Rejection> {
        self.frames.on_piece(services, &self.exposures, Piece::parse(peer, position, body, copier)?)
    }

    /// Notes how a dial has ended, if it was the adapter's.
    pub(crate) fn on_dial_ended(
        &mut self,
        services: &mut Services,
        transports: &mut Transports<impl Local>,
        peer: Rank,
        via: Via,
        outcome: Result<()>,
    ) {
        let is_adapter = transports.adapter().is_some_and(|(index, _)| via == Via::Netmod(index));
        if is_adapter && !services.peers.has_failed(peer) {
            self.adapter.on_dial_ended(peer, outcome);
            self.advance(services, transports, peer);
        }
    }

    pub(crate) fn has_adapter_completions(&self, ops: &Ops) -> bool {
        self.adapter.has_completions(ops)
    }

    pub(crate) fn take_adapter_completions(
        &mut self,
        services: &mut Services,
        transports: &mut Transports<impl Local>,
    ) {
        self.adapter.take_completions(services, transports);
    }

    /// Fails the accesses to a peer that has been cut off. Those in the adapter follow when it has let go of them.
    pub(crate) fn on_peer_failed(&mut self, services: &mut Services, peer: Rank, cause: &Error) {
        self.frames.fail(&mut services.ops, peer, cause);
        if self.adapter.on_peer_failed(peer, cause) {
            services.deferred.push_back(Deferred::Remote(peer));
        }
    }
}
