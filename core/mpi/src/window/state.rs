//! What a window consists of.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::ptr::from_ref;
use std::rc::Rc;

use nemra::{Group, Segment, raw};

use super::direct::Direct;
use super::hints::Hints;
use super::parts::{self, Memory, Part};
use crate::argument::{Arg, Peer};
use crate::attribute::AttributeValue;
use crate::comm::Comm;
use crate::constants::ErrorClass::MPI_ERR_RMA_SYNC;
use crate::constants::PredefinedHandler::MPI_ERRORS_ARE_FATAL;
use crate::constants::{Flavor, Model, PredefinedKey};
use crate::data::Data;
use crate::error::{Error, Result};
use crate::handle::{Handle, HandlerHandle};
use crate::threads::is_threaded;

/// With so many accesses unfinished, the next waits for them all. So an epoch of any length takes bounded memory.
const MOST_UNFINISHED: usize = 4096;

/// None of its cells is borrowed across a wait.
pub(crate) struct Window {
    pub(super) segment: Segment<'static>,
    /// Its own, for the signals between origins and targets.
    pub(crate) group: Group<'static>,
    pub(crate) comm: Rc<Comm>,
    pub(super) parts: Vec<Part>,
    pub(super) direct: Direct,
    pub(crate) base: *mut u8,
    size: usize,
    flavor: Flavor,
    pub(crate) errhandler: Cell<HandlerHandle>,
    pub(crate) hints: RefCell<Hints>,
    pub(super) epochs: RefCell<Epochs>,
    /// By target, the accesses without a request that still use the origin's memory.
    unfinished: RefCell<BTreeMap<usize, Vec<Access>>>,
    unfinished_count: Cell<usize>,
    /// A number for each call that has taken accesses out of `unfinished`, and waits for them. Later ones are higher.
    finishing: RefCell<BTreeSet<u64>>,
    /// Each request of an access holds a clone.
    pub(super) requests: Rc<()>,
}

/// Why this rank may access a target.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Right {
    None,
    Started,
    /// The program has promised that no lock is needed.
    Unchecked,
    Shared,
    Exclusive,
}

pub(super) struct Epochs {
    pub(super) is_fenced: bool,
    pub(super) rights: Vec<Right>,
    /// The targets of `MPI_Win_start`.
    pub(super) started: Option<Vec<usize>>,
    /// The signals to and from each origin of `MPI_Win_post`.
    pub(super) posted: Option<Vec<raw::Request<'static>>>,
}

/// An access that has not finished.
pub(super) struct Access {
    pub(super) operation: raw::Request<'static>,
    /// A copy that it reads.
    pub(super) _operand: Option<Data>,
}

#[cold]
pub(super) fn out_of_turn(complaint: impl Into<String>) -> Error {
    Error::new(MPI_ERR_RMA_SYNC, complaint)
}

impl Window {
    /// Makes a window in which this member has `len` bytes. All members of `comm` call it.
    pub(crate) fn create(comm: &Comm, memory: Memory, len: usize, unit: usize, hints: Hints) -> Result<Self> {
        let own = Part { owner: comm.group.rank(), offset: 0, len, unit, alignment: hints.alignment };
        let (segment, parts) = parts::create(&comm.group, memory, own)?;
        let group = raw::group_of(&segment);
        let allocated = parts[group.rank()].address(&segment).unwrap_or_default();
        let (flavor, base) = match memory {
            Memory::Program(start) => (Flavor::MPI_WIN_FLAVOR_CREATE, start),
            Memory::Dynamic => (Flavor::MPI_WIN_FLAVOR_DYNAMIC, std::ptr::null_mut()),
            Memory::Allocated => (Flavor::MPI_WIN_FLAVOR_ALLOCATE, allocated),
            Memory::Shared { .. } => (Flavor::MPI_WIN_FLAVOR_SHARED, allocated),
        };
        let epochs = Epochs { is_fenced: false, rights: vec![Right::None; group.size()], started: None, posted: None };
        Ok(Self {
            direct: Direct::new(&segment, &parts),
            segment,
            group,
            comm: comm.keep(),
            parts,
            base,
            size: len,
            flavor,
            errhandler: Handle::Predefined(MPI_ERRORS_ARE_FATAL).into(),
            hints: hints.into(),
            epochs: epochs.into(),
            unfinished: RefCell::default(),
            unfinished_count: Cell::new(0),
            finishing: RefCell::default(),
            requests: Rc::default(),
        })
    }

    pub(crate) fn free(self) -> Result<()> {
        self.finish(None).and(raw::free_together(self.segment).map_err(Error::from))
    }

    /// The value of a predefined attribute.
    pub(crate) fn attribute(&self, key: PredefinedKey) -> Option<AttributeValue> {
        use PredefinedKey::*;
        Some(match key {
            MPI_WIN_BASE => AttributeValue::Pointer(self.base.cast()),
            MPI_WIN_SIZE => AttributeValue::Pointer(from_ref(&self.size).cast_mut().cast()),
            MPI_WIN_DISP_UNIT => AttributeValue::Number(self.parts[self.group.rank()].unit),
            MPI_WIN_CREATE_FLAVOR => AttributeValue::Flavor(self.flavor),
            MPI_WIN_MODEL => AttributeValue::Model(Model::MPI_WIN_UNIFIED),
            _ => return None,
        })
    }

    /// A target's rank, or `None` for `MPI_PROC_NULL`.
    #[inline(always)]
    pub(crate) fn target(&self, rank: Arg<Peer>) -> Result<Option<usize>> {
        rank.rank(self.parts.len())
    }

    /// Where a member's memory lies in this process, its length and its unit. With no member, it is the first that has
    /// any memory.
    pub(crate) fn mapped(&self, member: Option<usize>) -> (*mut u8, usize, usize) {
        let first_with_memory = || self.parts.iter().position(|part| part.len > 0).unwrap_or(0);
        let part = self.parts[member.unwrap_or_else(first_with_memory)];
        part.address(&self.segment).map_or((std::ptr::null_mut(), 0, part.unit), |start| (start, part.len, part.unit))
    }

    /// Its segment, if memory can be attached to it.
    pub(crate) fn dynamic_segment(&self) -> Option<&Segment<'static>> {
        (self.flavor == Flavor::MPI_WIN_FLAVOR_DYNAMIC).then_some(&self.segment)
    }

    pub(super) fn add_unfinished(&self, target: usize, access: Access) -> Result<()> {
        self.unfinished.borrow_mut().entry(target).or_default().push(access);
        self.unfinished_count.update(|count| count + 1);
        if self.unfinished_count.get() < MOST_UNFINISHED { Ok(()) } else { self.finish(None) }
    }

    /// Waits until the accesses without a request to `target`, or to all, are done with the origin's memory.
    #[inline(always)]
    pub(super) fn finish(&self, target: Option<usize>) -> Result<()> {
        if self.unfinished_count.get() == 0 && !is_threaded() { Ok(()) } else { self.finish_any(target) }
    }

    #[inline(never)]
    fn finish_any(&self, target: Option<usize>) -> Result<()> {
        if !is_threaded() {
            return self.finish_listed(target);
        }
        let number = self.finishing.borrow().last().map_or(0, |last| last + 1);
        self.finishing.borrow_mut().insert(number);
        let result = self.finish_listed(target);
        // An earlier call may have taken this thread's accesses.
        raw::wait_for_threads(&self.group, || self.finishing.borrow().first() == Some(&number));
        self.finishing.borrow_mut().remove(&number);
        result
    }

    fn finish_listed(&self, target: Option<usize>) -> Result<()> {
        let lists = match target {
            Some(target) => Vec::from_iter(self.unfinished.borrow_mut().remove(&target)),
            None => self.unfinished.take().into_values().collect(),
        };
        self.unfinished_count.update(|count| count - lists.iter().map(Vec::len).sum::<usize>());
        // All are waited for, even after an error, since they use the buffers.
        Ok(lists.into_iter().flatten().map(|access| access.operation.wait().1).fold(Ok(()), nemra::Result::and)?)
    }

    #[inline(always)]
    pub(super) fn is_open(&self, target: usize) -> bool {
        let epochs = self.epochs.borrow();
        epochs.is_fenced || epochs.rights[target] != Right::None
    }

    #[inline(always)]
    pub(super) fn check_open(&self, target: usize) -> Result<()> {
        #[cold]
        fn closed(target: usize) -> Error {
            out_of_turn(format!("no epoch is open for rank {target}; call a fence, a lock or MPI_Win_start"))
        }
        if self.is_open(target) { Ok(()) } else { Err(closed(target)) }
    }

    pub(crate) fn check_closed(&self) -> Result<()> {
        let epochs = self.epochs.borrow();
        let is_open = epochs.posted.is_some() || epochs.rights.iter().any(|right| *right != Right::None);
        if is_open { Err(out_of_turn("the window is still locked, started or posted")) } else { Ok(()) }
    }
}
