//! The predefined datatypes. A handle holds a number in its lowest byte and, if its elements have no gaps, their size
//! in the next.

use crate::abi::*;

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
    Pair(MPI_Datatype, MPI_Datatype),
}

macro_rules! predefined {
    ($($name:ident = $bits:literal, $class:expr;)*) => {
        $(pub(crate) const $name: MPI_Datatype = { let bits: u32 = $bits; bits as MPI_Datatype };)*
        pub(crate) const ALL: &[(MPI_Datatype, &str, Class)] = {
            use Class::*;
            &[$(($name, stringify!($name), $class)),*]
        };
    };
}

predefined! {
    MPI_LB = 0x4c00_0010, Text;
    MPI_UB = 0x4c00_0011, Text;
    MPI_CHAR = 0x4c00_0101, Signed;
    MPI_SIGNED_CHAR = 0x4c00_0118, Signed;
    MPI_UNSIGNED_CHAR = 0x4c00_0102, Unsigned;
    MPI_WCHAR = 0x4c00_040e, Text;
    MPI_BYTE = 0x4c00_010d, Byte;
    MPI_PACKED = 0x4c00_010f, Text;
    MPI_SHORT = 0x4c00_0203, Signed;
    MPI_UNSIGNED_SHORT = 0x4c00_0204, Unsigned;
    MPI_INT = 0x4c00_0405, Signed;
    MPI_UNSIGNED = 0x4c00_0406, Unsigned;
    MPI_LONG = 0x4c00_0807, Signed;
    MPI_UNSIGNED_LONG = 0x4c00_0808, Unsigned;
    MPI_LONG_LONG_INT = 0x4c00_0809, Signed;
    MPI_UNSIGNED_LONG_LONG = 0x4c00_0819, Unsigned;
    MPI_INT8_T = 0x4c00_0137, Signed;
    MPI_INT16_T = 0x4c00_0238, Signed;
    MPI_INT32_T = 0x4c00_0439, Signed;
    MPI_INT64_T = 0x4c00_083a, Signed;
    MPI_UINT8_T = 0x4c00_013b, Unsigned;
    MPI_UINT16_T = 0x4c00_023c, Unsigned;
    MPI_UINT32_T = 0x4c00_043d, Unsigned;
    MPI_UINT64_T = 0x4c00_083e, Unsigned;
    MPI_AINT = 0x4c00_0843, Signed;
    MPI_OFFSET = 0x4c00_0844, Signed;
    MPI_COUNT = 0x4c00_0845, Signed;
    MPI_FLOAT = 0x4c00_040a, Real;
    MPI_DOUBLE = 0x4c00_080b, Real;
    MPI_LONG_DOUBLE = 0x4c00_100c, Real;
    MPI_C_BOOL = 0x4c00_013f, Logical;
    MPI_C_FLOAT_COMPLEX = 0x4c00_0840, Complex;
    MPI_C_DOUBLE_COMPLEX = 0x4c00_1041, Complex;
    MPI_C_LONG_DOUBLE_COMPLEX = 0x4c00_2042, Complex;
    MPI_CXX_BOOL = 0x4c00_0133, Logical;
    MPI_CXX_FLOAT_COMPLEX = 0x4c00_0834, Complex;
    MPI_CXX_DOUBLE_COMPLEX = 0x4c00_1035, Complex;
    MPI_CXX_LONG_DOUBLE_COMPLEX = 0x4c00_2036, Complex;
    MPI_CHARACTER = 0x4c00_011a, Text;
    MPI_LOGICAL = 0x4c00_041d, Logical;
    MPI_INTEGER = 0x4c00_041b, Signed;
    MPI_INTEGER1 = 0x4c00_012d, Signed;
    MPI_INTEGER2 = 0x4c00_022f, Signed;
    MPI_INTEGER4 = 0x4c00_0430, Signed;
    MPI_INTEGER8 = 0x4c00_0831, Signed;
    MPI_REAL = 0x4c00_041c, Real;
    MPI_REAL4 = 0x4c00_0427, Real;
    MPI_REAL8 = 0x4c00_0829, Real;
    MPI_DOUBLE_PRECISION = 0x4c00_081f, Real;
    MPI_COMPLEX = 0x4c00_081e, Complex;
    MPI_COMPLEX8 = 0x4c00_0828, Complex;
    MPI_COMPLEX16 = 0x4c00_102a, Complex;
    MPI_DOUBLE_COMPLEX = 0x4c00_1022, Complex;
    MPI_2INT = 0x4c00_0816, Pair(MPI_INT, MPI_INT);
    MPI_2INTEGER = 0x4c00_0820, Pair(MPI_INTEGER, MPI_INTEGER);
    MPI_2REAL = 0x4c00_0821, Pair(MPI_REAL, MPI_REAL);
    MPI_2DOUBLE_PRECISION = 0x4c00_1023, Pair(MPI_DOUBLE_PRECISION, MPI_DOUBLE_PRECISION);
    MPI_FLOAT_INT = 0x8c00_0000, Pair(MPI_FLOAT, MPI_INT);
    MPI_DOUBLE_INT = 0x8c00_0001, Pair(MPI_DOUBLE, MPI_INT);
    MPI_LONG_INT = 0x8c00_0002, Pair(MPI_LONG, MPI_INT);
    MPI_SHORT_INT = 0x8c00_0003, Pair(MPI_SHORT, MPI_INT);
    MPI_LONG_DOUBLE_INT = 0x8c00_0004, Pair(MPI_LONG_DOUBLE, MPI_INT);
}

/// Handles and classes by `slot`. A free slot holds a handle that belongs to another, so that nothing matches it.
static BY_SLOT: [(MPI_Datatype, Class); 256] = {
    let (mut table, mut next) = ([(MPI_BYTE, Class::Text); 256], 0);
    while next < ALL.len() {
        table[slot(ALL[next].0)] = (ALL[next].0, ALL[next].2);
        next += 1;
    }
    table
};

#[inline(always)]
pub(crate) const fn slot(handle: MPI_Datatype) -> usize {
    (handle as u8 | ((handle < 0) as u8) << 7) as usize
}

#[inline(always)]
pub(crate) fn class(handle: MPI_Datatype) -> Option<Class> {
    let (known, class) = BY_SLOT[slot(handle)];
    (known == handle).then_some(class)
}

/// The size of an element, if `handle` is predefined and has no gaps.
#[inline(always)]
pub(crate) fn plain_size(handle: MPI_Datatype) -> Option<usize> {
    (handle > 0 && BY_SLOT[handle as u8 as usize].0 == handle).then_some((handle >> 8) as u8 as usize)
}

pub(crate) fn name(handle: MPI_Datatype) -> Option<&'static str> {
    ALL.iter().find(|(known, ..)| *known == handle).map(|(_, name, _)| *name)
}
