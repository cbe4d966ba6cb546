//! What makes the netmod a rail.

use nemra_base::Rank;
use nemra_netmod::{Frame, Outcome, Rail, Ticket};

use super::Sockets;
use crate::Family;
use crate::link::Loss;

impl<F: Family> Rail for Sockets<F> {
    fn label(&self) -> String {
        self.connector.family.label()
    }

    fn affinity(&self, card: &[u8]) -> Option<u8> {
        self.connector.family.affinity(card)
    }

    fn is_last_resort(&self) -> bool {
        self.connector.family.is_last_resort()
    }

    fn is_dial_unanswered(&self, peer: Rank) -> bool {
        // The family that keeps boundaries, TIPC, connects only once the peer accepts, so its silence says nothing.
        F::LONGEST_MESSAGE.is_none() && self.connector.is_unanswered(peer)
    }

    fn can_prepend(&self) -> bool {
        true
    }

    fn try_prepend(&mut self, peer: Rank, frame: Frame<'_>) -> bool {
        let Some(Some(link)) = self.links.get_mut(peer.index()) else { return false };
        let outcome = link.outbox.send(&link.socket, frame, None, false, &mut self.shared);
        self.schedule(peer);
        outcome != Outcome::Refused
    }

    fn reset(&mut self, peer: Rank) {
        self.endings.retain(|(other, ending)| *other != peer || matches!(ending, super::Ending::Lost(_)));
        self.end(peer, Loss::Closed);
    }

    fn withdraw(&mut self, peer: Rank, ticket: Ticket) {
        if let Some(Some(link)) = self.links.get_mut(peer.index()) {
            link.outbox.withdraw(ticket[0], &mut self.shared);
        }
    }
}
