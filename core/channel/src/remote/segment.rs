//! How this rank reaches each member's part of a segment.

use std::any::Any;
use std::rc::Rc;

use nemra_base::{Error, ErrorKind, Lock, Rank, RawBuf, Result};
use nemra_netmod::{Local, Remote, SharedMemory};

use super::exposure::{Exposed, SegmentCard, SharedPart};
use crate::transports::Transports;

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
    _mappings: Vec<Rc<dyn Any>>,
}

/// A checked range of one member's part.
pub(crate) struct Place {
    pub(crate) peer: Rank,
    pub(crate) segment: u64,
    pub(crate) offset: usize,
    pub(crate) mapped: Option<RawBuf>,
    pub(crate) lock: Option<Lock>,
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
        let has_adapter = transports.adapter().is_some();
        let (mut targets, mut mappings) = (Vec::new(), vec![own.backing.clone()]);
        for (&peer, &card) in members.iter().zip(cards) {
            let is_local = transports.local().reaches(peer);
            let mut target = Target { peer, card, mapped: None, lock: None, by_adapter: has_adapter && !is_local };
            if peer == rank {
                target = Target { card: own.card, mapped: Some(own.memory), lock: own.lock, ..target };
            } else if is_local && card.shared_at != 0 {
                let part = SharedPart::of(card.len as usize);
                let mapping = transports.local().map(card.shared_at, part.total())?;
                target.mapped = Some(mapping.memory().first(card.len as usize));
                target.lock = Some(part.lock(mapping.memory()));
                mappings.push(Rc::new(mapping));
            }
            targets.push(target);
        }

        let is_one_node = cards.iter().all(|card| card.node == own.card.node);
        let atomics = if is_one_node && (cards.len() == 1 || cards.iter().all(|card| card.shared_at != 0)) {
            Atomics::Cpu
        } else if !is_one_node && cards.iter().all(|card| card.adapter_atomics != 0) {
            Atomics::Adapter
        } else {
            Atomics::Owner
        };
        Ok(Self { targets, atomics, _mappings: mappings })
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

    pub(crate) fn remote(&self, member: usize, offset: usize) -> Option<Remote> {
        let card = &self.targets[member].card;
        (card.registered != 0).then(|| Remote { address: card.address.wrapping_add(offset as u64), key: card.key })
    }

    #[inline(always)]
    pub(crate) fn locate(&self, member: usize, offset: usize, len: usize) -> Result<Place> {
        let target = self.targets.get(member);
        let inside = |target: &&Target| offset.checked_add(len).is_some_and(|end| end as u64 <= target.card.len);
        let target = target.filter(inside).ok_or_else(|| self.refusal(member, offset, len))?;
        let mapped = target.mapped.map(|memory| memory.skip(offset).first(len));
        let remote = if target.by_adapter { self.remote(member, offset) } else { None };
        Ok(Place { peer: target.peer, segment: target.card.id, offset, mapped, lock: target.lock, remote })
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
