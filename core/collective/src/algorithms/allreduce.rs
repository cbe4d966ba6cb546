//! Allreduce: a reduction within each node, an allreduce among their leaders, and a broadcast within each node.

use super::party::Party;
use super::tree::Tree;
use super::{LONG_REDUCTION, allgather, broadcast, halving, reduce, shared, slabs};
use crate::params::{Allreduce, Params};
use crate::schedule::{Builder, Side, Span};

pub(super) fn build(plan: &mut Builder<'_>, params: &Params, party: &Party, input: Span, output: Span) {
    if shared::suits(plan, party, input.len, [Allreduce::Shared, Allreduce::Auto].map(|it| it == params.coll_allreduce))
    {
        return shared::reduce(plan, party, input, Some(output));
    }
    let (nodes, commutative) = (party.nodes(), plan.operands.commutative);
    let algorithm = match params.coll_allreduce {
        Allreduce::Auto if input.len < LONG_REDUCTION => Allreduce::RecursiveDoubling,
        // Halving first moves the surplus members' whole input, which a ring avoids.
        Allreduce::Auto if commutative && !nodes.is_power_of_two() && input.len / nodes >= LONG_REDUCTION => {
            Allreduce::Ring
        }
        Allreduce::Auto if party.is_remote && !halving_pays(input.len, nodes) => Allreduce::RecursiveDoubling,
        Allreduce::Ring if !commutative => Allreduce::Halving,
        forced => forced,
    };
    let (among_leaders, pieces): (fn(&mut Builder<'_>, &Party, Span, Span), _) = match algorithm {
        Allreduce::RecursiveDoubling => (halving::recursive_doubling, 1),
        Allreduce::Auto | Allreduce::Halving | Allreduce::Shared => (halving::allreduce, 2),
        Allreduce::Ring => (ring, nodes),
        Allreduce::Binomial => (binomial, 1),
    };
    let (local, leaders) = (party.local(), party.leaders(0));
    for slab in slabs(plan, input.len, pieces) {
        let (input, output) = (input.part(slab.clone()), output.part(slab));
        let partial = reduce::within_node(plan, params, &local, 0, input, output);
        if let Some(leaders) = &leaders {
            among_leaders(plan, leaders, partial, output);
        }
        broadcast::flat(plan, params, &local, 0, output);
    }
}

/// Whether halving saves `LONG_REDUCTION` bytes for each round that it adds to doubling. Among few members it saves
/// little but combining, which costs about an eighth as much as sending.
fn halving_pays(len: usize, members: usize) -> bool {
    let rounds = members.ilog2() as usize;
    let (doubled, halved) = (rounds * len, len - (len >> rounds));
    doubled.saturating_sub(2 * halved) + (doubled - halved) / 8 >= rounds * LONG_REDUCTION
}

fn binomial(plan: &mut Builder<'_>, party: &Party, input: Span, output: Span) {
    let tree = Tree::new(party, 0);
    tree.reduce(plan, party.me, input, output);
    tree.spread(plan, |_| output);
}

/// Each share goes round once to be combined, beginning after its owner, and once more to be copied.
fn ring(plan: &mut Builder<'_>, party: &Party, input: Span, output: Span) {
    let (size, element) = (party.size(), plan.operands.size);
    let share = |span: Span, seat: usize| span.share(seat % size..seat % size + 1, size, element);
    let mut partial = share(input, party.me + size - 1);
    for seat in (party.me..party.me + size - 1).rev() {
        plan.send(party.after(1), partial);
        partial = share(output, seat);
        plan.absorb(party.before(1), Side::Left, share(input, seat), partial);
    }
    allgather::ring(plan, party, partial, |seat| share(output, seat));
}
