//! What sets the MPICH ABI apart, beside its numbers.

use std::ffi::{c_int, c_void};

use nemra_mpi::{Abi, Buffer};

pub(crate) const ABI: Abi = Abi { name: "MPICH", version: None };
/// Error codes lie below `MPI_ERR_LASTCODE`.
pub(crate) const FIRST_CODE: c_int = 0;
pub(crate) const BUFFER_AUTOMATIC: *mut c_void = Buffer::AUTOMATIC.0.cast();
// Programs read these two from variables.
pub(crate) const UNWEIGHTED: usize = 8;
pub(crate) const WEIGHTS_EMPTY: usize = 12;

pub(crate) type RawHandle = c_int;

/// The length in bytes is split over the first two fields, and the second's lowest bit means "cancelled".
#[derive(Default)]
#[repr(C)]
pub(crate) struct MPI_Status {
    pub(crate) count_lo: c_int,
    pub(crate) count_hi_and_cancelled: c_int,
    pub(crate) MPI_SOURCE: c_int,
    pub(crate) MPI_TAG: c_int,
    pub(crate) MPI_ERROR: c_int,
}

/// The special addresses are the core's.
#[inline(always)]
pub(crate) fn buffer(start: *mut c_void) -> Buffer {
    Buffer(start.cast())
}

/// `MPI_DUP_FN` is a real function.
pub(crate) fn is_dup_fn(_address: usize) -> bool {
    false
}
