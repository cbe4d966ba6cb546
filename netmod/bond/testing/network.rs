//! Simulated rails under bonds, with a clock of their own. The tests of the layers above use it too.
#![allow(dead_code, reason = "each crate's tests use a part")]

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use fastrand::Rng;
use nemra_base::{Rank, Result};
use nemra_netmod::Rail;
use nemra_netmod_bond::{Bond, Host, Tuning, card};
use nemra_netmod_sim::{Config, Fabric, Sim};

#[derive(Clone)]
pub(crate) struct Network {
    pub(crate) rails: Vec<Fabric>,
    names: Vec<&'static str>,
    size: u32,
    /// Without one, the bonds read the real clock.
    clock: Arc<Mutex<Option<Instant>>>,
    lines: Arc<Mutex<Vec<(Rank, String)>>>,
}

impl Network {
    /// One rail for each of `names`, which say what kind it is. Time stands still between calls of `advance`.
    pub(crate) fn new(size: u32, names: &[&'static str], mut config: impl FnMut(&str) -> Config) -> Self {
        let rails = names.iter().map(|name| Fabric::new(config(name))).collect();
        Self { rails, names: names.to_vec(), size, clock: Arc::new(Some(Instant::now()).into()), lines: Arc::default() }
    }

    pub(crate) fn in_real_time(self) -> Self {
        Self { clock: Arc::default(), ..self }
    }

    pub(crate) fn open(&self, rank: Rank, tuning: Tuning) -> Bond {
        let rail = |(fabric, name)| Box::new(Sim::open(fabric, rank).named(name)) as Box<dyn Rail>;
        let rails = self.rails.iter().zip(self.names.iter().copied()).map(rail).collect();
        Bond::new(self.size, rails, tuning, Box::new(SimHost { rank, network: self.clone() })).unwrap()
    }

    pub(crate) fn card(&self, rank: Rank) -> Vec<u8> {
        let card = &rank.0.to_le_bytes();
        card::to_bytes(&Vec::from_iter(self.names.iter().map(|name| card::Entry { name: name.as_bytes(), card })))
    }

    pub(crate) fn now(&self) -> Instant {
        self.clock.lock().unwrap().unwrap_or_else(Instant::now)
    }

    pub(crate) fn advance(&self, time: Duration) {
        *self.clock.lock().unwrap().as_mut().unwrap() += time;
    }

    /// What `rank` has told its user.
    pub(crate) fn lines(&self, rank: Rank) -> Vec<String> {
        self.lines.lock().unwrap().iter().filter(|(other, _)| *other == rank).map(|(_, line)| line.clone()).collect()
    }

    /// Breaks, fails, stalls or mends one rail between two ranks.
    pub(crate) fn disturb(&self, random: &mut Rng) {
        let (rail, one) = (&self.rails[random.usize(..self.rails.len())], random.u32(..self.size));
        let (one, other) = (Rank(one), Rank((one + random.u32(1..self.size)) % self.size));
        match random.u8(0..10) {
            0..=2 => rail.snap(one, other),
            3 => rail.fail(one, other),
            4 => rail.stall(one, other),
            5 => rail.time_out(),
            _ => rail.mend(one, other),
        }
    }

    /// Ends all outages, and lets every break be noticed.
    pub(crate) fn mend(&self) {
        for rail in &self.rails {
            (0..self.size).for_each(|one| (0..one).for_each(|other| rail.mend(Rank(one), Rank(other))));
            rail.time_out();
        }
    }
}

struct SimHost {
    rank: Rank,
    network: Network,
}

impl Host for SimHost {
    fn now(&self) -> Instant {
        self.network.now()
    }

    fn card(&mut self, peer: Rank) -> Result<Vec<u8>> {
        Ok(self.network.card(peer))
    }

    fn tell(&mut self, line: &str) {
        self.network.lines.lock().unwrap().push((self.rank, line.to_owned()));
    }
}
