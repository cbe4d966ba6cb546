//! What ranks publish about themselves, fetched once and only when needed.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;
use std::time::Instant;

use nemra_base::{Error, ErrorKind, Rank, Result, notice};
use nemra_bootstrap::Bootstrap;
use nemra_channel::{Directory, has_shut_down};
use nemra_netmod_bond::Host;

use super::node_map::NodeMap;

/// The card of its bond of rails, and from a node's first rank the ranks of that node.
type Card = (Vec<u8>, Vec<u32>);

pub(crate) struct Cards {
    /// Gone once the rank has left the job.
    pub(crate) bootstrap: Option<Bootstrap>,
    rank: Rank,
    local: Vec<Rank>,
    fetched: HashMap<Rank, Card>,
    nodes: Option<Rc<[u32]>>,
}

impl Cards {
    pub(super) fn new(bootstrap: Bootstrap, local: Vec<Rank>) -> Self {
        Self { rank: bootstrap.rank(), bootstrap: Some(bootstrap), local, fetched: HashMap::new(), nodes: None }
    }

    pub(crate) fn bootstrap(&mut self) -> Result<&mut Bootstrap> {
        self.bootstrap.as_mut().ok_or_else(has_shut_down)
    }

    /// Ends the job, or only this process if it has left.
    pub(crate) fn abort(&mut self, code: i32, message: &str) -> ! {
        if let Some(bootstrap) = &mut self.bootstrap {
            bootstrap.abort(code, message);
        }
        notice(self.rank, message);
        std::process::exit(if code as u8 == 0 { 1 } else { code })
    }

    pub(super) fn publish(&mut self, rails: Vec<u8>) -> Result<()> {
        let rank = self.rank;
        let node = self.local.iter().filter(|_| self.local[0] == rank).map(|member| member.0).collect();
        let card: Card = (rails, node);
        self.bootstrap()?.publish("card", &postcard::to_allocvec(&card).expect("lists of bytes serialise"))?;
        self.bootstrap()?.barrier()?;
        // If each rank read a card of each node, a launcher's daemon would get as many requests as the job has ranks.
        if rank == Rank(0) {
            let map = NodeMap::of(&self.nodes_from_cards()?);
            self.bootstrap()?.publish("nodes", &postcard::to_allocvec(&map.runs).expect("numbers serialise"))?;
        }
        self.bootstrap()?.barrier()
    }

    fn fetch(&mut self, rank: Rank) -> Result<&Card> {
        if !self.fetched.contains_key(&rank) {
            let bytes = self.bootstrap()?.lookup(rank, "card")?;
            self.fetched.insert(rank, postcard::from_bytes(&bytes).map_err(|_| malformed(rank))?);
        }
        Ok(&self.fetched[&rank])
    }

    /// For each rank of the job, the first rank of its node.
    pub(crate) fn nodes(&mut self) -> Result<Rc<[u32]>> {
        if let Some(nodes) = &self.nodes {
            return Ok(nodes.clone());
        }
        let size = self.bootstrap()?.size();
        let nodes = if self.local.len() == size as usize {
            vec![0; size as usize]
        } else {
            let runs = postcard::from_bytes(&self.bootstrap()?.lookup(Rank(0), "nodes")?).ok();
            runs.and_then(|runs| NodeMap { runs }.nodes(size)).ok_or_else(|| malformed(Rank(0)))?
        };
        Ok(self.nodes.insert(nodes.into()).clone())
    }

    /// The same, from one card of each other node.
    fn nodes_from_cards(&mut self) -> Result<Vec<u32>> {
        let mut nodes = vec![None; self.bootstrap()?.size() as usize];
        self.local.iter().for_each(|member| nodes[member.index()] = Some(self.local[0].0));
        for first in (0..nodes.len() as u32).map(Rank) {
            if nodes[first.index()].is_none() {
                for &member in self.fetch(first)?.1.iter().chain([&first.0]) {
                    *nodes.get_mut(member as usize).ok_or_else(|| malformed(first))? = Some(first.0);
                }
            }
        }
        Ok(nodes.into_iter().flatten().collect())
    }
}

fn malformed(rank: Rank) -> Error {
    Error::new(ErrorKind::Bootstrap, format!("{rank} has published a malformed card"))
}

/// The cards as the channel and the bond see them.
pub(super) struct Lookup(pub(super) Rc<RefCell<Cards>>);

impl Directory for Lookup {
    fn card(&mut self, peer: Rank) -> Result<Vec<u8>> {
        Ok(self.0.borrow_mut().fetch(peer)?.0.clone())
    }
}

impl Host for Lookup {
    fn now(&self) -> Instant {
        Instant::now()
    }

    fn card(&mut self, peer: Rank) -> Result<Vec<u8>> {
        Directory::card(self, peer)
    }

    fn tell(&mut self, line: &str) {
        notice(self.0.borrow().rank, line);
    }
}
