//! How the members' elements are combined.

use nemra_base::{Error, ErrorKind, Result};
use nemra_reduce::{Kernel, Op, Scalar, kernel};

// Public: `nemra` re-exports it, so its `pub` items and trait impls must stay.
/// A user's reduction. Given `left` and `right`, which hold equally many whole elements, it sets each element of
/// `right` to `left op right`.
pub type Combine<'a> = dyn Fn(&[u8], &mut [u8]) -> Result<(), String> + 'a;

// Public: `nemra` re-exports it, so its `pub` items and trait impls must stay.
/// A reduction on bytes.
#[derive(Clone, Copy)]
pub struct Reducer<'a> {
    pub(crate) code: Code<'a>,
    pub(crate) operands: Operands,
    /// A number for each built-in one. Closures cannot be told apart, and have 0.
    pub(crate) operation: u16,
}

#[derive(Clone, Copy)]
pub(crate) enum Code<'a> {
    Kernel(Kernel),
    Callback(&'a Combine<'a>),
}

/// What a schedule must know of a reduction.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Operands {
    /// The size of an element.
    pub(crate) size: usize,
    pub(crate) commutative: bool,
    /// The result can only replace the right operand.
    pub(crate) two_address: bool,
}

impl Operands {
    /// For collectives that only move data.
    pub(crate) const BYTES: Self = Self { size: 1, commutative: true, two_address: false };
}

impl<'a> Reducer<'a> {
    /// A built-in reduction, if the type has that operation.
    #[inline]
    pub fn builtin(op: Op, scalar: Scalar) -> Option<Self> {
        let code = Code::Kernel(kernel(op, scalar)?);
        // Only elements that divide a cache line are combined as they arrive, which takes three addresses.
        let operands =
            Operands { size: scalar.size(), commutative: true, two_address: !scalar.size().is_power_of_two() };
        Some(Self { code, operands, operation: (op as u16 + 1) << 8 | scalar as u16 })
    }

    /// An associative reduction on elements of `size` bytes. Unless it is `commutative`, operands are combined in
    /// the order of their ranks. An error from `combine` fails the collective.
    ///
    /// The library's own buffers are aligned to 64 bytes, and are only ever cut between elements.
    #[inline]
    pub fn custom(size: usize, commutative: bool, combine: &'a Combine<'a>) -> Self {
        let operands = Operands { size: size.max(1), commutative, two_address: true };
        Self { code: Code::Callback(combine), operands, operation: 0 }
    }
}

/// Sets each element of `right` to `left op right`, with no communication.
pub fn reduce_local(reducer: &Reducer<'_>, left: &[u8], right: &mut [u8]) -> Result<()> {
    let (len, size) = (right.len(), reducer.operands.size);
    if left.len() != len || !len.is_multiple_of(size) {
        let text = format!("cannot combine {} bytes with {len}: give equally many elements of {size}", left.len());
        return Err(Error::new(ErrorKind::InvalidArgument, text));
    }
    match reducer.code {
        Code::Kernel(kernel) => {
            let right = right.as_mut_ptr();
            // SAFETY: both slices hold `len` bytes, and cannot overlap.
            unsafe { kernel.combine(right, left.as_ptr(), right, len) };
            Ok(())
        }
        Code::Callback(combine) => combine(left, right).map_err(refusal),
    }
}

/// The error of a callback.
#[cold]
pub(crate) fn refusal(why: String) -> Error {
    Error::new(ErrorKind::InvalidArgument, why)
}

impl std::fmt::Debug for Reducer<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Reducer").field("size", &self.operands.size).finish_non_exhaustive()
    }
}
