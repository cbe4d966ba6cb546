//! Giving each peer its route: the local transport if that reaches it, or else the network.

use nemra_base::{Error, Rank, Result, abort_on_panic};
use nemra_netmod::Local;

use super::Channel;
use crate::deferred::Deferred;
use crate::failure;
use crate::peers::Route;
use crate::protocols::Protocols;
use crate::transports::Via;

impl<L: Local> Channel<L> {
    /// The name of the transport that carries this rank's frames to `peer`, once there is one. It starts the search.
    pub fn route(&mut self, peer: Rank) -> Result<Option<&'static str>> {
        let services = &mut self.protocols.services;
        if let Some(via) = services.peers.via(peer) {
            return Ok(Some(self.transports.get(via).name()));
        }
        if let Some(cause) = services.peers.absence(peer) {
            return Err(cause.clone());
        }
        if services.peers.needs_dial(peer) {
            services.deferred.push_back(Deferred::Dial(peer));
        }
        Ok(None)
    }

    /// Whether `peer` was cut off only for want of a way to it.
    pub fn has_lost_path(&self, peer: Rank) -> bool {
        self.protocols.paths.is_own_loss(peer)
    }

    /// Starts the search for a route before the first frame to `peer`, so that a local one gets that frame at once.
    #[inline]
    pub(super) fn connect(&mut self, peer: Rank) {
        if self.protocols.services.peers.needs_dial(peer) {
            abort_on_panic(|| {
                self.dial(peer);
                self.protocols.services.send_backlogs(&mut self.transports);
            });
        }
    }

    #[cold]
    pub(super) fn dial(&mut self, peer: Rank) {
        if !self.protocols.services.peers.needs_dial(peer) {
            return;
        }
        if self.transports.local().reaches(peer) {
            return match self.transports.local().connect(peer, &[]) {
                Ok(()) => self.open_route(peer, Via::Local),
                Err(cause) => self.protocols.fail_peer(peer, cause),
            };
        }
        self.protocols.services.peers.set_route(peer, Route::Dialling);
        if let Err(cause) = self.transports.dial(peer) {
            self.on_unreachable(peer, cause);
        }
    }

    /// Finds out whether a peer lives that another rank has lost its path to.
    pub(super) fn doubt(&mut self, peer: Rank) {
        self.dial(peer);
        if self.protocols.services.peers.route(peer) == Route::Dialling {
            self.transports.get(Via::Network).watch(peer);
        }
    }

    /// The network also connects to local peers, for their adapters' atomics.
    pub(super) fn on_connected(&mut self, peer: Rank, via: Via) {
        let services = &self.protocols.services;
        // It was cut off in the very poll that connected it.
        if services.peers.has_failed(peer) {
            return failure::tell_cut_off(services, self.transports.get(via), peer);
        }
        if services.peers.via(peer).is_none() && (via == Via::Local || !self.transports.local().reaches(peer)) {
            self.open_route(peer, via);
        }
        if via == Via::Network {
            self.on_dial_ended(peer, Ok(()));
        }
    }

    pub(super) fn on_unreachable(&mut self, peer: Rank, cause: Error) {
        if self.protocols.services.peers.route(peer) == Route::Dialling {
            match cause.peer() == Some(peer) {
                true => self.protocols.fail_peer(peer, cause.clone()),
                // The trouble lies with this rank or this pair.
                false => {
                    self.protocols.lose_path(peer, Error::peer_failed(peer, format_args!("cannot be dialled: {cause}")))
                }
            }
        }
        self.on_dial_ended(peer, Err(cause));
    }

    pub(super) fn on_silent(&mut self, peer: Rank, cause: Error) {
        if !self.transports.local().reaches(peer) {
            self.protocols.lose_path(peer, cause.clone());
        }
        self.on_dial_ended(peer, Err(cause));
    }

    fn open_route(&mut self, peer: Rank, via: Via) {
        let Protocols { services, failures, paths, revocations, shutdown, .. } = &mut self.protocols;
        let transport = self.transports.get(via);
        if via == Via::Local {
            // The network says which of its netmods it takes.
            tracing::debug!("the route to {peer} is {}", transport.name());
        }
        transport.watch(peer);
        services.peers.set_route(peer, Route::Up(via));
        services.outbox.open(peer, via, transport);
        paths.tell_all(services, peer);
        failures.tell_deaths(services, peer);
        revocations.tell_all(services, peer);
        shutdown.tell(services, peer);
    }

    fn on_dial_ended(&mut self, peer: Rank, outcome: Result<()>) {
        let Protocols { services, remote, .. } = &mut self.protocols;
        remote.on_dial_ended(services, &mut self.transports, peer, outcome);
    }
}
