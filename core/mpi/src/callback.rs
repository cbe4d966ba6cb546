//! The program's own functions, which the library calls through its binding.

use std::ffi::c_void;

use crate::constants::ErrorClass::MPI_ERR_OTHER;
use crate::error::{Code, Error, Source};
use crate::handle::{KeyHandle, Object, TypeHandle};
use crate::status::Status;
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

/// An error handler. It gives the code back, and may have changed it.
pub type HandlerFunction = Callback<(Object, Code), Code>;

/// Given an attribute's object, key, the key's extra state and the value, it gives a duplicate's value, if any.
pub type CopyFunction = Callback<(Object, KeyHandle, *mut c_void, *mut c_void), Result<Option<*mut c_void>, Code>>;

/// Given the same, it frees the value.
pub type DeleteFunction = Callback<(Object, KeyHandle, *mut c_void, *mut c_void), Result<(), Code>>;

/// Given a generalised request's extra state, it gives the status.
pub type QueryFunction = Callback<*mut c_void, (Status, Result<(), Code>)>;

/// Given that state, it frees it.
pub type FreeFunction = Callback<*mut c_void, Result<(), Code>>;

/// Given that state and whether the request is complete, it cancels the request.
pub type CancelFunction = Callback<(*mut c_void, bool), Result<(), Code>>;

/// Converts between the program's buffer of a datatype and so many basic elements in a file's form. Then come the first
/// one's position among the buffer's, and the extra state.
pub type ConversionFunction = Callback<(*mut u8, TypeHandle, usize, *mut u8, usize, *mut c_void), Result<(), Code>>;

/// Given a predefined datatype and the extra state, it gives an element's length in a file.
pub type ExtentFunction = Callback<(TypeHandle, *mut c_void), Result<isize, Code>>;

/// The error for the `code` that the program's `function` has returned.
pub(crate) fn failure(function: &str, code: Code) -> Error {
    let class = if let Code::Library(class, _) = code { class } else { MPI_ERR_OTHER };
    Error::new(class, format!("{function} returned {code}")).coming_from(Source::Callback(code))
}
