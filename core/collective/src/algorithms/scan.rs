//! Scans by recursive doubling: after each round, a rank's partial result covers twice as many ranks up to its own.

use super::{distances, slabs};
use crate::schedule::{Builder, Side, Span};

pub(super) fn inclusive(plan: &mut Builder<'_>, me: usize, size: usize, input: Span, output: Span) {
    for slab in slabs(plan, input.len, 1) {
        let (mut partial, output) = (input.part(slab.clone()), output.part(slab));
        for distance in distances(size) {
            if me + distance < size {
                plan.send(me + distance, partial);
            }
            if me >= distance {
                plan.absorb(me - distance, Side::Left, std::mem::replace(&mut partial, output), output);
            }
        }
        plan.copy(partial, output);
        plan.wait();
    }
}

/// Shifts the inputs one rank up, and scans those.
pub(super) fn exclusive(plan: &mut Builder<'_>, me: usize, size: usize, input: Span, output: Span) {
    for slab in slabs(plan, input.len, 1) {
        let (input, output) = (input.part(slab.clone()), output.part(slab));
        plan.scope(|plan| {
            if me + 1 < size {
                plan.send(me + 1, input);
            }
            if me == 0 {
                return;
            }
            let shifted = if input == output { plan.scratch(input.len) } else { output };
            plan.fetch(me - 1, shifted);
            plan.copy(shifted, output);
            for distance in distances(size - 1) {
                if me + distance < size {
                    plan.send(me + distance, output);
                }
                if me > distance {
                    plan.absorb(me - distance, Side::Left, output, output);
                }
            }
        });
    }
}
