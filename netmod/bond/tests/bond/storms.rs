//! Seeded traffic between two bonds, whose rails break, stall and return at any step.
//!
//! `TEST_SEEDS=FROM..TO` chooses the seeds, and so replays one that has failed.

use std::panic::catch_unwind;
use std::time::Duration;

use fastrand::Rng;
use nemra_base::OpId;
use nemra_netmod::{Limits, Netmod, Portion};
use nemra_netmod_bond::Tuning;
use nemra_netmod_sim::Config;

use crate::network::Network;
use crate::pair::{Manner, Offered, Pair, STEP, TUNING};

const RAILS: [&[&str]; 4] = [&["fast"], &["fast", "fast"], &["fast", "slow"], &["fast", "fast", "slow", "slow"]];
const COUNTERS: [&str; 3] = ["rail_breaks", "rail_failovers", "rail_ranges_repeated"];

/// An offer that `side` has yet to make its last fetch of.
struct Open {
    side: usize,
    offered: Offered,
    fetches: Vec<OpId>,
}

struct Storm {
    pair: Pair,
    open: Vec<Open>,
    window: usize,
}

impl Storm {
    fn new(seed: u64) -> Self {
        let mut random = Rng::with_seed(seed);
        let (names, is_calm) = (random.choice(RAILS).unwrap(), random.bool());
        let network = Network::new(2, names, |name| {
            // The slow kind sends other lengths without a copy.
            let limits = Limits { frame: if name == "fast" { 1024 } else { 2048 }, eager: 4096 };
            Config { limits, ..if is_calm { Config::CALM } else { Config::stormy(random.u64(..)) } }
        });
        let window = random.choice([2 << 10, 16 << 10]).unwrap();
        // Both ways in which a position can wrap are near.
        let origin = random.choice([u64::MAX, u64::MAX / 2]).unwrap() - random.u64(..5000);
        Self { pair: Pair::new(network, Tuning { window, origin, ..TUNING }, random), open: Vec::new(), window }
    }

    fn act(&mut self, side: usize) {
        let pair = &mut self.pair;
        let len = pair.random.choice([0, 1, 8, 100, 1024]).unwrap();
        match pair.random.u8(0..20) {
            _ if pair.bonds[side].is_none() => {}
            0..=1 => pair.network.disturb(&mut pair.random),
            2 => pair.network.advance(10 * STEP),
            3..=10 => pair.poll(side),
            _ if !pair.logs[side].is_connected => pair.dial(side),
            11..=12 => drop(pair.send(side, Manner::Plain, len)),
            13 => drop(pair.send(side, Manner::Packed, len)),
            14 => {
                let len = pair.random.choice(pair.bonds[side].as_ref().unwrap().zero_copy_lengths()).unwrap();
                pair.send(side, Manner::Lent, len);
            }
            15 => pair.bond(side).flush(),
            16 => self.open.push(Open { side: 1 - side, offered: pair.offer(side, 9 * len), fetches: Vec::new() }),
            _ => self.fetch(side, false),
        }
    }

    /// Fetches some range of one offer. The last fetch must wait for the others.
    fn fetch(&mut self, side: usize, must_end: bool) {
        let (pair, count) = (&mut self.pair, self.open.len());
        let Some(index) = pair.random.choice(0..count).filter(|&index| self.open[index].side == side) else { return };
        let Open { offered, fetches, .. } = &mut self.open[index];
        let is_last = !fetches.iter().any(|&op| pair.logs[side].is_pending(op)) && (must_end || pair.random.bool());
        if is_last || !must_end {
            let offset = pair.random.usize(..=offered.data.len() / 2);
            let len = pair.random.choice([0, 1, 2, 2].map(|halves| (offered.data.len() - offset) * halves / 2));
            fetches.push(pair.fetch(side, offered, Portion { offset, is_last }, len.unwrap()));
        }
        if is_last {
            self.open.swap_remove(index);
        }
    }

    fn rage(&mut self) {
        for _ in 0..self.pair.random.usize(20..600) {
            let side = self.pair.random.usize(..2);
            self.act(side);
            if self.pair.bonds[side].is_some() {
                // Beyond the window come one send, and the bond's own notes.
                assert!(self.pair.counter(side, "bytes_kept_for_replay") <= self.window as u64 + 4096);
            }
        }
    }

    fn calm_down(&mut self) {
        self.pair.network.mend();
        self.pair.dial(0);
        self.pair.run_until(|pair| pair.logs.iter().all(|log| log.is_connected));
        for round in 0.. {
            assert!(round < 10_000, "a fetch hangs");
            if self.open.is_empty() {
                break;
            }
            (0..2).for_each(|side| self.fetch(side, true));
            self.pair.step();
        }
        self.pair.run_until(Pair::is_settled);
        self.pair.run_until(|pair| (0..2).all(|side| pair.counter(side, "bytes_kept_for_replay") == 0));
        assert!(self.pair.logs.iter().all(|log| log.lost.is_none() && log.unreachable.is_none()));
    }

    /// Kills rank 1 in the middle of more of the same.
    fn end_with_a_death(&mut self) {
        self.rage();
        self.pair.bonds[1] = None;
        self.rage();
        self.pair.network.mend();
        let took = self.pair.run_until(|pair| pair.logs[0].lost.is_some() && !pair.logs[0].has_pending());
        assert!(took <= Duration::from_millis(1500), "the death was noticed after {took:?}");
    }
}

fn run(seed: u64) -> [u64; 3] {
    let mut storm = Storm::new(seed);
    storm.rage();
    storm.calm_down();
    let counts = COUNTERS.map(|name| storm.pair.counter(0, name) + storm.pair.counter(1, name));
    storm.end_with_a_death();
    storm.pair.assert_no_late_write();
    counts
}

#[test]
fn everything_arrives_once_and_in_order_whatever_the_rails_do() {
    let seeds = std::env::var("TEST_SEEDS").unwrap_or("0..3000".to_owned());
    let (from, to) = seeds.split_once("..").expect("TEST_SEEDS is FROM..TO");
    let mut totals = [0; 3];
    for seed in from.parse().unwrap()..to.parse().unwrap() {
        let counts =
            catch_unwind(|| run(seed)).unwrap_or_else(|_| panic!("replay with TEST_SEEDS={seed}..{}", seed + 1));
        totals = std::array::from_fn(|index| totals[index] + counts[index]);
    }
    eprintln!("{COUNTERS:?}: {totals:?}");
    assert!(std::env::var("TEST_SEEDS").is_ok() || totals.iter().all(|&total| total > 100));
}

#[test]
fn a_seed_gives_the_same_run_every_time() {
    (0..50).for_each(|seed| assert_eq!(run(seed), run(seed), "seed {seed}"));
}
