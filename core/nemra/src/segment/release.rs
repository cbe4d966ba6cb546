//! Giving a segment's memory back, once no member can access it any more.
//!
//! Each member that lets go counts itself at the first, and the last one tells all. Unlike a barrier, this leaves a
//! member nothing further to do, so it may drop the segment and shut down.

use std::any::Any;
use std::rc::{Rc, Weak};

use nemra_channel::{Exposure, has_shut_down};

use super::control::Word;
use super::{Parts, Segment, needs_service};
use crate::buffer::{raw, raw_mut};
use crate::endpoint::{Channel, Endpoint};
use crate::group::Roster;
use crate::hang::Awaited;
use crate::job::Inner;
use crate::{Error, Group, Result};

/// The job's hold on a segment that this rank has not let go of, in case the program's handle never does.
pub(crate) struct Open {
    pub(super) roster: Rc<Roster>,
    pub(super) parts: Rc<Parts>,
}

/// Memory that is closed to peers, though replies may still be being sent from it.
#[derive(Default)]
pub(super) struct Withdrawn {
    memories: Vec<Weak<dyn Any>>,
    _callers_memory: Option<Rc<()>>,
}

impl Withdrawn {
    pub(super) fn new(channel: &mut Channel, own: [Exposure; 2], callers_memory: Option<Rc<()>>) -> Self {
        let memories = own.into_iter().map(|exposure| channel.withdraw(exposure)).collect();
        Self { memories, _callers_memory: callers_memory }
    }

    fn is_free(&self) -> bool {
        self.memories.iter().all(|memory| memory.strong_count() == 0)
    }

    pub(super) fn wait(self, job: &Inner) {
        job.wait_until(None, |_, _| self.is_free());
    }
}

impl Segment<'_> {
    /// Frees the segment, once all members have freed or dropped it.
    ///
    /// If a member has failed, so does this, and this rank's part stays for the survivors until the job ends.
    pub fn free(mut self) -> Result<()> {
        let (job, rank) = (self.job(), self.group.rank());
        let is_unused = || Ok(self.parts().is_unused(&mut job.endpoint().channel, rank));
        let freed = self.let_go().and_then(|()| self.watch(Awaited::SegmentFreed, is_unused));
        self.withdraw(freed)
    }

    /// Like `free`, if all members call this. It then takes only a barrier.
    pub(crate) fn free_together(mut self) -> Result<()> {
        self.check_open()?;
        self.job().open_segments.borrow_mut().remove(self.place);
        let freed = self.release_all().and(self.fence());
        self.withdraw(freed)
    }

    /// Takes this rank's part back, if the segment has been `freed`.
    fn withdraw(&mut self, freed: Result<()>) -> Result<()> {
        let job = self.job();
        // The caller's own memory cannot stay.
        let (mut endpoint, parts) = (job.endpoint(), self.parts.take());
        let withdrawn = parts
            .filter(|parts| freed.is_ok() || parts.own[0].is_borrowed())
            .map(|parts| parts.withdraw(&mut endpoint));
        drop(endpoint);
        withdrawn.into_iter().for_each(|withdrawn| withdrawn.wait(job));
        freed
    }

    /// An error if another thread's shutdown has let go of it, and so released its locks.
    pub(super) fn check_open(&self) -> Result<()> {
        let is_open = self.job().open_segments.borrow().contains(self.place);
        if is_open { Ok(()) } else { Err(Error(has_shut_down())) }
    }

    fn let_go(&self) -> Result<()> {
        self.check_open()?;
        self.job().open_segments.borrow_mut().remove(self.place);
        self.flush_all()?;
        self.release_all()?;
        if self.count(0, Word::Leavers, 1)? + 1 < self.group.size() as u64 {
            return Ok(());
        }
        static MARK: [u64; 1] = [1];
        let (control, mut endpoint) = (&self.parts().control, self.job().endpoint());
        let mut marks = Vec::new();
        for rank in 0..self.group.size() {
            // SAFETY: the mark is a constant.
            marks.extend(unsafe { endpoint.channel.put(control, rank, Word::Unused as usize, raw(&MARK), None) });
        }
        drop(endpoint);
        marks.into_iter().map(|op| self.job().finish(op)).fold(Ok(()), Result::and)
    }
}

impl Drop for Segment<'_> {
    fn drop(&mut self) {
        let (job, rank) = (self.job(), self.group.rank());
        let can_wait = !std::thread::panicking() && job.try_endpoint().is_some();
        // In every other case, this rank's part simply stays until the job ends.
        if self.parts.is_some() && can_wait && self.let_go().is_ok() {
            let (mut parts, mut withdrawn) = (self.parts.take(), Withdrawn::default());
            job.release_when_ready(move |endpoint| {
                if let Some(parts) = parts.take_if(|parts| parts.is_unused(&mut endpoint.channel, rank)) {
                    withdrawn = parts.withdraw(endpoint);
                }
                parts.is_none() && withdrawn.is_free()
            });
        } else if let Some(parts) = self.parts.take() {
            job.release(move |_| drop(parts));
        }
    }
}

impl Parts {
    /// Whether all members have let go. `rank` is this one.
    fn is_unused(&self, channel: &mut Channel, rank: usize) -> bool {
        let mut mark = [0u64];
        // SAFETY: a get from this rank's own part finishes at once.
        unsafe { channel.get(&self.control, rank, Word::Unused as usize, raw_mut(&mut mark)) }.is_ok() && mark != [0]
    }

    /// Does nothing if a forgotten handle still has them.
    fn withdraw(self: Rc<Self>, endpoint: &mut Endpoint) -> Withdrawn {
        let Some(Self { own, callers_memory, data, .. }) = Rc::into_inner(self) else { return Withdrawn::default() };
        if needs_service(&data) {
            endpoint.alarm.remove_service();
        }
        Withdrawn::new(&mut endpoint.channel, own, callers_memory)
    }
}

/// At shutdown, does what the handles of open segments have not, since other members may be waiting for that.
pub(crate) fn let_go_of_forgotten(job: &Inner) {
    let handle = |(place, Open { roster, parts }): (_, &Open)| Segment {
        group: Group { job, roster: roster.clone() },
        parts: Some(parts.clone()),
        place,
    };
    let handles: Vec<_> = job.open_segments.borrow().iter().map(handle).collect();
    drop(handles);
}
