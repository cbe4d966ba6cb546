//! Spreading the news that one rank has no way to another. What that ends is up to `protocols`.
//!
//! Silence does not say whether a node or a path has failed, so it is no death: each rank that hears of it dials the
//! silent one and judges for itself. If that lives, it hears too, and reports the same path from its end. The path is
//! then *broken*: its two ends have cut each other off, and all others go on with both.

use std::collections::BTreeSet;

use nemra_base::{Error, ErrorKind, Rank};

use crate::rejection::Rejection;
use crate::services::Services;
use crate::wire;

/// One rank's word that it does not reach another.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct LostPath {
    pub(crate) from: Rank,
    pub(crate) to: Rank,
}

impl LostPath {
    pub(crate) fn parse(word: u64, size: u32) -> Result<Self, Rejection> {
        wire::parse_pair(word, size).map(|(from, to)| Self { from, to })
    }

    pub(crate) fn reversed(self) -> Self {
        Self { from: self.to, to: self.from }
    }

    /// The error of what needs both ends of a broken path, at a third rank.
    pub(crate) fn error(self) -> Error {
        let (one, other) = (self.from.min(self.to), self.from.max(self.to));
        let text = format!("the path between {one} and {other} has failed, though both live; their errors say why");
        Error::new(ErrorKind::PeerFailed, text)
    }

    fn tell(self, services: &mut Services, peer: Rank) {
        services.post(peer, wire::PATH, wire::pair_word(self.from, self.to), &[]);
    }
}

#[derive(Default)]
pub(crate) struct Paths {
    /// Those that have been spread.
    reported: BTreeSet<LostPath>,
    /// The ranks that those lead to.
    doubted: BTreeSet<Rank>,
    /// The peers that this rank has no way to.
    own_losses: BTreeSet<Rank>,
}

impl Paths {
    /// Notes that this rank has no way to `peer`, and returns whether to report that now.
    ///
    /// If all ranks reported a dead node, each would get a report for every pair. So all but the first wait until the peer
    /// has shown, by a report of its own, that it lives.
    pub(crate) fn lose(&mut self, peer: Rank) -> bool {
        self.own_losses.insert(peer);
        let of_peer = LostPath { from: peer, to: Rank(0) }..=LostPath { from: peer, to: Rank(u32::MAX) };
        !self.doubted.contains(&peer) || self.reported.range(of_peer).next().is_some()
    }

    pub(crate) fn is_own_loss(&self, peer: Rank) -> bool {
        self.own_losses.contains(&peer)
    }

    /// Tells the connected peers, and later all that connect. Returns false if it is old news.
    pub(crate) fn spread(&mut self, services: &mut Services, path: LostPath) -> bool {
        let is_news = self.note(path);
        if is_news {
            services.peers.connected().into_iter().for_each(|peer| path.tell(services, peer));
        }
        is_news
    }

    fn note(&mut self, path: LostPath) -> bool {
        self.doubted.insert(path.to);
        self.reported.insert(path)
    }

    /// Brings a peer that has just connected up to date.
    pub(crate) fn tell_all(&self, services: &mut Services, peer: Rank) {
        self.reported.iter().for_each(|path| path.tell(services, peer));
    }

    pub(crate) fn has(&self, path: LostPath) -> bool {
        self.reported.contains(&path)
    }

    /// A path that both its ends have reported, if both are members.
    pub(crate) fn broken_among(&self, is_member: impl Fn(Rank) -> bool) -> Option<LostPath> {
        self.reported
            .iter()
            .copied()
            .find(|path| self.has(path.reversed()) && is_member(path.from) && is_member(path.to))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_silent_rank_is_reported_by_the_first_to_lose_it_and_by_others_once_it_has_spoken() {
        let (mut paths, silent) = (Paths::default(), Rank(5));
        assert!(paths.lose(silent));
        assert!(paths.note(LostPath { from: Rank(1), to: silent }));
        assert!(!paths.lose(silent) && paths.is_own_loss(silent));
        assert!(paths.note(LostPath { from: silent, to: Rank(1) }));
        assert!(paths.lose(silent));
    }
}
