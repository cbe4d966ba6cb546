//! Partitioned messages.

use std::cell::Cell;

use nemra_base::{ErrorKind, Rank};
use nemra_channel::{Context, Key, Partitioned};
use nemra_layout::{Data, DataLayout};
use nemra_netmod_sim::Config;

use crate::world::World;

/// Sets up a message from member 0 to member 1.
fn pair(world: &mut World, memory: [&[Cell<u8>]; 2], partitions: [usize; 2]) -> [Partitioned; 2] {
    let [from, into] = memory.map(|it| Data::new(it.as_ptr() as *mut u8, DataLayout::contiguous(it.len()).unwrap()));
    let key = |peer| Key::new(Context(0), Rank(peer), 5);
    let send = world.at(0).channel.partitioned_send(key(0), from, partitions[0]).unwrap();
    [send, world.at(1).channel.partitioned_receive(key(1), into, partitions[1]).unwrap()]
}

#[test]
fn partitions_arrive_only_after_they_are_ready_however_the_sides_divide_the_message() {
    for seed in 0..60 {
        let mut random = fastrand::Rng::with_seed(seed);
        let partitions = [random.usize(1..150), random.usize(1..9)];
        let len = partitions[0] * partitions[1] * [1, 200][random.usize(..2)];
        let (from, into) = (vec![Cell::new(0); len], vec![Cell::new(0); len]);
        let mut world = World::flat(Config::stormy(seed), 2, &[]);
        let sides = pair(&mut world, [&from, &into], partitions);
        for value in 1..4 {
            // SAFETY: the memory outlives the world, and a partition is written only before it is ready.
            let ops =
                Vec::from_iter((0..2).map(|it| (it, unsafe { world.at(it).channel.start_partitioned(sides[it]) })));
            let mut order = Vec::from_iter(from.chunks(len / partitions[0]).enumerate());
            random.shuffle(&mut order);
            for (partition, bytes) in order {
                bytes.iter().for_each(|byte| byte.set(value));
                world.at(0).channel.mark_ready(sides[0], partition..partition + 1).unwrap();
                world.round();
                let asked = random.usize(..partitions[1]);
                let is_there = into.chunks(len / partitions[1]).nth(asked).unwrap().iter().all(|it| it.get() == value);
                assert!(is_there || !world.at(1).channel.has_arrived(sides[1], asked).unwrap(), "seed {seed}");
            }
            world.finish(ops).0.into_iter().for_each(Result::unwrap);
            assert!(into.iter().all(|byte| byte.get() == value), "seed {seed}");
        }
    }
}

#[test]
fn a_death_at_any_step_ends_the_other_side() {
    for (victim, step) in (0..2).flat_map(|victim| (0..12).map(move |step| (victim, step))) {
        let (from, into) = (vec![Cell::new(1); 400_000], vec![Cell::new(0); 400_000]);
        let mut world = World::flat(Config::CALM, 2, &[]);
        let sides = pair(&mut world, [&from, &into], [4, 4]);
        // SAFETY: the memory outlives the world.
        let ops = (0..2).map(|it| (it, unsafe { world.at(it).channel.start_partitioned(sides[it]) })).collect();
        world.at(0).channel.mark_ready(sides[0], 0..3).unwrap();
        (0..step).for_each(|_| world.round());
        world.members[victim] = None;
        assert_eq!(world.finish(ops).0.remove(0).unwrap_err().kind(), ErrorKind::PeerFailed, "{victim} at {step}");
    }
}
