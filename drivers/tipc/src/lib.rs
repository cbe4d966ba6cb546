//! Linux's Transparent Inter-Process Communication: connections, the topology service and the list of bearers.
//!
//! It knows nothing of ranks or frames. Connections are `SOCK_SEQPACKET`, since TIPC's datagram sockets drop what a
//! full receiver cannot take.
//!
//! This crate is internal to nemra: use the `nemra` crate.

mod address;
mod node;
mod socket;
mod topology;

pub use address::{Port, Service};
pub use node::{bearers, is_loaded};
pub use socket::{LONGEST_MESSAGE, close, connect, listen, port_of, publish};
pub use topology::{Change, Subscription, Topology};
