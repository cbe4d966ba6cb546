//! The binomial tree, cut so that every subtree is a run of seats, and nodes are divided last.

use std::ops::Range;

use super::party::Party;
use crate::schedule::{Builder, Side, Span};

/// One member's place in the tree.
pub(super) struct Tree {
    parent: Option<usize>,
    /// The seats of its subtree.
    pub(super) seats: Range<usize>,
    /// Each child's rank and subtree, the farthest first.
    children: Vec<(usize, Range<usize>)>,
}

impl Tree {
    /// This rank's place under the party's `head`.
    pub(super) fn new(party: &Party, root: usize) -> Self {
        Self::at(party, root, party.me)
    }

    pub(super) fn at(party: &Party, root: usize, seat: usize) -> Self {
        let (mut top, mut seats) = (party.head(root), 0..party.size());
        let mut tree = Self { parent: None, seats: seats.clone(), children: Vec::new() };
        while seats.len() > 1 {
            let (first, last) = (party.node_of(seats.start), party.node_of(seats.end - 1));
            let cut = match last - first {
                0 => seats.start + (1 << (seats.len() - 1).ilog2()),
                more => party.bounds[first + (1 << more.ilog2())],
            };
            let (low, high) = (seats.start..cut, cut..seats.end);
            let (kept, given) = if top < cut { (low, high) } else { (high, low) };
            if given.contains(&seat) {
                (tree.parent, tree.seats) = (Some(party.ranks[top]), given.clone());
                (top, seats) = (given.start, given);
            } else {
                if top == seat {
                    tree.children.push((party.ranks[given.start], given));
                }
                seats = kept;
            }
        }
        tree
    }

    /// Passes data from the root to the leaves. `data` says what a subtree gets.
    pub(super) fn spread(&self, plan: &mut Builder<'_>, data: impl Fn(Range<usize>) -> Span) {
        if let Some(parent) = self.parent {
            plan.fetch(parent, data(self.seats.clone()));
        }
        self.children.iter().for_each(|(child, seats)| plan.send(*child, data(seats.clone())));
        plan.wait();
    }

    /// Passes data from the leaves to the root. `data` says what a subtree gives.
    pub(super) fn collect(&self, plan: &mut Builder<'_>, data: impl Fn(Range<usize>) -> Span) {
        self.children.iter().rev().for_each(|(child, seats)| plan.receive(*child, data(seats.clone())));
        plan.wait();
        if let Some(parent) = self.parent {
            plan.send(parent, data(self.seats.clone()));
            plan.wait();
        }
    }

    /// Combines the inputs in the order of the seats, into the root's `work`. The others may overwrite theirs.
    pub(super) fn reduce(&self, plan: &mut Builder<'_>, me: usize, input: Span, work: Span) {
        let mut partial = input;
        for (child, seats) in self.children.iter().rev() {
            plan.absorb(*child, Side::of(seats.start, me), partial, work);
            partial = work;
        }
        match self.parent {
            Some(parent) => plan.send(parent, partial),
            None => plan.copy(partial, work),
        }
        plan.wait();
    }
}
