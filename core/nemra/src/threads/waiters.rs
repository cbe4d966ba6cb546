//! Threads that wait at the same time. The latest to begin polls for all, and the others park until their wait is over.

use std::cell::{Cell, RefCell};
use std::time::{Duration, Instant};

use nemra_gate::Seat;

use super::Threads;
use crate::endpoint::Endpoint;
use crate::fatal::without_unwinding;
use crate::job::Inner;
use crate::wait::{Condition, POLLS_PER_HOLD, Phase, Rest, SLEEP_AFTER_ALONE, Wait};

/// A wait that is younger does not park for another poller: waking it would take longer than it has lasted.
const YOUNG: Duration = Duration::from_micros(50);
/// A thread that steps aside looks this often for the end of its wait, before it asks for the gate again.
const LOOKS_ASIDE: u32 = 32;
/// A thread that has stepped aside this often is in the way, even if the others do not poll.
const MOST_INTERRUPTIONS: u32 = 8;
/// Without a helper, a thread that parks must poll now and then.
const UNAIDED_PARK: Duration = Duration::from_millis(1);
const LONGEST_PARK: Duration = Duration::from_secs(3600);

/// A thread's wait. It lies on that thread's stack, and others use it inside the gate.
struct Waiter<'a> {
    condition: RefCell<&'a mut Condition<'a>>,
    is_over: Cell<bool>,
    is_parked: Cell<bool>,
    began: Instant,
    seat: &'static Seat,
}

#[derive(Default)]
pub(super) struct Waiters(RefCell<Vec<*const Waiter<'static>>>);

impl Waiters {
    /// Visits the waiters whose wait is not over, until `visit` returns false.
    fn each(&self, mut visit: impl FnMut(&Waiter<'_>) -> bool) {
        let all = self.0.borrow();
        // SAFETY: a waiter leaves the list before its wait returns.
        _ = all.iter().map(|&waiter| unsafe { &*waiter }).filter(|waiter| !waiter.is_over.get()).all(&mut visit);
    }

    /// Tests each waiter's condition, which keeps the outcome for its thread.
    pub(super) fn serve(&self, endpoint: &mut Endpoint) {
        self.each(|waiter| {
            // Unwinding would free this thread's buffers, which may be in use.
            if without_unwinding("a wait's condition", || waiter.condition.borrow_mut()(endpoint, Phase::Awake)) {
                waiter.is_over.set(true);
                waiter.seat.signal();
            }
            true
        });
    }

    /// Has a parked thread poll, if the time at which its wait began `suits`.
    pub(super) fn rouse_one(&self, suits: impl Fn(Instant) -> bool) {
        self.each(|waiter| {
            let is_chosen = waiter.is_parked.get() && suits(waiter.began);
            if is_chosen {
                waiter.seat.signal();
            }
            !is_chosen
        });
    }

    pub(super) fn rouse_all(&self) {
        self.each(|waiter| {
            waiter.seat.signal();
            true
        });
    }
}

/// Keeps a waiter on the list.
struct Listed<'a> {
    threads: &'a Threads,
    waiter: *const Waiter<'static>,
}

impl<'a> Listed<'a> {
    fn new(threads: &'a Threads, waiter: &'a Waiter<'_>) -> Self {
        let waiter = std::ptr::from_ref(waiter).cast();
        threads.waiters.0.borrow_mut().push(waiter);
        threads.listed.update(|listed| listed + 1);
        Self { threads, waiter }
    }
}

impl Drop for Listed<'_> {
    fn drop(&mut self) {
        self.threads.waiters.0.borrow_mut().retain(|&waiter| waiter != self.waiter);
        self.threads.listed.update(|listed| listed - 1);
    }
}

impl Threads {
    /// The rest of a wait that its first hold has not ended. The caller counts as a poller.
    pub(crate) fn wait<'a>(&self, job: &Inner, mut wait: Wait, condition: &'a mut Condition<'a>) {
        let (is_over, is_parked, began) = (Cell::new(false), Cell::new(false), Instant::now());
        let waiter = Waiter { condition: RefCell::new(condition), is_over, is_parked, began, seat: Seat::own() };
        let listed = Listed::new(self, &waiter);
        self.poll_for(job, &waiter, &mut wait);
        drop(listed);
        // The alarm would do it too, but only after a pause in their transfers.
        if wait.waited() >= YOUNG && job.endpoint().alarm.pollers == 1 {
            self.waiters.rouse_one(|began| began.elapsed() < SLEEP_AFTER_ALONE);
        }
    }

    fn poll_for(&self, job: &Inner, waiter: &Waiter<'_>, wait: &mut Wait) {
        let mut interruptions = 0;
        loop {
            if job.endpoint().engine.has_paused() {
                // They may take long, and the helper does not step in for a thread that counts as polling.
                job.endpoint().alarm.end_polling(false);
                self.run_reductions(job);
                job.endpoint().alarm.pollers += 1;
            }
            self.serve(job);
            let mut endpoint = job.endpoint();
            let (rest, polls) = (wait.plan_rest(&mut endpoint), endpoint.polls());
            // A first hold does not step aside.
            let Endpoint { policy, channel, .. } = &mut *endpoint;
            policy.limit_spinning(channel, self.gate.is_quiet());
            drop(endpoint);
            waiter.seat.clear();
            match rest {
                _ if waiter.is_over.get() => return,
                Rest::TimeOut => return,
                Rest::None if self.gate.take_knock() => {
                    interruptions += 1;
                    self.outside(|| (0..LOOKS_ASIDE).take_while(|_| !waiter.seat.is_signalled()).for_each(relax));
                }
                Rest::None if self.due.borrow().is_empty() => {}
                Rest::None => self.outside(|| ()),
                Rest::Yield => self.outside(std::thread::yield_now),
                Rest::Sleep => self.park(job, waiter, wait, Company::None),
            }
            let is_spare =
                rest != Rest::Sleep && (interruptions >= MOST_INTERRUPTIONS || job.endpoint().polls() != polls);
            if is_spare && !waiter.is_over.get() && wait.waited() >= YOUNG {
                interruptions = 0;
                self.park(job, waiter, wait, Company::Busy);
            }
            if waiter.is_over.get() {
                return;
            }
            let mut endpoint = job.endpoint();
            for _ in 0..if wait.is_spinning { POLLS_PER_HOLD } else { 1 } {
                wait.has_moved |= endpoint.progress();
                if wait.has_moved || self.gate.is_knocked() {
                    break;
                }
            }
        }
    }

    fn park(&self, job: &Inner, waiter: &Waiter<'_>, wait: &mut Wait, company: Company) {
        let mut endpoint = job.endpoint();
        let limit = wait.longest_sleep(&endpoint.policy).min(LONGEST_PARK);
        let alarm = &mut endpoint.alarm;
        alarm.sleepers += 1;
        alarm.end_polling(false);
        let is_aided = !alarm.is_helper() && if company == Company::None { alarm.ring() } else { alarm.cover() };
        drop(endpoint);
        waiter.is_parked.set(true);
        waiter.seat.clear();
        wait.has_moved |= self.outside(|| waiter.seat.park(if is_aided { limit } else { limit.min(UNAIDED_PARK) }));
        waiter.is_parked.set(false);
        let alarm = &mut job.endpoint().alarm;
        alarm.sleepers -= 1;
        alarm.pollers += 1;
    }
}

/// What the other threads are doing when one parks.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Company {
    None,
    Busy,
}

fn relax(_: u32) {
    std::hint::spin_loop();
}
