//! Collectives through boards: their costs on a large node, and their failures. `reference` checks their results.

use nemra_base::Rank;
use nemra_collective::{Collective, Layout, Placement};
use nemra_netmod::Limits;
use nemra_netmod_sim::Config;
use nemra_reduce::Scalar;

use crate::world::{World, address};
use crate::{sum, total};

const LONG: usize = 40_000;

fn stormy(seed: u64, size: usize) -> World {
    let config = Config { limits: Limits { frame: 256, eager: 400 }, ..Config::stormy(seed) };
    World::together(config, size, [Placement::Shared, Placement::Crowded][seed as usize % 2])
}

#[test]
fn on_128_ranks_no_data_goes_through_messages_and_each_piece_takes_one_barrier() {
    const LEN: usize = 1 << 20;
    let (mut world, mut values) = (World::together(Config::CALM, 128, Placement::Shared), vec![vec![1; LEN / 8]; 128]);
    let barrier = [(); 2].map(|()| world.run(|_| Collective::barrier()))[1];
    let mut costs = |describe: &dyn Fn(&mut [u64]) -> Collective<'static>| {
        world.run(|rank| describe(&mut values[rank]));
        let before = world.counter("bytes_sent");
        let rounds = world.run(|rank| describe(&mut values[rank]));
        let sent = world.counter("bytes_sent").iter().zip(before).map(|(after, before)| after - before).max();
        assert!(sent < Some(LEN / 200), "a rank sent {sent:?} bytes");
        rounds / barrier
    };
    // A MiB is four pieces. One more barrier ends the collective, and a reduction has another before its results.
    assert_eq!(costs(&total), 6);
    assert_eq!(costs(&|data| Collective::broadcast(5, address(data), LEN)), 5);
    assert_eq!(costs(&|data| Collective::allgather(None, LEN / 128, address(data), Layout::Even(LEN / 128))), 2);
    assert!(values.iter().flatten().all(|&value| value == 128 * 128));
}

#[test]
fn sums_have_the_bits_of_adding_in_the_order_of_the_ranks() {
    for (seed, size) in (0..).zip([4, 5, 7, 12]) {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut term = || (random.f64() - 0.5) * 10f64.powi(random.i32(..=16).max(0));
        let mut values = Vec::from_iter((0..size).map(|_| Vec::from_iter((0..LONG).map(|_| term()))));
        let expected = Vec::from_iter((0..LONG).map(|at| values.iter().map(|own| own[at]).sum::<f64>()));
        stormy(seed, size)
            .run(|rank| Collective::allreduce(None, address(&mut values[rank]), 8 * LONG, sum(Scalar::F64)));
        assert!(values.iter().all(|sums| *sums == expected), "{size} ranks");
    }
}

#[test]
fn several_collectives_at_once_each_have_their_own_boards() {
    for seed in 0..4 {
        let (mut world, mut values) = (stormy(seed, 5), Vec::from_iter((1..=7).map(|term| vec![vec![term; LONG]; 5])));
        let ops = values.iter_mut().flat_map(|buffers| world.start(|rank| total(&mut buffers[rank]))).collect();
        world.finish(ops).0.into_iter().for_each(Result::unwrap);
        assert!((1..).zip(values).all(|(term, buffers)| buffers == vec![vec![5 * term; LONG]; 5]), "seed {seed}");
    }
}

#[test]
fn a_death_or_a_wrong_count_never_gives_a_wrong_sum() {
    for seed in 0..120 {
        let mut random = fastrand::Rng::with_seed(seed);
        let size = random.usize(4..9);
        let (mut world, odd, mut values) = (stormy(seed, size), random.usize(..size), vec![vec![1; LONG]; size]);
        let ops = world.start(|rank| total(&mut values[rank][..if rank == odd { random.usize(..LONG) } else { LONG }]));
        assert!(world.finish(ops).0.iter().all(Result::is_err), "seed {seed}");

        values = vec![vec![1; LONG]; size];
        let ops = world.start(|rank| total(&mut values[rank]));
        (0..random.u32(..80)).for_each(|_| world.round());
        world.members[odd] = None;
        for (outcome, rank) in world.finish(ops).0.into_iter().zip((0..size).filter(|&rank| rank != odd)) {
            match outcome {
                Ok(()) => assert!(values[rank] == vec![size as u64; LONG], "seed {seed}"),
                Err(error) => assert_eq!(error.peer(), Some(Rank((size - 1 - odd) as u32)), "seed {seed}: {error}"),
            }
        }
    }
}

#[test]
fn a_wrong_count_in_an_allgather_between_two_sides_is_an_error() {
    let (mut world, inputs, mut outputs) = (stormy(0, 6), vec![1u8; 64 << 10], vec![vec![0u8; 160 << 10]; 6]);
    let ops = world.start(|rank| {
        let (sent, received) = if rank >= 4 { (64 << 10, 8) } else { (8, if rank == 2 { 80 << 10 } else { 64 << 10 }) };
        Collective::allgather(Some(inputs.as_ptr()), sent, address(&mut outputs[rank]), Layout::Even(received))
            .across(4)
    });
    assert!(world.finish(ops).0[2].is_err());
}
