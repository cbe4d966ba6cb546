//! Workloads of collectives on doubles, with rank 0 as the root and a sum as the reduction.
//!
//! Each rank's input is its rank plus a number that all know, so every output can be worked out.

use std::ops::Range;

use nemra::bytemuck::cast_slice_mut;
use nemra::{Group, Job, Persistent, Registered, Sum};

use super::memory::{allocate, mark_ends, require};
use super::sweep::Plan;
use super::test::Test;
use super::timing::{Participants, Timing, Workload};
use crate::error::Result;

const ROOT: usize = 0;
/// Where data flows one way, ranks meet once in this many rounds, so that none runs far ahead and floods another.
const LEAD: u64 = 256;

/// Times `test` with blocks of `bytes` on all ranks.
pub(super) fn time(job: &Job, plan: &Plan, test: Test, bytes: usize, persistent: bool) -> Result<Timing> {
    let world = &job.world();
    let shape = Shape { test, rank: world.rank(), ranks: world.size(), count: bytes / size_of::<f64>() };
    let (inputs, outputs) = shape.lengths();
    if !persistent {
        let room = |len| allocate(job, len * size_of::<f64>(), plan.registered);
        let (mut input, mut output) = (room(inputs)?, room(outputs)?);
        let (input, output) = (cast_slice_mut(&mut input), cast_slice_mut(&mut output));
        return shape.time(world, plan, Blocking { world, test, input, output });
    }
    // A persistent request registers its buffers anyway, and these start on a page.
    let (mut input, output) = (job.alloc::<f64>(inputs)?, job.alloc::<f64>(outputs)?);
    input.fill(0.0);
    let request = match test {
        Test::Barrier => return shape.time(world, plan, world.barrier_init()?),
        Test::Broadcast => {
            let is_root = shape.rank == ROOT;
            let request = world.broadcast_init(ROOT, if is_root { input } else { output })?;
            return shape.time(world, plan, Broadcast { request, is_root });
        }
        Test::Reduce => world.reduce_init(ROOT, (input, output), Sum),
        Test::Allreduce => world.allreduce_init((input, output), Sum),
        Test::Gather => world.gather_init(ROOT, (input, output)),
        Test::Scatter => world.scatter_init(ROOT, (input, output)),
        Test::Allgather => world.allgather_init((input, output)),
        Test::AllToAll => world.all_to_all_init((input, output)),
        Test::ReduceScatter => world.reduce_scatter_init((input, output), Sum),
        Test::Scan => world.scan_init((input, output), Sum),
        _ => unreachable!("{test} is no collective"),
    };
    shape.time(world, plan, request?)
}

/// Which elements go where, as one rank sees it.
#[derive(Clone, Copy)]
pub(super) struct Shape {
    pub(super) test: Test,
    pub(super) rank: usize,
    pub(super) ranks: usize,
    /// The elements in a block.
    pub(super) count: usize,
}

impl Shape {
    /// The elements in the input and in the output.
    pub(super) fn lengths(self) -> (usize, usize) {
        let (root, all) = (usize::from(self.rank == ROOT), self.ranks);
        let (input, output) = match self.test {
            Test::Broadcast => (root, 1 - root),
            Test::Reduce => (1, root),
            Test::Gather => (1, root * all),
            Test::Scatter => (root * all, 1),
            Test::Allgather => (1, all),
            Test::AllToAll => (all, all),
            Test::ReduceScatter => (all, 1),
            _ => (1, 1),
        };
        (input * self.count, output * self.count)
    }

    /// The ranks whose inputs add up to an element of the output, and the element's place in those inputs.
    fn source(self, at: usize) -> (Range<usize>, usize) {
        let (block, own) = (at / self.count, self.rank * self.count + at % self.count);
        match self.test {
            Test::Broadcast => (ROOT..ROOT + 1, at),
            Test::Gather | Test::Allgather => (block..block + 1, at % self.count),
            Test::Scatter => (ROOT..ROOT + 1, own),
            Test::AllToAll => (block..block + 1, own),
            Test::ReduceScatter => (0..self.ranks, own),
            Test::Scan => (0..self.rank + 1, at),
            _ => (0..self.ranks, at),
        }
    }

    fn time(self, world: &Group<'_>, plan: &Plan, form: impl Form) -> Result<Timing> {
        Participants::everyone(world).time(&mut Rounds { shape: self, world, form }, plan.batch)
    }
}

/// The sum over `ranks` of the rank plus `number`.
#[inline(always)]
fn sum(ranks: &Range<usize>, number: f64) -> f64 {
    ranks.len() as f64 * (number + (ranks.start + ranks.end - 1) as f64 / 2.0)
}

/// A way to call a collective.
trait Form {
    /// The input and the output.
    fn data(&mut self) -> nemra::Result<(&mut [f64], &mut [f64])>;

    fn call(&mut self) -> nemra::Result<()>;
}

struct Rounds<'a, F> {
    shape: Shape,
    world: &'a Group<'a>,
    form: F,
}

impl<F: Form> Workload for Rounds<'_, F> {
    fn lead(&self) -> Option<u64> {
        matches!(self.shape.test, Test::Broadcast | Test::Reduce | Test::Gather | Test::Scatter | Test::Scan)
            .then_some(LEAD)
    }

    fn run(&mut self, rounds: Range<u64>) -> Result<()> {
        let is_one_way = self.lead().is_some();
        let Self { shape, world, form } = self;
        let ends = shape.lengths().1.checked_sub(1).map(|last| [0, last].map(|at| (at, shape.source(at).0)));
        for round in rounds {
            for block in form.data()?.0.chunks_mut(shape.count.max(1)) {
                mark_ends(block, (round + shape.rank as u64) as f64);
            }
            form.call()?;
            let output = form.data()?.1;
            require(ends.iter().flatten().all(|(at, ranks)| output[*at] == sum(ranks, round as f64)))?;
            if is_one_way && round.is_multiple_of(LEAD) {
                world.barrier()?;
            }
        }
        Ok(())
    }

    fn check(&mut self) -> Result<()> {
        let (input, output) = self.form.data()?;
        input.iter_mut().zip(self.shape.rank..).for_each(|(element, value)| *element = value as f64);
        output.fill(f64::NAN);
        self.form.call()?;
        let due = |at| {
            let (ranks, place) = self.shape.source(at);
            sum(&ranks, place as f64)
        };
        require(self.form.data()?.1.iter().enumerate().all(|(at, element)| *element == due(at)))
    }
}

struct Blocking<'a> {
    world: &'a Group<'a>,
    test: Test,
    input: &'a mut [f64],
    output: &'a mut [f64],
}

impl Form for Blocking<'_> {
    fn data(&mut self) -> nemra::Result<(&mut [f64], &mut [f64])> {
        Ok((self.input, self.output))
    }

    #[inline]
    fn call(&mut self) -> nemra::Result<()> {
        let (world, data) = (self.world, (&*self.input, &mut *self.output));
        match self.test {
            Test::Barrier => world.barrier(),
            Test::Broadcast => world.broadcast(ROOT, if world.rank() == ROOT { self.input } else { self.output }),
            Test::Reduce => world.reduce(ROOT, data, Sum),
            Test::Allreduce => world.allreduce(data, Sum),
            Test::Gather => world.gather(ROOT, data),
            Test::Scatter => world.scatter(ROOT, data),
            Test::Allgather => world.allgather(data),
            Test::AllToAll => world.all_to_all(data),
            Test::ReduceScatter => world.reduce_scatter(data, Sum),
            Test::Scan => world.scan(data, Sum),
            test => unreachable!("{test} is no collective"),
        }
    }
}

#[inline(always)]
fn start_and_wait<B>(request: &mut Persistent<'_, B>) -> nemra::Result<()> {
    request.start()?;
    request.wait().map(drop)
}

impl Form for Persistent<'_, ()> {
    fn data(&mut self) -> nemra::Result<(&mut [f64], &mut [f64])> {
        Ok((&mut [], &mut []))
    }

    fn call(&mut self) -> nemra::Result<()> {
        start_and_wait(self)
    }
}

impl Form for Persistent<'_, (Registered<f64>, Registered<f64>)> {
    fn data(&mut self) -> nemra::Result<(&mut [f64], &mut [f64])> {
        self.buffers_mut()
    }

    fn call(&mut self) -> nemra::Result<()> {
        start_and_wait(self)
    }
}

/// Its one buffer is the root's input and the others' output.
struct Broadcast<'job> {
    request: Persistent<'job, Registered<f64>>,
    is_root: bool,
}

impl Form for Broadcast<'_> {
    fn data(&mut self) -> nemra::Result<(&mut [f64], &mut [f64])> {
        let buffer = self.request.buffer_mut()?;
        Ok(buffer.split_at_mut(if self.is_root { buffer.len() } else { 0 }))
    }

    fn call(&mut self) -> nemra::Result<()> {
        start_and_wait(&mut self.request)
    }
}
