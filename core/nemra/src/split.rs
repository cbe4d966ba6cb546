//! Making groups from groups.
//!
//! A new group's contexts are above any that one of its members has had, so none is ever reused.

use std::hash::BuildHasher;
use std::rc::Rc;

use nemra_base::Rank;
use nemra_channel::Context;
use nemra_collective::{Collective, Layout, Reducer, Round};
use nemra_reduce::{Op, Scalar};
use rustc_hash::{FxBuildHasher, FxHashSet};

use crate::group::{FORMING, Roster};
use crate::{Error, ErrorKind, Group, Result, raw};

/// Why a group is made. Members that differ in it get an error.
#[derive(Clone, Copy)]
pub(crate) enum Purpose {
    Duplicate = 1,
    Split,
    SplitByNode,
    Subgroup,
    Segment,
}

impl Purpose {
    /// The first round after those that decide who the members are.
    fn agreement(self) -> Round {
        Round { purpose: self as u8, index: matches!(self, Self::Split).into() }
    }
}

/// # Making groups
///
/// These are blocking collectives. A group is freed with its last handle, and its pending operations go on.
///
/// ```
/// # let job = nemra::init()?;
/// let world = job.world();
/// let half = world.split(Some(world.rank() as u32 % 2), 0)?.expect("every rank gave a colour");
/// assert_eq!(half.translate(half.rank(), &world)?, Some(world.rank()));
/// # Ok::<(), nemra::Error>(())
/// ```
impl<'job> Group<'job> {
    /// A group with the same members, whose traffic never mixes with this one's.
    pub fn duplicate(&self) -> Result<Self> {
        self.found_with(Purpose::Duplicate, self.roster.ranks.clone())
    }

    /// A group for each colour, ordered by `key` and then by rank. A member that gives no colour gets no group.
    pub fn split(&self, colour: Option<u32>, key: i64) -> Result<Option<Self>> {
        let (mine, mut all) = (colour.map_or(-1, i64::from), vec![[0i64; 2]; self.size()]);
        all[self.rank()] = [mine, key];
        let each = size_of::<[i64; 2]>();
        let gather = Collective::allgather(None, each, all.as_mut_ptr().cast(), Layout::Even(each));
        // SAFETY: `all` has a block for each member, and outlives the call.
        unsafe { raw::run_round(self, &gather, Round { purpose: Purpose::Split as u8, index: 0 }) }
            .inspect_err(|_| self.end_call())?;
        let mut alike: Vec<_> = (0..self.size()).filter(|&rank| colour.is_some() && all[rank][0] == mine).collect();
        alike.sort_by_key(|&rank| all[rank][1]);
        self.found(Purpose::Split, alike.into_iter().map(|rank| self.roster.ranks[rank]).collect())
    }

    /// A group for each node, in the order of this one.
    pub fn split_by_node(&self) -> Result<Self> {
        let (nodes, ranks) = (self.job.endpoint().nodes()?, &self.roster.ranks);
        let home = nodes[ranks[self.rank()].index()];
        self.found_with(
            Purpose::SplitByNode,
            ranks.iter().copied().filter(|rank| nodes[rank.index()] == home).collect(),
        )
    }

    /// The group of `ranks`, in that order. Only they call it, all with the same list.
    ///
    /// It needs no other member, so the survivors of a failure can use it to go on.
    pub fn subgroup(&self, ranks: &[usize]) -> Result<Self> {
        let members = ranks.iter().map(|&rank| self.member(rank)).collect::<Result<Rc<[_]>>>()?;
        let mut seen = FxHashSet::default();
        if let Some(twice) = ranks.iter().find(|&&rank| !seen.insert(rank)) {
            return Err(Error::invalid(format!("rank {twice} is listed twice for the subgroup")));
        }
        let Some(roster) = Roster::new(self.job, FORMING, members.clone()) else {
            return Err(Error::invalid(format!("rank {} is not in its subgroup; only members may call", self.rank())));
        };
        // All subgroups form on one context, which no failure closes. The tags keep different lists apart.
        roster.enrol(&mut self.job.endpoint(), FxBuildHasher.hash_one(&members) as u32)?;
        Self { job: self.job, roster: Rc::new(roster) }.found_with(Purpose::Subgroup, members.clone()).map_err(
            |error| {
                let endpoint = self.job.endpoint();
                members.iter().find_map(|&member| endpoint.channel.failure(member).cloned()).map_or(error, Error)
            },
        )
    }

    pub(crate) fn found_with(&self, purpose: Purpose, members: Rc<[Rank]>) -> Result<Self> {
        Ok(self.found(purpose, members)?.expect("this rank is a member"))
    }

    /// Agrees on contexts with all of this group, and opens them if this rank is among `members`.
    fn found(&self, purpose: Purpose, members: Rc<[Rank]>) -> Result<Option<Self>> {
        let (round, own) = (purpose.agreement(), self.job.endpoint().next_context.0);
        let roster = self.greatest(round, own).and_then(|next| {
            let exhausted = || Error::new(ErrorKind::Exhausted, "a member has made two billion groups; reuse groups");
            self.job.endpoint().next_context = Context(next.checked_add(2).ok_or_else(exhausted)?);
            let roster = Roster::new(self.job, Context(next), members);
            Ok(roster.inspect(|roster| roster.open(&mut self.job.endpoint().channel)))
        });
        // Nobody may use the group before all have opened it: a rank that failed could not drop its messages.
        let failed = self.greatest(Round { index: round.index + 1, ..round }, roster.is_err().into());
        self.end_call();
        let confirmed = failed.and_then(|failed| match failed {
            0 => Ok(()),
            _ => Err(Error::new(ErrorKind::PeerFailed, "another member could not make the group")),
        });
        let roster = roster?;
        if let (Some(roster), Err(cause)) = (&roster, &confirmed) {
            roster.close(&mut self.job.endpoint().channel, &cause.0);
        }
        confirmed.map(|()| roster.map(|roster| Self { job: self.job, roster: Rc::new(roster) }))
    }

    fn end_call(&self) {
        let mut endpoint = self.job.endpoint();
        // Without a team, no round has started.
        if let Ok(team) = self.roster.team(&mut endpoint) {
            endpoint.engine.end_call(team);
        }
    }

    fn greatest(&self, round: Round, mut value: u32) -> Result<u32> {
        let max = Reducer::builtin(Op::Max, Scalar::U32).expect("integers have a maximum");
        let reduce = Collective::allreduce(None, (&raw mut value).cast(), size_of_val(&value), max);
        // SAFETY: `value` outlives the call.
        unsafe { raw::run_round(self, &reduce, round) }.map(|()| value)
    }
}
