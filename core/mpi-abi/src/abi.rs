//! What sets the standard's ABI apart, beside its numbers.

use std::ffi::{c_int, c_void};

use nemra_mpi::{Abi, Buffer};

use crate::binding::convert::unlikely;

pub(crate) const ABI: Abi = Abi { name: "standard", version: Some([1, 0]) };
/// There is too little room below `MPI_ERR_LASTCODE`, which only classes must keep to.
pub(crate) const FIRST_CODE: c_int = 1 << 30;
const IN_PLACE: usize = 1;
pub(crate) const BUFFER_AUTOMATIC: *mut c_void = std::ptr::without_provenance_mut(2);
pub(crate) const UNWEIGHTED: usize = 10;
pub(crate) const WEIGHTS_EMPTY: usize = 11;

/// C has pointers to types that do not exist.
pub(crate) type RawHandle = isize;

/// All but the first three fields are the library's, and are used as in the MPICH ABI.
#[derive(Default)]
#[repr(C)]
pub(crate) struct MPI_Status {
    pub(crate) MPI_SOURCE: c_int,
    pub(crate) MPI_TAG: c_int,
    pub(crate) MPI_ERROR: c_int,
    pub(crate) count_lo: c_int,
    pub(crate) count_hi_and_cancelled: c_int,
    unused: [c_int; 3],
}

#[inline(always)]
pub(crate) fn buffer(start: *mut c_void) -> Buffer {
    if !(IN_PLACE..=BUFFER_AUTOMATIC.addr()).contains(&start.addr()) {
        return Buffer(start.cast());
    }
    unlikely();
    if start.addr() == IN_PLACE { Buffer::IN_PLACE } else { Buffer::AUTOMATIC }
}

/// `MPI_DUP_FN` is only a number.
pub(crate) fn is_dup_fn(address: usize) -> bool {
    address == 1
}
