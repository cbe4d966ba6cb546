//! How this rank reaches each member's part of a segment.

use std::any::Any;
use std::cell::Cell;
use std::rc::Rc;

use nemra_base::{Error, ErrorKind, Rank, RawBuf, Result};
use nemra_layout::DataLayout;
use nemra_netmod::{Local, Remote, SharedMemory};

use super::across::Across;
use super::exposure::{ADAPTER_ATOMICS, ATTENDED, DYNAMIC, Exposed, REGISTERED, SegmentCard};
use super::guard::{Guard, Guards};
use crate::transports::Transports;

/// Up to this length, frames to an owner that is waiting cost less than a system call.
const LONGEST_FRAMED: usize = 16 << 10;

// Public: `nemra` re-exports it, so its `pub` items and trait impls must stay.
/// Who does a segment's atomic updates. It is the same for all members, since an adapter's and a CPU's do not mix.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Atomics {
    /// Each member's own CPU: all share the memory.
    Cpu,
    /// The owner's RDMA adapter, also for the owner itself and its neighbours on the node. An element that does not
    /// lie within one aligned word is updated as with [`Owner`](Self::Owner).
    ///
    /// If all members use MPI or the shared handle, a part goes over to `Owner` for good with its first update that is
    /// longer than 64 bytes or has gaps.
    Adapter,
    /// The CPUs of the owner's node. The owner acts for ranks that do not share the memory, when it calls nemra.
    Owner,
}

struct Target {
    peer: Rank,
    mapped: Option<RawBuf>,
    /// Its index among the members on this node.
    neighbour: Option<usize>,
    card: SegmentCard,
}

/// Every member's part of a segment, as this rank reaches it.
pub struct Segment {
    targets: Vec<Target>,
    atomics: Atomics,
    guards: Rc<Guards>,
    has_adapter: bool,
    permit_name: Option<u64>,
    owners_wait: Cell<bool>,
    /// What `mapped` points into.
    _pieces: Vec<Rc<dyn SharedMemory>>,
    _own: Rc<dyn Any>,
}

/// The ways to one member's part. With none, an access goes in frames.
pub(crate) struct Place<'a> {
    pub(crate) peer: Rank,
    pub(crate) segment: u64,
    pub(crate) mapped: Option<RawBuf>,
    pub(crate) across: Option<Across<'a>>,
    pub(crate) remote: Option<Remote>,
}

impl Segment {
    /// Maps the parts of the local members. `own` is that of `rank`.
    pub(crate) fn join(
        transports: &mut Transports<impl Local>,
        rank: Rank,
        own: &Exposed,
        members: &[Rank],
        cards: &[SegmentCard],
    ) -> Result<Self> {
        let mut pieces = Vec::from_iter([own.guards.piece()].into_iter().chain(&own.piece).cloned());
        let (mut targets, mut neighbours) = (Vec::with_capacity(members.len()), 0..);
        for (&peer, &card) in members.iter().zip(cards) {
            let neighbour = transports.local().reaches(peer).then(|| neighbours.next()).flatten();
            let mut target = Target { peer, card, mapped: None, neighbour };
            if peer == rank {
                target =
                    Target { card: own.card, mapped: Some(own.memory).filter(|_| !own.card.has(DYNAMIC)), ..target };
            } else if neighbour.is_some() && card.shared_at != 0 {
                let known = pieces.iter().position(|piece| piece.place() == card.shared_at);
                if known.is_none() {
                    pieces.push(Rc::new(transports.local().map(card.shared_at, card.shared_len as usize)?));
                }
                let piece = pieces[known.unwrap_or(pieces.len() - 1)].memory();
                let misplaced = || Error::peer_failed(peer, "has misplaced its part of a segment");
                target.mapped = Some(piece.part(card.shared_offset as usize, card.len as usize).ok_or_else(misplaced)?);
            }
            targets.push(target);
        }

        let is_one_node = cards.iter().all(|card| card.node == own.card.node);
        let atomics = if is_one_node
            && targets.iter().all(|it| it.card.shared_at != 0 || (cards.len() == 1 && it.mapped.is_some()))
        {
            Atomics::Cpu
        } else if !is_one_node && cards.iter().all(|card| card.has(ADAPTER_ATOMICS)) {
            Atomics::Adapter
        } else {
            Atomics::Owner
        };
        Ok(Self {
            targets,
            atomics,
            guards: own.guards.clone(),
            has_adapter: transports.adapter().is_some(),
            permit_name: cards.iter().all(|card| card.has(ATTENDED)).then_some(own.card.id),
            owners_wait: Cell::new(false),
            _pieces: pieces,
            _own: own.backing.clone(),
        })
    }

    /// Says whether the accesses from now on need take effect only once their owners call too.
    pub fn expect_owners(&self, owners_wait: bool) {
        self.owners_wait.set(owners_wait);
    }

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

    #[inline(always)]
    pub(crate) fn mapped_part(&self, member: usize) -> Option<(Rank, RawBuf)> {
        let target = self.targets.get(member)?;
        Some((target.peer, target.mapped?))
    }

    /// The guard for updates of a mapped part, if other processes have that mapped too.
    #[inline(always)]
    pub(crate) fn guard(&self, member: usize) -> Option<Guard<'_>> {
        let Target { neighbour, card, .. } = &self.targets[member];
        neighbour.filter(|_| card.shared_at != 0 && self.guards.has_neighbours()).map(|index| self.guards.at(index))
    }

    /// A member and its name for the segment, if it has that range, is on this node, and is sure to call soon.
    #[inline(always)]
    pub(crate) fn waiting_neighbour(&self, member: usize, offset: usize, len: usize) -> Option<(Rank, u64)> {
        let Target { peer, card, neighbour, .. } = self.targets.get(member).filter(|_| self.owners_wait.get())?;
        (neighbour.is_some() && offset.checked_add(len)? as u64 <= card.len).then_some((*peer, card.id))
    }

    /// Where an adapter finds a member's part.
    pub(crate) fn remote(&self, member: usize) -> Option<Remote> {
        let card = &self.targets[member].card;
        card.has(REGISTERED).then_some(Remote { address: card.address, key: card.key })
    }

    /// This rank's own name for it, if updates need a permit to use the adapter.
    pub(crate) fn permit_name(&self) -> Option<u64> {
        self.permit_name
    }

    /// The layout of `len` bytes at `offset`.
    pub(crate) fn range(&self, member: usize, offset: usize, len: usize) -> Result<DataLayout> {
        let is_inside = offset.checked_add(len).zip(self.len_of(member)).is_some_and(|(end, size)| end <= size);
        let layout = DataLayout::contiguous(len).filter(|_| is_inside).and_then(|it| it.shifted(offset as isize));
        layout.ok_or_else(|| self.refusal(member, offset as i128, len))
    }

    /// Checks an access to the first `len` bytes of `layout`, and finds its ways.
    pub(crate) fn locate(&self, member: usize, layout: &DataLayout, len: usize) -> Result<Place<'_>> {
        let bounds = layout.bounds();
        let target = self.targets.get(member).filter(|it| bounds.start >= 0 && bounds.end as u64 <= it.card.len);
        let target =
            target.ok_or_else(|| self.refusal(member, bounds.start as i128, bounds.end.abs_diff(bounds.start)))?;
        if len > layout.len() {
            return Err(Error::new(
                ErrorKind::InvalidArgument,
                format!("{len} bytes do not fit a target of {}", layout.len()),
            ));
        }
        let Target { peer, card, mapped, neighbour } = *target;
        let prefers_frames = card.has(DYNAMIC) || (self.owners_wait.get() && len <= LONGEST_FRAMED);
        let across = |index| Across { peer, address: card.address_on_node, guard: self.guards.at(index) };
        let across = neighbour.filter(|_| mapped.is_none() && !prefers_frames).map(across);
        let remote = self.remote(member).filter(|_| self.has_adapter && neighbour.is_none());
        Ok(Place { peer, segment: card.id, mapped, across, remote })
    }

    #[cold]
    fn refusal(&self, member: usize, offset: i128, len: usize) -> Error {
        let Some(size) = self.len_of(member) else {
            let text = format!("there is no rank {member}: the segment has ranks 0 to {}", self.targets.len() - 1);
            return Error::new(ErrorKind::InvalidRank, text);
        };
        let text = format!("{len} bytes at offset {offset} lie outside rank {member}'s {size} bytes of the segment");
        Error::new(ErrorKind::OutOfBounds, text)
    }
}
