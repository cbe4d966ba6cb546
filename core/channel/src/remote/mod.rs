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

mod adapter;
mod frames;
mod segment;
mod update;

use std::collections::{BTreeMap, VecDeque};
use std::sync::atomic::{Ordering, fence};

use nemra_netmod::{Error, Header, OpId, Rank, RawBuf, Remote, Result, abort_on_panic};
use rustc_hash::FxHashMap;
pub use segment::{Atomics, Exposure, Segment, SegmentCard};
use segment::{Exposed, Place};
use slab::Slab;
pub use update::{Action, Update};

use crate::active::check_tag;
use crate::channel::{Channel, Core, Deferred};
use crate::ops::{Activity, DONE};
use crate::outbox::{Form, Outgoing};

/// The state of remote memory, on both the asking and the owning side.
#[derive(Default)]
pub(crate) struct RemoteMemory {
    exposed: FxHashMap<u64, Exposed>,
    last_id: u64,
    /// Ordered, so that a simulation runs the same way every time.
    links: BTreeMap<Rank, Link>,
    /// Requests in frames whose replies are due.
    asked: Slab<frames::Asked>,
    /// What the adapter is doing.
    flights: Slab<adapter::Flight>,
}

/// The accesses between this rank and one peer.
#[derive(Default)]
struct Link {
    /// Accesses have gone in frames since the last flush.
    dirty: bool,
    /// One of the peer's puts or updates has missed, and its next flush must say so.
    missed: bool,
    adapter: adapter::Connection,
    /// Puts and gets that wait for the adapter's connection.
    waiting: VecDeque<Access>,
    /// Updates through the adapter, which run one after the other.
    updates: VecDeque<adapter::Updating>,
    in_flight: usize,
    /// Flushes that wait for the adapter.
    flushes: Vec<OpId>,
}

/// An access to memory that is not mapped here. Its buffers stay valid until `op` finishes.
struct Access {
    peer: Rank,
    segment: u64,
    offset: usize,
    /// Where the adapter finds that offset, if it is to be used.
    remote: Option<Remote>,
    what: What,
    op: OpId,
}

enum What {
    /// The data, and perhaps an active message to follow it.
    Put(RawBuf, Option<(u8, Vec<u8>)>),
    Get(RawBuf),
    Update(Update),
}

impl Channel {
    /// Writes `data` to a member's segment. It finishes when `data` may be reused, and has landed after a flush.
    ///
    /// With `then`, an active message with that tag and payload is handled by the member once the data has landed.
    ///
    /// # Safety
    /// `data` must stay readable and unchanged until the operation finishes or the channel is dropped.
    #[inline]
    pub unsafe fn put(
        &mut self,
        segment: &Segment,
        member: usize,
        offset: usize,
        data: RawBuf,
        then: Option<(u8, &[u8])>,
    ) -> Result<OpId> {
        let (peer, place) = self.locate(segment, member, offset, data.len())?;
        then.map_or(Ok(()), |(tag, _)| check_tag(tag))?;
        let then = then.map(|(tag, payload)| self.core.outbox.buffers.copy(payload).map(|copy| (tag, copy)));
        let then = then.transpose()?;
        let Some(memory) = place.mapped else { return Ok(self.access(peer, place, What::Put(data, then))) };
        // SAFETY: `locate` has checked the range, and the caller vouches for `data`, which may lie in the segment.
        // For peers' accesses meanwhile, see the note on races.
        unsafe { data.as_ptr().copy_to(memory.as_ptr(), data.len()) };
        let Some(then) = then else { return Ok(DONE) };
        let op = self.core.ops.start_plain(Activity::Remote, peer);
        self.notify(peer, then, op);
        Ok(op)
    }

    /// Reads from a member's segment.
    ///
    /// # Safety
    /// `into` must stay writable and otherwise unused until the operation finishes or the channel is dropped.
    #[inline]
    pub unsafe fn get(&mut self, segment: &Segment, member: usize, offset: usize, into: RawBuf) -> Result<OpId> {
        let (peer, place) = self.locate(segment, member, offset, into.len())?;
        let Some(memory) = place.mapped else { return Ok(self.access(peer, place, What::Get(into))) };
        // SAFETY: `locate` has checked the range, and the caller vouches for `into`, which may lie in the segment.
        // For peers' accesses meanwhile, see the note on races.
        unsafe { memory.as_ptr().copy_to(into.as_ptr(), into.len()) };
        // Later reads see what was written before the value that this one saw.
        fence(Ordering::Acquire);
        Ok(DONE)
    }

    /// Updates elements of a member's segment, each atomically. One rank's updates take effect in order.
    ///
    /// # Safety
    /// The update's operand and result must stay valid, as for `put` and `get`.
    #[inline]
    pub unsafe fn update(&mut self, segment: &Segment, member: usize, offset: usize, update: Update) -> Result<OpId> {
        update.check()?;
        let (peer, mut place) = self.locate(segment, member, offset, Update::span(update.scalar, update.len()))?;
        if segment.atomics() == Atomics::Adapter && update.fits_words(offset) {
            place.remote = segment.remote(member, offset);
        } else if let Some(memory) = place.mapped {
            // SAFETY: `locate` has checked the range, and the caller vouches for the update's buffers.
            unsafe { update.apply(memory, place.lock) };
            return Ok(DONE);
        } else {
            place.remote = None;
        }
        Ok(self.access(peer, place, What::Update(update)))
    }

    /// Starts an operation that finishes when all of this rank's earlier accesses to `peer` have taken effect.
    pub fn flush_remote(&mut self, peer: Rank) -> OpId {
        fence(Ordering::SeqCst);
        let failure = self.failure(peer).cloned();
        if failure.is_none() && self.core.remote.links.get(&peer).is_none_or(|link| link.is_idle() && !link.dirty) {
            return DONE;
        }
        let op = self.core.ops.start_plain(Activity::Remote, peer);
        match failure {
            Some(cause) => self.core.ops.finish(op, Err(cause)),
            None => {
                self.core.remote.link(peer).flushes.push(op);
                self.advance_link(peer);
            }
        }
        op
    }

    /// The peers for which `flush_remote` has something to wait for, or a lost access to report.
    pub fn unflushed_peers(&self) -> impl Iterator<Item = Rank> {
        fence(Ordering::SeqCst);
        self.core.remote.links.iter().filter(|(_, link)| link.dirty || !link.is_idle()).map(|(&peer, _)| peer)
    }

    #[inline(always)]
    fn locate(&self, segment: &Segment, member: usize, offset: usize, len: usize) -> Result<(Rank, Place)> {
        let (peer, place) = segment.locate(member, offset, len)?;
        self.failure(peer).map_or(Ok((peer, place)), |cause| Err(cause.clone()))
    }

    #[inline(never)]
    fn access(&mut self, peer: Rank, place: Place, what: What) -> OpId {
        let op = self.core.ops.start_plain(Activity::Remote, peer);
        let access = Access { peer, segment: place.segment, offset: place.offset, remote: place.remote, what, op };
        abort_on_panic(|| {
            if access.remote.is_some() { self.through_adapter(access) } else { self.through_frames(access) }
        });
        op
    }

    /// Sends the active message that follows a put, and thereby finishes `op`.
    fn notify(&mut self, peer: Rank, (tag, copy): (u8, Vec<u8>), op: OpId) {
        if let Some(cause) = self.failure(peer).cloned() {
            return self.core.ops.finish(op, Err(cause));
        }
        let outgoing = Outgoing::new(Header { handler: tag, word: 0 }, RawBuf::of(&copy), Form::Frames, Some(op));
        self.submit(peer, Outgoing { copy, ..outgoing });
    }
}

impl RemoteMemory {
    fn link(&mut self, peer: Rank) -> &mut Link {
        self.links.entry(peer).or_default()
    }
}

impl Link {
    /// Whether the adapter has nothing to do.
    fn is_idle(&self) -> bool {
        self.in_flight == 0 && self.waiting.is_empty() && self.updates.is_empty()
    }
}

impl Core {
    /// Fails the accesses to a peer that has been cut off. Those in the adapter follow when it has let go of them.
    pub(crate) fn fail_remote(&mut self, peer: Rank, cause: &Error) {
        self.remote.asked.retain(|_, asked| {
            if asked.peer == peer {
                self.ops.finish(asked.op, Err(cause.clone()));
            }
            asked.peer != peer
        });
        if let Some(link) = self.remote.links.get_mut(&peer) {
            link.adapter = adapter::Connection::Down(cause.clone());
            self.deferred.push_back(Deferred::Remote(peer));
        }
    }
}
