//! Exports a procedure to C: the call into the core, and what becomes of its error.

use std::panic::{AssertUnwindSafe, catch_unwind};

use nemra_mpi::constants::ErrorClass::MPI_ERR_INTERN;
use nemra_mpi::handle::Object;
use nemra_mpi::{Code, Error, Library, Raised};

use super::convert::{Encode, Nullable};
use super::types::*;

struct OneThreadAtATime(Library);

// SAFETY: under `MPI_THREAD_MULTIPLE` each call enters the library, and otherwise the program orders its threads' calls.
// Those that any thread may make at any time read only atomics, as `Library` says.
unsafe impl Sync for OneThreadAtATime {}

#[inline(always)]
pub(crate) fn library() -> &'static Library {
    static LIBRARY: OneThreadAtATime = OneThreadAtATime(Library::new(crate::abi::ABI));
    &LIBRARY.0
}

/// Exports each procedure under its `MPI_` and `PMPI_` names, as a call of a method of the core's.
///
/// An error goes to the handler of the `owner`, and leaves the handles that the procedure `makes` null. The functions
/// have no names in Rust, so the library cannot call them, and a profiler sees only the program's calls.
///
/// A method may be `given` a last argument that says whether this is the large-count form.
///
/// A method that comes `after` a short path converts the arguments anew, so that the short path converts only for the
/// cases that it takes.
macro_rules! procedures {
    ($($name:ident $args:tt -> $returns:ty = $method:ident $on_error:tt $(after $short:ident)?;)*) => {
        $(procedures!(@export $name $args $args $returns, $method $on_error $($short)?);)*
    };
    (@export $name:ident ($($arg:ident: $type:ty),*) $args:tt $returns:ty, $method:ident $on_error:tt $($short:ident)?) => {
        const _: () = {
            $(struct $arg {}
            impl Named for $arg {
                const NAME: &'static str = stringify!($arg);
            })*

            $(#[doc = stringify!($short)] #[inline(never)])?
            unsafe extern "C" fn general($($arg: $type),*) -> $returns {
                procedures!(@call $name $args $method $on_error)
            }

            #[inline(never)]
            unsafe extern "C" fn alone($($arg: $type),*) -> $returns {
                $(if let Some(returned) = procedures!(@call $name $args $short $on_error) {
                    return returned;
                })?
                // SAFETY: both have the same contract.
                unsafe { general($($arg),*) }
            }

            unsafe extern "C" fn among_threads($($arg: $type),*) -> $returns {
                let _entered = library().enter(stringify!($method), procedures!(@owner $on_error));
                // SAFETY: both have the same contract.
                unsafe { alone($($arg),*) }
            }

            // With a branch in place of this table, the compiler would copy the arguments that are on the stack.
            static WAYS: [unsafe extern "C" fn($($type),*) -> $returns; 2] = [alone, among_threads];

            #[unsafe(export_name = concat!("P", stringify!($name)))]
            unsafe extern "C" fn profiled($($arg: $type),*) -> $returns {
                // SAFETY: all have the same contract.
                unsafe { nemra_mpi::by_thread_level(&WAYS)($($arg),*) }
            }

            #[unsafe(export_name = stringify!($name))]
            unsafe extern "C" fn standard($($arg: $type),*) -> $returns {
                // SAFETY: both have the same contract.
                unsafe { profiled($($arg),*) }
            }
        };
    };
    (@owner [$(owner $kind:ident($owner:ident),)? $(makes $made:ident,)* $(given $given:literal,)?]) => {
        None$(.or(Some(Object::$kind($owner.decode()))))?
    };
    (@call $name:ident ($($arg:ident: $type:ty),*) $method:ident
        [$(owner $kind:ident($owner:ident),)? $(makes $made:ident,)* $(given $given:literal,)?]) => {
        guarded(&stringify!($name), #[inline(always)] move || {
            // SAFETY: the program keeps the contract, and the core keeps no argument beyond the call.
            let outcome = library().$method($(unsafe { Argument::from_c::<$arg>($arg) },)* $($given)?);
            outcome.into_c(#[inline(always)] move |error| {
                // SAFETY: by the contract, each is null or writable.
                $(unsafe { clear($made) };)*
                raise(&stringify!($name), procedures!(@owner [$(owner $kind($owner),)?]), error)
            })
        })
    };
}

/// What a method of the core's returns.
pub(crate) trait Outcome: Sized {
    type C;
    fn into_c(self, failed: impl FnOnce(Error) -> c_int) -> Self::C;
}

impl Outcome for Result<(), Error> {
    type C = c_int;

    #[inline(always)]
    fn into_c(self, failed: impl FnOnce(Error) -> c_int) -> c_int {
        match self {
            Ok(()) => c_int::encode(Code::SUCCESS),
            Err(error) => failed(error),
        }
    }
}

impl Outcome for Option<Result<(), Error>> {
    type C = Option<c_int>;

    #[inline(always)]
    fn into_c(self, failed: impl FnOnce(Error) -> c_int) -> Self::C {
        Some(self?.into_c(failed))
    }
}

macro_rules! never_fail {
    ($($value:ty)*) => {$(
        impl Outcome for $value {
            type C = Self;

            fn into_c(self, _: impl FnOnce(Error) -> c_int) -> Self {
                self
            }
        }
    )*};
}

never_fail!(f64 MPI_Aint);

impl Outcome for bool {
    type C = c_int;

    fn into_c(self, _: impl FnOnce(Error) -> c_int) -> c_int {
        self.into()
    }
}

/// A procedure's name. It is a reference to a reference, so that it takes one register.
type Name = &'static &'static str;

#[inline(always)]
pub(crate) fn guarded<R>(name: Name, call: impl FnOnce() -> R) -> R {
    match catch_unwind(AssertUnwindSafe(call)) {
        Ok(returned) => returned,
        Err(_) => panicked(name),
    }
}

/// The job cannot go on: transfers may be under way in memory that unwinding has freed.
#[cold]
#[inline(never)]
fn panicked(name: Name) -> ! {
    library().end_job(c_int::encode(MPI_ERR_INTERN), &format!("{name}: internal error"))
}

#[cold]
#[inline(never)]
pub(crate) fn raise(name: Name, owner: Option<Object>, error: Error) -> c_int {
    match library().raise(name, owner, error) {
        Raised::Return(code) => c_int::encode(code),
        Raised::Abort(code, message) => library().end_job(c_int::encode(code), &message),
    }
}

/// # Safety
/// `place` is null or writable.
pub(crate) unsafe fn clear<H: Nullable>(place: *mut H) {
    if !place.is_null() {
        // SAFETY: the caller vouches for it.
        unsafe { place.write(H::null()) };
    }
}
