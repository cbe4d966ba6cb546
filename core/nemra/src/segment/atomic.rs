//! Atomic updates: of one word, and of arrays element by element.

use bytemuck::Pod;
use nemra_base::{OpId, RawBuf};
use nemra_channel::{Action, Update};
use nemra_reduce::{Op, Scalar};

use super::Segment;
use crate::buffer::{raw, raw_mut};
use crate::collectives::{Integer, Number};
use crate::{Error, ErrorKind, Result};

mod sealed {
    pub trait Accumulates<T> {
        #[doc(hidden)]
        const ACTION: super::Action;
        #[doc(hidden)]
        const SCALAR: super::Scalar;
    }
}

/// What [`Segment::accumulate`] can do to elements of type `T`: a built-in [`Reduction`](crate::Reduction), or
/// [`Replace`].
pub trait Accumulation<T>: sealed::Accumulates<T> {}

impl<T, A: sealed::Accumulates<T>> Accumulation<T> for A {}

/// Accumulates by storing the new element.
#[derive(Clone, Copy, Debug)]
pub struct Replace;

macro_rules! accumulations {
    ($($type:ty, $class:ident: $action:expr;)*) => {$(
        impl<T: $class> sealed::Accumulates<T> for $type {
            const ACTION: Action = $action;
            const SCALAR: Scalar = T::SCALAR;
        }
    )*};
}

accumulations! {
    Replace, Number: Action::Replace;
    crate::Sum, Number: Action::Accumulate(Op::Sum);
    crate::Product, Number: Action::Accumulate(Op::Product);
    crate::Min, Number: Action::Accumulate(Op::Min);
    crate::Max, Number: Action::Accumulate(Op::Max);
    crate::BitAnd, Integer: Action::Accumulate(Op::BitAnd);
    crate::BitOr, Integer: Action::Accumulate(Op::BitOr);
    crate::BitXor, Integer: Action::Accumulate(Op::BitXor);
    crate::LogicalAnd, Integer: Action::Accumulate(Op::LogicalAnd);
    crate::LogicalOr, Integer: Action::Accumulate(Op::LogicalOr);
    crate::LogicalXor, Integer: Action::Accumulate(Op::LogicalXor);
}

/// Atomic updates. Each element is updated atomically against all other updates, by any member, but not against puts
/// and gets. One rank's updates of a member take effect in order. An offset must be a multiple of the element's size.
impl Segment<'_> {
    /// Adds to a word, wrapping, and returns its former value. Adding 0 reads it.
    #[inline]
    pub fn fetch_add(&self, rank: usize, offset: usize, addend: u64) -> Result<u64> {
        self.update_word(&self.parts().data, rank, offset, Action::Accumulate(Op::Sum), addend)
    }

    /// Stores a word, and returns its former value.
    #[inline]
    pub fn swap(&self, rank: usize, offset: usize, new: u64) -> Result<u64> {
        self.update_word(&self.parts().data, rank, offset, Action::Replace, new)
    }

    /// Stores `new` if the word is `expected`, and returns its former value.
    #[inline]
    pub fn compare_and_swap(&self, rank: usize, offset: usize, expected: u64, new: u64) -> Result<u64> {
        self.update_word(&self.parts().data, rank, offset, Action::CompareAndSwap(expected.to_ne_bytes()), new)
    }

    /// Combines the elements from `offset` on with `data`, and returns once `data` may be reused.
    ///
    /// It has taken effect after a [`flush`](Self::flush).
    pub fn accumulate<T: Pod, A: Accumulation<T>>(
        &self,
        rank: usize,
        offset: usize,
        data: &[T],
        _operation: A,
    ) -> Result<()> {
        let update = Update { action: A::ACTION, scalar: A::SCALAR, operand: raw(data), previous: RawBuf::EMPTY };
        // SAFETY: the buffers outlive the call.
        unsafe { self.update(&self.parts().data, rank, offset, update) }
    }

    /// Like [`accumulate`](Self::accumulate), but returns once it has taken effect, with the former elements in
    /// `previous`, which is as long as `data`.
    pub fn fetch_accumulate<T: Pod, A: Accumulation<T>>(
        &self,
        rank: usize,
        offset: usize,
        data: &[T],
        _operation: A,
        previous: &mut [T],
    ) -> Result<()> {
        check_room(previous.len(), data.len())?;
        let update = Update { action: A::ACTION, scalar: A::SCALAR, operand: raw(data), previous: raw_mut(previous) };
        // SAFETY: the buffers outlive the call.
        unsafe { self.update(&self.parts().data, rank, offset, update) }
    }

    #[inline(always)]
    pub(super) fn update_word(
        &self,
        part: &nemra_channel::Segment,
        rank: usize,
        offset: usize,
        action: Action,
        operand: u64,
    ) -> Result<u64> {
        let (operand, mut previous) = ([operand], [0u64]);
        let update = Update { action, scalar: Scalar::U64, operand: raw(&operand), previous: raw_mut(&mut previous) };
        // SAFETY: the buffers outlive the call.
        unsafe { self.update(part, rank, offset, update) }.map(|()| previous[0])
    }

    /// # Safety
    /// The update's buffers must be valid.
    #[inline(always)]
    unsafe fn update(&self, part: &nemra_channel::Segment, rank: usize, offset: usize, update: Update) -> Result<()> {
        check_aligned(offset, update.scalar)?;
        // SAFETY: the caller vouches for the buffers, and this returns only once the operation has finished.
        self.finish(unsafe { self.start_update(part, rank, offset, update) }?)
    }

    /// # Safety
    /// The update's buffers must stay valid until the operation has finished.
    #[inline(always)]
    pub(crate) unsafe fn start_update(
        &self,
        part: &nemra_channel::Segment,
        rank: usize,
        offset: usize,
        update: Update,
    ) -> Result<OpId> {
        let mut endpoint = self.job().endpoint();
        // SAFETY: the caller vouches for the buffers.
        let op =
            unsafe { endpoint.channel.update(part, rank, offset, update) }.map_err(|cause| endpoint.error(cause))?;
        if !update.previous.is_empty() {
            endpoint.note_read(op);
        }
        Ok(op)
    }
}

/// Only aligned elements are atomic against updates of another width, which the safe methods promise.
#[inline(always)]
pub(super) fn check_aligned(offset: usize, scalar: Scalar) -> Result<()> {
    let size = scalar.size();
    if offset.is_multiple_of(size) {
        return Ok(());
    }
    let text = format!("offset {offset} is misaligned: atomic elements of {size} bytes start at its multiples");
    Err(Error::new(ErrorKind::OutOfBounds, text))
}

pub(super) fn check_room(given: usize, needed: usize) -> Result<()> {
    let misfit = || Error::invalid(format!("`previous` has {given} elements, but `data` has {needed}"));
    if given == needed { Ok(()) } else { Err(misfit()) }
}
