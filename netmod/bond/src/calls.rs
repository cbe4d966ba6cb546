//! The operations that the bond has begun on its rails, and that those have yet to complete.

use nemra_base::{OpId, Rank, RawBuf};
use slab::Slab;

use crate::accesses::Access;
use crate::operations::Hold;
use crate::wire::{OfferId, Stamp};

/// An operation that the bond has begun on a rail.
pub(crate) struct Call {
    pub(crate) peer: Rank,
    /// The connection that it was begun on.
    pub(crate) stamp: Stamp,
    pub(crate) purpose: Purpose,
}

pub(crate) enum Purpose {
    Frame(Hold),
    Offer(Hold),
    Fetch(Range),
    Access(Access),
    /// The wait for puts to reach the peer's memory.
    Confirmation(Vec<Hold>),
}

/// A part of a fetch.
pub(crate) struct Range {
    pub(crate) offer: OfferId,
    pub(crate) offset: usize,
    pub(crate) into: RawBuf,
    /// What it was cut from.
    pub(crate) whole: RawBuf,
    pub(crate) hold: Hold,
}

/// The pending calls, by the names that the rails know them by.
#[derive(Default)]
pub(crate) struct Calls(Slab<Call>);

impl Calls {
    /// The name that the next call will get, so that a frame which leaves at once needs no entry.
    #[inline]
    pub(crate) fn next_name(&self) -> OpId {
        OpId(self.0.vacant_key() as u32)
    }

    pub(crate) fn begin(&mut self, peer: Rank, stamp: Stamp, purpose: Purpose) -> OpId {
        OpId(self.0.insert(Call { peer, stamp, purpose }) as u32)
    }

    pub(crate) fn end(&mut self, name: OpId) -> Call {
        self.0.remove(name.0 as usize)
    }
}
