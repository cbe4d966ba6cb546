//! What the predefined datatypes' elements are, on 64-bit Linux.

use nemra::raw::Scalar;

use crate::constants::PredefinedType::{self, *};

/// What a predefined datatype's elements are, which decides how they can be reduced.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Class {
    Signed,
    Unsigned,
    Real,
    Complex,
    Logical,
    Byte,
    Text,
    /// A value and an index.
    Pair(PredefinedType, PredefinedType),
}

#[derive(Clone, Copy)]
struct Facts {
    class: Class,
    scalar: Option<Scalar>,
}

/// Stands for the size of a pair of different types, which may have a gap.
const HAS_GAP: u8 = u8::MAX;

/// By type: its facts, and its size. A look-up is shorter than the matches that fill the tables. Every message needs a
/// size, so those have a slot for any byte, and no bounds to check.
static TABLES: ([Facts; PredefinedType::ALL.len()], [u8; 256]) = {
    let (mut facts, mut sizes, mut next) = ([Facts { class: Class::Text, scalar: None }; _], [HAS_GAP; _], 0);
    while next < facts.len() {
        let (class, plain_size) = describe(PredefinedType::ALL[next]);
        facts[next] = Facts { class, scalar: scalar(PredefinedType::ALL[next], class, plain_size) };
        if let Some(size) = plain_size {
            sizes[next] = size;
        }
        next += 1;
    }
    (facts, sizes)
};

const fn describe(datatype: PredefinedType) -> (Class, Option<u8>) {
    use Class::*;
    match datatype {
        MPI_LB | MPI_UB => (Text, Some(0)),
        MPI_CHAR | MPI_SIGNED_CHAR | MPI_INT8_T | MPI_INTEGER1 => (Signed, Some(1)),
        MPI_UNSIGNED_CHAR | MPI_UINT8_T => (Unsigned, Some(1)),
        MPI_WCHAR => (Text, Some(4)),
        MPI_BYTE => (Byte, Some(1)),
        MPI_PACKED | MPI_CHARACTER => (Text, Some(1)),
        MPI_SHORT | MPI_INT16_T | MPI_INTEGER2 => (Signed, Some(2)),
        MPI_UNSIGNED_SHORT | MPI_UINT16_T => (Unsigned, Some(2)),
        MPI_INT | MPI_INT32_T | MPI_INTEGER | MPI_INTEGER4 => (Signed, Some(4)),
        MPI_UNSIGNED | MPI_UINT32_T => (Unsigned, Some(4)),
        MPI_LONG | MPI_LONG_LONG_INT | MPI_INT64_T | MPI_AINT | MPI_OFFSET | MPI_COUNT | MPI_INTEGER8 => {
            (Signed, Some(8))
        }
        MPI_UNSIGNED_LONG | MPI_UNSIGNED_LONG_LONG | MPI_UINT64_T => (Unsigned, Some(8)),
        MPI_FLOAT | MPI_REAL | MPI_REAL4 => (Real, Some(4)),
        MPI_DOUBLE | MPI_REAL8 | MPI_DOUBLE_PRECISION => (Real, Some(8)),
        MPI_INTEGER16 => (Signed, Some(16)),
        MPI_REAL2 | MPIX_C_FLOAT16 | MPIX_BFLOAT16 => (Real, Some(2)),
        MPI_COMPLEX4 => (Complex, Some(4)),
        MPI_LONG_DOUBLE | MPI_REAL16 => (Real, Some(16)),
        MPI_C_BOOL | MPI_CXX_BOOL | MPI_LOGICAL1 => (Logical, Some(1)),
        MPI_C_FLOAT_COMPLEX | MPI_CXX_FLOAT_COMPLEX | MPI_COMPLEX | MPI_COMPLEX8 => (Complex, Some(8)),
        MPI_C_DOUBLE_COMPLEX | MPI_CXX_DOUBLE_COMPLEX | MPI_COMPLEX16 | MPI_DOUBLE_COMPLEX => (Complex, Some(16)),
        MPI_C_LONG_DOUBLE_COMPLEX | MPI_CXX_LONG_DOUBLE_COMPLEX | MPI_COMPLEX32 => (Complex, Some(32)),
        MPI_LOGICAL2 => (Logical, Some(2)),
        MPI_LOGICAL | MPI_LOGICAL4 => (Logical, Some(4)),
        MPI_LOGICAL8 => (Logical, Some(8)),
        MPI_LOGICAL16 => (Logical, Some(16)),
        MPI_2INT => (Pair(MPI_INT, MPI_INT), Some(8)),
        MPI_2INTEGER => (Pair(MPI_INTEGER, MPI_INTEGER), Some(8)),
        MPI_2REAL => (Pair(MPI_REAL, MPI_REAL), Some(8)),
        MPI_2DOUBLE_PRECISION => (Pair(MPI_DOUBLE_PRECISION, MPI_DOUBLE_PRECISION), Some(16)),
        MPI_FLOAT_INT => (Pair(MPI_FLOAT, MPI_INT), None),
        MPI_DOUBLE_INT => (Pair(MPI_DOUBLE, MPI_INT), None),
        MPI_LONG_INT => (Pair(MPI_LONG, MPI_INT), None),
        MPI_SHORT_INT => (Pair(MPI_SHORT, MPI_INT), None),
        MPI_LONG_DOUBLE_INT => (Pair(MPI_LONG_DOUBLE, MPI_INT), None),
    }
}

const fn scalar(datatype: PredefinedType, class: Class, plain_size: Option<u8>) -> Option<Scalar> {
    use Class::*;
    Some(match (class, plain_size) {
        _ if matches!(datatype, MPI_REAL16) => Scalar::F128,
        _ if matches!(datatype, MPI_COMPLEX32) => Scalar::ComplexF128,
        // Numbers of half precision can be moved, but have no arithmetic.
        (Real, Some(2)) | (Complex, Some(4)) => return None,
        (Signed | Logical, Some(16)) => Scalar::I128,
        (Real, Some(8)) => Scalar::F64,
        (Real, Some(4)) => Scalar::F32,
        (Signed, Some(8)) => Scalar::I64,
        (Signed, Some(4)) => Scalar::I32,
        (Signed, Some(2)) => Scalar::I16,
        (Signed, Some(1)) => Scalar::I8,
        (Unsigned | Logical, Some(8)) => Scalar::U64,
        (Unsigned | Logical, Some(4)) => Scalar::U32,
        (Unsigned | Logical, Some(2)) => Scalar::U16,
        (Unsigned | Logical | Byte | Text, Some(1)) => Scalar::U8,
        (Text, Some(4)) => Scalar::U32,
        (Real, _) => Scalar::LongDouble,
        (Complex, Some(8)) => Scalar::ComplexF32,
        (Complex, Some(16)) => Scalar::ComplexF64,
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
    })
}

impl PredefinedType {
    #[inline(always)]
    pub(crate) fn class(self) -> Class {
        TABLES.0[self as usize].class
    }

    /// The size of an element, if it has no gaps.
    #[inline(always)]
    pub(crate) fn plain_size(self) -> Option<usize> {
        let size = TABLES.1[self as u8 as usize];
        (size != HAS_GAP).then_some(size.into())
    }

    /// The scalar whose arithmetic it has.
    #[inline(always)]
    pub(crate) fn scalar(self) -> Option<Scalar> {
        TABLES.0[self as usize].scalar
    }
}
