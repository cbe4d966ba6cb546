//! The memory that this rank has opened to its peers.

use std::any::Any;
use std::collections::BTreeMap;
use std::ops::Range;
use std::rc::{Rc, Weak};

use bytemuck::{Pod, Zeroable};
use nemra_base::{Error, ErrorKind, Rank, RawBuf, Result, notice};
use nemra_layout::{Data, DataLayout};
use nemra_netmod::{Local, Region, RegionKey, SharedMemory};
use rustc_hash::FxHashMap;

use super::guard::{Guard, Guards};
use crate::transports::Transports;

/// Bits of a card.
pub(super) const REGISTERED: u32 = 1;
pub(super) const ADAPTER_ATOMICS: u32 = 2;
pub(super) const ATTENDED: u32 = 4;
pub(super) const DYNAMIC: u32 = 8;

/// What a rank tells the other members about its part of a segment.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct SegmentCard {
    pub(super) id: u64,
    pub(super) address: u64,
    /// What the owner's node calls that address.
    pub(super) address_on_node: u64,
    pub(super) len: u64,
    /// The piece of the node's shared memory that it lies in, or zero; that piece's length, and the offset in it.
    pub(super) shared_at: u64,
    pub(super) shared_len: u64,
    pub(super) shared_offset: u64,
    pub(super) key: RegionKey,
    /// The first member that shares memory with the owner.
    pub(super) node: u32,
    pub(super) flags: u32,
}

impl SegmentCard {
    pub(super) fn has(&self, flag: u32) -> bool {
        self.flags & flag != 0
    }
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

    pub(super) fn id(&self) -> u64 {
        self.0.id
    }
}

/// The memory of a part.
pub enum Source {
    /// `len` bytes of memory that local peers can map. The offset is a multiple of 8, and whole words are the part's own.
    Shared {
        /// What they lie in.
        piece: Rc<dyn SharedMemory>,
        /// Where in that.
        offset: usize,
        /// How many.
        len: usize,
    },
    /// The caller's.
    Borrowed(RawBuf),
    /// Whatever the caller attaches. Its offsets are addresses.
    Dynamic,
}

/// The memory of a dynamic part.
#[derive(Default)]
struct Attached {
    /// The start and end of each range.
    ranges: BTreeMap<usize, usize>,
    /// The starts of those without bytes, which overlap nothing.
    empty: Vec<usize>,
}

/// Memory that peers may access.
pub(crate) struct Exposed {
    pub(super) card: SegmentCard,
    pub(super) memory: RawBuf,
    attached: Attached,
    pub(super) guards: Rc<Guards>,
    pub(super) piece: Option<Rc<dyn SharedMemory>>,
    /// Keeps it alive, also for replies that are still being sent from it.
    pub(super) backing: Rc<dyn Any>,
    region: Option<Region>,
}

impl Exposed {
    /// The guard for its updates, if other processes have it mapped.
    pub(super) fn shared_guard(&self) -> Option<Guard<'_>> {
        (self.piece.is_some() && self.guards.has_neighbours()).then(|| self.guards.own())
    }

    /// The memory of a range of `target`'s positions, if that is exposed.
    pub(super) fn locate(&self, target: DataLayout, positions: Range<usize>) -> Option<Data> {
        let (bounds, mut is_exposed) = (target.bounds(), true);
        if !self.card.has(DYNAMIC) {
            is_exposed = bounds.start >= 0 && bounds.end as usize <= self.memory.len();
        } else if !self.is_attached(bounds) {
            target.for_each_block(positions.clone(), &mut |offset, _, len| {
                is_exposed &= self.is_attached(offset..offset + len as isize);
            });
        }
        let origin =
            if self.card.has(DYNAMIC) { std::ptr::with_exposed_provenance_mut(0) } else { self.memory.as_ptr() };
        is_exposed.then(|| Data::new(origin, target).part(positions.start, positions.len()))
    }

    fn is_attached(&self, range: Range<isize>) -> bool {
        let (Ok(mut next), Ok(end)) = (usize::try_from(range.start), usize::try_from(range.end)) else { return false };
        while next < end {
            match self.attached.ranges.range(..=next).next_back() {
                Some((_, &reach)) if reach > next => next = reach,
                _ => return false,
            }
        }
        true
    }
}

impl Drop for Exposed {
    fn drop(&mut self) {
        if self.piece.is_none() {
            self.guards.own().withdraw();
        }
    }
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

    /// Registers the memory with the adapter, if there is one, and makes its card.
    ///
    /// # Safety
    /// The memory must stay valid, and be open to peers' writes, until what `withdraw` returns is dead or the transports
    /// are dropped.
    pub(crate) unsafe fn expose(
        &mut self,
        transports: &mut Transports<impl Local>,
        rank: Rank,
        source: Source,
        guards: Rc<Guards>,
        is_attended: bool,
    ) -> Exposure {
        self.last_id += 1;
        let flags = if is_attended { ATTENDED } else { 0 };
        let mut card = SegmentCard { id: self.last_id, node: guards.first_member().0, flags, ..Zeroable::zeroed() };
        let (memory, words, piece) = match source {
            Source::Shared { piece, offset, len } => {
                let words = piece.memory().part(offset, len.max(1).next_multiple_of(8)).expect("it lies in its piece");
                (card.shared_at, card.shared_len) = (piece.place(), piece.memory().len() as u64);
                card.shared_offset = offset as u64;
                (words.first(len), words, Some(piece))
            }
            Source::Borrowed(memory) => (memory, memory, None),
            Source::Dynamic => {
                card.flags |= DYNAMIC;
                (RawBuf::EMPTY, RawBuf::EMPTY, None)
            }
        };
        (card.address, card.len) =
            (memory.address(), if card.has(DYNAMIC) { isize::MAX as _ } else { memory.len() as _ });
        card.address_on_node = transports.local().address_for_peers(memory);
        let mut region = None;
        if let Some(adapter) = transports.adapter().filter(|_| !words.is_empty()) {
            // SAFETY: the caller vouches for the memory.
            match unsafe { adapter.register(words, true) } {
                Ok(registered) => {
                    let has_atomics = adapter.has_atomics() && (words.address() | words.len() as u64).is_multiple_of(8);
                    card.flags |= REGISTERED | if has_atomics { ADAPTER_ATOMICS } else { 0 };
                    (card.key, region) = (registered.key, Some(registered));
                }
                Err(cause) => notice(rank, format_args!("a segment does without RDMA: {cause}")),
            }
        }
        let backing = Rc::new(piece.clone());
        self.by_id
            .insert(card.id, Exposed { card, memory, attached: Attached::default(), guards, piece, backing, region });
        Exposure(card)
    }

    pub(super) fn withdraw(&mut self, transports: &mut Transports<impl Local>, exposure: Exposure) -> Weak<dyn Any> {
        let exposed = self.by_id.remove(&exposure.0.id).expect("an exposure is withdrawn once");
        if let Some(region) = exposed.region {
            transports.rma().deregister(region);
        }
        Rc::downgrade(&exposed.backing)
    }

    /// # Safety
    /// `memory` must stay valid, and be open to peers' writes, until it is detached and their accesses have ended.
    pub(crate) unsafe fn attach(&mut self, exposure: &Exposure, memory: RawBuf) -> Result<()> {
        let (attached, start) = (self.attached(exposure)?, memory.address() as usize);
        let end = start.saturating_add(memory.len());
        if memory.is_empty() {
            attached.empty.push(start);
        } else if let Some((other, reach)) =
            attached.ranges.range(..end).next_back().filter(|(_, reach)| **reach > start)
        {
            let text = format!("the memory overlaps the {} bytes that are attached at {other:#x}", reach - other);
            return Err(Error::new(ErrorKind::InvalidArgument, text));
        } else {
            attached.ranges.insert(start, end);
        }
        Ok(())
    }

    pub(crate) fn detach(&mut self, exposure: &Exposure, start: usize) -> Result<()> {
        let Attached { ranges, empty } = self.attached(exposure)?;
        let found = empty.iter().rposition(|&it| it == start).map(|index| empty.swap_remove(index));
        let unknown = || Error::new(ErrorKind::InvalidArgument, format!("no memory is attached at {start:#x}"));
        found.or_else(|| ranges.remove(&start)).map(drop).ok_or_else(unknown)
    }

    fn attached(&mut self, exposure: &Exposure) -> Result<&mut Attached> {
        let exposed = self.by_id.get_mut(&exposure.0.id).filter(|exposed| exposed.card.has(DYNAMIC));
        exposed
            .map(|it| &mut it.attached)
            .ok_or_else(|| Error::new(ErrorKind::InvalidArgument, "the segment is not dynamic"))
    }
}
