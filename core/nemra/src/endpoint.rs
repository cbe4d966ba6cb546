//! A rank's one endpoint: the engines that its handles drive.
//!
//! A caller holds it for one short step at a time. No method here waits; `wait` loops around such steps.

use std::any::Any;
use std::cell::RefCell;
use std::os::fd::{AsRawFd, RawFd};
use std::rc::{Rc, Weak};
use std::time::{Duration, Instant};

use nemra_base::{OpId, Settings};
use nemra_channel::{Context, DONE};
use nemra_collective::{Engine, Pace, Placement};
use nemra_netmod::{Local, MOST_TRANSPORTS};
use nemra_shm::Shm;
use rustc_hash::FxHashMap;

use crate::Error;
use crate::background::{Alarm, Duty, Started};
use crate::contexts::Contexts;
use crate::fatal::without_unwinding;
use crate::group::Roster;
use crate::hang::Awaited;
use crate::releases::Releases;
use crate::start::Cards;
use crate::wait::WaitPolicy;

pub(crate) type Channel = nemra_channel::Channel<Shm>;
/// What a sleep watches.
pub(crate) type Descriptors = [Option<RawFd>; MOST_TRANSPORTS];

/// A busy rank reads the clock, to run timers, once in this many polls.
const POLLS_PER_TICK: u32 = 4096;
/// How often an idle one runs them.
const TICK: Duration = Duration::from_millis(1);
/// Of the errors that follow each other this closely, the first is taken for the cause.
const BLAME_EVERY: Duration = Duration::from_millis(500);
/// A rank that only sends reads the clock once in this many flushes.
const BURSTS_PER_LOOK: u32 = 16;
/// Of the reads and the flushes of segments that have nothing to wait for, one in this many makes progress.
const READS_PER_POLL: u32 = 256;
const FLUSHES_PER_POLL: u32 = 16;

pub(crate) type ErrorHandler = Box<dyn FnMut(&Error)>;

pub(crate) struct Endpoint {
    /// Before the rest, so that it is dropped before any memory that its operations use.
    pub(crate) channel: Channel,
    pub(crate) engine: Engine,
    pub(crate) alarm: Alarm,
    pub(crate) contexts: Contexts,
    /// The open groups, by the context of their messages.
    pub(crate) rosters: FxHashMap<Context, Weak<Roster>>,
    pub(crate) cards: Rc<RefCell<Cards>>,
    /// What this rank's node is like.
    pub(crate) placement: Placement,
    pub(crate) has_boards: bool,
    /// Peers may count on this rank to answer them: it has a helper for that, or its program is an MPI program.
    pub(crate) is_attended: bool,
    /// Memory that must stay until the job ends.
    pub(crate) stranded: Vec<Rc<dyn Any>>,
    pub(crate) policy: WaitPolicy,
    /// The parameter `value_bytes`.
    #[cfg(feature = "serde")]
    pub(crate) longest_value: usize,
    /// What the current waits are for, if that is no operation.
    pub(crate) awaited: Vec<Awaited>,
    pub(crate) error_handler: Option<ErrorHandler>,
    last_blame: Option<Instant>,
    /// How many of the channel's failures the launcher and the error handler have been told of.
    failures_told: usize,
    /// How many of the channel's revocations the groups have been told of.
    revocations_told: usize,
    /// How many of its failures `Job::wait_until` has returned.
    pub(crate) failures_returned: usize,
    /// The index of the request at which `Job::test_all` last stopped.
    pub(crate) last_unfinished: usize,
    polls: u32,
    /// Counts the reads of segments that finished as they started.
    direct_reads: u32,
    idle_flushes: u32,
    /// Counts the flushes of a rank that never has to wait.
    bursts: u32,
    next_tick: Instant,
    pub(crate) releases: Rc<Releases<Self>>,
}

impl Endpoint {
    pub(crate) fn new(
        mut channel: Channel,
        cards: Rc<RefCell<Cards>>,
        (placement, has_boards): (Placement, bool),
        settings: &Settings,
        duty: Duty,
        is_attended: bool,
    ) -> Self {
        Self {
            engine: Engine::new(&nemra_collective::Params::read(settings), &mut channel),
            alarm: Alarm::new(duty, channel.rank()),
            contexts: Contexts::new(channel.rank(), channel.size()),
            rosters: FxHashMap::default(),
            channel,
            cards,
            placement,
            has_boards,
            is_attended,
            stranded: Vec::new(),
            policy: WaitPolicy::new(settings),
            #[cfg(feature = "serde")]
            longest_value: crate::start::Params::read(settings).value_bytes.0,
            awaited: Vec::with_capacity(1),
            error_handler: None,
            last_blame: None,
            failures_told: 0,
            revocations_told: 0,
            failures_returned: 0,
            last_unfinished: 0,
            polls: 0,
            direct_reads: 0,
            idle_flushes: 0,
            bursts: 0,
            next_tick: Instant::now(),
            releases: Rc::new(Releases::new()),
        }
    }

    /// Moves every operation on, and returns whether anything moved.
    #[inline]
    pub(crate) fn progress(&mut self) -> bool {
        self.progress_at(Pace::Post)
    }

    /// Like `progress`, with a pace for collectives.
    #[inline]
    pub(crate) fn progress_at(&mut self, pace: Pace) -> bool {
        self.polls = self.polls.wrapping_add(1);
        if self.polls.is_multiple_of(POLLS_PER_TICK) {
            self.tick(Instant::now());
        }
        self.advance(pace)
    }

    /// Like `progress_at`, without the timers.
    #[inline(always)]
    pub(crate) fn advance(&mut self, pace: Pace) -> bool {
        let moved = self.channel.progress();
        if self.channel.has_completions() { self.engine.advance(&mut self.channel, pace) } else { moved }
    }

    /// A count of the calls to `progress`, which wraps.
    pub(crate) fn polls(&self) -> u32 {
        self.polls
    }

    /// Takes the endpoint back from the helper, if that has had it. Returns whether something is still put off.
    pub(crate) fn take_back(&mut self) -> bool {
        if self.alarm.is_helper() {
            return true;
        }
        if self.channel.is_lent() {
            self.channel.lend(false);
            while let Some(mut paused) = self.engine.next_paused() {
                // SAFETY: the engine is this endpoint's.
                without_unwinding("a reduction", || unsafe { paused.call() });
                self.engine.go_on(&mut self.channel, paused);
            }
        }
        self.alarm.on_return();
        self.channel.recall_postponed()
    }

    /// Notes that the program may leave with `op` under way, and returns it.
    #[inline(always)]
    pub(crate) fn started(&mut self, op: OpId, what: Started) -> OpId {
        if op != DONE {
            self.alarm.note(what);
        }
        op
    }

    /// Prepares for a sleep, unless there is work. A `progress` in which nothing moved must come right before.
    pub(crate) fn arm(&mut self) -> Option<Descriptors> {
        let mut armed = self.channel.arm()?;
        Some(std::array::from_fn(|_| armed.next().map(|descriptor| descriptor.as_raw_fd())))
    }

    /// Whether a wait may spin at all.
    #[inline]
    pub(crate) fn may_spin(&mut self) -> bool {
        !self.policy.spin.is_zero() && !self.is_crowded()
    }

    /// Makes progress once, for a caller that tests now and then.
    #[inline]
    pub(crate) fn poll(&mut self) -> bool {
        let moved = self.spin_once();
        if !moved {
            self.tick_if_due(Instant::now());
        }
        moved
    }

    /// Makes progress once, for a caller that may be spinning.
    #[inline]
    pub(crate) fn spin_once(&mut self) -> bool {
        let moved = self.progress();
        if !moved && self.is_crowded() {
            std::thread::yield_now();
        }
        moved
    }

    /// On a crowded node, a spinning rank would keep the one that it waits for off the CPU.
    #[inline]
    pub(crate) fn is_crowded(&mut self) -> bool {
        self.channel.transports().local().is_crowded()
    }

    /// Pushes out what the netmods hold back. A rank whose sends all leave at once never waits, so now and then this
    /// also polls.
    #[inline(always)]
    pub(crate) fn flush(&mut self) {
        if self.channel.is_unflushed() {
            self.end_burst();
        }
    }

    #[inline(never)]
    fn end_burst(&mut self) {
        self.channel.flush();
        // No wait may return before the handlers of earlier messages have run.
        if self.channel.has_postponed_messages() {
            self.progress();
        }
        self.bursts = (self.bursts + 1) % BURSTS_PER_LOOK;
        if self.bursts != 0 {
            return;
        }
        let now = Instant::now();
        if now >= self.next_tick {
            self.tick(now);
            self.progress();
        }
    }

    /// Does the clean-ups that have had to wait, as far as they can be done now.
    pub(crate) fn run_releases(&mut self) {
        // They drop the program's values, and a wait with buffers on loan may be the caller.
        without_unwinding("a postponed clean-up", || self.releases.clone().run(self));
    }

    /// Notes that a read of a segment has started as `op`. A program may spin on reads that finish at once, and thereby
    /// wait for a peer whose access this rank has to serve. So some of them make progress.
    #[inline(always)]
    pub(crate) fn note_read(&mut self, op: OpId) {
        if op == DONE {
            self.direct_reads = self.direct_reads.wrapping_add(1);
            if self.direct_reads.is_multiple_of(READS_PER_POLL) {
                self.poll();
            }
        }
    }

    /// Likewise, for a flush that had nothing to wait for. A program that spins on a word flushes each time.
    #[inline(always)]
    pub(crate) fn note_flush(&mut self) {
        self.idle_flushes = self.idle_flushes.wrapping_add(1);
        if self.idle_flushes.is_multiple_of(FLUSHES_PER_POLL) || self.is_crowded() || self.channel.is_unflushed() {
            self.spin_apart();
        }
    }

    #[inline(never)]
    fn spin_apart(&mut self) {
        self.spin_once();
    }

    /// An error if this rank has shut down, which another thread may have done.
    pub(crate) fn check_has_not_left(&self) -> Result<(), Error> {
        self.cards.borrow_mut().bootstrap().map(drop).map_err(Error)
    }

    /// For each rank of the job, the first rank of its node.
    pub(crate) fn nodes(&self) -> Result<Rc<[u32]>, Error> {
        self.cards.borrow_mut().nodes().map_err(Error)
    }

    /// Runs timers, and returns when to do so again.
    #[cold]
    pub(crate) fn tick(&mut self, now: Instant) -> Instant {
        self.tick_at(now, Pace::Post)
    }

    /// Like `tick`. In the background, it runs none of the program's code.
    pub(crate) fn tick_at(&mut self, now: Instant, pace: Pace) -> Instant {
        if pace != Pace::Background {
            self.tell_failures();
            self.run_releases();
            self.alarm.put_off(now, || self.channel.may_be_busy());
        }
        if crate::hang::was_requested() {
            self.report("was asked what it is doing");
        }
        self.next_tick = now + TICK;
        self.engine.tick(&mut self.channel, now);
        self.channel.tick(now)
    }

    /// Whether `tick_at` has anything to do for this rank's own sake.
    pub(crate) fn needs_timers(&mut self, pace: Pace) -> bool {
        let for_program = || self.error_handler.is_some() || !self.releases.is_empty();
        (pace != Pace::Background && for_program()) || self.alarm.sleepers > 0 || self.channel.is_busy(false)
    }

    #[inline]
    pub(crate) fn is_tick_due(&self, now: Instant) -> bool {
        now >= self.next_tick
    }

    #[inline]
    pub(crate) fn tick_if_due(&mut self, now: Instant) {
        if self.is_tick_due(now) {
            self.tick(now);
        }
    }

    /// Makes an error ready for the user, whose error handler hears of a failure before any call returns it.
    #[cold]
    pub(crate) fn error(&mut self, cause: nemra_base::Error) -> Error {
        self.tell_failures();
        // The peer may only have shut down, on its way to exit with an error of its own.
        self.blame(&cause);
        Error(cause)
    }

    /// Tells the launcher of a peer that may be the real cause, should this rank fail soon.
    fn blame(&mut self, cause: &nemra_base::Error) {
        let peer = cause.peer().filter(|&peer| !self.channel.has_lost_path(peer));
        if let Some(peer) = peer.filter(|_| self.last_blame.is_none_or(|last| last.elapsed() >= BLAME_EVERY)) {
            self.last_blame = Some(Instant::now());
            self.cards.borrow_mut().bootstrap.iter_mut().for_each(|bootstrap| bootstrap.blame(peer));
        }
    }

    pub(crate) fn tell_failures(&mut self) {
        while let Some(context) = self.channel.revoked().get(self.revocations_told) {
            self.rosters.get(context).and_then(Weak::upgrade).inspect(|roster| roster.on_revoked());
            self.revocations_told += 1;
        }
        while let Some(cause) = self.channel.failures().get(self.failures_told).cloned() {
            self.blame(&cause);
            if let Some(handler) = &mut self.error_handler {
                without_unwinding("the error handler", || handler(&Error(cause)));
            }
            self.failures_told += 1;
        }
    }
}
