//! Reduction operations, as nemra's reducers on packed data.

use std::rc::Rc;

use nemra::raw::{Combine, Op, Reducer, Scalar};

use crate::argument::Arg;
use crate::callback::UserFunction;
use crate::constants::ErrorClass::MPI_ERR_OP;
use crate::constants::PredefinedOp::{self, *};
use crate::constants::PredefinedType::{self, MPI_BYTE};
use crate::data::{Scratch, data_at};
use crate::datatype::{Class, Datatype, Datatypes};
use crate::error::{Error, Result};
use crate::handle::{Handle, OpHandle, TypeHandle};
use crate::table::Table;
use crate::threads;

/// The most elements that a program's function gets at once, since it counts them in an `int`.
const MOST_PER_CALL: usize = i32::MAX as usize;

pub(crate) struct UserOp {
    pub(crate) function: UserFunction,
    pub(crate) commutative: bool,
}

pub(crate) type UserOps = Table<UserOp, PredefinedOp>;

pub(crate) enum Reduction {
    Builtin(Reducer<'static>),
    Custom { size: usize, commutative: bool, combine: Rc<Combine<'static>> },
}

/// nemra's names for an operation on a predefined datatype, if the standard allows it.
#[inline(always)]
pub(crate) fn builtin(op: PredefinedOp, datatype: PredefinedType) -> Option<(Op, Scalar)> {
    use Class::*;
    let op = match (op, datatype.class()) {
        (MPI_SUM, Signed | Unsigned | Real | Complex) => Op::Sum,
        (MPI_PROD, Signed | Unsigned | Real | Complex) => Op::Product,
        (MPI_MIN, Signed | Unsigned | Real) | (MPI_MINLOC, Pair(..)) => Op::Min,
        (MPI_MAX, Signed | Unsigned | Real) | (MPI_MAXLOC, Pair(..)) => Op::Max,
        (MPI_BAND, Signed | Unsigned | Byte) => Op::BitAnd,
        (MPI_BOR, Signed | Unsigned | Byte) => Op::BitOr,
        (MPI_BXOR, Signed | Unsigned | Byte) => Op::BitXor,
        (MPI_LAND, Signed | Unsigned | Logical) => Op::LogicalAnd,
        (MPI_LOR, Signed | Unsigned | Logical) => Op::LogicalOr,
        (MPI_LXOR, Signed | Unsigned | Logical) => Op::LogicalXor,
        _ => return None,
    };
    Some((op, datatype.scalar()?))
}

#[cold]
pub(crate) fn undefined(op: Arg<OpHandle>, datatype: Option<PredefinedType>) -> Error {
    let name = datatype.map_or("a datatype that mixes predefined ones".to_owned(), |name| format!("{name:?}"));
    op.error(MPI_ERR_OP, format_args!("is not defined here for {name}"))
}

impl Reduction {
    #[inline(always)]
    fn builtin(op: PredefinedOp, datatype: PredefinedType) -> Option<Self> {
        builtin(op, datatype).and_then(|(op, scalar)| Reducer::builtin(op, scalar)).map(Self::Builtin)
    }

    /// For a member that combines no element.
    pub(crate) fn of_nothing() -> Self {
        Self::builtin(MPI_BOR, MPI_BYTE).expect("bytes have a bitwise or")
    }

    /// `op` on `count` elements of `datatype`.
    #[inline(always)]
    pub(crate) fn of(
        op: Arg<OpHandle>,
        datatype: Arg<TypeHandle>,
        count: usize,
        ops: &UserOps,
        types: &'static Datatypes,
    ) -> Result<Self> {
        if let (Handle::Predefined(op), Some(datatype)) = (op.value(), datatype.predefined())
            && let Some(builtin) = Self::builtin(op, datatype)
        {
            return Ok(builtin);
        }
        Self::special(op, datatype.counted(count), count, ops, types)
    }

    #[inline(never)]
    fn special(
        op: Arg<OpHandle>,
        datatype: Arg<TypeHandle>,
        count: usize,
        ops: &UserOps,
        types: &'static Datatypes,
    ) -> Result<Self> {
        let (handle, datatype) = (datatype.value(), types.committed(datatype)?);
        let predefined = match op.value() {
            Handle::Predefined(predefined) if !matches!(predefined, MPI_REPLACE | MPI_NO_OP) => predefined,
            _ => {
                let (UserOp { function, commutative }, size) = (&*ops.get(op)?, datatype.size);
                let caller = Caller { function: *function, handle, datatype, types };
                let combine = Rc::new(move |left: &[u8], right: &mut [u8]| {
                    // nemra calls it outside the gate.
                    let _turn = threads::enter();
                    caller.combine(left, right).map_err(|error| error.0.message)
                });
                return Ok(Self::Custom { size, commutative: *commutative, combine });
            }
        };
        // With no elements nothing is combined, and programs pass any type.
        let found = match count.min(datatype.size) {
            0 => Some(Self::of_nothing()),
            _ => datatype.uniform.and_then(|basic| Self::builtin(predefined, basic)),
        };
        found.ok_or_else(|| undefined(op, datatype.uniform))
    }

    #[inline(always)]
    pub(crate) fn reducer(&self) -> Reducer<'_> {
        match self {
            Self::Builtin(reducer) => *reducer,
            Self::Custom { size, commutative, combine } => Reducer::custom(*size, *commutative, &**combine),
        }
    }

    /// What must live for as long as the reducer is used.
    #[inline(always)]
    pub(crate) fn keep(&self) -> Option<Rc<Combine<'static>>> {
        if let Self::Custom { combine, .. } = self { Some(combine.clone()) } else { None }
    }
}

/// Calls a program's function, which wants its operands laid out as their datatype says.
struct Caller {
    function: UserFunction,
    handle: TypeHandle,
    datatype: Rc<Datatype>,
    types: &'static Datatypes,
}

impl Caller {
    fn combine(&self, left: &[u8], right: &mut [u8]) -> Result<()> {
        let datatype = &self.datatype;
        let Some(count @ 1..) = right.len().checked_div(datatype.size) else { return Ok(()) };
        // Even one element needs its padding, which packed data lacks.
        if datatype.is_contiguous(2) && datatype.lb == datatype.true_lb {
            self.call(
                [left.as_ptr(), right.as_mut_ptr()].map(|data| (data as isize).wrapping_sub(datatype.true_lb)),
                count,
            );
            return Ok(());
        }
        // Whole extents, since a function on structs may copy their padding too.
        let (extent, align) = (datatype.extent(), align_of::<u128>() as isize);
        let last = extent * (count as isize - 1);
        let low = (datatype.true_lb.min(datatype.lb) + last.min(0)).div_euclid(align) * align;
        let span = (datatype.true_ub + last.max(0) + extent.abs() - low) as usize;
        let mut copies = [Scratch::new(span)?, Scratch::new(span)?];
        let origins = copies.each_mut().map(|copy| (copy.start() as isize).wrapping_sub(low));
        let layout = datatype.layout_of(count)?;
        let [first, second] = origins.map(|origin| data_at(origin as *mut u8, layout.clone()));
        // SAFETY: each copy spans all the elements.
        unsafe {
            first.unpack(0, left);
            second.unpack(0, right);
            self.call(origins, count);
            second.pack(0, right);
        }
        Ok(())
    }

    fn call(&self, [left, right]: [isize; 2], count: usize) {
        // The program may have freed its handle since it started the operation.
        let is_lost = self.types.find(self.handle).is_none_or(|current| !Rc::ptr_eq(&current, &self.datatype));
        let handle = if is_lost { self.types.derived.insert(self.datatype.clone()) } else { self.handle };
        for done in (0..count).step_by(MOST_PER_CALL) {
            let at = |origin: isize| origin.wrapping_add(done as isize * self.datatype.extent()) as *mut u8;
            self.function.call((at(left), at(right), (count - done).min(MOST_PER_CALL), handle));
        }
        if is_lost {
            self.types.derived.remove(handle);
        }
    }
}
