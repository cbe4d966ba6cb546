//! The transports, and the choice of one for each peer: shared memory, or else the first netmod that connects.

use nemra_netmod::{Error, Limits, Netmod, Rank, Result};
use nemra_shm::Shm;

use crate::channel::{Channel, Core, Deferred};
use crate::outbox::Route;

/// Where the channel gets its peers' cards.
pub trait Directory {
    /// `peer`'s card for the netmod called `netmod`, if it has that netmod.
    fn card(&mut self, peer: Rank, netmod: &str) -> Result<Option<Vec<u8>>>;
}

/// Every way in which a rank can reach others. A *transport* is shared memory, which is called directly, or one of the
/// netmods behind the trait.
pub struct Transports {
    /// Absent only in simulations, where a netmod also reaches the rank itself.
    pub shm: Option<Shm>,
    /// The preferred first.
    pub netmods: Vec<Box<dyn Netmod>>,
    /// Asked when a peer is first dialled.
    pub directory: Box<dyn Directory>,
}

/// One of the transports.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Via {
    Shm,
    Netmod(u8),
}

impl Transports {
    pub(crate) fn get(&mut self, via: Via) -> &mut dyn Netmod {
        match via {
            Via::Shm => self.shm.as_mut().expect("a route through shm has shm"),
            Via::Netmod(index) => &mut *self.netmods[usize::from(index)],
        }
    }

    /// All of them, shared memory first.
    pub fn all(&mut self) -> impl Iterator<Item = &mut (dyn Netmod + 'static)> {
        let shm = self.shm.iter_mut().map(|shm| shm as &mut dyn Netmod);
        shm.chain(self.netmods.iter_mut().map(|netmod| &mut **netmod))
    }

    pub(crate) fn is_local(&self, peer: Rank) -> bool {
        self.shm.as_ref().is_some_and(|shm| shm.reaches(peer))
    }

    /// Starts to dial through one netmod. Returns false if the peer does not have it.
    pub(crate) fn dial(&mut self, index: u8, peer: Rank) -> Result<bool> {
        let netmod = &mut self.netmods[usize::from(index)];
        let Some(card) = self.directory.card(peer, netmod.name())? else { return Ok(false) };
        netmod.connect(peer, &card).map(|()| true)
    }
}

impl Channel {
    /// Begins to find a route to a peer that has none.
    pub(crate) fn dial(&mut self, peer: Rank) {
        if !self.transports.is_local(peer) {
            return self.dial_from(0, peer, None);
        }
        match self.transports.get(Via::Shm).connect(peer, &[]) {
            Ok(()) => self.adopt_route(peer, Via::Shm),
            Err(cause) => self.core.fail_peer(peer, cause),
        }
    }

    /// Dials through the first netmod from `first` on that will try. `failure` is why the one before did not connect.
    pub(crate) fn dial_from(&mut self, first: u8, peer: Rank, mut failure: Option<Error>) {
        for index in first..self.transports.netmods.len() as u8 {
            match self.transports.dial(index, peer) {
                Ok(true) => return self.core.outbox.peer(peer).route = Route::Dialling(Via::Netmod(index)),
                Ok(false) => self.note_missing_card(peer, index),
                Err(cause) => {
                    self.note_failed_dial(peer, index, cause.clone());
                    failure = Some(cause);
                }
            }
        }
        match failure {
            Some(cause) if cause.peer() == Some(peer) => self.core.fail_peer(peer, cause),
            // The trouble lies with this rank or this pair, so the others are not told that the peer is dead.
            Some(cause) => {
                self.core.cut_off(peer, Error::peer_failed(peer, format_args!("cannot be dialled: {cause}")))
            }
            None => {
                let what = "has no netmod in common with this rank; compare their NEMRA_NETMODS and `nemra info`";
                self.core.cut_off(peer, Error::peer_failed(peer, what));
            }
        }
    }

    /// Takes a transport that has connected as the peer's route, unless it has one or should have a better.
    pub(crate) fn adopt_route(&mut self, rank: Rank, via: Via) {
        let peer = self.core.outbox.peer(rank);
        if peer.has_failed() {
            // It was cut off in the very poll that connected it.
            return self.tell_cut_off(rank, via);
        }
        if matches!(peer.route, Route::Up(_)) || (via != Via::Shm && self.transports.is_local(rank)) {
            return;
        }
        let transport = self.transports.get(via);
        tracing::debug!("the route to {rank} is {}", transport.name());
        transport.watch(rank);
        let (Limits { frame, eager }, lent) = (transport.limits(), transport.lent_lengths());
        peer.one_frame = frame.min(eager).min(if lent.is_empty() { usize::MAX } else { lent.start - 1 });
        peer.route = Route::Up(via);
        if !peer.backlog.is_empty() {
            self.core.outbox.waiting.push(rank);
        }
        self.report_fallback(rank);
        self.core.tell_deaths(rank);
        self.core.tell_departure(rank);
    }

    /// The name of the transport that carries this rank's frames to `peer`, once there is one.
    pub fn route(&mut self, peer: Rank) -> Result<Option<&'static str>> {
        let entry = self.core.outbox.peer(peer);
        match (entry.route, entry.absence()) {
            (Route::Up(via), _) => return Ok(Some(self.transports.get(via).name())),
            (_, Some(cause)) => return Err(cause.clone()),
            (Route::Unused | Route::Wanted, _) => self.core.deferred.push_back(Deferred::Dial(peer)),
            (Route::Dialling(_) | Route::Closed, _) => {}
        }
        Ok(None)
    }
}

impl Core {
    /// Notes that something waits to hear from `peer`.
    pub(crate) fn want(&mut self, peer: Rank) {
        let route = &mut self.outbox.peer(peer).route;
        if *route == Route::Unused {
            *route = Route::Wanted;
            self.watch.wanted.push(peer);
        }
    }
}
