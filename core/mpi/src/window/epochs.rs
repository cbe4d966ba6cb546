//! Opening and closing a window's epochs.

use std::ptr::{null, null_mut};
use std::rc::Rc;

use nemra::{Job, raw};

use super::state::{Right, Window, out_of_turn};
use crate::constants::{Assertions, LockType};
use crate::error::{Error, Result};

/// The tags of the empty messages that say that a target is ready, and that an origin is done.
const POSTED: u32 = 0;
const COMPLETED: u32 = 1;

impl Window {
    /// It takes part also with wrong assertions, or the next fence would meet the others' current one.
    pub(crate) fn fence(&self, assertions: Result<Assertions>) -> Result<()> {
        let fenced = self.finish(None).and(self.segment.fence().map_err(Error::from));
        self.set_fenced(!assertions?.no_succeed);
        fenced
    }

    pub(crate) fn lock(&self, target: usize, kind: LockType, assertions: Assertions) -> Result<()> {
        if self.right(target) != Right::None {
            return Err(out_of_turn(format!("an epoch for rank {target} is open already")));
        }
        let right = match kind {
            _ if assertions.no_check => Right::Unchecked,
            LockType::MPI_LOCK_SHARED => Right::Shared,
            LockType::MPI_LOCK_EXCLUSIVE => Right::Exclusive,
        };
        if right != Right::Unchecked {
            raw::lock(&self.segment, target, right == Right::Exclusive)?;
        }
        self.grant(&[target], right);
        // A fence that a lock follows has opened no epoch.
        self.set_fenced(false);
        Ok(())
    }

    pub(crate) fn unlock(&self, target: usize) -> Result<()> {
        let right = self.right(target);
        if matches!(right, Right::None | Right::Started) {
            return Err(out_of_turn(format!("rank {target} is not locked")));
        }
        self.direct.flush();
        self.flush_segment(target)?;
        self.grant(&[target], Right::None);
        if right != Right::Unchecked {
            raw::unlock(&self.segment, target, right == Right::Exclusive)?;
        }
        Ok(())
    }

    #[inline(always)]
    pub(crate) fn flush(&self, target: usize) -> Result<()> {
        self.check_open(target)?;
        if self.direct.flush() { Ok(()) } else { self.flush_segment(target) }
    }

    #[inline(never)]
    fn flush_segment(&self, target: usize) -> Result<()> {
        let flushed = self.segment.flush(self.parts[target].owner);
        self.finish(Some(target)).and(flushed.map_err(Error::from))
    }

    pub(crate) fn flush_all(&self) -> Result<()> {
        let flushed = self.segment.flush_all();
        self.finish(None).and(flushed.map_err(Error::from))
    }

    /// Makes progress too, since the program may be spinning on what it reads.
    pub(crate) fn flush_local(&self, job: &Job, target: Option<usize>) -> Result<()> {
        job.progress();
        // Requests own their accesses, but an access is over once it has taken effect at its target.
        match target {
            _ if Rc::strong_count(&self.requests) == 1 => self.finish(target),
            Some(target) => self.flush(target),
            None => self.flush_all(),
        }
    }

    pub(crate) fn post(&self, job: &Job, origins: &[usize], assertions: Assertions) -> Result<()> {
        if self.epochs.borrow().posted.is_some() {
            return Err(out_of_turn("the window is posted already"));
        }
        let mut signals = Vec::new();
        for &origin in origins {
            // SAFETY: neither has any bytes.
            unsafe {
                signals.push(raw::irecv(&self.group, Some(origin), Some(COMPLETED), null_mut(), 0)?);
                // A post must not wait for the origin's start, however short of memory the origin is.
                if !assertions.no_check {
                    signals.push(raw::isend(&self.group, origin, POSTED, null(), 0)?);
                }
            }
        }
        job.test_all(&signals);
        self.epochs.borrow_mut().posted = Some(signals);
        Ok(())
    }

    /// Whether `end_exposure` would return at once.
    pub(crate) fn test_exposure(&self, job: &Job) -> bool {
        let signals = self.epochs.borrow_mut().posted.take();
        let is_over = signals.as_ref().is_none_or(|signals| job.test_all(signals));
        self.epochs.borrow_mut().posted = signals;
        is_over
    }

    pub(crate) fn end_exposure(&self) -> Result<()> {
        let signals = self.epochs.borrow_mut().posted.take().ok_or_else(|| out_of_turn("the window is not posted"))?;
        signals.into_iter().try_for_each(|signal| signal.wait().1).map_err(Error::from)
    }

    pub(crate) fn start(&self, targets: Vec<usize>, assertions: Assertions) -> Result<()> {
        if self.epochs.borrow().started.is_some() || targets.iter().any(|&target| self.right(target) != Right::None) {
            return Err(out_of_turn("the window is started or locked already"));
        }
        if !assertions.no_check {
            targets.iter().try_for_each(|&target| self.group.recv::<u8>(target, POSTED, &mut []).map(drop))?;
        }
        self.grant(&targets, Right::Started);
        raw::expect_owners(&self.segment, false);
        self.epochs.borrow_mut().started = Some(targets);
        Ok(())
    }

    pub(crate) fn complete(&self) -> Result<()> {
        let targets =
            self.epochs.borrow_mut().started.take().ok_or_else(|| out_of_turn("the window is not started"))?;
        self.grant(&targets, Right::None);
        self.flush_all()?;
        Ok(targets.into_iter().try_for_each(|target| self.group.send::<u8>(target, COMPLETED, &[]))?)
    }

    fn set_fenced(&self, is_fenced: bool) {
        self.epochs.borrow_mut().is_fenced = is_fenced;
        raw::expect_owners(&self.segment, is_fenced);
    }

    fn right(&self, target: usize) -> Right {
        self.epochs.borrow().rights[target]
    }

    fn grant(&self, targets: &[usize], right: Right) {
        let rights = &mut self.epochs.borrow_mut().rights;
        targets.iter().for_each(|&target| rights[target] = right);
    }
}
