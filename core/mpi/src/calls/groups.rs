//! MPI's groups, which are only lists of ranks of the world.

use std::collections::{HashMap, HashSet};

use crate::argument::{Arg, In, InOut, Int, Out, Peer};
use crate::constants::Comparison::{self, MPI_IDENT, MPI_SIMILAR, MPI_UNEQUAL};
use crate::constants::ErrorClass::{MPI_ERR_ARG, MPI_ERR_RANK};
use crate::error::Result;
use crate::handle::{GroupHandle, Handle};
use crate::library::Library;

/// Those of `members` that are in `others`, or those that are not.
fn filter(members: &[usize], others: &[usize], inside: bool) -> Vec<usize> {
    let others: HashSet<_> = others.iter().collect();
    members.iter().filter(|member| others.contains(member) == inside).copied().collect()
}

pub(super) fn compare(first: &[usize], second: &[usize]) -> Comparison {
    if first == second {
        MPI_IDENT
    } else if first.len() == second.len() && filter(first, second, false).is_empty() {
        MPI_SIMILAR
    } else {
        MPI_UNEQUAL
    }
}

/// The members at `ranks`, which must differ.
fn choose(members: &[usize], ranks: impl Iterator<Item = Int>) -> Result<Vec<usize>> {
    let mut unused: Vec<_> = members.iter().copied().map(Some).collect();
    let twice = |rank: Int| rank.error(MPI_ERR_RANK, format_args!("names rank {} twice", rank.value()));
    ranks.map(|rank| unused[rank.below(members.len(), MPI_ERR_RANK)?].take().ok_or_else(|| twice(rank))).collect()
}

fn listed(members: &[usize], n: Int, ranks: In<isize>) -> Result<Vec<usize>> {
    choose(members, ranks.each(n.natural(MPI_ERR_ARG)?, Ok)?.into_iter())
}

fn ranged(members: &[usize], n: Int, ranges: In<[isize; 3]>) -> Result<Vec<usize>> {
    let triples = ranges.each(n.natural(MPI_ERR_ARG)?, Ok)?;
    let is_astray =
        |[first, last, stride]: [isize; 3]| stride == 0 || (first != last && (first < last) != (stride > 0));
    if triples.iter().any(|triple| is_astray(triple.value())) {
        return Err(ranges.error(MPI_ERR_ARG, "holds a stride that does not lead from its first rank to its last"));
    }
    let ranks = triples.into_iter().flat_map(|triple| {
        let [first, last, stride] = triple.value();
        (0..=(last - first) / stride).map(move |step| triple.holding(first + step * stride))
    });
    choose(members, ranks)
}

impl Library {
    pub fn group_size(&self, group: Arg<GroupHandle>, size: Out<usize>) -> Result<()> {
        size.set(self.group(group)?.len())
    }

    pub fn group_rank(&self, group: Arg<GroupHandle>, rank: Out<Option<usize>>) -> Result<()> {
        let me = self.job()?.rank();
        rank.set(self.group(group)?.iter().position(|&member| member == me))
    }

    pub fn group_translate_ranks(
        &self,
        group1: Arg<GroupHandle>,
        n: Int,
        ranks1: In<Peer>,
        group2: Arg<GroupHandle>,
        ranks2: Out<Option<Peer>>,
    ) -> Result<()> {
        let from = self.group(group1)?;
        let to: HashMap<_, _> = self.group(group2)?.iter().copied().zip(0..).collect();
        let translate = |rank: Arg<Peer>| match rank.rank(from.len())? {
            None => Ok(Some(Peer::Nobody)),
            Some(rank) => Ok(to.get(&from[rank]).copied().map(Peer::Rank)),
        };
        ranks2.fill(ranks1.each(n.natural(MPI_ERR_ARG)?, translate)?)
    }

    pub fn group_compare(
        &self,
        group1: Arg<GroupHandle>,
        group2: Arg<GroupHandle>,
        result: Out<Comparison>,
    ) -> Result<()> {
        result.set(compare(&self.group(group1)?, &self.group(group2)?))
    }

    pub fn group_union(
        &self,
        group1: Arg<GroupHandle>,
        group2: Arg<GroupHandle>,
        newgroup: Out<GroupHandle>,
    ) -> Result<()> {
        self.derive_group(group1, newgroup, |first| Ok([first, &filter(&self.group(group2)?, first, false)].concat()))
    }

    pub fn group_intersection(
        &self,
        group1: Arg<GroupHandle>,
        group2: Arg<GroupHandle>,
        newgroup: Out<GroupHandle>,
    ) -> Result<()> {
        self.derive_group(group1, newgroup, |first| Ok(filter(first, &self.group(group2)?, true)))
    }

    pub fn group_difference(
        &self,
        group1: Arg<GroupHandle>,
        group2: Arg<GroupHandle>,
        newgroup: Out<GroupHandle>,
    ) -> Result<()> {
        self.derive_group(group1, newgroup, |first| Ok(filter(first, &self.group(group2)?, false)))
    }

    pub fn group_incl(
        &self,
        group: Arg<GroupHandle>,
        n: Int,
        ranks: In<isize>,
        newgroup: Out<GroupHandle>,
    ) -> Result<()> {
        self.derive_group(group, newgroup, |members| listed(members, n, ranks))
    }

    pub fn group_excl(
        &self,
        group: Arg<GroupHandle>,
        n: Int,
        ranks: In<isize>,
        newgroup: Out<GroupHandle>,
    ) -> Result<()> {
        self.derive_group(group, newgroup, |members| Ok(filter(members, &listed(members, n, ranks)?, false)))
    }

    pub fn group_range_incl(
        &self,
        group: Arg<GroupHandle>,
        n: Int,
        ranges: In<[isize; 3]>,
        newgroup: Out<GroupHandle>,
    ) -> Result<()> {
        self.derive_group(group, newgroup, |members| ranged(members, n, ranges))
    }

    pub fn group_range_excl(
        &self,
        group: Arg<GroupHandle>,
        n: Int,
        ranges: In<[isize; 3]>,
        newgroup: Out<GroupHandle>,
    ) -> Result<()> {
        self.derive_group(group, newgroup, |members| Ok(filter(members, &ranged(members, n, ranges)?, false)))
    }

    pub fn group_free(&self, group: InOut<GroupHandle>) -> Result<()> {
        match group.get()?.value() {
            Handle::Predefined(_) => group.set(Handle::Null),
            _ => self.groups.free(group).map(drop),
        }
    }

    fn derive_group(
        &self,
        group: Arg<GroupHandle>,
        newgroup: Out<GroupHandle>,
        choose: impl FnOnce(&[usize]) -> Result<Vec<usize>>,
    ) -> Result<()> {
        let group = self.group(group)?;
        let members = choose(&group)?;
        newgroup.set_with(|| Ok(self.add_group(members, &group.session)))
    }
}
