//! The TIPC netmod: how ranks are named in the cluster, and found through the topology service.
//!
//! Handshake, framing and progress are in `nemra-netmod-socket`.
//!
//! This crate is internal to nemra: use the `nemra` crate.

#![forbid(unsafe_code)]

mod directory;
mod family;

use nemra_base::params::Size;
use nemra_base::{Result, limits};
use nemra_netmod::{Factory, Rails, Setup};
use nemra_netmod_socket::Sockets;

nemra_base::params! {
    /// The values that one netmod is opened with.
    struct Params {
        tipc_eager: Size = "63 KiB",
            "The longest message that goes over TIPC without waiting for its receive.";
        tipc_uring: bool = "true",
            "Whether TIPC uses io_uring where the kernel allows it. Otherwise it uses plain sockets.";
    }
}

/// This netmod, for the list of all.
pub static FACTORY: Factory = Factory { name: "tipc", params: Params::TABLE, open, has_hardware: || false };

/// Publishes this rank to the cluster. Fails as unavailable without the module, a node identity or a bearer.
fn open(setup: &Setup) -> Result<Rails> {
    limits::expect_files(5);
    let params = Params::read(&setup.settings);
    Ok(vec![Box::new(Sockets::open(setup, family::Tipc::listen(setup)?, params.tipc_eager.0, params.tipc_uring)?)])
}
