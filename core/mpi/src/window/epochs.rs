//! The calls that open and close a window's epochs.

use std::rc::Rc;
use std::sync::atomic::{Ordering, fence};

use nemra::raw;

use super::Window;
use crate::abi::*;
use crate::comm::members;
use crate::environment::job;
use crate::error::{Error, Result};
use crate::export::Arg;

/// The tags of the empty messages that say that a target is ready, and that an origin is done.
const POSTED: u32 = 0;
const COMPLETED: u32 = 1;
const ASSERTIONS: int = MPI_MODE_NOCHECK | MPI_MODE_NOSTORE | MPI_MODE_NOPUT | MPI_MODE_NOPRECEDE | MPI_MODE_NOSUCCEED;

/// Why this rank may access a target.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Right {
    None,
    Started,
    /// The program has promised that no lock is needed.
    Unchecked,
    Shared,
    Exclusive,
}

pub(super) struct Epochs {
    fenced: bool,
    rights: Vec<Right>,
    /// The targets of `MPI_Win_start`.
    started: Option<Vec<usize>>,
    /// The signals to and from each origin of `MPI_Win_post`.
    posted: Option<Vec<raw::Request<'static>>>,
}

#[cold]
fn out_of_turn(complaint: impl Into<String>) -> Error {
    Error::new(MPI_ERR_RMA_SYNC, complaint)
}

impl Epochs {
    pub(super) fn new(members: usize) -> Self {
        Self { fenced: false, rights: vec![Right::None; members], started: None, posted: None }
    }

    #[inline(always)]
    pub(super) fn check_open(&self, target: usize) -> Result<()> {
        let closed =
            || out_of_turn(format!("no epoch is open for rank {target}; call a fence, a lock or MPI_Win_start"));
        if self.fenced || self.rights[target] != Right::None { Ok(()) } else { Err(closed()) }
    }

    pub(super) fn check_closed(&self) -> Result<()> {
        let open = self.posted.is_some() || self.rights.iter().any(|right| *right != Right::None);
        if open { Err(out_of_turn("the window is still locked, started or posted")) } else { Ok(()) }
    }
}

fn asserts(assert: Arg<int>, mode: int) -> Result<bool> {
    let valid = assert.raw() & !ASSERTIONS == 0;
    if valid { Ok(assert.raw() & mode != 0) } else { Err(assert.is_not(MPI_ERR_ASSERT, "a set of assertions")) }
}

impl Window {
    fn lock(&self, target: usize, right: Right, assert: Arg<int>) -> Result<()> {
        let mut epochs = self.epochs.borrow_mut();
        if epochs.rights[target] != Right::None {
            return Err(out_of_turn(format!("an epoch for rank {target} is open already")));
        }
        let unchecked = asserts(assert, MPI_MODE_NOCHECK)?;
        if !unchecked {
            raw::lock(&self.segment, target, right == Right::Exclusive)?;
        }
        epochs.rights[target] = if unchecked { Right::Unchecked } else { right };
        // A fence that a lock follows has opened no epoch.
        epochs.fenced = false;
        Ok(())
    }

    fn unlock(&self, target: usize) -> Result<()> {
        let right = self.epochs.borrow().rights[target];
        if matches!(right, Right::None | Right::Started) {
            return Err(out_of_turn(format!("rank {target} is not locked")));
        }
        self.flush(target)?;
        self.epochs.borrow_mut().rights[target] = Right::None;
        if right != Right::Unchecked {
            raw::unlock(&self.segment, target, right == Right::Exclusive)?;
        }
        Ok(())
    }

    fn flush(&self, target: usize) -> Result<()> {
        self.epochs.borrow().check_open(target)?;
        let flushed = self.segment.flush(self.parts[target].owner);
        self.finish(Some(target)).and(flushed.map_err(Error::from))
    }

    fn flush_all(&self) -> Result<()> {
        let flushed = self.segment.flush_all();
        self.finish(None).and(flushed.map_err(Error::from))
    }

    /// Makes progress too, since the program may be spinning on what it reads.
    fn flush_local(&self, target: Option<usize>) -> Result<()> {
        job()?.progress();
        // Requests own their accesses, but an access is over once it has taken effect at its target.
        match target {
            _ if Rc::strong_count(&self.requests) == 1 => self.finish(target),
            Some(target) => self.flush(target),
            None => self.flush_all(),
        }
    }

    fn end_exposure(&self) -> Result<()> {
        let origins = self.epochs.borrow_mut().posted.take().ok_or_else(|| out_of_turn("the window is not posted"))?;
        origins.into_iter().try_for_each(|origin| origin.wait().1).map_err(Error::from)
    }
}

functions! {
    fn MPI_Win_fence(assert: int, win: MPI_Win) {
        let window = win.window()?;
        // Also with a wrong assertion, or the next fence would meet the others' current one.
        let fenced = window.finish(None).and(window.segment.fence().map_err(Error::from));
        window.epochs.borrow_mut().fenced = !asserts(assert, MPI_MODE_NOSUCCEED)?;
        fenced
    }

    fn MPI_Win_lock(lock_type: int, rank: int, assert: int, win: MPI_Win) {
        let right = match lock_type.raw() {
            MPI_LOCK_SHARED => Right::Shared,
            MPI_LOCK_EXCLUSIVE => Right::Exclusive,
            _ => return Err(lock_type.is_not(MPI_ERR_LOCKTYPE, "MPI_LOCK_SHARED or MPI_LOCK_EXCLUSIVE")),
        };
        let window = win.window()?;
        window.target(rank)?.map_or(Ok(()), |target| window.lock(target, right, assert))
    }

    fn MPI_Win_unlock(rank: int, win: MPI_Win) {
        let window = win.window()?;
        window.target(rank)?.map_or(Ok(()), |target| window.unlock(target))
    }

    fn MPI_Win_lock_all(assert: int, win: MPI_Win) {
        let window = win.window()?;
        (0..window.parts.len()).try_for_each(|target| window.lock(target, Right::Shared, assert))
    }

    fn MPI_Win_unlock_all(win: MPI_Win) {
        let window = win.window()?;
        window.flush_all()?;
        (0..window.parts.len()).try_for_each(|target| window.unlock(target))
    }

    fn MPI_Win_flush(rank: int, win: MPI_Win) {
        let window = win.window()?;
        window.target(rank)?.map_or(Ok(()), |target| window.flush(target))
    }

    fn MPI_Win_flush_all(win: MPI_Win) {
        win.window()?.flush_all()
    }

    fn MPI_Win_flush_local(rank: int, win: MPI_Win) {
        let window = win.window()?;
        window.target(rank)?.map_or(Ok(()), |target| window.flush_local(Some(target)))
    }

    fn MPI_Win_flush_local_all(win: MPI_Win) {
        win.window()?.flush_local(None)
    }

    fn MPI_Win_sync(win: MPI_Win) {
        win.window().and(job())?.progress();
        fence(Ordering::SeqCst);
        Ok(())
    }

    fn MPI_Win_post(group: MPI_Group, assert: int, win: MPI_Win) {
        let window = win.window()?;
        let (origins, mut epochs) = (group.ranks_among(&members(&window.group)?)?, window.epochs.borrow_mut());
        if epochs.posted.is_some() {
            return Err(out_of_turn("the window is posted already"));
        }
        let (unchecked, mut signals) = (asserts(assert, MPI_MODE_NOCHECK)?, Vec::new());
        for origin in origins {
            // SAFETY: neither has any bytes.
            unsafe {
                signals.push(raw::irecv(&window.group, Some(origin), Some(COMPLETED), std::ptr::null_mut(), 0)?);
                // A post must not wait for the origin's start, however short of memory the origin is.
                if !unchecked {
                    signals.push(raw::isend(&window.group, origin, POSTED, std::ptr::null(), 0)?);
                }
            }
        }
        job()?.test_all(&signals);
        epochs.posted = Some(signals);
        Ok(())
    }

    fn MPI_Win_start(group: MPI_Group, assert: int, win: MPI_Win) {
        let window = win.window()?;
        let (targets, mut epochs) = (group.ranks_among(&members(&window.group)?)?, window.epochs.borrow_mut());
        if epochs.started.is_some() || targets.iter().any(|&target| epochs.rights[target] != Right::None) {
            return Err(out_of_turn("the window is started or locked already"));
        }
        if !asserts(assert, MPI_MODE_NOCHECK)? {
            targets.iter().try_for_each(|&target| window.group.recv::<u8>(target, POSTED, &mut []).map(drop))?;
        }
        targets.iter().for_each(|&target| epochs.rights[target] = Right::Started);
        epochs.started = Some(targets);
        Ok(())
    }

    fn MPI_Win_complete(win: MPI_Win) {
        let window = win.window()?;
        let mut epochs = window.epochs.borrow_mut();
        let targets = epochs.started.take().ok_or_else(|| out_of_turn("the window is not started"))?;
        targets.iter().for_each(|&target| epochs.rights[target] = Right::None);
        window.flush_all()?;
        Ok(targets.into_iter().try_for_each(|target| window.group.send::<u8>(target, COMPLETED, &[]))?)
    }

    fn MPI_Win_wait(win: MPI_Win) {
        win.window()?.end_exposure()
    }

    fn MPI_Win_test(win: MPI_Win, flag: *mut int) {
        let (window, job) = (win.window()?, job()?);
        let done = window.epochs.borrow().posted.as_ref().is_none_or(|origins| job.test_all(origins));
        flag.set_flag(done)?;
        if done { window.end_exposure() } else { Ok(()) }
    }
}
