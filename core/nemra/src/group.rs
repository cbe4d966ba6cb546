//! Groups of ranks, and the translation between a group's ranks and the job's.

use std::cell::{Cell, OnceCell};
use std::fmt;
use std::rc::{Rc, Weak};

use nemra_base::Rank;
use nemra_channel::{Context, PIECES, Traffic, group_revoked};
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
    /// How many of them a message may name: all, or none once this rank has heard that the group is revoked. So the
    /// check of the rank also checks for a revocation.
    reachable: Cell<usize>,
    /// How many of the members' failures the program has acknowledged.
    pub(crate) acknowledged: Cell<usize>,
    /// Present if `ranks` are the other side of this group, whose context it uses.
    whole: Option<Rc<Roster>>,
    /// Whether each one's rank in the job is also that in the group.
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
        world.publish(endpoint)
    }

    /// The members of `whole` on the other side of `cut` from this process, which keeps its rank within its own side.
    pub(crate) fn other_side(whole: &Rc<Self>, cut: usize) -> Self {
        let (low, high) = whole.ranks.split_at(cut);
        let (rank, ranks) = if whole.rank < cut { (whole.rank, high) } else { (whole.rank - cut, low) };
        let mut side = Self::of(Weak::new(), whole.context, rank, ranks.into());
        side.whole = Some(whole.clone());
        side
    }

    /// Makes it the roster that hears of its context's revocation.
    pub(crate) fn publish(self, endpoint: &mut Endpoint) -> Rc<Self> {
        if endpoint.channel.context_failure(self.context).is_some_and(|cause| cause.kind() == ErrorKind::Revoked) {
            self.on_revoked();
        }
        let roster = Rc::new(self);
        endpoint.rosters.insert(roster.context, Rc::downgrade(&roster));
        roster
    }

    pub(crate) fn on_revoked(&self) {
        self.reachable.set(0);
    }

    pub(crate) fn is_revoked(&self) -> bool {
        self.reachable.get() == 0
    }

    /// The group with both sides, if this is one of them.
    pub(crate) fn whole(&self) -> &Self {
        self.whole.as_deref().unwrap_or(self)
    }

    /// The roster of `ranks`, if this process is one of them.
    pub(crate) fn new(job: &Inner, context: Context, ranks: Rc<[Rank]>) -> Option<Self> {
        let me = job.endpoint().channel.rank();
        Some(Self::of(job.this.clone(), context, ranks.iter().position(|&rank| rank == me)?, ranks))
    }

    fn of(job: Weak<Inner>, context: Context, rank: usize, ranks: Rc<[Rank]>) -> Self {
        let same_as_job = ranks.iter().enumerate().all(|(position, rank)| position == rank.index());
        let (reachable, (acknowledged, whole, positions, team)) = (ranks.len().into(), Default::default());
        Self { context, rank, ranks, reachable, acknowledged, whole, same_as_job, positions, team, job }
    }

    #[inline(always)]
    pub(crate) fn is_world(&self) -> bool {
        self.context == WORLD
    }

    pub(crate) fn collective_context(&self) -> Context {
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

    /// Makes the team, which counts its collectives from `first_call` on.
    #[cold]
    pub(crate) fn enrol(&self, endpoint: &mut Endpoint, first_call: u32) -> Result<TeamId> {
        if self.whole.is_some() {
            return Err(Error::invalid("one side of a group has no collectives; run them across the whole"));
        }
        let team = Team::new(self.collective_context(), self.ranks.clone(), self.rank, endpoint.nodes()?);
        let team = team.on_node(endpoint.placement).with_boards(endpoint.has_boards);
        Ok(*self.team.get_or_init(|| endpoint.engine.add_team(team.counting_from(first_call))))
    }

    #[cold]
    fn out_of_reach(&self, rank: usize) -> Error {
        match self.is_revoked() {
            true => Error(group_revoked()),
            false => no_such_rank(rank, self.ranks.len()),
        }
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
        job.release(move |Endpoint { channel, engine, rosters, .. }| {
            rosters.remove(&messages);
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

    /// Whether a message may name `rank`: it is a member, and the group is not known to be revoked.
    #[inline(always)]
    pub(crate) fn reaches(&self, rank: usize) -> bool {
        rank < self.roster.reachable.get()
    }

    /// Like `member`, for the other end of a message.
    #[inline(always)]
    pub(crate) fn peer(&self, rank: usize) -> Result<Rank> {
        if !self.reaches(rank) {
            return Err(self.roster.out_of_reach(rank));
        }
        // SAFETY: no more are reachable than there are.
        Ok(unsafe { *self.roster.ranks.get_unchecked(rank) })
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
    if context == PIECES {
        return "as a piece of a partitioned message".to_owned();
    }
    let group = match Context(context.0 & !1) {
        WORLD => "the world".to_owned(),
        FORMING => "a subgroup that is being made".to_owned(),
        Context(context) => format!("group {}", context / 2 - 1),
    };
    if context.0.is_multiple_of(2) { format!("in {group}") } else { format!("in a collective of {group}") }
}
