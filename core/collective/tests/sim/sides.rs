//! Collectives between the two sides of a group.

use std::ops::Range;

use nemra_base::Rank;
use nemra_collective::{Collective, Layout};
use nemra_netmod_sim::Config;
use nemra_reduce::Scalar;

use crate::sum;
use crate::world::{World, address};

struct Case {
    world: World,
    size: usize,
    cut: usize,
    root: usize,
    /// The elements in a block.
    count: usize,
}

impl Case {
    fn new(seed: u64) -> Self {
        let mut random = fastrand::Rng::with_seed(seed);
        let size = random.usize(2..10);
        let nodes = Vec::from_iter((0..size).map(|_| random.u32(..4)));
        let (cut, root, count) = (random.usize(1..size), random.usize(..size), [1, 7, 1500][random.usize(..3)]);
        Self { world: World::new(Config::stormy(seed), &nodes, &[], 0), size, cut, root, count }
    }

    /// A member's own side, and the other.
    fn sides(&self, rank: usize) -> [Range<usize>; 2] {
        if rank < self.cut { [0..self.cut, self.cut..self.size] } else { [self.cut..self.size, 0..self.cut] }
    }

    /// Block `j` of member `i`'s input is filled with `mark(i, j)`. `expected` gives the values that fill its output.
    fn check(
        &mut self,
        describe: impl Fn(*const u8, *mut u8) -> Collective<'static>,
        expected: impl Fn(&Self, usize) -> Vec<u64>,
    ) {
        let fill = |values: Vec<u64>| Vec::from_iter(values.into_iter().flat_map(|value| vec![value; self.count]));
        let mut inputs = Vec::from_iter((0..self.size).map(|i| fill((0..self.size).map(|j| mark(i, j)).collect())));
        let mut outputs = vec![vec![0; self.size * self.count]; self.size];
        self.world.run(|rank| describe(address(&mut inputs[rank]), address(&mut outputs[rank])).across(self.cut));
        for (rank, output) in outputs.into_iter().enumerate() {
            let mut values = expected(self, rank);
            values.resize(self.size, 0);
            assert!(output == fill(values), "rank {rank} of {}, cut at {}, root {}", self.size, self.cut, self.root);
        }
    }
}

fn mark(member: usize, block: usize) -> u64 {
    (100 * (member + 1) + block) as u64
}

#[test]
fn each_side_gets_what_the_other_gave() {
    for seed in 0..60 {
        let mut case = Case::new(seed);
        let (root, len, add) = (case.root, 8 * case.count, sum(Scalar::U64));
        let even = Layout::Even(len);
        let firsts = |case: &Case, rank| Vec::from_iter(case.sides(rank)[1].clone().map(|from| mark(from, 0)));
        let total = |case: &Case, rank| vec![firsts(case, rank).iter().sum()];
        let at_root = |values: Vec<u64>, rank| if rank == root { values } else { vec![] };
        case.check(|from, to| Collective::allreduce(Some(from), to, len, add), total);
        case.check(
            |from, to| Collective::reduce(root, Some(from), to, len, add),
            |it, rank| at_root(total(it, rank), rank),
        );
        case.check(|from, to| Collective::allgather(Some(from), len, to, even), firsts);
        case.check(
            |from, to| Collective::gather(root, Some(from), len, to, even),
            |it, rank| at_root(firsts(it, rank), rank),
        );
        case.check(
            |from, to| Collective::scatter(root, from, even, Some(to), len),
            |it, rank| {
                Vec::from_iter(it.sides(root)[1].clone().position(|to| to == rank).map(|block| mark(root, block)))
            },
        );
        case.check(
            |from, to| Collective::all_to_all(Some((from, even)), to, even),
            |it, rank| {
                let [own, other] = it.sides(rank);
                other.map(|from| mark(from, rank - own.start)).collect()
            },
        );
        let mut values = Vec::from_iter((0..case.size as u64).map(|rank| [rank]));
        case.world.run(|rank| Collective::broadcast(root, address(&mut values[rank]), 8).across(case.cut));
        let source = |rank| if case.sides(root)[1].contains(&rank) { root } else { rank };
        assert!((0..case.size).all(|rank| values[rank] == [source(rank) as u64]), "seed {seed}");
        (0..100).for_each(|_| case.world.round());
        assert!(case.world.is_tidy(), "seed {seed}");
    }
}

#[test]
fn a_death_leaves_each_survivor_with_the_right_sum_or_its_error() {
    for seed in 0..150 {
        let mut case = Case::new(seed);
        let (inputs, mut outputs) = (vec![1u64; case.count], vec![vec![0u64; case.count]; case.size]);
        let ops = case.world.start(|rank| {
            let (input, output) = (inputs.as_ptr().cast(), address(&mut outputs[rank]));
            Collective::allreduce(Some(input), output, 8 * case.count, sum(Scalar::U64)).across(case.cut)
        });
        (0..seed % 30).for_each(|_| case.world.round());
        case.world.members[case.root] = None;
        for (outcome, rank) in case.world.finish(ops).0.into_iter().zip((0..case.size).filter(|&it| it != case.root)) {
            match outcome {
                Ok(()) => assert_eq!(outputs[rank], vec![case.sides(rank)[1].len() as u64; case.count], "seed {seed}"),
                Err(error) => assert_eq!(error.peer(), Some(Rank((case.size - 1 - case.root) as u32)), "seed {seed}"),
            }
        }
    }
}
