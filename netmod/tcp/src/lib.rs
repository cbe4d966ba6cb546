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
mod params;

pub use card::Card;
use nemra_base::{Result, limits};
use nemra_netmod::{Factory, Netmod, Setup};
use nemra_netmod_socket::Sockets;

use crate::params::Params;

/// This netmod, for the list of all.
pub static FACTORY: Factory = Factory { name: "tcp", params: Params::TABLE, open, has_hardware: || false };

/// Listens on a port of the kernel's choice.
fn open(setup: &Setup) -> Result<Box<dyn Netmod>> {
    limits::expect_files(4);
    let params = Params::read(&setup.settings);
    let family = family::Tcp::listen(&params, setup.peer_timeout())?;
    Ok(Box::new(Sockets::open(setup, family, params.tcp_eager.0, params.tcp_uring)?))
}
