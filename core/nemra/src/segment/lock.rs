//! A lock on each member's part, granted in the order of asking.
//!
//! It is two words: requests so far, and releases so far. Each counts exclusive holders in its low half and shared
//! ones in its high half. An exclusive request is granted when all before it are released, and a shared one when all
//! exclusive ones before it are. That takes only additions, which every adapter has.

use std::time::Duration;

use nemra_channel::Action;
use nemra_channel::reduce::Op;

use super::Segment;
use crate::Result;

pub(super) const BYTES: usize = 16;
const REQUESTS: usize = 0;
const RELEASES: usize = 8;
const EXCLUSIVE: u64 = 1;
const SHARED: u64 = 1 << 32;

/// A waiter looks this often without a pause, and then pauses for ever longer, up to the limit.
const EAGER_LOOKS: u32 = 200;
const LONGEST_PAUSE: Duration = Duration::from_millis(5);

/// A lock on one member's part of a segment. Dropping it unlocks, and ignores any error.
///
/// It keeps out other holders of the lock, but does not stop anybody's accesses.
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
        self.acquire(rank, true).map(|()| SegmentLock { segment: self, rank, exclusive: true })
    }

    /// Like [`lock_exclusive`](Self::lock_exclusive), but shares the lock with others who ask in this way.
    pub fn lock_shared(&self, rank: usize) -> Result<SegmentLock<'_, 'job>> {
        self.acquire(rank, false).map(|()| SegmentLock { segment: self, rank, exclusive: false })
    }

    fn count(&self, rank: usize, word: usize, amount: u64) -> Result<u64> {
        self.update_word(&self.parts()?.locks, rank, word, Action::Fold(Op::Sum), amount)
    }

    pub(crate) fn acquire(&self, rank: usize, exclusive: bool) -> Result<()> {
        let before = self.count(rank, REQUESTS, if exclusive { EXCLUSIVE } else { SHARED })?;
        for look in 0u32.. {
            let released = self.count(rank, RELEASES, 0)?;
            if released == before || (!exclusive && released as u32 == before as u32) {
                break;
            }
            let mut endpoint = self.job().endpoint();
            // A dead member may have been a holder, or be ahead in the queue.
            let is_member = |peer| self.group.roster.position(peer).is_some();
            if let Some(cause) =
                endpoint.channel.failures().iter().find(|cause| cause.peer().is_some_and(is_member)).cloned()
            {
                return Err(endpoint.error(cause));
            }
            if let Some(late) = look.checked_sub(EAGER_LOOKS) {
                endpoint.wait_until(
                    Some(Duration::from_micros(late.into()).saturating_mul(10).min(LONGEST_PAUSE)),
                    |_, _| false,
                );
            }
        }
        Ok(())
    }

    pub(crate) fn release(&self, rank: usize, exclusive: bool) -> Result<()> {
        self.flush(rank).and(self.count(rank, RELEASES, if exclusive { EXCLUSIVE } else { SHARED })).map(drop)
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
