//! Tells the user, once, that a peer is reached through a slower netmod than this rank prefers.
//!
//! A dial to a dead peer fails too. So the cause is kept until a slower netmod has connected, which shows it alive.

use nemra_base::{Error, Rank, notice};
use nemra_netmod::Local;
use rustc_hash::FxHashMap;

use crate::services::Services;
use crate::transports::{Transports, Via};

#[derive(Default)]
pub(crate) struct Fallbacks {
    /// For each peer that has no route yet, the first netmod that did not connect, and why.
    causes: FxHashMap<Rank, (u8, Error)>,
    has_reported: bool,
}

impl Fallbacks {
    /// Notes that the netmod at `index` cannot reach `peer`.
    pub(crate) fn note(&mut self, peer: Rank, index: u8, cause: Error) {
        tracing::info!("{cause}");
        self.causes.entry(peer).or_insert((index, cause));
    }

    /// Reports `peer` if it has a route, and a better netmod has failed.
    pub(crate) fn report(&mut self, services: &Services, transports: &mut Transports<impl Local>, peer: Rank) {
        let Some(Via::Netmod(taken)) = services.peers.via(peer) else { return };
        let Some((failed, cause)) = self.causes.remove(&peer) else { return };
        if services.peers.absence(peer).is_none() && failed < taken && !std::mem::replace(&mut self.has_reported, true)
        {
            let [taken, failed] = [taken, failed].map(|index| transports.get(Via::Netmod(index)).name());
            let more = "NEMRA_LOG=info shows any further such peers";
            notice(services.rank, format_args!("reaches {peer} over {taken} instead of {failed}: {cause}; {more}"));
        }
    }
}
