//! Broadcast.

use super::party::Party;
use super::tree::Tree;
use crate::params::{Broadcast, Params};
use crate::schedule::{Builder, Span};

/// From this share for each rank on, the ring's many rounds cost less than the tree's repeated bytes.
const LONG_SHARE: usize = 32 << 10;

pub(super) fn build(plan: &mut Builder<'_>, params: &Params, party: &Party, root: usize, data: Span) {
    if let Some(leaders) = party.leaders(root) {
        flat(plan, params, &leaders, root, data);
    }
    flat(plan, params, &party.local(), root, data);
}

/// From the party's `head`.
pub(super) fn flat(plan: &mut Builder<'_>, params: &Params, party: &Party, root: usize, data: Span) {
    match params.coll_broadcast {
        Broadcast::Auto if party.size() > 4 && data.len / party.size() >= LONG_SHARE => {
            scatter_allgather(plan, party, root, data);
        }
        Broadcast::ScatterAllgather => scatter_allgather(plan, party, root, data),
        Broadcast::Auto | Broadcast::Binomial => Tree::new(party, root).spread(plan, |_| data),
    }
}

/// Scatters shares down the tree and passes them round a ring, leaving out those that the tree has brought.
fn scatter_allgather(plan: &mut Builder<'_>, party: &Party, root: usize, data: Span) {
    let (size, me) = (party.size(), party.me);
    let (tree, next) = (Tree::new(party, root), Tree::at(party, root, (me + 1) % size));
    tree.spread(plan, |seats| data.share(seats, size, 1));
    for round in 0..size - 1 {
        let (outgoing, incoming) = ((me + size - round) % size, (me + size - round - 1) % size);
        if !next.seats.contains(&outgoing) {
            plan.send(party.after(1), data.share(outgoing..outgoing + 1, size, 1));
        }
        if !tree.seats.contains(&incoming) {
            plan.receive(party.before(1), data.share(incoming..incoming + 1, size, 1));
        }
        plan.wait();
    }
}
