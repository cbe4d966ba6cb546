//! Calls the program's own functions for the core.

use std::mem::transmute;

use nemra_mpi::handle::{KeyHandle, Object, TypeHandle};
use nemra_mpi::{
    Callback, CancelFunction, Code, ConversionFunction, CopyFunction, DeleteFunction, ExtentFunction, FreeFunction,
    HandlerFunction, QueryFunction, Status, UserFunction,
};

use super::convert::{Decode, Encode};
use super::status;
use super::types::*;
use crate::abi;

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

type Conversion = (*mut u8, TypeHandle, usize, *mut u8, usize, *mut c_void);
type Attribute = (Object, KeyHandle, *mut c_void, *mut c_void);

callbacks! {
    MPI_User_function => UserFunction: |combine, (from, into, count, datatype): (*mut u8, *mut u8, usize, TypeHandle)| -> () {
        // SAFETY: the core passes that many elements at both addresses.
        unsafe { combine(from.cast(), into.cast(), &mut c_int::encode(count), &mut MPI_Datatype::encode(datatype)) }
    }

    MPI_User_function_c => UserFunction: |combine, (from, into, count, datatype): (*mut u8, *mut u8, usize, TypeHandle)| -> () {
        // SAFETY: as above.
        unsafe { combine(from.cast(), into.cast(), &mut MPI_Count::encode(count), &mut MPI_Datatype::encode(datatype)) }
    }

    MPI_Grequest_query_function => QueryFunction: |query, state: *mut c_void| -> (Status, Result<(), Code>) {
        // SAFETY: `state` is the program's own, and the status outlives the call.
        status::filled_by(|status| succeeded(unsafe { query(state, status) }))
    }

    MPI_Grequest_free_function => FreeFunction: |free, state: *mut c_void| -> Result<(), Code> {
        // SAFETY: `state` is the program's own.
        succeeded(unsafe { free(state) })
    }

    MPI_Grequest_cancel_function => CancelFunction: |cancel, (state, is_complete): (*mut c_void, bool)| -> Result<(), Code> {
        // SAFETY: as above.
        succeeded(unsafe { cancel(state, is_complete.into()) })
    }

    MPI_Datarep_conversion_function => ConversionFunction:
        |convert, (own, datatype, count, stored, position, state): Conversion| -> Result<(), Code> {
        let (datatype, position) = (MPI_Datatype::encode(datatype), MPI_Offset::encode(position));
        // SAFETY: the core passes the program's buffer, and room for that many elements.
        succeeded(unsafe { convert(own.cast(), datatype, c_int::encode(count), stored.cast(), position, state) })
    }

    MPI_Datarep_conversion_function_c => ConversionFunction:
        |convert, (own, datatype, count, stored, position, state): Conversion| -> Result<(), Code> {
        let (datatype, position) = (MPI_Datatype::encode(datatype), MPI_Offset::encode(position));
        // SAFETY: as above.
        succeeded(unsafe { convert(own.cast(), datatype, MPI_Count::encode(count), stored.cast(), position, state) })
    }

    MPI_Datarep_extent_function => ExtentFunction: |measure, (datatype, state): (TypeHandle, *mut c_void)| -> Result<isize, Code> {
        let mut extent = 0;
        // SAFETY: `state` is the program's own, and the place for the result outlives the call.
        succeeded(unsafe { measure(MPI_Datatype::encode(datatype), &mut extent, state) }).map(|()| extent)
    }

    MPI_Comm_errhandler_function => HandlerFunction: |handle, (object, code): (Object, Code)| -> Code {
        let mut code = c_int::encode(code);
        // SAFETY: both pointers outlive the call.
        unsafe { handle(&mut (number(object) as isize), &mut code) };
        code.decode()
    }

    MPI_Copy_function => CopyFunction: |copy, (object, key, state, value): Attribute| -> Result<Option<*mut c_void>, Code> {
        if abi::is_dup_fn(copy as usize) {
            return Ok(Some(value));
        }
        let (mut copied, mut keep) = (std::ptr::null_mut(), 0);
        // SAFETY: `state` and `value` are the program's own, and the places for results outlive the call.
        succeeded(unsafe { copy(number(object) as RawHandle, c_int::encode(key), state, value, &mut copied, &mut keep) })?;
        Ok((keep != 0).then_some(copied))
    }

    MPI_Delete_function => DeleteFunction: |delete, (object, key, state, value): Attribute| -> Result<(), Code> {
        // SAFETY: `state` and `value` are the program's own.
        succeeded(unsafe { delete(number(object) as RawHandle, c_int::encode(key), value, state) })
    }
}

fn number(object: Object) -> c_int {
    match object {
        Object::Comm(handle) => MPI_Comm::encode(handle).into(),
        Object::Datatype(handle) => MPI_Datatype::encode(handle).into(),
        Object::Window(handle) => MPI_Win::encode(handle).into(),
        Object::File(handle) => MPI_File::encode(handle).into(),
        Object::Session(handle) => MPI_Session::encode(handle).into(),
    }
}

fn succeeded(number: c_int) -> Result<(), Code> {
    match number.decode() {
        Code::SUCCESS => Ok(()),
        code => Err(code),
    }
}
