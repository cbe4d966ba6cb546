//! Windows, as nemra's segments.

pub(crate) mod access;
pub(crate) mod epochs;
mod hints;
mod parts;

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::ptr::from_ref;
use std::rc::Rc;

use nemra::{Group, Segment};

use self::access::Access;
use self::epochs::Epochs;
use self::hints::Hints;
pub(crate) use self::parts::shares_memory;
use self::parts::{Memory, Part};
use crate::abi::*;
use crate::collective::taking_part;
use crate::comm::{self, Comm};
use crate::error::{Error, Result};
use crate::export::Arg;
use crate::table::Table;
use crate::{attribute, group};

pub(crate) static WINDOWS: Table<Window> = Table::new(0xa000_0000_u32 as int, "a window", MPI_ERR_WIN);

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
    hints: RefCell<Hints>,
    /// By target, the accesses without a request that still use the origin's memory.
    unfinished: RefCell<BTreeMap<usize, Vec<Access>>>,
    /// Each request of an access holds a clone.
    requests: Rc<()>,
}

impl Arg<MPI_Win> {
    #[inline(always)]
    pub(crate) fn window(&self) -> Result<&Window> {
        WINDOWS.lend(self)
    }
}

/// The arguments that all ways to make a window share.
type Description = (Arg<MPI_Aint>, Arg<int>, Arg<MPI_Info>, Arg<MPI_Comm>);

/// `base` is the program's own memory for `MPI_WIN_FLAVOR_CREATE`, and otherwise the place for the new memory's address.
fn create(
    flavor: int,
    base: Arg<*mut void>,
    (size, disp_unit, info, comm): Description,
    win: Arg<*mut int>,
) -> Result<()> {
    let (len, hints) = taking_part(comm, false, || {
        let len = usize::try_from(size.raw()).map_err(|_| size.error(MPI_ERR_SIZE, "is negative"))?;
        if disp_unit.raw() < 1 {
            return Err(disp_unit.is_not(MPI_ERR_DISP, "one or more"));
        }
        if len > 0 || flavor != MPI_WIN_FLAVOR_CREATE {
            base.checked()?;
        }
        win.checked()?;
        Ok((len, Hints::new(info)?))
    })?;
    let memory = match flavor {
        MPI_WIN_FLAVOR_CREATE => Memory::Program(base.raw()),
        MPI_WIN_FLAVOR_SHARED => Memory::Shared { apart: hints.keeps_parts_apart() },
        _ => Memory::Allocated,
    };
    let (comm, unit) = (comm.comm()?, disp_unit.raw());
    let own = Part { owner: comm.group.rank(), offset: 0, len, unit: unit as usize, alignment: hints.alignment };
    // The segment comes first: a duplicate would pair with another member's `MPI_Comm_dup`.
    let (segment, parts) = parts::create(&comm.group, memory, own)?;
    let group = comm.group.duplicate()?;
    let base = if let Memory::Program(start) = memory {
        start
    } else {
        let start = parts[group.rank()].address(&segment).unwrap_or_default();
        base.cast().set(start).map(|()| start)?
    };
    win.set(WINDOWS.insert(Window {
        epochs: Epochs::new(group.size()).into(),
        base,
        segment,
        group,
        comm: comm.keep(),
        parts,
        unit,
        flavor,
        errhandler: MPI_ERRORS_ARE_FATAL.into(),
        hints: hints.into(),
        unfinished: RefCell::default(),
        requests: Rc::default(),
    }))
}

fn free(place: Arg<*mut MPI_Win>) -> Result<()> {
    let win = place.get()?;
    win.window()?.epochs.borrow().check_closed()?;
    attribute::delete_all(win.raw())?;
    let window = Rc::into_inner(WINDOWS.free(place, MPI_WIN_NULL)?).expect("only the table keeps a window");
    window.finish(None).and(window.segment.free().map_err(Error::from))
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
        base: *mut void, size: MPI_Aint, disp_unit: int, info: MPI_Info, comm: MPI_Comm, newwin: *mut MPI_Win,
    ) {
        create(MPI_WIN_FLAVOR_CREATE, base, (size, disp_unit, info, comm), newwin)
    }

    fn MPI_Win_allocate(
        size: MPI_Aint, disp_unit: int, info: MPI_Info, comm: MPI_Comm, baseptr: *mut void, newwin: *mut MPI_Win,
    ) {
        create(MPI_WIN_FLAVOR_ALLOCATE, baseptr, (size, disp_unit, info, comm), newwin)
    }

    fn MPI_Win_allocate_shared(
        size: MPI_Aint, disp_unit: int, info: MPI_Info, comm: MPI_Comm, baseptr: *mut void, newwin: *mut MPI_Win,
    ) {
        create(MPI_WIN_FLAVOR_SHARED, baseptr, (size, disp_unit, info, comm), newwin)
    }

    fn MPI_Win_shared_query(win: MPI_Win, rank: int, size: *mut MPI_Aint, disp_unit: *mut int, baseptr: *mut void) {
        let window = win.window()?;
        let first_with_memory = || window.parts.iter().position(|part| part.len > 0).unwrap_or(0);
        let part = window.parts[window.target(rank)?.unwrap_or_else(first_with_memory)];
        let start = part.address(&window.segment);
        size.set(start.map_or(0, |_| part.len as MPI_Aint))?;
        disp_unit.set_size(part.unit)?;
        baseptr.cast().set(start.unwrap_or_default())
    }

    fn MPI_Win_free(handle: *mut MPI_Win) {
        let win = handle.get()?;
        let handler = win.window()?.errhandler.get();
        free(handle).map_err(|error| error.owned_by(win.raw(), handler))
    }

    fn MPI_Win_get_group(win: MPI_Win, group: *mut MPI_Group) {
        group.set_with(|| comm::members(&win.window()?.group).map(group::create))
    }

    fn MPI_Win_set_info(win: MPI_Win, info: MPI_Info) {
        win.window()?.hints.borrow_mut().change(info)
    }

    fn MPI_Win_get_info(win: MPI_Win, info_used: *mut MPI_Info) {
        info_used.set_with(|| Ok(win.window()?.hints.borrow().report()))
    }
}
