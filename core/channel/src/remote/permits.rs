//! Moving the updates of a part from its owner's adapter to its owner's CPU.
//!
//! An adapter updates one word at a time, which is far too slow for arrays, and its updates are not atomic against a CPU's.
//! So a rank asks the owner once before it uses the adapter. The first long update has the owner take all permits back,
//! and from then on every update of that part goes in frames.

use std::collections::{BTreeMap, BTreeSet};

use nemra_base::Rank;

use crate::deferred::Deferred;
use crate::rejection::Rejection::{self, Malformed};
use crate::services::Services;
use crate::wire;

// A frame's body is one of these bytes. Its word is the owner's name for the segment.
const ASK_FOR_ADAPTER: u8 = 0;
const ASK_FOR_OWNER: u8 = 1;
const USE_ADAPTER: u8 = 2;
const USE_OWNER: u8 = 3;
const GIVE_BACK: u8 = 4;
const GIVEN_BACK: u8 = 5;

/// How this rank updates a part.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Way {
    Asked,
    Adapter,
    /// It gives its permit back once the adapter has finished its updates.
    Ending,
    Owner,
}

/// Who may update one of this rank's parts through the adapter.
#[derive(Default)]
struct Holders {
    ranks: BTreeSet<Rank>,
    is_closed: bool,
    /// Those that wait until there is none.
    askers: Vec<Rank>,
}

#[derive(Default)]
pub(super) struct Permits {
    /// By the owner and its name for the segment, with this rank's own name for it.
    ways: BTreeMap<(Rank, u64), (Way, u64)>,
    holders: BTreeMap<u64, Holders>,
}

fn tell(services: &mut Services, peer: Rank, segment: u64, what: u8) {
    services.post(peer, wire::PERMIT, segment, &[what]);
}

impl Permits {
    /// The way for an update. Unless that is the adapter or the owner, the update must wait and ask again.
    pub(super) fn way(
        &mut self,
        services: &mut Services,
        peer: Rank,
        segment: u64,
        own: u64,
        needs_owner: bool,
    ) -> Way {
        if services.peers.has_failed(peer) {
            return Way::Owner;
        }
        let (way, _) = self.ways.entry((peer, segment)).or_insert_with(|| {
            tell(services, peer, segment, if needs_owner { ASK_FOR_OWNER } else { ASK_FOR_ADAPTER });
            (Way::Asked, own)
        });
        if *way == Way::Adapter && needs_owner {
            *way = Way::Ending;
            services.deferred.push_back(Deferred::Remote(peer));
        }
        *way
    }

    /// Whether a permit from `peer` waits for the adapter, which should get no further update meanwhile.
    pub(super) fn is_ending(&self, peer: Rank) -> bool {
        self.ways.range((peer, 0)..=(peer, u64::MAX)).any(|(_, &(way, _))| way == Way::Ending)
    }

    /// Gives those back, now that the adapter has no update for `peer`.
    pub(super) fn give_back(&mut self, services: &mut Services, peer: Rank) {
        let ending = self.ways.extract_if((peer, 0)..=(peer, u64::MAX), |_, (way, _)| *way == Way::Ending);
        ending.for_each(|((_, segment), _)| tell(services, peer, segment, GIVEN_BACK));
    }

    /// `is_exposed` says whether this rank has a part of that name.
    pub(super) fn on_frame(
        &mut self,
        services: &mut Services,
        peer: Rank,
        segment: u64,
        is_exposed: bool,
        body: &[u8],
    ) -> Result<(), Rejection> {
        let (what, way) = (wire::split::<u8>(body)?.0, self.ways.get_mut(&(peer, segment)).map(|(way, _)| way));
        match (what, way) {
            // The update will then report that it has missed.
            (ASK_FOR_ADAPTER | ASK_FOR_OWNER, _) if !is_exposed => tell(services, peer, segment, USE_OWNER),
            (ASK_FOR_ADAPTER | ASK_FOR_OWNER, _) => self.answer(services, peer, segment, what == ASK_FOR_OWNER),
            (GIVEN_BACK, _) => {
                self.holders.get_mut(&segment).into_iter().for_each(|it| it.remove(services, segment, peer))
            }
            (USE_ADAPTER, Some(way @ Way::Asked)) => *way = Way::Adapter,
            (USE_OWNER, Some(way @ Way::Asked)) => *way = Way::Owner,
            (GIVE_BACK, Some(way @ Way::Adapter)) => *way = Way::Ending,
            (GIVE_BACK, None) => tell(services, peer, segment, GIVEN_BACK),
            (USE_ADAPTER | USE_OWNER | GIVE_BACK, _) => {}
            _ => return Err(Malformed("it says nothing known about a permit")),
        }
        services.deferred.push_back(Deferred::Remote(peer));
        Ok(())
    }

    pub(super) fn on_peer_failed(&mut self, services: &mut Services, peer: Rank) {
        self.holders.iter_mut().for_each(|(&segment, holders)| holders.remove(services, segment, peer));
    }

    /// Forgets a segment whose part this rank has withdrawn.
    pub(super) fn forget(&mut self, services: &mut Services, own: u64) {
        self.ways.retain(|_, &mut (_, name)| name != own);
        let askers = self.holders.remove(&own).into_iter().flat_map(|holders| holders.askers);
        askers.for_each(|asker| tell(services, asker, own, USE_OWNER));
    }

    fn answer(&mut self, services: &mut Services, peer: Rank, segment: u64, wants_owner: bool) {
        let holders = self.holders.entry(segment).or_default();
        if !holders.is_closed && !wants_owner {
            holders.ranks.insert(peer);
            return tell(services, peer, segment, USE_ADAPTER);
        }
        if !std::mem::replace(&mut holders.is_closed, true) {
            holders.ranks.iter().for_each(|&holder| tell(services, holder, segment, GIVE_BACK));
        }
        holders.askers.push(peer);
        holders.remove(services, segment, peer);
    }
}

impl Holders {
    fn remove(&mut self, services: &mut Services, segment: u64, holder: Rank) {
        self.ranks.remove(&holder);
        if self.ranks.is_empty() {
            self.askers.drain(..).for_each(|asker| tell(services, asker, segment, USE_OWNER));
        }
    }
}
