//! Whether a peer runs on another chiplet of an AMD processor, and how to write for one that does.
//!
//! The receiver was the last to read a lent block. From another chiplet, ordinary stores wait so long for its lines
//! that going through memory is four times as fast; from the same one, that takes twice as long. A virtual machine
//! hides where its CPUs are, and ranks may move, so the distance is timed. Where `memcpy` writes whole lines without
//! fetching them, it beats both, and so it contests either.

use nemra_base::{Copier, CpuTuning, RawBuf};

use super::contest::{Contest, Way};
use super::cpu;
use super::votes::Votes;

/// How far one peer is.
pub(super) struct Distance {
    /// From what time on a transfer is slow. Without it, the peer is never far.
    far_ticks: Option<u64>,
    copier: Copier,
    pub(super) contest: Contest,
    is_far: Votes<2>,
}

impl Distance {
    pub(super) fn new(tuning: &CpuTuning) -> Self {
        Self {
            far_ticks: tuning.far_peer_ticks,
            copier: Copier::sharing(tuning),
            contest: Contest::default(),
            is_far: Votes::default(),
        }
    }

    /// Calls `read`, which loads a counter that the peer writes. If it differs from `last`, its line had to travel.
    pub(super) fn observe(&mut self, last: u32, read: impl FnOnce() -> u32) -> u32 {
        if self.far_ticks.is_none() {
            return read();
        }
        let start = cpu::ticks();
        let counter = read();
        if counter != last {
            self.vote(cpu::ticks().wrapping_sub(start));
        }
        counter
    }

    fn vote(&mut self, ticks: u64) {
        self.is_far.cast(self.far_ticks.is_some_and(|far| ticks > far));
    }

    /// Copies as much of `payload` as fits to the start of `room`, for the peer to read.
    ///
    /// # Safety
    /// `room` must be writable, and lie apart from `payload`.
    pub(super) unsafe fn write(&mut self, room: RawBuf, payload: &[u8]) {
        // SAFETY: the caller vouches for `room`.
        self.contest.run(payload.len(), |way| unsafe {
            match way {
                Way::Plain => room.fill(payload),
                Way::Tuned if !self.is_far.say_yes() => self.copier.fill(room, payload),
                Way::Tuned => {
                    let written = cpu::bypass_cache(room, payload);
                    room.skip(written).fill(&payload[written..]);
                }
            }
        });
    }
}

#[cfg(all(test, target_arch = "x86_64"))]
mod tests {
    use super::*;

    fn after(timings: &[u64]) -> Distance {
        let mut distance = Distance::new(&CpuTuning::AMD);
        timings.iter().for_each(|&ticks| distance.vote(ticks));
        distance
    }

    #[test]
    fn one_odd_timing_does_not_change_the_verdict() {
        let is_far = |timings| after(timings).is_far.say_yes();
        assert!(!is_far(&[100, 100, 9000]));
        assert!(is_far(&[100, 400, 400]));
        assert!(is_far(&[400, 400, 400, 400, 400, 100]));
        assert!(!is_far(&[400, 400, 400, 400, 400, 100, 100]));
    }

    #[test]
    fn a_write_for_a_far_peer_fills_what_fits_and_no_more() {
        let payload: Vec<u8> = (0..2000).map(|at| 1 + (at % 251) as u8).collect();
        for (offset, room, len) in [(0, 1024, 1024), (0, 2000, 1031), (8, 2000, 1031), (0, 700, 1999), (0, 2000, 63)] {
            let mut memory = vec![0; 2200];
            let start = memory.as_ptr().align_offset(64) + offset;
            let mut expected = memory.clone();
            expected[start..][..len.min(room)].copy_from_slice(&payload[1..][..len.min(room)]);
            // SAFETY: the room is this test's own.
            unsafe { after(&[400; 3]).write(RawBuf::of_mut(&mut memory[start..][..room]), &payload[1..][..len]) };
            assert_eq!(memory, expected, "{len} bytes into {room} at {offset}");
        }
    }
}
