//! Giving a segment's memory back, once no member can access it any more.
//!
//! Each member that lets go counts itself at the first, and the last one tells all. Unlike a barrier, this leaves a
//! member nothing further to do, so it may drop the segment and shut down.

use std::rc::Rc;

use nemra_channel::Exposure;

use super::control::Word;
use super::{Parts, Segment};
use crate::buffer::{raw, raw_mut};
use crate::group::Roster;
use crate::hang::Awaited;
use crate::job::Inner;
use crate::{Group, Result};

/// The job's hold on a segment that this rank has not let go of, in case the program's handle never does.
pub(crate) struct Open {
    pub(super) roster: Rc<Roster>,
    pub(super) parts: Rc<Parts>,
}

/// A segment that this rank has let go of, and others perhaps not.
pub(crate) struct Dropped {
    parts: Rc<Parts>,
    rank: usize,
}

impl Segment<'_> {
    /// Frees the segment, once all members have freed or dropped it.
    ///
    /// If a member has failed, so does this, and this rank's part stays for the survivors until the job ends.
    pub fn free(mut self) -> Result<()> {
        let (job, rank) = (self.job(), self.group.rank());
        let freed =
            self.let_go().and_then(|()| self.watch(Awaited::SegmentFreed, || Ok(is_unused(job, self.parts(), rank))));
        // The caller's own memory cannot stay.
        if let Some(parts) = self.parts.take().filter(|parts| freed.is_ok() || parts.own[0].is_borrowed()) {
            parts.withdraw(job);
        }
        freed
    }

    fn let_go(&self) -> Result<()> {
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
        marks.into_iter().map(|op| endpoint.finish(op)).fold(Ok(()), Result::and)
    }
}

impl Drop for Segment<'_> {
    fn drop(&mut self) {
        let (job, rank) = (self.job(), self.group.rank());
        let can_wait = !std::thread::panicking() && job.try_endpoint().is_some();
        // In every other case, this rank's part simply stays until the job ends.
        if self.parts.is_some() && can_wait && self.let_go().is_ok() {
            job.dropped_segments.borrow_mut().extend(self.parts.take().map(|parts| Dropped { parts, rank }));
            release_dropped(job);
        }
    }
}

impl Parts {
    /// Does nothing if a forgotten handle still has them.
    fn withdraw(self: Rc<Self>, job: &Inner) {
        if let Some(Self { data, control, own, .. }) = Rc::into_inner(self) {
            drop((data, control));
            withdraw(job, own);
        }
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

fn is_unused(job: &Inner, parts: &Parts, rank: usize) -> bool {
    let mut mark = [0u64];
    let into = raw_mut(&mut mark);
    // SAFETY: a get from this rank's own part finishes at once.
    unsafe { job.endpoint().channel.get(&parts.control, rank, Word::Unused as usize, into) }.is_ok() && mark != [0]
}

/// Frees the parts of dropped segments that all members have let go of.
pub(super) fn release_dropped(job: &Inner) {
    let unused = |dropped: &mut Dropped| is_unused(job, &dropped.parts, dropped.rank);
    let released: Vec<_> = job.dropped_segments.borrow_mut().extract_if(.., unused).collect();
    released.into_iter().for_each(|dropped| dropped.parts.withdraw(job));
}

/// Closes memory to peers, and waits for replies that are still being sent from it.
pub(super) fn withdraw(job: &Inner, own: impl IntoIterator<Item = Exposure>) {
    let mut endpoint = job.endpoint();
    for exposure in own {
        let memory = endpoint.channel.withdraw(exposure);
        endpoint.wait_until(None, |_, _| memory.strong_count() == 0);
    }
}
