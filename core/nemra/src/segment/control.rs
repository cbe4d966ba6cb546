//! The words that nemra keeps beside each member's part, and waiting for one to change.

use std::time::{Duration, Instant};

use nemra_channel::Action;
use nemra_reduce::Op;

use super::Segment;
use crate::Result;
use crate::endpoint::Endpoint;
use crate::group::Roster;
use crate::hang::Awaited;

pub(super) const BYTES: usize = 32;

/// A waiter looks this often without a pause, and then pauses for ever longer, up to the limit.
const EAGER_LOOKS: u32 = 200;
const LONGEST_PAUSE: Duration = Duration::from_millis(5);

/// How long to pause after so many looks beyond the eager ones.
pub(super) fn pause_after(looks: u32) -> Duration {
    Duration::from_micros(10).saturating_mul(looks).min(LONGEST_PAUSE)
}

/// By offset.
#[derive(Clone, Copy)]
pub(super) enum Word {
    LockRequests = 0,
    LockReleases = 8,
    /// At the first member: how many have let go of the segment.
    Leavers = 16,
    /// Not zero once all have.
    Unused = 24,
}

impl Segment<'_> {
    /// Adds to one of a member's words, and returns its former value.
    pub(super) fn count(&self, rank: usize, word: Word, amount: u64) -> Result<u64> {
        self.update_word(&self.parts().control, rank, word as usize, Action::Accumulate(Op::Sum), amount)
    }

    /// Looks until `is_over`, since a store to memory wakes nobody. A failed member may be what is waited for.
    pub(super) fn watch(&self, awaited: Awaited, mut is_over: impl FnMut() -> Result<bool>) -> Result<()> {
        let (job, mut looks, mut began, mut has_reported) = (self.job(), 0u32, None, false);
        while !is_over()? {
            check_members(&mut job.endpoint(), &self.group.roster)?;
            looks = looks.saturating_add(1);
            job.awaiting(awaited, || {
                job.wait_until(Some(pause_after(looks.saturating_sub(EAGER_LOOKS))), |_, _| false);
                let endpoint = job.endpoint();
                if let Some(limit) = endpoint.policy.hang_report.filter(|_| !has_reported) {
                    let waited = began.get_or_insert_with(Instant::now).elapsed();
                    has_reported = waited >= limit;
                    if has_reported {
                        endpoint.report_long_wait(waited);
                    }
                }
            });
        }
        Ok(())
    }
}

/// An error if a member has failed, or another thread has shut down.
pub(super) fn check_members(endpoint: &mut Endpoint, members: &Roster) -> Result<()> {
    endpoint.check_has_not_left()?;
    let is_member = |peer| members.position(peer).is_some();
    let failure = endpoint.channel.failure_among(is_member);
    failure.map_or(Ok(()), |cause| Err(endpoint.error(cause)))
}
