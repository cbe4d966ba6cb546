//! Finding a context for a new group that none of its members has ever had.
//!
//! A blocking call takes the *highest* proposal, each of which lies above all that its member has had. Two threads that
//! make groups at once may come to the same. The later finds it taken, and all its members try again.
//!
//! A call that must do with one round takes the *lowest* of proposals that are unique in the job. Those come from the
//! upper half of the contexts, which is dealt out among the ranks.

use std::collections::BTreeSet;

use nemra_base::Rank;
use nemra_channel::{Context, PIECES};
use rustc_hash::FxHashSet;

use crate::group::FIRST_FREE;
use crate::{Error, ErrorKind, Result};

const FIRST_UNIQUE: u32 = 1 << 31;
/// Proposed by a rank whose share is used up.
const NONE_LEFT: u32 = PIECES.0 - 1;

fn exhausted() -> Error {
    Error::new(ErrorKind::Exhausted, "the members have made too many groups, up to a billion; reuse groups")
}

/// Which contexts this rank has had.
pub(crate) struct Contexts {
    /// Above all of them in the lower half.
    next: u32,
    /// How many calls have made a proposal, and have not heard the outcome.
    undecided: usize,
    /// Those taken since there was last no such call.
    recent: FxHashSet<u32>,
    next_unique: u32,
    /// The distance between two of this rank's unique ones.
    stride: u32,
    /// The unique ones that it has proposed in vain.
    spare: BTreeSet<u32>,
}

impl Contexts {
    pub(crate) fn new(rank: Rank, size: u32) -> Self {
        let (recent, spare) = Default::default();
        Self {
            next: FIRST_FREE.0,
            undecided: 0,
            recent,
            next_unique: FIRST_UNIQUE + 2 * rank.0,
            stride: 2 * size,
            spare,
        }
    }

    /// `take` must follow. It skips `gap` groups.
    pub(crate) fn propose(&mut self, gap: u32) -> u32 {
        self.undecided += 1;
        self.next.saturating_add(2 * gap)
    }

    /// Takes the highest proposal, unless another thread has.
    pub(crate) fn take(&mut self, highest: Result<u32>) -> Result<Option<Context>> {
        let is_free = highest.as_ref().is_ok_and(|&highest| self.recent.insert(highest));
        self.undecided -= 1;
        if self.undecided == 0 {
            self.recent.clear();
        }
        let highest = Some(highest?).filter(|&highest| highest < FIRST_UNIQUE).ok_or_else(exhausted)?;
        self.next = self.next.max(highest + 2);
        Ok(is_free.then_some(Context(highest)))
    }

    pub(crate) fn propose_unique(&mut self) -> u32 {
        self.spare.pop_first().unwrap_or_else(|| {
            let next = self.next_unique.saturating_add(self.stride).min(NONE_LEFT);
            std::mem::replace(&mut self.next_unique, next)
        })
    }

    /// Takes the `lowest` of the unique proposals, of which this rank has made `own`.
    pub(crate) fn take_unique(&mut self, own: u32, lowest: u32) -> Result<Context> {
        self.spare.extend(Some(own).filter(|&own| own != lowest && own != NONE_LEFT));
        if lowest < NONE_LEFT { Ok(Context(lowest)) } else { Err(exhausted()) }
    }
}
