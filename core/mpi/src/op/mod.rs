//! Reduction operations, as nemra's reducers on packed data.

use std::rc::Rc;

use nemra::raw::{self, Combine, Op, Reducer, Scalar};

use crate::abi::*;
use crate::datatype::data::{Data, Elements, Scratch};
use crate::datatype::predefined::{self, *};
use crate::datatype::{DERIVED, Datatype};
use crate::error::{Error, Result};
use crate::export::Arg;
use crate::table::Table;

struct UserOp {
    function: MPI_User_function,
    commutative: bool,
}

static OPS: Table<UserOp> = Table::new(0x9800_0000_u32 as int, "an operation that reduces", MPI_ERR_OP);

pub(crate) enum Reduction {
    Builtin(Reducer<'static>),
    Custom { size: usize, commutative: bool, combine: Rc<Combine<'static>> },
}

/// The scalar whose arithmetic a predefined datatype has.
#[inline(always)]
pub(crate) fn scalar(datatype: MPI_Datatype) -> Option<(Scalar, Class)> {
    use Class::*;
    let class = predefined::class(datatype)?;
    let scalar = match (class, (datatype >> 8) as u8) {
        (Real, 8) => Scalar::F64,
        (Real, 4) => Scalar::F32,
        (Signed, 8) => Scalar::I64,
        (Signed, 4) => Scalar::I32,
        (Signed, 2) => Scalar::I16,
        (Signed, 1) => Scalar::I8,
        (Unsigned, 8) => Scalar::U64,
        (Unsigned | Logical, 4) => Scalar::U32,
        (Unsigned, 2) => Scalar::U16,
        (Unsigned | Logical | Byte | Text, 1) => Scalar::U8,
        (Text, 4) => Scalar::U32,
        (Real, _) => Scalar::LongDouble,
        (Complex, 8) => Scalar::ComplexF32,
        (Complex, 16) => Scalar::ComplexF64,
        (Complex, _) => Scalar::ComplexLongDouble,
        (Pair(MPI_SHORT, _), _) => Scalar::IndexedI16,
        (Pair(MPI_INT | MPI_INTEGER, _), _) => Scalar::IndexedI32,
        (Pair(MPI_LONG, _), _) => Scalar::IndexedI64,
        (Pair(MPI_FLOAT, _), _) => Scalar::IndexedF32,
        (Pair(MPI_DOUBLE, _), _) => Scalar::IndexedF64,
        (Pair(MPI_LONG_DOUBLE, _), _) => Scalar::IndexedLongDouble,
        (Pair(MPI_REAL, _), _) => Scalar::F32IndexedByF32,
        (Pair(MPI_DOUBLE_PRECISION, _), _) => Scalar::F64IndexedByF64,
        _ => return None,
    };
    Some((scalar, class))
}

/// nemra's names for an operation on a predefined datatype, if the standard allows it.
#[inline(always)]
pub(crate) fn builtin(op: MPI_Op, datatype: MPI_Datatype) -> Option<(Op, Scalar)> {
    use Class::*;
    let (scalar, class) = scalar(datatype)?;
    let op = match (op, class) {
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
    Some((op, scalar))
}

#[cold]
pub(crate) fn undefined(op: Arg<MPI_Op>, datatype: Option<MPI_Datatype>) -> Error {
    let name = datatype.and_then(predefined::name).unwrap_or("a datatype that mixes predefined ones");
    op.error(MPI_ERR_OP, format_args!("is not defined here for {name}"))
}

impl Reduction {
    #[inline(always)]
    fn builtin(op: MPI_Op, datatype: MPI_Datatype) -> Option<Self> {
        builtin(op, datatype).and_then(|(op, scalar)| Reducer::builtin(op, scalar)).map(Self::Builtin)
    }

    #[inline(always)]
    pub(crate) fn of(op: Arg<MPI_Op>, datatype: Arg<MPI_Datatype>, count: usize) -> Result<Self> {
        match Self::builtin(op.raw(), datatype.raw()) {
            Some(builtin) => Ok(builtin),
            None => Self::special(op, datatype.counted(count), count),
        }
    }

    #[inline(never)]
    fn special(op: Arg<MPI_Op>, datatype: Arg<MPI_Datatype>, count: usize) -> Result<Self> {
        let (handle, datatype) = (datatype.raw(), datatype.committed()?);
        if !(MPI_MAX..=MPI_MAXLOC).contains(&op.raw()) {
            let (UserOp { function, commutative }, size) = (&*OPS.get(op)?, datatype.size);
            let caller = Caller { function: *function, handle, datatype };
            let combine = Rc::new(move |left: &[u8], right: &mut [u8]| {
                caller.combine(left, right).map_err(|error| error.0.message)
            });
            return Ok(Self::Custom { size, commutative: *commutative, combine });
        }
        // With no elements nothing is combined, and programs pass any type.
        let found = match count.min(datatype.size) {
            0 => Self::builtin(MPI_BOR, MPI_BYTE),
            _ => datatype.uniform.and_then(|basic| Self::builtin(op.raw(), basic)),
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
    function: MPI_User_function,
    handle: MPI_Datatype,
    datatype: Rc<Datatype>,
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
        // SAFETY: each copy spans all the elements, and outlives them.
        let [first, second] = origins.map(|origin| unsafe { Elements::new(origin, count, datatype.clone()) });
        first.unpack(left);
        second.unpack(right);
        self.call(origins, count);
        second.pack(right);
        Ok(())
    }

    fn call(&self, origins: [isize; 2], count: usize) {
        // The program may have freed its handle since it started the operation.
        let current = Datatype::named(self.handle).or_else(|| DERIVED.find(self.handle));
        let lost = current.is_none_or(|current| !Rc::ptr_eq(&current, &self.datatype));
        let handle = if lost { DERIVED.insert(self.datatype.clone()) } else { self.handle };
        for done in (0..count).step_by(int::MAX as usize) {
            let [left, right] = origins.map(|origin| origin.wrapping_add(done as isize * self.datatype.extent()));
            let (mut len, mut handle) = ((count - done).min(int::MAX as usize) as int, handle);
            // SAFETY: the program gave this function for this purpose.
            unsafe { (self.function)(left as *mut void, right as *mut void, &raw mut len, &raw mut handle) };
        }
        if lost {
            DERIVED.remove(handle);
        }
    }
}

functions! {
    fn MPI_Op_create(user_fn: Option<MPI_User_function>, commute: int, newop: *mut MPI_Op) {
        newop.set_with(|| Ok(OPS.insert(UserOp { function: user_fn.function()?, commutative: commute.raw() != 0 })))
    }

    fn MPI_Op_free(op: *mut MPI_Op) {
        OPS.free(op, MPI_OP_NULL).map(drop)
    }

    fn MPI_Op_commutative(op: MPI_Op, commute: *mut int) {
        commute.set_flag(match op.raw() {
            MPI_MAX..=MPI_MAXLOC => true,
            MPI_REPLACE | MPI_NO_OP => false,
            _ => OPS.get(op)?.commutative,
        })
    }

    fn MPI_Reduce_local(inbuf: *const void, inoutbuf: *mut void, count: int, datatype: MPI_Datatype, op: MPI_Op) {
        let reduction = Reduction::of(op, datatype, count.count()?)?;
        let left = Data::of(inbuf.cast_mut(), count, datatype)?.packed();
        let mut right = Data::of(inoutbuf, count, datatype)?.packed();
        if right.len == 0 {
            return Ok(());
        }
        if left.start == right.start {
            return Err(inbuf.error(MPI_ERR_BUFFER, "is the same as `inoutbuf`"));
        }
        // SAFETY: by the contract both are there, and do not overlap.
        let operands = unsafe {
            (std::slice::from_raw_parts(left.start, left.len), std::slice::from_raw_parts_mut(right.start, right.len))
        };
        raw::reduce_local(&reduction.reducer(), operands.0, operands.1)?;
        right.unpack(right.len);
        Ok(())
    }
}
