//! What makes the netmod a rail.

use nemra_base::{Rank, RawBuf};
use nemra_netmod::{Rail, Ticket};

use crate::card::Card;
use crate::dial::Dial;
use crate::endpoint::Verbs;
use crate::peers::Peer;

impl Rail for Verbs {
    fn label(&self) -> String {
        self.adapter.label()
    }

    fn affinity(&self, card: &[u8]) -> Option<u8> {
        Some(self.card.affinity(&Card::parse(card)?))
    }

    fn is_dial_unanswered(&self, peer: Rank) -> bool {
        matches!(self.peers.get(peer), Some(Peer::Linked(link)) if link.dial.as_ref().is_some_and(Dial::is_in_the_dark))
    }

    unsafe fn anticipate(&mut self, memory: RawBuf) {
        self.shared.memory.cache_whole(memory, &mut self.shared.counters);
    }

    fn reset(&mut self, peer: Rank) {
        self.discard(peer);
    }

    fn withdraw(&mut self, peer: Rank, ticket: Ticket) {
        if let Some(link) = self.peers.usable(peer) {
            link.rendezvous.withdraw(&mut self.shared, ticket);
        }
    }
}
