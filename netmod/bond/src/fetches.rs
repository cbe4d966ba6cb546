//! The fetches from one peer, as ranges that wait for a link and for a ticket on it.

use std::collections::VecDeque;
use std::mem;

use nemra_base::Error;
use nemra_netmod::Ticket;
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use crate::calls::Range;
use crate::links::Links;
use crate::operations::Operations;
use crate::striping::{self, Backlog, Stripe};
use crate::wire::{BondTicket, Note, OfferId, Stamp};

/// A ticket on one connection, or the wait for it.
struct Claim {
    rail: usize,
    stamp: Stamp,
    ticket: Option<Ticket>,
}

/// An offer of the peer's that is being fetched.
#[derive(Default)]
struct Source {
    claims: SmallVec<[Claim; 1]>,
    /// Its ranges for which no link has a ticket. They do not hold up those of other offers.
    parked: Vec<Range>,
    /// How many of its ranges have not arrived.
    unfinished: usize,
    has_last_fetch: bool,
}

impl Source {
    fn claim(&self, stamp: Stamp) -> Option<&Claim> {
        self.claims.iter().find(|claim| claim.stamp == stamp)
    }

    fn ticket(&self, stamp: Stamp) -> Option<Ticket> {
        self.claim(stamp)?.ticket
    }

    /// Asks for tickets: on every stripe if the range is long, or else so that one has a claim.
    fn ask(&mut self, offer: OfferId, is_long: bool, links: &mut Links) {
        let stripes = links.stripes().map(|(rail, connection)| (rail, connection.stamp));
        let has_claim = stripes.clone().any(|(_, stamp)| self.claim(stamp).is_some());
        let unasked = stripes.filter(|&(_, stamp)| self.claim(stamp).is_none());
        let count = if is_long { usize::MAX } else { usize::from(!has_claim) };
        for (rail, stamp) in unasked.take(count).collect::<SmallVec<[_; 4]>>() {
            self.claims.retain(|claim| claim.rail != rail);
            self.claims.push(Claim { rail, stamp, ticket: None });
            links.get(rail).expect("a stripe is up").notes.push_back(Note::Want(offer));
        }
    }
}

/// A range, and where to fetch it.
pub(crate) struct Pull {
    pub(crate) rail: usize,
    pub(crate) ticket: Ticket,
    pub(crate) range: Range,
}

pub(crate) struct Fetches {
    sources: FxHashMap<OfferId, Source>,
    queue: VecDeque<Range>,
    /// The bytes in the queue.
    queued: usize,
    shortest_range: usize,
}

impl Fetches {
    pub(crate) fn new(shortest_range: usize) -> Self {
        Self { sources: FxHashMap::default(), queue: VecDeque::new(), queued: 0, shortest_range }
    }

    fn is_long(&self, range: &Range) -> bool {
        range.into.len() >= 2 * self.shortest_range
    }

    /// Counts a fetch as one range, which must then be queued or have `arrived`.
    pub(crate) fn begin(&mut self, ticket: BondTicket, range: &Range, is_last: bool, links: &mut Links) {
        let is_long = self.is_long(range);
        let source = self.sources.entry(ticket.offer).or_default();
        source.unfinished += 1;
        source.has_last_fetch |= is_last;
        if source.claims.is_empty()
            && let Some((rail, connection)) = links.up().find(|(_, connection)| connection.theirs == Some(ticket.stamp))
        {
            source.claims.push(Claim { rail, stamp: connection.stamp, ticket: Some(ticket.of_rail) });
        }
        // Now, so that the tickets are there when the range has its turn.
        if is_long {
            links.call_up_stripes();
            source.ask(ticket.offer, true, links);
        }
    }

    pub(crate) fn queue(&mut self, range: Range) {
        self.queued += range.into.len();
        self.queue.push_back(range);
    }

    /// Queues a range that has had its turn before.
    pub(crate) fn requeue(&mut self, range: Range) {
        self.queued += range.into.len();
        self.queue.push_front(range);
    }

    /// Counts a range of `offer` as arrived. Returns whether that ends the offer.
    pub(crate) fn arrived(&mut self, offer: OfferId) -> bool {
        let source = self.sources.get_mut(&offer).expect("a range has a source");
        source.unfinished -= 1;
        source.unfinished == 0 && source.has_last_fetch && self.sources.remove(&offer).is_some()
    }

    pub(crate) fn is_fetching(&self, offer: OfferId) -> bool {
        self.sources.contains_key(&offer)
    }

    /// Takes a ticket that was asked for. The other links may have fetched everything meanwhile.
    pub(crate) fn grant(&mut self, offer: OfferId, stamp: Stamp, ticket: Ticket) {
        let Some(source) = self.sources.get_mut(&offer) else { return };
        source.claims.iter_mut().filter(|claim| claim.stamp == stamp).for_each(|claim| claim.ticket = Some(ticket));
        mem::take(&mut source.parked).into_iter().rev().for_each(|range| self.requeue(range));
    }

    /// Gives all parked ranges another turn, since the stripes have changed.
    pub(crate) fn unpark(&mut self) {
        let parked: Vec<_> = self.sources.values_mut().flat_map(|source| mem::take(&mut source.parked)).collect();
        parked.into_iter().rev().for_each(|range| self.requeue(range));
    }

    /// The next range that a link should fetch now.
    pub(crate) fn next_pull(&mut self, links: &mut Links, operations: &mut Operations) -> Option<Pull> {
        loop {
            let (next, is_long) = self.queue.front().map(|next| (next, self.is_long(next)))?;
            let backlog = Backlog { next: next.into.len(), all: self.queued };
            let source = self.sources.get_mut(&next.offer).expect("a range has a source");
            source.ask(next.offer, is_long, links);
            let stripes: SmallVec<[_; 4]> = links
                .stripes()
                .map(|(rail, link)| Stripe {
                    rail,
                    pace: &link.pace,
                    can_pull: source.ticket(link.stamp).is_some(),
                    has_asked: source.claim(link.stamp).is_some(),
                })
                .collect();
            let Some(first) = stripes.iter().find(|stripe| stripe.can_pull) else {
                self.queued -= backlog.next;
                source.parked.extend(self.queue.pop_front());
                continue;
            };
            let whole = links.is_alone(first.rail).then_some((first.rail, backlog.next));
            let (rail, len) = whole.or_else(|| striping::choose(&stripes, backlog, self.shortest_range))?;
            drop(stripes);
            let ticket = source.ticket(links.get(rail)?.stamp)?;
            let mut range = self.queue.pop_front()?;
            self.queued -= len;
            if len < range.into.len() {
                source.unfinished += 1;
                let (offset, hold) = (range.offset.saturating_add(len), operations.share(&range.hold));
                self.queue.push_front(Range { offset, into: range.into.skip(len), hold, ..range });
                range.into = range.into.first(len);
            }
            return Some(Pull { rail, ticket, range });
        }
    }

    /// Fails the ranges that no rail has, since the peer is lost.
    pub(crate) fn abandon(&mut self, cause: &Error, operations: &mut Operations) {
        let Self { sources, queue, .. } = mem::replace(self, Self::new(self.shortest_range));
        for range in queue.into_iter().chain(sources.into_values().flat_map(|source| source.parked)) {
            operations.release(range.hold, Err(cause.clone()));
        }
    }
}
