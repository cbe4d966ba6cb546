//! Futures that wait. One spins for a moment, as a thread would, and then all leave the polling to the helper.

use std::cell::{Cell, RefCell};
use std::task::Waker;
use std::time::Instant;

use nemra_base::OpId;
use rustc_hash::FxHashMap;

use super::Threads;
use crate::endpoint::Endpoint;
use crate::job::Inner;
use crate::steps::Blocked;

/// How often a future polls before it lets other tasks run: for about a microsecond, or a few with netmods.
const LOCAL_POLLS: u32 = 256;
const NETWORK_POLLS: u32 = 16;

/// What a future is to do after a look.
pub(crate) enum Advice {
    /// What blocked it is over.
    GoOn,
    /// Wake itself, and return.
    Yield,
    /// Return. Its waker is listed.
    Sleep,
}

/// One future's state between its polls. It must go to [`Threads::forget`] before it is dropped.
#[derive(Default)]
pub(crate) struct Suspension {
    /// Its number on the list, and the operation that it is listed under, if any.
    listed: Option<(u64, Option<OpId>)>,
    /// Set by its first look that was in vain.
    yields_until: Option<Instant>,
    is_the_spinner: bool,
}

#[derive(Default)]
pub(super) struct Futures {
    by_op: RefCell<FxHashMap<OpId, (u64, Waker)>>,
    /// They are looked at one by one.
    others: RefCell<FxHashMap<u64, (Blocked, Waker)>>,
    last_number: Cell<u64>,
    /// While a future yields and polls, the time at which it will stop.
    spinner_until: Cell<Option<Instant>>,
    /// A spin has been in vain, and no wait has been short since. So a thousand idle futures spin only once.
    is_spinning_vain: Cell<bool>,
}

impl Futures {
    /// Moves the wakers of those that can go on to `due`.
    pub(super) fn serve(&self, endpoint: &mut Endpoint, due: &mut Vec<Waker>) {
        let (before, mut by_op, mut others) = (due.len(), self.by_op.borrow_mut(), self.others.borrow_mut());
        due.extend(endpoint.channel.take_ended().filter_map(|op| by_op.remove(&op)).map(|(_, waker)| waker));
        endpoint.alarm.wake_by = None;
        if !others.is_empty() {
            due.extend(others.extract_if(|_, (blocked, _)| blocked.is_over(endpoint)).map(|(_, (_, waker))| waker));
            endpoint.alarm.wake_by = others.values().filter_map(|(blocked, _)| blocked.deadline()).min();
        }
        endpoint.alarm.sleepers -= due.len() - before;
    }

    pub(super) fn rouse_all(&self, endpoint: &mut Endpoint, due: &mut Vec<Waker>) {
        let before = due.len();
        due.extend(self.by_op.take().into_values().map(|(_, waker)| waker));
        due.extend(self.others.take().into_values().map(|(_, waker)| waker));
        endpoint.alarm.sleepers -= due.len() - before;
    }
}

impl Threads {
    /// Makes progress for a future that is `blocked`.
    #[inline]
    pub(crate) fn look(&self, job: &Inner, blocked: Blocked, state: &mut Suspension, waker: &Waker) -> Advice {
        let (mut endpoint, futures) = (job.endpoint(), &self.futures);
        if blocked.is_over(&mut endpoint) {
            return Advice::GoOn;
        }
        let spins = state.yields_until.is_none() && !futures.is_spinning_vain.get() && endpoint.may_spin();
        let most = if endpoint.channel.transports().network().is_some() { NETWORK_POLLS } else { LOCAL_POLLS };
        for _ in 0..if spins { most } else { 1 } {
            endpoint.progress();
            if blocked.is_over(&mut endpoint) {
                return Advice::GoOn;
            }
        }
        drop(endpoint);
        futures.is_spinning_vain.set(true);
        self.suspend(job, blocked, state, waker)
    }

    /// Takes a future off the list, since it has finished or is dropped.
    #[inline(always)]
    pub(crate) fn forget(&self, job: &Inner, state: &mut Suspension) {
        if state.yields_until.is_some() {
            self.forget_suspended(job, state);
        }
    }

    #[inline(never)]
    fn forget_suspended(&self, job: &Inner, state: &mut Suspension) {
        if std::mem::take(&mut state.is_the_spinner) {
            self.futures.spinner_until.set(None);
            self.futures.is_spinning_vain.set(false);
        }
        self.unlist(job, state);
        state.yields_until = None;
    }

    #[inline(never)]
    fn suspend(&self, job: &Inner, blocked: Blocked, state: &mut Suspension, waker: &Waker) -> Advice {
        self.run_reductions(job);
        let (now, waker, futures) = (Instant::now(), waker.clone(), &self.futures);
        let stale = self.take_waker(state);
        let mut endpoint = job.endpoint();
        endpoint.alarm.sleepers -= usize::from(stale.is_some());
        let advice = 'advice: {
            endpoint.tick_if_due(now);
            if blocked.is_over(&mut endpoint) {
                break 'advice Advice::GoOn;
            }
            let has_spinner = futures.spinner_until.get().is_some_and(|until| now < until);
            if state.yields_until.is_none() && !has_spinner && endpoint.alarm.pollers == 0 && endpoint.may_spin() {
                state.is_the_spinner = true;
                state.yields_until = Some(now + endpoint.policy.spin);
                futures.spinner_until.set(state.yields_until);
            }
            state.is_the_spinner = now < *state.yields_until.get_or_insert(now);
            if state.is_the_spinner {
                break 'advice Advice::Yield;
            }
            endpoint.alarm.sleepers += 1;
            if !(if has_spinner { endpoint.alarm.cover() } else { endpoint.alarm.ring() }) {
                endpoint.alarm.sleepers -= 1;
                break 'advice Advice::Yield;
            }
            self.list(&mut endpoint, blocked, state, waker);
            Advice::Sleep
        };
        // A waker may own handles of the job, whose drops need the endpoint.
        drop(endpoint);
        drop(stale);
        advice
    }

    fn list(&self, endpoint: &mut Endpoint, blocked: Blocked, state: &mut Suspension, waker: Waker) {
        let (futures, number) = (&self.futures, self.futures.last_number.get() + 1);
        futures.last_number.set(number);
        self.listed.update(|listed| listed + 1);
        let Blocked::Op(op) = blocked else {
            state.listed = Some((number, None));
            futures.others.borrow_mut().insert(number, (blocked, waker));
            return;
        };
        state.listed = Some((number, Some(op)));
        endpoint.channel.watch(op);
        // An operation that had this id has ended, and its future has not been woken yet.
        if let Some((_, earlier)) = futures.by_op.borrow_mut().insert(op, (number, waker)) {
            endpoint.alarm.sleepers -= 1;
            self.due.borrow_mut().push(earlier);
        }
    }

    fn unlist(&self, job: &Inner, state: &mut Suspension) {
        if let Some(_waker) = self.take_waker(state) {
            job.release(|endpoint| endpoint.alarm.sleepers -= 1);
        }
    }

    /// The future's waker, unless it is no longer listed.
    fn take_waker(&self, state: &mut Suspension) -> Option<Waker> {
        let waker = match state.listed.take()? {
            (number, None) => self.futures.others.borrow_mut().remove(&number)?.1,
            (number, Some(op)) => {
                let mut by_op = self.futures.by_op.borrow_mut();
                by_op.get(&op).filter(|(listed, _)| *listed == number)?;
                by_op.remove(&op)?.1
            }
        };
        self.listed.update(|listed| listed - 1);
        Some(waker)
    }
}
