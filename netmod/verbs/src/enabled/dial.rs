//! The timers of a dial: when to greet again, and whether the silent peer is busy or dead.
//!
//! An adapter answers only on a connected queue pair, so before first contact the question goes to the peer's kernel.

use std::time::{Duration, Instant};

use nemra_base::limits;
use nemra_verbs::{Answer, Question};

use super::adapter::Adapter;
use super::card::Card;

const FIRST_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_millis(500);
/// `peer_timeout` holds this many rounds.
pub(super) const ROUNDS: u32 = 8;
/// Rounds are counted, not time, since this rank may itself have made no call for minutes.
const SILENT_ROUNDS: u32 = ROUNDS - 2;

pub(super) struct Dial {
    next_greeting: Instant,
    pause: Duration,
    /// How often in a row the peer's address did not resolve.
    pub(super) unresolved: u32,
    question: Option<(Question, Answer)>,
    round: Duration,
    round_ends: Instant,
    silent_rounds: u32,
}

impl Dial {
    pub(super) fn new(now: Instant, round: Duration) -> Self {
        Self {
            next_greeting: now,
            pause: FIRST_PAUSE,
            unresolved: 0,
            question: None,
            round,
            // Most dials are answered before this, and trouble neither kernel nor subnet manager.
            round_ends: now + round / 2,
            silent_rounds: 0,
        }
    }

    pub(super) fn is_time_to_greet(&mut self, now: Instant) -> bool {
        let due = now >= self.next_greeting;
        if due {
            self.next_greeting = now + self.pause;
            self.pause = (self.pause * 2).min(LONGEST_PAUSE);
        }
        due
    }

    /// Asks the peer's beacon once a round. Returns what the peer does, if that shows it to be dead.
    pub(super) fn verdict(&mut self, adapter: &Adapter, peer: &Card, now: Instant) -> Option<&'static str> {
        if let Some((question, known)) = &mut self.question {
            match question.advance() {
                Ok(Answer::Gone) => return Some("had ended before its first verbs connection"),
                Ok(Answer::Alive) => (self.question, self.silent_rounds) = (None, 0),
                Ok(answer) if answer == *known => {}
                Ok(answer) => {
                    // The question may have left only now.
                    *known = answer;
                    self.round_ends = self.round_ends.max(now + self.round / 2);
                }
                Err(_) => self.question = None,
            }
        }
        if now >= self.round_ends {
            self.round_ends = now + self.round;
            // A slow subnet manager is no evidence against the peer.
            self.silent_rounds += u32::from(matches!(self.question, Some((_, Answer::Locating | Answer::Silent))));
            self.question = ask(adapter, peer).map(|question| (question, Answer::Locating));
        }
        (self.silent_rounds >= SILENT_ROUNDS).then_some("is on a node that does not answer over verbs")
    }

    pub(super) fn deadline(&self, now: Instant) -> Instant {
        let next_step = if self.question.is_some() { now + self.round / 8 } else { self.round_ends };
        self.next_greeting.min(self.round_ends).min(next_step)
    }
}

fn ask(adapter: &Adapter, peer: &Card) -> Option<Question> {
    let (from, to) = (adapter.beacon_address(adapter.choice.gid.gid)?, adapter.beacon_address(peer.gid())?);
    // Each question has a descriptor, and all peers may be dialled at once.
    limits::expect_files(2);
    (peer.beacon != 0).then(|| Question::new(from, to, peer.beacon).ok())?
}
