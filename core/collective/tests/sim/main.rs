//! Collectives on simulated ranks.

mod boards;
mod costs;
mod direct;
mod faults;
mod neighbours;
mod partitions;
mod protocol;
mod recovery;
mod reference;
mod sides;
mod world;

use nemra_collective::{Collective, Reducer};
use nemra_reduce::{Op, Scalar};

fn sum(scalar: Scalar) -> Reducer<'static> {
    Reducer::builtin(Op::Sum, scalar).unwrap()
}

/// An allreduce in place.
fn total(values: &mut [u64]) -> Collective<'static> {
    Collective::allreduce(None, world::address(values), size_of_val(values), sum(Scalar::U64))
}
