//! Seeded random programs run on the real channel and schedules, over a fabric that delays, refuses and loses ranks.
//!
//! `TEST_SEEDS=FROM..TO` chooses the seeds, and so replays one that has failed.

mod model;
#[path = "../../../../netmod/bond/testing/network.rs"]
mod network;
mod program;

use std::panic::catch_unwind;

use program::Links;

#[test]
fn random_programs_agree_with_the_model() {
    check_programs(Links::Netmod, 100);
}

#[test]
fn random_programs_agree_with_the_model_while_rails_fail() {
    check_programs(Links::Rails, 10);
}

/// The usual seeds must show each kind of outcome more than `times` times.
fn check_programs(links: Links, times: usize) {
    let seeds = std::env::var("TEST_SEEDS").unwrap_or("0..3000".to_owned());
    let (from, to) = seeds.split_once("..").expect("TEST_SEEDS is FROM..TO");
    let mut totals = model::Totals::default();
    for seed in from.parse().unwrap()..to.parse().unwrap() {
        let record = catch_unwind(|| program::run(seed, links).check());
        totals.add(record.unwrap_or_else(|_| panic!("replay with TEST_SEEDS={seed}..{}", seed + 1)));
    }
    eprintln!("{totals:?}");
    assert!(std::env::var("TEST_SEEDS").is_ok() || totals.has_seen_everything(times));
}

#[test]
fn a_seed_gives_the_same_run_every_time() {
    for seed in 0..50 {
        for links in [Links::Netmod, Links::Rails] {
            assert!(program::run(seed, links) == program::run(seed, links), "seed {seed}");
        }
    }
}
