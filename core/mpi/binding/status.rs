//! Reads and writes an `MPI_Status`.
//!
//! Each function is given the start of a status, or of an array with room for the index, and touches single fields.

use nemra_mpi::{Code, Peer, Status, StatusLayout, Tag};

use super::convert::{Decode, Encode};
use super::types::*;

pub(crate) const LAYOUT: StatusLayout = StatusLayout {
    write,
    write_error,
    error,
    source,
    set_source,
    tag,
    set_tag,
    bytes,
    set_bytes,
    is_cancelled,
    set_cancelled,
};

const CANCELLED: c_int = 1;

/// Null if it is `MPI_STATUS_IGNORE`. That is 0 in one ABI and 1 in the other, and both count in either.
#[inline(always)]
pub(crate) fn unless_ignored(status: *mut MPI_Status) -> *mut c_void {
    if status.addr() > 1 { status.cast() } else { std::ptr::null_mut() }
}

/// What `fill` makes of an empty status, and its result.
pub(crate) fn filled_by<R>(fill: impl FnOnce(*mut MPI_Status) -> R) -> (Status, R) {
    let mut room = MPI_Status::default();
    let it = (&raw mut room).cast();
    // SAFETY: it is a whole status.
    unsafe {
        write(it, 0, Status::EMPTY);
        let result = fill(it.cast());
        (Status { source: source(it), tag: tag(it), bytes: bytes(it), is_cancelled: is_cancelled(it) }, result)
    }
}

macro_rules! fields {
    ($($field:ident: $type:ty = $get:ident $($set:ident)?;)*) => {$(
        unsafe fn $get(status: *const c_void) -> $type {
            // SAFETY: see the top of the file.
            unsafe { (*status.cast::<MPI_Status>()).$field }.decode()
        }

        $(unsafe fn $set(status: *mut c_void, value: $type) {
            // SAFETY: see the top of the file.
            unsafe { (*status.cast::<MPI_Status>()).$field = c_int::encode(value) };
        })?
    )*};
}

fields! {
    MPI_SOURCE: Peer = source set_source;
    MPI_TAG: Tag = tag set_tag;
    MPI_ERROR: Code = error;
}

#[inline(always)]
fn high_half(bytes: usize) -> c_int {
    (bytes >> 32 << 1) as c_int
}

#[inline(always)]
unsafe fn write(start: *mut c_void, index: usize, status: Status) {
    // SAFETY: see the top of the file.
    unsafe {
        let place = start.cast::<MPI_Status>().add(index);
        (*place).count_lo = status.bytes as c_int;
        (*place).count_hi_and_cancelled = high_half(status.bytes) | c_int::from(status.is_cancelled);
        (*place).MPI_SOURCE = c_int::encode(status.source);
        (*place).MPI_TAG = c_int::encode(status.tag);
    }
}

unsafe fn write_error(start: *mut c_void, index: usize, code: Code) {
    // SAFETY: see the top of the file.
    unsafe { (*start.cast::<MPI_Status>().add(index)).MPI_ERROR = c_int::encode(code) };
}

unsafe fn bytes(status: *const c_void) -> usize {
    let status = status.cast::<MPI_Status>();
    // SAFETY: see the top of the file.
    let (low, high) = unsafe { ((*status).count_lo as u32, (*status).count_hi_and_cancelled as u32) };
    (high as usize >> 1 << 32) | low as usize
}

unsafe fn set_bytes(status: *mut c_void, bytes: usize) {
    let status = status.cast::<MPI_Status>();
    // SAFETY: see the top of the file.
    unsafe {
        (*status).count_lo = bytes as c_int;
        (*status).count_hi_and_cancelled = high_half(bytes) | ((*status).count_hi_and_cancelled & CANCELLED);
    }
}

unsafe fn is_cancelled(status: *const c_void) -> bool {
    // SAFETY: see the top of the file.
    unsafe { (*status.cast::<MPI_Status>()).count_hi_and_cancelled & CANCELLED != 0 }
}

unsafe fn set_cancelled(status: *mut c_void, is_cancelled: bool) {
    let status = status.cast::<MPI_Status>();
    // SAFETY: see the top of the file.
    unsafe {
        (*status).count_hi_and_cancelled = ((*status).count_hi_and_cancelled & !CANCELLED) | c_int::from(is_cancelled);
    }
}
