//! What differs between kinds of socket.

use std::os::fd::BorrowedFd;
use std::{fmt, io};

use nemra_base::{Error, Rank, Result};
use socket2::{SockAddr, Socket};

/// A kind of reliable, ordered, connected socket. Its sockets never block, and are closed on `exec`.
pub trait Family: 'static {
    /// The netmod's name.
    const NAME: &'static str;

    /// The most that one send may carry, if the socket keeps message boundaries. At most 68 KiB.
    const LONGEST_MESSAGE: Option<usize>;

    /// One place where a peer may be listening.
    type Address: Clone + fmt::Display;

    /// Where peers' connections arrive.
    fn listener(&self) -> &Socket;

    /// How to reach the listener.
    fn card(&self) -> Vec<u8>;

    /// As [`Rail::label`](nemra_netmod::Rail::label).
    fn label(&self) -> String;

    /// As [`Rail::affinity`](nemra_netmod::Rail::affinity).
    fn affinity(&self, card: &[u8]) -> Option<u8>;

    /// As [`Rail::is_last_resort`](nemra_netmod::Rail::is_last_resort).
    fn is_last_resort(&self) -> bool {
        false
    }

    /// Fails if the kernel says that the link which all its connections take is down.
    fn check_link(&self) -> nix::Result<()> {
        Ok(())
    }

    /// The addresses to race for the peer with this card. If there is none yet, [`News`] of the peer must follow.
    /// The peer `is_met` if it has been connected before.
    fn locate(&mut self, peer: Rank, card: &[u8], is_met: bool) -> Result<Vec<Self::Address>>;

    /// Whether `address` is on the node that was at the far `end` of a connection.
    fn is_same_node(_address: &Self::Address, _end: &SockAddr) -> bool {
        false
    }

    /// Notes that no more news of `peer` is wanted: the dial has ended, one way or the other.
    fn settle(&mut self, _peer: Rank) {}

    /// Starts to connect. The attempt must end by itself, or by [`News::Gone`], if nobody answers.
    fn dial(&self, address: &Self::Address) -> io::Result<Socket>;

    /// Readies a socket, dialled or accepted, that is about to carry frames.
    fn prepare(&self, _socket: &Socket) -> io::Result<()> {
        Ok(())
    }

    /// Asks the kernel how a connection's peer answers, for families whose kernel is too patient by itself.
    fn pulse(&self, _socket: &Socket) -> Pulse {
        Pulse::Settled
    }

    /// Says whether the kernel may gather short sends until the peer has acknowledged the one before. Turning that off
    /// sends what it holds.
    fn gather(_socket: &Socket, _on: bool) {}

    /// Has the kernel acknowledge at once what has arrived.
    fn acknowledge(_socket: &Socket) {}

    /// Closes a connection without blocking, so that the peer still gets what was sent.
    fn close(socket: Socket);

    /// Closes one whose data is of no more use.
    fn abort(socket: Socket) {
        Self::close(socket);
    }

    /// A descriptor that is readable while there is news.
    fn newsfeed(&self) -> Option<BorrowedFd<'_>> {
        None
    }

    /// The next piece of news.
    fn news(&mut self) -> Option<News<Self::Address>> {
        None
    }

    /// The addresses in use, a short line each.
    fn describe(&self) -> Vec<String>;
}

/// What a family has learnt of a peer that it was asked to locate.
#[derive(Debug)]
pub enum News<Address> {
    /// It listens there.
    Found(Rank, Address),
    /// There is no way to its node.
    Gone(Rank, Error),
}

/// How a peer's kernel answers what was sent to it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pulse {
    /// Nothing is outstanding, and the kernel itself will notice a silence.
    Settled,
    /// Something is outstanding: ask again.
    Outstanding,
    /// An answer is overdue. Twice in a row, this breaks the connection.
    Silent,
}
