//! Waiting: spin, then yield the CPU, then sleep on the transports' descriptors.

use std::time::{Duration, Instant};

use nemra_netmod::{OpId, Params, sleep_on};
use nemra_shm::Shm;

use crate::endpoint::Endpoint;

/// A spinning wait reads the clock once in this many polls, so a short one never does.
const POLLS_PER_LOOK: u32 = 128;
/// A rank that only sends reads it once in this many flushes.
const BURSTS_PER_LOOK: u32 = 16;
/// How often a blocking receive looks at its one peer before it polls everything.
const DIRECT_LOOKS: u32 = 2000;

pub(crate) struct Patience {
    spin: Duration,
    /// Whether spinning pays, as of the last wait that lasted.
    spins: bool,
    sleep_after: Duration,
    pub(crate) hang_report: Option<Duration>,
    pub(crate) direct_looks: u32,
    bursts: u32,
}

impl Patience {
    pub(crate) fn new(params: &Params) -> Self {
        let Params { spin, sleep_after, hang_report, .. } = *params;
        Self { spin, spins: false, sleep_after, hang_report, direct_looks: 0, bursts: 0 }
    }
}

/// How long one wait has lasted.
struct Wait {
    timeout: Option<Duration>,
    /// Absent until the clock is first read.
    times: Option<Times>,
    /// Something has moved since it was last read.
    moved: bool,
    spinning: bool,
}

struct Times {
    began: Instant,
    idle_since: Instant,
    reported: bool,
}

/// Tells a wait's condition how the wait is going.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Phase {
    Awake,
    /// Nothing has moved for long, and the wait has no time-out. It is time to ask whether it can ever end.
    Stuck,
}

impl Endpoint {
    /// Makes progress until `done`, and returns false if `timeout` passes first.
    #[inline(always)]
    pub(crate) fn wait_until(
        &mut self,
        timeout: Option<Duration>,
        mut done: impl FnMut(&mut Self, Phase) -> bool,
    ) -> bool {
        if done(self, Phase::Awake) {
            if self.channel.is_unflushed() {
                self.end_burst();
            }
            return true;
        }
        let spinning = self.patience.spins && timeout.is_none();
        let mut wait = Wait { timeout, times: None, moved: false, spinning };
        loop {
            for _ in 0..if wait.spinning { POLLS_PER_LOOK } else { 1 } {
                wait.moved |= self.progress_patiently(wait.spinning);
                if done(self, Phase::Awake) {
                    return true;
                }
            }
            match self.rest(&mut wait) {
                None => return false,
                Some(Phase::Stuck) if done(self, Phase::Stuck) => return true,
                Some(_) => {}
            }
        }
    }

    /// Waits for one operation, which fails if it is a receive that nobody is left to match.
    #[inline(always)]
    pub(crate) fn wait_for(&mut self, op: OpId, timeout: Option<Duration>) -> bool {
        self.wait_until(timeout, |endpoint, phase| {
            if phase == Phase::Stuck {
                endpoint.channel.check_hopeless([op]);
            }
            endpoint.channel.is_finished(op)
        })
    }

    /// Flushes the netmods. A rank whose sends all leave at once never waits, so now and then this also polls.
    #[inline(never)]
    fn end_burst(&mut self) {
        self.channel.flush();
        self.patience.bursts = (self.patience.bursts + 1) % BURSTS_PER_LOOK;
        if self.patience.bursts != 0 {
            return;
        }
        let now = Instant::now();
        if now >= self.next_tick {
            self.tick(now);
            self.progress();
        }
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
    fn is_crowded(&mut self) -> bool {
        self.channel.transports().shm.as_ref().is_some_and(Shm::is_crowded)
    }

    /// Spends the time between two polls. `None` means that the wait has timed out.
    #[inline(never)]
    fn rest(&mut self, wait: &mut Wait) -> Option<Phase> {
        let now = Instant::now();
        let times = wait.times.get_or_insert(Times { began: now, idle_since: now, reported: false });
        if std::mem::take(&mut wait.moved) {
            times.idle_since = now;
        }
        self.tick_if_due(now);
        let (waited, idle) = (now - times.began, now - times.idle_since);
        let left = wait.timeout.unwrap_or(Duration::MAX).checked_sub(waited).filter(|left| !left.is_zero())?;
        if !times.reported && self.patience.hang_report.is_some_and(|limit| waited >= limit) {
            times.reported = true;
            self.report_long_wait(waited);
        }

        let spins = !self.patience.spin.is_zero() && !self.is_crowded();
        (self.patience.spins, self.patience.direct_looks) = (spins, if spins { DIRECT_LOOKS } else { 0 });
        wait.spinning = spins && idle < self.patience.spin;
        if wait.spinning {
            return Some(Phase::Awake);
        }
        if idle < self.patience.sleep_after || idle.is_zero() {
            std::thread::yield_now();
            return Some(Phase::Awake);
        }
        let timer = self.tick(now).saturating_duration_since(now);
        if self.progress() {
            wait.moved = true;
            return Some(Phase::Awake);
        }
        let Some(descriptors) = self.channel.arm() else { return Some(Phase::Awake) };
        sleep_on(descriptors, timer.min(left));
        wait.moved = self.progress();
        Some(if wait.moved || wait.timeout.is_some() { Phase::Awake } else { Phase::Stuck })
    }
}
