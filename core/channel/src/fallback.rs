//! Tells the user, once, that a peer is reached through a slower netmod than this rank prefers.
//!
//! A dial to a dead peer fails too. So the cause is kept until a slower netmod has connected, which shows it alive.

use nemra_netmod::{Error, ErrorKind, Rank, notice};
use rustc_hash::FxHashMap;

use crate::channel::Channel;
use crate::outbox::Route;
use crate::routing::Via;

#[derive(Default)]
pub(crate) struct Fallbacks {
    /// For each peer that has no route yet, the first netmod that did not connect, and why.
    causes: FxHashMap<Rank, (u8, Error)>,
    reported: bool,
}

impl Channel {
    /// Notes that the netmod at `index` cannot reach `peer`.
    pub(crate) fn note_failed_dial(&mut self, peer: Rank, index: u8, cause: Error) {
        tracing::info!("{cause}");
        self.fallbacks.causes.entry(peer).or_insert((index, cause));
        // The peer's own dial may have fallen back first.
        self.report_fallback(peer);
    }

    /// Notes that `peer` has no card for the netmod at `index`.
    pub(crate) fn note_missing_card(&mut self, peer: Rank, index: u8) {
        let name = self.transports.get(Via::Netmod(index)).name();
        let text = format!("{peer} has not opened {name}; `nemra info` on its node says why");
        self.note_failed_dial(peer, index, Error::new(ErrorKind::Unavailable, text));
    }

    /// Reports `peer` if it has a route, and a better netmod has failed.
    pub(crate) fn report_fallback(&mut self, peer: Rank) {
        let entry = self.core.outbox.peer(peer);
        let (Route::Up(Via::Netmod(taken)), is_there) = (entry.route, entry.absence().is_none()) else { return };
        let Some((failed, cause)) = self.fallbacks.causes.remove(&peer) else { return };
        if is_there && failed < taken && !std::mem::replace(&mut self.fallbacks.reported, true) {
            let [taken, failed] = [taken, failed].map(|index| self.transports.get(Via::Netmod(index)).name());
            let more = "NEMRA_LOG=info shows any further such peers";
            notice(self.core.rank, format_args!("reaches {peer} over {taken} instead of {failed}: {cause}; {more}"));
        }
    }
}
