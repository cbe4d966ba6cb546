//! Handles as plain integers. Every handle's number fits one.

use super::types::*;

/// Exports a function under its `MPI_` and `PMPI_` names.
macro_rules! export {
    ($name:expr, |$($argument:ident: $type:ty),*| -> $returns:ty $body:block) => {
        const _: () = {
            #[unsafe(export_name = concat!("P", $name))]
            unsafe extern "C" fn profiled($($argument: $type),*) -> $returns $body

            #[unsafe(export_name = $name)]
            unsafe extern "C" fn standard($($argument: $type),*) -> $returns {
                // SAFETY: both have the same contract.
                unsafe { profiled($($argument),*) }
            }
        };
    };
}

/// Exports the two conversions, whose names end as given, for every kind of handle.
macro_rules! conversions {
    ($to:literal $from:literal) => {
        conversions!($to $from: Comm MPI_Comm, Type MPI_Datatype, Errhandler MPI_Errhandler, File MPI_File, Group MPI_Group,
            Info MPI_Info, Message MPI_Message, Op MPI_Op, Request MPI_Request, Session MPI_Session, Win MPI_Win);
    };
    ($to:literal $from:literal: $($kind:ident $type:ty),*) => {$(
        export!(concat!("MPI_", stringify!($kind), $to), |handle: $type| -> c_int { handle.into() });
        export!(concat!("MPI_", stringify!($kind), $from), |number: c_int| -> $type { number.into() });
    )*};
}

conversions!("_toint" "_fromint");
