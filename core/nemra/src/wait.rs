//! Waiting: spin, then yield the CPU, then sleep on the transports' descriptors.
//!
//! A wait is a loop around short holds of the endpoint. It holds nothing while it yields or sleeps.

use std::os::fd::{AsRawFd, BorrowedFd, RawFd};
use std::time::{Duration, Instant};

use nemra_base::{OpId, Settings};
use nemra_channel::{Completion, Status};
use nemra_collective::Pace;
use nemra_netmod::{Local, MOST_TRANSPORTS, sleep_on};

use crate::Result;
use crate::endpoint::Endpoint;
use crate::job::Inner;
use crate::start::Params;

/// A spinning wait polls this often in one hold. It reads the clock only after that, so a short one never does.
const POLLS_PER_HOLD: u32 = 128;

/// Waking takes up to 100 us, at each level of a collective. A rank with a CPU of its own has no reason to pay that in
/// the waits of a running job; one that shares its CPU has.
const SLEEP_AFTER_ALONE: Duration = Duration::from_millis(100);
const SLEEP_AFTER_SHARING: Duration = Duration::from_millis(2);

/// How this rank waits.
pub(crate) struct WaitPolicy {
    spin: Duration,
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
}

/// Tells a wait's condition how the wait is going.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Phase {
    Awake,
    /// Nothing has moved for long, and the wait has no time-out. It is time to ask whether it can ever end.
    Stuck,
}

/// The state of one wait.
struct Wait {
    timeout: Option<Duration>,
    /// Absent until the clock is first read.
    times: Option<Times>,
    /// Something has moved since it was last read.
    has_moved: bool,
    is_spinning: bool,
}

struct Times {
    began: Instant,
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
enum Rest {
    None,
    Yield,
    Sleep([Option<RawFd>; MOST_TRANSPORTS], Duration),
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
        let mut wait = Wait { timeout, times: None, has_moved: false, is_spinning };
        loop {
            let (polls, pace) = if wait.is_spinning { (POLLS_PER_HOLD, Pace::Direct) } else { (1, Pace::Post) };
            for _ in 0..polls {
                wait.has_moved |= endpoint.progress_at(pace);
                if let Some(outcome) = check(&mut endpoint, Phase::Awake) {
                    return Some(outcome);
                }
            }
            drop(endpoint);
            let phase = self.rest(&mut wait)?;
            endpoint = self.endpoint();
            if phase == Phase::Stuck
                && let Some(outcome) = check(&mut endpoint, phase)
            {
                return Some(outcome);
            }
        }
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
        self.wait_until(Some(timeout), |endpoint, _| endpoint.channel.is_finished(op))
    }

    /// Waits for one operation, and collects it. It fails if it is a receive that nobody is left to match.
    #[inline(always)]
    pub(crate) fn complete(&self, op: OpId) -> (Status, Result<()>) {
        self.wait_until(None, |endpoint, phase| {
            if phase == Phase::Stuck {
                endpoint.channel.check_hopeless([op]);
            }
            endpoint.channel.is_finished(op)
        });
        let mut endpoint = self.endpoint();
        let Completion { status, result } = endpoint.channel.collect(op);
        (status, result.map_err(|cause| endpoint.error(cause)))
    }

    /// Like `complete`, for an operation that has no status.
    pub(crate) fn finish(&self, op: OpId) -> Result<()> {
        self.complete(op).1
    }

    /// Spends the time between two holds. `None` means that the wait has timed out.
    #[inline(never)]
    fn rest(&self, wait: &mut Wait) -> Option<Phase> {
        let rest = wait.plan_rest(&mut self.endpoint());
        match rest {
            Rest::TimeOut => return None,
            Rest::None => {}
            Rest::Yield => std::thread::yield_now(),
            Rest::Sleep(descriptors, limit) => {
                // SAFETY: the transports keep them open until they are dropped, which is with `self`.
                sleep_on(descriptors.into_iter().flatten().map(|fd| unsafe { BorrowedFd::borrow_raw(fd) }), limit);
                wait.has_moved = self.endpoint().progress();
                if !wait.has_moved && wait.timeout.is_none() {
                    return Some(Phase::Stuck);
                }
            }
        }
        Some(Phase::Awake)
    }
}

impl Wait {
    fn plan_rest(&mut self, endpoint: &mut Endpoint) -> Rest {
        let now = Instant::now();
        let times = self.times.get_or_insert(Times {
            began: now,
            idle_since: now,
            spins_since: now,
            yielded: None,
            shares_cpu: false,
            has_reported: false,
        });
        if std::mem::take(&mut self.has_moved) {
            (times.idle_since, times.spins_since, times.shares_cpu) = (now, now, false);
        }
        endpoint.tick_if_due(now);
        let (waited, idle) = (now - times.began, now - times.idle_since);
        let left = self.timeout.unwrap_or(Duration::MAX).saturating_sub(waited);
        if left.is_zero() {
            return Rest::TimeOut;
        }
        if !times.has_reported && endpoint.policy.hang_report.is_some_and(|limit| waited >= limit) {
            times.has_reported = true;
            endpoint.report_long_wait(waited);
        }

        let spins = !endpoint.policy.spin.is_zero() && !endpoint.is_crowded();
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
        let next_tick = endpoint.tick(now).saturating_duration_since(now);
        self.has_moved = endpoint.progress();
        if self.has_moved {
            return Rest::None;
        }
        let Some(mut armed) = endpoint.channel.arm() else { return Rest::None };
        Rest::Sleep(std::array::from_fn(|_| armed.next().map(|fd| fd.as_raw_fd())), next_tick.min(left))
    }
}
