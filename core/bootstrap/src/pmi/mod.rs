//! PMI-1, the line protocol of MPICH's `mpiexec`, `srun --mpi=pmi2` and `nemra run`.
//!
//! What is public here is shared with the server in `nemra run`.

mod client;
#[allow(unsafe_code)]
mod inherit;
mod line;

pub(crate) use client::join;
pub(crate) use inherit::inherited_socket;
pub use line::{Line, MAX_LINE};
use nemra_base::Rank;

/// A field of the reply to `init`, by which a server says that it takes `cmd=blame rank=N`, without a reply.
pub const TAKES_BLAME: &str = "takes_blame";

/// The key that holds a piece of the value that `rank` published as `name`.
pub fn key(rank: Rank, name: &str, piece: usize) -> String {
    format!("nemra-{}-{piece}-{name}", rank.0)
}
