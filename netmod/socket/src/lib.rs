//! A netmod on connected sockets, less what depends on the socket [`Family`].
//!
//! The connector dials, accepts and runs the [`handshake`]. Each connection then becomes a link, whose outbox and
//! inbox write and read the records of [`wire`]. The reactor, io_uring or epoll, says which links have work.
//! [`Sockets`] ties them together. None of them knows what an address looks like.
//!
//! This crate is internal to nemra: use the `nemra` crate.

mod connector;
mod epoll;
mod family;
pub mod handshake;
mod inbox;
mod link;
mod outbox;
mod queue;
mod reactor;
mod sockets;
mod syscalls;
mod unwritten;
pub mod wire;

pub use family::{Family, News, Pulse};
pub use sockets::Sockets;
