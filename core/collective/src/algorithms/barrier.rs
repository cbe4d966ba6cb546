//! Barrier.

use super::distances;
use super::party::Party;
use super::tree::Tree;
use crate::params::{Barrier, Params};
use crate::schedule::{Builder, Span};

pub(super) fn build(plan: &mut Builder<'_>, params: &Params, party: &Party) {
    let (tree, leaders) = match params.coll_barrier {
        Barrier::Binomial => (Tree::new(party, 0), None),
        Barrier::Auto | Barrier::Dissemination => (Tree::new(&party.local(), 0), party.leaders(0)),
    };
    tree.collect(plan, |_| Span::EMPTY);
    if let Some(leaders) = leaders {
        for distance in distances(leaders.size()) {
            plan.send(leaders.after(distance), Span::EMPTY);
            plan.fetch(leaders.before(distance), Span::EMPTY);
        }
    }
    tree.spread(plan, |_| Span::EMPTY);
}
