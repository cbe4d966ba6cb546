//! Boards: shared memory in which a rank puts data once, for all members on its node to read.
//!
//! A run takes a board of its own, and tells the others its [`Address`]. Messages then say when they may read. A run
//! that fails may leave before they have finished, so a reader also checks the board's *stamp*, as with a seqlock.

use std::collections::VecDeque;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU64, fence};

use nemra_base::{Error, Rank, RawBuf, Result};
use nemra_netmod::{Local, SharedMemory};
use rustc_hash::FxHashMap;

use crate::schedule::{BOARD_BYTES, LINE};

/// So many of each rank's boards stay mapped while no run uses them.
const MOST_KEPT: usize = 4;

/// The board's place in the node's memory, and its stamp: the owner's rank above a count of its runs.
pub(crate) type Address = [u64; 2];

/// A line with the stamp, and then the data.
struct Board(Box<dyn SharedMemory>);

impl Board {
    fn stamp(&self) -> &AtomicU64 {
        // SAFETY: the memory starts on a line, is mapped while `self` lives, and only this accesses the word.
        unsafe { AtomicU64::from_ptr(self.0.memory().as_ptr().cast()) }
    }

    fn data(&self) -> RawBuf {
        self.0.memory().skip(LINE)
    }
}

#[derive(Default)]
pub(crate) struct Boards {
    /// By run.
    taken: FxHashMap<usize, Board>,
    spare: Vec<Board>,
    count: u32,
    /// Other ranks' boards. Mapping one keeps its place from being used for anything else.
    mapped: FxHashMap<Rank, VecDeque<Board>>,
}

impl Boards {
    /// Gives a run a board, whose data stays mapped until `give_back`.
    pub(crate) fn take(&mut self, local: &impl Local, rank: Rank, run: usize) -> Result<(Address, RawBuf)> {
        let board = match self.spare.pop() {
            Some(board) => board,
            None => Board(Box::new(local.allocate(LINE + BOARD_BYTES)?)),
        };
        self.count = self.count.checked_add(1).unwrap_or(1);
        let stamp = u64::from(rank.0) << 32 | u64::from(self.count);
        board.stamp().store(stamp, Relaxed);
        // Pairs with the fence in `read`: whoever sees new data also sees that the old stamp is gone.
        fence(Release);
        let taken = ([board.0.place(), stamp], board.data());
        self.taken.insert(run, board);
        Ok(taken)
    }

    /// Takes back the run's board, if it has one.
    #[inline(never)]
    pub(crate) fn give_back(&mut self, run: usize) {
        self.spare.extend(self.taken.remove(&run).filter(|_| self.spare.len() < MOST_KEPT));
    }

    /// Shows another rank's data to `read`. After an error, what that has seen may have been anything.
    pub(crate) fn read(
        &mut self,
        local: &impl Local,
        [place, stamp]: Address,
        read: impl FnOnce(RawBuf),
    ) -> Result<()> {
        let owner = Rank((stamp >> 32) as u32);
        let known = self.mapped.entry(owner).or_default();
        let index = known.iter().position(|board| board.0.place() == place);
        if index.is_none() {
            known.truncate(MOST_KEPT - 1);
            known.push_front(Board(Box::new(local.map(place, LINE + BOARD_BYTES)?)));
        }
        let board = &known[index.unwrap_or(0)];
        read(board.data());
        // Pairs with the fence in `take`.
        fence(Acquire);
        let is_intact = board.stamp().load(Relaxed) == stamp;
        is_intact.then_some(()).ok_or_else(|| Error::peer_failed(owner, "has left the collective after an error"))
    }
}

#[cfg(test)]
mod tests {
    use nemra_netmod_sim::{Config, Fabric, SimLocal};

    use super::*;

    #[test]
    fn a_reader_finds_out_that_the_board_has_gone_to_another_run() {
        let fabric = Fabric::new(Config::CALM);
        let [here, there] = [0, 1].map(|rank| SimLocal::open(&fabric, Rank(rank), [Rank(0), Rank(1)].into()));
        let (mut own, mut others) = (Boards::default(), Boards::default());
        let (address, _) = own.take(&here, Rank(0), 7).unwrap();
        others.read(&there, address, |_| ()).unwrap();
        let late = others.read(&there, address, |_| {
            own.give_back(7);
            assert_eq!(own.take(&here, Rank(0), 8).unwrap().0[0], address[0]);
        });
        assert_eq!(late.unwrap_err().peer(), Some(Rank(0)));
    }
}
