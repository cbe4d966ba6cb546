//! Groups of ranks, and the translation between a group's ranks and the job's.

use std::cell::OnceCell;
use std::fmt;
use std::rc::{Rc, Weak};

use nemra_base::Rank;
use nemra_channel::{Context, Traffic};
use nemra_collective::{Team, TeamId};
use rustc_hash::FxHashMap;

use crate::endpoint::{Channel, Endpoint};
use crate::job::Inner;
use crate::{Error, ErrorKind, Result};

// A group has an even context for its users' messages, and the next for its collectives.
const WORLD: Context = Context(0);
/// Where the members of a subgroup meet. It is never opened.
pub(crate) const FORMING: Context = Context(2);
pub(crate) const FIRST_FREE: Context = Context(4);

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
    same_as_job: bool,
    positions: OnceCell<FxHashMap<Rank, usize>>,
    /// Made for the first collective, since finding out the nodes takes look-ups.
    team: OnceCell<TeamId>,
    /// Empty for the world, which is never freed.
    job: Weak<Inner>,
}

impl Roster {
    pub(crate) fn world(endpoint: &mut Endpoint) -> Rc<Self> {
        let channel = &mut endpoint.channel;
        let world = Self::of(Weak::new(), WORLD, channel.rank().index(), (0..channel.size()).map(Rank).collect());
        world.open(channel);
        Rc::new(world)
    }

    /// The roster of `ranks`, if this process is one of them.
    pub(crate) fn new(job: &Inner, context: Context, ranks: Rc<[Rank]>) -> Option<Self> {
        let me = job.endpoint().channel.rank();
        Some(Self::of(job.this.clone(), context, ranks.iter().position(|&rank| rank == me)?, ranks))
    }

    fn of(job: Weak<Inner>, context: Context, rank: usize, ranks: Rc<[Rank]>) -> Self {
        let same_as_job = ranks.iter().enumerate().all(|(position, rank)| position == rank.index());
        Self { context, rank, ranks, same_as_job, positions: OnceCell::new(), team: OnceCell::new(), job }
    }

    #[inline(always)]
    pub(crate) fn is_world(&self) -> bool {
        self.context == WORLD
    }

    fn collective_context(&self) -> Context {
        Context(self.context.0 + 1)
    }

    pub(crate) fn open(&self, channel: &mut Channel) {
        channel.open_context(self.context, self.ranks.clone(), Traffic::Messages);
        channel.open_context(self.collective_context(), self.ranks.clone(), Traffic::Collectives);
    }

    /// Makes the channel drop whatever other members send in the group.
    pub(crate) fn close(&self, channel: &mut Channel, cause: &nemra_base::Error) {
        channel.close_context(self.context, cause.clone());
        channel.close_context(self.collective_context(), cause.clone());
    }

    #[inline(always)]
    pub(crate) fn team(&self, endpoint: &mut Endpoint) -> Result<TeamId> {
        self.team.get().map_or_else(|| self.enrol(endpoint, 0), |team| Ok(*team))
    }

    /// Makes the team, whose collectives take the tags from `first_tag` on.
    #[cold]
    pub(crate) fn enrol(&self, endpoint: &mut Endpoint, first_tag: u32) -> Result<TeamId> {
        let team = Team::new(self.collective_context(), self.ranks.clone(), self.rank, endpoint.nodes()?);
        let team = team.on_node(endpoint.placement);
        Ok(*self.team.get_or_init(|| endpoint.engine.add_team(team.counting_from(first_tag))))
    }

    /// A rank of the job, as a rank of the group.
    pub(crate) fn position(&self, rank: Rank) -> Option<usize> {
        if self.same_as_job {
            return (rank.index() < self.ranks.len()).then_some(rank.index());
        }
        self.positions.get_or_init(|| self.ranks.iter().copied().zip(0..).collect()).get(&rank).copied()
    }
}

impl Drop for Roster {
    fn drop(&mut self) {
        let Some(job) = self.job.upgrade() else { return };
        let (messages, collectives, team) = (self.context, self.collective_context(), self.team.take());
        job.release(move |Endpoint { channel, engine, .. }| {
            channel.forget_context(messages);
            match team {
                Some(team) => engine.remove_team(channel, team),
                None => channel.forget_context(collectives),
            }
        });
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

    /// The rank that this group's member `rank` has in `other`, if it is a member there.
    pub fn translate(&self, rank: usize, other: &Group<'_>) -> Result<Option<usize>> {
        Ok(other.roster.position(self.member(rank)?))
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
    let group = match Context(context.0 & !1) {
        WORLD => "the world".to_owned(),
        FORMING => "a subgroup that is being made".to_owned(),
        Context(context) => format!("group {}", context / 2 - 1),
    };
    if context.0.is_multiple_of(2) { format!("in {group}") } else { format!("in a collective of {group}") }
}
