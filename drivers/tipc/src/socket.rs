//! Listening, connecting and closing, none of which blocks.

use std::os::fd::AsFd;
use std::{io, thread};

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use socket2::{Domain, Socket, Type};

use crate::{Port, Service};

/// The most that one send carries. A receive with less room discards the rest.
pub const LONGEST_MESSAGE: usize = 66_000;

pub(crate) fn open(kind: Type) -> io::Result<Socket> {
    Socket::new(Domain::from(libc::AF_TIPC), kind, None)
}

/// A listener that has only its [`Port`] so far.
pub fn listen() -> io::Result<Socket> {
    let socket = open(Type::SEQPACKET.nonblocking())?;
    socket.listen(i32::MAX)?;
    Ok(socket)
}

/// The address that a socket was born with.
pub fn port_of(socket: &Socket) -> io::Result<Port> {
    Port::from_address(socket.local_addr()?).ok_or_else(|| io::ErrorKind::InvalidInput.into())
}

/// Publishes `service` to the cluster, until the socket closes.
pub fn publish(socket: &Socket, service: Service) -> io::Result<()> {
    socket.bind(&service.address())
}

/// Starts to connect. The socket turns writable when the listener's owner accepts, however long that takes.
pub fn connect(port: Port) -> io::Result<Socket> {
    let socket = open(Type::SEQPACKET.nonblocking())?;
    match socket.connect(&port.address()) {
        Err(error) if error.raw_os_error() != Some(libc::EINPROGRESS) => Err(error),
        _ => Ok(socket),
    }
}

/// Closes a connection. The peer reads what was sent, and then a reset.
///
/// The kernel makes the closer of a congested connection wait for up to 8 s, so a thread does that waiting.
pub fn close(socket: Socket) {
    if poll(&mut [PollFd::new(socket.as_fd(), PollFlags::POLLOUT)], PollTimeout::ZERO) == Ok(0) {
        // If there is no thread to be had, the closure is dropped here, and the socket with it.
        let _ = thread::Builder::new().name("nemra-tipc-close".to_owned()).spawn(move || drop(socket));
    }
}
