//! An open file: its life, its pointers, and the choice of a way for each transfer.

use std::cell::{Cell, RefCell};
use std::path::Path;
use std::sync::Arc;

use nemra::{Group, Segment, SegmentLock, raw};

use crate::error::ErrorKind::{Argument, Io, Unsupported};
use crate::error::{Error, Result, all_give, all_succeed};
use crate::options::{Hints, Mode};
use crate::storage::{Direction, Memory, Outside, Storage, run_outside};
use crate::two_phase::Team;
use crate::view::View;
use crate::worker::{Transfer, Unheard, Worker};

const AGGREGATORS_PER_NODE: u32 = 4;
/// A shorter transfer takes less time than handing it to a thread.
const LEAST_HANDED_OVER: usize = 64 << 10;

/// Where a transfer begins.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    /// So many elements into the view.
    At(u64),
    /// At this member's own pointer.
    Own,
    /// At the pointer that all members share.
    Shared,
    /// There too, with all members in the order of their ranks.
    Ordered,
}

/// A file that a group has opened. Calls that say so are collective, and fail at all members or at none.
pub struct File<'job> {
    /// The first member's part is the shared pointer, and its lock is that of atomic mode.
    segment: Segment<'job>,
    group: Group<'job>,
    storage: Arc<Storage>,
    outside: Outside,
    mode: Mode,
    hints: Cell<Hints>,
    /// All members, with the first of every node first, then the second, and so on.
    candidates: Vec<usize>,
    usual_aggregators: usize,
    view: RefCell<View>,
    position: Cell<usize>,
    is_atomic: Cell<bool>,
    worker: RefCell<Option<Worker>>,
    unheard: Unheard,
}

/// Removes a file.
pub fn delete(path: &Path) -> Result<()> {
    std::fs::remove_file(path).map_err(|cause| Error::system(format_args!("delete `{}`", path.display()), cause))
}

impl<'job> File<'job> {
    /// Opens `path` at all members of `group`.
    pub fn open(group: &Group<'job>, path: &Path, mut mode: Mode, hints: Hints, outside: Outside) -> Result<Self> {
        all_give(
            group,
            mode.flags().into_iter().fold(0, |bits, flag| bits << 1 | u64::from(*flag)),
            "the access mode",
        )?;
        mode.check()?;
        let is_first = group.rank() == 0;
        let open = || run_outside(outside, || Storage::open(path, mode, hints.permissions, is_first));
        let created = all_succeed(group, is_first.then(open).transpose())?;
        let storage = Arc::new(all_succeed(group, created.map_or_else(open, Ok))?);

        let mut places = vec![group.split_by_node()?.rank() as u32; group.size()];
        group.allgather(&mut places)?;
        let mut candidates = Vec::from_iter(0..group.size());
        candidates.sort_by_key(|&rank| places[rank]);
        let segment = group.segment(if is_first { size_of::<u64>() } else { 0 })?;
        let file = Self {
            group: raw::group_of(&segment),
            segment,
            storage,
            outside,
            mode,
            hints: hints.into(),
            candidates,
            usual_aggregators: places.iter().filter(|&&place| place < AGGREGATORS_PER_NODE).count(),
            view: View::whole().into(),
            position: Cell::new(0),
            is_atomic: Cell::new(false),
            worker: RefCell::new(None),
            unheard: Unheard::default(),
        };
        file.set_hints(hints)?;
        if mode.append {
            file.position.set(all_succeed(&file.group, file.size())? as usize);
            file.set_shared(file.position.get())?;
        }
        Ok(file)
    }

    /// Closes it, once all that was written is on the device. It is collective.
    pub fn close(self) -> Result<()> {
        let Self { segment, group, storage, outside, mode, worker, unheard, .. } = self;
        let path = storage.path.clone();
        let closed = run_outside(outside, || {
            worker.into_inner().into_iter().for_each(Worker::finish);
            let storage = Arc::into_inner(storage).expect("its transfers have ended");
            unheard.take().and(if mode.delete_on_close { Ok(()) } else { storage.sync() }).and(storage.close())
        });
        let closed = all_succeed(&group, closed);
        let deleted = (mode.delete_on_close && group.rank() == 0).then(|| delete(&path));
        closed.and(all_succeed(&group, deleted.unwrap_or(Ok(())))).and(raw::free_together(segment).map_err(Error::from))
    }

    /// The members, in a group of the file's own.
    pub fn group(&self) -> &Group<'job> {
        &self.group
    }

    /// How it was opened.
    pub fn mode(&self) -> Mode {
        self.mode
    }

    /// The hints that are in use.
    pub fn hints(&self) -> Hints {
        self.hints.get()
    }

    /// Changes them. It is collective.
    pub fn set_hints(&self, hints: Hints) -> Result<()> {
        let mut first = [hints.collective_buffering.into(), hints.buffer_size as u64, hints.aggregators as u64];
        self.group.broadcast(0, &mut first)?;
        let aggregators = if first[2] == 0 { self.usual_aggregators } else { self.group.size().min(first[2] as usize) };
        let buffer_size = first[1].clamp(4 << 10, 1 << 30) as usize;
        self.hints.set(Hints { collective_buffering: first[0] != 0, buffer_size, aggregators, ..self.hints() });
        Ok(())
    }

    /// Its length in bytes.
    pub fn size(&self) -> Result<u64> {
        self.storage.size()
    }

    /// Cuts or extends it. It is collective.
    pub fn set_size(&self, size: u64) -> Result<()> {
        self.resize(size, Storage::set_size)
    }

    /// Makes sure that its first `size` bytes have space. It is collective.
    pub fn preallocate(&self, size: u64) -> Result<()> {
        self.resize(size, Storage::preallocate)
    }

    fn resize(&self, size: u64, how: fn(&Storage, u64) -> Result<()>) -> Result<()> {
        all_give(&self.group, size, "the size")?;
        self.mode.check_writable().and(self.check_seekable())?;
        let resized = (self.group.rank() == 0).then(|| run_outside(self.outside, || how(&self.storage, size)));
        all_succeed(&self.group, resized.unwrap_or(Ok(())))
    }

    /// Waits until all that the members have written is on the device. It is collective.
    pub fn sync(&self) -> Result<()> {
        let worker = self.worker.take();
        let sync = || {
            worker.into_iter().for_each(Worker::finish);
            self.unheard.take().and(self.storage.sync())
        };
        all_succeed(&self.group, run_outside(self.outside, sync))
    }

    /// Whether each transfer excludes the others that could conflict with it.
    pub fn is_atomic(&self) -> bool {
        self.is_atomic.get()
    }

    /// Changes that. It is collective.
    pub fn set_atomic(&self, is_atomic: bool) -> Result<()> {
        all_give(&self.group, is_atomic.into(), "the atomicity").map(|()| self.is_atomic.set(is_atomic))
    }

    /// Gives this member a view, and moves the pointers to its start. It is collective, also if there is no valid view.
    pub fn set_view(&self, view: Result<View>) -> Result<()> {
        self.view.replace(all_succeed(&self.group, view)?);
        self.position.set(0);
        self.set_shared(0)
    }

    /// Where a place is, in elements of the view.
    pub fn element_at(&self, place: Place) -> Result<u64> {
        Ok(self.advance(place, 0)? as u64 / self.view.borrow().unit as u64)
    }

    /// Where it is in the file, in bytes.
    pub fn offset_at(&self, place: Place) -> Result<u64> {
        let position = self.advance(place, 0)?;
        self.view.borrow().offset_at(position)
    }

    /// The first element of the view that lies after the file's end.
    pub fn end(&self) -> Result<u64> {
        let view = self.view.borrow();
        Ok((view.position_from(self.size()?)? / view.unit) as u64)
    }

    /// Moves this member's pointer to an element.
    pub fn seek(&self, element: u64) -> Result<()> {
        self.advance(Place::At(element), 0).map(|position| self.position.set(position))
    }

    /// Moves the shared pointer to the element that `find` gives the first member. It is collective.
    pub fn seek_shared(&self, find: impl FnOnce() -> Result<u64>) -> Result<()> {
        self.check_seekable()?;
        self.group.barrier()?;
        let position = (self.group.rank() == 0).then(|| self.advance(Place::At(find()?), 0));
        self.set_shared(all_succeed(&self.group, position.unwrap_or(Ok(0)))?)
    }

    /// All members call it, once none uses the pointer any more.
    fn set_shared(&self, position: usize) -> Result<()> {
        let set = (self.group.rank() == 0).then(|| self.segment.swap(0, 0, position as u64).map(drop));
        all_succeed(&self.group, set.unwrap_or(Ok(())).map_err(Error::from))
    }

    fn check_seekable(&self) -> Result<()> {
        let refusal = || Error::new(Unsupported, "a file with MPI_MODE_SEQUENTIAL has only its shared pointer");
        if self.mode.sequential { Err(refusal()) } else { Ok(()) }
    }

    /// Whether `len` bytes can go that way at that place.
    pub fn check(&self, direction: Direction, place: Place, len: usize) -> Result<()> {
        let view = self.view.borrow();
        if !len.is_multiple_of(view.unit) {
            return Err(Error::new(
                Io,
                format!("{len} bytes are no whole number of the view's etypes of {}", view.unit),
            ));
        }
        if direction == Direction::Read { self.mode.check_readable() } else { self.mode.check_writable() }?;
        let region = match place {
            Place::At(_) | Place::Own => view.region(self.advance(place, 0)?, len)?,
            Place::Shared | Place::Ordered => view.region(0, len)?,
        };
        match direction {
            Direction::Write if region.len < len => {
                Err(Error::new(Io, "the view's filetype is empty, so the data has no place"))
            }
            Direction::Write if !region.is_ordered => Err(Error::new(Io, "the repeats of the view's filetype overlap")),
            _ => Ok(()),
        }
    }

    /// The position of a place. Its pointer moves on by `len` bytes.
    pub(crate) fn advance(&self, place: Place, len: usize) -> Result<usize> {
        match place {
            Place::At(element) => {
                let too_far = || Error::new(Argument, format!("element {element} lies past the end of any file"));
                self.check_seekable().and((element as usize).checked_mul(self.view.borrow().unit).ok_or_else(too_far))
            }
            Place::Own => {
                self.check_seekable().map(|()| self.position.replace(self.position.get().saturating_add(len)))
            }
            Place::Shared => Ok(self.segment.fetch_add(0, 0, len as u64)? as usize),
            Place::Ordered => {
                let (mut lens, mut start) = (vec![len as u64; self.group.size()], [0]);
                self.group.allgather(&mut lens)?;
                if self.group.rank() == 0 {
                    start[0] = self.segment.fetch_add(0, 0, lens.iter().sum())?;
                }
                self.group.broadcast(0, &mut start)?;
                Ok((start[0] + lens[..self.group.rank()].iter().sum::<u64>()) as usize)
            }
        }
    }

    /// Keeps conflicting transfers out, if the file is in atomic mode.
    pub(crate) fn lock(&self, direction: Direction) -> Result<Option<SegmentLock<'_, 'job>>> {
        let lock = if direction == Direction::Read { Segment::lock_shared } else { Segment::lock_exclusive };
        Ok(self.is_atomic().then(|| lock(&self.segment, 0)).transpose()?)
    }

    /// Whether a collective transfer goes through aggregators where that pays.
    pub(crate) fn aggregates(&self) -> bool {
        !self.is_atomic() && self.hints().collective_buffering && self.group.size() > 1
    }

    /// Moves `memory`'s bytes, alone or `together` with all, and returns how many. A read stops at the file's end.
    /// `check` must have passed.
    ///
    /// # Safety
    /// The memory must be readable; for a read, writable and otherwise unused.
    pub unsafe fn transfer(
        &self,
        direction: Direction,
        place: Place,
        memory: &Memory,
        together: bool,
    ) -> Result<usize> {
        let (position, lock) = (self.advance(place, memory.data.len())?, self.lock(direction)?);
        // SAFETY: the caller makes the same promise.
        let moved = unsafe { self.transfer_at(direction, position, memory, together && self.aggregates()) };
        drop(lock);
        if together && !self.aggregates() { all_succeed(&self.group, moved) } else { moved }
    }

    /// # Safety
    /// As for `transfer`.
    pub(crate) unsafe fn transfer_at(
        &self,
        direction: Direction,
        position: usize,
        memory: &Memory,
        aggregated: bool,
    ) -> Result<usize> {
        let (region, Self { group, storage, outside, .. }) =
            (self.view.borrow().region(position, memory.data.len()), self);
        if !aggregated {
            // SAFETY: the caller makes the same promise.
            return run_outside(*outside, || unsafe { storage.transfer(direction, &region?, memory) });
        }
        let Hints { buffer_size, aggregators, .. } = self.hints();
        let team =
            Team { group, storage, outside: *outside, aggregators: &self.candidates[..aggregators], buffer_size };
        // SAFETY: the caller makes the same promise.
        unsafe {
            team.transfer(
                direction,
                region.inspect_err(|_| raw::refuse_collective(group, raw::Sequence::Common))?,
                memory,
            )
        }
    }

    /// Starts what `transfer` does alone. A short one, and any in atomic mode, ends before this returns.
    ///
    /// # Safety
    /// As for `transfer`, until it has finished.
    pub unsafe fn start(&self, direction: Direction, place: Place, memory: Memory) -> Result<Transfer> {
        if self.is_atomic() || memory.data.len() < LEAST_HANDED_OVER {
            // SAFETY: the caller makes the same promise.
            return Ok(Transfer::finished(unsafe { self.transfer(direction, place, &memory, false) }, &self.unheard));
        }
        let (position, storage) = (self.advance(place, memory.data.len())?, self.storage.clone());
        let region = self.view.borrow().region(position, memory.data.len())?;
        let worker = self.worker.take().map_or_else(Worker::start, Ok)?;
        // SAFETY: the caller makes the same promise.
        let transfer = worker.submit(&self.unheard, move || unsafe { storage.transfer(direction, &region, &memory) });
        self.worker.replace(Some(worker));
        Ok(transfer)
    }
}
