//! Making groups from groups.

use std::hash::BuildHasher;
use std::rc::Rc;

use nemra_base::Rank;
use nemra_channel::Context;
use nemra_collective::{Collective, Layout, Reducer};
use nemra_reduce::{Op, Scalar};
use rustc_hash::{FxBuildHasher, FxHashSet};

use crate::call::{OpenCall, Purpose};
use crate::group::{FORMING, Roster};
use crate::{Error, ErrorKind, Group, Result};

// How a try has gone at one member. The greatest counts.
const OPENED: u32 = 0;
const TAKEN: u32 = 1;
const FAILED: u32 = 2;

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
        let call = OpenCall::begin(self, Purpose::Split)?;
        let (mine, mut all) = (colour.map_or(-1, i64::from), vec![[0i64; 2]; self.size()]);
        all[self.rank()] = [mine, key];
        let each = size_of::<[i64; 2]>();
        let gather = Collective::allgather(None, each, all.as_mut_ptr().cast(), Layout::Even(each));
        // SAFETY: `all` has a block for each member, and outlives the call.
        unsafe { call.run(0, &gather) }?;
        let mut alike: Vec<_> = (0..self.size()).filter(|&rank| colour.is_some() && all[rank][0] == mine).collect();
        alike.sort_by_key(|&rank| all[rank][1]);
        self.found(call, alike.into_iter().map(|rank| self.roster.ranks[rank]).collect(), None)
    }

    /// A group for each node, in the order of this one.
    pub fn split_by_node(&self) -> Result<Self> {
        let (nodes, ranks) = (self.job.endpoint().nodes()?, &self.roster.ranks);
        let home = nodes[self.job.endpoint().channel.rank().index()];
        self.found_with(
            Purpose::SplitByNode,
            ranks.iter().copied().filter(|rank| nodes[rank.index()] == home).collect(),
        )
    }

    /// The group of `ranks`, in that order. Only they call it, all with the same list.
    ///
    /// It needs no other member, so the survivors of a failure can use it to go on.
    pub fn subgroup(&self, ranks: &[usize]) -> Result<Self> {
        self.form(ranks, None, None)
    }

    /// With a `tag`, it meets only calls on this group with that tag. It ends if the context `parent` is revoked.
    pub(crate) fn form(&self, ranks: &[usize], tag: Option<u32>, parent: Option<Context>) -> Result<Self> {
        let members = ranks.iter().map(|&rank| self.member(rank)).collect::<Result<Rc<[_]>>>()?;
        let mut seen = FxHashSet::default();
        if let Some(twice) = ranks.iter().find(|&&rank| !seen.insert(rank)) {
            return Err(Error::invalid(format!("rank {twice} is listed twice for the subgroup")));
        }
        let Some(roster) = Roster::new(self.job, FORMING, members.clone()) else {
            return Err(Error::invalid(format!("rank {} is not in its subgroup; only members may call", self.rank())));
        };
        // All subgroups form on one context, which no failure closes. The tags keep different lists apart.
        roster.enrol(
            &mut self.job.endpoint(),
            FxBuildHasher.hash_one((&members, tag.map(|tag| (self.roster.context.0, tag)))) as u32,
        )?;
        let forming = Self { job: self.job, roster: Rc::new(roster) };
        let found = forming.found(OpenCall::begin(&forming, Purpose::Subgroup)?, members.clone(), parent);
        found.map(|group| group.expect("this rank is a member")).map_err(|error| {
            let channel = &self.job.endpoint().channel;
            let death = || members.iter().find_map(|&member| channel.failure(member));
            parent.and_then(|parent| channel.context_failure(parent)).or_else(death).cloned().map_or(error, Error)
        })
    }

    pub(crate) fn found_with(&self, purpose: Purpose, members: Rc<[Rank]>) -> Result<Self> {
        Ok(self.found(OpenCall::begin(self, purpose)?, members, None)?.expect("this rank is a member"))
    }

    /// Agrees on contexts with all of this group, in rounds 1 and 2, and opens them if this rank is among `members`.
    fn found(&self, mut call: OpenCall<'job>, members: Rc<[Rank]>, parent: Option<Context>) -> Result<Option<Self>> {
        let mut gap = 0;
        loop {
            let proposal = self.job.endpoint().contexts.propose(gap);
            let highest = greatest(&call, 1, proposal, parent);
            let context = self.job.endpoint().contexts.take(highest);
            let roster =
                context.clone().ok().flatten().and_then(|context| Roster::new(self.job, context, members.clone()));
            roster.iter().for_each(|roster| roster.open(&mut self.job.endpoint().channel));
            // Nobody may use the group before all have opened it: a rank that failed could not drop its messages.
            let own = context.as_ref().map_or(FAILED, |it| if it.is_some() { OPENED } else { TAKEN });
            let worst = greatest(&call, 2, own, parent);
            context?;
            let cause = match worst {
                Ok(OPENED) => {
                    return Ok(roster.map(|it| Self { job: self.job, roster: it.publish(&mut self.job.endpoint()) }));
                }
                Ok(TAKEN) => {
                    // So that the two calls do not meet again. The highest of many random gaps would be no random one.
                    gap = if self.rank() == 0 { u32::from(nemra_base::nonce()[0] % 16) } else { 0 };
                    call = OpenCall::begin(self, Purpose::Retry)?;
                    continue;
                }
                Ok(_) => Error::new(ErrorKind::PeerFailed, "another member could not make the group"),
                Err(cause) => cause,
            };
            roster.iter().for_each(|roster| roster.close(&mut self.job.endpoint().channel, &cause.0));
            return Err(cause);
        }
    }
}

fn greatest(call: &OpenCall<'_>, round: u8, mut value: u32, parent: Option<Context>) -> Result<u32> {
    let max = Reducer::builtin(Op::Max, Scalar::U32).expect("integers have a maximum");
    let reduce = Collective::allreduce(None, (&raw mut value).cast(), size_of_val(&value), max);
    // SAFETY: `value` outlives the call.
    unsafe { call.run_while_open(round, &reduce, parent) }.map(|()| value)
}
