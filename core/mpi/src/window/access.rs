//! Puts, gets and atomic updates. Each run of bytes at the target is one access of nemra's.

use nemra::raw::{self, Action, Scalar};

use super::Window;
use crate::abi::*;
use crate::datatype::data::Data;
use crate::datatype::predefined::{Class, plain_size};
use crate::error::Result;
use crate::export::Arg;
use crate::op;
use crate::request::{Buffers, FINISHED, Request, Work};

/// One call's operations that have not finished.
pub(super) struct Access {
    operations: Vec<raw::Request<'static>>,
    buffers: Buffers,
}

impl Access {
    fn finish(mut self) -> Result<()> {
        // All are waited for, even after an error, since they use the buffers.
        let mut result = Ok(());
        for operation in self.operations {
            result = result.and(operation.wait().1);
        }
        Ok(result.map(|()| self.buffers.output.unpack(self.buffers.result_len))?)
    }
}

#[derive(Clone, Copy)]
enum Verb {
    Put,
    Get,
    Update(Action, Scalar),
}

/// A rank, a displacement, a count and a datatype.
type Target = (Arg<int>, Arg<MPI_Aint>, Arg<int>, Arg<MPI_Datatype>);
/// The place for a request, in the calls that give one.
type Handle = Option<Arg<*mut MPI_Request>>;

/// How `op` updates `count` elements of `datatype`.
fn updating(op: Arg<MPI_Op>, count: Arg<int>, datatype: Arg<MPI_Datatype>) -> Result<Verb> {
    let uniform = match plain_size(datatype.raw()) {
        // Nothing moves.
        _ if count.raw() == 0 => return Ok(Verb::Put),
        None if datatype.datatype()?.size == 0 => return Ok(Verb::Put),
        None => datatype.datatype()?.uniform,
        Some(_) => Some(datatype.raw()),
    };
    let basic = uniform.ok_or_else(|| datatype.error(MPI_ERR_TYPE, "mixes predefined datatypes"))?;
    let update = match op.raw() {
        MPI_REPLACE => op::scalar(basic).map(|(scalar, _)| Verb::Update(Action::Replace, scalar)),
        MPI_NO_OP => op::scalar(basic).map(|(scalar, _)| Verb::Update(Action::Read, scalar)),
        code => op::builtin(code, basic).map(|(op, scalar)| Verb::Update(Action::Accumulate(op), scalar)),
    };
    update.ok_or_else(|| op::undefined(op, uniform))
}

impl Window {
    /// Waits until the accesses without a request to `target`, or to all, are done with the origin's memory.
    pub(super) fn finish(&self, target: Option<usize>) -> Result<()> {
        let finish_all = |accesses: Vec<Access>| accesses.into_iter().map(Access::finish).fold(Ok(()), Result::and);
        match target {
            Some(target) => self.unfinished.borrow_mut().remove(&target).map_or(Ok(()), finish_all),
            None => self.unfinished.take().into_values().map(finish_all).fold(Ok(()), Result::and),
        }
    }

    #[inline(always)]
    fn access(
        &self,
        verb: Verb,
        mut buffers: Buffers,
        (rank, disp, count, datatype): Target,
        handle: Handle,
    ) -> Result<()> {
        handle.map_or(Ok(()), |handle| handle.set(FINISHED))?;
        let Some(target) = self.target(rank)? else { return Ok(()) };
        self.epochs.borrow().check_open(target)?;
        let (part, elements) = (self.parts[target], count.count()?);
        let datatype = datatype.counted(elements);
        let derived = if plain_size(datatype.raw()).is_some() { None } else { Some(datatype.committed()?) };
        let size = derived.as_ref().map_or(plain_size(datatype.raw()).unwrap_or(0), |derived| derived.size);
        let (len, Buffers { input, output, .. }) = (elements.saturating_mul(size), &buffers);
        // As in a message, the side that receives may have room to spare.
        let (moved, room) = match verb {
            Verb::Get | Verb::Update(Action::Read, _) => (len, output.len),
            _ if output.len > 0 => (input.len, len.min(output.len)),
            _ => (input.len, len),
        };
        if moved > room {
            return Err(count.error(MPI_ERR_TYPE, format_args!("does not match: {moved} bytes would go into {room}")));
        }
        if moved == 0 {
            return Ok(());
        }
        let origin = disp.raw() as i128 * part.unit as i128;
        let (low, high) = derived.as_ref().map_or((0, len as i128), |derived| {
            let last = derived.extent() as i128 * (elements as i128 - 1);
            (derived.true_lb as i128 + last.min(0), derived.true_ub as i128 + last.max(0))
        });
        if origin + low < 0 || origin + high > part.len as i128 {
            let (start, end, len) = (origin + low, origin + high, part.len);
            let class = if disp.raw() < 0 { MPI_ERR_DISP } else { MPI_ERR_RMA_RANGE };
            return Err(disp.error(class, format_args!("leads to bytes {start} to {end} of rank {target}'s {len}")));
        }

        buffers.pack();
        buffers.result_len = moved;
        let (mut operations, mut done, mut failure) = (Vec::new(), 0, None);
        let mut visit = |offset: isize, len: usize| {
            let len = len.min(moved - done);
            if len == 0 || failure.is_some() {
                return;
            }
            let at = |data: &Data| if data.len == 0 { std::ptr::null_mut() } else { data.start.wrapping_add(done) };
            let (from, into, offset) = (at(&buffers.input), at(&buffers.output), part.offset + offset as usize);
            // SAFETY: `moved` is within both buffers, which are kept until the operations have finished. `fetching`
            // copies an operand that is also the result, and the contract rules out any other overlap.
            let started = unsafe {
                match verb {
                    Verb::Put => raw::iput(&self.segment, part.owner, offset, from, len),
                    Verb::Get => raw::iget(&self.segment, part.owner, offset, into, len),
                    Verb::Update(action, scalar) => {
                        raw::iupdate(&self.segment, part.owner, offset, action, scalar, from, into, len)
                    }
                }
            };
            match started {
                Ok(operation) if operation.succeeded_at_once() => {}
                Ok(operation) => operations.push(operation),
                Err(cause) => failure = Some(cause),
            }
            done += len;
        };
        match &derived {
            None => visit(origin as isize, len),
            Some(derived) if matches!(verb, Verb::Update(..)) => {
                derived.runs_of_whole_elements(origin as isize, elements, &mut visit);
            }
            Some(derived) => derived.runs(origin as isize, elements, &mut visit),
        }
        if operations.is_empty() && failure.is_none() {
            buffers.output.unpack(moved);
            return Ok(());
        }
        self.keep(target, Access { operations, buffers }, handle).and(failure.map_or(Ok(()), |cause| Err(cause.into())))
    }

    #[inline(never)]
    fn keep(&self, target: usize, mut access: Access, handle: Handle) -> Result<()> {
        let Some(handle) = handle else {
            self.unfinished.borrow_mut().entry(target).or_default().push(access);
            return Ok(());
        };
        // A request stands for one operation, so an access in several runs is finished here. So is one whose result must
        // be unpacked, which a flush would not do.
        if access.operations.len() != 1 || access.buffers.output.staging.is_some() {
            return access.finish();
        }
        let (work, buffers) = (Work::Once(access.operations.pop()), access.buffers);
        let buffers = Buffers { access: Some(self.requests.clone()), ..buffers };
        handle.set(Request::task(&self.comm, work, buffers, false).register())
    }
}

fn sending(buffer: Arg<*const void>, count: Arg<int>, datatype: Arg<MPI_Datatype>) -> Result<Buffers> {
    Ok(Buffers::new(Data::of(buffer.cast_mut(), count, datatype)?, Data::NONE))
}

/// The buffers of an update that fetches. With `MPI_NO_OP`, the operand's arguments mean nothing.
fn fetching(op: Arg<MPI_Op>, operand: (Arg<*const void>, Arg<int>, Arg<int>), result: Data) -> Result<Buffers> {
    let input = if op.raw() == MPI_NO_OP { Data::NONE } else { Data::of(operand.0.cast_mut(), operand.1, operand.2)? };
    if input.len > 0 && input.start == result.start {
        // The standard forbids fetching into the operand, but programs do it.
        let copy = Data::staged(vec![Data::elements(operand.0.cast_mut(), operand.1, operand.2)?])?;
        return Ok(Buffers::new(copy, result));
    }
    Ok(Buffers::new(input, result))
}

/// Exports each access with and without a request, beside the other functions.
macro_rules! with_accesses {
    ($($plain:ident $requested:ident($($arg:ident: $type:ty),* $(,)?) |$handle:ident| $body:block)*;
        $($others:tt)*) => {
        functions! {
            $(fn $plain($($arg: $type),*) {
                let $handle = None;
                $body
            }
            fn $requested($($arg: $type,)* request: *mut MPI_Request) {
                let $handle = Some(request);
                $body
            })*
            $($others)*
        }
    };
}

with_accesses! {
    MPI_Put MPI_Rput(
        origin_addr: *const void, origin_count: int, origin_datatype: MPI_Datatype, target_rank: int,
        target_disp: MPI_Aint, target_count: int, target_datatype: MPI_Datatype, win: MPI_Win,
    ) |handle| {
        let target = (target_rank, target_disp, target_count, target_datatype);
        win.window()?.access(Verb::Put, sending(origin_addr, origin_count, origin_datatype)?, target, handle)
    }

    MPI_Get MPI_Rget(
        origin_addr: *mut void, origin_count: int, origin_datatype: MPI_Datatype, target_rank: int,
        target_disp: MPI_Aint, target_count: int, target_datatype: MPI_Datatype, win: MPI_Win,
    ) |handle| {
        let buffers = Buffers::new(Data::NONE, Data::of(origin_addr, origin_count, origin_datatype)?);
        win.window()?.access(Verb::Get, buffers, (target_rank, target_disp, target_count, target_datatype), handle)
    }

    MPI_Accumulate MPI_Raccumulate(
        origin_addr: *const void, origin_count: int, origin_datatype: MPI_Datatype, target_rank: int,
        target_disp: MPI_Aint, target_count: int, target_datatype: MPI_Datatype, op: MPI_Op, win: MPI_Win,
    ) |handle| {
        if op.raw() == MPI_NO_OP {
            return Err(op.error(MPI_ERR_OP, "can be MPI_NO_OP only in a call that fetches"));
        }
        let (verb, buffers) = (updating(op, target_count, target_datatype)?, sending(origin_addr, origin_count, origin_datatype)?);
        win.window()?.access(verb, buffers, (target_rank, target_disp, target_count, target_datatype), handle)
    }

    MPI_Get_accumulate MPI_Rget_accumulate(
        origin_addr: *const void, origin_count: int, origin_datatype: MPI_Datatype, result_addr: *mut void,
        result_count: int, result_datatype: MPI_Datatype, target_rank: int, target_disp: MPI_Aint, target_count: int,
        target_datatype: MPI_Datatype, op: MPI_Op, win: MPI_Win,
    ) |handle| {
        let result = Data::of(result_addr, result_count, result_datatype)?;
        let buffers = fetching(op, (origin_addr, origin_count, origin_datatype), result)?;
        let target = (target_rank, target_disp, target_count, target_datatype);
        win.window()?.access(updating(op, target_count, target_datatype)?, buffers, target, handle)
    };

    fn MPI_Fetch_and_op(
        origin_addr: *const void, result_addr: *mut void, datatype: MPI_Datatype, target_rank: int,
        target_disp: MPI_Aint, op: MPI_Op, win: MPI_Win,
    ) {
        let one = datatype.holding(1);
        let buffers = fetching(op, (origin_addr, one, datatype), Data::of(result_addr, one, datatype)?)?;
        win.window()?.access(updating(op, one, datatype)?, buffers, (target_rank, target_disp, one, datatype), None)
    }

    fn MPI_Compare_and_swap(
        origin_addr: *const void, compare_addr: *const void, result_addr: *mut void, datatype: MPI_Datatype,
        target_rank: int, target_disp: MPI_Aint, win: MPI_Win,
    ) {
        let integer = op::scalar(datatype.raw()).filter(|(_, class)| {
            matches!(class, Class::Signed | Class::Unsigned | Class::Logical | Class::Byte)
        });
        let (scalar, _) = integer.ok_or_else(|| datatype.error(MPI_ERR_TYPE, "is no integer, logical or byte"))?;
        let (one, mut expected) = (datatype.holding(1), [0; 8]);
        expected[..scalar.size()].copy_from_slice(compare_addr.cast().slice(scalar.size())?);
        let result = Data::of(result_addr, one, datatype)?;
        let buffers = fetching(datatype.holding(MPI_REPLACE), (origin_addr, one, datatype), result)?;
        let verb = Verb::Update(Action::CompareAndSwap(expected), scalar);
        win.window()?.access(verb, buffers, (target_rank, target_disp, one, datatype), None)
    }
}
