//! Exposing memory to peers, and finding theirs.

use std::any::Any;
use std::rc::{Rc, Weak};

use bytemuck::{Pod, Zeroable};
use nemra_netmod::{Error, ErrorKind, Rank, RawBuf, Region, Remote, Result, limits, notice};
use nemra_shm::{Lock, Shared};

use crate::channel::Channel;

// Public: `nemra` re-exports it, so its `pub` items and trait impls must stay.
/// Who does a segment's atomic updates. It is the same for all members, since an adapter's and a CPU's do not mix.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Atomics {
    /// Each member's own CPU: all share the memory.
    Cpu,
    /// The owner's RDMA adapter, also for the owner itself and its neighbours on the node. An element that does not
    /// lie within one aligned word is updated as with [`Owner`](Self::Owner).
    Adapter,
    /// The CPUs of the owner's node. The owner acts for ranks that do not share the memory, when it calls nemra.
    Owner,
}

/// What a rank tells the other members about its part of a segment.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct SegmentCard {
    id: u64,
    address: u64,
    len: u64,
    /// Its place in the node's shared memory, or zero.
    shared_at: u64,
    key: u64,
    /// The lowest rank that shares memory with the owner.
    node: u32,
    registered: u16,
    adapter_atomics: u16,
}

/// Memory that peers may access.
pub(super) struct Exposed {
    pub(super) memory: RawBuf,
    /// It has one if other processes have it mapped.
    pub(super) lock: Option<Lock>,
    /// Keeps it alive, also for replies that are still being sent from it.
    pub(super) backing: Rc<dyn Any>,
    region: Option<Region>,
}

/// This rank's part of a segment, open to peers until it is withdrawn.
#[must_use]
pub struct Exposure {
    card: SegmentCard,
    borrowed: bool,
}

impl Exposure {
    /// What the other members need.
    pub fn card(&self) -> SegmentCard {
        self.card
    }

    /// Whether the memory is the caller's.
    pub fn is_borrowed(&self) -> bool {
        self.borrowed
    }
}

struct Target {
    peer: Rank,
    card: SegmentCard,
    mapped: Option<RawBuf>,
    lock: Option<Lock>,
    /// Puts and gets go through the adapter.
    by_adapter: bool,
}

/// Every member's part of a segment, as this rank reaches it.
pub struct Segment {
    targets: Vec<Target>,
    atomics: Atomics,
    /// What `mapped` points into.
    _mappings: (Rc<dyn Any>, Vec<Shared>),
}

/// A checked range of one member's part.
pub(super) struct Place {
    pub(super) segment: u64,
    pub(super) offset: usize,
    pub(super) mapped: Option<RawBuf>,
    pub(super) lock: Option<Lock>,
    pub(super) remote: Option<Remote>,
}

impl Segment {
    /// Who does its atomic updates.
    #[inline]
    pub fn atomics(&self) -> Atomics {
        self.atomics
    }

    /// The length of a member's part.
    pub fn len_of(&self, member: usize) -> Option<usize> {
        self.targets.get(member).map(|target| target.card.len as usize)
    }

    /// A member's part, if it is mapped in this process.
    pub fn mapped(&self, member: usize) -> Option<RawBuf> {
        self.targets.get(member)?.mapped
    }

    pub(super) fn remote(&self, member: usize, offset: usize) -> Option<Remote> {
        let card = &self.targets[member].card;
        (card.registered != 0).then(|| Remote { address: card.address.wrapping_add(offset as u64), key: card.key })
    }

    #[inline(always)]
    pub(super) fn locate(&self, member: usize, offset: usize, len: usize) -> Result<(Rank, Place)> {
        let target = self.targets.get(member);
        let inside = |target: &&Target| offset.checked_add(len).is_some_and(|end| end as u64 <= target.card.len);
        let target = target.filter(inside).ok_or_else(|| self.refusal(member, offset, len))?;
        let mapped = target.mapped.map(|memory| memory.skip(offset).first(len));
        let remote = if target.by_adapter { self.remote(member, offset) } else { None };
        Ok((target.peer, Place { segment: target.card.id, offset, mapped, lock: target.lock, remote }))
    }

    #[cold]
    fn refusal(&self, member: usize, offset: usize, len: usize) -> Error {
        let Some(size) = self.len_of(member) else {
            let text = format!("there is no rank {member}: the segment has ranks 0 to {}", self.targets.len() - 1);
            return Error::new(ErrorKind::InvalidRank, text);
        };
        let text = format!("{len} bytes at offset {offset} lie outside rank {member}'s {size} bytes of the segment");
        Error::new(ErrorKind::OutOfBounds, text)
    }
}

/// The length of a new part with its padding. Atomics work on whole words, and in shared memory a lock follows.
fn padded(len: usize) -> usize {
    len.max(1).checked_next_multiple_of(Lock::BYTES).unwrap_or(usize::MAX)
}

impl Channel {
    /// Allocates `len` zeroed bytes that local peers can map, and exposes them.
    pub fn expose_new(&mut self, len: usize) -> Result<Exposure> {
        let padded = padded(len);
        let (memory, shared, backing): (_, _, Rc<dyn Any>) = match &self.transports.shm {
            Some(shm) => {
                let shared = shm.node().allocate(padded.saturating_add(Lock::BYTES))?;
                let lock = Lock::at(shared.memory().skip(padded));
                // SAFETY: the memory is new, and no peer knows of it yet.
                unsafe { lock.initialise() };
                (shared.memory().first(padded), Some((shared.offset(), lock)), Rc::new(shared))
            }
            None => {
                let mut words = limits::zeroed::<u64>(padded / 8, "for a segment")?;
                (RawBuf::of_mut(bytemuck::cast_slice_mut(&mut words)), None, Rc::new(words))
            }
        };
        // SAFETY: `backing` owns the memory.
        Ok(unsafe { self.expose_backed(memory, len, shared, backing) })
    }

    /// Exposes memory of the caller's.
    ///
    /// # Safety
    /// `memory` must stay valid, and be open to peers' writes, until what `withdraw` returns is dead or the channel
    /// is dropped.
    pub unsafe fn expose(&mut self, memory: RawBuf) -> Exposure {
        // SAFETY: the caller vouches for `memory`.
        Exposure { borrowed: true, ..unsafe { self.expose_backed(memory, memory.len(), None, Rc::new(())) } }
    }

    /// # Safety
    /// `memory` must stay valid for as long as `backing` lives.
    unsafe fn expose_backed(
        &mut self,
        memory: RawBuf,
        len: usize,
        shared: Option<(u64, Lock)>,
        backing: Rc<dyn Any>,
    ) -> Exposure {
        let (rank, (shared_at, lock)) = (self.rank(), shared.unzip());
        let node = (0..rank.0).find(|&other| self.transports.is_local(Rank(other))).unwrap_or(rank.0);
        let (mut region, mut has_atomics) = (None, false);
        if let Some((_, adapter)) = self.transports.adapter().filter(|_| !memory.is_empty()) {
            has_atomics = adapter.has_atomics();
            // SAFETY: the registration ends before `backing` is dropped.
            let registered = unsafe { adapter.register(memory, true) };
            region =
                registered.inspect_err(|cause| notice(rank, format_args!("a segment does without RDMA: {cause}"))).ok();
        }
        let whole_words = (memory.address() | memory.len() as u64).is_multiple_of(8);
        let remote = &mut self.core.remote;
        remote.last_id += 1;
        let card = SegmentCard {
            id: remote.last_id,
            address: memory.address(),
            len: len as u64,
            shared_at: shared_at.unwrap_or(0),
            key: region.map_or(0, |region| region.key),
            node,
            registered: region.is_some().into(),
            adapter_atomics: (self.adapter_atomics && has_atomics && region.is_some() && whole_words).into(),
        };
        remote.exposed.insert(card.id, Exposed { memory: memory.first(len), lock, backing, region });
        Exposure { card, borrowed: false }
    }

    /// Joins the cards of a segment's members, among which is that of `own`.
    pub fn join_segment(&mut self, own: &Exposure, members: &[Rank], cards: &[SegmentCard]) -> Result<Segment> {
        let (rank, has_adapter) = (self.rank(), self.transports.adapter().is_some());
        let exposed = &self.core.remote.exposed[&own.card.id];
        let (mut targets, mut mappings) = (Vec::new(), Vec::new());
        for (&peer, &card) in members.iter().zip(cards) {
            let shm = self.transports.shm.as_ref().filter(|shm| shm.reaches(peer));
            let mut target = Target { peer, card, mapped: None, lock: None, by_adapter: has_adapter && shm.is_none() };
            if peer == rank {
                target = Target { card: own.card, mapped: Some(exposed.memory), lock: exposed.lock, ..target };
            } else if let Some(shm) = shm.filter(|_| card.shared_at != 0) {
                let (len, padded) = (card.len as usize, padded(card.len as usize));
                let mapping = shm.node().map(card.shared_at, padded.saturating_add(Lock::BYTES))?;
                target.mapped = Some(mapping.memory().first(len));
                target.lock = Some(Lock::at(mapping.memory().skip(padded)));
                mappings.push(mapping);
            }
            targets.push(target);
        }

        let one_node = cards.iter().all(|card| card.node == own.card.node);
        let atomics = if one_node && (cards.len() == 1 || cards.iter().all(|card| card.shared_at != 0)) {
            Atomics::Cpu
        } else if !one_node && cards.iter().all(|card| card.adapter_atomics != 0) {
            Atomics::Adapter
        } else {
            Atomics::Owner
        };
        Ok(Segment { targets, atomics, _mappings: (exposed.backing.clone(), mappings) })
    }

    /// Closes memory to peers. It is in use until the result is dead, for which its `Segment` must be dropped.
    pub fn withdraw(&mut self, exposure: Exposure) -> Weak<dyn Any> {
        let exposed = self.core.remote.exposed.remove(&exposure.card.id).expect("an exposure is withdrawn once");
        exposed.region.into_iter().for_each(|region| self.deregister_memory(region));
        Rc::downgrade(&exposed.backing)
    }
}
