//! Leaving a job, with everything that was sent delivered.
//!
//! A leaving rank tells its connected peers so, and goes on running handlers. Once its own sends are complete, it
//! passes a token to the next live rank above it. When the token reaches the last, all are leaving; a goodbye then
//! spreads over every connection, and a rank is done when it has exchanged one with each of its peers. No step
//! needs a rank that has died, or the launcher.

use nemra_base::{Error, ErrorKind, Rank};
use nemra_layout::Data;
use nemra_netmod::Header;

use crate::ops::Activity;
use crate::peers::Life;
use crate::send::{Form, Outgoing};
use crate::services::Services;
use crate::wire;

/// The error of a call that this rank's shutdown has ended, or that comes after it.
pub fn has_shut_down() -> Error {
    Error::new(ErrorKind::Cancelled, "this rank has shut down")
}

#[derive(Default)]
pub(crate) struct Shutdown {
    is_leaving: bool,
    /// The peers have been told so.
    is_announced: bool,
    has_token: bool,
    token_sent_to: Option<Rank>,
    all_are_leaving: bool,
    /// It comes early if the rank that held the token could not reach this one.
    has_heard_bye: bool,
    /// Peers whose goodbye may still be missing.
    awaited: Vec<Rank>,
}

impl Shutdown {
    pub(crate) fn is_leaving(&self) -> bool {
        self.is_leaving
    }

    /// From then on, a connection that closes is no news.
    pub(crate) fn all_are_leaving(&self) -> bool {
        self.all_are_leaving
    }

    pub(crate) fn begin(&mut self) {
        self.is_leaving = true;
        self.all_are_leaving = self.has_heard_bye;
    }

    /// Tells the peers that this rank is leaving.
    pub(crate) fn announce(&mut self, services: &mut Services) {
        if !std::mem::replace(&mut self.is_announced, true) && !services.outbox.is_sealed() {
            services.peers.connected().into_iter().for_each(|peer| self.tell(services, peer));
        }
    }

    /// Tells a connected peer how far this rank has got with leaving.
    pub(crate) fn tell(&mut self, services: &mut Services, peer: Rank) {
        if services.outbox.is_sealed() {
            self.say_bye(services, peer);
        } else if self.is_announced {
            services.post(peer, wire::LEAVING, 0, &[]);
        }
    }

    /// Takes the next step, and returns whether this rank is done.
    pub(crate) fn advance(&mut self, services: &mut Services) -> bool {
        if !services.deferred.is_empty() || services.ops.any_pending() || !services.outbox.is_empty() {
            return false;
        }
        if !self.all_are_leaving {
            self.pass_token(services);
        }
        if self.all_are_leaving && !services.outbox.is_sealed() {
            services.outbox.seal();
            services.peers.connected().into_iter().for_each(|peer| self.say_bye(services, peer));
            return false;
        }
        let has_left = |peer: &mut Rank| matches!(services.peers.life(*peer), Life::Gone(_) | Life::Failed(_));
        while self.awaited.pop_if(has_left).is_some() {}
        services.outbox.is_sealed() && self.awaited.is_empty()
    }

    pub(crate) fn on_token(&mut self) {
        self.has_token = true;
    }

    pub(crate) fn on_bye(&mut self) {
        self.has_heard_bye = true;
        self.all_are_leaving = self.is_leaving;
    }

    fn pass_token(&mut self, services: &mut Services) {
        let (Rank(rank), is_live) = (services.rank, |peer: &Rank| !services.peers.has_failed(*peer));
        if !self.has_token && (0..rank).rev().map(Rank).any(|peer| is_live(&peer)) {
            return;
        }
        match (rank + 1..services.peers.size()).map(Rank).find(is_live) {
            None => self.all_are_leaving = true,
            // Sent again whenever the rank that had it fails.
            Some(next) if self.token_sent_to.replace(next) != Some(next) => services.post(next, wire::TOKEN, 0, &[]),
            Some(_) => {}
        }
    }

    fn say_bye(&mut self, services: &mut Services, peer: Rank) {
        // It has an operation so that this rank stays until it has left.
        let op = services.ops.start_plain(Activity::Send, peer);
        services.ops.detach(op, ());
        let header = Header { handler: wire::BYE, word: 0 };
        services.enqueue(peer, Outgoing::new(header, &[], Data::EMPTY, Form::Frames, Some(op)));
        self.awaited.push(peer);
    }
}
