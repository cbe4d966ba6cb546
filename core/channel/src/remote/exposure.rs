//! The memory that this rank has opened to its peers.

use std::any::Any;
use std::rc::{Rc, Weak};

use bytemuck::{Pod, Zeroable};
use nemra_base::{Lock, Rank, RawBuf, Result, notice};
use nemra_netmod::{Local, Region, SharedMemory};
use rustc_hash::FxHashMap;

use crate::transports::Transports;

/// What a rank tells the other members about its part of a segment.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct SegmentCard {
    pub(super) id: u64,
    pub(super) address: u64,
    pub(super) len: u64,
    /// Its place in the node's shared memory, or zero.
    pub(super) shared_at: u64,
    pub(super) key: u64,
    /// The lowest rank that shares memory with the owner.
    pub(super) node: u32,
    pub(super) registered: u16,
    pub(super) adapter_atomics: u16,
}

/// This rank's part of a segment, open to peers until it is withdrawn.
#[must_use]
pub struct Exposure(SegmentCard);

impl Exposure {
    /// What the other members need.
    pub fn card(&self) -> SegmentCard {
        self.0
    }

    /// Whether the memory is the caller's.
    pub fn is_borrowed(&self) -> bool {
        self.0.shared_at == 0
    }
}

/// A part in shared memory is padded, since atomics work on whole words, and its lock follows.
pub(super) struct SharedPart {
    len: usize,
}

impl SharedPart {
    pub(super) fn of(len: usize) -> Self {
        Self { len }
    }

    fn padded(&self) -> usize {
        self.len.max(1).checked_next_multiple_of(Lock::BYTES).unwrap_or(usize::MAX)
    }

    /// How much shared memory it takes.
    pub(super) fn total(&self) -> usize {
        self.padded().saturating_add(Lock::BYTES)
    }

    pub(super) fn lock(&self, memory: RawBuf) -> Lock {
        Lock::at(memory.skip(self.padded()))
    }
}

/// Memory that peers may access.
pub(crate) struct Exposed {
    pub(super) card: SegmentCard,
    pub(super) memory: RawBuf,
    /// It has one if other processes have it mapped.
    pub(super) lock: Option<Lock>,
    /// Keeps it alive, also for replies that are still being sent from it.
    pub(super) backing: Rc<dyn Any>,
    region: Option<Region>,
}

#[derive(Default)]
pub(crate) struct Exposures {
    by_id: FxHashMap<u64, Exposed>,
    last_id: u64,
}

impl Exposures {
    /// What a peer means by `id`, unless it has been withdrawn.
    pub(super) fn get(&self, id: u64) -> Option<&Exposed> {
        self.by_id.get(&id)
    }

    pub(crate) fn of(&self, exposure: &Exposure) -> &Exposed {
        &self.by_id[&exposure.0.id]
    }

    pub(crate) fn expose_new(
        &mut self,
        transports: &mut Transports<impl Local>,
        rank: Rank,
        len: usize,
    ) -> Result<Exposure> {
        let part = SharedPart::of(len);
        let shared = transports.local().allocate(part.total())?;
        let (memory, lock) = (shared.memory().first(part.padded()), part.lock(shared.memory()));
        // SAFETY: the memory is new, and no peer knows of it yet.
        unsafe { lock.initialise() };
        // SAFETY: the backing owns the memory.
        let (card, region) = unsafe { self.describe(transports, rank, memory) };
        let card = SegmentCard { len: len as u64, shared_at: shared.place(), ..card };
        let exposed = Exposed { card, memory: memory.first(len), lock: Some(lock), backing: Rc::new(shared), region };
        self.by_id.insert(card.id, exposed);
        Ok(Exposure(card))
    }

    /// # Safety
    /// `memory` must stay valid, and be open to peers' writes, until what `withdraw` returns is dead or the transports
    /// are dropped.
    pub(crate) unsafe fn expose_borrowed(
        &mut self,
        transports: &mut Transports<impl Local>,
        rank: Rank,
        memory: RawBuf,
    ) -> Exposure {
        // SAFETY: the caller vouches for `memory`.
        let (card, region) = unsafe { self.describe(transports, rank, memory) };
        self.by_id.insert(card.id, Exposed { card, memory, lock: None, backing: Rc::new(()), region });
        Exposure(card)
    }

    pub(crate) fn withdraw(&mut self, transports: &mut Transports<impl Local>, exposure: Exposure) -> Weak<dyn Any> {
        let exposed = self.by_id.remove(&exposure.0.id).expect("an exposure is withdrawn once");
        if let Some(region) = exposed.region {
            transports.rma().deregister(region);
        }
        Rc::downgrade(&exposed.backing)
    }

    /// Registers `memory` with the adapter, if there is one, and makes its card.
    ///
    /// # Safety
    /// `memory` must stay valid, and be open to peers' writes, until the region is deregistered.
    unsafe fn describe(
        &mut self,
        transports: &mut Transports<impl Local>,
        rank: Rank,
        memory: RawBuf,
    ) -> (SegmentCard, Option<Region>) {
        let node = (0..rank.0).find(|&other| transports.local().reaches(Rank(other))).unwrap_or(rank.0);
        let (mut region, mut has_atomics) = (None, false);
        if let Some((_, adapter)) = transports.adapter().filter(|_| !memory.is_empty()) {
            has_atomics = adapter.has_atomics();
            // SAFETY: the caller vouches for `memory`.
            match unsafe { adapter.register(memory, true) } {
                Ok(registered) => region = Some(registered),
                Err(cause) => notice(rank, format_args!("a segment does without RDMA: {cause}")),
            }
        }
        let is_whole_words = (memory.address() | memory.len() as u64).is_multiple_of(8);
        self.last_id += 1;
        let card = SegmentCard {
            id: self.last_id,
            address: memory.address(),
            len: memory.len() as u64,
            shared_at: 0,
            key: region.map_or(0, |region| region.key),
            node,
            registered: region.is_some().into(),
            adapter_atomics: (has_atomics && region.is_some() && is_whole_words).into(),
        };
        (card, region)
    }
}
