//! Remote memory: puts, gets and atomic updates of other ranks' segments.
//!
//! An access takes one of four ways. Memory that this rank has mapped takes plain loads and stores. The kernel copies to
//! and from a local peer's own memory. A netmod with remote memory in hardware takes an access to the adapter. Anything
//! else travels in frames, which the owner acts on.
//!
//! # Races
//!
//! Peers may write a segment while this rank copies from or to it, if the program does not order its accesses. The
//! copy is then a `memcpy` that races with another process or an adapter, for which Rust's memory model has no
//! defined form. It is relied on to give a mix of the values. Nothing here acts on such bytes or reads them twice, and
//! the only reference that covers them is a frame's payload, while a netmod copies it.

mod access;
mod across;
mod adapter;
mod exposure;
mod frames;
mod guard;
mod permits;
mod segment;
mod update;

use std::any::Any;
use std::collections::{BTreeMap, VecDeque};
use std::rc::Weak;

use nemra_base::{Copier, Error, OpId, Rank, Result};
use nemra_layout::DataLayout;
use nemra_netmod::Local;

pub use self::access::What;
pub(crate) use self::access::{Access, Notification};
use self::adapter::Adapter;
use self::exposure::Exposures;
pub use self::exposure::{Exposure, SegmentCard, Source};
use self::frames::{Asking, Piece, Serving, Side};
pub use self::guard::Guards;
use self::permits::{Permits, Way};
pub use self::segment::{Atomics, Segment};
use self::update::LONGEST_BY_WORDS;
pub use self::update::{Action, Update};
use crate::deferred::Deferred;
use crate::ops::{Activity, DONE, Ops};
use crate::rejection::Rejection;
use crate::services::Services;
use crate::transports::Transports;

/// The adapter takes a put or a get with gaps block by block, if they have this mean length, or are so few.
const LONG_BLOCK: usize = 128 << 10;
const FEW_BLOCKS: usize = 16;

/// Gives each access to memory that is not mapped here to the adapter or sends it in frames, and flushes both ways.
pub(crate) struct RemoteMemory {
    exposures: Exposures,
    asking: Asking,
    serving: Serving,
    permits: Permits,
    adapter: Adapter,
    /// By peer, what waits for the adapter. The first entry is a flush that needs it idle, or an update that needs a
    /// permit. The rest were started later.
    lines: BTreeMap<Rank, VecDeque<Waiting>>,
}

/// Later accesses wait behind a flush, or other threads could keep the adapter busy for ever.
enum Waiting {
    Flush(OpId),
    Access(Access),
}

impl RemoteMemory {
    pub(crate) fn new(ops: &mut Ops) -> Self {
        let (exposures, asking, serving, permits, lines) = Default::default();
        Self { exposures, asking, serving, permits, adapter: Adapter::new(ops), lines }
    }

    pub(crate) fn exposures(&mut self) -> &mut Exposures {
        &mut self.exposures
    }

    pub(crate) fn withdraw(
        &mut self,
        services: &mut Services,
        transports: &mut Transports<impl Local>,
        exposure: Exposure,
    ) -> Weak<dyn Any> {
        self.permits.forget(services, exposure.id());
        self.exposures.withdraw(transports, exposure)
    }

    pub(crate) fn start(&mut self, services: &mut Services, transports: &mut Transports<impl Local>, access: Access) {
        let (peer, is_long) = (access.peer, |blocks| blocks <= FEW_BLOCKS || access.what.len() / blocks >= LONG_BLOCK);
        match &access.what {
            _ if access.remote.is_none() => return self.asking.start(services, transports, access),
            What::Put(data, _) | What::Get(data) if access.has_gaps() => {
                if !is_long(data.blocks().saturating_add(access.target.blocks())) {
                    return self.asking.start(services, transports, access);
                }
                self.lines.entry(peer).or_default().extend(blocks_of(&access, &mut services.ops).map(Waiting::Access));
                services.ops.end_share(access.op, Ok(()));
            }
            _ => self.lines.entry(peer).or_default().push_back(Waiting::Access(access)),
        }
        self.advance(services, transports, peer);
    }

    /// Sends a put to a place in a local peer's part if one frame takes it at once, and returns whether it did.
    #[inline(always)]
    pub(crate) fn put_locally(
        &mut self,
        services: &mut Services,
        local: &mut impl Local,
        peer: Rank,
        place: (u64, usize),
        data: &[u8],
    ) -> bool {
        self.asking.put_locally(services, local, peer, place, data)
    }

    /// Starts an operation that finishes when all earlier accesses to `peer` have taken effect.
    #[inline(always)]
    pub(crate) fn flush(
        &mut self,
        services: &mut Services,
        transports: &mut Transports<impl Local>,
        peer: Rank,
    ) -> OpId {
        let is_idle = self.lines.is_empty() && !self.asking.is_unflushed(peer) && !services.peers.has_failed(peer);
        if is_idle { DONE } else { self.start_flush(services, transports, peer) }
    }

    #[inline(never)]
    fn start_flush(&mut self, services: &mut Services, transports: &mut Transports<impl Local>, peer: Rank) -> OpId {
        let failure = services.peers.failure(peer).or(self.adapter.doubt(peer)).cloned();
        let line = self.lines.get_mut(&peer).filter(|line| !line.is_empty() || self.adapter.is_busy(peer));
        if failure.is_none() && line.is_none() && !self.asking.is_unflushed(peer) {
            return DONE;
        }
        let op = services.ops.start_plain(Activity::Remote, peer);
        match line.filter(|_| failure.is_none()) {
            Some(line) => {
                line.push_back(Waiting::Flush(op));
                self.advance(services, transports, peer);
            }
            None => self.end_flush(services, transports, peer, op),
        }
        op
    }

    pub(crate) fn unflushed_peers(&self) -> Vec<Rank> {
        if self.lines.is_empty() && self.asking.unflushed_peers().next().is_none() {
            return Vec::new();
        }
        let waiting = self.lines.iter().filter(|(_, line)| !line.is_empty()).map(|(&peer, _)| peer);
        let mut peers = Vec::from_iter(self.asking.unflushed_peers().chain(self.adapter.busy_peers()).chain(waiting));
        peers.sort_unstable();
        peers.dedup();
        peers
    }

    /// Takes the next step of the accesses to a peer, and of the flushes that wait for them.
    pub(crate) fn advance(&mut self, services: &mut Services, transports: &mut Transports<impl Local>, peer: Rank) {
        self.asking.advance(services, transports, peer);
        loop {
            while let Some(access) = self.adapter.take_stranded(peer) {
                self.asking.start(services, transports, access);
            }
            self.adapter.advance(services, transports, peer);
            if self.permits.is_ending(peer) {
                if self.adapter.has_updates(peer) {
                    return;
                }
                self.permits.give_back(services, peer);
            }
            let Some(line) = self.lines.get_mut(&peer) else { return };
            let way = match line.front() {
                None => return,
                Some(Waiting::Flush(_)) => {
                    self.adapter.confirm_puts(&mut services.ops, transports, peer);
                    if self.adapter.is_busy(peer) {
                        return;
                    }
                    Way::Adapter
                }
                Some(Waiting::Access(access)) => access.permit_for.map_or(Way::Adapter, |own| {
                    let is_long = access.what.len() > LONGEST_BY_WORDS || access.has_gaps();
                    let needs_owner = is_long || transports.rma().lacks_link_for_atomics(peer);
                    self.permits.way(services, peer, access.segment, own, needs_owner)
                }),
            };
            match line.pop_front_if(|_| matches!(way, Way::Adapter | Way::Owner)) {
                None => return,
                Some(Waiting::Access(access)) if way == Way::Owner => self.asking.start(services, transports, access),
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
                self.asking.mark_clean(peer);
            }
            None if self.asking.is_unflushed(peer) => self.asking.flush(services, transports, peer, op),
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
        let piece = Piece::parse(peer, position, body, copier)?;
        match piece.side() {
            Side::Asking => self.asking.on_reply(services, piece),
            Side::Serving => self.serving.on_piece(services, &self.exposures, piece),
        }
    }

    pub(crate) fn on_permit(
        &mut self,
        services: &mut Services,
        peer: Rank,
        segment: u64,
        body: &[u8],
    ) -> Result<(), Rejection> {
        self.permits.on_frame(services, peer, segment, self.exposures.get(segment).is_some(), body)
    }

    /// Notes how a dial of the network has ended.
    pub(crate) fn on_dial_ended(
        &mut self,
        services: &mut Services,
        transports: &mut Transports<impl Local>,
        peer: Rank,
        outcome: Result<()>,
    ) {
        if transports.adapter().is_some() && !services.peers.has_failed(peer) {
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
        self.asking.fail(&mut services.ops, peer, cause);
        self.permits.on_peer_failed(services, peer);
        if self.adapter.on_peer_failed(peer, cause) || self.lines.contains_key(&peer) {
            services.deferred.push_back(Deferred::Remote(peer));
        }
    }
}

/// Cuts a put or a get into accesses without gaps, which are parts of its operation.
fn blocks_of(access: &Access, ops: &mut Ops) -> impl Iterator<Item = Access> + use<> {
    let (What::Put(data, _) | What::Get(data)) = &access.what else { unreachable!("updates are not cut") };
    let mut parts = Vec::new();
    data.for_each_block(|start, block| {
        access.target.for_each_block(start..start + block.len(), &mut |offset, position, len| {
            let target = DataLayout::contiguous(len).and_then(|it| it.shifted(offset)).expect("it lies in a layout");
            let data = block.skip(position).first(len).into();
            let what = if let What::Get(_) = access.what { What::Get(data) } else { What::Put(data, None) };
            parts.push(Access { target, what, op: ops.start_part(access.op), ..*access });
        });
    });
    parts.into_iter()
}
