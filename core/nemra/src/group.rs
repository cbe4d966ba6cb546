//! Groups of ranks, and the translation between a group's ranks and the job's.

use std::cell::OnceCell;
use std::fmt;
use std::rc::Rc;

use nemra_channel::{Context, Traffic};
use nemra_netmod::Rank;
use rustc_hash::FxHashMap;

use crate::endpoint::Endpoint;
use crate::job::Inner;
use crate::{Error, ErrorKind, Result};

const WORLD: Context = Context(0);

/// Some of a job's ranks, numbered from 0. Messages of different groups never mix.
///
/// A clone is another handle to the same group.
#[derive(Clone)]
pub struct Group<'job> {
    pub(crate) job: &'job Inner,
    pub(crate) roster: Rc<Roster>,
}

/// A group's members.
pub(crate) struct Roster {
    /// Carries users' messages.
    pub(crate) context: Context,
    /// This process's rank in the group.
    pub(crate) rank: usize,
    /// Each member's rank in the job.
    pub(crate) ranks: Rc<[Rank]>,
    /// Whether that is also its rank in the group.
    pub(crate) same_as_job: bool,
    positions: OnceCell<FxHashMap<Rank, usize>>,
}

impl Roster {
    pub(crate) fn world(endpoint: &mut Endpoint) -> Rc<Self> {
        let channel = &mut endpoint.channel;
        let ranks: Rc<[Rank]> = (0..channel.size()).map(Rank).collect();
        channel.open_context(WORLD, ranks.clone(), Traffic::Messages);
        Rc::new(Self {
            context: WORLD,
            rank: channel.rank().index(),
            ranks,
            same_as_job: true,
            positions: OnceCell::new(),
        })
    }

    /// A rank of the job, as a rank of the group.
    pub(crate) fn position(&self, rank: Rank) -> Option<usize> {
        if self.same_as_job {
            return (rank.index() < self.ranks.len()).then_some(rank.index());
        }
        self.positions.get_or_init(|| self.ranks.iter().copied().zip(0..).collect()).get(&rank).copied()
    }
}

impl Group<'_> {
    /// This process's rank in the group.
    #[inline]
    pub fn rank(&self) -> usize {
        self.roster.rank
    }

    /// The number of members.
    #[inline]
    pub fn size(&self) -> usize {
        self.roster.ranks.len()
    }

    /// A member's rank in the job.
    #[inline(always)]
    pub(crate) fn member(&self, rank: usize) -> Result<Rank> {
        self.roster.ranks.get(rank).copied().ok_or_else(|| no_such_rank(rank, self.size()))
    }
}

impl fmt::Debug for Group<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Group").field("rank", &self.rank()).field("size", &self.size()).finish_non_exhaustive()
    }
}

#[cold]
pub(crate) fn no_such_rank(rank: usize, size: usize) -> Error {
    Error::new(ErrorKind::InvalidRank, format!("there is no rank {rank}: the group has ranks 0 to {}", size - 1))
}

/// Says what a context is, for the report of a hang.
pub(crate) fn describe_context(context: Context) -> String {
    if context == WORLD { "in the world".to_owned() } else { format!("in group {}", context.0) }
}
