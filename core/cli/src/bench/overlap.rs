//! What share of a transfer is hidden behind computing.
//!
//! The first rank starts a send or a receive, computes, and waits. Its peer only waits. What such a round takes beyond the
//! computing is the part of the transfer that is left in the open.

use std::ops::Range;
use std::time::Duration;

use nix::time::ClockId;

use super::memory::{Memory, fill, has_ends, is_filled, mark_ends, require};
use super::messages::Link;
use super::timing::{Participants, Workload};
use crate::error::Result;

const DATA: u32 = 1;
const READY: u32 = 2;
/// The rank computes for twice as long as the transfer takes, and for this much more, since the helper steps in late.
const LEAST_COMPUTING: Duration = Duration::from_millis(3);

struct Transfer<'job> {
    link: Link<'job>,
    memory: Memory,
    sends: bool,
    computing: Duration,
}

/// It counts this thread's time on a CPU, so that what the helper takes from it is not hidden.
fn compute(time: Duration) {
    let used = || Duration::from(ClockId::CLOCK_THREAD_CPUTIME_ID.now().expect("Linux has this clock"));
    if !time.is_zero() {
        let end = used() + time;
        while used() < end {}
    }
}

impl Workload for Transfer<'_> {
    fn run(&mut self, rounds: Range<u64>) -> Result<()> {
        let Link { job, ref world, peer, leads, .. } = self.link;
        for round in rounds {
            job.scope(|scope| {
                if self.sends {
                    mark_ends(&mut self.memory, round as u8);
                }
                // So that the peer's part does not start before this rank's round.
                if !leads {
                    world.recv::<u8>(peer, READY, &mut [])?;
                }
                if self.sends {
                    scope.isend(world, peer, DATA, &self.memory)?;
                } else {
                    scope.irecv(world, peer, DATA, &mut self.memory)?;
                }
                if leads { world.send::<u8>(peer, READY, &[]).map(|()| compute(self.computing)) } else { Ok(()) }
            })?;
            require(has_ends(&self.memory, round as u8))?;
        }
        Ok(())
    }

    fn check(&mut self) -> Result<()> {
        if self.sends {
            fill(&mut self.memory, 0)
        } else {
            self.memory.fill(0)
        }
        self.run(1..2)?;
        require(self.memory.len() < 2 || is_filled(&self.memory[1..self.memory.len() - 1], 1))
    }
}

/// The share in percent, at the first rank. With `is_send`, that rank is the sender.
pub(super) fn measure(
    link: Link<'_>,
    participants: &Participants<'_>,
    is_send: bool,
    bytes: usize,
    batch: Duration,
) -> Result<f64> {
    let (memory, sends) = (link.allocate(bytes)?, is_send == link.leads);
    let mut transfer = Transfer { link, memory, sends, computing: Duration::ZERO };
    let alone = participants.time(&mut transfer, batch)?.median();
    transfer.computing = LEAST_COMPUTING + Duration::from_secs_f64(2.0 * alone);
    let in_the_open = participants.time(&mut transfer, batch)?.median() - transfer.computing.as_secs_f64();
    Ok((100.0 * (1.0 - in_the_open / alone)).clamp(0.0, 100.0).round())
}
