//! Segments, and accesses to them. Memory that is mapped in this process is reached from here at once.

use std::any::Any;
use std::rc::Weak;
use std::sync::atomic::{Ordering, fence};

use nemra_base::{OpId, Rank, RawBuf, Result, abort_on_panic};
use nemra_netmod::{Local, Region};

use super::Channel;
use crate::active::check_tag;
use crate::ops::{Activity, DONE};
use crate::protocols::Protocols;
use crate::remote::{Access, Atomics, Exposure, Notification, Place, Segment, SegmentCard, Update, What};

impl<L: Local> Channel<L> {
    /// Allocates `len` zeroed bytes that local peers can map, and exposes them.
    pub fn expose_new(&mut self, len: usize) -> Result<Exposure> {
        let rank = self.rank();
        self.protocols.remote.exposures().expose_new(&mut self.transports, rank, len)
    }

    /// Exposes memory of the caller's.
    ///
    /// # Safety
    /// `memory` must stay valid, and be open to peers' writes, until what `withdraw` returns is dead or the channel
    /// is dropped.
    pub unsafe fn expose(&mut self, memory: RawBuf) -> Exposure {
        let rank = self.rank();
        // SAFETY: the caller makes the same promise.
        unsafe { self.protocols.remote.exposures().expose_borrowed(&mut self.transports, rank, memory) }
    }

    /// Joins the cards of a segment's members, among which is that of `own`.
    pub fn join_segment(&mut self, own: &Exposure, members: &[Rank], cards: &[SegmentCard]) -> Result<Segment> {
        let rank = self.rank();
        let exposed = self.protocols.remote.exposures().of(own);
        Segment::join(&mut self.transports, rank, exposed, members, cards)
    }

    /// Closes memory to peers. It is in use until the result is dead, for which its `Segment` must be dropped.
    pub fn withdraw(&mut self, exposure: Exposure) -> Weak<dyn Any> {
        self.protocols.remote.exposures().withdraw(&mut self.transports, exposure)
    }

    /// Registers memory with the adapter, if there is one and its limits allow. Transfers work either way.
    ///
    /// # Safety
    /// `memory` must stay mapped until it is deregistered or the channel is dropped.
    pub unsafe fn register_memory(&mut self, memory: RawBuf) -> Option<Region> {
        let (_, adapter) = self.transports.adapter().filter(|_| !memory.is_empty())?;
        // SAFETY: the caller vouches for `memory`.
        unsafe { adapter.register(memory, false) }.inspect_err(|cause| tracing::info!("{cause}")).ok()
    }

    /// Ends a registration that no pending operation uses.
    pub fn deregister_memory(&mut self, region: Region) {
        self.transports.rma().deregister(region);
    }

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
        let place = self.locate(segment, member, offset, data.len())?;
        let then = then.map(|(tag, payload)| self.notification(tag, payload)).transpose()?;
        let Some(memory) = place.mapped else { return Ok(self.access(place, What::Put(data, then))) };
        // SAFETY: `locate` has checked the range, and the caller vouches for `data`, which may lie in the segment.
        // For peers' accesses meanwhile, see the note on races in `remote`.
        unsafe { data.as_ptr().copy_to(memory.as_ptr(), data.len()) };
        Ok(then.map_or(DONE, |then| self.notify(place.peer, then)))
    }

    /// Reads from a member's segment.
    ///
    /// # Safety
    /// `into` must stay writable and otherwise unused until the operation finishes or the channel is dropped.
    #[inline]
    pub unsafe fn get(&mut self, segment: &Segment, member: usize, offset: usize, into: RawBuf) -> Result<OpId> {
        let place = self.locate(segment, member, offset, into.len())?;
        let Some(memory) = place.mapped else { return Ok(self.access(place, What::Get(into))) };
        // SAFETY: `locate` has checked the range, and the caller vouches for `into`, which may lie in the segment.
        // For peers' accesses meanwhile, see the note on races in `remote`.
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
        let mut place = self.locate(segment, member, offset, Update::span(update.scalar, update.len()))?;
        if segment.atomics() == Atomics::Adapter && update.fits_words(offset) {
            place.remote = segment.remote(member, offset);
        } else if let Some(memory) = place.mapped {
            // SAFETY: `locate` has checked the range, and the caller vouches for the update's buffers.
            unsafe { update.apply(memory, place.lock) };
            return Ok(DONE);
        } else {
            place.remote = None;
        }
        Ok(self.access(place, What::Update(update)))
    }

    /// Starts an operation that finishes when all of this rank's earlier accesses to `peer` have taken effect.
    pub fn flush_remote(&mut self, peer: Rank) -> OpId {
        fence(Ordering::SeqCst);
        let Protocols { services, remote, .. } = &mut self.protocols;
        remote.flush(services, &mut self.transports, peer)
    }

    /// The peers for which `flush_remote` has something to wait for, or a lost access to report.
    pub fn unflushed_peers(&self) -> impl Iterator<Item = Rank> {
        fence(Ordering::SeqCst);
        self.protocols.remote.unflushed_peers()
    }

    #[inline(always)]
    fn locate(&self, segment: &Segment, member: usize, offset: usize, len: usize) -> Result<Place> {
        let place = segment.locate(member, offset, len)?;
        self.failure(place.peer).map_or(Ok(place), |cause| Err(cause.clone()))
    }

    fn notification(&mut self, tag: u8, payload: &[u8]) -> Result<Notification> {
        check_tag(tag)?;
        Ok(Notification::new(tag, self.protocols.services.buffers.copy(payload)?))
    }

    fn notify(&mut self, peer: Rank, notification: Notification) -> OpId {
        let op = self.protocols.services.ops.start_plain(Activity::Remote, peer);
        if self.is_refused(op) {
            return op;
        }
        self.connect(peer);
        notification.send(&mut self.protocols.services, &mut self.transports, peer, op);
        op
    }

    #[inline(never)]
    fn access(&mut self, Place { peer, segment, offset, remote, .. }: Place, what: What) -> OpId {
        let op = self.protocols.services.ops.start_plain(Activity::Remote, peer);
        if self.is_refused(op) {
            return op;
        }
        if remote.is_none() {
            self.connect(peer);
        }
        let services = &mut self.protocols.services;
        let access = Access { peer, segment, offset, remote, what, op };
        abort_on_panic(|| self.protocols.remote.start(services, &mut self.transports, access));
        op
    }
}
