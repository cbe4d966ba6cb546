//! Makes connections: at most one for each peer, and only once the peer has proved itself.
//!
//! A dialler sends its response on one connection only, and is then *committed* to it. When two committed dials
//! cross, both ranks pick the one from the lower rank. A hello names the dialler's last connection: if the acceptor still
//! has that one, it has broken, and the dial replaces it.

mod accept;
mod dial;
mod failures;
mod room;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::io::{self, IoSlice, Read};
use std::time::{Duration, Instant};

use nemra_base::{Error, JobKey, Rank, Result, limits};
use nemra_netmod::Setup;
use nemra_uring::{Event, Readiness};
use rustc_hash::FxHashMap;
use socket2::{SockAddr, Socket};

use self::accept::Guest;
use self::dial::{Attempt, Dial};
use crate::handshake::ConnectionId;
use crate::reactor::{Reactor, Token};
use crate::{Family, handshake, syscalls};

/// A half-open connection may give way to a newer one once it is this old.
const GRACE: Duration = Duration::from_millis(250);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Standing {
    Unconnected,
    Connected,
    CutOff,
}

/// The last connection to a peer.
struct LastConnection {
    connection: ConnectionId,
    end: Option<SockAddr>,
}

/// What has come of a dial, or of the peer's.
pub(crate) enum Dialled {
    Connected(Socket),
    /// Another dial would fail too, and the peer has never been connected.
    Unreachable(Error),
    /// Another dial may work.
    Broken(Error),
    /// The peer was connected once, and now its kernel refuses.
    Gone(Error),
    /// The peer was connected once, lives, and has cut this rank off.
    Rebuffed(Error),
}

pub(crate) struct Connector<F: Family> {
    pub(crate) family: F,
    rank: Rank,
    key: JobKey,
    timeout: Duration,
    standing: Vec<Standing>,
    met: FxHashMap<Rank, LastConnection>,
    dials: FxHashMap<Rank, Dial<F::Address>>,
    attempts: FxHashMap<u64, Attempt<F::Address>>,
    /// The attempts that are not the first of their dials.
    rivals: BTreeSet<u64>,
    /// The peers whose dials may have addresses left to try.
    held_back: BTreeSet<Rank>,
    /// Accepted connections that are half-open, oldest first.
    guests: BTreeMap<u64, Guest>,
    last_id: u64,
    /// Given up when descriptors run out, to have one on which to tell the dialler so.
    reserve: Option<Socket>,
    /// When to accept again, while the listener is not watched.
    resume: Option<Instant>,
    outcomes: VecDeque<(Rank, Dialled)>,
    pub(crate) redials: u64,
    pub(crate) dropped: u64,
}

impl<F: Family> Connector<F> {
    pub(crate) fn new(setup: &Setup, family: F, reactor: &mut Reactor) -> Result<Self> {
        let reserve = limits::open_file(|| family.listener().try_clone());
        let reserve = reserve.map_err(|error| Error::system("reserve a descriptor", error))?;
        reactor.watch(family.listener(), Token::Listener, Readiness::Readable);
        if let Some(newsfeed) = family.newsfeed() {
            reactor.watch(newsfeed, Token::Newsfeed, Readiness::Readable);
        }
        Ok(Self {
            family,
            rank: setup.rank,
            key: setup.key.clone(),
            timeout: setup.peer_timeout().clamp(GRACE, Duration::from_secs(3600)),
            standing: limits::per_rank(setup.size, || Standing::Unconnected)?,
            met: FxHashMap::default(),
            dials: FxHashMap::default(),
            attempts: FxHashMap::default(),
            rivals: BTreeSet::new(),
            held_back: BTreeSet::new(),
            guests: BTreeMap::new(),
            last_id: 0,
            reserve: Some(reserve),
            resume: None,
            outcomes: VecDeque::new(),
            redials: 0,
            dropped: 0,
        })
    }

    #[inline]
    pub(crate) fn has_work(&self) -> bool {
        !self.outcomes.is_empty()
    }

    /// Whether a dial or a handshake is under way.
    pub(crate) fn is_busy(&self) -> bool {
        !self.dials.is_empty() || !self.guests.is_empty()
    }

    /// The peer that the next outcome concerns.
    pub(crate) fn next_peer(&self) -> Option<Rank> {
        self.outcomes.front().map(|(peer, _)| *peer)
    }

    /// That outcome, unless the peer has been cut off meanwhile.
    pub(crate) fn take_outcome(&mut self, peer: Rank) -> Option<Dialled> {
        self.outcomes.pop_front_if(|(other, _)| *other == peer).map(|(_, outcome)| outcome)
    }

    #[cold]
    pub(crate) fn handle(&mut self, token: Token, event: Event, reactor: &mut Reactor) {
        let failure = if let Event::Ended(Err(error)) = event { Some(error) } else { None };
        match token {
            Token::Listener if failure.is_some() => {
                reactor.forget(self.family.listener(), token);
                self.resume = Some(Instant::now() + GRACE);
            }
            Token::Listener => self.accept(Instant::now(), reactor),
            Token::Newsfeed => self.read_news(reactor),
            Token::Handshake(id) if self.attempts.contains_key(&id) => self.advance_attempt(id, failure, reactor),
            Token::Handshake(id) => self.advance_guest(id, failure.is_none(), reactor),
            Token::Link(..) => {}
        }
        self.widen_races(reactor);
    }

    /// Lets `peer` be connected again, now that its link has broken.
    pub(crate) fn disconnect(&mut self, peer: Rank, reactor: &mut Reactor) {
        let is_replaced = self.outcomes.iter().any(|it| it.0 == peer && matches!(it.1, Dialled::Connected(_)));
        if self.standing[peer.index()] == Standing::Connected && !is_replaced {
            self.standing[peer.index()] = Standing::Unconnected;
            self.dismiss_losers(peer, reactor);
        }
    }

    /// Never again connects to `peer`, or reports on it.
    pub(crate) fn cut_off(&mut self, peer: Rank, reactor: &mut Reactor) {
        if let Some(standing) = self.standing.get_mut(peer.index()) {
            *standing = Standing::CutOff;
            self.abandon_dial(peer, reactor);
            self.outcomes.retain(|(other, _)| *other != peer);
        }
    }

    /// Takes its sockets from the reactor, so that they close when it is dropped.
    pub(crate) fn close(&mut self, reactor: &mut Reactor) {
        self.attempts.drain().for_each(|(id, attempt)| drop(attempt.opening.release(id, reactor)));
        while let Some((id, guest)) = self.guests.pop_first() {
            guest.opening.release(id, reactor);
        }
        reactor.forget(self.family.listener(), Token::Listener);
        if let Some(newsfeed) = self.family.newsfeed() {
            reactor.forget(newsfeed, Token::Newsfeed);
        }
    }

    fn next_id(&mut self) -> u64 {
        self.last_id += 1;
        self.last_id
    }

    fn establish(&mut self, peer: Rank, connection: ConnectionId, socket: Socket, reactor: &mut Reactor) {
        self.standing[peer.index()] = Standing::Connected;
        self.met.insert(peer, LastConnection { connection, end: socket.peer_addr().ok() });
        self.abandon_dial(peer, reactor);
        self.restock();
        self.outcomes.push_back((peer, Dialled::Connected(socket)));
    }
}

/// A socket in its handshake, and the part of a message that has arrived on it.
struct Opening {
    socket: Socket,
    since: Instant,
    message: [u8; handshake::CHALLENGE],
    arrived: usize,
}

impl Opening {
    fn new(socket: Socket, since: Instant) -> Self {
        Self { socket, since, message: [0; handshake::CHALLENGE], arrived: 0 }
    }

    /// Reads on in a message of `len` bytes, and never past it. Returns as much of it as has arrived.
    fn read(&mut self, len: usize) -> io::Result<&[u8]> {
        match (&self.socket).read(&mut self.message[self.arrived..len]) {
            Ok(0) => return Err(io::ErrorKind::ConnectionReset.into()),
            Ok(count) => self.arrived += count,
            Err(error) if syscalls::must_wait(&error) => {}
            Err(error) => return Err(error),
        }
        Ok(&self.message[..self.arrived])
    }

    /// Sends a message, and starts on the answer. All that a side sends fits the smallest socket buffer.
    fn write(&mut self, message: &[u8]) -> io::Result<()> {
        self.arrived = 0;
        let sent = syscalls::send(&self.socket, &[IoSlice::new(message)])?;
        if sent == message.len() { Ok(()) } else { Err(io::ErrorKind::ConnectionReset.into()) }
    }

    fn release(self, id: u64, reactor: &mut Reactor) -> Socket {
        reactor.forget(&self.socket, Token::Handshake(id));
        self.socket
    }
}
