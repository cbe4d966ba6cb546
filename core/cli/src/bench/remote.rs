//! Workloads of remote memory: rank 0 accesses the last rank's part of a segment, while that rank waits in nemra.

use std::ops::Range;

use nemra::bytemuck::{cast_slice, cast_slice_mut};
use nemra::{Job, Segment, Sum};

use super::memory::{Memory, allocate, fill, has_ends, is_filled, mark_ends, require};
use super::sweep::Plan;
use super::test::Test;
use super::timing::{Participants, Timing, Workload};
use crate::error::Result;

/// What the ends of the target hold while it is read.
const MARK: u8 = 0xA5;

/// All ranks call it. It is `None` on those that have no part in the test.
pub(super) fn time(job: &Job, plan: &Plan, test: Test, bytes: usize) -> Result<Option<Timing>> {
    let (world, target) = (job.world(), job.size() - 1);
    let segment = world.segment(if job.rank() == target { bytes } else { 0 })?;
    let participants = Participants::pair(&world, 0, target);
    let timing = if job.rank() == 0 {
        let mut local = allocate(job, bytes, plan.registered)?;
        if test == Test::Get {
            mark_ends(&mut local, MARK);
            segment.put(target, 0, &local)?;
            segment.flush(target)?;
        }
        if test == Test::Accumulate {
            cast_slice_mut(&mut local).fill(1.0f64);
        }
        Some(participants.time(&mut Origin { segment: &segment, test, target, local, done: 0 }, plan.batch)?)
    } else {
        (job.rank() == target).then(|| participants.time(&mut Target, plan.batch)).transpose()?
    };
    segment.free()?;
    Ok(timing)
}

/// It serves accesses while it waits for the origin to end each batch.
struct Target;

impl Workload for Target {
    fn run(&mut self, _: Range<u64>) -> Result<()> {
        Ok(())
    }

    fn check(&mut self) -> Result<()> {
        Ok(())
    }
}

struct Origin<'a> {
    segment: &'a Segment<'a>,
    test: Test,
    target: usize,
    local: Memory,
    /// The puts or additions so far.
    done: u64,
}

impl Workload for Origin<'_> {
    fn run(&mut self, rounds: Range<u64>) -> Result<()> {
        let (segment, target, local) = (self.segment, self.target, &mut **self.local);
        for _ in rounds {
            self.done += 1;
            match self.test {
                Test::Put => {
                    mark_ends(local, self.done as u8);
                    segment.put(target, 0, local)?;
                    segment.flush(target)?;
                }
                Test::Get => {
                    mark_ends(local, 0);
                    segment.get(target, 0, local)?;
                    require(has_ends(local, MARK))?;
                }
                Test::Accumulate => {
                    segment.accumulate::<f64, _>(target, 0, cast_slice(local), Sum)?;
                    segment.flush(target)?;
                }
                _ => require(segment.fetch_add(target, 0, 1)? == self.done - 1)?,
            }
        }
        Ok(())
    }

    fn check(&mut self) -> Result<()> {
        let (segment, target, local) = (self.segment, self.target, &mut **self.local);
        if self.test == Test::Accumulate {
            segment.get(target, 0, local)?;
            require(cast_slice::<_, f64>(local).iter().all(|&sum| sum == self.done as f64))?;
        }
        if self.test == Test::Put {
            local.fill(!(self.done as u8));
            segment.get(target, 0, local)?;
            require(has_ends(local, self.done as u8))?;
        }
        fill(local, 0);
        segment.put(target, 0, local)?;
        segment.flush(target)?;
        local.fill(0);
        segment.get(target, 0, local)?;
        require(is_filled(local, 0))
    }
}
