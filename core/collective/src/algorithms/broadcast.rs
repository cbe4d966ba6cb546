//! Broadcast.

use super::party::Party;
use super::shared;
use super::tree::Tree;
use crate::params::{Broadcast, Params};
use crate::schedule::{Builder, Span};

/// From this share for each rank on, the ring's many rounds cost less than the tree's repeated bytes.
const LONG_SHARE: usize = 32 << 10;
/// On a crowded node, the most that the root sends in all.
const MOST_SENT_DIRECTLY: usize = 64 << 10;

pub(super) fn build(plan: &mut Builder<'_>, params: &Params, party: &Party, root: usize, data: Span) {
    if let Some(leaders) = party.leaders(root) {
        flat(plan, params, &leaders, root, data);
    }
    flat(plan, params, &party.local(), root, data);
}

/// From the party's `head`.
pub(super) fn flat(plan: &mut Builder<'_>, params: &Params, party: &Party, root: usize, data: Span) {
    match params.coll_broadcast {
        _ if shared::suits(
            plan,
            party,
            data.len / 2,
            [Broadcast::Shared, Broadcast::Auto].map(|it| it == params.coll_broadcast),
        ) =>
        {
            shared::broadcast(plan, party, root, data)
        }
        // As in `star`, no member then waits for another to get a turn on a CPU.
        Broadcast::Auto if party.is_crowded && data.len * party.size() <= MOST_SENT_DIRECTLY => {
            if party.me == party.head(root) {
                (1..party.size()).for_each(|distance| plan.send(party.after(distance), data));
            } else {
                plan.receive(party.ranks[party.head(root)], data);
            }
            plan.wait();
        }
        Broadcast::Auto if party.size() > 4 && data.len / party.size() >= LONG_SHARE => {
            scatter_allgather(plan, party, root, data);
        }
        Broadcast::ScatterAllgather => scatter_allgather(plan, party, root, data),
        Broadcast::Auto | Broadcast::Binomial | Broadcast::Shared => Tree::new(party, root).spread(plan, |_| data),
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
