//! MPI's groups, which are only lists of ranks of the world.

use std::collections::{HashMap, HashSet};
use std::rc::Rc;

use crate::abi::*;
use crate::environment::job;
use crate::error::Result;
use crate::export::Arg;
use crate::table::Table;

static GROUPS: Table<Vec<usize>> = Table::new(MPI_GROUP_EMPTY + 1, "a group", MPI_ERR_GROUP);

impl Arg<MPI_Group> {
    pub(crate) fn group(self) -> Result<Rc<Vec<usize>>> {
        if self.raw() == MPI_GROUP_EMPTY { Ok(Rc::default()) } else { GROUPS.get(self) }
    }

    /// The members' ranks among `others`, who must include them all.
    pub(crate) fn ranks_among(self, others: &[usize]) -> Result<Vec<usize>> {
        let ranks = positions(others);
        let stranger =
            |member| self.error(MPI_ERR_GROUP, format_args!("holds rank {member} of the world, an outsider"));
        self.group()?.iter().map(|member| ranks.get(member).copied().ok_or_else(|| stranger(member))).collect()
    }
}

pub(crate) fn create(members: Vec<usize>) -> MPI_Group {
    if members.is_empty() { MPI_GROUP_EMPTY } else { GROUPS.insert(members) }
}

fn positions(members: &[usize]) -> HashMap<usize, usize> {
    members.iter().copied().zip(0..).collect()
}

/// Those of `members` that are in `others`, or those that are not.
fn filter(members: &[usize], others: &[usize], inside: bool) -> Vec<usize> {
    let others: HashSet<_> = others.iter().collect();
    members.iter().filter(|member| others.contains(member) == inside).copied().collect()
}

pub(crate) fn compare(first: &[usize], second: &[usize]) -> int {
    if first == second {
        MPI_IDENT
    } else if first.len() == second.len() && filter(first, second, false).is_empty() {
        MPI_SIMILAR
    } else {
        MPI_UNEQUAL
    }
}

/// The members at `ranks`, which must differ.
fn choose(members: &[usize], ranks: impl Iterator<Item = Arg<int>>) -> Result<Vec<usize>> {
    let mut unused: Vec<_> = members.iter().copied().map(Some).collect();
    let twice = |rank: Arg<int>| rank.error(MPI_ERR_RANK, format_args!("names rank {} twice", rank.raw()));
    ranks.map(|rank| unused[rank.below(members.len(), MPI_ERR_RANK)?].take().ok_or_else(|| twice(rank))).collect()
}

fn listed(group: Arg<MPI_Group>, n: Arg<int>, ranks: Arg<*const int>) -> Result<Vec<usize>> {
    choose(&group.group()?, ranks.each(n.natural(MPI_ERR_ARG)?, Ok)?.into_iter())
}

fn ranged(group: Arg<MPI_Group>, n: Arg<int>, ranges: Arg<*mut [int; 3]>) -> Result<Vec<usize>> {
    let triples = ranges.slice(n.natural(MPI_ERR_ARG)?)?;
    let astray = |&[first, last, stride]: &[int; 3]| stride == 0 || (first != last && (first < last) != (stride > 0));
    if triples.iter().any(astray) {
        return Err(ranges.error(MPI_ERR_ARG, "holds a stride that does not lead from its first rank to its last"));
    }
    let ranks = triples.iter().flat_map(|triple| {
        let [first, last, stride] = triple.map(i64::from);
        (0..=(last - first) / stride).map(move |step| ranges.holding((first + step * stride) as int))
    });
    choose(&group.group()?, ranks)
}

functions! {
    fn MPI_Group_size(group: MPI_Group, size: *mut int) {
        size.set_size(group.group()?.len())
    }

    fn MPI_Group_rank(group: MPI_Group, rank: *mut int) {
        let me = job()?.rank();
        rank.set(group.group()?.iter().position(|&member| member == me).map_or(MPI_UNDEFINED, |rank| rank as int))
    }

    fn MPI_Group_translate_ranks(group1: MPI_Group, n: int, ranks1: *const int, group2: MPI_Group, ranks2: *mut int) {
        let (from, to) = (group1.group()?, positions(&group2.group()?));
        ranks2.fill(ranks1.each(n.natural(MPI_ERR_ARG)?, |rank| match rank.raw() {
            MPI_PROC_NULL => Ok(MPI_PROC_NULL),
            _ => Ok(to.get(&from[rank.below(from.len(), MPI_ERR_RANK)?]).map_or(MPI_UNDEFINED, |&rank| rank as int)),
        })?)
    }

    fn MPI_Group_compare(group1: MPI_Group, group2: MPI_Group, result: *mut int) {
        result.set(compare(&group1.group()?, &group2.group()?))
    }

    fn MPI_Group_union(group1: MPI_Group, group2: MPI_Group, newgroup: *mut MPI_Group) {
        let first = group1.group()?;
        newgroup.set(create([first.to_vec(), filter(&group2.group()?, &first, false)].concat()))
    }

    fn MPI_Group_intersection(group1: MPI_Group, group2: MPI_Group, newgroup: *mut MPI_Group) {
        newgroup.set(create(filter(&group1.group()?, &group2.group()?, true)))
    }

    fn MPI_Group_difference(group1: MPI_Group, group2: MPI_Group, newgroup: *mut MPI_Group) {
        newgroup.set(create(filter(&group1.group()?, &group2.group()?, false)))
    }

    fn MPI_Group_incl(group: MPI_Group, n: int, ranks: *const int, newgroup: *mut MPI_Group) {
        newgroup.set(create(listed(group, n, ranks)?))
    }

    fn MPI_Group_excl(group: MPI_Group, n: int, ranks: *const int, newgroup: *mut MPI_Group) {
        newgroup.set(create(filter(&group.group()?, &listed(group, n, ranks)?, false)))
    }

    fn MPI_Group_range_incl(group: MPI_Group, n: int, ranges: *mut [int; 3], newgroup: *mut MPI_Group) {
        newgroup.set(create(ranged(group, n, ranges)?))
    }

    fn MPI_Group_range_excl(group: MPI_Group, n: int, ranges: *mut [int; 3], newgroup: *mut MPI_Group) {
        newgroup.set(create(filter(&group.group()?, &ranged(group, n, ranges)?, false)))
    }

    fn MPI_Group_free(group: *mut MPI_Group) {
        match group.get()?.raw() {
            MPI_GROUP_EMPTY => group.set(MPI_GROUP_NULL),
            _ => GROUPS.free(group, MPI_GROUP_NULL).map(drop),
        }
    }
}
