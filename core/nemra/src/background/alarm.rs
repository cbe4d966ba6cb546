//! When the helper is to step in. It is part of the endpoint, so the program and the helper take turns to change it.

use std::time::{Duration, Instant};

use nemra_base::{Rank, notice};

use super::Helper;

/// How long the program may stay away. It exceeds the time between two ticks, each of which puts the alarm off.
pub(super) const LONGEST_DELAY: Duration = Duration::from_micros(1400);
/// The delay starts from this while threads or futures wait, and doubles whenever the program comes back within it.
const SHORTEST_DELAY: Duration = Duration::from_micros(50);

/// What the helper sees to, beside threads and futures that wait. The values are sets of [`Started`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Duty {
    Nothing = 0,
    Sends = 1,
    Everything = 3,
}

/// What the program has left under way.
#[derive(Clone, Copy)]
pub(crate) enum Started {
    Send = 1,
    Other = 2,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum State {
    Off,
    /// It was last set at this time.
    Set(Instant),
    /// It rang during a wait, which sets it again when it ends.
    Snoozed,
    /// The helper has been in charge since this time.
    Answered(Instant),
}

pub(crate) struct Alarm {
    /// The starts that must set it: the duty while it is off, and otherwise none.
    triggers: u8,
    pub(super) duty: Duty,
    pub(super) state: State,
    delay: Duration,
    /// How many threads are in a long wait and poll.
    pub(crate) pollers: usize,
    /// How many threads and futures wait and do not.
    pub(crate) sleepers: usize,
    /// How many segments and handlers may need this rank at any time.
    services: usize,
    /// When the first future that waits for a time is due.
    pub(crate) wake_by: Option<Instant>,
    /// Absent before the job is complete, and once no thread can or may run.
    helper: Option<Helper>,
    rank: Rank,
}

impl Alarm {
    pub(crate) fn new(duty: Duty, rank: Rank) -> Self {
        let (pollers, sleepers, services, wake_by, helper) = Default::default();
        let (triggers, state, delay) = (0, State::Off, SHORTEST_DELAY);
        Self { triggers, duty, state, delay, pollers, sleepers, services, wake_by, helper, rank }
    }

    /// Gives it another helper or none, and returns the one that it had.
    pub(crate) fn replace_helper(&mut self, helper: Option<Helper>) -> Option<Helper> {
        let earlier = std::mem::replace(&mut self.helper, helper);
        self.enter(State::Off);
        earlier
    }

    /// Whether the calling thread is the helper.
    pub(crate) fn is_helper(&self) -> bool {
        self.helper.as_ref().is_some_and(Helper::is_current_thread)
    }

    /// Notes that the program may leave with an operation under way.
    #[inline(always)]
    pub(crate) fn note(&mut self, started: Started) {
        if self.triggers & started as u8 != 0 {
            self.set();
        }
    }

    /// Notes a segment or a handler that peers may use at any time.
    pub(crate) fn add_service(&mut self) {
        self.services += 1;
        self.note(Started::Other);
    }

    pub(crate) fn remove_service(&mut self) {
        self.services -= 1;
    }

    /// Sees to it that a helper will come for a new sleeper, unless a thread polls. Returns false if there is none.
    pub(crate) fn cover(&mut self) -> bool {
        if self.state == State::Off || (self.pollers == 0 && self.delay < LONGEST_DELAY) {
            self.set();
        }
        self.helper.is_some()
    }

    /// Like `cover`, for a sleeper that knows of nobody else who would poll.
    pub(crate) fn ring(&mut self) -> bool {
        if self.pollers > 0 {
            return self.cover();
        }
        self.delay = SHORTEST_DELAY;
        self.set_to(Duration::from_nanos(1));
        self.helper.is_some()
    }

    /// A long wait has ended or stopped polling. With `has_work`, it leaves frames that are still to be sent.
    pub(crate) fn end_polling(&mut self, has_work: bool) {
        self.pollers -= 1;
        if self.pollers == 0 && self.state == State::Snoozed {
            self.set();
        } else if has_work {
            self.note(Started::Send);
        }
    }

    /// The program has the endpoint, which the helper may have had.
    pub(crate) fn on_return(&mut self) {
        if let State::Answered(since) = self.state {
            let was_early = since.elapsed() < self.delay * 2;
            self.delay = if was_early { LONGEST_DELAY.min(self.delay * 2) } else { SHORTEST_DELAY };
            self.set();
        }
    }

    /// The program is polling. `is_busy` says whether an operation may be under way.
    pub(crate) fn put_off(&mut self, now: Instant, is_busy: impl FnOnce() -> bool) {
        match self.state {
            State::Set(since) if now.saturating_duration_since(since) >= self.current_delay() / 2 => {
                self.delay = LONGEST_DELAY.min(self.delay * 2);
                if self.is_needed(is_busy) { self.set() } else { self.cancel() }
            }
            _ => {}
        }
    }

    pub(super) fn is_needed(&self, is_busy: impl FnOnce() -> bool) -> bool {
        self.sleepers > 0
            || match self.duty {
                Duty::Nothing => false,
                Duty::Sends => is_busy(),
                Duty::Everything => self.services > 0 || is_busy(),
            }
    }

    pub(super) fn enter(&mut self, state: State) {
        self.state = state;
        self.triggers = if state == State::Off && self.helper.is_some() { self.duty as u8 } else { 0 };
    }

    fn current_delay(&self) -> Duration {
        if self.sleepers > 0 { self.delay } else { LONGEST_DELAY }
    }

    #[cold]
    #[inline(never)]
    fn set(&mut self) {
        self.set_to(self.current_delay());
    }

    fn set_to(&mut self, delay: Duration) {
        if let Some(Err(cause)) = self.helper.as_mut().map(|helper| helper.wake_after(delay)) {
            notice(self.rank, format_args!("does without background progress: {cause}"));
            self.helper = None;
        }
        self.enter(if self.helper.is_some() { State::Set(Instant::now()) } else { State::Off });
    }

    fn cancel(&mut self) {
        self.helper.iter().for_each(Helper::let_sleep);
        self.enter(State::Off);
    }
}
