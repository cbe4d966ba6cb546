//! Deaths, mistakes and awkward orders.

use std::cell::Cell;

use nemra_base::{ErrorKind, Rank};
use nemra_collective::{Collective, Pace, Sequence};
use nemra_netmod_sim::Config;
use nemra_reduce::Scalar;

use crate::world::{World, address};
use crate::{sum, total};

#[test]
fn a_death_at_any_moment_fails_all_survivors_and_names_the_rank() {
    for seed in 0..300 {
        let mut random = fastrand::Rng::with_seed(seed);
        let (size, count) = (random.usize(2..12), [1, 600, 5000][random.usize(..3)]);
        let nodes: Vec<_> = (0..size).map(|_| random.u32(..size as u32)).collect();
        let (mut world, victim) = (World::new(Config::stormy(seed), &nodes, &[], 0), random.usize(..size));
        let mut values = vec![vec![1; count]; size];
        let first = world.start(|rank| total(&mut values[rank]));
        (0..random.u32(..30)).for_each(|_| world.round());
        world.members[victim] = None;
        let second = world.start(|_| Collective::barrier());
        let named = Some(Rank((size - 1 - victim) as u32));
        for (outcome, rank) in world.finish(first).0.into_iter().zip((0..size).filter(|&rank| rank != victim)) {
            match outcome {
                Ok(()) => assert_eq!(values[rank], vec![size as u64; count], "seed {seed}"),
                Err(error) => assert_eq!(error.peer(), named, "seed {seed}: {error}"),
            }
        }
        assert!(world.finish(second).0.into_iter().all(|outcome| outcome.unwrap_err().peer() == named), "seed {seed}");
    }
}

#[test]
fn a_wrong_count_fails_everybody_and_leaves_the_group_usable() {
    for (size, odd) in (2..10).flat_map(|size| [0, 999, 1001].map(|odd| (size, odd))) {
        let mut world = World::flat(Config::stormy(size as u64), size, &[]);
        let mut values = vec![vec![1; 1000]; size];
        values[1] = vec![1; odd];
        let ops = world.start(|rank| total(&mut values[rank]));
        assert!(world.finish(ops).0.iter().all(Result::is_err), "{size} ranks, {odd} elements");
        (0..100).for_each(|_| world.round());
        assert!(world.is_tidy(), "{size} ranks, {odd} elements");
        let mut values = vec![[1]; size];
        world.run(|rank| total(&mut values[rank]));
        assert_eq!(values, vec![[size as u64]; size]);
    }
}

#[test]
fn members_that_disagree_never_succeed_with_wrong_data_and_the_next_collective_is_right() {
    for seed in 0..200 {
        let mut random = fastrand::Rng::with_seed(seed);
        // Around the lengths at which an allreduce changes its algorithm or its number of pieces.
        let (size, count) = (random.usize(2..9), [1, 2048, 32_768][random.usize(..3)]);
        let (odd, mistake) = (random.usize(..size), random.u8(..5));
        let (mut world, mut values) = (World::flat(Config::stormy(seed), size, &[]), vec![vec![1; count + 1]; size]);
        let refuser = (mistake == 4).then(|| world.members[odd].take().unwrap());
        let ops = world.start(|rank| match (rank == odd, mistake) {
            (false, _) => total(&mut values[rank][..count]),
            (true, 0) => total(&mut values[rank][..count - 1]),
            (true, 1) => total(&mut values[rank]),
            (true, 2) => Collective::barrier(),
            (true, _) => Collective::broadcast((odd + 1) % size, address(&mut values[rank]), 8 * count),
        });
        if let Some(mut refuser) = refuser {
            refuser.engine.refuse(refuser.team, Sequence::Common);
            world.members[odd] = Some(refuser);
        }
        assert!(world.finish(ops).0.iter().all(Result::is_err), "seed {seed}");
        let mut values = vec![[1]; size];
        world.run(|rank| total(&mut values[rank]));
        assert_eq!(values, vec![[size as u64]; size], "seed {seed}");
        (0..100).for_each(|_| world.round());
        assert!(world.is_tidy(), "seed {seed}");
    }
}

#[test]
fn a_member_with_another_root_gets_the_right_data_or_an_error() {
    for (size, odd) in (3..9).flat_map(|size| (1..size).map(move |odd| (size, odd))) {
        let mut world = World::flat(Config::stormy(size as u64), size, &[]);
        let mut values = Vec::from_iter((0..size as u64).map(|rank| [rank]));
        let root = |rank| if rank == odd { 1 + odd % (size - 1) } else { 0 };
        let ops = world.start(|rank| Collective::broadcast(root(rank), address(&mut values[rank]), 8));
        let outcomes = world.finish(ops).0;
        assert!(outcomes[odd].is_err(), "{odd} of {size}");
        assert!(outcomes.iter().zip(&values).all(|(outcome, value)| outcome.is_err() || *value == [0]));
    }
}

#[test]
fn a_member_that_shuts_down_instead_fails_the_others() {
    let mut world = World::flat(Config::stormy(1), 7, &[]);
    let (mut leaver, mut values) = (world.members[3].take().unwrap(), vec![vec![1; 1000]; 7]);
    leaver.channel.begin_shutdown();
    let ops = world.start(|rank| total(&mut values[rank]));
    world.members[3] = Some(leaver);
    assert!(world.finish(ops).0.into_iter().all(|outcome| outcome.unwrap_err().kind() == ErrorKind::PeerFailed));
}

#[test]
fn persistent_collectives_start_in_any_order_and_run_their_hooks_each_time() {
    let mut world = World::flat(Config::stormy(2), 6, &[]);
    let [values, results] = [(); 2].map(|()| vec![[Cell::new(0u64), Cell::new(0)]; 6]);
    let step = Cell::new(0);
    let hooks = |(index, (value, result)): (usize, (_, _))| {
        let (value, result, step): (&Cell<u64>, &Cell<u64>, _) = (value, result, &step);
        let set = |cell: &Cell<u64>, to| {
            cell.set(to);
            Ok(())
        };
        (move || set(value, step.get() + index as u64 % 2), move || set(result, value.get()))
    };
    let hooks: Vec<_> = values.iter().flatten().zip(results.iter().flatten()).enumerate().map(hooks).collect();
    let mut prepare = |rank: usize, which: usize| {
        let (it, (pack, unpack)) = (world.at(rank), &hooks[2 * rank + which]);
        let collective = Collective::allreduce(None, values[rank][which].as_ptr().cast(), 8, sum(Scalar::U64));
        it.engine.prepare(it.team, &collective.with_pack(pack).with_unpack(unpack), None).unwrap()
    };
    let prepared: Vec<_> = (0..6).map(|rank| [prepare(rank, 0), prepare(rank, 1)]).collect();
    for round in 0..50 {
        step.set(round);
        let ops = (0..12).map(|index| {
            let (rank, it) = (index / 2, world.at(index / 2));
            // SAFETY: the values and hooks outlive the collectives, which are over before the next round.
            (rank, unsafe { it.engine.restart(&mut it.channel, prepared[rank][(rank + index) % 2]) })
        });
        let ops = ops.collect();
        world.finish(ops).0.into_iter().for_each(Result::unwrap);
        assert!(results.iter().all(|[a, b]| [a.get(), b.get()] == [6 * round, 6 * round + 6]));
    }
}

#[test]
fn many_in_flight_keep_apart_while_the_tags_wrap_and_persistent_tags_run_out() {
    let mut world = World::new(Config::stormy(3), &[0, 0, 1, 1, 2], &[], i32::MAX as u32 - 20);
    let mut values: Vec<_> = (0..100).map(|number| vec![vec![number; 1 + number as usize % 30]; 5]).collect();
    let ops = values.iter_mut().flat_map(|values| world.start(|rank| total(&mut values[rank]))).collect();
    world.finish(ops).0.into_iter().for_each(Result::unwrap);
    assert!((0..).zip(&values).all(|(number, values)| values.iter().flatten().all(|&value| value == 5 * number)));
    let it = world.at(0);
    let mut prepare = || it.engine.prepare(it.team, &Collective::barrier(), None);
    assert!((0..20).all(|_| prepare().is_ok()));
    assert_eq!(prepare().unwrap_err().kind(), ErrorKind::Exhausted);
}

#[test]
fn cancelling_sums_have_the_same_bits_on_all_ranks_and_in_all_runs() {
    let algorithms = ["recursive_doubling", "halving", "ring", "binomial"];
    for (size, algorithm) in (3..=9).flat_map(|size| algorithms.map(|algorithm| (size, algorithm))) {
        let run = |seed| {
            let mut world = World::flat(Config::stormy(seed), size, &[("coll_allreduce", algorithm)]);
            let row = |rank: usize| (0..20).map(|index| [1e16, 1.0, -1e16f64][(rank + index) % 3].to_bits()).collect();
            let mut values: Vec<Vec<u64>> = (0..size).map(row).collect();
            world.run(|rank| Collective::allreduce(None, address(&mut values[rank]), 160, sum(Scalar::F64)));
            values
        };
        let results: Vec<_> = (0..8).flat_map(run).collect();
        assert!(results.iter().all(|result| *result == results[0]), "{algorithm} on {size}");
    }
}

#[test]
fn members_of_an_all_to_all_may_differ_in_working_in_place() {
    const SIZE: usize = 40;
    const BLOCK: usize = 300;
    let blocks =
        |value: &dyn Fn(usize) -> usize| (0..SIZE).flat_map(|other| [value(other) as u8; BLOCK]).collect::<Vec<_>>();
    let inputs: Vec<_> = (0..SIZE).map(|rank| blocks(&|to| rank * 3 + to)).collect();
    let (mut outputs, layout) = (inputs.clone(), nemra_collective::Layout::Even(BLOCK));
    World::flat(Config::CALM, SIZE, &[]).run(|rank| {
        Collective::all_to_all(
            (rank != 0).then(|| (inputs[rank].as_ptr(), layout)),
            address(&mut outputs[rank]),
            layout,
        )
    });
    assert!((0..SIZE).all(|rank| outputs[rank] == blocks(&|from| from * 3 + rank)));
}

#[test]
fn a_message_for_the_next_round_of_a_call_is_kept_however_late_that_round_starts() {
    let mut world = World::flat(Config::CALM, 2, &[]);
    let calls = [0, 1].map(|rank| {
        let it = world.at(rank);
        it.engine.begin_call(it.team, 1)
    });
    let start = |world: &mut World, rank: usize, index| {
        let (it, round) = (world.at(rank), calls[rank].round(index));
        // SAFETY: a barrier has no memory.
        let op =
            unsafe { it.engine.start_round(&mut it.channel, it.team, &Collective::barrier(), round, Pace::Post, None) };
        (rank, op.unwrap())
    };
    let first = vec![start(&mut world, 0, 0), start(&mut world, 1, 0)];
    world.finish(first).0.into_iter().for_each(Result::unwrap);
    let early = start(&mut world, 0, 1);
    (0..200).for_each(|_| world.round());
    let late = start(&mut world, 1, 1);
    world.finish(vec![early, late]).0.into_iter().for_each(Result::unwrap);
}
