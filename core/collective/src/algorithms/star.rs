//! Short collectives through the first member, for a node on which ranks take turns on the CPUs.
//!
//! There, a round costs every member a turn, which dwarfs its messages. With a star each needs one turn in all.

use super::distances;
use crate::collective::{Kind, Shape};
use crate::params::{Allreduce, Barrier, Params};
use crate::schedule::{Builder, Span};
use crate::team::{Placement, Team};

/// The most that the first member takes in. Beyond it, the copying is better shared.
const MOST_COLLECTED: usize = 64 << 10;

/// Whether a collective should go through a star.
pub(super) fn suits(team: &Team, shape: Shape, params: &Params) -> bool {
    let is_chosen_here = match shape.kind {
        Kind::Barrier => params.coll_barrier == Barrier::Auto,
        Kind::Allreduce => params.coll_allreduce == Allreduce::Auto,
        _ => false,
    };
    is_chosen_here
        && team.placement == Placement::Crowded
        && team.members.len() > 2
        && shape.len <= MOST_COLLECTED / team.members.len()
}

/// An allreduce, or with empty spans a barrier. It combines in the order of recursive doubling, for the same bits.
pub(super) fn build(plan: &mut Builder<'_>, me: usize, size: usize, input: Span, output: Span) {
    if me != 0 {
        plan.send(0, input);
        if input == output {
            plan.wait();
        }
        return plan.fetch(0, output);
    }
    plan.copy(input, output);
    let operands: Vec<_> = (0..size).map(|rank| if rank == 0 { output } else { plan.scratch(input.len) }).collect();
    (1..size).for_each(|rank| plan.receive(rank, operands[rank]));
    plan.wait();
    let (paired, single) = operands.split_at(2 * (size - (1 << size.ilog2())));
    paired.chunks(2).for_each(|pair| plan.combine(pair[0], pair[0], pair[1]));
    let corners: Vec<_> = paired.iter().step_by(2).chain(single).copied().collect();
    for distance in distances(corners.len()) {
        corners.chunks(2 * distance).for_each(|run| plan.combine(run[0], run[0], run[distance]));
    }
    (1..size).for_each(|rank| plan.send(rank, output));
}
