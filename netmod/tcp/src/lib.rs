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

pub use card::{Card, Subnet};
use nemra_base::{Result, limits};
use nemra_netmod::{Factory, Rails, Setup};
use nemra_netmod_socket::Sockets;

use crate::family::{Tcp, Way};
use crate::interfaces::Node;
use crate::params::Params;

/// This netmod, for the list of all.
pub static FACTORY: Factory = Factory { name: "tcp", params: Params::TABLE, open, has_hardware: || false };

/// Opens a rail for each interface, if there are several, and last one that takes any route.
fn open(setup: &Setup) -> Result<Rails> {
    let params = Params::read(&setup.settings);
    let node = Node::survey(params.tcp_interfaces.as_deref())?;
    let interfaces = interfaces::for_rails(&node.offered, params.tcp_rails.into(), interfaces::megabits);
    let ways = interfaces.iter().cloned().map(Way::Interface).chain([Way::Any]);
    let mut rails = Rails::new();
    for way in ways {
        limits::expect_files(4);
        let family = Tcp::listen(setup, &params, &node, way)?;
        rails.push(Box::new(Sockets::open(setup, family, params.tcp_eager.0, params.tcp_uring)?));
    }
    Ok(rails)
}
