//! The table of peers. One that has never been dialled, and has never dialled, costs a pointer.

use nemra_base::{Rank, Result, limits};

use crate::Tuning;
use crate::peer::Peer;

pub(crate) struct Peers {
    by_rank: Vec<Option<Box<Peer>>>,
    met: Vec<Rank>,
    /// What a new one starts with.
    kinds: Vec<usize>,
    tuning: Tuning,
}

impl Peers {
    pub(crate) fn new(size: u32, kinds: Vec<usize>, tuning: Tuning) -> Result<Self> {
        Ok(Self { by_rank: limits::per_rank(size, || None)?, met: Vec::new(), kinds, tuning })
    }

    /// The peer, which is added if it is new.
    #[inline]
    pub(crate) fn meet(&mut self, rank: Rank) -> &mut Peer {
        self.by_rank[rank.index()].get_or_insert_with(|| {
            self.met.push(rank);
            Box::new(Peer::new(rank, &self.kinds, &self.tuning))
        })
    }

    pub(crate) fn get(&self, rank: Rank) -> Option<&Peer> {
        self.by_rank[rank.index()].as_deref()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.met.is_empty()
    }

    pub(crate) fn all(&self) -> impl Iterator<Item = &Peer> {
        self.met.iter().filter_map(|rank| self.by_rank[rank.index()].as_deref())
    }

    pub(crate) fn for_each(&mut self, mut act: impl FnMut(&mut Peer)) {
        self.met.iter().for_each(|rank| self.by_rank[rank.index()].iter_mut().for_each(|peer| act(peer)));
    }
}
