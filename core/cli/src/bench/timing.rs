//! How a workload is timed: the median of batches, then single rounds for the tail, then a check of every byte.

use std::ops::Range;
use std::time::{Duration, Instant};

use nemra::Group;

use crate::complaint::Result;

const BATCHES: usize = 9;
/// The rounds that are timed singly: at least enough for a 99th percentile, unless they would take too long.
const TAIL_ROUNDS: Range<u64> = 100..1_000_000;
const TAIL_BATCHES: f64 = 25.0;
const AGREE: u32 = 101;

/// One test at one size.
pub(super) trait Workload {
    /// How many operations a round counts for.
    fn operations(&self) -> usize {
        1
    }

    /// Runs rounds, and checks the ends of what they receive. It reads no clock and allocates nothing.
    fn run(&mut self, rounds: Range<u64>) -> Result<()>;

    /// Runs a round on a pattern, and checks every byte.
    fn check(&mut self) -> Result<()>;
}

/// The ranks that run a workload together. The others are left to sleep.
pub(super) struct Crew<'job> {
    world: Group<'job>,
    leader: usize,
    others: Range<usize>,
}

/// Seconds for each operation.
pub(super) struct Timing {
    pub(super) median: f64,
    /// Of single rounds, ascending.
    samples: Vec<f64>,
}

impl Timing {
    /// The time that only one round in `rarity` exceeds, if there were that many.
    pub(super) fn tail(&self, rarity: usize) -> Option<f64> {
        let count = self.samples.len();
        (count >= rarity).then(|| self.samples[count - 1 - count / rarity])
    }
}

impl<'job> Crew<'job> {
    pub(super) fn everyone(world: &Group<'job>) -> Self {
        Self { world: world.clone(), leader: 0, others: 1..world.size() }
    }

    pub(super) fn pair(world: &Group<'job>, leader: usize, other: usize) -> Self {
        Self { world: world.clone(), leader, others: other..other + 1 }
    }

    pub(super) fn meet(&self) -> Result<()> {
        self.greatest(0.0).map(drop)
    }

    /// It uses plain messages, so that it does not depend on the collectives that it measures.
    fn greatest(&self, mut value: f64) -> Result<f64> {
        let mut heard = [0.0];
        if self.world.rank() != self.leader {
            self.world.send(self.leader, AGREE, &[value])?;
            self.world.recv(self.leader, AGREE, &mut heard)?;
            return Ok(heard[0]);
        }
        for other in self.others.clone() {
            self.world.recv(other, AGREE, &mut heard)?;
            value = value.max(heard[0]);
        }
        self.others.clone().try_for_each(|other| self.world.send(other, AGREE, &[value]))?;
        Ok(value)
    }

    /// Times `workload` in batches that take the slowest rank at least `batch`.
    pub(super) fn time(&self, workload: &mut dyn Workload, batch: Duration) -> Result<Timing> {
        let (batch, operations) = (batch.as_secs_f64(), workload.operations() as f64);
        // Rounds are numbered throughout, so that data left by an earlier batch fails the check.
        let mut next = 1;
        let mut seconds = |rounds: u64| {
            self.meet()?;
            let start = Instant::now();
            workload.run(next..next + rounds)?;
            let elapsed = start.elapsed();
            next += rounds;
            self.greatest(elapsed.as_secs_f64())
        };
        // This is also the warm-up. It asks twice, so that one preempted batch does not settle the length.
        let mut rounds = 1;
        while seconds(rounds)? < batch || seconds(rounds)? < batch {
            rounds *= 2;
        }
        let mut batches = (0..BATCHES).map(|_| seconds(rounds)).collect::<Result<Vec<_>>>()?;
        batches.sort_by(f64::total_cmp);
        let round = batches[BATCHES / 2] / rounds as f64;

        let affordable = (TAIL_BATCHES * batch / round) as u64;
        let singles = (2 * rounds).clamp(TAIL_ROUNDS.start, TAIL_ROUNDS.end).min(affordable.max(2));
        let mut samples = vec![f64::NAN; singles as usize];
        self.meet()?;
        let mut before = Instant::now();
        for (sample, round) in samples.iter_mut().zip(next..) {
            workload.run(round..round + 1)?;
            let now = Instant::now();
            *sample = (now - std::mem::replace(&mut before, now)).as_secs_f64() / operations;
        }
        samples.sort_by(f64::total_cmp);

        workload.check()?;
        Ok(Timing { median: round / operations, samples })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_percentile_needs_enough_rounds() {
        let timing = Timing { median: 0.0, samples: (1..=200).map(f64::from).collect() };
        assert_eq!([2, 100, 1000].map(|rarity| timing.tail(rarity)), [Some(100.0), Some(198.0), None]);
    }
}
