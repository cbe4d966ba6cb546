//! Reduction to a root.

use super::party::Party;
use super::tree::Tree;
use super::{LONG_REDUCTION, halving, shared, slabs};
use crate::params::{Params, Reduce};
use crate::schedule::{Builder, Span};

pub(super) fn build(plan: &mut Builder<'_>, params: &Params, party: &Party, root: usize, input: Span, output: Span) {
    let (local, leaders) = (party.local(), party.leaders(root));
    if is_shared(plan, params, party, input) {
        return shared::reduce(plan, party, input, (party.rank() == root).then_some(output));
    }
    for slab in slabs(plan, input.len, 2) {
        plan.scope(|plan| {
            let work = if party.rank() == root { output.part(slab.clone()) } else { plan.scratch(slab.len()) };
            let partial = within_node(plan, params, &local, root, input.part(slab), work);
            if let Some(leaders) = &leaders {
                flat(plan, params, leaders, root, partial, work);
            }
        });
    }
}

/// Reduces to the `head` of a node's members, and returns where that one has the result.
pub(super) fn within_node(
    plan: &mut Builder<'_>,
    params: &Params,
    local: &Party,
    root: usize,
    input: Span,
    work: Span,
) -> Span {
    if local.size() == 1 {
        return input;
    }
    flat(plan, params, local, root, input, work);
    work
}

fn is_shared(plan: &Builder<'_>, params: &Params, party: &Party, input: Span) -> bool {
    shared::suits(plan, party, input.len, [Reduce::Shared, Reduce::Auto].map(|it| it == params.coll_reduce))
}

fn flat(plan: &mut Builder<'_>, params: &Params, party: &Party, root: usize, input: Span, work: Span) {
    match params.coll_reduce {
        _ if is_shared(plan, params, party, input) => {
            shared::reduce(plan, party, input, (party.me == party.head(root)).then_some(work));
        }
        Reduce::Auto if party.size() >= 4 && input.len >= 4 * LONG_REDUCTION => {
            halving::reduce(plan, party, root, input, work);
        }
        Reduce::Halving => halving::reduce(plan, party, root, input, work),
        Reduce::Auto | Reduce::Binomial | Reduce::Shared => Tree::new(party, root).reduce(plan, party.me, input, work),
    }
}
