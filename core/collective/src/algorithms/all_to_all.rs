//! All-to-all. Blocks are by rank.

use super::party::Party;
use super::{distances, shared};
use crate::params::{AllToAll, Params};
use crate::schedule::{Builder, Span};

/// Up to this length of a block, forwarding it several times costs less than a message of its own.
const SHORT_BLOCK: usize = 256;
/// How many exchanges are under way at once.
const WINDOW: usize = 16;
/// With more members, each one's place on a board is too short.
const MOST_ON_BOARDS: usize = 64;
/// The scratch memory of an exchange in place.
const PIECE: usize = 2 << 20;

pub(super) fn build(
    plan: &mut Builder<'_>,
    params: &Params,
    party: &Party,
    inputs: &[Span],
    outputs: &[Span],
    even: bool,
) {
    let me = party.rank();
    // Each block has one reader, so boards save no copy. They save turns on the CPUs, and calls to the kernel.
    let is_auto = params.coll_all_to_all == AllToAll::Auto && party.is_crowded && party.size() <= MOST_ON_BOARDS;
    if even && shared::suits(plan, party, inputs[me].len, [params.coll_all_to_all == AllToAll::Shared, is_auto]) {
        return shared::all_to_all(plan, party, inputs, outputs);
    }
    let forward = match params.coll_all_to_all {
        AllToAll::Auto => inputs.len() > WINDOW && inputs[me].len <= SHORT_BLOCK,
        forced => forced == AllToAll::Bruck,
    };
    if even && forward {
        bruck(plan, me, inputs, outputs);
    } else if inputs[me].area == outputs[me].area {
        swap(plan, me, outputs, even);
    } else {
        pairwise(plan, me, inputs, outputs, even);
    }
}

/// In each round, the members whose ranks add up to its number exchange. Members that work in place and members that
/// do not must share this order.
fn partners(me: usize, size: usize) -> impl Iterator<Item = usize> {
    (0..size).map(move |round| (round + size - me) % size)
}

/// Empty blocks among unequal ones cost no message, so that a sparse exchange connects only neighbours.
fn pairwise(plan: &mut Builder<'_>, me: usize, inputs: &[Span], outputs: &[Span], even: bool) {
    let size = inputs.len();
    for (round, peer) in partners(me, size).enumerate() {
        if peer != me && (even || inputs[peer].len != 0) {
            pieces(inputs[peer]).for_each(|piece| plan.send(peer, piece));
        }
        if peer != me && (even || outputs[peer].len != 0) {
            pieces(outputs[peer]).for_each(|piece| plan.receive(peer, piece));
        }
        if (round + 1) % WINDOW == 0 {
            plan.wait();
        }
    }
    plan.copy(inputs[me], outputs[me]);
}

/// A long block travels in pieces. The last is shorter and may be empty, so that blocks of different lengths never agree.
fn pieces(block: Span) -> impl Iterator<Item = Span> {
    (0..=block.len).step_by(PIECE).map(move |start| block.part(start..block.len.min(start + PIECE)))
}

/// In place: one exchange at a time, which takes room for only one piece.
fn swap(plan: &mut Builder<'_>, me: usize, blocks: &[Span], even: bool) {
    for peer in partners(me, blocks.len()).filter(|&peer| peer != me && (even || blocks[peer].len != 0)) {
        for piece in pieces(blocks[peer]) {
            plan.scope(|plan| {
                let incoming = plan.scratch(piece.len);
                plan.send(peer, piece);
                plan.fetch(peer, incoming);
                plan.copy(incoming, piece);
            });
        }
    }
}

/// A block that must travel `k` ranks on makes one hop for each bit of `k`.
fn bruck(plan: &mut Builder<'_>, me: usize, inputs: &[Span], outputs: &[Span]) {
    let (size, block) = (inputs.len(), inputs[me].len);
    let slot = |span: Span, index: usize| span.part(index * block..(index + 1) * block);
    let stage = plan.scratch(size * block);
    (0..size).for_each(|way| plan.copy(inputs[(me + way) % size], slot(stage, way)));
    for distance in distances(size) {
        let hopping = || (0..size).filter(|way| way & distance != 0).enumerate();
        plan.scope(|plan| {
            let [outgoing, incoming] = [(); 2].map(|()| plan.scratch(hopping().count() * block));
            hopping().for_each(|(index, way)| plan.copy(slot(stage, way), slot(outgoing, index)));
            plan.send((me + distance) % size, outgoing);
            plan.fetch((me + size - distance) % size, incoming);
            hopping().for_each(|(index, way)| plan.copy(slot(incoming, index), slot(stage, way)));
        });
    }
    (0..size).for_each(|way| plan.copy(slot(stage, way), outputs[(me + size - way) % size]));
}
