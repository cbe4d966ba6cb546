//! The types of `mpi.h`.

pub(crate) use std::ffi::{c_char, c_int, c_void};

pub(crate) use crate::abi::{MPI_Status, RawHandle};

pub(crate) type MPI_Aint = isize;
pub(crate) type MPI_Count = i64;
pub(crate) type MPI_Offset = i64;

/// They differ here even where C has one type for all, so that no handle can reach an argument of another kind.
macro_rules! handle_types {
    ($($raw:ty: $($name:ident)*;)*) => {$($(
        #[derive(Clone, Copy)]
        #[repr(transparent)]
        pub(crate) struct $name($raw);

        impl From<c_int> for $name {
            #[inline(always)]
            fn from(number: c_int) -> Self {
                Self(number as $raw)
            }
        }

        impl From<$name> for c_int {
            #[inline(always)]
            fn from(handle: $name) -> Self {
                handle.0 as Self
            }
        }
    )*)*};
}

handle_types! {
    RawHandle: MPI_Comm MPI_Datatype MPI_Errhandler MPI_Group MPI_Info MPI_Message MPI_Op MPI_Request MPI_Session MPI_Win;
    isize: MPI_File MPI_T_cvar_handle MPI_T_enum MPI_T_pvar_handle MPI_T_pvar_session;
}

// The library never looks at these.
pub(crate) type MPI_T_event_instance = *mut c_void;
pub(crate) type MPI_T_event_registration = *mut c_void;
pub(crate) type MPI_T_event_cb_function = unsafe extern "C" fn();
pub(crate) type MPI_T_event_dropped_cb_function = unsafe extern "C" fn();
pub(crate) type MPI_T_event_free_cb_function = unsafe extern "C" fn();
pub(crate) type MPI_T_cb_safety = c_int;
pub(crate) type MPI_T_source_order = c_int;

pub(crate) type MPI_User_function = unsafe extern "C" fn(*mut c_void, *mut c_void, *mut c_int, *mut MPI_Datatype);
pub(crate) type MPI_User_function_c = unsafe extern "C" fn(*mut c_void, *mut c_void, *mut MPI_Count, *mut MPI_Datatype);

// One type of function serves all kinds of object. A short handle is the start of a long one, in little-endian memory.
pub(crate) type MPI_Comm_errhandler_function = unsafe extern "C" fn(*mut isize, *mut c_int, ...);
pub(crate) type MPI_File_errhandler_function = MPI_Comm_errhandler_function;
pub(crate) type MPI_Session_errhandler_function = MPI_Comm_errhandler_function;
pub(crate) type MPI_Win_errhandler_function = MPI_Comm_errhandler_function;

pub(crate) type MPI_Copy_function =
    unsafe extern "C" fn(RawHandle, c_int, *mut c_void, *mut c_void, *mut *mut c_void, *mut c_int) -> c_int;
pub(crate) type MPI_Comm_copy_attr_function = MPI_Copy_function;
pub(crate) type MPI_Type_copy_attr_function = MPI_Copy_function;
pub(crate) type MPI_Win_copy_attr_function = MPI_Copy_function;

pub(crate) type MPI_Delete_function = unsafe extern "C" fn(RawHandle, c_int, *mut c_void, *mut c_void) -> c_int;
pub(crate) type MPI_Comm_delete_attr_function = MPI_Delete_function;
pub(crate) type MPI_Type_delete_attr_function = MPI_Delete_function;
pub(crate) type MPI_Win_delete_attr_function = MPI_Delete_function;

pub(crate) type MPI_Grequest_query_function = unsafe extern "C" fn(*mut c_void, *mut MPI_Status) -> c_int;
pub(crate) type MPI_Grequest_free_function = unsafe extern "C" fn(*mut c_void) -> c_int;
pub(crate) type MPI_Grequest_cancel_function = unsafe extern "C" fn(*mut c_void, c_int) -> c_int;

type Conversion<Count> =
    unsafe extern "C" fn(*mut c_void, MPI_Datatype, Count, *mut c_void, MPI_Offset, *mut c_void) -> c_int;
pub(crate) type MPI_Datarep_conversion_function = Conversion<c_int>;
pub(crate) type MPI_Datarep_conversion_function_c = Conversion<MPI_Count>;
pub(crate) type MPI_Datarep_extent_function = unsafe extern "C" fn(MPI_Datatype, *mut MPI_Aint, *mut c_void) -> c_int;
