//! Fused steps give the same result whether a local peer's message is used where it lies, or received.

use nemra_collective::Placement;
use nemra_netmod::Limits;
use nemra_netmod_sim::Config;

use crate::total;
use crate::world::World;

#[test]
fn sums_are_right_when_operands_are_combined_and_answered_in_place() {
    let (mut taken, mut answered) = (0, 0);
    for seed in 0..400 {
        let mut random = fastrand::Rng::with_seed(seed);
        let (size, count) = (random.usize(2..9), [1, 100, 200, 500, 3000][random.usize(..5)]);
        let placement = [Placement::Shared, Placement::Crowded][random.usize(..2)];
        let config = Config { limits: Limits { frame: 1 << 14, eager: 1 << 15 }, ..Config::stormy(seed) };
        let mut world = World::together(config, size, placement);
        for _ in 0..3 {
            let mut values: Vec<Vec<_>> =
                (0..size).map(|_| (0..count).map(|_| random.u64(..1 << 50)).collect()).collect();
            let expected: Vec<u64> = (0..count).map(|at| values.iter().map(|own| own[at]).sum()).collect();
            world.run(|rank| total(&mut values[rank]));
            assert!(values.iter().all(|sums| *sums == expected), "seed {seed}");
        }
        taken += world.counter("frames_taken").iter().sum::<usize>();
        answered += world.counter("frames_answered").iter().sum::<usize>();
    }
    assert!(taken > 100 && answered > 10, "{taken} messages were taken directly, and {answered} answered");
}
