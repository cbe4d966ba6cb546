//! The helper thread.

use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use nemra_base::{Error, Result, abort_on_panic, limits, spawn_without_signals};
use nemra_collective::Pace;
use nemra_gate::Lendable;
use nemra_netmod::sleep_on;
use nix::libc;
use nix::sys::timerfd::{ClockId, Expiration, TimerFd, TimerFlags, TimerSetTimeFlags};

use super::alarm::{Duty, LONGEST_DELAY, State};
use crate::endpoint::{Descriptors, Endpoint};
use crate::threads::Threads;

const STACK_BYTES: usize = 1 << 20;
/// After something has moved, the next step of a transfer is often this near. Longer would take the program's CPU.
const SPIN: Duration = Duration::from_micros(20);
/// The sleep of a rank that only serves. It bounds the cost of a wake-up that shared memory has missed.
const WHILE_SERVING: Duration = Duration::from_secs(10);
/// A sleep that only the alarm ends.
const FOR_EVER: Duration = Duration::from_secs(1 << 24);

/// The program's handle to the thread, which starts when it is first needed. Dropping it ends the thread, so the
/// dropper must hold neither the endpoint nor the gate, unless the thread has not started.
pub(crate) struct Helper {
    way_in: WayIn,
    running: Option<(Arc<Signals>, JoinHandle<()>)>,
}

/// How the helper gets at the endpoint.
#[derive(Clone)]
struct WayIn {
    endpoint: *const Lendable<Endpoint>,
    /// With these, it is one more of the job's threads. Without, it must keep away from all that the program shares.
    threads: Option<Arc<Threads>>,
}

// SAFETY: the thread ends before the endpoint is dropped. Among `threads` it has the gate, like any other. Otherwise it
// uses only the channel, which it tells to put the program's closures off, and the engine, at a pace that ends no run.
// So it counts no reference that the program can reach without the endpoint; see also `segment::Parts`.
unsafe impl Send for WayIn {}

struct Signals {
    timer: TimerFd,
    must_end: AtomicBool,
}

impl Signals {
    fn ring_after(&self, delay: Duration) {
        let once = Expiration::OneShot(delay.into());
        self.timer.set(once, TimerSetTimeFlags::empty()).expect("a timer takes any short delay");
    }
}

impl Helper {
    /// # Safety
    /// `endpoint` must outlive this, and be that of `threads` if there are any.
    pub(crate) unsafe fn new(endpoint: *const Lendable<Endpoint>, threads: Option<Arc<Threads>>) -> Self {
        Self { way_in: WayIn { endpoint, threads }, running: None }
    }

    pub(super) fn wake_after(&mut self, delay: Duration) -> Result<()> {
        if self.running.is_none() {
            self.running = Some(self.start().map_err(|cause| Error::system("start a thread", cause))?);
        }
        self.running.iter().for_each(|(signals, _)| signals.ring_after(delay));
        Ok(())
    }

    pub(super) fn is_current_thread(&self) -> bool {
        self.running.as_ref().is_some_and(|(_, thread)| thread.thread().id() == thread::current().id())
    }

    pub(super) fn let_sleep(&self) {
        self.running.iter().for_each(|(signals, _)| signals.timer.unset().expect("a timer can be stopped"));
    }

    fn start(&self) -> std::io::Result<(Arc<Signals>, JoinHandle<()>)> {
        let flags = TimerFlags::TFD_CLOEXEC | TimerFlags::TFD_NONBLOCK;
        let timer = limits::open_file(|| TimerFd::new(ClockId::CLOCK_MONOTONIC, flags))?;
        let signals = Arc::new(Signals { timer, must_end: AtomicBool::new(false) });
        let thread = limits::retrying(|| {
            let (way_in, signals) = (self.way_in.clone(), signals.clone());
            let builder = thread::Builder::new().name("nemra-progress".to_owned()).stack_size(STACK_BYTES);
            spawn_without_signals(builder, move || abort_on_panic(|| run(&way_in, &signals)))
        })?;
        Ok((signals, thread))
    }
}

impl Drop for Helper {
    fn drop(&mut self) {
        // A waker that it drops may own the job's last handle.
        let is_dropped_by_itself = self.is_current_thread();
        let Some((signals, thread)) = self.running.take() else { return };
        // The thread looks at it after each change to the timer, and each look at that.
        signals.must_end.store(true, Ordering::SeqCst);
        signals.ring_after(Duration::from_nanos(1));
        if !is_dropped_by_itself {
            thread.join().expect("a panic there ends the process");
        }
    }
}

/// What the helper does after a step.
enum Next {
    Step,
    /// Sleep until the alarm, an event on one of these, or the end of that time.
    Watch(Descriptors, Duration),
    /// Sleep until the alarm.
    Retire,
}

/// What the helper remembers between steps.
struct Shift {
    has_rung: bool,
    spins_until: Instant,
    /// The last sleep ended with its time, and nothing has moved since.
    has_timed_out: bool,
}

fn run(way_in: &WayIn, signals: &Signals) {
    ask_for_short_slices();
    let mut shift = Shift { has_rung: false, spins_until: Instant::now(), has_timed_out: false };
    let mut next = Next::Retire;
    while !signals.must_end.load(Ordering::SeqCst) {
        match next {
            Next::Step => {}
            Next::Retire => sleep_on([signals.timer.as_fd()], FOR_EVER),
            Next::Watch(descriptors, limit) => {
                // SAFETY: the transports keep them open until the endpoint is dropped.
                let open = descriptors.into_iter().flatten().map(|fd| unsafe { BorrowedFd::borrow_raw(fd) });
                let began = Instant::now();
                sleep_on(open.chain([signals.timer.as_fd()]), limit);
                shift.has_timed_out = began.elapsed() >= limit;
            }
        }
        shift.has_rung = !matches!(next, Next::Step) && signals.timer.wait().is_ok();
        if !signals.must_end.load(Ordering::SeqCst) {
            next = way_in.step(&mut shift, signals);
        }
    }
}

impl WayIn {
    fn step(&self, shift: &mut Shift, signals: &Signals) -> Next {
        // SAFETY: the endpoint outlives the thread.
        if !shift.has_rung && !unsafe { Lendable::may_be_lent(self.endpoint) } {
            return Next::Retire;
        }
        let Some(threads) = &self.threads else {
            // SAFETY: see `WayIn`.
            let Some(mut endpoint) = (unsafe { Lendable::visit(self.endpoint) }) else {
                // The program is in a call that may not poll.
                if shift.has_rung {
                    signals.ring_after(LONGEST_DELAY);
                }
                return Next::Retire;
            };
            // If it is saturated, the program's return sets the alarm again.
            if !shift.takes_charge(&mut endpoint) || endpoint.channel.is_saturated() {
                return Next::Retire;
            }
            endpoint.channel.lend(true);
            shift.poll(&mut endpoint, Pace::Background);
            return shift.plan(&mut endpoint, Pace::Background);
        };
        let next = threads.as_helper(|job| {
            job.notice_next_hold();
            if !shift.takes_charge(&mut job.endpoint()) {
                return Next::Retire;
            }
            shift.poll(&mut job.endpoint(), Pace::Post);
            threads.run_reductions(job);
            threads.serve(job);
            shift.plan(&mut job.endpoint(), Pace::Post)
        });
        next.unwrap_or(Next::Retire)
    }
}

impl Shift {
    /// Whether the helper is in charge, now that the alarm may have rung.
    fn takes_charge(&self, endpoint: &mut Endpoint) -> bool {
        let alarm = &mut endpoint.alarm;
        match alarm.state {
            State::Set(_) if !self.has_rung => {}
            State::Set(_) | State::Answered(_) if alarm.pollers > 0 => alarm.enter(State::Snoozed),
            State::Set(_) => alarm.enter(State::Answered(Instant::now())),
            State::Off | State::Snoozed | State::Answered(_) => {}
        }
        matches!(alarm.state, State::Answered(_))
    }

    fn poll(&mut self, endpoint: &mut Endpoint, pace: Pace) {
        if endpoint.advance(pace) {
            (self.spins_until, self.has_timed_out) = (Instant::now() + SPIN, false);
        }
    }

    fn plan(&mut self, endpoint: &mut Endpoint, pace: Pace) -> Next {
        let Endpoint { alarm, channel, .. } = endpoint;
        if !matches!(alarm.state, State::Answered(_)) {
            return Next::Retire;
        }
        let only_sends = alarm.duty == Duty::Sends;
        if !alarm.is_needed(|| channel.is_busy(only_sends)) {
            alarm.enter(State::Off);
            return Next::Retire;
        }
        let now = Instant::now();
        if now < self.spins_until {
            if endpoint.is_tick_due(now) {
                endpoint.tick_at(now, pace);
            }
            return Next::Step;
        }
        let next_tick = endpoint.tick_at(now, pace);
        let mut limit = next_tick.min(endpoint.alarm.wake_by.unwrap_or(next_tick)).saturating_duration_since(now);
        if endpoint.advance(pace) {
            self.has_timed_out = false;
            return Next::Step;
        }
        if self.has_timed_out && !endpoint.needs_timers(pace) {
            limit = WHILE_SERVING;
        }
        endpoint.arm().map_or(Next::Step, |descriptors| Next::Watch(descriptors, limit))
    }
}

/// From Linux 6.12 on, a thread with a short slice gets the CPU as soon as it wakes. Older kernels ignore the request.
fn ask_for_short_slices() {
    const SLICE_NANOSECONDS: u64 = 100_000;
    // SAFETY: it is plain numbers.
    let mut attributes: libc::sched_attr = unsafe { std::mem::zeroed() };
    // SAFETY: each call uses the one structure, whose size it is told.
    unsafe {
        if libc::syscall(libc::SYS_sched_getattr, 0, &raw mut attributes, size_of_val(&attributes), 0) == 0 {
            attributes.sched_runtime = SLICE_NANOSECONDS;
            libc::syscall(libc::SYS_sched_setattr, 0, &raw const attributes, 0);
        }
    }
}
