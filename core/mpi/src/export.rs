//! The boundary with C: how a function is exported, and how its arguments are read and written.

use std::ffi::CStr;
use std::fmt::Display;
use std::panic::{AssertUnwindSafe, catch_unwind};

use crate::abi::*;
use crate::error::{Error, Result};
use crate::memory::ensure_memory;
use crate::{environment, errhandler};

/// Exports each function under its `MPI_` and `PMPI_` names, and records its prototype for the header.
///
/// In a body, every argument is an [`Arg`]. An error goes to the handler of the argument named `comm` or `win`, and
/// leaves a new handle null. The functions have no names in Rust, so the library cannot call them, and a profiler sees
/// only the program's calls.
macro_rules! functions {
    ($(fn $name:ident($($arg:ident: $type:ty),* $(,)?) $(-> $value:ty)? $body:block)*) => {
        $(const _: () = {
            #[allow(unused_parens, reason = "with no type in them, they are the unit")]
            type Value = ($($value)?);
            type Returned = <Value as $crate::export::Outcome>::C;

            #[unsafe(export_name = concat!("P", stringify!($name)))]
            unsafe extern "C" fn profiled($($arg: $type),*) -> Returned {
                $crate::export::call::<Value>(&stringify!($name), owner!($($arg $arg)*), #[inline(always)] move || {
                    // SAFETY: the C caller keeps the crate's contract.
                    $(let $arg = unsafe { $crate::export::Arg::new(&stringify!($arg), $arg) };)*
                    let result = $crate::export::run::<Value>(#[inline(always)] move || $body);
                    result.inspect_err(|_| { $(null_if_new!($arg $arg);)* })
                })
            }

            #[unsafe(export_name = stringify!($name))]
            unsafe extern "C" fn standard($($arg: $type),*) -> Returned {
                // SAFETY: both have the same contract.
                unsafe { profiled($($arg),*) }
            }
        };)*

        #[cfg(test)]
        pub(crate) const PROTOTYPES: &[$crate::header::Prototype] = &[$($crate::header::Prototype {
            name: stringify!($name),
            returns: stringify!($($value)?),
            arguments: &[$((stringify!($arg), stringify!($type))),*],
        }),*];
    };
}

/// Picks the communicator or window from a list in which each argument's name stands twice.
macro_rules! owner {
    () => { $crate::abi::MPI_COMM_NULL };
    (comm $handle:ident $($rest:ident)*) => { $handle };
    (win $handle:ident $($rest:ident)*) => { $handle };
    ($name:ident $value:ident $($rest:ident)*) => { owner!($($rest)*) };
}

/// Takes an argument's name twice, and nulls it if it is the place for a new object's handle.
macro_rules! null_if_new {
    (newcomm $place:ident) => {
        drop($place.set($crate::abi::MPI_COMM_NULL))
    };
    (newgroup $place:ident) => {
        drop($place.set($crate::abi::MPI_GROUP_NULL))
    };
    (newinfo $place:ident) => {
        drop($place.set($crate::abi::MPI_INFO_NULL))
    };
    (newop $place:ident) => {
        drop($place.set($crate::abi::MPI_OP_NULL))
    };
    (newrequest $place:ident) => {
        drop($place.set($crate::abi::MPI_REQUEST_NULL))
    };
    (newtype $place:ident) => {
        drop($place.set($crate::abi::MPI_DATATYPE_NULL))
    };
    (newwin $place:ident) => {
        drop($place.set($crate::abi::MPI_WIN_NULL))
    };
    ($name:ident $value:ident) => {};
}

/// What a function's body gives, and how C gets it.
pub(crate) trait Outcome {
    type C: From<int>;
    fn into_c(self) -> Self::C;
}

impl Outcome for () {
    type C = int;
    #[inline(always)]
    fn into_c(self) -> int {
        MPI_SUCCESS
    }
}

impl Outcome for f64 {
    type C = Self;
    fn into_c(self) -> Self {
        self
    }
}

/// A reference to a reference, so that it takes one register.
type Name = &'static &'static str;

#[inline(always)]
pub(crate) fn call<V: Outcome>(name: Name, owner: int, body: impl FnOnce() -> Result<V>) -> V::C {
    match catch_unwind(AssertUnwindSafe(body)) {
        Ok(Ok(value)) => value.into_c(),
        Ok(Err(error)) => errhandler::raise(name, owner, error).into(),
        Err(_) => panicked(name),
    }
}

/// Gives `?` in a body somewhere to return to.
#[inline(always)]
pub(crate) fn run<V>(body: impl FnOnce() -> Result<V>) -> Result<V> {
    body()
}

/// Transfers may be under way in memory that unwinding has freed, so the job cannot go on.
#[cold]
fn panicked(name: &str) -> ! {
    environment::abort(MPI_ERR_INTERN, &format!("{name}: internal error"))
}

/// An argument from C, with its name for error messages.
#[derive(Clone, Copy)]
pub(crate) struct Arg<T> {
    name: Name,
    value: T,
}

impl<T: Copy> Arg<T> {
    /// # Safety
    /// `value` keeps the crate's contract, and the result is not kept beyond the call.
    #[inline(always)]
    pub(crate) unsafe fn new(name: Name, value: T) -> Self {
        Self { name, value }
    }

    #[inline(always)]
    pub(crate) fn raw(self) -> T {
        self.value
    }

    /// A number that was found in this argument, under its name.
    #[inline(always)]
    pub(crate) fn holding(self, value: int) -> Arg<int> {
        Arg { name: self.name, value }
    }

    #[cold]
    #[inline(never)]
    pub(crate) fn error(self, class: int, complaint: impl Display) -> Error {
        Error::new(class, format!("argument `{}` {complaint}", self.name))
    }
}

impl Arg<int> {
    #[cold]
    #[inline(never)]
    pub(crate) fn is_not(self, class: int, wanted: &str) -> Error {
        self.error(class, format_args!("has the value {}, which is not {wanted}", self.value))
    }

    #[inline(always)]
    pub(crate) fn natural(self, class: int) -> Result<usize> {
        usize::try_from(self.value).map_err(|_| self.is_not(class, "zero or more"))
    }

    #[inline(always)]
    pub(crate) fn count(self) -> Result<usize> {
        self.natural(MPI_ERR_COUNT)
    }

    #[inline(always)]
    pub(crate) fn below(self, limit: usize, class: int) -> Result<usize> {
        if (self.value as usize) < limit { Ok(self.value as usize) } else { Err(self.out_of_range(limit, class)) }
    }

    #[cold]
    #[inline(never)]
    fn out_of_range(self, limit: usize, class: int) -> Error {
        self.is_not(class, &format!("in the range 0 to {}", limit as isize - 1))
    }
}

impl<F: Copy> Arg<Option<F>> {
    pub(crate) fn function(self) -> Result<F> {
        self.value.ok_or_else(|| self.error(MPI_ERR_ARG, "is a null pointer"))
    }
}

impl<T> Arg<*const T> {
    #[inline(always)]
    pub(crate) fn slice<'call>(self, len: usize) -> Result<&'call [T]> {
        if len == 0 {
            return Ok(&[]);
        }
        // SAFETY: by the contract, it leads to as many elements as the other arguments say.
        Ok(unsafe { std::slice::from_raw_parts(self.cast_mut().checked()?, len) })
    }

    #[inline(always)]
    pub(crate) fn cast_mut(self) -> Arg<*mut T> {
        Arg { name: self.name, value: self.value.cast_mut() }
    }

    pub(crate) fn cast<U>(self) -> Arg<*const U> {
        Arg { name: self.name, value: self.value.cast() }
    }
}

impl Arg<*const int> {
    /// Converts each of an array's first `len` numbers.
    pub(crate) fn each<U>(self, len: usize, convert: impl FnMut(Arg<int>) -> Result<U>) -> Result<Vec<U>> {
        ensure_memory(len.saturating_mul(size_of::<U>()))?;
        self.slice(len)?.iter().map(|&value| self.holding(value)).map(convert).collect()
    }
}

impl Arg<*const c_char> {
    pub(crate) fn text<'call>(self) -> Result<&'call [u8]> {
        // SAFETY: by the contract, it is a C string.
        Ok(unsafe { CStr::from_ptr(self.cast_mut().checked()?) }.to_bytes())
    }
}

impl<T> Arg<*mut T> {
    #[inline(always)]
    pub(crate) fn checked(self) -> Result<*mut T> {
        if self.value.is_null() { Err(self.error(MPI_ERR_ARG, "is a null pointer")) } else { Ok(self.value) }
    }

    #[inline(always)]
    pub(crate) fn set(self, value: T) -> Result<()> {
        // SAFETY: by the contract, it is writable.
        self.checked().map(|place| unsafe { place.write(value) })
    }

    /// Makes the value only if there is a place for it.
    #[inline(always)]
    pub(crate) fn set_with(self, make: impl FnOnce() -> Result<T>) -> Result<()> {
        self.checked()?;
        self.set(make()?)
    }

    #[inline(always)]
    pub(crate) fn slice<'call>(self, len: usize) -> Result<&'call mut [T]> {
        if len == 0 {
            return Ok(&mut []);
        }
        // SAFETY: by the contract, it leads to as many elements as the other arguments say, and no other does.
        Ok(unsafe { std::slice::from_raw_parts_mut(self.checked()?, len) })
    }

    /// Writes `values` to an array that has room for them.
    pub(crate) fn fill(self, values: impl IntoIterator<Item = T>) -> Result<()> {
        let mut values = values.into_iter().enumerate();
        values.try_for_each(|(index, value)| self.checked().and_then(|_| self.at(index).set(value)))
    }

    #[inline(always)]
    pub(crate) fn at(self, index: usize) -> Self {
        Self { value: self.value.wrapping_add(index), ..self }
    }

    pub(crate) fn cast<U>(self) -> Arg<*mut U> {
        Arg { name: self.name, value: self.value.cast() }
    }
}

impl Arg<*mut int> {
    #[inline(always)]
    pub(crate) fn get(self) -> Result<Arg<int>> {
        // SAFETY: by the contract, it is readable.
        Ok(self.holding(unsafe { self.checked()?.read() }))
    }

    /// A number that does not fit is `MPI_UNDEFINED`.
    pub(crate) fn set_size(self, size: usize) -> Result<()> {
        self.set(size.try_into().unwrap_or(MPI_UNDEFINED))
    }

    pub(crate) fn set_flag(self, flag: bool) -> Result<()> {
        self.set(flag.into())
    }
}

impl Arg<*mut c_char> {
    /// Writes as much of `text` as fits in `room` bytes with its terminator, and returns that length.
    pub(crate) fn set_text(self, text: impl AsRef<[u8]>, room: int) -> Result<int> {
        let text = text.as_ref();
        let len = text.len().min(room.max(1) as usize - 1);
        self.cast().fill(text[..len].iter().copied().chain([0])).map(|()| len as int)
    }
}
