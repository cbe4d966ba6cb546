//! The TIPC netmod: how ranks are named in the cluster, and found through the topology service.
//!
//! Handshake, framing and progress are in `nemra-netmod-socket`.
//!
//! This crate is internal to nemra: use the `nemra` crate.

#![forbid(unsafe_code)]

mod directory;
mod family;

use nemra_netmod::{Netmod, Result, Setup, limits};
use nemra_netmod_socket::Sockets;

/// Publishes this rank to the cluster. Fails as unavailable without the module, a node identity or a bearer.
pub fn open(setup: &Setup) -> Result<impl Netmod + use<>> {
    limits::expect_files(5);
    Sockets::open(setup, family::Tipc::listen(setup)?, setup.params.tipc_eager.0, setup.params.tipc_uring)
}
