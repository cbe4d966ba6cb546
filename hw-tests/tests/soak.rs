//! Short soaks of four ranks: on shm and tcp, or between two hosts. `SOAK_KILLS` sets the number of kills.

#[path = "../../core/nemra/tests/common/mod.rs"]
mod common;

use std::time::Duration;

use common::{Layout, ranks, scaled};
use nemra_hw_tests::soak::{Soak, Usage};

fn soak(millis: usize, seed: usize, victim: Option<usize>) -> Soak {
    let (time, longest) = (Duration::from_millis(millis as u64), scaled(1 << 20, 1 << 17));
    Soak { time, longest, seed: seed as u64, victim, slack: Usage::default() }
}

#[test]
fn mixed_traffic_arrives_intact_and_leaks_nothing() {
    ranks(4).only(Layout::Mixed).run(|job| _ = soak(scaled(2000, 4000), 0, None).run(job));
}

#[test]
fn survivors_learn_of_a_kill_at_a_random_moment() {
    let kills = std::env::var("SOAK_KILLS").map_or(scaled(12, 2), |text| text.parse().unwrap());
    for seed in 0..kills {
        let victim = seed % 4;
        let job = ranks(4).only(Layout::Mixed).set("peer_timeout", "5s").doomed(victim);
        job.run(|job| _ = soak(scaled(100, 1000), seed, Some(victim)).run(job));
    }
}
