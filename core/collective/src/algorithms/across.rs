//! Collectives between two sides of a group. Trees stay within a side, and start or end at its first member.

use std::ops::Range;

use nemra_base::Result;

use super::party::Party;
use super::{Buffers, broadcast, reduce, slabs};
use crate::collective::{Kind, Shape};
use crate::params::Params;
use crate::schedule::{Builder, Schedule, Span};
use crate::team::Team;

/// How many exchanges of an all-to-all are under way at once.
const WINDOW: usize = 16;

struct Sides<'a> {
    params: &'a Params,
    me: usize,
    own: Range<usize>,
    other: Range<usize>,
    party: Party,
}

pub(super) fn build(mut builder: Builder<'_>, team: &Team, params: &Params, buffers: Buffers<'_>) -> Result<Schedule> {
    let Buffers { check, input, output, .. } = buffers;
    let (Shape { kind, in_place, root, len, operands, .. }, cut) = (check.0, check.0.cut as usize);
    let (size, me, plan) = (team.members.len(), team.me, &mut builder);
    check.require(cut < size, || format!("is cut at rank {cut} of {size}, which leaves one side empty"))?;
    check.require(!in_place || kind == Kind::Broadcast, || "cannot be in place between two sides".to_owned())?;
    let (own, other) = if me < cut { (0..cut, cut..size) } else { (cut..size, 0..cut) };
    let party = Party::among(team, own.clone(), params.coll_hierarchy, operands.commutative);
    let party = if kind == Kind::Allgather { party.without_boards() } else { party };
    let sides = Sides { params, me, own: own.clone(), other: other.clone(), party };
    let is_rooted = matches!(kind, Kind::Broadcast | Kind::Reduce | Kind::Gather | Kind::Scatter);
    let mut shared_len = None;
    match kind {
        _ if is_rooted && me != root && own.contains(&root) => {}
        Kind::Broadcast => {
            shared_len = Some(len);
            if me == root { plan.send(other.start, output) } else { sides.spread(plan, root, output) }
        }
        Kind::Reduce => {
            shared_len = Some(len);
            for slab in slabs(plan, len, 2) {
                match me == root {
                    true => plan.fetch(other.start, output.part(slab)),
                    false => plan.scope(|plan| sides.contribute(plan, input.part(slab), root)),
                }
            }
        }
        Kind::Allreduce => {
            shared_len = Some(len);
            for slab in slabs(plan, len, 2) {
                plan.scope(|plan| {
                    sides.contribute(plan, input.part(slab.clone()), other.start);
                    sides.spread(plan, other.start, output.part(slab));
                });
            }
        }
        Kind::ReduceScatter => {
            let blocks = buffers.inputs(own.len())?;
            check.consecutive(&blocks)?;
            let total = *shared_len.insert(blocks.iter().map(|block| block.len).sum());
            sides.reduce_scatter(plan, Span { len: total, ..input }, &blocks, output);
        }
        Kind::Gather if me == root => {
            other.clone().zip(buffers.outputs(other.len())?).for_each(|it| plan.receive(it.0, it.1))
        }
        Kind::Gather => plan.send(root, input),
        Kind::Scatter if me == root => {
            other.clone().zip(buffers.inputs(other.len())?).for_each(|it| plan.send(it.0, it.1))
        }
        Kind::Scatter => plan.receive(root, output),
        Kind::Allgather => {
            sides.allgather(plan, input, &buffers.outputs(other.len())?, buffers.received.even().is_some())
        }
        Kind::AllToAll => sides.all_to_all(plan, &buffers.inputs(other.len())?, &buffers.outputs(other.len())?),
        _ => check.require(false, || "cannot run between two sides".to_owned())?,
    }
    Ok(builder.finish(kind, root, Vec::from_iter(shared_len)))
}

impl Sides<'_> {
    fn is_first(&self) -> bool {
        self.me == self.own.start
    }

    /// Gives this side what `from` sends to its first member.
    fn spread(&self, plan: &mut Builder<'_>, from: usize, data: Span) {
        if self.is_first() {
            plan.fetch(from, data);
        }
        broadcast::build(plan, self.params, &self.party, self.own.start, data);
    }

    /// Combines this side's inputs, and begins to send the result from scratch memory.
    fn contribute(&self, plan: &mut Builder<'_>, input: Span, to: usize) {
        let result = if self.is_first() { plan.scratch(input.len) } else { Span::EMPTY };
        reduce::build(plan, self.params, &self.party, self.own.start, input, result);
        if self.is_first() {
            plan.send(to, result);
        }
    }

    /// Neither side knows how the other divides the result, so its first member does that.
    fn reduce_scatter(&self, plan: &mut Builder<'_>, input: Span, blocks: &[Span], output: Span) {
        let mine = Span { len: blocks[self.me - self.own.start].len, ..output };
        self.contribute(plan, input, self.other.start);
        if !self.is_first() {
            return plan.receive(self.own.start, mine);
        }
        let result = plan.scratch(input.len);
        plan.fetch(self.other.start, result);
        for (member, block) in self.own.clone().zip(blocks) {
            let share = result.part(block.offset as usize..block.offset as usize + block.len);
            if member == self.me { plan.copy(share, mine) } else { plan.send(member, share) }
        }
    }

    fn allgather(&self, plan: &mut Builder<'_>, input: Span, blocks: &[Span], is_even: bool) {
        plan.send(self.other.start, input);
        if self.is_first() {
            self.other.clone().zip(blocks).for_each(|(from, &block)| plan.receive(from, block));
        }
        plan.wait();
        let whole = [Span { len: blocks[0].len * blocks.len(), ..blocks[0] }];
        for &data in if is_even { &whole } else { blocks } {
            broadcast::build(plan, self.params, &self.party, self.own.start, data);
        }
    }

    /// In each round, the members whose places in their sides add up to its number exchange.
    fn all_to_all(&self, plan: &mut Builder<'_>, inputs: &[Span], outputs: &[Span]) {
        let rounds = self.own.len().max(self.other.len());
        for round in 0..rounds {
            let place = (round + rounds - (self.me - self.own.start)) % rounds;
            if place < self.other.len() {
                plan.send(self.other.start + place, inputs[place]);
                plan.receive(self.other.start + place, outputs[place]);
            }
            if (round + 1) % WINDOW == 0 {
                plan.wait();
            }
        }
    }
}
