//! The choice of a transport for each peer: the local one, or else the first netmod that connects.

use nemra_base::{Error, ErrorKind, Rank};
use nemra_netmod::Local;

use crate::fallback::Fallbacks;
use crate::peers::Route;
use crate::services::Services;
use crate::transports::{Dial, Transports, Via};

/// What a step of the search for a route has found.
#[must_use]
pub(crate) enum Routing {
    /// Nothing new.
    Unchanged,
    /// The peer now has a route.
    Up,
    PeerDead(Error),
    /// The trouble lies with this rank or this pair, so the peer may well be alive.
    NoWay(Error),
}

#[derive(Default)]
pub(crate) struct Router {
    fallbacks: Fallbacks,
}

impl Router {
    /// Begins to find a route to a peer that has none.
    pub(crate) fn dial(
        &mut self,
        services: &mut Services,
        transports: &mut Transports<impl Local>,
        peer: Rank,
    ) -> Routing {
        if !transports.local().reaches(peer) {
            return self.dial_from(services, transports, peer, 0, None);
        }
        match transports.local().connect(peer, &[]) {
            Ok(()) => self.on_connected(services, transports, peer, Via::Local),
            Err(cause) => Routing::PeerDead(cause),
        }
    }

    /// Takes a transport that has connected as the route to a live peer, unless it has one or should have a better.
    pub(crate) fn on_connected(
        &mut self,
        services: &mut Services,
        transports: &mut Transports<impl Local>,
        peer: Rank,
        via: Via,
    ) -> Routing {
        if services.peers.via(peer).is_some() || (via != Via::Local && transports.local().reaches(peer)) {
            return Routing::Unchanged;
        }
        let transport = transports.get(via);
        tracing::debug!("the route to {peer} is {}", transport.name());
        transport.watch(peer);
        services.peers.set_route(peer, Route::Up(via));
        services.outbox.open(peer, via, transport);
        self.fallbacks.report(services, transports, peer);
        Routing::Up
    }

    /// Tries the next netmod, if the route was waiting for the dial that has failed.
    pub(crate) fn on_unreachable(
        &mut self,
        services: &mut Services,
        transports: &mut Transports<impl Local>,
        peer: Rank,
        via: Via,
        cause: Error,
    ) -> Routing {
        let Via::Netmod(index) = via else { return Routing::Unchanged };
        self.fallbacks.note(peer, index, cause.clone());
        if services.peers.route(peer) == Route::Dialling(via) {
            return self.dial_from(services, transports, peer, index + 1, Some(cause));
        }
        // The peer's own dial may have fallen back first.
        self.fallbacks.report(services, transports, peer);
        Routing::Unchanged
    }

    /// Dials through the first netmod from `first` on that will try. `failure` is why the one before did not connect.
    fn dial_from(
        &mut self,
        services: &mut Services,
        transports: &mut Transports<impl Local>,
        peer: Rank,
        first: u8,
        mut failure: Option<Error>,
    ) -> Routing {
        for index in first..transports.netmod_count() {
            let cause = match transports.dial(index, peer) {
                Ok(Dial::Started) => {
                    services.peers.set_route(peer, Route::Dialling(Via::Netmod(index)));
                    return Routing::Unchanged;
                }
                Ok(Dial::PeerLacksNetmod) => {
                    let name = transports.get(Via::Netmod(index)).name();
                    let text = format!("{peer} has not opened {name}; `nemra info` on its node says why");
                    Error::new(ErrorKind::Unavailable, text)
                }
                Err(cause) => failure.insert(cause).clone(),
            };
            self.fallbacks.note(peer, index, cause);
        }
        match failure {
            Some(cause) if cause.peer() == Some(peer) => Routing::PeerDead(cause),
            Some(cause) => Routing::NoWay(Error::peer_failed(peer, format_args!("cannot be dialled: {cause}"))),
            None => {
                let what = "has no netmod in common with this rank; compare their NEMRA_NETMODS and `nemra info`";
                Routing::NoWay(Error::peer_failed(peer, what))
            }
        }
    }
}
