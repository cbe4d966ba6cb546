//! Puts, gets and atomic updates. Each run of bytes at the target is one access of nemra's.

use nemra::raw::{self, Action, Scalar};

use super::state::{Access, Window};
use crate::argument::{Arg, Int, Peer};
use crate::constants::ErrorClass::{MPI_ERR_DISP, MPI_ERR_RMA_RANGE, MPI_ERR_TYPE};
use crate::constants::PredefinedOp::{MPI_NO_OP, MPI_REPLACE};
use crate::data::{Buffers, Data};
use crate::datatype::Datatypes;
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

impl Verb {
    /// How `op` updates the elements of `target`.
    #[inline]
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
    pub(crate) fn access(
        &self,
        verb: Verb,
        mut buffers: Buffers,
        Target { rank, disp, count, datatype }: Target,
        types: &Datatypes,
        wants_request: bool,
    ) -> Result<Option<Request>> {
        let Some(target) = self.target(rank)? else { return Ok(None) };
        self.check_open(target)?;
        let (part, elements) = (self.parts[target], count.count()?);
        let datatype = datatype.counted(elements);
        let derived = if datatype.plain_size().is_some() { None } else { Some(types.committed(datatype)?) };
        let size = derived.as_ref().map_or(datatype.plain_size().unwrap_or(0), |derived| derived.size);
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
            return Ok(None);
        }
        let origin = disp.value() as i128 * part.unit as i128;
        let (low, high) = derived.as_ref().map_or((0, len as i128), |derived| {
            let last = derived.extent() as i128 * (elements as i128 - 1);
            (derived.true_lb as i128 + last.min(0), derived.true_ub as i128 + last.max(0))
        });
        if origin + low < 0 || origin + high > part.len as i128 {
            let (start, end, len) = (origin + low, origin + high, part.len);
            let class = if disp.value() < 0 { MPI_ERR_DISP } else { MPI_ERR_RMA_RANGE };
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
        if let Some(cause) = failure {
            // What has started uses the buffers until it ends.
            drop(Access { operations, buffers: Buffers { result_len: 0, ..buffers } }.finish());
            return Err(cause.into());
        }
        if operations.is_empty() {
            buffers.output.unpack(moved);
            return Ok(None);
        }
        self.keep(target, Access { operations, buffers }, wants_request)
    }

    #[inline(never)]
    fn keep(&self, target: usize, mut access: Access, wants_request: bool) -> Result<Option<Request>> {
        if !wants_request {
            self.unfinished.borrow_mut().entry(target).or_default().push(access);
            return Ok(None);
        }
        // A request stands for one operation, so an access in several runs is finished here. So is one whose result must
        // be unpacked, which a flush would not do.
        if access.operations.len() != 1 || access.buffers.output.staging.is_some() {
            return access.finish().map(|()| None);
        }
        let work = Work::Once(access.operations.pop());
        let buffers = Buffers { access: Some(self.requests.clone()), ..access.buffers };
        Ok(Some(Request::task(&self.comm, work, buffers, false)))
    }
}
