//! Says which sockets have work: by io_uring where the kernel allows it, else by epoll.

use std::os::fd::{AsFd, BorrowedFd};

use nemra_netmod::{Error, Rank, Result};
use nemra_uring::{Event, Readiness, Ring, Threads};

use crate::epoll::Epoll;

/// The least room that any receive has: enough for the longest frame, or message of a family.
pub(crate) const RECEIVE_ROOM: usize = 68 << 10;

/// Whose socket an event concerns. None is used twice, so a late event cannot reach the wrong socket.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Token {
    Link(Rank),
    Handshake(u64),
    Listener,
    Newsfeed,
}

impl Token {
    fn pack(self) -> u64 {
        match self {
            Self::Link(peer) => u64::from(peer.0) << 2,
            Self::Handshake(id) => id << 2 | 1,
            Self::Listener => 2,
            Self::Newsfeed => 3,
        }
    }

    fn unpack(bits: u64) -> Self {
        match bits & 3 {
            0 => Self::Link(Rank((bits >> 2) as u32)),
            1 => Self::Handshake(bits >> 2),
            2 => Self::Listener,
            _ => Self::Newsfeed,
        }
    }
}

pub(crate) enum Reactor {
    Ring(Box<Ring>),
    /// With the reason why there is no ring.
    Plain(Epoll, String),
}

impl Reactor {
    pub(crate) fn new(uring: bool, roaming: bool) -> Result<Self> {
        let threads = if roaming { Threads::Any } else { Threads::One };
        let reason = match uring.then(|| Ring::new(threads, RECEIVE_ROOM as u32)) {
            Some(Ok(ring)) => return Ok(Self::Ring(Box::new(ring))),
            Some(Err(error)) => format!("io_uring is not available: {error}"),
            None => "io_uring is turned off".to_owned(),
        };
        Ok(Self::Plain(Epoll::new().map_err(|error| Error::system("create an epoll descriptor", error))?, reason))
    }

    /// Asks for one [`Event::Ready`].
    pub(crate) fn watch(&mut self, socket: impl AsFd, token: Token, readiness: Readiness) {
        match self {
            Self::Ring(ring) => ring.watch(socket.as_fd(), token.pack(), readiness),
            Self::Plain(epoll, _) => epoll.change(socket.as_fd(), token.pack(), |interest| match readiness {
                Readiness::Readable => interest.readable = true,
                Readiness::Writable => interest.writable = true,
                // Whoever reads the socket finds its end.
                Readiness::HungUp => {}
            }),
        }
    }

    /// Asks for [`Event::Received`] whenever bytes arrive.
    pub(crate) fn receive(&mut self, socket: impl AsFd, token: Token) {
        match self {
            Self::Ring(ring) => ring.receive(socket.as_fd(), token.pack()),
            Self::Plain(epoll, _) => epoll.change(socket.as_fd(), token.pack(), |interest| interest.receive = true),
        }
    }

    /// Ends [`Reactor::receive`]. The socket may be read once [`Event::Stopped`] has come.
    pub(crate) fn stop(&mut self, socket: impl AsFd, token: Token) {
        match self {
            Self::Ring(ring) => ring.stop(token.pack()),
            Self::Plain(epoll, _) => {
                epoll.change(socket.as_fd(), token.pack(), |interest| interest.receive = false);
                epoll.events.push_back((token.pack(), Event::Stopped));
            }
        }
    }

    /// Lets go of a socket. It must come before the socket is closed or gets another token.
    pub(crate) fn forget(&mut self, socket: impl AsFd, token: Token) {
        match self {
            Self::Ring(ring) => ring.forget(socket.as_fd()),
            Self::Plain(epoll, _) => epoll.forget(token.pack()),
        }
    }

    /// Returns whether events wait. If looking takes a system call, it only looks when `thorough`.
    #[inline]
    pub(crate) fn turn(&mut self, thorough: bool) -> bool {
        match self {
            Self::Ring(ring) => ring.turn(),
            Self::Plain(epoll, _) => (thorough || !epoll.events.is_empty()) && epoll.turn(),
        }
    }

    pub(crate) fn next_event(&mut self) -> Option<(Token, Event)> {
        let (token, event) = match self {
            Self::Ring(ring) => ring.next_event(),
            Self::Plain(epoll, _) => epoll.events.pop_front(),
        }?;
        Some((Token::unpack(token), event))
    }

    /// The bytes of the latest [`Event::Received`], or `None` if they are still in the socket.
    pub(crate) fn received(&self) -> Option<&[u8]> {
        match self {
            Self::Ring(ring) => Some(ring.received()),
            Self::Plain(..) => None,
        }
    }

    pub(crate) fn arm(&mut self) -> Option<BorrowedFd<'_>> {
        match self {
            Self::Ring(ring) => ring.arm(),
            Self::Plain(epoll, _) => epoll.arm(),
        }
    }

    pub(crate) fn syscalls(&self) -> u64 {
        match self {
            Self::Ring(ring) => ring.enters(),
            Self::Plain(epoll, _) => epoll.calls,
        }
    }

    pub(crate) fn describe(&self) -> String {
        match self {
            Self::Ring(_) => "io_uring".to_owned(),
            Self::Plain(_, reason) => format!("plain sockets ({reason})"),
        }
    }
}
