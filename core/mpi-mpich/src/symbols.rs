//! What only the MPICH ABI exports: variables in place of constants, and the conversions for Fortran.

use std::sync::atomic::AtomicUsize;

use nemra_mpi::Code;
use nemra_mpi::constants::ErrorClass::MPI_ERR_ARG;

use crate::abi;
use crate::binding::convert::Encode;
use crate::binding::types::*;

#[unsafe(no_mangle)]
static MPI_UNWEIGHTED: usize = abi::UNWEIGHTED;
#[unsafe(no_mangle)]
static MPI_WEIGHTS_EMPTY: usize = abi::WEIGHTS_EMPTY;
/// The number is that in `abi.toml`.
#[unsafe(no_mangle)]
static MPI_T_PVAR_ALL_HANDLES: usize = 1;

// The Fortran library sets these pointers as it is loaded.
#[unsafe(no_mangle)]
static MPI_F_STATUS_IGNORE: AtomicUsize = AtomicUsize::new(0);
#[unsafe(no_mangle)]
static MPI_F_STATUSES_IGNORE: AtomicUsize = AtomicUsize::new(0);
#[unsafe(no_mangle)]
static MPI_F08_STATUS_IGNORE: AtomicUsize = AtomicUsize::new(0);
#[unsafe(no_mangle)]
static MPI_F08_STATUSES_IGNORE: AtomicUsize = AtomicUsize::new(0);

conversions!("_c2f" "_f2c");

/// A status has the same layout in all three languages.
macro_rules! status_conversions {
    ($($name:literal)*) => {$(
        export!($name, |from: *const MPI_Status, to: *mut MPI_Status| -> c_int {
            if from.addr().min(to.addr()) <= 1 {
                return c_int::encode(MPI_ERR_ARG);
            }
            // SAFETY: by the contract, each leads to a status.
            unsafe { from.copy_to(to, 1) };
            c_int::encode(Code::SUCCESS)
        });
    )*};
}

status_conversions!("MPI_Status_c2f" "MPI_Status_f2c" "MPI_Status_c2f08" "MPI_Status_f082c" "MPI_Status_f2f08" "MPI_Status_f082f");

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
