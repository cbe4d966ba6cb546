//! Reductions over a hypercube. All keep the order of the seats, since near neighbours are combined first.

use super::distances;
use super::party::Party;
use crate::schedule::{Builder, Side, Span};

/// A power of two of a party's members. Each of the others has a neighbour that stands in for it.
struct Cube {
    /// By corner.
    ranks: Vec<usize>,
    me: usize,
    /// The neighbour that this rank stands in for.
    guest: Option<usize>,
    /// Where this rank's operand is.
    partial: Span,
}

impl Cube {
    /// Folds the surplus members into their neighbours, never `root`. A surplus one gets its neighbour's rank.
    fn enter(plan: &mut Builder<'_>, party: &Party, root: usize, input: Span, work: Span) -> Result<Self, usize> {
        let (paired, head) = (2 * (party.size() - (1 << party.size().ilog2())), party.head(root));
        let stays = |seat: usize| seat >= paired || seat == head || (seat.is_multiple_of(2) && seat + 1 != head);
        let neighbour = (party.me < paired).then(|| party.ranks[party.me ^ 1]);
        match neighbour {
            Some(host) if !stays(party.me) => {
                plan.send(host, input);
                plan.wait();
                return Err(host);
            }
            Some(guest) => plan.absorb(guest, Side::of(party.me ^ 1, party.me), input, work),
            None => {}
        }
        Ok(Self {
            ranks: (0..party.size()).filter(|&seat| stays(seat)).map(|seat| party.ranks[seat]).collect(),
            me: (0..party.me).filter(|&seat| stays(seat)).count(),
            guest: neighbour,
            partial: if neighbour.is_some() { work } else { input },
        })
    }

    /// Reduce-scatters into `work`. Returns each round's distance, the half kept and the half given, the last first.
    fn halve(&self, plan: &mut Builder<'_>, work: Span) -> Vec<(usize, Span, Span)> {
        let (mut partial, mut kept, mut rounds) = (self.partial, work, Vec::new());
        let size = plan.operands.size;
        for distance in distances(self.ranks.len()) {
            let (peer, upper) = (self.me ^ distance, usize::from(self.me & distance != 0));
            let half = |span: Span, which: usize| span.share(which..which + 1, 2, size);
            plan.send(self.ranks[peer], half(partial, 1 - upper));
            plan.absorb(self.ranks[peer], Side::of(peer, self.me), half(partial, upper), half(kept, upper));
            rounds.insert(0, (distance, half(kept, upper), half(kept, 1 - upper)));
            kept = half(kept, upper);
            partial = kept;
        }
        plan.copy(partial, kept);
        rounds
    }

    /// An allreduce in which `steps` is the cube's part.
    fn serve(plan: &mut Builder<'_>, party: &Party, input: Span, out: Span, steps: impl Fn(&mut Builder<'_>, &Self)) {
        match Self::enter(plan, party, party.ranks[0], input, out) {
            Ok(cube) => {
                steps(plan, &cube);
                cube.guest.into_iter().for_each(|guest| plan.send(guest, out));
                plan.wait();
            }
            Err(host) => plan.fetch(host, out),
        }
    }
}

/// Allreduce by exchanging everything in each round. Both sides combine in the same order, and get the same bits.
pub(super) fn recursive_doubling(plan: &mut Builder<'_>, party: &Party, input: Span, output: Span) {
    Cube::serve(plan, party, input, output, |plan, cube| {
        let mut partial = cube.partial;
        for peer in distances(cube.ranks.len()).map(|distance| cube.me ^ distance) {
            plan.send(cube.ranks[peer], partial);
            plan.absorb(cube.ranks[peer], Side::of(peer, cube.me), partial, output);
            partial = output;
        }
        plan.copy(partial, output);
    });
}

/// Allreduce as a reduce-scatter by halving, and an allgather by doubling.
pub(super) fn allreduce(plan: &mut Builder<'_>, party: &Party, input: Span, output: Span) {
    Cube::serve(plan, party, input, output, |plan, cube| {
        for (distance, kept, given) in cube.halve(plan, output) {
            plan.send(cube.ranks[cube.me ^ distance], kept);
            plan.fetch(cube.ranks[cube.me ^ distance], given);
        }
    });
}

/// A reduce-scatter by halving, and a gather into the `work` of the party's `head`.
pub(super) fn reduce(plan: &mut Builder<'_>, party: &Party, root: usize, input: Span, work: Span) {
    let Ok(cube) = Cube::enter(plan, party, root, input, work) else { return };
    let top = cube.ranks.iter().position(|&rank| rank == root).unwrap_or(0);
    for (distance, kept, given) in cube.halve(plan, work) {
        if (cube.me ^ top) & distance != 0 {
            plan.send(cube.ranks[cube.me ^ distance], kept);
            return plan.wait();
        }
        plan.fetch(cube.ranks[cube.me ^ distance], given);
    }
}
