//! The offers to one peer. One is made on a rail only when it is needed there, and ends when the peer says so.
//!
//! A rail's own end of an offer would come too soon: when the data has left, and may still be lost.

use std::collections::hash_map::Entry;

use nemra_base::{Error, Rank, RawBuf};
use nemra_netmod::{Rail, Ticket};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use crate::calls::{Calls, Purpose};
use crate::operations::{Hold, Operations};
use crate::wire::{OfferId, Stamp, Violation};

/// An offer as it stands on one connection.
#[derive(Clone, Copy)]
pub(crate) struct RailOffer {
    pub(crate) rail: usize,
    pub(crate) stamp: Stamp,
    pub(crate) ticket: Ticket,
}

struct Offer {
    memory: RawBuf,
    hold: Hold,
    on_rails: SmallVec<[RailOffer; 1]>,
}

#[derive(Default)]
pub(crate) struct Offers {
    open: FxHashMap<OfferId, Offer>,
    last_id: u32,
}

impl Offers {
    /// # Safety
    /// `memory` must stay readable and unchanged until `hold`, and all that are shared from it, are released.
    pub(crate) unsafe fn open(&mut self, memory: RawBuf, hold: Hold) -> OfferId {
        loop {
            self.last_id = self.last_id.wrapping_add(1);
            if let Entry::Vacant(free) = self.open.entry(OfferId(self.last_id)) {
                free.insert(Offer { memory, hold, on_rails: SmallVec::new() });
                return OfferId(self.last_id);
            }
        }
    }

    /// The ticket of an offer on the connection `stamp` of the rail at `index`, unless the offer has ended.
    pub(crate) fn ticket(
        &mut self,
        id: OfferId,
        (peer, index, stamp): (Rank, usize, Stamp),
        rail: &mut dyn Rail,
        calls: &mut Calls,
        operations: &mut Operations,
    ) -> Option<Ticket> {
        let offer = self.open.get_mut(&id)?;
        if let Some(made) = offer.on_rails.iter().find(|made| made.stamp == stamp) {
            return Some(made.ticket);
        }
        let call = calls.begin(peer, stamp, Purpose::Offer(operations.share(&offer.hold)));
        // SAFETY: the call has a hold of its own until the rail completes it.
        let ticket = unsafe { rail.offer(peer, offer.memory, call) };
        assert_eq!(ticket[3], 0, "a rail must leave the last word of a ticket to the bond");
        offer.on_rails.retain(|made| made.rail != index);
        offer.on_rails.push(RailOffer { rail: index, stamp, ticket });
        Some(ticket)
    }

    /// Ends an offer that the peer has done with, and returns what is to be withdrawn from the rails.
    pub(crate) fn close(
        &mut self,
        id: OfferId,
        operations: &mut Operations,
    ) -> Result<impl Iterator<Item = RailOffer> + use<>, Violation> {
        let offer = self.open.remove(&id).ok_or(Violation("fetched what was never offered"))?;
        operations.release(offer.hold, Ok(()));
        Ok(offer.on_rails.into_iter())
    }

    /// Fails them all, since the peer is lost.
    pub(crate) fn abandon(&mut self, cause: &Error, operations: &mut Operations) {
        std::mem::take(&mut self.open).into_values().for_each(|it| operations.release(it.hold, Err(cause.clone())));
    }
}
