//! Collectives along the edges of a graph.

use nemra_collective::{Collective, Layout, Neighbours};
use nemra_netmod_sim::Config;

use crate::world::{World, address};

#[test]
fn each_edge_of_a_random_graph_carries_its_own_block() {
    for seed in 0..100 {
        let mut random = fastrand::Rng::with_seed(seed);
        let (size, count) = (random.usize(1..8), [1, 3000][random.usize(..2)]);
        let (mut world, even) = (World::flat(Config::stormy(seed), size, &[]), Layout::Even(8 * count));
        // A second graph on the same team must not get the first one's schedule.
        for _ in 0..2 {
            // With loops, and with several edges between two members.
            let edges = Vec::from_iter((0..random.usize(..25)).map(|_| [random.usize(..size), random.usize(..size)]));
            let at = |end: usize, rank| edges.iter().zip(1u64..).filter(move |(edge, _)| edge[end] == rank);
            let far_ends = |end, rank| at(end, rank).map(|(edge, _)| Some(edge[1 - end])).collect();
            let blocks = |end, rank| Vec::from_iter(at(end, rank).flat_map(|(_, number)| vec![number; count]));
            let graphs = Vec::from_iter((0..size).map(|rank| Neighbours::new(far_ends(1, rank), far_ends(0, rank))));
            let mut inputs = Vec::from_iter((0..size).map(|rank| blocks(0, rank)));
            let mut outputs = Vec::from_iter((0..size).map(|rank| vec![0u64; blocks(1, rank).len()]));
            world.run(|rank| {
                let (input, output) = (address(&mut inputs[rank]), address(&mut outputs[rank]));
                Collective::neighbour_all_to_all(&graphs[rank], input, even, output, even)
            });
            assert!((0..size).all(|rank| outputs[rank] == blocks(1, rank)), "seed {seed}");
        }
    }
}

#[test]
fn on_a_short_ring_what_is_sent_one_way_arrives_from_the_other() {
    for size in 1..5 {
        let around = |rank| [(rank + size - 1) % size, (rank + 1) % size];
        let rings = Vec::from_iter((0..size).map(|rank| Neighbours::on_grid(&[around(rank).map(Some), [None; 2]])));
        let mut inputs = Vec::from_iter((0..size).map(|rank| [10 * rank, 10 * rank + 1, 0, 0]));
        let (mut outputs, even) = (vec![[99; 4]; size], Layout::Even(size_of::<usize>()));
        World::flat(Config::stormy(1), size, &[]).run(|rank| {
            let (input, output) = (address(&mut inputs[rank]), address(&mut outputs[rank]));
            Collective::neighbour_all_to_all(&rings[rank], input, even, output, even)
        });
        for (rank, output) in outputs.into_iter().enumerate() {
            assert_eq!(output, [10 * around(rank)[0] + 1, 10 * around(rank)[1], 99, 99], "{rank} of {size}");
        }
    }
}
