//! Element-wise reductions, on bytes of any alignment. Collectives and atomic updates both use them.
//!
//! This crate is internal to nemra: use the `nemra` crate.

mod kernels;
mod long_double;
mod quadruple;

pub use kernels::{Kernel, kernel};

/// A length that is a whole number of cache lines, and of elements of any type.
pub const WHOLE_ELEMENTS: usize = 960;

/// A value that travels between ranks as a byte.
pub trait Coded: Sized {
    /// The byte.
    fn code(self) -> u8;

    /// The value, unless the byte stands for none.
    fn from_code(code: u8) -> Option<Self>;
}

/// Declares an enum that is [`Coded`].
macro_rules! coded {
    ($(#[$doc:meta])* $name:ident { $($(#[$variant_doc:meta])* $variant:ident,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum $name {
            $($(#[$variant_doc])* $variant,)*
        }

        impl Coded for $name {
            fn code(self) -> u8 {
                self as u8
            }

            fn from_code(code: u8) -> Option<Self> {
                [$(Self::$variant),*].get(usize::from(code)).copied()
            }
        }
    };
}

coded! {
    // Public: `nemra` re-exports it, so its `pub` items and trait impls must stay.
    /// The type of the elements that a built-in reduction combines.
    ///
    /// Complex numbers have only a sum and a product. A value with an index has no padding, and only a least and a
    /// greatest: that of the values, and among equals the one with the lowest index.
    Scalar {
        /// `i8`
        I8,
        /// `u8`
        U8,
        /// `i16`
        I16,
        /// `u16`
        U16,
        /// `i32`
        I32,
        /// `u32`
        U32,
        /// `i64`
        I64,
        /// `u64`
        U64,
        /// `f32`
        F32,
        /// `f64`
        F64,
        /// C's `long double`, in 16 bytes. It has arithmetic only on x86-64.
        LongDouble,
        /// A complex number of two `f32`.
        ComplexF32,
        /// A complex number of two `f64`.
        ComplexF64,
        /// A complex number of two `long double`.
        ComplexLongDouble,
        /// An `i16` and an `i32` index.
        IndexedI16,
        /// An `i32` and an `i32` index.
        IndexedI32,
        /// An `i64` and an `i32` index.
        IndexedI64,
        /// An `f32` and an `i32` index.
        IndexedF32,
        /// An `f64` and an `i32` index.
        IndexedF64,
        /// A `long double` and an `i32` index.
        IndexedLongDouble,
        /// An `f32` and an `f32` index.
        F32IndexedByF32,
        /// An `f64` and an `f64` index.
        F64IndexedByF64,
        /// `i128`
        I128,
        /// A number of quadruple precision, as Fortran's `REAL*16`. It has arithmetic only on x86-64.
        F128,
        /// A complex number of two of those.
        ComplexF128,
    }
}

coded! {
    // Public: `nemra` re-exports it, so its `pub` items and trait impls must stay.
    /// A built-in reduction. The bitwise and logical ones are for integers only.
    Op {
        /// The sum. Integers wrap.
        Sum,
        /// The product. Integers wrap.
        Product,
        /// The least. A number is preferred to NaN.
        Min,
        /// The greatest. A number is preferred to NaN.
        Max,
        /// The bits that are set in both.
        BitAnd,
        /// The bits that are set in either.
        BitOr,
        /// The bits that are set in exactly one.
        BitXor,
        /// 1 if both are not zero, else 0.
        LogicalAnd,
        /// 1 if either is not zero, else 0.
        LogicalOr,
        /// 1 if exactly one is not zero, else 0.
        LogicalXor,
    }
}

impl Scalar {
    /// The size of one element in bytes.
    #[inline]
    pub const fn size(self) -> usize {
        match self {
            Self::I8 | Self::U8 => 1,
            Self::I16 | Self::U16 => 2,
            Self::I32 | Self::U32 | Self::F32 => 4,
            Self::IndexedI16 => 6,
            Self::I64 | Self::U64 | Self::F64 => 8,
            Self::ComplexF32 | Self::IndexedI32 | Self::IndexedF32 | Self::F32IndexedByF32 => 8,
            Self::IndexedI64 | Self::IndexedF64 => 12,
            Self::LongDouble | Self::ComplexF64 | Self::F64IndexedByF64 | Self::I128 | Self::F128 => 16,
            Self::IndexedLongDouble => 20,
            Self::ComplexLongDouble | Self::ComplexF128 => 32,
        }
    }
}
