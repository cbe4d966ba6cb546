//! Calls the program's own functions for the core.

use std::mem::transmute;

use nemra_mpi::handle::{KeyHandle, Object, TypeHandle};
use nemra_mpi::{Callback, Code, CopyFunction, DeleteFunction, HandlerFunction, UserFunction};

use crate::convert::{Decode, Encode};
use crate::types::*;

/// Each body runs with `function` as the program gave it, and with the core's arguments.
macro_rules! callbacks {
    ($($c:ty => $core:ty: |$function:ident, $arguments:tt: $types:ty| -> $result:ty $body:block)*) => {$(
        impl Decode<Option<$core>> for Option<$c> {
            fn decode(self) -> Option<$core> {
                unsafe fn invoke(address: *const (), $arguments: $types) -> $result {
                    // SAFETY: the address was made from this type below.
                    let $function = unsafe { transmute::<*const (), $c>(address) };
                    $body
                }
                // SAFETY: by the contract, the program's function is what its type says.
                self.map(|function| unsafe { Callback::new(function as *const (), invoke) })
            }
        }
    )*};
}

type Attribute = (Object, KeyHandle, *mut c_void, *mut c_void);

callbacks! {
    MPI_User_function => UserFunction: |combine, (from, into, count, datatype): (*mut u8, *mut u8, usize, TypeHandle)| -> () {
        // SAFETY: the core passes that many elements at both addresses.
        unsafe { combine(from.cast(), into.cast(), &mut c_int::encode(count), &mut MPI_Datatype::encode(datatype)) }
    }

    MPI_Comm_errhandler_function => HandlerFunction: |handle, (object, code): (Object, Code)| -> () {
        // SAFETY: both pointers outlive the call.
        unsafe { handle(&mut number(object), &mut c_int::encode(code)) }
    }

    MPI_Copy_function => CopyFunction: |copy, (object, key, state, value): Attribute| -> Result<Option<*mut c_void>, Code> {
        let (mut copied, mut keep) = (std::ptr::null_mut(), 0);
        // SAFETY: `state` and `value` are the program's own, and the places for results outlive the call.
        succeeded(unsafe { copy(number(object), c_int::encode(key), state, value, &mut copied, &mut keep) })?;
        Ok((keep != 0).then_some(copied))
    }

    MPI_Delete_function => DeleteFunction: |delete, (object, key, state, value): Attribute| -> Result<(), Code> {
        // SAFETY: `state` and `value` are the program's own.
        succeeded(unsafe { delete(number(object), c_int::encode(key), value, state) })
    }
}

fn number(object: Object) -> c_int {
    match object {
        Object::Comm(handle) => MPI_Comm::encode(handle).into(),
        Object::Datatype(handle) => MPI_Datatype::encode(handle).into(),
        Object::Window(handle) => MPI_Win::encode(handle).into(),
    }
}

fn succeeded(number: c_int) -> Result<(), Code> {
    match number.decode() {
        Code::SUCCESS => Ok(()),
        code => Err(code),
    }
}

/// `MPI_DUP_FN`, under the name that programs built for MPICH ask for.
#[unsafe(export_name = "MPIR_Dup_fn")]
unsafe extern "C" fn duplicate(
    _object: c_int,
    _key: c_int,
    _state: *mut c_void,
    value: *mut c_void,
    copied: *mut *mut c_void,
    keep: *mut c_int,
) -> c_int {
    // SAFETY: a copy function is given places for both results.
    unsafe { (*copied, *keep) = (value, 1) };
    c_int::encode(Code::SUCCESS)
}
