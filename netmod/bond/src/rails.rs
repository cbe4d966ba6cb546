//! The rails themselves, the calls that are pending on them, and the sleep on all of them.

use std::ops::{Index, IndexMut};
use std::os::fd::{AsFd, BorrowedFd};

use nemra_base::{Error, OpId, Rank, RawBuf, Result};
use nemra_netmod::{Frame, Outcome, Rail};
use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags};
use slab::Slab;

use crate::operations::Hold;
use crate::wire::{Note, OfferId, Stamp};

/// An operation that the bond has begun on a rail.
pub(crate) struct Call {
    pub(crate) peer: Rank,
    /// The connection that it was begun on.
    pub(crate) stamp: Stamp,
    pub(crate) purpose: Purpose,
}

pub(crate) enum Purpose {
    Frame(Hold),
    Offer(Hold),
    Fetch(Range),
}

/// A part of a fetch.
pub(crate) struct Range {
    pub(crate) offer: OfferId,
    pub(crate) offset: usize,
    pub(crate) into: RawBuf,
    pub(crate) hold: Hold,
}

/// The pending calls, by the names that the rails know them by.
#[derive(Default)]
pub(crate) struct Calls(Slab<Call>);

impl Calls {
    /// The name that the next call will get, so that a frame which leaves at once needs no entry.
    #[inline]
    pub(crate) fn next_name(&self) -> OpId {
        OpId(self.0.vacant_key() as u32)
    }

    pub(crate) fn begin(&mut self, peer: Rank, stamp: Stamp, purpose: Purpose) -> OpId {
        OpId(self.0.insert(Call { peer, stamp, purpose }) as u32)
    }

    pub(crate) fn end(&mut self, name: OpId) -> Call {
        self.0.remove(name.0 as usize)
    }
}

pub(crate) struct Rails {
    all: Vec<Box<dyn Rail>>,
    /// Readable when one of the rails is. A lone rail needs none.
    any: Option<Epoll>,
    /// How many rails, from the first on, `any` watches.
    watched: usize,
}

impl Rails {
    pub(crate) fn new(all: Vec<Box<dyn Rail>>) -> Result<Self> {
        let any = (all.len() > 1).then(|| Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)).transpose();
        let any = any.map_err(|errno| Error::system("open an epoll descriptor", errno))?;
        Ok(Self { all, any, watched: 0 })
    }

    pub(crate) fn all(&self) -> &[Box<dyn Rail>] {
        &self.all
    }

    pub(crate) fn all_mut(&mut self) -> &mut [Box<dyn Rail>] {
        &mut self.all
    }

    /// The index of the first rail of the same netmod: the lower, the faster.
    pub(crate) fn kind(&self, rail: usize) -> usize {
        self.all[..rail].iter().position(|other| other.name() == self.all[rail].name()).unwrap_or(rail)
    }

    /// Sends a note, and returns false if it is refused.
    pub(crate) fn send_note(&mut self, rail: usize, peer: Rank, note: Note) -> bool {
        let (header, body) = note.to_frame();
        self.all[rail].try_send(peer, Frame::new(header, &body), None) != Outcome::Refused
    }

    pub(crate) fn flush(&mut self) {
        self.all.iter_mut().for_each(|rail| rail.flush());
    }

    pub(crate) fn arm(&mut self) -> Option<BorrowedFd<'_>> {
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
        &mut *self.all[rail]
    }
}
