//! The types of `mpi.h`.

pub(crate) use std::ffi::{c_char, c_int, c_void};

pub(crate) type MPI_Aint = isize;
pub(crate) type MPI_Count = i64;

/// C has each of them as an `int`. Here they differ, so that no handle can reach an argument of another kind.
macro_rules! handle_types {
    ($($name:ident)*) => {$(
        #[derive(Clone, Copy)]
        #[repr(transparent)]
        pub(crate) struct $name(c_int);

        impl From<c_int> for $name {
            #[inline(always)]
            fn from(number: c_int) -> Self {
                Self(number)
            }
        }

        impl From<$name> for c_int {
            #[inline(always)]
            fn from(handle: $name) -> Self {
                handle.0
            }
        }
    )*};
}

handle_types!(MPI_Comm MPI_Datatype MPI_Errhandler MPI_Group MPI_Info MPI_Message MPI_Op MPI_Request MPI_Win);

/// The length in bytes is split over the first two fields, and the second's lowest bit means "cancelled".
#[repr(C)]
pub(crate) struct MPI_Status {
    pub(crate) count_lo: c_int,
    pub(crate) count_hi_and_cancelled: c_int,
    pub(crate) MPI_SOURCE: c_int,
    pub(crate) MPI_TAG: c_int,
    pub(crate) MPI_ERROR: c_int,
}

pub(crate) type MPI_User_function = unsafe extern "C" fn(*mut c_void, *mut c_void, *mut c_int, *mut MPI_Datatype);

// Handles of all kinds have one size, so one type of function serves all kinds of object.
pub(crate) type MPI_Comm_errhandler_function = unsafe extern "C" fn(*mut c_int, *mut c_int, ...);
pub(crate) type MPI_Win_errhandler_function = MPI_Comm_errhandler_function;

pub(crate) type MPI_Copy_function =
    unsafe extern "C" fn(c_int, c_int, *mut c_void, *mut c_void, *mut *mut c_void, *mut c_int) -> c_int;
pub(crate) type MPI_Comm_copy_attr_function = MPI_Copy_function;
pub(crate) type MPI_Type_copy_attr_function = MPI_Copy_function;
pub(crate) type MPI_Win_copy_attr_function = MPI_Copy_function;

pub(crate) type MPI_Delete_function = unsafe extern "C" fn(c_int, c_int, *mut c_void, *mut c_void) -> c_int;
pub(crate) type MPI_Comm_delete_attr_function = MPI_Delete_function;
pub(crate) type MPI_Type_delete_attr_function = MPI_Delete_function;
pub(crate) type MPI_Win_delete_attr_function = MPI_Delete_function;
