//! Learning that a peer has failed, and telling the others. What a failure ends is up to `protocols`.
//!
//! Transports report the loss of connected peers. So that no death goes unseen, a rank also connects to peers that
//! it has long waited for, and to its next live neighbour. Those links form a ring, along which the news reaches all.

use std::cmp::Reverse;
use std::time::{Duration, Instant};

use nemra_base::{Error, Rank};
use nemra_netmod::{Frame, Header, Netmod};

use crate::deferred::Deferred;
use crate::rejection::Rejection;
use crate::services::Services;
use crate::wire;

/// How long a peer is waited for before it is dialled, at least.
const DIAL_AFTER: Duration = Duration::from_millis(100);

/// A rank's failure, as one witness saw it.
pub(crate) struct Death {
    dead: Rank,
    witness: Rank,
    cause: Error,
}

impl Death {
    /// One that `rank` has seen itself.
    pub(crate) fn seen_by(rank: Rank, dead: Rank, cause: Error) -> Self {
        Self { dead, witness: rank, cause }
    }

    pub(crate) fn dead(&self) -> Rank {
        self.dead
    }

    pub(crate) fn witness(&self) -> Rank {
        self.witness
    }

    pub(crate) fn cause(&self) -> &Error {
        &self.cause
    }

    fn tell(&self, services: &mut Services, peer: Rank) {
        let text = self.cause.to_string();
        let what = text.strip_prefix(&format!("{} ", self.dead)).unwrap_or(&text);
        services.post_copy(peer, wire::DEATH, wire::pair_word(self.witness, self.dead), what.into());
    }
}

/// Tells a failed peer that it is being cut off, in case it still listens and there is room.
pub(crate) fn tell_cut_off(services: &Services, transport: &mut dyn Netmod, peer: Rank) {
    if !services.outbox.is_sealed() {
        let header = Header { handler: wire::DEATH, word: wire::pair_word(services.rank, peer) };
        let _ = transport.try_send(peer, Frame::new(header, &[]), None);
        transport.flush();
    }
}

/// What a peer's report of a death means.
pub(crate) enum Report {
    /// It is old news, or will be judged once the poll has returned.
    Noted,
    /// That peer has cut this rank off.
    CutOffBy(Rank),
}

#[derive(Default)]
pub(crate) struct Failures {
    /// In the order in which they became known.
    causes: Vec<Error>,
    /// The ones that other ranks are told of.
    deaths: Vec<Death>,
    /// What other ranks have reported since the last poll.
    accusations: Vec<Death>,
    /// A peer has cut this rank off. The others will too, and that must not be reported as their deaths.
    is_outcast: bool,
    /// The peers that were already waited for in the last round.
    overdue: Vec<Rank>,
    next_round: Option<Instant>,
}

impl Failures {
    #[inline]
    pub(crate) fn causes(&self) -> &[Error] {
        &self.causes
    }

    pub(crate) fn record(&mut self, cause: Error) {
        tracing::info!("{cause}");
        self.causes.push(cause);
    }

    /// Dials the peers that must be watched, and returns when to do so again.
    pub(crate) fn tick(&mut self, services: &mut Services, now: Instant) -> Instant {
        if let Some(due) = self.next_round.filter(|due| now < *due) {
            return due;
        }
        let (Rank(rank), peers) = (services.rank, &mut services.peers);
        if let Some(neighbour) = (rank + 1..peers.size()).chain(0..rank).map(Rank).find(|&it| !peers.has_failed(it)) {
            peers.want(neighbour);
        }
        services.deferred.extend(self.overdue.drain(..).map(Deferred::Dial));
        self.overdue.extend(peers.take_wanted());
        *self.next_round.insert(now + DIAL_AFTER)
    }

    /// Tells the connected peers of a death that is new to this rank, and later all that connect.
    pub(crate) fn spread(&mut self, services: &mut Services, death: Death) {
        if !(self.is_outcast && death.witness == services.rank) {
            services.peers.connected().into_iter().for_each(|peer| death.tell(services, peer));
            self.deaths.push(death);
        }
    }

    /// Brings a peer that has just connected up to date.
    pub(crate) fn tell_deaths(&self, services: &mut Services, peer: Rank) {
        self.deaths.iter().for_each(|death| death.tell(services, peer));
    }

    pub(crate) fn on_report(&mut self, services: &mut Services, word: u64, what: &[u8]) -> Result<Report, Rejection> {
        let (witness, dead) = wire::parse_pair(word, services.peers.size())?;
        if dead == services.rank {
            self.is_outcast = true;
            return Ok(Report::CutOffBy(witness));
        }
        if !services.peers.has_failed(dead) {
            self.accusations.push(Death {
                dead,
                witness,
                cause: Error::peer_failed(dead, String::from_utf8_lossy(what)),
            });
            services.deferred.push_back(Deferred::Judge);
        }
        Ok(Report::Noted)
    }

    pub(crate) fn has_accusations(&self) -> bool {
        !self.accusations.is_empty()
    }

    /// The deaths that others have reported, in the order in which to act on them.
    ///
    /// A live rank that is cut off, and misses the word of it, sees each of its peers vanish and reports that. So the
    /// most accused comes first, and the caller must ignore the word of a witness that has failed by then.
    pub(crate) fn take_accusations(&mut self) -> Vec<Death> {
        let mut accusations = std::mem::take(&mut self.accusations);
        let accused: Vec<_> = accusations.iter().map(|death| death.dead).collect();
        accusations.sort_by_cached_key(|death| Reverse(accused.iter().filter(|&&dead| dead == death.dead).count()));
        accusations
    }
}
