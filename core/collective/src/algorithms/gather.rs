//! Gather, and scatter, which is its mirror image. Only the root has `blocks`, by rank.

use std::ops::Range;

use super::MOST_STAGED;
use super::party::Party;
use super::tree::Tree;
use crate::params::{Gather, Params};
use crate::schedule::{Builder, Span};

/// From this length of a block on, forwarding it costs more than a message of its own.
const LONG_BLOCK: usize = 2 << 10;

pub(super) fn gather(
    plan: &mut Builder<'_>,
    params: &Params,
    party: &Party,
    root: usize,
    mine: Span,
    blocks: &[Span],
    even: bool,
) {
    if let Some(stage) = Stage::if_worthwhile(plan, params, party, root, mine.len, even) {
        plan.copy(mine, stage.seat(party.me));
        stage.tree.collect(plan, |seats| stage.seats(seats));
        (0..blocks.len()).for_each(|seat| plan.copy(stage.seat(seat), blocks[party.ranks[seat]]));
    } else if party.rank() == root {
        (1..party.size()).map(|distance| party.after(distance)).for_each(|rank| plan.receive(rank, blocks[rank]));
        plan.copy(mine, blocks[root]);
    } else {
        plan.send(root, mine);
    }
}

pub(super) fn scatter(
    plan: &mut Builder<'_>,
    params: &Params,
    party: &Party,
    root: usize,
    mine: Span,
    blocks: &[Span],
    even: bool,
) {
    if let Some(stage) = Stage::if_worthwhile(plan, params, party, root, mine.len, even) {
        (0..blocks.len()).for_each(|seat| plan.copy(blocks[party.ranks[seat]], stage.seat(seat)));
        stage.tree.spread(plan, |seats| stage.seats(seats));
        // The root's input is read-only, also in place.
        plan.copy(blocks.get(root).copied().unwrap_or(stage.seat(party.me)), mine);
    } else if party.rank() == root {
        (1..party.size()).map(|distance| party.after(distance)).for_each(|rank| plan.send(rank, blocks[rank]));
        plan.copy(blocks[root], mine);
    } else {
        plan.receive(root, mine);
    }
}

/// Room for the blocks of this rank's subtree, in the order of their seats.
struct Stage {
    tree: Tree,
    memory: Span,
    block: usize,
}

impl Stage {
    /// Blocks that are not `even` cannot take the tree, since only the root knows their lengths.
    fn if_worthwhile(
        plan: &mut Builder<'_>,
        params: &Params,
        party: &Party,
        root: usize,
        block: usize,
        even: bool,
    ) -> Option<Self> {
        let binomial = match params.coll_gather {
            Gather::Auto => party.size() > 4 && block < LONG_BLOCK && party.size() * block <= MOST_STAGED,
            forced => forced == Gather::Binomial,
        };
        let tree = (even && binomial).then(|| Tree::new(party, root))?;
        Some(Self { memory: plan.scratch(tree.seats.len() * block), tree, block })
    }

    fn seats(&self, seats: Range<usize>) -> Span {
        let offset = |seat: usize| (seat - self.tree.seats.start) * self.block;
        self.memory.part(offset(seats.start)..offset(seats.end))
    }

    fn seat(&self, seat: usize) -> Span {
        self.seats(seat..seat + 1)
    }
}
