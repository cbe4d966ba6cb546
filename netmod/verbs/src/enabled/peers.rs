//! The table of peers. A pair of ranks connects at most once, so a rank names a connection.

use nemra_base::{Error, ErrorKind, Rank, Result, limits};
use rustc_hash::FxHashMap;

use super::link::{Link, State};

#[derive(Default)]
pub(super) enum Peer {
    #[default]
    Unknown,
    Linked(Box<Link>),
    Gone(Error),
}

pub(super) struct Peers {
    table: Vec<Peer>,
    /// The peer of each queue pair number.
    owners: FxHashMap<u32, Rank>,
}

impl Peers {
    pub(super) fn new(size: u32) -> Result<Self> {
        Ok(Self { table: limits::per_rank(size, Peer::default)?, owners: FxHashMap::default() })
    }

    pub(super) fn get(&self, peer: Rank) -> Option<&Peer> {
        self.table.get(peer.index())
    }

    #[inline]
    pub(super) fn link(&mut self, peer: Rank) -> Option<&mut Link> {
        if let Peer::Linked(link) = self.table.get_mut(peer.index())? { Some(link) } else { None }
    }

    #[inline]
    pub(super) fn open(&mut self, peer: Rank) -> Option<&mut Link> {
        self.link(peer).filter(|link| link.is_open())
    }

    #[inline]
    pub(super) fn owner(&self, queue_pair: u32) -> Option<Rank> {
        self.owners.get(&queue_pair).copied()
    }

    pub(super) fn link_count(&self) -> usize {
        self.owners.len() / 2
    }

    pub(super) fn linked(&self) -> Vec<Rank> {
        let peers = (0..).map(Rank).zip(&self.table);
        peers.filter_map(|(rank, peer)| matches!(peer, Peer::Linked(_)).then_some(rank)).collect()
    }

    pub(super) fn size(&self) -> u32 {
        self.table.len() as u32
    }

    pub(super) fn insert(&mut self, link: Link) {
        let peer = link.peer;
        self.owners.extend([link.frames.pair.number(), link.transfers.pair.number()].map(|number| (number, peer)));
        self.table[peer.index()] = Peer::Linked(Box::new(link));
    }

    /// Marks `peer` as gone for good, and returns its link.
    pub(super) fn remove(&mut self, peer: Rank, cause: Error) -> Option<Box<Link>> {
        let entry = self.table.get_mut(peer.index())?;
        let Peer::Linked(link) = std::mem::replace(entry, Peer::Gone(cause)) else { return None };
        for number in [link.frames.pair.number(), link.transfers.pair.number()] {
            self.owners.remove(&number);
        }
        Some(link)
    }

    /// Why `peer` has no open link.
    #[cold]
    pub(super) fn why_not_open(&self, peer: Rank) -> Error {
        match self.get(peer) {
            Some(Peer::Gone(cause)) => return cause.clone(),
            Some(Peer::Linked(link)) => {
                if let State::Failing(failure) = &link.state {
                    return failure.cause.clone();
                }
            }
            Some(Peer::Unknown) => {}
            None => return Error::new(ErrorKind::InvalidRank, format!("the job has no {peer}")),
        }
        Error::new(ErrorKind::InvalidArgument, format!("{peer} is not connected over verbs"))
    }
}
