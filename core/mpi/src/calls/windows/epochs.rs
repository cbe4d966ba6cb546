//! Synchronising windows.

use std::sync::atomic::{Ordering, fence};

use crate::argument::{Arg, Choice, Out, Peer};
use crate::constants::ErrorClass::{MPI_ERR_ASSERT, MPI_ERR_LOCKTYPE};
use crate::constants::{Assertions, LockType};
use crate::error::Result;
use crate::handle::{GroupHandle, WindowHandle};
use crate::library::Library;

fn checked(assert: Arg<Choice<Assertions>>) -> Result<Assertions> {
    assert.chosen(MPI_ERR_ASSERT, "a set of assertions")
}

impl Library {
    pub fn win_fence(&self, assert: Arg<Choice<Assertions>>, win: Arg<WindowHandle>) -> Result<()> {
        self.window(&win)?.fence(checked(assert))
    }

    pub fn win_lock(
        &self,
        lock_type: Arg<Choice<LockType>>,
        rank: Arg<Peer>,
        assert: Arg<Choice<Assertions>>,
        win: Arg<WindowHandle>,
    ) -> Result<()> {
        let kind = lock_type.chosen(MPI_ERR_LOCKTYPE, "MPI_LOCK_SHARED or MPI_LOCK_EXCLUSIVE")?;
        let window = self.window(&win)?;
        window.target(rank)?.map_or(Ok(()), |target| window.lock(target, kind, checked(assert)?))
    }

    pub fn win_unlock(&self, rank: Arg<Peer>, win: Arg<WindowHandle>) -> Result<()> {
        let window = self.window(&win)?;
        window.target(rank)?.map_or(Ok(()), |target| window.unlock(target))
    }

    pub fn win_lock_all(&self, assert: Arg<Choice<Assertions>>, win: Arg<WindowHandle>) -> Result<()> {
        let (window, assertions) = (self.window(&win)?, checked(assert)?);
        (0..window.group.size()).try_for_each(|target| window.lock(target, LockType::MPI_LOCK_SHARED, assertions))
    }

    pub fn win_unlock_all(&self, win: Arg<WindowHandle>) -> Result<()> {
        let window = self.window(&win)?;
        window.flush_all()?;
        (0..window.group.size()).try_for_each(|target| window.unlock(target))
    }

    #[inline(always)]
    pub fn win_flush(&self, rank: Arg<Peer>, win: Arg<WindowHandle>) -> Result<()> {
        let window = self.window(&win)?;
        window.target(rank)?.map_or(Ok(()), |target| window.flush(target))
    }

    pub fn win_flush_all(&self, win: Arg<WindowHandle>) -> Result<()> {
        self.window(&win)?.flush_all()
    }

    pub fn win_flush_local(&self, rank: Arg<Peer>, win: Arg<WindowHandle>) -> Result<()> {
        let window = self.window(&win)?;
        window.target(rank)?.map_or(Ok(()), |target| window.flush_local(self.job()?, Some(target)))
    }

    pub fn win_flush_local_all(&self, win: Arg<WindowHandle>) -> Result<()> {
        self.window(&win)?.flush_local(self.job()?, None)
    }

    pub fn win_sync(&self, win: Arg<WindowHandle>) -> Result<()> {
        self.window(&win)?;
        self.job()?.progress();
        fence(Ordering::SeqCst);
        Ok(())
    }

    pub fn win_post(
        &self,
        group: Arg<GroupHandle>,
        assert: Arg<Choice<Assertions>>,
        win: Arg<WindowHandle>,
    ) -> Result<()> {
        let window = self.window(&win)?;
        window.post(self.job()?, &self.ranks_in(group, &window.group)?, checked(assert)?)
    }

    pub fn win_start(
        &self,
        group: Arg<GroupHandle>,
        assert: Arg<Choice<Assertions>>,
        win: Arg<WindowHandle>,
    ) -> Result<()> {
        let window = self.window(&win)?;
        window.start(self.ranks_in(group, &window.group)?, checked(assert)?)
    }

    pub fn win_complete(&self, win: Arg<WindowHandle>) -> Result<()> {
        self.window(&win)?.complete()
    }

    pub fn win_wait(&self, win: Arg<WindowHandle>) -> Result<()> {
        self.window(&win)?.end_exposure()
    }

    pub fn win_test(&self, win: Arg<WindowHandle>, flag: Out<bool>) -> Result<()> {
        let window = self.window(&win)?;
        let is_over = window.test_exposure(self.job()?);
        flag.set(is_over)?;
        if is_over { window.end_exposure() } else { Ok(()) }
    }
}
