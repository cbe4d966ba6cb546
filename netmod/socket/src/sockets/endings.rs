//! How a link ends: by an error, by silence, or because its peer is cut off.

use std::mem;

use nemra_base::{Error, Rank};

use super::Sockets;
use crate::link::{Link, Loss};
use crate::outbox::Flow;
use crate::reactor::Token;
use crate::{Family, Pulse};

impl<F: Family> Sockets<F> {
    #[cold]
    pub(super) fn lose(&mut self, peer: Rank, loss: Loss) {
        if let Some(cause) = self.end(peer, loss) {
            self.lost.push((peer, cause));
        }
    }

    /// Closes a link, if there is one, and fails its operations. The kernel holds none of their memory.
    pub(super) fn end(&mut self, peer: Rank, loss: Loss) -> Option<Error> {
        self.connector.cut_off(peer, &mut self.reactor);
        let Link { socket, mut outbox, inbox, .. } = *self.links.get_mut(peer.index())?.take()?;
        self.hot.retain(|other| *other != peer);
        self.reactor.forget(&socket, Token::Link(peer));
        F::close(socket);
        // A socket tells its error once: after a write has got it, a read finds only the end.
        let cause = match (loss, mem::take(&mut outbox.flow)) {
            (Loss::Closed, Flow::Broken(error)) => Loss::Failed(error),
            (loss, _) => loss,
        }
        .error(peer, F::NAME);
        self.failed.extend(outbox.into_operations().chain(inbox.into_operations()).map(|op| (op, cause.clone())));
        Some(cause)
    }

    pub(super) fn check_pulses(&mut self) {
        for peer in (0..self.links.len() as u32).map(Rank) {
            let Some(link) = &mut self.links[peer.index()] else { continue };
            if link.pulse != (Pulse::Settled, link.outbox.written) {
                let pulse = self.connector.family.pulse(&link.socket);
                let (previous, _) = mem::replace(&mut link.pulse, (pulse, link.outbox.written));
                if (previous, pulse) == (Pulse::Silent, Pulse::Silent) {
                    // Like a failed write, so that frames which did arrive are delivered first.
                    link.outbox.flow = Flow::Broken(std::io::ErrorKind::TimedOut.into());
                    self.heat(peer);
                }
            }
        }
    }
}
