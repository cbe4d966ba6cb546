//! Finds out, by timing both now and then, whether `memcpy` or a tuned copy is quicker for one kind of copy.
//!
//! That depends on the processor, on where the two ranks run, and on whether the data is in a cache. All of
//! that may change during a job.

use nemra_base::Copier;

use super::cpu::ticks;
use super::votes::Votes;

/// Shorter copies are always plain.
const LEAST_TUNED: usize = 512;
/// A trial follows so many bytes. With frames of a power of two, that makes an odd count of copies from one trial to the
/// next, so that trials do not always meet the same part of a message.
const PERIOD: usize = 36 << 15;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Way {
    Plain,
    Tuned,
}

impl Way {
    #[inline(always)]
    pub(super) fn copier(self, tuned: Copier) -> Copier {
        if self == Self::Plain { Copier::PLAIN } else { tuned }
    }
}

#[derive(Clone, Copy)]
struct Timing {
    len: u64,
    ticks: u64,
}

#[derive(Default)]
pub(super) struct Contest {
    /// Since the last trial.
    bytes: usize,
    plain_wins: Votes<3>,
    /// The copy before a trial, which went the usual way.
    usual: Option<Timing>,
}

impl Contest {
    /// Calls `copy`, which moves `len` bytes.
    #[inline(always)]
    pub(super) fn run<R>(&mut self, len: usize, copy: impl FnOnce(Way) -> R) -> R {
        let (way, is_timed) = if len < LEAST_TUNED { (Way::Plain, false) } else { self.begin(len) };
        let start = is_timed.then(ticks);
        let result = copy(way);
        if let Some(start) = start {
            self.note(way, Timing { len: len as u64, ticks: ticks().wrapping_sub(start) });
        }
        result
    }

    pub(super) fn verdict(&self) -> Way {
        if self.plain_wins.say_yes() { Way::Plain } else { Way::Tuned }
    }

    /// The way of the next copy, and whether it is timed.
    #[inline(always)]
    fn begin(&mut self, len: usize) -> (Way, bool) {
        self.bytes += len;
        let is_plain = (self.verdict() == Way::Plain) != self.usual.is_some();
        (if is_plain { Way::Plain } else { Way::Tuned }, self.bytes >= PERIOD)
    }

    #[cold]
    fn note(&mut self, way: Way, timing: Timing) {
        let Some(usual) = self.usual.take() else {
            self.usual = Some(timing);
            return;
        };
        self.bytes = 0;
        let (plain, tuned) = if way == Way::Plain { (timing, usual) } else { (usual, timing) };
        // The cost of starting a copy would decide between two of very different lengths.
        if plain.len.max(tuned.len) > 2 * plain.len.min(tuned.len) {
            return;
        }
        // A tuned copy also costs what is not timed, such as its reader's trip to memory. So it has to win by a quarter.
        let tuned_wins = tuned.ticks.saturating_mul(4 * plain.len) < plain.ticks.saturating_mul(3 * tuned.len);
        self.plain_wins.cast(!tuned_wins);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How many of 1,000 copies are plain, given the ticks for a KiB of the plain and of the tuned kind.
    fn plain_copies(contest: &mut Contest, plain: u64, tuned: u64) -> usize {
        let copy = |number: &u64| {
            let len = (20 + number % 5 * 4) << 10;
            let (way, is_timed) = contest.begin(len as usize);
            if is_timed {
                contest.note(way, Timing { len, ticks: (len >> 10) * if way == Way::Plain { plain } else { tuned } });
            }
            way == Way::Plain
        };
        (0..1000).filter(copy).count()
    }

    #[test]
    fn a_tuned_copy_is_used_while_it_is_clearly_quicker() {
        let mut contest = Contest::default();
        assert!(plain_copies(&mut contest, 90, 60) < 30);
        assert!(plain_copies(&mut contest, 66, 60) > 850);
        assert!(plain_copies(&mut contest, 90, 60) < 150);
    }
}
