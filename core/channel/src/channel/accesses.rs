//! Accesses to segments. Memory that is mapped in this process is reached from here at once.

use std::sync::atomic::{Ordering, fence};

use nemra_base::{Error, ErrorKind, OpId, Rank, RawBuf, Result, abort_on_panic};
use nemra_layout::{Data, DataLayout};
use nemra_netmod::{Direction, Local};

use super::Channel;
use crate::active::check_tag;
use crate::ops::{Activity, DONE};
use crate::protocols::Protocols;
use crate::remote::{Access, Atomics, Notification, Segment, Update, What};

impl<L: Local> Channel<L> {
    /// Writes `data` to a member's segment. It finishes when `data` may be reused, and has landed after a flush.
    ///
    /// With `then`, an active message with that tag and payload is handled by the member once the data has landed.
    ///
    /// # Safety
    /// `data` must stay readable and unchanged until the operation finishes or the channel is dropped.
    #[inline(always)]
    pub unsafe fn put(
        &mut self,
        segment: &Segment,
        member: usize,
        offset: usize,
        data: RawBuf,
        then: Option<(u8, &[u8])>,
    ) -> Result<OpId> {
        // SAFETY: `mapped_range` has checked the range, and the caller vouches for `data`, which may lie in the segment.
        // For peers' accesses meanwhile, see the note on races in `remote`.
        unsafe {
            if let (Some(memory), None) = (self.mapped_range(segment, member, offset, data.len()), then) {
                data.move_to(memory);
                self.has_unfenced_writes = true;
                return Ok(DONE);
            }
            self.put_unmapped(segment, member, offset, data, then)
        }
    }

    /// Reads from a member's segment.
    ///
    /// # Safety
    /// `into` must stay writable and otherwise unused until the operation finishes or the channel is dropped.
    #[inline(always)]
    pub unsafe fn get(&mut self, segment: &Segment, member: usize, offset: usize, into: RawBuf) -> Result<OpId> {
        // SAFETY: as in `put`.
        unsafe {
            let Some(memory) = self.mapped_range(segment, member, offset, into.len()) else {
                return self.access_range(segment, member, offset, What::Get(into.into()));
            };
            memory.move_to(into);
        }
        // Later reads see what was written before the value that this one saw.
        fence(Ordering::Acquire);
        Ok(DONE)
    }

    /// Updates elements of a member's segment, each atomically. One rank's updates take effect in order.
    ///
    /// # Safety
    /// The update's operand and result must stay valid, as for `put` and `get`, and overlap neither each other nor the
    /// elements.
    #[inline(always)]
    pub unsafe fn update(&mut self, segment: &Segment, member: usize, offset: usize, update: Update) -> Result<OpId> {
        let mapped = self.mapped_range(segment, member, offset, update.len());
        // SAFETY: `mapped_range` has checked the range, and the caller vouches for the update's buffers.
        unsafe {
            let Some(memory) = mapped.filter(|_| segment.atomics() != Atomics::Adapter) else {
                return self.access_range(segment, member, offset, What::Update(update.into()));
            };
            update.check()?;
            self.has_unfenced_writes |= !update.apply(memory, segment.guard(member));
        }
        Ok(DONE)
    }

    /// A put, a get or an update of the bytes that `target` picks from a member's part, as far as it has data.
    ///
    /// # Safety
    /// As for `put`, `get` and `update`. Data with gaps must not overlap the target.
    #[inline(never)]
    pub unsafe fn access(&mut self, segment: &Segment, member: usize, target: DataLayout, what: What) -> Result<OpId> {
        let mut place = segment.locate(member, &target, what.len())?;
        self.failure(place.peer).map_or(Ok(()), |cause| Err(cause.clone()))?;
        let mut permit_for = None;
        if let What::Update(update) = &what {
            update.check()?;
            let has_gaps = target.has_gaps() || what.has_gaps();
            let suits_words = update.fits_words(if has_gaps { 0 } else { target.bounds().start as usize });
            (place.remote, place.across) = (None, None);
            if segment.atomics() == Atomics::Adapter && suits_words {
                (place.remote, place.mapped, permit_for) = (segment.remote(member), None, segment.permit_name());
                if has_gaps && permit_for.is_none() {
                    let text = "an update with gaps through an adapter needs a job with background progress";
                    return Err(Error::new(ErrorKind::Unavailable, text));
                }
            }
        }
        let (local, buffers) = (self.transports.local(), &mut self.protocols.services.buffers);
        let mapped = place.mapped.map(|part| Data::new(part.as_ptr(), target.clone()));
        // SAFETY: `locate` has checked the target, and the caller vouches for the rest. For peers' accesses meanwhile,
        // see the note on races in `remote`.
        let is_done = unsafe {
            match (&what, &mapped, place.across) {
                (What::Put(data, _), Some(memory), _) => {
                    data.copy_to(memory);
                    true
                }
                (What::Get(into), Some(memory), _) => {
                    memory.copy_to(into);
                    true
                }
                (What::Update(update), Some(memory), _) => {
                    update.apply(memory, segment.guard(member));
                    true
                }
                (What::Put(data, _), _, Some(across)) => across.copy(local, buffers, Direction::ToPeer, data, &target),
                (What::Get(into), _, Some(across)) => across.copy(local, buffers, Direction::FromPeer, into, &target),
                _ => false,
            }
        };
        fence(Ordering::Acquire);
        self.has_unfenced_writes |= is_done;
        if is_done && !matches!(what, What::Put(_, Some(_))) {
            return Ok(DONE);
        }
        let op = self.protocols.services.ops.start_plain(Activity::Remote, place.peer);
        if self.is_refused(op) {
            return Ok(op);
        }
        if is_done || place.remote.is_none() {
            self.connect(place.peer);
        }
        let Self { transports, protocols: Protocols { services, remote, .. }, .. } = self;
        abort_on_panic(|| match what {
            What::Put(_, Some(notification)) if is_done => notification.send(services, transports, place.peer, op),
            _ => {
                let (peer, segment) = (place.peer, place.segment);
                remote.start(
                    services,
                    transports,
                    Access { peer, segment, target, remote: place.remote, permit_for, what, op },
                );
            }
        });
        // Most have left at once, and their callers then have nothing to keep.
        Ok(if self.protocols.services.ops.collect_success(op).is_some() { DONE } else { op })
    }

    /// Starts an operation that finishes when all of this rank's earlier accesses to `peer` have taken effect.
    #[inline(always)]
    pub fn flush_remote(&mut self, peer: Rank) -> OpId {
        if std::mem::take(&mut self.has_unfenced_writes) {
            fence(Ordering::SeqCst);
        }
        let Protocols { services, remote, .. } = &mut self.protocols;
        remote.flush(services, &mut self.transports, peer)
    }

    /// The peers for which `flush_remote` has something to wait for, or a lost access to report.
    pub fn unflushed_peers(&self) -> Vec<Rank> {
        fence(Ordering::SeqCst);
        self.protocols.remote.unflushed_peers()
    }

    /// The memory of a range of a live member's part, if it has that range and it is mapped here.
    #[inline(always)]
    fn mapped_range(&self, segment: &Segment, member: usize, offset: usize, len: usize) -> Option<RawBuf> {
        let (peer, part) = segment.mapped_part(member)?;
        part.part(offset, len).filter(|_| self.failure(peer).is_none())
    }

    /// # Safety
    /// As for `put`.
    #[inline(never)]
    unsafe fn put_unmapped(
        &mut self,
        segment: &Segment,
        member: usize,
        offset: usize,
        data: RawBuf,
        then: Option<(u8, &[u8])>,
    ) -> Result<OpId> {
        let Protocols { services, remote, .. } = &mut self.protocols;
        // SAFETY: the caller vouches for `data`.
        unsafe {
            if let Some((peer, id)) = segment.waiting_neighbour(member, offset, data.len()).filter(|_| then.is_none())
                && remote.put_locally(services, self.transports.local(), peer, (id, offset), data.as_slice())
            {
                return Ok(DONE);
            }
            let then = then.map(|(tag, payload)| self.notification(tag, payload)).transpose()?;
            self.access_range(segment, member, offset, What::Put(data.into(), then))
        }
    }

    /// # Safety
    /// As for `access`.
    #[inline(never)]
    unsafe fn access_range(&mut self, segment: &Segment, member: usize, offset: usize, what: What) -> Result<OpId> {
        let target = segment.range(member, offset, what.len())?;
        // SAFETY: the caller makes the same promise.
        unsafe { self.access(segment, member, target, what) }
    }

    fn notification(&mut self, tag: u8, payload: &[u8]) -> Result<Notification> {
        check_tag(tag)?;
        Ok(Notification::new(tag, self.protocols.services.buffers.copy(payload)?))
    }
}
