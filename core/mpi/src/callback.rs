//! The program's own functions, which the library calls through its binding.

use std::ffi::c_void;

use crate::error::Code;
use crate::handle::{KeyHandle, Object, TypeHandle};
use crate::threads;

/// A function of the program's that takes what `A` is converted to, and whose result is converted to `R`.
#[derive(Clone, Copy)]
pub struct Callback<A, R> {
    address: *const (),
    invoke: unsafe fn(*const (), A) -> R,
}

impl<A, R> Callback<A, R> {
    /// # Safety
    /// `invoke` must be able to call `address` at any time, with arguments such as the standard describes.
    pub unsafe fn new(address: *const (), invoke: unsafe fn(*const (), A) -> R) -> Self {
        Self { address, invoke }
    }

    pub(crate) fn call(&self, arguments: A) -> R {
        // SAFETY: its maker vouches for that, and this crate passes what the standard says.
        threads::outside(|| unsafe { (self.invoke)(self.address, arguments) })
    }

    pub(crate) fn is_same(&self, other: &Self) -> bool {
        self.address == other.address
    }
}

/// Combines so many elements at the first address into those at the second.
pub type UserFunction = Callback<(*mut u8, *mut u8, usize, TypeHandle), ()>;

/// An error handler.
pub type HandlerFunction = Callback<(Object, Code), ()>;

/// Given an attribute's object, key, the key's extra state and the value, it gives a duplicate's value, if any.
pub type CopyFunction = Callback<(Object, KeyHandle, *mut c_void, *mut c_void), Result<Option<*mut c_void>, Code>>;

/// Given the same, it frees the value.
pub type DeleteFunction = Callback<(Object, KeyHandle, *mut c_void, *mut c_void), Result<(), Code>>;
