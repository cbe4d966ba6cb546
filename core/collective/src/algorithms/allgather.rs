//! Allgather, with equal counts or not.

use std::ops::Range;

use super::party::Party;
use super::tree::Tree;
use super::{MOST_STAGED, distances, shared};
use crate::params::{Allgather, Params};
use crate::schedule::{Builder, Span};

/// From this mean length of a block on, the ring's many rounds cost less than the copies of Bruck's algorithm.
const LONG_BLOCK: usize = 8 << 10;

/// `blocks` is by rank.
pub(super) fn build(plan: &mut Builder<'_>, params: &Params, party: &Party, mine: Span, blocks: &[Span]) {
    let total: usize = blocks.iter().map(|block| block.len).sum();
    match params.coll_allgather {
        _ if shared::suits(
            plan,
            party,
            total,
            [Allgather::Shared, Allgather::Auto].map(|it| it == params.coll_allgather),
        ) =>
        {
            shared::allgather(plan, party, mine, blocks)
        }
        Allgather::Auto if party.size() > 3 && total / party.size() < LONG_BLOCK && total <= MOST_STAGED => {
            bruck(plan, party, mine, blocks)
        }
        Allgather::Bruck => bruck(plan, party, mine, blocks),
        Allgather::Auto | Allgather::Ring | Allgather::Shared => {
            ring(plan, party, mine, |seat| blocks[party.ranks[seat]])
        }
    }
}

/// Passes every seat's `block` round. With a node's members side by side, a block enters each node once.
pub(super) fn ring(plan: &mut Builder<'_>, party: &Party, mine: Span, block: impl Fn(usize) -> Span) {
    let mut outgoing = mine;
    for seat in (party.me + 1..party.me + party.size()).rev() {
        plan.send(party.after(1), outgoing);
        outgoing = block(seat % party.size());
        plan.fetch(party.before(1), outgoing);
    }
    plan.copy(mine, block(party.me));
}

/// Gathers within nodes, doubles what each leader holds in every round, and broadcasts within nodes.
fn bruck(plan: &mut Builder<'_>, party: &Party, mine: Span, blocks: &[Span]) {
    let (size, nodes, home) = (party.size(), party.nodes(), party.node_of(party.me));
    // The stage holds the blocks in a circle of seats that begins with this node's, so every message is one run.
    let first = party.bounds[home];
    let circle = || (first..first + size).map(|seat| blocks[party.ranks[seat % size]]);
    let mut cuts = vec![0];
    circle().for_each(|block| cuts.push(cuts[cuts.len() - 1] + block.len));
    let stage = plan.scratch(cuts[size]);
    let of_seats = |seats: Range<usize>| stage.part(cuts[seats.start]..cuts[seats.end]);
    let bound = |node: usize| party.bounds[(home + node) % nodes] + (home + node) / nodes * size - first;
    let of_nodes = |run: Range<usize>| of_seats(bound(run.start)..bound(run.end));

    let local = party.local();
    let tree = Tree::new(&local, 0);
    plan.copy(mine, of_seats(local.me..local.me + 1));
    tree.collect(plan, of_seats);
    if let Some(leaders) = party.leaders(0) {
        for distance in distances(nodes) {
            let count = distance.min(nodes - distance);
            plan.send(leaders.before(distance), of_nodes(0..count));
            plan.fetch(leaders.after(distance), of_nodes(distance..distance + count));
        }
    }
    tree.spread(plan, |_| stage);
    circle().enumerate().for_each(|(index, block)| plan.copy(of_seats(index..index + 1), block));
}
