//! A rank's one endpoint: the engines that its handles drive.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::{Duration, Instant};

use nemra_channel::{Channel, Context};
use nemra_collective::Engine;
use nemra_netmod::Params;

use crate::Error;
use crate::fatal::without_unwinding;
use crate::group::FIRST_FREE;
use crate::start::Cards;
use crate::wait::Patience;

/// A busy rank reads the clock, to run timers, once in this many polls.
const POLLS_PER_TICK: u32 = 4096;
/// How often an idle one runs them.
const TICK: Duration = Duration::from_millis(1);

pub(crate) type ErrorHandler = Box<dyn FnMut(&Error)>;

pub(crate) struct Endpoint {
    /// Before the rest, so that it is dropped before any memory that its operations use.
    pub(crate) channel: Channel,
    pub(crate) engine: Engine,
    /// Above those of every group that this rank has been in.
    pub(crate) next_context: Context,
    pub(crate) cards: Rc<RefCell<Cards>>,
    pub(crate) patience: Patience,
    pub(crate) error_handler: Option<ErrorHandler>,
    /// How many of the channel's failures the launcher and the error handler have been told of.
    failures_told: usize,
    /// How many of them `Job::wait_until` has returned.
    pub(crate) failures_returned: usize,
    /// The index of the request at which `Job::test_all` last stopped.
    pub(crate) last_unfinished: usize,
    polls: u32,
    pub(crate) next_tick: Instant,
}

impl Endpoint {
    pub(crate) fn new(channel: Channel, cards: Rc<RefCell<Cards>>, params: &Params) -> Self {
        let patience = Patience::new(params);
        Self {
            channel,
            engine: Engine::new(params),
            next_context: FIRST_FREE,
            cards,
            patience,
            error_handler: None,
            failures_told: 0,
            failures_returned: 0,
            last_unfinished: 0,
            polls: 0,
            next_tick: Instant::now(),
        }
    }

    /// Moves every operation on, and returns whether anything moved.
    #[inline]
    pub(crate) fn progress(&mut self) -> bool {
        self.progress_patiently(false)
    }

    /// Like `progress`. If the caller is `spinning`, so may a collective, on the one message that it needs next.
    #[inline]
    pub(crate) fn progress_patiently(&mut self, spinning: bool) -> bool {
        self.polls = self.polls.wrapping_add(1);
        if self.polls.is_multiple_of(POLLS_PER_TICK) {
            self.tick(Instant::now());
        }
        let moved = self.channel.progress();
        match self.channel.has_notices() {
            true if spinning => self.engine.hurry(&mut self.channel, self.patience.direct_looks),
            true => self.engine.advance(&mut self.channel),
            false => moved,
        }
    }

    /// For each rank of the job, the first rank of its node.
    pub(crate) fn nodes(&self) -> Result<Rc<[u32]>, Error> {
        self.cards.borrow_mut().nodes().map_err(Error)
    }

    /// Runs timers, and returns when to do so again.
    #[cold]
    pub(crate) fn tick(&mut self, now: Instant) -> Instant {
        self.tell_failures();
        if crate::hang::was_requested() {
            self.report("was asked what it is doing");
        }
        self.next_tick = now + TICK;
        self.channel.tick(now)
    }

    #[inline]
    pub(crate) fn tick_if_due(&mut self, now: Instant) {
        if now >= self.next_tick {
            self.tick(now);
        }
    }

    /// Makes an error ready for the user, whose error handler hears of a failure before any call returns it.
    #[cold]
    pub(crate) fn error(&mut self, cause: nemra_netmod::Error) -> Error {
        self.tell_failures();
        Error(cause)
    }

    pub(crate) fn tell_failures(&mut self) {
        while let Some(cause) = self.channel.failures().get(self.failures_told) {
            if let Some(peer) = cause.peer().filter(|_| self.failures_told == 0) {
                self.cards.borrow_mut().bootstrap().blame(peer);
            }
            if let Some(handler) = &mut self.error_handler {
                without_unwinding("the error handler", || handler(&Error(cause.clone())));
            }
            self.failures_told += 1;
        }
    }
}
