//! The procedures that exist only so that programs load. Each fails, and says why.

use crate::argument::Unused;
use crate::constants::ErrorClass::MPI_ERR_UNSUPPORTED_OPERATION;
use crate::error::{Error, Result};
use crate::library::Library;

macro_rules! refusals {
    ($($reason:literal: $($method:ident($($argument:tt)*))*;)*) => {
        impl Library {$($(
            pub fn $method(&self, $($argument: Unused),*) -> Result<()> {
                Err(Error::new(MPI_ERR_UNSUPPORTED_OPERATION, $reason))
            }
        )*)*}
    };
}

refusals! {
    "nemra cannot start or join other jobs; start all processes with one mpiexec":
        comm_spawn(_ _ _ _ _ _ _ _) comm_spawn_multiple(_ _ _ _ _ _ _ _ _) open_port(_ _) close_port(_)
        comm_accept(_ _ _ _ _) comm_connect(_ _ _ _ _) comm_join(_ _) publish_name(_ _ _) unpublish_name(_ _ _)
        lookup_name(_ _ _);
    "nemra has no GPU streams":
        stream_create(_ _) stream_free(_) stream_comm_create(_ _ _) send_enqueue(_ _ _ _ _ _) recv_enqueue(_ _ _ _ _ _ _)
        isend_enqueue(_ _ _ _ _ _ _) irecv_enqueue(_ _ _ _ _ _ _) wait_enqueue(_ _) waitall_enqueue(_ _ _)
        allreduce_enqueue(_ _ _ _ _ _);
}
