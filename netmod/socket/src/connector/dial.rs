//! The dialler's side: race the addresses, and wait for as long as the peer's kernel holds the connection.

use std::collections::VecDeque;
use std::io;
use std::time::Instant;

use nemra_base::{Error, ErrorKind, Rank, Result, limits, nonce};
use nemra_uring::Readiness;
use nix::errno::Errno;

use super::failures::{Failures, Refusal};
use super::{Connector, Dialled, GRACE, Opening, Standing};
use crate::handshake::{self, ConnectionId, Transcript, Verdict};
use crate::link::Loss;
use crate::reactor::{Reactor, Token};
use crate::{Family, News, syscalls};

/// A live rank keeps a guest for [`GRACE`] at least. What hangs up sooner this often in a row is something else.
const HASTY_RESETS: u32 = 16;

/// The most attempts that all dials together race beside their first ones.
const RIVALS: usize = 256;

/// The attempts to reach one peer. If there is none, the peer has yet to be found.
pub(super) struct Dial<Address> {
    attempts: Vec<u64>,
    /// The addresses that wait for a descriptor, each with its hasty resets so far.
    untried: VecDeque<(Address, u32)>,
    failures: Failures,
}

impl<Address> Dial<Address> {
    fn new(attempts: Vec<u64>) -> Self {
        Self { attempts, untried: VecDeque::new(), failures: Failures::default() }
    }
}

pub(super) struct Attempt<Address> {
    pub(super) opening: Opening,
    peer: Rank,
    address: Address,
    awaits: Awaits,
    hasty_resets: u32,
}

#[derive(Clone, Copy)]
enum Awaits {
    Connection,
    Challenge(Transcript),
    Verdict(ConnectionId),
}

impl<F: Family> Connector<F> {
    pub(crate) fn connect(&mut self, peer: Rank, card: &[u8], reactor: &mut Reactor) -> Result<()> {
        match self.standing.get(peer.index()).filter(|_| peer != self.rank) {
            None => Err(Error::new(ErrorKind::InvalidRank, format!("{peer} is no peer of {}", self.rank))),
            Some(Standing::Unconnected) if !self.dials.contains_key(&peer) => {
                let addresses = self.family.locate(peer, card, self.met.contains_key(&peer))?;
                self.dials.insert(peer, Dial::new(Vec::new()));
                if !addresses.is_empty() {
                    self.race(peer, addresses.into_iter().map(|address| (address, 0)), reactor);
                }
                Ok(())
            }
            Some(Standing::CutOff) => Err(Loss::CutOff.error(peer, F::NAME)),
            Some(_) => Ok(()),
        }
    }

    pub(super) fn read_news(&mut self, reactor: &mut Reactor) {
        while let Some(news) = self.family.news() {
            match news {
                News::Found(peer, address) if self.dials.get(&peer).is_some_and(|dial| dial.attempts.is_empty()) => {
                    self.race(peer, [(address, 0)], reactor);
                }
                // A committed connection may hold the peer's last frames, and will end by itself.
                News::Gone(peer, cause) if self.dials.contains_key(&peer) && !self.is_committed(peer) => {
                    self.abandon_dial(peer, reactor);
                    self.outcomes.push_back((peer, Dialled::Broken(cause)));
                }
                _ => {}
            }
        }
        if let Some(newsfeed) = self.family.newsfeed() {
            reactor.watch(newsfeed, Token::Newsfeed, Readiness::Readable);
        }
    }

    pub(super) fn advance_attempt(&mut self, id: u64, failure: Option<io::Error>, reactor: &mut Reactor) {
        let Some(mut attempt) = self.attempts.remove(&id) else { return };
        let peer = attempt.peer;
        match failure.map_or_else(|| self.introduce(&mut attempt), Err) {
            Ok(Some(connection)) => self.establish(peer, connection, attempt.opening.release(id, reactor), reactor),
            Ok(None) => {
                if matches!(attempt.awaits, Awaits::Verdict(_)) {
                    self.drop_attempts(peer, reactor);
                    self.dials.insert(peer, Dial::new(vec![id]));
                }
                let connecting = matches!(attempt.awaits, Awaits::Connection);
                let readiness = if connecting { Readiness::Writable } else { Readiness::Readable };
                reactor.watch(&attempt.opening.socket, Token::Handshake(id), readiness);
                self.attempts.insert(id, attempt);
            }
            Err(error) => {
                let Attempt { opening, address, hasty_resets, .. } = attempt;
                let hasty_resets = if opening.since.elapsed() < GRACE { hasty_resets + 1 } else { 0 };
                drop(opening.release(id, reactor));
                self.strike(peer, id);
                self.dismiss_losers(peer, reactor);
                let reset = matches!(error.kind(), io::ErrorKind::ConnectionReset | io::ErrorKind::BrokenPipe);
                let redial = reset && hasty_resets < HASTY_RESETS;
                if redial {
                    self.redials += 1;
                } else {
                    self.note_failure(peer, &address, error, true);
                }
                self.race(peer, redial.then_some((address, hasty_resets)), reactor);
            }
        }
    }

    /// Ends all attempts, since their way is down.
    pub(crate) fn fail_attempts(&mut self, errno: Errno, reactor: &mut Reactor) {
        for id in Vec::from_iter(self.attempts.keys().copied()) {
            self.advance_attempt(id, Some(errno.into()), reactor);
        }
    }

    /// Whether `peer` is being dialled, and no attempt has got as far as a connection.
    pub(crate) fn is_unanswered(&self, peer: Rank) -> bool {
        let is_waiting = |id| self.attempts.get(id).is_none_or(|it| matches!(it.awaits, Awaits::Connection));
        self.dials.get(&peer).is_some_and(|dial| dial.attempts.iter().all(is_waiting))
    }

    /// Whether a dial to `peer` holds a descriptor.
    pub(super) fn is_dialling(&self, peer: Rank) -> bool {
        self.dials.get(&peer).is_some_and(|dial| !dial.attempts.is_empty())
    }

    pub(super) fn is_committed(&self, peer: Rank) -> bool {
        let ids = self.dials.get(&peer).into_iter().flat_map(|dial| &dial.attempts);
        ids.filter_map(|id| self.attempts.get(id)).any(|attempt| matches!(attempt.awaits, Awaits::Verdict(_)))
    }

    pub(super) fn abandon_dial(&mut self, peer: Rank, reactor: &mut Reactor) {
        self.drop_attempts(peer, reactor);
        self.family.settle(peer);
    }

    fn drop_attempts(&mut self, peer: Rank, reactor: &mut Reactor) {
        self.held_back.remove(&peer);
        for id in self.dials.remove(&peer).into_iter().flat_map(|dial| dial.attempts) {
            self.rivals.remove(&id);
            if let Some(attempt) = self.attempts.remove(&id) {
                attempt.opening.release(id, reactor);
            }
        }
    }

    /// Takes an attempt that has ended off its dial. If it was the first, a rival becomes that.
    fn strike(&mut self, peer: Rank, id: u64) {
        self.rivals.remove(&id);
        if let Some(dial) = self.dials.get_mut(&peer) {
            dial.attempts.retain(|other| *other != id);
            if let Some(first) = dial.attempts.first() {
                self.rivals.remove(first);
            }
        }
    }

    /// Adds addresses to a dial, and tries as many as there is room for: at least one, or else the dial fails.
    fn race(&mut self, peer: Rank, more: impl IntoIterator<Item = (F::Address, u32)>, reactor: &mut Reactor) {
        let Some(dial) = self.dials.get_mut(&peer) else { return };
        if dial.failures.are_final() {
            let failures = std::mem::take(&mut dial.failures);
            self.drop_attempts(peer, reactor);
            self.dials.insert(peer, Dial { failures, ..Dial::new(Vec::new()) });
            return self.conclude(peer, reactor);
        }
        dial.untried.extend(more);
        self.held_back.remove(&peer);
        // Making room may welcome this very peer, which ends the dial.
        while let Some((address, hasty_resets)) = self.dials.get(&peer).and_then(|dial| dial.untried.front().cloned()) {
            let is_rival = self.is_dialling(peer);
            self.restock();
            let dialled =
                (!is_rival || self.rivals.len() < RIVALS).then(|| limits::open_file(|| self.family.dial(&address)));
            let is_short = matches!(&dialled, Some(Err(error)) if is_shortage(error));
            if is_short && !is_rival && self.reclaim(reactor) {
                continue;
            }
            let Some(dialled) = dialled.filter(|_| !(is_short && is_rival)) else {
                self.held_back.insert(peer);
                return;
            };
            let id = self.next_id();
            let Some(dial) = self.dials.get_mut(&peer) else { return };
            dial.untried.pop_front();
            match dialled {
                Ok(socket) => {
                    dial.attempts.push(id);
                    self.rivals.extend(is_rival.then_some(id));
                    reactor.watch(&socket, Token::Handshake(id), Readiness::Writable);
                    let (opening, awaits) = (Opening::new(socket, Instant::now()), Awaits::Connection);
                    self.attempts.insert(id, Attempt { opening, peer, address, awaits, hasty_resets });
                }
                Err(error) => self.note_failure(peer, &address, error, false),
            }
        }
        self.conclude(peer, reactor);
    }

    /// Tries the addresses that were held back, for as long as there is room.
    pub(super) fn widen_races(&mut self, reactor: &mut Reactor) {
        while let Some(peer) = self.held_back.pop_first() {
            self.race(peer, None, reactor);
            if self.held_back.contains(&peer) {
                return;
            }
        }
    }

    /// Closes the newest rival, if there is one, and holds its address back.
    pub(super) fn shed_rival(&mut self, reactor: &mut Reactor) -> bool {
        let Some((id, attempt)) = self.rivals.last().and_then(|id| self.attempts.remove_entry(id)) else {
            return false;
        };
        let Attempt { opening, peer, address, hasty_resets, .. } = attempt;
        drop(opening.release(id, reactor));
        self.strike(peer, id);
        if let Some(dial) = self.dials.get_mut(&peer) {
            dial.untried.push_back((address, hasty_resets));
            self.held_back.insert(peer);
        }
        true
    }

    /// Takes an attempt's handshake one step on, if it can. Returns the connection once this rank is welcome.
    fn introduce(&self, attempt: &mut Attempt<F::Address>) -> io::Result<Option<ConnectionId>> {
        let impostor = || io::Error::other(Refusal::Impostor);
        match attempt.awaits {
            Awaits::Connection => {
                let former = self.met.get(&attempt.peer).map_or(ConnectionId::NONE, |met| met.connection);
                let (transcript, hello) = Transcript::hello(self.rank, attempt.peer, former, nonce());
                match attempt.opening.write(&hello) {
                    Ok(()) => attempt.awaits = Awaits::Challenge(transcript),
                    Err(error) if syscalls::must_wait(&error) || error.kind() == io::ErrorKind::NotConnected => {}
                    Err(error) => return Err(error),
                }
            }
            Awaits::Challenge(transcript) => {
                let challenge = attempt.opening.read(handshake::CHALLENGE)?;
                if challenge.len() == handshake::CHALLENGE || !handshake::begins_challenge(challenge) {
                    let response = transcript.respond(&self.key, challenge).ok_or_else(impostor)?;
                    attempt.opening.write(&response)?;
                    attempt.awaits = Awaits::Verdict(transcript.connection());
                }
            }
            Awaits::Verdict(connection) => {
                let Some(&verdict) = attempt.opening.read(1)?.first() else { return Ok(None) };
                return match Verdict::parse(verdict).ok_or_else(impostor)? {
                    Verdict::Welcome => self.family.prepare(&attempt.opening.socket).map(|()| Some(connection)),
                    Verdict::CutOff => Err(io::Error::other(Refusal::CutOff)),
                    Verdict::Full => Err(io::Error::other(Refusal::Full)),
                };
            }
        }
        Ok(None)
    }

    fn note_failure(&mut self, peer: Rank, address: &F::Address, error: io::Error, has_left: bool) {
        let Some(dial) = self.dials.get_mut(&peer) else { return };
        let end = self.met.get(&peer).and_then(|met| met.end.as_ref());
        let is_proven = end.is_some_and(|end| F::is_same_node(address, end));
        dial.failures.note(format_args!("dial {peer} over {}", F::NAME), address, error, has_left, is_proven);
    }

    /// Reports a dial that has no attempt left.
    fn conclude(&mut self, peer: Rank, reactor: &mut Reactor) {
        if self.dials.get(&peer).is_some_and(|dial| dial.attempts.is_empty())
            && let Some(Dial { failures, .. }) = self.dials.remove(&peer)
        {
            self.family.settle(peer);
            let outcome = failures.outcome(peer, F::NAME, self.met.contains_key(&peer));
            if let Dialled::Gone(_) | Dialled::Rebuffed(_) = outcome {
                self.cut_off(peer, reactor);
            }
            self.outcomes.push_back((peer, outcome));
        }
    }
}

fn is_shortage(error: &io::Error) -> bool {
    matches!(error.raw_os_error(), Some(libc::EMFILE | libc::ENFILE))
}
