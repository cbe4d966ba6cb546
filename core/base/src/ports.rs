//! The node's ephemeral TCP ports, which the meeting and the TCP netmod share with every later job.

use std::io;
use std::net::{Ipv6Addr, SocketAddr, UdpSocket};
use std::os::fd::{AsFd, AsRawFd};

use nix::libc;
use nix::sys::socket::{setsockopt, sockopt};

use crate::{Error, ErrorKind};

/// Has a socket free its port once it is closed and the peer's kernel has acknowledged all that it sent. The
/// connections that a listener accepts inherit this. Call it after `listen` or `connect`.
///
/// TIME_WAIT would hold the port for a minute, and a job of 100 ranks has 4,950 connections. It guards a later
/// connection between the same ports against stray packets, as sequence numbers and timestamps also do.
pub fn release_on_close(socket: &impl AsFd) {
    // If these fail, the port is only held for longer.
    let (fd, never) = (socket.as_fd().as_raw_fd(), -1i32);
    // SAFETY: the option's value is an `int`.
    unsafe { libc::setsockopt(fd, libc::IPPROTO_TCP, libc::TCP_LINGER2, (&raw const never).cast(), 4) };
    // Two closes that cross still end in TIME_WAIT. This lets a meeting listen at such a port.
    let _ = setsockopt(socket, sockopt::ReuseAddr, &true);
}

/// The error of a `bind` to port 0, with its remedy if no port was free.
pub fn explain_bind(cause: io::Error) -> io::Error {
    if cause.kind() == io::ErrorKind::AddrInUse { exhausted() } else { cause }
}

/// The error of a `connect` to `address`, with its remedy if no port was free.
pub fn explain_connect(cause: io::Error, address: SocketAddr) -> io::Error {
    // The kernel says the same if this node has no IPv6 address to connect from. UDP finds that out, and sends nothing.
    let has_source = || match address {
        SocketAddr::V4(_) => true,
        SocketAddr::V6(_) => UdpSocket::bind((Ipv6Addr::UNSPECIFIED, 0)).and_then(|udp| udp.connect(address)).is_ok(),
    };
    if cause.kind() == io::ErrorKind::AddrNotAvailable && has_source() { exhausted() } else { cause }
}

fn exhausted() -> io::Error {
    let text = "this node has no free port; widen the `net.ipv4.ip_local_port_range` sysctl";
    io::Error::other(Error::new(ErrorKind::Exhausted, text))
}
