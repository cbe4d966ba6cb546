//! The links to one peer: which are up, which to dial and when, and whether all have fallen silent.

use std::collections::VecDeque;
use std::mem;
use std::time::{Duration, Instant};

use nemra_base::Error;

use crate::LinkState;
use crate::pace::Pace;
use crate::wire::{Note, OfferId, Stamp};

/// The longest pause between dials, in sweeps: of a link that has worked or is needed, and of any other.
const LONGEST_BACKOFF: u32 = 4;
const LONGEST_BACKOFF_IF_UNNEEDED: u32 = 600;
/// A rail reports silence within this time. So a failure vouches for no more, even if this rank was away for longer.
const RAIL_TIMEOUT: Duration = Duration::from_secs(5);
/// A dial that lasts this many sweeps, twice that time, is being held by the peer's kernel: a sign of life.
const HELD_DIAL: u32 = 100;
/// A first dial that no kernel has answered in this many sweeps is raced by the next spare.
const RACE_AFTER: u32 = 2;
/// A connection that breaks after this many sweeps in which it has carried none of its data was *stuck*. Too small an MTU
/// on the way does that: it lets a handshake pass.
const STUCK_AFTER: u32 = 10;
/// A link that is stuck twice in a row comes after all others for this many sweeps.
const DEMOTION: u32 = 600;

/// A link that is up.
pub(crate) struct Connection {
    pub(crate) stamp: Stamp,
    /// What the peer calls it, once it has said.
    pub(crate) theirs: Option<Stamp>,
    /// The position of the next frame to come, once the peer has said.
    pub(crate) position: Option<u64>,
    /// Those that wait for room.
    pub(crate) notes: VecDeque<Note>,
    /// The offers that the peer has just asked for on it.
    pub(crate) wanted: Vec<OfferId>,
    /// Whether the rail has been asked to report the peer's death.
    pub(crate) is_watched: bool,
    pub(crate) pace: Pace,
    sweeps: u32,
}

enum State {
    /// It has not been needed.
    Spare,
    /// It is dialled after this many sweeps.
    Down {
        backoff: u32,
    },
    Dialling {
        sweeps: u32,
    },
    Up(Connection),
    /// This rank cannot dial it.
    Barred,
}

/// A run of failures with no sign of life between them.
#[derive(Clone, Copy)]
struct Silence {
    length: Duration,
    last: Instant,
}

struct Link {
    /// As [`Rails::kind`](crate::rails::Rails::kind): the lower, the faster.
    own_kind: usize,
    /// For how many more sweeps it comes last.
    demoted_for: u32,
    was_stuck: bool,
    /// An access waits for it, whatever else is up.
    is_demanded: bool,
    last_failure: Option<Error>,
    state: State,
    has_worked: bool,
    /// Since it was last up.
    failures: u32,
    silence: Option<Silence>,
    /// What the peer calls its last connection, while the peer may not know that this has broken.
    untold: Option<Stamp>,
    /// The user has been told that it is lost.
    is_missed: bool,
}

impl Link {
    /// Its own kind, unless it is demoted.
    fn kind(&self) -> (bool, usize) {
        (self.demoted_for > 0, self.own_kind)
    }
}

/// By rail.
pub(crate) struct Links {
    all: Box<[Link]>,
    last_stamp: Stamp,
}

impl Links {
    pub(crate) fn new(kinds: &[usize]) -> Self {
        let link = |&own_kind| Link {
            own_kind,
            demoted_for: 0,
            was_stuck: false,
            is_demanded: false,
            last_failure: None,
            state: State::Spare,
            has_worked: false,
            failures: 0,
            silence: None,
            untold: None,
            is_missed: false,
        };
        Self { all: kinds.iter().map(link).collect(), last_stamp: Stamp::NONE }
    }

    #[inline]
    pub(crate) fn get(&mut self, rail: usize) -> Option<&mut Connection> {
        if let State::Up(connection) = &mut self.all[rail].state { Some(connection) } else { None }
    }

    pub(crate) fn has(&self, rail: usize, stamp: Stamp) -> bool {
        matches!(&self.all[rail].state, State::Up(connection) if connection.stamp == stamp)
    }

    pub(crate) fn up(&self) -> impl Iterator<Item = (usize, &Connection)> + Clone {
        self.all.iter().enumerate().filter_map(|(rail, link)| match &link.state {
            State::Up(connection) => Some((rail, connection)),
            _ => None,
        })
    }

    pub(crate) fn up_mut(&mut self) -> impl Iterator<Item = (usize, &mut Connection)> {
        self.all.iter_mut().enumerate().filter_map(|(rail, link)| match &mut link.state {
            State::Up(connection) => Some((rail, connection)),
            _ => None,
        })
    }

    fn best_kind(&self) -> Option<(bool, usize)> {
        self.up().map(|(rail, _)| self.all[rail].kind()).min()
    }

    pub(crate) fn are_all_down(&self) -> bool {
        self.best_kind().is_none()
    }

    /// The link for frames: `preferred` if that is of the best kind that is up, or else the first of that kind.
    pub(crate) fn carrier(&self, preferred: Option<usize>) -> Option<(usize, Stamp)> {
        let order = |(rail, _): &(usize, _)| (self.all[*rail].kind(), Some(*rail) != preferred);
        self.up().map(|(rail, connection)| (rail, connection.stamp)).min_by_key(order)
    }

    /// The links for long messages. Only one that the peer has named can be reported to it as broken.
    pub(crate) fn stripes(&self) -> impl Iterator<Item = (usize, &Connection)> + Clone {
        let named = self.up().filter(|(_, connection)| connection.theirs.is_some());
        let best = named.clone().map(|(rail, _)| self.all[rail].kind()).min();
        named.filter(move |(rail, _)| Some(self.all[*rail].kind()) == best)
    }

    /// Whether no other link could ever share a long message with this one.
    pub(crate) fn is_alone(&self, rail: usize) -> bool {
        let kin = self.all.iter().filter(|link| link.kind() == self.all[rail].kind());
        kin.filter(|link| !matches!(link.state, State::Barred)).count() == 1
    }

    /// Notes a new connection, and returns whether the user had been told of the link's loss.
    pub(crate) fn bring_up(&mut self, rail: usize) -> bool {
        self.last_stamp = self.last_stamp.next();
        let (stamp, link) = (self.last_stamp, &mut self.all[rail]);
        link.state = State::Up(Connection {
            stamp,
            theirs: None,
            position: None,
            notes: VecDeque::from([Note::Hello(stamp)]),
            wanted: Vec::new(),
            is_watched: false,
            pace: Pace::default(),
            sweeps: 0,
        });
        (link.has_worked, link.failures, link.untold, link.last_failure) = (true, 0, None, None);
        link.silence = link.silence.filter(|_| link.was_stuck);
        link.demoted_for == 0 && mem::take(&mut link.is_missed)
    }

    /// Notes that a connection or a dial has broken, and returns whether the link was up.
    /// `has_stuck_frames` if it has frames, of which none has been acknowledged.
    pub(crate) fn bring_down(&mut self, rail: usize, cause: &Error, has_stuck_frames: bool, now: Instant) -> bool {
        let is_needed = self.are_all_down() || self.all[rail].is_demanded;
        let link = &mut self.all[rail];
        link.last_failure = Some(cause.clone());
        if let State::Up(connection) = &link.state {
            let is_stuck = connection.sweeps >= STUCK_AFTER && (has_stuck_frames || connection.pace.is_stuck());
            if mem::replace(&mut link.was_stuck, is_stuck) && is_stuck {
                link.demoted_for = DEMOTION;
            } else {
                link.silence = None;
            }
        }
        let longest = if link.has_worked || is_needed { LONGEST_BACKOFF } else { LONGEST_BACKOFF_IF_UNNEEDED };
        let backoff = 2u32.saturating_pow(link.failures.saturating_add(u32::from(!link.has_worked))) - 1;
        let length =
            link.silence.map_or(Duration::ZERO, |Silence { length, last }| length + RAIL_TIMEOUT.min(now - last));
        (link.failures, link.silence) = (link.failures.saturating_add(1), Some(Silence { length, last: now }));
        self.replace(rail, State::Down { backoff: backoff.min(longest) })
    }

    /// Notes that dialling a link again would be of no use. Returns whether it was up.
    pub(crate) fn bar(&mut self, rail: usize, cause: &Error) -> bool {
        self.all[rail].last_failure = Some(cause.clone());
        self.replace(rail, State::Barred)
    }

    fn replace(&mut self, rail: usize, state: State) -> bool {
        let former = mem::replace(&mut self.all[rail].state, state);
        self.call_up_spare();
        let State::Up(connection) = former else { return false };
        self.all[rail].untold = connection.theirs;
        true
    }

    /// The broken connections to tell the peer of, now that a link is up to do so.
    ///
    /// A new connection on the same rail tells it too. So a lone link that keeps breaking adds nothing to its replay.
    pub(crate) fn take_untold(&mut self) -> impl Iterator<Item = Stamp> {
        let can_tell = !self.are_all_down();
        self.all.iter_mut().filter_map(move |link| link.untold.take_if(|_| can_tell))
    }

    /// Bars all links, and returns those that the user had been told are lost.
    pub(crate) fn bar_all(&mut self) -> impl Iterator<Item = usize> {
        self.all.iter_mut().for_each(|link| link.state = State::Barred);
        self.all.iter_mut().enumerate().filter_map(|(rail, link)| mem::take(&mut link.is_missed).then_some(rail))
    }

    /// Gives all links a new start, if all are barred.
    pub(crate) fn lift_bars(&mut self) {
        if self.are_all_barred() {
            for link in &mut self.all {
                (link.state, link.failures, link.silence, link.last_failure) = (State::Spare, 0, None, None);
            }
        }
    }

    /// Has one more spare dialled, if it is better than all links that are up.
    pub(crate) fn call_up_spare(&mut self) {
        let best = self.best_kind();
        let spare = self.all.iter_mut().find(|link| matches!(link.state, State::Spare));
        if let Some(link) = spare.filter(|link| best.is_none_or(|best| link.kind() < best)) {
            link.state = State::Down { backoff: 0 };
        }
    }

    /// Has a link dialled for an access, until `drop_demands`. Returns whether that is news.
    pub(crate) fn demand(&mut self, rail: usize) -> bool {
        let link = &mut self.all[rail];
        match &mut link.state {
            State::Spare => link.state = State::Down { backoff: 0 },
            State::Down { backoff } => *backoff = LONGEST_BACKOFF.min(*backoff),
            State::Dialling { .. } | State::Up(_) | State::Barred => return false,
        }
        !mem::replace(&mut link.is_demanded, true)
    }

    pub(crate) fn drop_demands(&mut self) {
        self.all.iter_mut().for_each(|link| link.is_demanded = false);
    }

    /// Whether there are dials, all of which have lasted for a while and are `unanswered`.
    pub(crate) fn are_dials_in_vain(&self, unanswered: impl Fn(usize) -> bool) -> bool {
        let dials = self.all.iter().enumerate().filter_map(|(rail, link)| match link.state {
            State::Dialling { sweeps } => Some(sweeps >= RACE_AFTER && unanswered(rail)),
            _ => None,
        });
        dials.reduce(|one, other| one && other).unwrap_or(false)
    }

    /// Has the spares dialled that could share a long message.
    pub(crate) fn call_up_stripes(&mut self) {
        let best = self.best_kind();
        for link in self.all.iter_mut().filter(|link| Some(link.kind()) == best && matches!(link.state, State::Spare)) {
            link.state = State::Down { backoff: 0 };
        }
    }

    /// A link to dial now. One of a slower kind than is up can wait.
    pub(crate) fn due_dial(&self) -> Option<usize> {
        let is_needed = |link: &Link| link.is_demanded || self.best_kind().is_none_or(|best| link.kind() <= best);
        self.all.iter().position(|link| matches!(link.state, State::Down { backoff: 0 }) && is_needed(link))
    }

    pub(crate) fn begin_dial(&mut self, rail: usize) {
        self.all[rail].state = State::Dialling { sweeps: 0 };
    }

    /// Counts one sweep towards each link's next dial.
    pub(crate) fn sweep(&mut self, now: Instant) {
        let longest = if self.are_all_down() { LONGEST_BACKOFF } else { u32::MAX };
        for link in &mut self.all {
            link.demoted_for = link.demoted_for.saturating_sub(1);
            match &mut link.state {
                State::Down { backoff } => *backoff = backoff.saturating_sub(1).min(longest),
                State::Dialling { sweeps: HELD_DIAL } => link.silence = None,
                State::Dialling { sweeps } => *sweeps += 1,
                State::Up(connection) => {
                    connection.sweeps = connection.sweeps.saturating_add(1);
                    connection.pace.forget_if_stale(now);
                }
                _ => {}
            }
        }
    }

    /// Whether the user should now be told that a link is lost: it has worked, and one more dial has not mended it.
    pub(crate) fn becomes_missed(&mut self, rail: usize) -> bool {
        let link = &mut self.all[rail];
        link.has_worked && (link.failures > 1 || link.demoted_for > 0) && !mem::replace(&mut link.is_missed, true)
    }

    pub(crate) fn is_barred(&self, rail: usize) -> bool {
        matches!(self.all[rail].state, State::Barred)
    }

    pub(crate) fn are_all_barred(&self) -> bool {
        self.all.iter().all(|link| matches!(link.state, State::Barred))
    }

    /// Whether every link that can be dialled has failed, again and again, for `timeout`.
    pub(crate) fn are_all_silent(&self, timeout: Duration) -> bool {
        self.are_all_down() && (0..self.all.len()).all(|rail| self.is_hopeless(rail, timeout))
    }

    /// Whether a link is barred, or is down after failing for `timeout`.
    pub(crate) fn is_hopeless(&self, rail: usize, timeout: Duration) -> bool {
        match self.all[rail].state {
            State::Barred => true,
            State::Up(_) => false,
            _ => self.all[rail].silence.is_some_and(|silence| silence.length >= timeout),
        }
    }

    /// Whether a link is up, or has yet to fail.
    pub(crate) fn is_untroubled(&self, rail: usize) -> bool {
        self.all[rail].last_failure.is_none() && !self.is_barred(rail)
    }

    pub(crate) fn have_all_failed(&self) -> bool {
        self.all.iter().all(|link| link.last_failure.is_some())
    }

    /// Why a link that is not up last failed.
    pub(crate) fn last_failure(&self, rail: usize) -> Option<&Error> {
        self.all[rail].last_failure.as_ref()
    }

    pub(crate) fn has_worked(&self, rail: usize) -> bool {
        self.all[rail].has_worked
    }

    pub(crate) fn state(&self, rail: usize) -> LinkState {
        match self.all[rail].state {
            State::Up(_) => LinkState::Up,
            _ if self.is_untroubled(rail) => LinkState::Spare,
            _ => LinkState::Down,
        }
    }
}
