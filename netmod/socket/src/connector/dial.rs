//! The dialler's side: race the addresses, and wait for as long as the peer's kernel holds the connection.

use std::collections::VecDeque;
use std::io;
use std::time::Instant;

use nemra_base::{Error, ErrorKind, Rank, Result, limits, nonce};
use nemra_uring::Readiness;

use super::{Connector, GRACE, Opening, Standing};
use crate::handshake::{self, Transcript, Verdict};
use crate::link::Loss;
use crate::reactor::{Reactor, Token};
use crate::{Family, News, syscalls};

/// A live rank keeps a guest for [`GRACE`] at least. What hangs up sooner this often in a row is something else.
const HASTY_RESETS: u32 = 16;

/// Marks a refusal by a peer that has proved itself. No socket call gives this kind.
const TURNED_AWAY: io::ErrorKind = io::ErrorKind::QuotaExceeded;

/// The most attempts that all dials together race beside their first ones.
const RIVALS: usize = 256;

/// The attempts to reach one peer. If there is none, the peer has yet to be found.
pub(super) struct Dial<Address> {
    attempts: Vec<u64>,
    /// The addresses that wait for a descriptor, each with its hasty resets so far.
    untried: VecDeque<(Address, u32)>,
    /// Why the others have failed.
    failures: Vec<String>,
    /// A cause that is not the peer's death: a limit of this process, or a refusal by the peer itself.
    shortage: Option<Error>,
}

impl<Address> Dial<Address> {
    fn new(attempts: Vec<u64>) -> Self {
        Self { attempts, untried: VecDeque::new(), failures: Vec::new(), shortage: None }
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
    Verdict,
}

impl<F: Family> Connector<F> {
    pub(crate) fn connect(&mut self, peer: Rank, card: &[u8], reactor: &mut Reactor) -> Result<()> {
        match self.standing.get(peer.index()).filter(|_| peer != self.rank) {
            None => Err(Error::new(ErrorKind::InvalidRank, format!("{peer} is no peer of {}", self.rank))),
            Some(Standing::Unconnected) if !self.dials.contains_key(&peer) => {
                let addresses = self.family.locate(peer, card)?;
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
                    self.outcomes.push_back((peer, Err(cause)));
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
            Ok(true) => self.establish(peer, attempt.opening.release(id, reactor), reactor),
            Ok(false) => {
                if matches!(attempt.awaits, Awaits::Verdict) {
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
                let reset = matches!(error.kind(), io::ErrorKind::ConnectionReset | io::ErrorKind::BrokenPipe);
                let redial = reset && hasty_resets < HASTY_RESETS;
                if redial {
                    self.redials += 1;
                } else {
                    self.note_failure(peer, &address, error);
                }
                self.race(peer, redial.then_some((address, hasty_resets)), reactor);
            }
        }
    }

    /// Whether a dial to `peer` holds a descriptor.
    pub(super) fn is_dialling(&self, peer: Rank) -> bool {
        self.dials.get(&peer).is_some_and(|dial| !dial.attempts.is_empty())
    }

    pub(super) fn is_committed(&self, peer: Rank) -> bool {
        let ids = self.dials.get(&peer).into_iter().flat_map(|dial| &dial.attempts);
        ids.filter_map(|id| self.attempts.get(id)).any(|attempt| matches!(attempt.awaits, Awaits::Verdict))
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
                Err(error) => self.note_failure(peer, &address, error),
            }
        }
        self.conclude(peer);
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

    /// Takes an attempt's handshake one step on, if it can. Returns whether this rank is welcome.
    fn introduce(&self, attempt: &mut Attempt<F::Address>) -> io::Result<bool> {
        let impostor = || io::Error::other("something other than that rank of this job listens there");
        match attempt.awaits {
            Awaits::Connection => {
                let (transcript, hello) = Transcript::hello(self.rank, attempt.peer, nonce());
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
                    self.family.prepare(&attempt.opening.socket)?;
                    attempt.opening.write(&response)?;
                    attempt.awaits = Awaits::Verdict;
                }
            }
            Awaits::Verdict => {
                let Some(&verdict) = attempt.opening.read(1)?.first() else { return Ok(false) };
                return match Verdict::parse(verdict).ok_or_else(impostor)? {
                    Verdict::Welcome => Ok(true),
                    Verdict::CutOff => Err(io::Error::new(TURNED_AWAY, "it has cut this rank off")),
                    Verdict::Full => {
                        Err(io::Error::new(TURNED_AWAY, "it is at its limit of open files; raise `ulimit -n`"))
                    }
                };
            }
        }
        Ok(false)
    }

    fn note_failure(&mut self, peer: Rank, address: &F::Address, error: io::Error) {
        let Some(dial) = self.dials.get_mut(&peer) else { return };
        dial.failures.push(format!("{address}: {error}"));
        let turned_away = error.kind() == TURNED_AWAY;
        let error = Error::system(format_args!("dial {peer} over {}", F::NAME), error);
        if turned_away || error.kind() == ErrorKind::Exhausted {
            dial.shortage = Some(error);
        }
    }

    /// Reports a dial that has no attempt left.
    fn conclude(&mut self, peer: Rank) {
        if self.dials.get(&peer).is_some_and(|dial| dial.attempts.is_empty())
            && let Some(Dial { failures, shortage, .. }) = self.dials.remove(&peer)
        {
            self.family.settle(peer);
            let what = format!("cannot be reached over {}: {}", F::NAME, failures.join("; "));
            self.outcomes.push_back((peer, Err(shortage.unwrap_or_else(|| Error::peer_failed(peer, what)))));
        }
    }
}

fn is_shortage(error: &io::Error) -> bool {
    matches!(error.raw_os_error(), Some(libc::EMFILE | libc::ENFILE))
}
