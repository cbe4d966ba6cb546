//! The rails themselves: which take part in a poll, and the sleep on all of them.

use std::mem;
use std::ops::{Index, IndexMut};
use std::os::fd::{AsFd, BorrowedFd};

use nemra_base::{Error, Rank, Result};
use nemra_netmod::{Frame, Outcome, Rail, Rma, Sink};
use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags};

use crate::wire::Note;

/// A rail that nothing has called and in which nothing has moved for this many polls is *quiet*...
const QUIET_AFTER: u64 = 4096;
/// ...and takes part in one poll of this many, unless it was the last to move. So spares do not slow the rail in use.
const QUIET_TURN: u64 = 32;

pub(crate) struct Rails {
    all: Vec<Box<dyn Rail>>,
    /// Readable when one of the rails is. A lone rail needs none.
    any: Option<Epoll>,
    /// How many rails, from the first on, `any` watches.
    watched: usize,
    /// The rails that have an adapter.
    adapters: Vec<usize>,
    polls: u64,
    /// The poll in which all take part next.
    next_turn: u64,
    /// One bit for each rail that is not quiet, and for each that has been busy since `QUIET_AFTER` was last counted.
    awake: u32,
    busy: u32,
    last_to_move: usize,
}

impl Rails {
    pub(crate) fn new(mut all: Vec<Box<dyn Rail>>) -> Result<Self> {
        assert!(all.len() <= u32::BITS as usize, "a bond has few rails");
        let adapters = (0..all.len()).filter(|&rail| all[rail].rma().is_some()).collect();
        let any = (all.len() > 1).then(|| Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)).transpose();
        let any = any.map_err(|errno| Error::system("open an epoll descriptor", errno))?;
        Ok(Self { all, any, watched: 0, adapters, polls: 0, next_turn: 0, awake: 1, busy: 0, last_to_move: 0 })
    }

    /// Counts a poll, and returns a bit for each rail that takes part in it.
    #[inline]
    pub(crate) fn begin_poll(&mut self) -> u32 {
        self.polls += 1;
        if self.polls < self.next_turn {
            return self.awake;
        }
        if self.polls / QUIET_AFTER != self.next_turn.saturating_sub(QUIET_TURN) / QUIET_AFTER {
            self.awake = mem::take(&mut self.busy) | 1 << self.last_to_move;
        }
        self.next_turn = self.polls + QUIET_TURN;
        u32::MAX >> (u32::BITS - self.all.len() as u32)
    }

    /// Polls one rail.
    #[inline]
    pub(crate) fn poll(&mut self, rail: usize, sink: &mut dyn Sink) -> bool {
        let moved = self.all[rail].poll(sink);
        if moved {
            self.last_to_move = rail;
            self.wake(rail);
        }
        moved
    }

    #[inline]
    fn wake(&mut self, rail: usize) {
        self.awake |= 1 << rail;
        self.busy |= 1 << rail;
    }

    /// Has all take part in the next poll.
    pub(crate) fn call_all(&mut self) {
        self.next_turn = self.next_turn.min(self.polls);
    }

    /// The rails that have an adapter, the best first.
    pub(crate) fn adapters(&self) -> &[usize] {
        &self.adapters
    }

    pub(crate) fn adapter(&mut self, rail: usize) -> &mut dyn Rma {
        self[rail].rma().expect("the rail has an adapter")
    }

    pub(crate) fn all(&self) -> &[Box<dyn Rail>] {
        &self.all
    }

    pub(crate) fn all_mut(&mut self) -> &mut [Box<dyn Rail>] {
        self.call_all();
        &mut self.all
    }

    /// Rails of one *kind* may share a long message. A kind is the index of its first rail, so the lower, the faster.
    pub(crate) fn kind(&self, rail: usize) -> usize {
        let kind = |rail: &dyn Rail| (rail.name(), rail.is_last_resort());
        self.all[..rail].iter().position(|other| kind(&**other) == kind(&self[rail])).unwrap_or(rail)
    }

    /// Sends a note, and returns false if it is refused.
    pub(crate) fn send_note(&mut self, rail: usize, peer: Rank, note: Note) -> bool {
        let (header, body) = note.to_frame();
        self[rail].try_send(peer, Frame::new(header, &body), None) != Outcome::Refused
    }

    #[inline]
    pub(crate) fn flush(&mut self) {
        each_bit(self.awake).for_each(|rail| self.all[rail].flush());
    }

    pub(crate) fn arm(&mut self) -> Option<BorrowedFd<'_>> {
        self.call_all();
        let Some(any) = &self.any else { return self.all[0].arm() };
        for (index, rail) in self.all.iter_mut().enumerate() {
            let descriptor = rail.arm()?;
            if index == self.watched {
                // If the kernel has no room for it, the rank polls on and tries again.
                any.add(descriptor, EpollEvent::new(EpollFlags::EPOLLIN, 0)).ok()?;
                self.watched += 1;
            }
        }
        Some(any.0.as_fd())
    }
}

impl Index<usize> for Rails {
    type Output = dyn Rail;

    #[inline]
    fn index(&self, rail: usize) -> &Self::Output {
        &*self.all[rail]
    }
}

impl IndexMut<usize> for Rails {
    #[inline]
    fn index_mut(&mut self, rail: usize) -> &mut Self::Output {
        self.wake(rail);
        &mut *self.all[rail]
    }
}

/// The places of the bits that are set.
#[inline]
pub(crate) fn each_bit(mut bits: u32) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let place = (bits != 0).then(|| bits.trailing_zeros() as usize);
        bits &= bits.wrapping_sub(1);
        place
    })
}
