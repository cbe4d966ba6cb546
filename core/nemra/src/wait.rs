//! Waiting: spin, then yield the CPU, then sleep on the transports' descriptors.
//!
//! A wait is a loop around short holds of the endpoint. It holds nothing while it yields or sleeps.

use std::os::fd::BorrowedFd;
use std::time::{Duration, Instant};

use nemra_base::{OpId, Settings};
use nemra_channel::{Completion, Status};
use nemra_collective::Pace;
use nemra_netmod::{Local, sleep_on};

use crate::Result;
use crate::endpoint::{Channel, Endpoint};
use crate::job::Inner;
use crate::start::Params;

/// A spinning wait polls this often in one hold. It reads the clock only after that, so a short one never does.
pub(crate) const POLLS_PER_HOLD: u32 = 128;

/// Waking takes up to 100 us, at each level of a collective. A rank with a CPU of its own has no reason to pay that in
/// the waits of a running job; one that shares its CPU has.
pub(crate) const SLEEP_AFTER_ALONE: Duration = Duration::from_millis(100);
const SLEEP_AFTER_SHARING: Duration = Duration::from_millis(2);

/// How this rank waits.
pub(crate) struct WaitPolicy {
    pub(crate) spin: Duration,
    /// Whether spinning pays, as of the last wait that lasted.
    spins: bool,
    sleep_after: Option<Duration>,
    pub(crate) hang_report: Option<Duration>,
}

impl WaitPolicy {
    pub(crate) fn new(settings: &Settings) -> Self {
        let Params { spin, sleep_after, hang_report, .. } = Params::read(settings);
        Self { spin, spins: false, sleep_after, hang_report }
    }

    /// Unless it is `allowed`, the next waits poll only once in their first hold.
    pub(crate) fn limit_spinning(&mut self, channel: &mut Channel, allowed: bool) {
        self.spins &= allowed;
        channel.transports().local().allow_spinning(self.spins);
    }
}

/// Tells a wait's condition how the wait is going.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Phase {
    Awake,
    /// Nothing has moved for long, and the wait has no time-out. It is time to ask whether it can ever end.
    Stuck,
}

/// Says whether a wait is over, and keeps its outcome.
pub(crate) type Condition<'a> = dyn FnMut(&mut Endpoint, Phase) -> bool + 'a;

/// The state of a wait that has outlasted its first hold.
pub(crate) struct Wait {
    timeout: Option<Duration>,
    /// Absent until the clock is first read.
    times: Option<Times>,
    /// Something has moved since it was last read.
    pub(crate) has_moved: bool,
    pub(crate) is_spinning: bool,
}

struct Times {
    began: Instant,
    /// When the clock was last read.
    now: Instant,
    idle_since: Instant,
    /// When the last spin began.
    spins_since: Instant,
    /// When it yielded, if that was its last rest.
    yielded: Option<Instant>,
    /// Whether something else took up its last yield.
    shares_cpu: bool,
    has_reported: bool,
}

/// What a wait does between two holds.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Rest {
    None,
    Yield,
    Sleep,
    TimeOut,
}

impl Inner {
    /// Makes progress until `check` returns something, or `timeout` has passed.
    #[inline(always)]
    pub(crate) fn wait<R>(
        &self,
        timeout: Option<Duration>,
        mut check: impl FnMut(&mut Endpoint, Phase) -> Option<R>,
    ) -> Option<R> {
        let mut endpoint = self.endpoint();
        if let Some(outcome) = check(&mut endpoint, Phase::Awake) {
            endpoint.flush();
            return Some(outcome);
        }
        let is_spinning = endpoint.policy.spins && timeout.is_none();
        let (polls, pace) = if is_spinning { (POLLS_PER_HOLD, Pace::Direct) } else { (1, Pace::Post) };
        for _ in 0..polls {
            endpoint.progress_at(pace);
            if let Some(outcome) = check(&mut endpoint, Phase::Awake) {
                return Some(outcome);
            }
        }
        drop(endpoint);
        self.wait_on(timeout, check)
    }

    /// Apart from `wait`, so that the state of a short one stays in registers.
    #[inline(never)]
    fn wait_on<R>(
        &self,
        timeout: Option<Duration>,
        mut check: impl FnMut(&mut Endpoint, Phase) -> Option<R>,
    ) -> Option<R> {
        let mut outcome = None;
        self.wait_long(timeout, &mut |endpoint, phase| {
            outcome = check(endpoint, phase);
            outcome.is_some()
        });
        outcome
    }

    fn wait_long<'a>(&self, timeout: Option<Duration>, condition: &'a mut Condition<'a>) {
        struct Polling<'a>(&'a Inner);

        impl Drop for Polling<'_> {
            fn drop(&mut self) {
                let Endpoint { alarm, channel, .. } = &mut *self.0.endpoint();
                alarm.end_polling(channel.has_work());
            }
        }

        self.endpoint().alarm.pollers += 1;
        let _polling = Polling(self);
        let wait = Wait { timeout, times: None, has_moved: false, is_spinning: false };
        match &self.threads {
            Some(threads) => threads.wait(self, wait, condition),
            None => self.wait_alone(wait, condition),
        }
    }

    fn wait_alone(&self, mut wait: Wait, is_over: &mut Condition<'_>) {
        loop {
            let rest = wait.plan_rest(&mut self.endpoint());
            match rest {
                Rest::TimeOut => return,
                Rest::None => {}
                Rest::Yield => std::thread::yield_now(),
                Rest::Sleep => {
                    if self.sleep(&mut wait) == Phase::Stuck && is_over(&mut self.endpoint(), Phase::Stuck) {
                        return;
                    }
                }
            }
            let mut endpoint = self.endpoint();
            let (polls, pace) = if wait.is_spinning { (POLLS_PER_HOLD, Pace::Direct) } else { (1, Pace::Post) };
            for _ in 0..polls {
                wait.has_moved |= endpoint.progress_at(pace);
                if is_over(&mut endpoint, Phase::Awake) {
                    return;
                }
            }
        }
    }

    fn sleep(&self, wait: &mut Wait) -> Phase {
        let (mut endpoint, now) = (self.endpoint(), Instant::now());
        let limit = endpoint.tick(now).saturating_duration_since(now).min(wait.longest_sleep(&endpoint.policy));
        wait.has_moved = endpoint.progress();
        let Some(descriptors) = (!wait.has_moved).then(|| endpoint.arm()).flatten() else { return Phase::Awake };
        drop(endpoint);
        // SAFETY: the transports keep them open until they are dropped, which is with `self`.
        sleep_on(descriptors.into_iter().flatten().map(|fd| unsafe { BorrowedFd::borrow_raw(fd) }), limit);
        wait.has_moved = self.endpoint().progress();
        if wait.has_moved || wait.timeout.is_some() { Phase::Awake } else { Phase::Stuck }
    }

    /// Like `wait`, for a condition. Returns false if `timeout` passes first.
    #[inline(always)]
    pub(crate) fn wait_until(
        &self,
        timeout: Option<Duration>,
        mut done: impl FnMut(&mut Endpoint, Phase) -> bool,
    ) -> bool {
        self.wait(timeout, |endpoint, phase| done(endpoint, phase).then_some(())).is_some()
    }

    /// Waits for one operation, and returns false if `timeout` passes first.
    pub(crate) fn wait_for(&self, op: OpId, timeout: Duration) -> bool {
        self.wait_until(Some(timeout), |endpoint, _| endpoint.channel.is_over(op))
    }

    /// Waits for one operation. It fails if it is a receive that nobody is left to match.
    /// `is_interrupted` may end the wait before that.
    #[inline(always)]
    pub(crate) fn await_end(&self, op: OpId, is_interrupted: impl Fn(&mut Channel) -> bool) {
        self.wait_until(None, move |endpoint, phase| {
            if phase == Phase::Stuck {
                endpoint.channel.check_hopeless([op]);
            }
            endpoint.channel.is_finished(op) || is_interrupted(&mut endpoint.channel)
        });
    }

    /// Waits for one operation and collects it. A receive that a death interrupts fails.
    #[inline(always)]
    pub(crate) fn complete(&self, op: OpId) -> (Status, Result<()>) {
        self.await_end(op, move |channel| channel.fail_if_interrupted(op));
        let mut endpoint = self.endpoint();
        let Completion { status, result } = endpoint.channel.collect(op);
        (status, result.map_err(|cause| endpoint.error(cause)))
    }

    /// Like `complete`, for an operation that has no status.
    pub(crate) fn finish(&self, op: OpId) -> Result<()> {
        self.complete(op).1
    }
}

impl Wait {
    /// How long it had lasted when it last planned a rest.
    pub(crate) fn waited(&self) -> Duration {
        self.times.as_ref().map_or(Duration::ZERO, |times| times.now - times.began)
    }

    /// The time until its time-out or its report.
    pub(crate) fn longest_sleep(&self, policy: &WaitPolicy) -> Duration {
        let report = policy.hang_report.filter(|_| self.times.as_ref().is_none_or(|times| !times.has_reported));
        self.timeout.into_iter().chain(report).min().map_or(Duration::MAX, |end| end.saturating_sub(self.waited()))
    }

    pub(crate) fn plan_rest(&mut self, endpoint: &mut Endpoint) -> Rest {
        let now = Instant::now();
        let times = self.times.get_or_insert(Times {
            began: now,
            now,
            idle_since: now,
            spins_since: now,
            yielded: None,
            shares_cpu: false,
            has_reported: false,
        });
        times.now = now;
        if std::mem::take(&mut self.has_moved) {
            (times.idle_since, times.spins_since, times.shares_cpu) = (now, now, false);
        }
        endpoint.tick_if_due(now);
        let (waited, idle) = (now - times.began, now - times.idle_since);
        if self.timeout.is_some_and(|timeout| waited >= timeout) {
            return Rest::TimeOut;
        }
        if !times.has_reported && endpoint.policy.hang_report.is_some_and(|limit| waited >= limit) {
            times.has_reported = true;
            endpoint.report_long_wait(waited);
        }

        let spins = endpoint.may_spin();
        endpoint.policy.spins = spins;
        endpoint.channel.transports().local().allow_spinning(spins);
        let spin = endpoint.policy.spin;
        if let Some(yielded) = times.yielded.take() {
            // The ranks do not know of other programs, but a yield that is taken up comes back late.
            times.shares_cpu = now - yielded >= spin;
            times.spins_since = now;
        }
        let is_alone = spins && !times.shares_cpu;
        let usual = if is_alone { SLEEP_AFTER_ALONE } else { SLEEP_AFTER_SHARING };
        let is_awake = idle < endpoint.policy.sleep_after.unwrap_or(usual);
        self.is_spinning = spins && (idle < spin || (is_alone && is_awake && now - times.spins_since < spin));
        if self.is_spinning {
            return Rest::None;
        }
        if is_awake || idle.is_zero() {
            times.yielded = Some(now);
            return Rest::Yield;
        }
        Rest::Sleep
    }
}
