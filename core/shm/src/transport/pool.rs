//! A sender's blocks for frames that do not fit in a slot.

use nemra_netmod::RawBuf;

use super::layout::FAULT_AROUND;

/// The longest frame. Longer messages are cut into frames, so that both sides copy at once.
pub(super) const FRAME: usize = 8192;
/// Blocks lie far apart, so that a receiver's page fault maps few that are meant for others. The extra line spreads
/// them over the cache's sets.
const STRIDE: usize = FAULT_AROUND / 2 + 64;
/// The most blocks that one receiver may hold.
const PER_RECEIVER: usize = 32;

/// There is one block more for each member, which the others can never take from it.
fn blocks(members: usize) -> usize {
    8 * PER_RECEIVER + members
}

pub(super) fn bytes(members: usize) -> usize {
    blocks(members) * STRIDE
}

pub(super) struct Pool {
    pub(super) memory: RawBuf,
    /// Offsets, used as a stack so that a quiet rank touches few pages.
    free: Vec<u32>,
    reserve: usize,
}

impl Pool {
    pub(super) fn new(memory: RawBuf, members: usize) -> Self {
        Self {
            memory,
            free: (0..blocks(members)).rev().map(|block| (block * STRIDE) as u32).collect(),
            reserve: members,
        }
    }

    /// Whether a receiver that holds `held` blocks may have another.
    pub(super) fn allows(&self, held: usize) -> bool {
        held == 0 || (held < PER_RECEIVER && !self.is_low())
    }

    pub(super) fn is_low(&self) -> bool {
        self.free.len() <= self.reserve
    }

    pub(super) fn take(&mut self) -> u32 {
        self.free.pop().expect("the reserve covers every receiver's first block")
    }

    pub(super) fn give_back(&mut self, block: u32) {
        self.free.push(block);
    }
}
