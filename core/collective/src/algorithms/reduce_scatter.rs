//! Reduce-scatter. The input's blocks are by rank, and follow one another.

use super::party::Party;
use super::{LONG_REDUCTION, allreduce};
use crate::params::{Params, ReduceScatter};
use crate::schedule::{Builder, Side, Span};

pub(super) fn build(plan: &mut Builder<'_>, params: &Params, party: &Party, blocks: &[Span], output: Span) {
    let (me, total) = (party.rank(), blocks.iter().map(|block| block.len).sum());
    let whole = match params.coll_reduce_scatter {
        ReduceScatter::Auto => blocks.len() > 2 && total < LONG_REDUCTION.max(blocks.len() * 256),
        forced => forced == ReduceScatter::RecursiveDoubling,
    };
    if whole {
        let all = plan.scratch(total);
        allreduce::build(plan, params, party, Span { offset: 0, len: total, ..blocks[me] }, all);
        plan.copy(Span { offset: all.offset + blocks[me].offset, len: output.len, ..all }, output);
    } else {
        pairwise(plan, me, blocks, output);
    }
}

/// Operands arrive from ever lower ranks, and then from the highest down. Each of the two runs grows to the left.
fn pairwise(plan: &mut Builder<'_>, me: usize, blocks: &[Span], output: Span) {
    let size = blocks.len();
    // In place, the output covers blocks that are still to be sent.
    let result = if blocks[me].area == output.area { plan.scratch(output.len) } else { output };
    let apart = !plan.operands.commutative && me + 1 < size;
    let higher = apart.then(|| plan.scratch(output.len));
    let mut partial = blocks[me];
    for distance in 1..size {
        let (to, from) = ((me + distance) % size, (me + size - distance) % size);
        plan.send(to, blocks[to]);
        match higher.filter(|_| from > me) {
            Some(higher) if from == size - 1 => plan.fetch(from, higher),
            Some(higher) => plan.absorb(from, Side::Left, higher, higher),
            None => plan.absorb(from, Side::Left, std::mem::replace(&mut partial, result), result),
        }
    }
    if let Some(higher) = higher {
        plan.combine(higher, partial, higher);
    }
    plan.copy(higher.unwrap_or(partial), output);
}
