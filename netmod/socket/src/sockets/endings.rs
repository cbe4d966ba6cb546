//! How a link ends: by an error, by silence, or because its peer is cut off.

use std::{io, mem};

use nemra_base::{Error, Rank};

use super::Sockets;
use crate::link::{Link, Loss};
use crate::outbox::Flow;
use crate::{Family, Pulse};

/// What the sink is yet to hear of a link that has ended.
pub(super) enum Ending {
    Broken(Error),
    Lost(Error),
}

impl<F: Family> Sockets<F> {
    #[cold]
    pub(super) fn lose(&mut self, peer: Rank, loss: Loss) {
        if let Some(ending) = self.end(peer, loss) {
            self.endings.push((peer, ending));
        }
    }

    /// Closes a link, if there is one, and fails its operations. The kernel holds none of their memory.
    pub(super) fn end(&mut self, peer: Rank, loss: Loss) -> Option<Ending> {
        if !loss.is_break() {
            self.connector.cut_off(peer, &mut self.reactor);
        }
        let link = self.links.get_mut(peer.index())?.take()?;
        self.linked -= 1;
        self.hot.retain(|other| *other != peer);
        self.reactor.forget(&link.socket, link.token());
        let Link { socket, mut outbox, inbox, .. } = *link;
        // A socket tells its error once: after a write has got it, a read finds only the end.
        let loss = match (loss, mem::take(&mut outbox.flow)) {
            (Loss::Closed, Flow::Broken(error)) => Loss::Failed(error),
            (loss, flow) => {
                outbox.flow = flow;
                loss
            }
        };
        let cause = loss.error(peer, F::NAME);
        let ending = if loss.is_break() {
            F::abort(socket);
            self.connector.disconnect(peer, &mut self.reactor);
            Ending::Broken(cause.clone())
        } else {
            if !matches!(loss, Loss::Goodbye) {
                outbox.say_goodbye(&socket, &mut self.shared);
            }
            F::close(socket);
            Ending::Lost(cause.clone())
        };
        self.failed.extend(outbox.into_operations().chain(inbox.into_operations()).map(|op| (op, cause.clone())));
        Some(ending)
    }

    pub(super) fn check_pulses(&mut self) {
        for peer in (0..self.links.len() as u32).map(Rank) {
            let Some(link) = &mut self.links[peer.index()] else { continue };
            if link.pulse != (Pulse::Settled, link.outbox.written) {
                let pulse = self.connector.family.pulse(&link.socket);
                let (previous, _) = mem::replace(&mut link.pulse, (pulse, link.outbox.written));
                if (previous, pulse) == (Pulse::Silent, Pulse::Silent) {
                    self.break_link(peer, io::ErrorKind::TimedOut.into());
                }
            }
        }
    }

    /// Breaks all links and dials if the kernel says that their way is down.
    pub(super) fn check_way(&mut self) {
        let Err(errno) = self.connector.family.check_link() else { return };
        (0..self.links.len() as u32).for_each(|peer| self.break_link(Rank(peer), errno.into()));
        self.connector.fail_attempts(errno, &mut self.reactor);
    }

    /// Like a failed write, so that frames which did arrive are delivered first.
    fn break_link(&mut self, peer: Rank, cause: io::Error) {
        if let Some(link) = self.links[peer.index()].as_mut().filter(|link| !link.is_broken()) {
            link.outbox.flow = Flow::Broken(cause);
            self.heat(peer);
        }
    }
}
