//! Finds out, by timing both now and then, whether `memcpy` or a copy that prefetches is quicker for one kind of copy.
//!
//! That depends on the processor, on where the two ranks run, and on whether the data is in a cache. All of
//! that may change during a job.

use nemra_base::Copier;

use super::cpu::ticks;

/// Shorter copies would not repay the timing.
const LEAST_TIMED: usize = 8 << 10;
/// One copy in this many is a trial. It is prime, so that trials do not always meet the same part of a message.
const PERIOD: u8 = 37;
/// An interrupt can spoil one timing, so it takes this many to change the verdict.
const VOTES: u8 = 3;

#[derive(Default)]
pub(super) struct Contest {
    copies: u8,
    /// Rises with each trial that `memcpy` wins, and falls with each that it loses.
    votes: u8,
    /// The length and the ticks of the copy before a trial.
    usual: (u32, u32),
}

impl Contest {
    /// Calls `copy`, which moves `len` bytes, with `tuned` or with the plain copier.
    #[inline(always)]
    pub(super) fn run<R>(&mut self, len: usize, tuned: Copier, copy: impl FnOnce(Copier) -> R) -> R {
        let (is_plain, start) = if len < LEAST_TIMED { (false, None) } else { self.begin() };
        let result = copy(if is_plain { Copier::PLAIN } else { tuned });
        if let Some(start) = start {
            self.note(len, is_plain, ticks().wrapping_sub(start));
        }
        result
    }

    pub(super) fn favours_plain(&self) -> bool {
        self.votes >= VOTES
    }

    /// Whether the next copy is plain, and the time if it is timed.
    #[inline(never)]
    fn begin(&mut self) -> (bool, Option<u64>) {
        self.copies = (self.copies + 1) % PERIOD;
        let is_trial = self.copies == PERIOD - 1;
        (self.favours_plain() != is_trial, (self.copies >= PERIOD - 2).then(ticks))
    }

    #[cold]
    fn note(&mut self, len: usize, is_plain: bool, ticks: u64) {
        let timing = (len as u32, ticks.try_into().unwrap_or(u32::MAX));
        let (usual_len, usual_ticks) = std::mem::replace(&mut self.usual, timing);
        if self.copies == PERIOD - 1 {
            let trial_wins = u64::from(timing.1) * u64::from(usual_len) < u64::from(usual_ticks) * len as u64;
            let plain_wins = trial_wins == is_plain;
            self.votes = if plain_wins { (self.votes + 1).min(2 * VOTES - 1) } else { self.votes.saturating_sub(1) };
        }
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use super::*;

    /// How many of 1,000 copies are plain, given the ticks for a KiB of the plain and of the tuned kind.
    fn plain_copies(contest: &mut Contest, plain: u64, tuned: u64) -> usize {
        let copy = |number: &u64| {
            let (kib, (is_plain, start)) = (8 + number % 5 * 6, contest.begin());
            start.inspect(|_| contest.note(kib as usize * 1024, is_plain, kib * if is_plain { plain } else { tuned }));
            is_plain
        };
        (0..1000).filter(copy).count()
    }

    #[test]
    fn the_quicker_copy_comes_to_be_used_and_the_verdict_can_change() {
        let mut contest = Contest::default();
        assert!(plain_copies(&mut contest, 90, 60) < 30);
        assert!(plain_copies(&mut contest, 50, 60) > 850);
        assert!(plain_copies(&mut contest, 90, 60) < 150);
    }
}
