//! A ping-pong of data with gaps: on both sides, each block is followed by a gap of its own length.

use std::ops::Range;

use nemra::{View, ViewMut};

use super::memory::{Memory, fill, require};
use super::messages::Link;
use super::timing::Workload;
use crate::error::Result;

const DATA: u32 = 1;

/// The name of each series, and the length of its blocks: a grid's points, and its rows.
pub(super) const SERIES: [(&str, usize); 2] = [("strided-8", 8), ("strided-512", 512)];

pub(super) struct PingPong<'job> {
    link: Link<'job>,
    block: usize,
    outgoing: Memory,
    incoming: Memory,
}

impl<'job> PingPong<'job> {
    /// `bytes` is a multiple of `block`, and not zero.
    pub(super) fn new(link: Link<'job>, bytes: usize, block: usize) -> Result<Self> {
        Ok(Self { outgoing: link.allocate(2 * bytes)?, incoming: link.allocate(2 * bytes)?, block, link })
    }
}

impl Workload for PingPong<'_> {
    fn operations(&self) -> usize {
        2
    }

    fn run(&mut self, rounds: Range<u64>) -> Result<()> {
        let (&Link { ref world, peer, leads, .. }, block) = (&self.link, self.block);
        let (outgoing, incoming) = (&mut **self.outgoing, &mut **self.incoming);
        let (shape, ends) = ([outgoing.len() / block / 2, 2 * block], [0, outgoing.len() - block - 1]);
        for round in rounds {
            ends.into_iter().for_each(|end| outgoing[end] = round as u8);
            let sent = View::new(outgoing, shape)?.slice(1, ..block);
            if leads {
                world.send_view(peer, DATA, sent)?;
            }
            world.recv_view(peer, DATA, ViewMut::new(incoming, shape)?.slice(1, ..block))?;
            if !leads {
                world.send_view(peer, DATA, sent)?;
            }
            require(ends.into_iter().all(|end| incoming[end] == round as u8))?;
        }
        Ok(())
    }

    fn check(&mut self) -> Result<()> {
        fill(&mut self.outgoing, 0);
        self.incoming.fill(0);
        self.run(1..2)?;
        self.outgoing.chunks_mut(self.block).skip(1).step_by(2).for_each(|gap| gap.fill(0));
        require(**self.incoming == **self.outgoing)
    }
}
