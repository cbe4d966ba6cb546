//! Collective transfers, which turn many members' short blocks into a few long system calls.
//!
//! In each round, every *aggregator* holds one stretch of the file in its buffer. Members send it the runs that they have
//! there, and their data goes straight between their memory and that buffer. So no member needs more than one buffer.

use std::ops::Range;

use nemra::Group;
use nemra::bytemuck::cast_slice;
use nemra::raw::{self, Data};

use crate::error::ErrorKind::Io;
use crate::error::{Error, Result, all_succeed};
use crate::runs::{self, Coverage, Run};
use crate::storage::{Direction, Memory, Outside, Storage, run_outside};
use crate::view::Region;

/// From this length on, a block is worth a system call of its own.
const LONG_BLOCK: usize = 256 << 10;
const RUNS_TAG: u32 = 0;
const DATA_TAG: u32 = 1;
/// The next offset of a member that is done.
const NO_MORE: u64 = u64::MAX;

/// What a collective transfer works with.
pub(crate) struct Team<'a, 'job> {
    pub(crate) group: &'a Group<'job>,
    pub(crate) storage: &'a Storage,
    pub(crate) outside: Outside,
    pub(crate) aggregators: &'a [usize],
    pub(crate) buffer_size: usize,
}

/// What a member tells all before a transfer.
#[derive(Clone, Copy, nemra::Pod, nemra::Zeroable)]
#[bytemuck(crate = "nemra::bytemuck")]
#[repr(C)]
struct Plan {
    start: u64,
    end: u64,
    is_ordered: u32,
    has_short_blocks: u32,
}

/// What a member tells an aggregator before a round.
#[derive(Clone, Copy, nemra::Pod, nemra::Zeroable)]
#[bytemuck(crate = "nemra::bytemuck")]
#[repr(C)]
struct Notice {
    /// Its first offset after this round.
    next: u64,
    /// Where its bytes lie in the buffer.
    start: u32,
    end: u32,
}

/// A member's bytes in one aggregator's buffer.
struct Share {
    aggregator: usize,
    runs: Vec<Run>,
    data: Data,
}

/// An aggregator's memory.
struct Buffer {
    bytes: Vec<u8>,
    coverage: Coverage,
}

impl Team<'_, '_> {
    /// Like [`Storage::transfer`], with all members. If it fails at one, it does at all.
    ///
    /// # Safety
    /// As for that.
    pub(crate) unsafe fn transfer(&self, direction: Direction, mut region: Region, memory: &Memory) -> Result<usize> {
        let mut prepared = Ok(());
        if direction == Direction::Read && region.is_ordered {
            prepared = self.storage.size().map(|size| region.len = region.position_from(size));
        }
        let mut plans = vec![plan(&region); self.group.size()];
        self.group.allgather(&mut plans)?;
        if !is_worth_sharing(&mut plans) {
            // SAFETY: the caller makes the same promise.
            let alone = || unsafe { self.storage.transfer(direction, &region, memory) };
            return all_succeed(self.group, prepared.and_then(|()| run_outside(self.outside, alone)));
        }
        let seat = self.aggregators.iter().position(|&rank| rank == self.group.rank());
        let room = if seat.is_some() { self.buffer_size } else { 0 };
        let allocate = || Ok(Buffer { bytes: raw::zeroed(room)?, coverage: Coverage::new(room)? });
        let mut buffer = all_succeed(self.group, prepared.and_then(|()| allocate()))?;

        let (mut next, mut stored) = (plans[0].start, Ok(()));
        while next != NO_MORE {
            let base = next - next % self.buffer_size as u64;
            let (shares, notices) = self.announce(&region, &memory.data, base)?;
            next = notices.iter().map(|notice| notice.next).min().unwrap_or(NO_MORE);
            let offset = base + (seat.unwrap_or(0) * self.buffer_size) as u64;
            if direction == Direction::Read {
                stored = stored.and_then(|()| self.load(&mut buffer, offset, &notices));
            }
            // SAFETY: the caller makes the same promise.
            unsafe { self.exchange(direction, &shares, &notices, &mut buffer) }?;
            if direction == Direction::Write {
                stored = stored.and_then(|()| self.store(&mut buffer, offset));
            }
        }
        all_succeed(self.group, stored.map(|()| region.len))
    }

    /// Divides this member's bytes of the round that starts at `base`, and hears who has bytes in its own buffer.
    fn announce(&self, region: &Region, data: &Data, base: u64) -> Result<(Vec<Share>, Vec<Notice>)> {
        let size = self.buffer_size as u64;
        let (mut position, last) =
            (region.position_from(base), region.position_from(base + size * self.aggregators.len() as u64));
        let next = if last < region.len { region.offset_at(last) } else { NO_MORE };
        let (mut shares, mut notices) = (Vec::new(), vec![Notice { next, start: 0, end: 0 }; self.group.size()]);
        while position < last {
            let seat = (region.offset_at(position) - base) / size;
            let (start, aggregator, mut runs) = (base + seat * size, self.aggregators[seat as usize], Vec::new());
            let positions = position..region.position_from(start + size);
            region.for_each_block(positions.clone(), |offset, len| {
                runs::push(&mut runs, (offset - start) as u32, len as u32);
                Ok(())
            })?;
            let span = region.span(positions.clone());
            notices[aggregator] = Notice { next, start: (span.start - start) as u32, end: (span.end - start) as u32 };
            shares.push(Share { aggregator, runs, data: data.part(position, positions.len()) });
            position = positions.end;
        }
        self.group.all_to_all(&mut notices).inspect_err(|_| self.group.revoke())?;
        Ok((shares, notices))
    }

    /// Moves the data between the members' memory and the aggregators' buffers.
    ///
    /// # Safety
    /// As for `transfer`, for the shares' data.
    unsafe fn exchange(
        &self,
        direction: Direction,
        shares: &[Share],
        notices: &[Notice],
        buffer: &mut Buffer,
    ) -> Result<()> {
        let (group, me, mut requests) = (self.group, self.group.rank(), Vec::new());
        let mut steps = || {
            for Share { aggregator, runs, data } in shares.iter().filter(|share| share.aggregator != me) {
                let runs: &[u8] = cast_slice(runs);
                // SAFETY: the shares outlive the waits below, and the caller vouches for their data.
                unsafe {
                    requests.push(raw::isend(group, *aggregator, RUNS_TAG, runs.as_ptr(), runs.len())?);
                    requests.push(match direction {
                        Direction::Read => raw::data::irecv(group, Some(*aggregator), Some(DATA_TAG), data)?,
                        Direction::Write => raw::data::isend(group, *aggregator, DATA_TAG, data)?,
                    });
                }
            }
            // Each aggregator begins with another member.
            for member in (me + 1..group.size()).chain(0..me).filter(|&member| notices[member].end != 0) {
                let held = buffer.pick(direction, &group.recv_vec::<Run>(member, RUNS_TAG)?.0)?;
                // SAFETY: `held` lies within the buffer, and the calls block.
                unsafe {
                    match direction {
                        Direction::Read => raw::data::send(group, member, DATA_TAG, &held)?,
                        Direction::Write => raw::data::recv(group, Some(member), Some(DATA_TAG), &held).1?,
                    }
                }
            }
            Ok(())
        };
        // Others may wait for a message that this member will not send.
        let result = steps().inspect_err(|_: &Error| group.revoke());
        let ended = requests.into_iter().map(|request| request.wait().1).fold(Ok(()), nemra::Result::and);
        result.and(ended.inspect_err(|_| group.revoke()).map_err(Error::from))?;
        // Last, so that no other member waits for it.
        for share in shares.iter().filter(|share| share.aggregator == me) {
            let held = buffer.pick(direction, &share.runs)?;
            let (from, to) = if direction == Direction::Read { (&held, &share.data) } else { (&share.data, &held) };
            // SAFETY: `held` lies within the buffer, and the caller vouches for the other.
            unsafe { from.copy_to(to) };
        }
        Ok(())
    }

    /// Reads all that members want of the stretch at `offset`.
    fn load(&self, buffer: &mut Buffer, offset: u64, notices: &[Notice]) -> Result<()> {
        let wanted = notices.iter().filter(|notice| notice.end != 0).map(|it| it.start as usize..it.end as usize);
        let span = wanted.reduce(|all, one| all.start.min(one.start)..all.end.max(one.end)).unwrap_or_default();
        let into = buffer.bytes.get_mut(span.clone()).ok_or_else(outside_buffer)?;
        if run_outside(self.outside, || self.storage.read_at(offset + span.start as u64, into))? < span.len() {
            return Err(Error::new(Io, format!("`{}` has shrunk while it was read", self.storage.path.display())));
        }
        Ok(())
    }

    fn store(&self, Buffer { bytes, coverage }: &mut Buffer, offset: u64) -> Result<()> {
        let write = |stretch: Range<usize>| self.storage.write_at(offset + stretch.start as u64, &bytes[stretch]);
        run_outside(self.outside, || coverage.stretches().try_for_each(write)).map(|()| coverage.clear())
    }
}

impl Buffer {
    /// The bytes that a member's runs mean.
    fn pick(&mut self, direction: Direction, runs: &[Run]) -> Result<Data> {
        let layout = runs::layout(runs, self.bytes.len()).ok_or_else(outside_buffer)?;
        if direction == Direction::Write {
            self.coverage.add(runs);
        }
        Ok(Data::new(self.bytes.as_mut_ptr(), layout))
    }
}

fn outside_buffer() -> Error {
    Error::new(Io, "a member has named bytes outside an aggregator's buffer")
}

fn plan(region: &Region) -> Plan {
    let (span, sample, mut blocks) = (region.span(0..region.len), region.len.min(4 * LONG_BLOCK), 0);
    let counted = region.for_each_block(0..sample, |_, _| {
        blocks += 1;
        Ok(())
    });
    let has_short_blocks = counted.is_ok() && blocks > 1 + sample / LONG_BLOCK;
    Plan {
        start: span.start,
        end: span.end,
        is_ordered: region.is_ordered.into(),
        has_short_blocks: has_short_blocks.into(),
    }
}

/// Whether short blocks of different members lie between each other. It leaves the plans that have bytes, in order.
fn is_worth_sharing(plans: &mut Vec<Plan>) -> bool {
    let are_ordered = plans.iter().all(|plan| plan.is_ordered != 0);
    plans.retain(|plan| plan.start < plan.end);
    plans.sort_unstable_by_key(|plan| plan.start);
    are_ordered
        && plans.iter().any(|plan| plan.has_short_blocks != 0)
        && plans.windows(2).any(|it| it[1].start < it[0].end)
}
