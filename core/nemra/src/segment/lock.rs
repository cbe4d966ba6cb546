//! A lock on each member's part, granted in the order of asking.
//!
//! It is two words: requests so far, and releases so far. Each counts exclusive holders in its low half and shared
//! ones in its high half. An exclusive request is granted when all before it are released, and a shared one when all
//! exclusive ones before it are. That takes only additions, which every adapter has.

use std::cell::Cell;

use super::Segment;
use super::control::Word;
use crate::Result;
use crate::hang::Awaited;

const EXCLUSIVE: u64 = 1;
const SHARED: u64 = 1 << 32;

pub(super) fn weight(exclusive: bool) -> u64 {
    if exclusive { EXCLUSIVE } else { SHARED }
}

/// Whether a request has its turn, given the requests `before` it and the releases so far.
pub(super) fn is_granted(before: u64, released: u64, exclusive: bool) -> bool {
    released == before || (!exclusive && released as u32 == before as u32)
}

/// A lock on one member's part of a segment. Dropping it unlocks, and ignores any error.
///
/// It keeps out other holders of the lock, but does not stop anybody's accesses. If it is forgotten, the lock is
/// released when this rank lets go of the segment.
#[must_use = "the lock is released when this is dropped"]
#[derive(Debug)]
pub struct SegmentLock<'a, 'job> {
    segment: &'a Segment<'job>,
    rank: usize,
    exclusive: bool,
}

impl<'job> Segment<'job> {
    /// Waits until nobody else holds the lock on a member's part. It fails if any member has, or does meanwhile.
    pub fn lock_exclusive(&self, rank: usize) -> Result<SegmentLock<'_, 'job>> {
        self.acquire(rank, true).map(|()| SegmentLock::held(self, rank, true))
    }

    /// Like [`lock_exclusive`](Self::lock_exclusive), but shares the lock with others who ask in this way.
    pub fn lock_shared(&self, rank: usize) -> Result<SegmentLock<'_, 'job>> {
        self.acquire(rank, false).map(|()| SegmentLock::held(self, rank, false))
    }

    pub(crate) fn acquire(&self, rank: usize, exclusive: bool) -> Result<()> {
        let before = self.count(rank, Word::LockRequests, weight(exclusive))?;
        self.watch(Awaited::Lock(self.group.member(rank)?), || {
            self.count(rank, Word::LockReleases, 0).map(|released| is_granted(before, released, exclusive))
        })?;
        self.parts().locks[rank].update(|held| held.wrapping_add(weight(exclusive)));
        Ok(())
    }

    pub(crate) fn release(&self, rank: usize, exclusive: bool) -> Result<()> {
        self.group.member(rank)?;
        self.check_open()?;
        self.parts().locks[rank].update(|held| held.wrapping_sub(weight(exclusive)));
        self.flush(rank).and(self.count(rank, Word::LockReleases, weight(exclusive))).map(drop)
    }

    /// Releases the locks whose guards were forgotten. The caller has flushed.
    pub(super) fn release_all(&self) -> Result<()> {
        let mut held = self.parts().locks.iter().map(Cell::take).enumerate().filter(|&(_, held)| held != 0);
        held.try_for_each(|(rank, held)| self.count(rank, Word::LockReleases, held).map(drop))
    }
}

impl<'a, 'job> SegmentLock<'a, 'job> {
    /// The guard of a lock that has been granted.
    pub(crate) fn held(segment: &'a Segment<'job>, rank: usize, exclusive: bool) -> Self {
        Self { segment, rank, exclusive }
    }
}

impl SegmentLock<'_, '_> {
    /// Flushes this rank's accesses to that part, and releases the lock.
    pub fn unlock(self) -> Result<()> {
        let lock = std::mem::ManuallyDrop::new(self);
        lock.segment.release(lock.rank, lock.exclusive)
    }
}

impl Drop for SegmentLock<'_, '_> {
    fn drop(&mut self) {
        if self.segment.job().try_endpoint().is_some() {
            let _ = self.segment.release(self.rank, self.exclusive);
        }
    }
}
