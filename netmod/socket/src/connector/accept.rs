//! The acceptor's side. A *guest* is an accepted connection that has yet to prove the job key. Anybody may connect, so
//! what guests can hold is bounded.

use std::io;
use std::time::Instant;

use nemra_base::{Rank, limits, nonce};
use nemra_uring::Readiness;

use super::{Connector, GRACE, Opening, Standing};
use crate::Family;
use crate::handshake::{self, ConnectionId, Transcript, Verdict};
use crate::reactor::{Reactor, Token};

/// The most half-open connections. Further ones wait in the kernel.
const GUESTS: usize = 128;
/// The most accepts in one poll.
const ACCEPTS: usize = 32;

pub(super) struct Guest {
    pub(super) opening: Opening,
    awaits: Awaits,
}

enum Awaits {
    Hello,
    Response(Transcript),
    /// It has lost to a dial in the other direction, and its dialler will close it on learning so.
    Close(Rank),
}

impl<F: Family> Connector<F> {
    /// Drops guests that have stayed too long, and returns when to call again. A rank of the job among them will redial.
    pub(crate) fn tick(&mut self, now: Instant, reactor: &mut Reactor) -> Option<Instant> {
        while self.oldest_guest().is_some_and(|since| now >= since + self.timeout) {
            self.evict_oldest(reactor);
        }
        if self.resume.is_some_and(|resume| now >= resume) {
            self.accept(now, reactor);
        }
        self.widen_races(reactor);
        // Nothing announces that the program has closed a descriptor.
        let widen = (!self.held_back.is_empty()).then(|| now + GRACE);
        self.oldest_guest().map(|since| since + self.timeout).into_iter().chain(self.resume).chain(widen).min()
    }

    pub(super) fn accept(&mut self, now: Instant, reactor: &mut Reactor) {
        self.resume = None;
        for _ in 0..ACCEPTS {
            if self.guests.len() >= GUESTS && !self.make_way(now, reactor) {
                return;
            }
            let accept = || self.family.listener().accept4(libc::SOCK_CLOEXEC | libc::SOCK_NONBLOCK);
            match limits::open_file(|| accept().map(|(socket, _)| socket)) {
                Ok(socket) => {
                    let id = self.next_id();
                    reactor.watch(&socket, Token::Handshake(id), Readiness::Readable);
                    self.guests.insert(id, Guest { opening: Opening::new(socket, now), awaits: Awaits::Hello });
                }
                Err(error) => match error.raw_os_error() {
                    Some(libc::EAGAIN) => break,
                    Some(libc::ECONNABORTED | libc::EINTR) => {}
                    Some(libc::EMFILE | libc::ENFILE) if self.reserve.take().is_some() => {}
                    _ if self.make_way(now, reactor) => {}
                    _ => return,
                },
            }
        }
        self.restock();
        reactor.watch(self.family.listener(), Token::Listener, Readiness::Readable);
    }

    /// Takes a guest's handshake as far as it goes. Unless it may `stay`, it is dropped if that is not the end.
    pub(super) fn advance_guest(&mut self, id: u64, stay: bool, reactor: &mut Reactor) {
        let Some(mut guest) = self.guests.remove(&id) else { return };
        match self.converse(&mut guest, reactor) {
            Ok(Some(it)) => self.establish(it.dialler, it.connection(), guest.opening.release(id, reactor), reactor),
            Ok(None) if stay => {
                reactor.watch(&guest.opening.socket, Token::Handshake(id), Readiness::Readable);
                self.guests.insert(id, guest);
                return;
            }
            _ => {
                self.dropped += 1;
                drop(guest.opening.release(id, reactor));
                self.restock();
            }
        }
        // There is room for another.
        if self.resume.take().is_some() {
            reactor.watch(self.family.listener(), Token::Listener, Readiness::Readable);
        }
    }

    /// Answers what a guest has sent. Returns its handshake once it is welcome.
    fn converse(&mut self, guest: &mut Guest, reactor: &mut Reactor) -> io::Result<Option<Transcript>> {
        let unwelcome = || io::Error::from(io::ErrorKind::PermissionDenied);
        match guest.awaits {
            Awaits::Hello => match guest.opening.read(handshake::HELLO)? {
                hello if hello.len() < handshake::HELLO && handshake::begins_hello(hello) => Ok(None),
                hello => {
                    let (transcript, challenge) =
                        Transcript::challenge(&self.key, self.rank, nonce(), hello).ok_or_else(unwelcome)?;
                    guest.awaits = Awaits::Response(transcript);
                    guest.opening.write(&challenge).map(|()| None)
                }
            },
            Awaits::Response(transcript) => {
                let (peer, response) = (transcript.dialler, guest.opening.read(handshake::RESPONSE)?);
                if response.len() < handshake::RESPONSE {
                    return Ok(None);
                }
                if !transcript.admits(&self.key, response) || peer == self.rank || peer.index() >= self.standing.len() {
                    return Err(unwelcome());
                }
                let Some(verdict) = self.judge(peer, transcript.former, reactor) else {
                    (guest.awaits, guest.opening.arrived) = (Awaits::Close(peer), 0);
                    return Ok(None);
                };
                self.family.prepare(&guest.opening.socket)?;
                guest.opening.write(&[verdict as u8])?;
                if verdict == Verdict::Welcome { Ok(Some(transcript)) } else { Err(unwelcome()) }
            }
            Awaits::Close(_) if guest.opening.read(1)?.is_empty() => Ok(None),
            Awaits::Close(_) => Err(unwelcome()),
        }
    }

    /// What to tell a proven peer: nothing, if another connection has precedence.
    fn judge(&mut self, peer: Rank, former: ConnectionId, reactor: &mut Reactor) -> Option<Verdict> {
        // A dial to the same peer hands its descriptor over.
        let fits = |this: &mut Self| this.restock() || this.is_dialling(peer);
        while self.standing[peer.index()] == Standing::Unconnected && !fits(self) && self.reclaim(reactor) {}
        match self.standing[peer.index()] {
            Standing::CutOff => Some(Verdict::CutOff),
            Standing::Connected => (self.met[&peer].connection == former).then_some(Verdict::Welcome),
            Standing::Unconnected if self.rank < peer && self.is_committed(peer) => None,
            Standing::Unconnected => Some(if fits(self) { Verdict::Welcome } else { Verdict::Full }),
        }
    }

    /// Has `peer` dial again, if it waits for a connection or a dial of this rank's that has now failed.
    pub(super) fn dismiss_losers(&mut self, peer: Rank, reactor: &mut Reactor) {
        for (id, guest) in
            self.guests.extract_if(.., |_, it| matches!(it.awaits, Awaits::Close(other) if other == peer))
        {
            self.dropped += 1;
            drop(guest.opening.release(id, reactor));
        }
    }

    /// Evicts the oldest guest if it has had its chance. Otherwise accepting pauses until then.
    fn make_way(&mut self, now: Instant, reactor: &mut Reactor) -> bool {
        let due = self.oldest_guest().unwrap_or(now) + GRACE;
        if now < due {
            self.resume = Some(due);
        } else {
            self.evict_oldest(reactor);
        }
        now >= due
    }

    fn oldest_guest(&self) -> Option<Instant> {
        self.guests.first_key_value().map(|(_, guest)| guest.opening.since)
    }

    /// Its response may have been waiting while this rank computed, so it gets a last look.
    pub(super) fn evict_oldest(&mut self, reactor: &mut Reactor) -> bool {
        let Some((&id, _)) = self.guests.first_key_value() else { return false };
        self.advance_guest(id, false, reactor);
        true
    }
}
