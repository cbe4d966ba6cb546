//! Turns an argument from C into the one that the core's method takes. The two types decide how.

use nemra_mpi::{Arg, In, InOut, Out, Reader, Statuses, Unused, Weights, Writer};

use super::convert::{Decode, Encode};
use super::status;
use super::types::*;
use crate::abi;

/// An argument's name as a type, so that constants can hold it.
pub(crate) trait Named {
    const NAME: &'static str;
}

/// What the core takes for an argument of the type `C`.
pub(crate) trait Argument<C> {
    /// # Safety
    /// As for [`Arg::new`].
    unsafe fn from_c<N: Named>(value: C) -> Self;
}

macro_rules! arguments {
    ($([$($bounds:tt)*] $c:ty => $core:ty: |$value:pat_param, $name:ident| $body:expr;)*) => {$(
        impl<$($bounds)*> Argument<$c> for $core {
            #[inline(always)]
            unsafe fn from_c<$name: Named>($value: $c) -> Self {
                // SAFETY: the caller keeps the contract, and each reader and writer is made for this `C`.
                unsafe { $body }
            }
        }
    )*};
}

arguments! {
    [T: Copy, C: Decode<T>] C => Arg<T>: |value, N| Arg::new(const { &N::NAME }, value.decode());
    [T: Copy, C: Decode<T>] *const C => In<T>: |start, N| In::new(start.cast(), const { &reader::<N, C, T>() });
    [T: Copy, C: Decode<T>] *mut C => In<T>: |start, N| Self::from_c::<N>(start.cast_const());
    [T: Copy, C: Encode<T>] *mut C => Out<T>: |start, N| Out::new(start.cast(), const { &writer::<N, C, T>() });
    [T: Copy, C: Decode<T> + Encode<T>] *mut C => InOut<T>:
        |start, N| InOut::new(start.cast(), const { &(reader::<N, C, T>(), writer::<N, C, T>()) });
    [] *const c_int => Weights<In<isize>>: |start, N| Weights(weights(start).map(|start| In::from_c::<N>(start)));
    [] *mut c_int => Weights<Out<usize>>:
        |start, N| Weights(weights(start).map(|start| Out::from_c::<N>(start.cast_mut())));
    [] *mut MPI_Status => Statuses: |start, N| Statuses::new(status::unless_ignored(start), &status::LAYOUT);
    [] *const MPI_Status => Statuses: |start, N| Self::from_c::<N>(start.cast_mut());
}

impl<C> Argument<C> for Unused {
    unsafe fn from_c<N: Named>(_: C) -> Self {
        Self
    }
}

/// `MPI_WEIGHTS_EMPTY` becomes null, so that it is an error to read from it.
fn weights(start: *const c_int) -> Option<*const c_int> {
    (start.addr() != abi::UNWEIGHTED).then_some(if start.addr() == abi::WEIGHTS_EMPTY {
        std::ptr::null()
    } else {
        start
    })
}

const fn reader<N: Named, C: Decode<T>, T>() -> Reader<T> {
    #[inline(always)]
    unsafe fn read<C: Decode<T>, T>(start: *const c_void, index: usize) -> T {
        // SAFETY: the core passes the start of an array of `C` that reaches the index.
        unsafe { start.cast::<C>().add(index).read() }.decode()
    }
    Reader { name: N::NAME, read: read::<C, T> }
}

const fn writer<N: Named, C: Encode<T>, T>() -> Writer<T> {
    #[inline(always)]
    unsafe fn write<C: Encode<T>, T>(start: *mut c_void, index: usize, value: T) {
        // SAFETY: as in `reader`.
        unsafe { start.cast::<C>().add(index).write(C::encode(value)) }
    }
    Writer { name: N::NAME, write: write::<C, T> }
}
