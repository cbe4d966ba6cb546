//! How a workload is timed: a warm-up, one set of samples for the median and the tail, then a check of every byte.

use std::ops::Range;
use std::time::{Duration, Instant};

use nemra::Group;

use crate::error::Result;

/// How many batches' worth of rounds are timed, and so the fewest samples.
const BATCHES: u64 = 9;
/// Further batches, up to this many in all, are timed if that is what it takes to get a 99th percentile.
const MOST_BATCHES: u64 = 34;
const SAMPLES_FOR_P99: u64 = 100;
const MOST_SAMPLES: u64 = 1_000_000;
/// A sample lasts at least this many readings of the clock, so that the one it includes adds at most 1%.
const CLOCK_READINGS: u32 = 100;
/// The samples that a batch of overlapping rounds is cut into.
const STREAM_CUTS: u64 = 16;
const AGREE: u32 = 101;

/// One test at one size.
pub(super) trait Workload {
    /// How many operations a round counts for.
    fn operations(&self) -> usize {
        1
    }

    /// How many rounds one rank may run ahead of another, if a round does not end with an answer.
    fn lead(&self) -> Option<u64> {
        None
    }

    /// Runs rounds, and checks the ends of what they receive. It reads no clock and allocates nothing.
    fn run(&mut self, rounds: Range<u64>) -> Result<()>;

    /// Runs a round on a pattern, and checks every byte.
    fn check(&mut self) -> Result<()>;
}

/// The ranks that run a workload together. The others are left to sleep.
pub(super) struct Participants<'job> {
    world: Group<'job>,
    leader: usize,
    others: Range<usize>,
}

/// Seconds for each operation.
pub(super) struct Timing {
    /// Ascending, and never empty.
    samples: Vec<f64>,
}

impl Timing {
    pub(super) fn median(&self) -> f64 {
        self.tail(2).expect("there are several samples")
    }

    /// The time that only one sample in `rarity` exceeds, if there were that many.
    pub(super) fn tail(&self, rarity: usize) -> Option<f64> {
        let count = self.samples.len();
        (count >= rarity).then(|| self.samples[count - 1 - count / rarity])
    }

    /// The shortest and the longest time, without the tenth at either end.
    pub(super) fn spread(&self) -> [f64; 2] {
        let count = self.samples.len();
        [count / 10, count - 1 - count / 10].map(|index| self.samples[index])
    }
}

impl<'job> Participants<'job> {
    pub(super) fn everyone(world: &Group<'job>) -> Self {
        Self { world: world.clone(), leader: 0, others: 1..world.size() }
    }

    pub(super) fn pair(world: &Group<'job>, leader: usize, other: usize) -> Self {
        Self { world: world.clone(), leader, others: other..other + 1 }
    }

    pub(super) fn meet(&self) -> Result<()> {
        self.greatest(0.0).map(drop)
    }

    /// The greatest `value` of all. It uses plain messages, so as not to depend on the collectives that are measured.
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

    /// Times `workload`. A batch is as many rounds as take the slowest rank at least `batch`.
    pub(super) fn time(&self, workload: &mut dyn Workload, batch: Duration) -> Result<Timing> {
        let mut rounds = Rounds { workload, next: 1 };
        // This is also the warm-up. It asks twice, so that one preempted batch does not settle the length.
        let mut batch_rounds = 1;
        let batch_seconds = loop {
            let first = self.slowest(&mut rounds, batch_rounds)?;
            if first >= batch.as_secs_f64() {
                let both = first.min(self.slowest(&mut rounds, batch_rounds)?);
                if both >= batch.as_secs_f64() {
                    break both;
                }
            }
            batch_rounds *= 2;
        };

        let lead = rounds.workload.lead();
        let length = match lead {
            Some(lead) => (batch_rounds / STREAM_CUTS).max(lead).min(batch_rounds),
            None => rounds_per_sample(batch_seconds / batch_rounds as f64, self.greatest(shortest_sample())?),
        };
        let count = sample_count(batch_rounds, length);
        let mut samples = match lead {
            // The rank that runs ahead would time only its own part.
            Some(_) => (0..count).map(|_| self.slowest(&mut rounds, length)).collect::<Result<_>>()?,
            None => self.back_to_back(&mut rounds, length, count)?,
        };
        let operations = length as f64 * rounds.workload.operations() as f64;
        samples.iter_mut().for_each(|sample| *sample /= operations);
        samples.sort_by(f64::total_cmp);

        rounds.workload.check()?;
        Ok(Timing { samples })
    }

    /// The seconds that `length` rounds take the slowest rank, from a common start.
    fn slowest(&self, rounds: &mut Rounds<'_>, length: u64) -> Result<f64> {
        self.meet()?;
        let start = Instant::now();
        rounds.run(length)?;
        self.greatest(start.elapsed().as_secs_f64())
    }

    /// The seconds that each of `count` runs of `length` rounds takes this rank, with no pause between them.
    fn back_to_back(&self, rounds: &mut Rounds<'_>, length: u64, count: u64) -> Result<Vec<f64>> {
        let mut samples = vec![f64::NAN; count as usize];
        self.meet()?;
        let mut before = Instant::now();
        for sample in &mut samples {
            rounds.run(length)?;
            let now = Instant::now();
            *sample = (now - std::mem::replace(&mut before, now)).as_secs_f64();
        }
        Ok(samples)
    }
}

/// Numbers a workload's rounds throughout, so that data left by an earlier one fails the check.
struct Rounds<'a> {
    workload: &'a mut dyn Workload,
    next: u64,
}

impl Rounds<'_> {
    fn run(&mut self, count: u64) -> Result<()> {
        self.next += count;
        self.workload.run(self.next - count..self.next)
    }
}

/// The seconds that a sample must last. It takes the best of a few tries, since one may be preempted.
fn shortest_sample() -> f64 {
    let readings = |_| {
        let start = Instant::now();
        (0..CLOCK_READINGS).map(|_| start.elapsed()).max().unwrap_or_default()
    };
    (0..5).map(readings).min().unwrap_or_default().as_secs_f64()
}

fn rounds_per_sample(round_seconds: f64, shortest_sample: f64) -> u64 {
    // The floor stands in for a clock that is too coarse to have seen the round.
    ((shortest_sample / round_seconds.max(1e-9)).ceil() as u64).max(1)
}

fn sample_count(batch_rounds: u64, length: u64) -> u64 {
    let in_batches = |batches: u64| batches * batch_rounds / length;
    let wanted = if in_batches(MOST_BATCHES) >= SAMPLES_FOR_P99 { SAMPLES_FOR_P99 } else { BATCHES };
    in_batches(BATCHES).clamp(wanted, MOST_SAMPLES)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_percentile_needs_enough_rounds() {
        let timing = Timing { samples: (1..=200).map(f64::from).collect() };
        assert_eq!([2, 100, 1000].map(|rarity| timing.tail(rarity)), [Some(100.0), Some(198.0), None]);
        assert_eq!(timing.spread(), [21.0, 180.0]);
    }

    #[test]
    fn short_rounds_are_grouped_until_the_clock_is_a_hundredth_of_a_sample() {
        let shortest = 25e-9 * f64::from(CLOCK_READINGS);
        assert_eq!([7e-9, 0.3e-6, 50e-6].map(|round| rounds_per_sample(round, shortest)), [358, 9, 1]);
    }

    #[test]
    fn slow_rounds_get_enough_samples_for_a_tail_if_that_is_affordable() {
        assert_eq!([1, 4, 1000].map(|batch_rounds| sample_count(batch_rounds, 1)), [9, 100, 9000]);
    }
}
