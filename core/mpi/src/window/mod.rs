//! Windows, as nemra's segments.

pub(crate) mod access;
pub(crate) mod epochs;

use std::cell::{Cell, RefCell};
use std::ptr::from_ref;
use std::rc::Rc;

use nemra::raw::{self, Collective, Layout, Op, Reducer, Scalar};
use nemra::{Group, Segment};

use self::access::Access;
use self::epochs::Epochs;
use crate::abi::*;
use crate::comm::{self, Comm};
use crate::error::{Error, Result};
use crate::export::Arg;
use crate::table::Table;
use crate::{attribute, group, info, request};

pub(crate) static WINDOWS: Table<Window> = Table::new(0xa000_0000_u32 as int, "a window", MPI_ERR_WIN);

/// Where a member's memory is. In a shared window all of it is in the first member's part, so that it is contiguous.
#[derive(Clone, Copy)]
struct Part {
    owner: usize,
    offset: usize,
    len: usize,
    unit: usize,
}

pub(crate) struct Window {
    segment: Segment<'static>,
    /// Its own, for the signals between origins and targets.
    group: Group<'static>,
    comm: Rc<Comm>,
    parts: Vec<Part>,
    base: *mut void,
    unit: int,
    flavor: int,
    pub(crate) errhandler: Cell<MPI_Errhandler>,
    epochs: RefCell<Epochs>,
    /// Accesses that still use the origin's memory.
    unfinished: RefCell<Vec<Access>>,
}

impl Arg<MPI_Win> {
    #[inline(always)]
    pub(crate) fn window(&self) -> Result<&Window> {
        WINDOWS.lend(self)
    }
}

fn parts(group: &Group<'_>, size: Arg<MPI_Aint>, disp_unit: Arg<int>) -> Result<Vec<Part>> {
    let len = usize::try_from(size.raw()).map_err(|_| size.error(MPI_ERR_SIZE, "is negative"))?;
    if disp_unit.raw() < 1 {
        return Err(disp_unit.is_not(MPI_ERR_DISP, "one or more"));
    }
    let mut parts = vec![Part { owner: group.rank(), offset: 0, len, unit: disp_unit.raw() as usize }; group.size()];
    let each = size_of::<Part>();
    // SAFETY: `parts` has room for all, and any bytes are a valid `Part`.
    unsafe {
        raw::collective(group, &Collective::allgather(None, each, parts.as_mut_ptr().cast(), Layout::Even(each)))
    }?;
    Ok(parts)
}

/// Whether all members can map the first one's memory. Even on one node they cannot if shm is turned off.
pub(crate) fn shares_memory(group: &Group<'_>) -> Result<bool> {
    let trial = group.segment(1)?;
    let mut mapped = u8::from(raw::address(&trial, 0).is_some());
    let all = Reducer::builtin(Op::Min, Scalar::U8).expect("integers have a minimum");
    // SAFETY: `mapped` is one byte, and outlives the call.
    unsafe { raw::collective(group, &Collective::allreduce(None, &raw mut mapped, 1, all)) }?;
    trial.free()?;
    Ok(mapped == 1)
}

/// `memory` is the program's own, for `MPI_WIN_FLAVOR_CREATE`.
fn create(comm: &Comm, flavor: int, memory: *mut void, size: Arg<MPI_Aint>, disp_unit: Arg<int>) -> Result<Window> {
    let (mut parts, group) = (parts(&comm.group, size, disp_unit)?, comm.group.duplicate()?);
    let mut len = parts[group.rank()].len;
    if flavor == MPI_WIN_FLAVOR_SHARED {
        if !shares_memory(&group)? {
            return Err(Error::new(MPI_ERR_RMA_SHARED, "argument `comm` shares no memory; use MPI_Comm_split_type"));
        }
        let mut total = 0usize;
        for part in &mut parts {
            (part.owner, part.offset, total) = (0, total, total.saturating_add(part.len));
        }
        len = if group.rank() == 0 { total } else { 0 };
    }
    let segment = match flavor {
        // SAFETY: by the contract, the memory is there until the window is freed.
        MPI_WIN_FLAVOR_CREATE => unsafe { raw::expose(&group, memory.cast(), len) },
        _ => group.segment(len),
    }?;
    request::tend();
    let base = if flavor == MPI_WIN_FLAVOR_CREATE { Some(memory) } else { address(&segment, parts[group.rank()]) };
    Ok(Window {
        epochs: Epochs::new(group.size()).into(),
        base: base.unwrap_or_default(),
        segment,
        group,
        comm: comm.keep(),
        parts,
        unit: disp_unit.raw(),
        flavor,
        errhandler: MPI_ERRORS_ARE_FATAL.into(),
        unfinished: RefCell::default(),
    })
}

fn address(segment: &Segment<'_>, part: Part) -> Option<*mut void> {
    raw::address(segment, part.owner).map(|start| start.wrapping_add(part.offset).cast())
}

/// Ends a call from which the program may conclude that a freed receive has finished.
fn synchronised(outcome: Result<()>) -> Result<()> {
    request::tend();
    outcome
}

fn publish(window: Window, baseptr: Arg<*mut void>) -> Result<MPI_Win> {
    baseptr.cast().set(window.base).map(|()| WINDOWS.insert(window))
}

impl Window {
    /// The value of a predefined attribute.
    pub(crate) fn attribute(&self, key: int) -> Option<*mut void> {
        let value: *const void = match key {
            MPI_WIN_BASE => self.base,
            MPI_WIN_SIZE => from_ref(&self.parts[self.group.rank()].len).cast(),
            MPI_WIN_DISP_UNIT => from_ref(&self.unit).cast(),
            MPI_WIN_CREATE_FLAVOR => from_ref(&self.flavor).cast(),
            MPI_WIN_MODEL => from_ref(const { &MPI_WIN_UNIFIED }).cast(),
            _ => return None,
        };
        Some(value.cast_mut())
    }

    /// A target's rank, or `None` for `MPI_PROC_NULL`.
    #[inline(always)]
    fn target(&self, rank: Arg<int>) -> Result<Option<usize>> {
        if rank.raw() == MPI_PROC_NULL { Ok(None) } else { rank.below(self.parts.len(), MPI_ERR_RANK).map(Some) }
    }
}

functions! {
    fn MPI_Win_create(
        base: *mut void, size: MPI_Aint, disp_unit: int, info: MPI_Info, comm: MPI_Comm, win: *mut MPI_Win,
    ) {
        info.hints()?;
        if size.raw() > 0 {
            base.checked()?;
        }
        win.set_with(|| Ok(WINDOWS.insert(create(comm.comm()?, MPI_WIN_FLAVOR_CREATE, base.raw(), size, disp_unit)?)))
    }

    fn MPI_Win_allocate(
        size: MPI_Aint, disp_unit: int, info: MPI_Info, comm: MPI_Comm, baseptr: *mut void, win: *mut MPI_Win,
    ) {
        let comm = info.hints().and(comm.comm())?;
        win.set_with(|| publish(create(comm, MPI_WIN_FLAVOR_ALLOCATE, std::ptr::null_mut(), size, disp_unit)?, baseptr))
    }

    fn MPI_Win_allocate_shared(
        size: MPI_Aint, disp_unit: int, info: MPI_Info, comm: MPI_Comm, baseptr: *mut void, win: *mut MPI_Win,
    ) {
        let comm = info.hints().and(comm.comm())?;
        win.set_with(|| publish(create(comm, MPI_WIN_FLAVOR_SHARED, std::ptr::null_mut(), size, disp_unit)?, baseptr))
    }

    fn MPI_Win_shared_query(win: MPI_Win, rank: int, size: *mut MPI_Aint, disp_unit: *mut int, baseptr: *mut void) {
        let window = win.window()?;
        let first_with_memory = || window.parts.iter().position(|part| part.len > 0).unwrap_or(0);
        let part = window.parts[window.target(rank)?.unwrap_or_else(first_with_memory)];
        let start = address(&window.segment, part);
        size.set(start.map_or(0, |_| part.len as MPI_Aint))?;
        disp_unit.set_size(part.unit)?;
        baseptr.cast().set(start.unwrap_or_default())
    }

    fn MPI_Win_free(handle: *mut MPI_Win) {
        let win = handle.get()?;
        win.window()?.epochs.borrow().check_closed()?;
        attribute::delete_all(win.raw())?;
        let window = Rc::into_inner(WINDOWS.free(handle, MPI_WIN_NULL)?).expect("only the table keeps a window");
        synchronised(window.finish(None).and(window.segment.free().map_err(Error::from)))
    }

    fn MPI_Win_get_group(win: MPI_Win, group: *mut MPI_Group) {
        group.set_with(|| comm::members(&win.window()?.group).map(group::create))
    }

    fn MPI_Win_set_info(win: MPI_Win, info: MPI_Info) {
        win.window().and(info.hints())
    }

    fn MPI_Win_get_info(win: MPI_Win, info_used: *mut MPI_Info) {
        info_used.set_with(|| win.window().map(|_| info::empty()))
    }
}
