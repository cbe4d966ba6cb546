//! Opening memory to peers, and closing it again.

use std::any::Any;
use std::rc::{Rc, Weak};

use nemra_base::{Rank, RawBuf, Result};
use nemra_netmod::{Local, Region, SharedMemory};

use super::Channel;
use crate::protocols::Protocols;
use crate::remote::{Exposure, Guards, Segment, SegmentCard, Source};

impl<L: Local> Channel<L> {
    /// The guards of a segment whose members on this node are `neighbours`, this rank included. They lie at the start of
    /// `piece`, with [`Guards::BYTES_EACH`] for each.
    ///
    /// # Safety
    /// That memory must have been zero, and serve nothing else. Each of those members calls this once for it, before it
    /// hands out any card of the segment.
    pub unsafe fn guards(&mut self, piece: Rc<dyn SharedMemory>, neighbours: Vec<Rank>) -> Rc<Guards> {
        let (rank, yield_to_peer) = (self.rank(), self.transports.local().yield_to_peer());
        // SAFETY: a peer uses this rank's guard only once it has its card.
        Rc::new(unsafe { Guards::new(piece, neighbours, rank, yield_to_peer) })
    }

    /// Opens memory to peers. It `is_attended` if this rank will answer them soon whatever its program does, or if the
    /// program knows that they may wait for it.
    ///
    /// # Safety
    /// The memory must stay valid, and be open to peers' writes, until what `withdraw` returns is dead or the channel
    /// is dropped. Of the parts that share `guards`, at most one is not shared memory.
    pub unsafe fn expose(&mut self, source: Source, guards: Rc<Guards>, is_attended: bool) -> Exposure {
        let rank = self.rank();
        // SAFETY: the caller makes the same promise.
        unsafe { self.protocols.remote.exposures().expose(&mut self.transports, rank, source, guards, is_attended) }
    }

    /// Joins the cards of a segment's members, among which is that of `own`. It maps the local members' parts, unless
    /// they lie in a piece that this rank's own part or its guards lie in.
    pub fn join_segment(&mut self, own: &Exposure, members: &[Rank], cards: &[SegmentCard]) -> Result<Segment> {
        let rank = self.rank();
        let exposed = self.protocols.remote.exposures().of(own);
        Segment::join(&mut self.transports, rank, exposed, members, cards)
    }

    /// Closes memory to peers. It is in use until the result is dead, for which its `Segment` must be dropped.
    pub fn withdraw(&mut self, exposure: Exposure) -> Weak<dyn Any> {
        let Protocols { services, remote, .. } = &mut self.protocols;
        remote.withdraw(services, &mut self.transports, exposure)
    }

    /// Adds memory to a dynamic part.
    ///
    /// # Safety
    /// `memory` must stay valid, and be open to peers' writes, until it is detached and their accesses have ended.
    pub unsafe fn attach(&mut self, own: &Exposure, memory: RawBuf) -> Result<()> {
        // SAFETY: the caller makes the same promise.
        unsafe { self.protocols.remote.exposures().attach(own, memory) }
    }

    /// Takes the memory that was attached at that address out again.
    pub fn detach_memory(&mut self, own: &Exposure, address: usize) -> Result<()> {
        self.protocols.remote.exposures().detach(own, address)
    }

    /// Registers memory with the adapter, if there is one and its limits allow. Transfers work either way.
    ///
    /// # Safety
    /// `memory` must stay mapped until it is deregistered or the channel is dropped.
    pub unsafe fn register_memory(&mut self, memory: RawBuf) -> Option<Region> {
        let adapter = self.transports.adapter().filter(|_| !memory.is_empty())?;
        // SAFETY: the caller vouches for `memory`.
        unsafe { adapter.register(memory, false) }.inspect_err(|cause| tracing::info!("{cause}")).ok()
    }

    /// Ends a registration that no pending operation uses.
    pub fn deregister_memory(&mut self, region: Region) {
        self.transports.rma().deregister(region);
    }
}
