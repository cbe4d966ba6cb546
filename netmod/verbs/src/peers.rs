//! The table of peers.

use nemra_base::{Error, ErrorKind, Rank, Result, limits};
use rustc_hash::FxHashMap;

use crate::link::{Link, State};

#[derive(Default)]
pub(crate) enum Peer {
    #[default]
    Unknown,
    Linked(Box<Link>),
    Gone(Error),
}

pub(crate) struct Peers {
    table: Vec<Peer>,
    /// The peer of each queue pair number.
    owners: FxHashMap<u32, Rank>,
}

impl Peers {
    pub(crate) fn new(size: u32) -> Result<Self> {
        Ok(Self { table: limits::per_rank(size, Peer::default)?, owners: FxHashMap::default() })
    }

    pub(crate) fn get(&self, peer: Rank) -> Option<&Peer> {
        self.table.get(peer.index())
    }

    #[inline]
    pub(crate) fn link(&mut self, peer: Rank) -> Option<&mut Link> {
        if let Peer::Linked(link) = self.table.get_mut(peer.index())? { Some(link) } else { None }
    }

    /// The link to a peer that has been reported as connected, and is not being lost.
    #[inline]
    pub(crate) fn usable(&mut self, peer: Rank) -> Option<&mut Link> {
        self.link(peer).filter(|link| link.announced && !link.is_failing())
    }

    #[inline]
    pub(crate) fn owner(&self, queue_pair: u32) -> Option<Rank> {
        self.owners.get(&queue_pair).copied()
    }

    pub(crate) fn connection_count(&self) -> usize {
        self.owners.len()
    }

    /// The links that have a queue pair.
    pub(crate) fn connected(&self) -> impl Iterator<Item = &Link> {
        self.owners
            .values()
            .filter_map(|&peer| if let Peer::Linked(link) = self.get(peer)? { Some(&**link) } else { None })
    }

    pub(crate) fn add_queue_pair(&mut self, number: u32, peer: Rank) {
        self.owners.insert(number, peer);
    }

    /// Forgets the queue pair that `peer` has, if any, before that is destroyed.
    pub(crate) fn remove_queue_pair(&mut self, peer: Rank) {
        if let Some(number) = self.link(peer).and_then(|link| Some(link.connection.as_ref()?.queue.pair.number())) {
            self.owners.remove(&number);
        }
    }

    pub(crate) fn linked(&self) -> Vec<Rank> {
        let peers = (0..).map(Rank).zip(&self.table);
        peers.filter_map(|(rank, peer)| matches!(peer, Peer::Linked(_)).then_some(rank)).collect()
    }

    pub(crate) fn size(&self) -> u32 {
        self.table.len() as u32
    }

    pub(crate) fn insert(&mut self, link: Link) {
        let peer = link.peer;
        self.table[peer.index()] = Peer::Linked(Box::new(link));
    }

    /// Marks `peer` as gone for good, and returns its link.
    pub(crate) fn remove(&mut self, peer: Rank, cause: Error) -> Option<Box<Link>> {
        self.remove_queue_pair(peer);
        let entry = self.table.get_mut(peer.index())?;
        if let Peer::Linked(link) = std::mem::replace(entry, Peer::Gone(cause)) { Some(link) } else { None }
    }

    /// Why `peer` has no open link.
    #[cold]
    pub(crate) fn why_not_open(&self, peer: Rank) -> Error {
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
