//! Puts, gets and atomic updates. Each is one access of nemra's, whatever its datatypes.

use nemra::raw::{self, Action, DataLayout, Scalar};

use super::state::{Access, Window};
use crate::argument::{Arg, Int, Peer};
use crate::constants::ErrorClass::{MPI_ERR_DISP, MPI_ERR_RMA_RANGE, MPI_ERR_TYPE};
use crate::constants::PredefinedOp::{MPI_NO_OP, MPI_REPLACE};
use crate::data::{Buffers, Data, Region};
use crate::datatype::{Datatypes, too_large};
use crate::error::Result;
use crate::handle::{Handle, OpHandle, TypeHandle};
use crate::op;
use crate::request::{Request, Work};

#[derive(Clone, Copy)]
pub(crate) enum Verb {
    Put,
    Get,
    Update(Action, Scalar),
}

/// The arguments that say where in a window an access goes.
#[derive(Clone, Copy)]
pub(crate) struct Target {
    pub(crate) rank: Arg<Peer>,
    pub(crate) disp: Int,
    pub(crate) count: Int,
    pub(crate) datatype: Arg<TypeHandle>,
}

/// An access as it was called.
#[derive(Clone, Copy)]
pub(crate) struct Call {
    pub(crate) verb: Verb,
    /// What it reads at the origin, and what it writes there.
    pub(crate) input: Option<Region>,
    pub(crate) output: Option<Region>,
    pub(crate) target: Target,
}

impl Verb {
    /// How `op` updates the elements of `target`.
    #[inline(always)]
    pub(crate) fn updating(
        op: Arg<OpHandle>,
        Target { count, datatype, .. }: Target,
        types: &Datatypes,
    ) -> Result<Self> {
        let uniform = match datatype.plain_size() {
            // Nothing moves.
            _ if count.value() == 0 => return Ok(Self::Put),
            None if types.get(datatype)?.size == 0 => return Ok(Self::Put),
            None => types.get(datatype)?.uniform,
            Some(_) => datatype.predefined(),
        };
        let basic = uniform.ok_or_else(|| datatype.error(MPI_ERR_TYPE, "mixes predefined datatypes"))?;
        let update = match op.value() {
            Handle::Predefined(MPI_REPLACE) => basic.scalar().map(|scalar| Self::Update(Action::Replace, scalar)),
            Handle::Predefined(MPI_NO_OP) => basic.scalar().map(|scalar| Self::Update(Action::Read, scalar)),
            Handle::Predefined(op) => {
                op::builtin(op, basic).map(|(op, scalar)| Self::Update(Action::Accumulate(op), scalar))
            }
            _ => None,
        };
        update.ok_or_else(|| op::undefined(op, uniform))
    }
}

impl Window {
    /// Starts an access. If it `wants_request` and has not finished, it returns one. Otherwise a flush finishes it.
    #[inline(always)]
    pub(crate) fn access(&self, call: Call, types: &Datatypes, wants_request: bool) -> Result<Option<Request>> {
        self.access_plain(call, wants_request).unwrap_or_else(|| self.access_any(call, types, wants_request))
    }

    /// Like `access`, for the common case only. Otherwise it does nothing.
    #[inline(always)]
    pub(crate) fn access_plain(&self, call: Call, wants_request: bool) -> Option<Result<Option<Request>>> {
        let (target, offset, len) = self.locate_plain(call)?;
        let start = |region: Option<Region>| region.map_or(std::ptr::null_mut(), |region| region.buffer.start());
        let (from, into) = (start(call.input), start(call.output));
        // SAFETY: the range is in the target's memory. By the contract, the buffers stay until the access is complete,
        // and those of an update overlap nothing else of it.
        unsafe {
            let is_done = match call.verb {
                // A program may spin on requests, so those must make progress.
                _ if wants_request => false,
                Verb::Put => self.direct.put(target, offset, from, len),
                Verb::Get => self.direct.get(target, offset, into, len),
                Verb::Update(..) => false,
            };
            Some(if is_done {
                Ok(None)
            } else {
                self.start_plain(call.verb, (target, offset), (from, into), len, wants_request)
            })
        }
    }

    /// # Safety
    /// As for the functions of `raw` that it calls.
    #[inline(never)]
    unsafe fn start_plain(
        &self,
        verb: Verb,
        (target, offset): (usize, usize),
        (from, into): (*mut u8, *mut u8),
        len: usize,
        wants_request: bool,
    ) -> Result<Option<Request>> {
        let (segment, part) = (&self.segment, self.parts[target]);
        let (owner, offset) = (part.owner, part.offset + offset);
        self.direct.note_write();
        // SAFETY: the caller makes the same promise.
        let operation = unsafe {
            match verb {
                Verb::Put => raw::iput(segment, owner, offset, from, len),
                Verb::Get => raw::iget(segment, owner, offset, into, len),
                Verb::Update(action, scalar) => raw::iupdate(segment, owner, offset, action, scalar, from, into, len),
            }
        }?;
        if operation.succeeded_at_once() { Ok(None) } else { self.keep(target, operation, None, wants_request) }
    }

    /// The target, the offset in its memory and the length of a valid access that has no gaps and no room to spare.
    #[inline(always)]
    fn locate_plain(&self, Call { input, output, target, .. }: Call) -> Option<(usize, usize, usize)> {
        let Peer::Rank(rank) = target.rank.value() else { return None };
        let part = self.parts.get(rank as usize).filter(|_| self.is_open(rank as usize))?;
        let len = usize::try_from(target.count.value()).ok()?.checked_mul(target.datatype.plain_size()?)?;
        let offset = usize::try_from(target.disp.value()).ok()?.checked_mul(part.unit)?;
        let fits = |region: Option<Region>| region.is_none_or(|region| region.plain_len() == Some(len));
        let is_plain = len != 0 && offset.checked_add(len)? <= part.len && fits(input) && fits(output);
        let is_shared = input.zip(output).is_some_and(|(input, output)| input.buffer.start() == output.buffer.start());
        (is_plain && !is_shared).then_some((rank as usize, offset, len))
    }

    #[inline(never)]
    fn access_any(&self, call: Call, types: &Datatypes, wants_request: bool) -> Result<Option<Request>> {
        let Call { verb, input, output, target: Target { rank, disp, count, datatype } } = call;
        let is_shared = match (input, output) {
            (Some(input), Some(output)) => input.data(types)?.start == output.data(types)?.start,
            _ => false,
        };
        // The standard forbids fetching into the operand, but programs do it.
        let copy = input.filter(|_| is_shared).map(|input| input.copy(types)).transpose()?;
        let data = |region: Option<Region>| region.map_or(Ok(Data::NONE.to_raw()), |region| region.raw(types));
        let (input, output) = (copy.as_ref().map_or_else(|| data(input), |copy| Ok(copy.to_raw()))?, data(output)?);
        let Some(target) = self.target(rank)? else { return Ok(None) };
        self.check_open(target)?;
        let elements = count.count()?;
        let layout = types.committed(datatype.counted(elements))?.layout_of(elements)?;
        // As in a message, the side that receives may have room to spare.
        let (moved, room) = match verb {
            Verb::Get | Verb::Update(Action::Read, _) => (layout.len(), output.len()),
            _ if !output.is_empty() => (input.len(), layout.len().min(output.len())),
            _ => (input.len(), layout.len()),
        };
        if moved > room {
            return Err(count.error(MPI_ERR_TYPE, format_args!("does not match: {moved} bytes would go into {room}")));
        }
        if moved == 0 {
            return Ok(None);
        }
        let (layout, segment, owner) = (self.place(target, disp, layout)?, &self.segment, self.parts[target].owner);
        self.direct.note_write();
        // SAFETY: as in `access_plain`, and a copy is kept until the operation has finished.
        let operation = unsafe {
            match verb {
                Verb::Put => raw::data::iput(segment, owner, layout, &input),
                Verb::Get => raw::data::iget(segment, owner, layout, &output),
                Verb::Update(action, scalar) => {
                    raw::data::iupdate(segment, owner, layout, action, scalar, &input, &output)
                }
            }
        }?;
        if operation.succeeded_at_once() { Ok(None) } else { self.keep(target, operation, copy, wants_request) }
    }

    /// Moves a layout to where `disp` leads in the part of a target's owner.
    fn place(&self, target: usize, disp: Int, layout: DataLayout) -> Result<DataLayout> {
        let (part, bounds) = (self.parts[target], layout.bounds());
        let origin = disp.value() as i128 * part.unit as i128;
        let (start, end, len) = (origin + bounds.start as i128, origin + bounds.end as i128, part.len);
        if start < 0 || end > len as i128 {
            let class = if disp.value() < 0 { MPI_ERR_DISP } else { MPI_ERR_RMA_RANGE };
            return Err(disp.error(class, format_args!("leads to bytes {start} to {end} of rank {target}'s {len}")));
        }
        (origin + part.offset as i128).try_into().ok().and_then(|by| layout.shifted(by)).ok_or_else(too_large)
    }

    #[inline(never)]
    fn keep(
        &self,
        target: usize,
        operation: raw::Request<'static>,
        operand: Option<Data>,
        wants_request: bool,
    ) -> Result<Option<Request>> {
        if !wants_request {
            return self.add_unfinished(target, Access { operation, _operand: operand }).map(|()| None);
        }
        let buffers =
            Buffers { access: Some(self.requests.clone()), ..Buffers::new(operand.unwrap_or(Data::NONE), Data::NONE) };
        Ok(Some(Request::task(&self.comm, Work::Once(Some(operation)), buffers, false)))
    }
}
