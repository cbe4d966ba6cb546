//! Making groups from groups.
//!
//! A new group's contexts are above any that one of its members has had, so none is ever reused.

use std::hash::BuildHasher;
use std::rc::Rc;

use nemra_channel::Context;
use nemra_netmod::Rank;
use rustc_hash::{FxBuildHasher, FxHashSet};

use crate::group::{FORMING, Roster};
use crate::{Error, ErrorKind, Group, Max, Min, Result};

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
        self.found_with(self.roster.ranks.clone())
    }

    /// A group for each colour, ordered by `key` and then by rank. A member that gives no colour gets no group.
    pub fn split(&self, colour: Option<u32>, key: i64) -> Result<Option<Self>> {
        let (mine, mut all) = (colour.map_or(-1, i64::from), vec![[0i64; 2]; self.size()]);
        self.allgather((&[[mine, key]], &mut all))?;
        let mut alike: Vec<_> = (0..self.size()).filter(|&rank| colour.is_some() && all[rank][0] == mine).collect();
        alike.sort_by_key(|&rank| all[rank][1]);
        self.found(alike.into_iter().map(|rank| self.roster.ranks[rank]).collect())
    }

    /// A group for each node, in the order of this one.
    pub fn split_by_node(&self) -> Result<Self> {
        let (nodes, ranks) = (self.job.endpoint().nodes()?, &self.roster.ranks);
        let home = nodes[ranks[self.rank()].index()];
        self.found_with(ranks.iter().copied().filter(|rank| nodes[rank.index()] == home).collect())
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
        Self { job: self.job, roster: Rc::new(roster) }.found_with(members.clone()).map_err(|error| {
            let endpoint = self.job.endpoint();
            members.iter().find_map(|&member| endpoint.channel.failure(member).cloned()).map_or(error, Error)
        })
    }

    fn found_with(&self, members: Rc<[Rank]>) -> Result<Self> {
        Ok(self.found(members)?.expect("this rank is a member"))
    }

    /// Agrees on contexts with all of this group, and opens them if this rank is among `members`.
    fn found(&self, members: Rc<[Rank]>) -> Result<Option<Self>> {
        let mut next = [self.job.endpoint().next_context.0];
        let roster = self.allreduce(&mut next, Max).and_then(|()| {
            let exhausted = || Error::new(ErrorKind::Exhausted, "a member has made two billion groups; reuse groups");
            self.job.endpoint().next_context = Context(next[0].checked_add(2).ok_or_else(exhausted)?);
            let roster = Roster::new(self.job, Context(next[0]), members);
            Ok(roster.inspect(|roster| roster.open(&mut self.job.endpoint().channel)))
        });
        // Nobody may use the group before all have opened it: a rank that failed could not drop its messages.
        let mut opened = [u8::from(roster.is_ok())];
        let confirmed = self.allreduce(&mut opened, Min).and_then(|()| match opened {
            [0] => Err(Error::new(ErrorKind::PeerFailed, "another member could not make the group")),
            _ => Ok(()),
        });
        let roster = roster?;
        if let (Some(roster), Err(cause)) = (&roster, &confirmed) {
            roster.close(&mut self.job.endpoint().channel, &cause.0);
        }
        confirmed.map(|()| roster.map(|roster| Self { job: self.job, roster: Rc::new(roster) }))
    }
}
