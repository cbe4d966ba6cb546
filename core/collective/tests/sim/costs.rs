//! Rounds and bytes, with the algorithms that are chosen by default.

use nemra_collective::{Collective, Placement};
use nemra_netmod_sim::Config;
use nemra_reduce::Scalar;

use crate::world::{World, address};
use crate::{sum, total};

#[test]
fn barrier_and_short_allreduce_on_1024_ranks_take_logarithmic_rounds() {
    // With 16 ranks on a node: four rounds in, six between the nodes, and four out.
    for (per_node, rounds) in [(1, 10), (16, 14)] {
        let nodes: Vec<_> = (0..1024).map(|rank| rank / per_node).collect();
        let mut world = World::new(Config::CALM, &nodes, &[], 0);
        let mut values = vec![[1]; 1024];
        let mut both = || [world.run(|_| Collective::barrier()), world.run(|rank| total(&mut values[rank]))];
        // The first time, ranks connect.
        both();
        assert_eq!(both(), [rounds; 2]);
        assert_eq!(values, vec![[1024 * 1024]; 1024]);
    }
}

#[test]
fn long_collectives_send_each_byte_about_twice_at_most() {
    const LEN: usize = 1 << 20;
    for size in [2, 8, 12] {
        let mut world = World::flat(Config::CALM, size, &[]);
        let mut values = vec![vec![1u64; LEN / 8]; size];
        let mut most_sent = |describe: &dyn Fn(&mut [u64]) -> Collective<'static>| {
            let before = world.counter("bytes_sent");
            world.run(|rank| describe(&mut values[rank]));
            world.counter("bytes_sent").iter().zip(before).map(|(after, before)| after - before).max().unwrap()
        };
        let bound = 2 * LEN * (size - 1) / size + LEN / 100;
        assert!((bound - LEN / 50..bound).contains(&most_sent(&total)), "allreduce on {size}");
        assert!(most_sent(&|data| Collective::reduce(1, None, address(data), LEN, sum(Scalar::U64))) < bound);
        assert!(most_sent(&|data| Collective::broadcast(1, address(data), LEN)) < bound, "broadcast on {size}");
        assert!(values.iter().flatten().all(|&value| value == (size * size) as u64));
    }
}

#[test]
fn the_fewer_the_nodes_the_later_an_allreduce_adds_rounds_to_save_bytes() {
    for (size, first_halved) in [(2, 256), (4, 49), (32, 23)] {
        for kib in [16, first_halved - 1, first_halved] {
            let [chosen, doubling, halving] = ["auto", "recursive_doubling", "halving"].map(|algorithm| {
                let mut world = World::flat(Config::CALM, size, &[("coll_allreduce", algorithm)]);
                let mut values = vec![vec![1u64; kib * 128]; size];
                let rounds = world.run(|rank| total(&mut values[rank]));
                assert!(values.iter().flatten().all(|&value| value == size as u64));
                (rounds, world.counter("bytes_sent"))
            });
            assert_ne!(doubling, halving);
            assert_eq!(chosen, if kib < first_halved { doubling } else { halving }, "{kib} KiB on {size}");
        }
    }
}

#[test]
fn only_the_first_rank_of_each_node_talks_to_other_nodes() {
    let nodes: Vec<_> = (0..12).map(|rank| rank % 3).collect();
    let (mut world, mut values) = (World::new(Config::CALM, &nodes, &[], 0), [[1]; 12]);
    world.run(|rank| total(&mut values[rank]));
    for (rank, peer) in (3..12).flat_map(|rank| (0..12).map(move |peer| (rank, peer))) {
        let route = world.at(rank).channel.route(nemra_base::Rank(11 - peer as u32)).unwrap();
        assert!(route.is_none() || nodes[rank] == nodes[peer], "{rank} talked to {peer}");
    }
}

#[test]
fn on_a_crowded_node_short_collectives_take_two_hops_and_give_the_same_bits() {
    for size in 3..=17 {
        let sums = |mut world: World| {
            let row =
                |rank: usize| (0..20).map(move |index| [1e16, 1.0, -1e16, 3.0f64][(rank * rank + index) % 4].to_bits());
            let inputs: Vec<Vec<u64>> = (0..size).map(|rank| row(rank).collect()).collect();
            let (mut outputs, sum) = (inputs.clone(), sum(Scalar::F64));
            // The first run makes the connections.
            world.run(|_| Collective::barrier());
            let input = |rank: usize| rank.is_multiple_of(3).then(|| inputs[rank].as_ptr().cast());
            let hops = world.run(|rank| Collective::allreduce(input(rank), address(&mut outputs[rank]), 160, sum));
            (outputs, hops.max(world.run(|_| Collective::barrier())))
        };
        let (usual, _) = sums(World::flat(Config::CALM, size, &[]));
        assert_eq!(sums(World::together(Config::CALM, size, Placement::Crowded)), (usual, 2), "{size} ranks");
    }
}

#[test]
fn the_short_pieces_of_ranks_that_share_memory_give_the_same_sums() {
    for (size, count) in (2..=8).flat_map(|size| [2049, 4097, 30_001, 70_000].map(|count| (size, count))) {
        let inputs = Vec::from_iter((0..size).map(|rank| Vec::from_iter((0..count).map(|index| index << (4 * rank)))));
        let (mut outputs, mut world): (Vec<Vec<u64>>, _) =
            (inputs.clone(), World::together(Config::CALM, size, Placement::Shared));
        let input = |rank: usize| rank.is_multiple_of(3).then(|| inputs[rank].as_ptr().cast());
        world.run(|rank| {
            Collective::allreduce(input(rank), address(&mut outputs[rank]), 8 * count as usize, sum(Scalar::U64))
        });
        let factor: u64 = (0..size).map(|rank| 1 << (4 * rank)).sum();
        assert!(
            outputs.iter().all(|sums| sums.iter().copied().eq((0..count).map(|index| index * factor))),
            "{size} ranks, {count}"
        );
    }
}
