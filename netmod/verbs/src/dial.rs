//! The timers of a dial: when to greet again, and whether the silent peer is busy or dead.
//!
//! An adapter answers only on a connected queue pair, so without one the question goes to the peer's kernel. All pauses
//! are drawn at random, or the ranks that lost their hellos to one full queue would send the next ones together too.

use std::rc::Rc;
use std::time::{Duration, Instant};

use fastrand::Rng;
use nemra_base::limits;
use nemra_verbs::{Answer, GidKind, Question};

use crate::adapter::Adapter;
use crate::card::Card;

const FIRST_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_millis(500);
/// The rail's time-out holds this many rounds. They are counted, not time, since this rank may make no call for minutes.
pub(crate) const ROUNDS: u32 = 8;
/// The user is told of a live peer that has not answered for this long, and sooner of one that may be dead.
const REPORT_THE_LIVING: Duration = Duration::from_secs(300);
const REPORT_THE_UNKNOWN: Duration = Duration::from_secs(10);

/// Counts the questions that a rank has open.
#[derive(Default)]
pub(crate) struct Questions(Rc<()>);

struct Asked {
    question: Question,
    answer: Answer,
    _count: Rc<()>,
}

impl Questions {
    pub(crate) fn open(&self) -> usize {
        Rc::strong_count(&self.0) - 1
    }

    /// On InfiniBand each asks the subnet manager for a path, and all ranks share that one.
    fn are_too_many(&self, adapter: &Adapter) -> bool {
        self.open() >= if adapter.choice.gid.kind == GidKind::InfiniBand { 8 } else { 64 }
    }

    fn ask(&self, adapter: &Adapter, peer: &Card) -> Option<Asked> {
        let local = adapter.choice.gid;
        if peer.beacon == 0 {
            return None;
        }
        let (from, to) = (adapter.beacon_address(local.gid)?, adapter.beacon_address(peer.gid())?);
        limits::expect_files(2);
        let question = Question::new(from, to, peer.beacon).ok()?;
        Some(Asked { question, answer: Answer::Locating, _count: self.0.clone() })
    }
}

pub(crate) enum Verdict {
    Unknown,
    Alive,
    /// Its kernel says that it has ended.
    Gone,
    /// Its kernel does not answer.
    Silent,
}

pub(crate) struct Dial {
    random: Rng,
    next_greeting: Instant,
    pause: Duration,
    /// For how long it has greeted, without the time that this rank spent outside calls.
    greeted_for: Duration,
    /// How often in a row the peer's address did not resolve.
    pub(crate) unresolved: u32,
    asked: Option<Asked>,
    /// It has yet to try a question, or found too many open at its last turn.
    waits_to_ask: bool,
    round: Duration,
    round_ends: Instant,
    silent_rounds: u32,
    /// How often the peer's kernel has said that it lives.
    signs_of_life: u32,
}

impl Dial {
    pub(crate) fn new(now: Instant, rail_timeout: Duration, mut random: Rng) -> Self {
        let round = rail_timeout / ROUNDS;
        Self {
            next_greeting: now,
            pause: FIRST_PAUSE,
            greeted_for: Duration::ZERO,
            unresolved: 0,
            asked: None,
            waits_to_ask: true,
            round,
            // Most dials are answered before this, and trouble neither kernel nor subnet manager.
            round_ends: now + around(round / 2, &mut random),
            silent_rounds: 0,
            signs_of_life: 0,
            random,
        }
    }

    pub(crate) fn is_time_to_greet(&mut self, now: Instant) -> bool {
        let due = now >= self.next_greeting;
        if due {
            self.next_greeting = now + around(self.pause, &mut self.random);
            self.greeted_for += self.pause;
            self.pause = (self.pause * 2).min(LONGEST_PAUSE);
        }
        due
    }

    /// What to tell the user, if the dial has lasted long and may never end.
    pub(crate) fn long_silence(&self) -> Option<String> {
        let (limit, meaning) = match (self.signs_of_life, &self.asked) {
            (0, Some(asked)) if asked.answer != Answer::Routing => return None,
            (0, _) => (
                REPORT_THE_UNKNOWN,
                "It computes, has died, or is on another fabric; `modprobe rdma_ucm` lets nemra tell",
            ),
            _ => (REPORT_THE_LIVING, "It lives, so it computes, or datagrams do not reach it"),
        };
        let waited = self.greeted_for.as_secs_f32();
        (self.greeted_for > limit).then(|| format!("for {waited:.0} s with no answer, and goes on. {meaning}"))
    }

    /// Whether it has greeted for all of the rail's time-out, and had no way to ask whether the peer lives.
    pub(crate) fn is_in_the_dark(&self) -> bool {
        self.signs_of_life == 0 && self.asked.is_none() && !self.waits_to_ask && self.greeted_for > self.round * ROUNDS
    }

    /// Whether a question is yet to show that the peer's address resolves.
    pub(crate) fn is_locating(&self) -> bool {
        self.signs_of_life == 0 && self.asked.as_ref().map_or(self.waits_to_ask, |it| it.answer == Answer::Locating)
    }

    /// Asks the peer's beacon once a round, and less and less often once that has answered.
    pub(crate) fn verdict(&mut self, adapter: &Adapter, questions: &Questions, peer: &Card, now: Instant) -> Verdict {
        if let Some(asked) = &mut self.asked {
            match asked.question.advance() {
                Ok(Answer::Gone) => return Verdict::Gone,
                Ok(Answer::Alive) => {
                    let rounds = 2u32.saturating_pow(self.signs_of_life).min(4 * ROUNDS);
                    self.round_ends = now + around(self.round * rounds, &mut self.random);
                    (self.asked, self.silent_rounds, self.signs_of_life) = (None, 0, self.signs_of_life + 1);
                    return Verdict::Alive;
                }
                Ok(answer) if answer == asked.answer => {}
                Ok(answer) => {
                    // The question may have left only now.
                    asked.answer = answer;
                    self.round_ends = self.round_ends.max(now + self.round / 2);
                }
                Err(_) => self.asked = None,
            }
        }
        if now >= self.round_ends {
            self.round_ends = now + self.round;
            // A slow subnet manager is no evidence against the peer.
            self.silent_rounds += u32::from(self.asked.take().is_some_and(|asked| asked.answer != Answer::Routing));
            self.waits_to_ask = questions.are_too_many(adapter);
            self.asked = if self.waits_to_ask { None } else { questions.ask(adapter, peer) };
        }
        match self.silent_rounds {
            ROUNDS.. => Verdict::Silent,
            _ => Verdict::Unknown,
        }
    }

    pub(crate) fn deadline(&self, now: Instant) -> Instant {
        let next_step = if self.asked.is_some() { now + self.round / 8 } else { self.round_ends };
        self.next_greeting.min(self.round_ends).min(next_step)
    }
}

/// From half to one and a half times `time`.
fn around(time: Duration, random: &mut Rng) -> Duration {
    time.mul_f32(0.5 + random.f32())
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn an_unanswered_dial_is_reported_and_later_if_the_peer_is_known_to_live() {
        for (signs_of_life, seconds) in [(0, 9..13), (1, 270..330)] {
            let (start, timeout) = (Instant::now(), Duration::from_secs(10));
            let mut dial = Dial { signs_of_life, ..Dial::new(start, timeout, Rng::with_seed(1)) };
            let is_reported = |&tick: &u64| {
                dial.is_time_to_greet(start + Duration::from_millis(10 * tick)) && dial.long_silence().is_some()
            };
            assert!(seconds.contains(&((0..100_000).find(is_reported).unwrap() / 100)));
        }
    }

    #[test]
    fn dials_that_start_together_greet_again_at_different_times() {
        let now = Instant::now();
        let second_hello = |seed| {
            let mut dial = Dial::new(now, Duration::from_secs(10), Rng::with_seed(seed));
            assert!(dial.is_time_to_greet(now) && !dial.is_time_to_greet(now));
            (dial.deadline(now) - now).as_millis()
        };
        assert_eq!(BTreeSet::from_iter((0..200).map(second_hello)), BTreeSet::from_iter(5..15));
    }
}
