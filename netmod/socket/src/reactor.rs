//! Says which sockets have work: by io_uring where the kernel allows it, else by epoll.

use std::os::fd::{AsFd, BorrowedFd};

use nemra_base::{Error, Rank, Result, limits};
use nemra_uring::{Event, Readiness, Ring};

use crate::epoll::Epoll;

/// The least room that any receive has: enough for the longest frame, or message of a family.
pub(crate) const RECEIVE_ROOM: usize = 68 << 10;

/// Whose socket an event concerns. None is used again soon, so a late event cannot reach the wrong socket.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Token {
    /// A peer, and a number that tells its connections apart.
    Link(Rank, u16),
    Handshake(u64),
    Listener,
    Newsfeed,
}

impl Token {
    fn pack(self) -> u64 {
        match self {
            Self::Link(peer, serial) => u64::from(serial) << 34 | u64::from(peer.0) << 2,
            Self::Handshake(id) => id << 2 | 1,
            Self::Listener => 2,
            Self::Newsfeed => 3,
        }
    }

    fn unpack(bits: u64) -> Self {
        match bits & 3 {
            0 => Self::Link(Rank((bits >> 2) as u32), (bits >> 34) as u16),
            1 => Self::Handshake(bits >> 2),
            2 => Self::Listener,
            _ => Self::Newsfeed,
        }
    }
}

pub(crate) struct Reactor {
    /// It knows all that is asked for, also beside a ring, whose owner sleeps on it and else leaves it alone.
    epoll: Epoll,
    /// The ring, or why there is none.
    ring: Result<Ring, String>,
    /// The caller is not the ring's thread, and so uses epoll. The ring takes no data from a socket until that thread
    /// is back, and then first gets the requests that have gathered.
    is_lent: bool,
    /// Whether the latest event was the ring's.
    is_from_ring: bool,
}

impl Reactor {
    pub(crate) fn new(uring: bool, serialized: bool) -> Result<Self> {
        let epoll = limits::retrying(Epoll::new).map_err(|error| Error::system("create an epoll descriptor", error))?;
        let ring = match (uring, serialized) {
            (false, _) => Err("io_uring is turned off".to_owned()),
            (true, true) => Err("io_uring serves only one thread".to_owned()),
            (true, false) => limits::retrying(|| Ring::new(RECEIVE_ROOM as u32))
                .map_err(|why| format!("io_uring is not available: {why}")),
        };
        Ok(Self { epoll, ring, is_lent: false, is_from_ring: false })
    }

    /// As [`Netmod::lend`](nemra_netmod::Netmod::lend).
    pub(crate) fn lend(&mut self, is_lent: bool) {
        self.is_lent = is_lent;
        if !is_lent && self.ring.is_ok() {
            // The ring will find that data itself, and reading beside it would change the order.
            self.epoll.events.retain(|(_, event)| !matches!(event, Event::Received));
        }
    }

    /// Asks for one [`Event::Ready`]. Without a ring there is no hang-up: whoever reads the socket finds its end.
    pub(crate) fn watch(&mut self, socket: impl AsFd, token: Token, readiness: Readiness) {
        self.epoll.change(socket.as_fd(), token.pack(), |interest| interest.set(readiness, true));
        if let Ok(ring) = &mut self.ring {
            ring.watch(socket.as_fd(), token.pack(), readiness);
        }
    }

    /// Asks for [`Event::Received`] whenever bytes arrive.
    pub(crate) fn receive(&mut self, socket: impl AsFd, token: Token) {
        self.epoll.change(socket.as_fd(), token.pack(), |interest| interest.receive = true);
        if let Ok(ring) = &mut self.ring {
            ring.receive(socket.as_fd(), token.pack());
        }
    }

    /// Ends [`Reactor::receive`]. The socket may be read once [`Event::Stopped`] has come.
    pub(crate) fn stop(&mut self, token: Token) {
        match &mut self.ring {
            Ok(ring) if !self.is_lent => return ring.stop(token.pack()),
            Ok(ring) => ring.retract(token.pack(), None),
            Err(_) => {}
        }
        self.epoll.events.push_back((token.pack(), Event::Stopped));
    }

    /// Lets go of a socket. It must come before the socket is closed or gets another token.
    pub(crate) fn forget(&mut self, socket: impl AsFd, token: Token) {
        self.epoll.forget(token.pack());
        match &mut self.ring {
            Ok(ring) if self.is_lent => ring.forget_later(token.pack()),
            Ok(ring) => ring.forget(socket.as_fd()),
            Err(_) => {}
        }
    }

    /// Returns whether events wait. If looking takes a system call, it only looks when `thorough`.
    #[inline]
    pub(crate) fn turn(&mut self, thorough: bool) -> bool {
        !self.epoll.events.is_empty()
            || match &mut self.ring {
                Ok(ring) if !self.is_lent => ring.turn(),
                Ok(ring) => ring.has_events() || (thorough && turn_beside(&mut self.epoll, ring)),
                Err(_) => thorough && self.epoll.turn(),
            }
    }

    pub(crate) fn next_event(&mut self) -> Option<(Token, Event)> {
        // The ring's come first, since they may hold data that was in a socket before.
        let posted = self.ring.as_mut().ok().and_then(Ring::next_event);
        self.is_from_ring = posted.is_some();
        let (token, event) = posted.or_else(|| self.epoll.events.pop_front())?;
        match event {
            Event::Ready(readiness) => self.epoll.update(token, |interest| interest.set(readiness, false)),
            Event::Stopped => self.epoll.update(token, |interest| interest.receive = false),
            Event::Received | Event::Ended(_) => {}
        }
        Some((Token::unpack(token), event))
    }

    /// The bytes of the latest [`Event::Received`], or `None` if they are still in the socket.
    pub(crate) fn received(&self) -> Option<&[u8]> {
        self.ring.as_ref().ok().filter(|_| self.is_from_ring).map(Ring::received)
    }

    /// A descriptor that turns readable when there are events, or `None` if there are some already.
    pub(crate) fn arm(&mut self) -> Option<BorrowedFd<'_>> {
        (!self.turn(false)).then(|| self.epoll.as_fd())
    }

    pub(crate) fn syscalls(&self) -> u64 {
        self.epoll.calls + self.ring.as_ref().map_or(0, Ring::enters)
    }

    pub(crate) fn describe(&self) -> String {
        self.ring.as_ref().map_or_else(|reason| format!("plain sockets ({reason})"), |_| "io_uring".to_owned())
    }
}

/// Collects epoll's events, and takes the watches that they end back from the ring.
#[cold]
fn turn_beside(epoll: &mut Epoll, ring: &mut Ring) -> bool {
    let has_events = epoll.turn();
    for (token, event) in &epoll.events {
        if let Event::Ready(readiness) = event {
            ring.retract(*token, Some(*readiness));
        }
    }
    has_events
}
