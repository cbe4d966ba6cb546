//! The TCP netmod: which addresses to offer and dial, and how to tell a dead link from a busy peer.
//!
//! Handshake, framing and progress are in `nemra-netmod-socket`.
//!
//! This crate is internal to nemra: use the `nemra` crate.

mod card;
mod congestion;
mod family;
mod interfaces;
mod liveness;

pub use card::Card;
use nemra_netmod::{Netmod, Result, Setup, limits};
use nemra_netmod_socket::Sockets;

/// Listens on a port of the kernel's choice.
pub fn open(setup: &Setup) -> Result<impl Netmod + use<>> {
    limits::expect_files(4);
    let params = &setup.params;
    Sockets::open(setup, family::Tcp::listen(params)?, params.tcp_eager.0, params.tcp_uring)
}
