//! Making, asking about and freeing windows.

use std::ffi::c_void;
use std::rc::Rc;

use nemra::{Segment, raw};

use crate::argument::{Arg, Buffer, InOut, Int, Out, Peer};
use crate::constants::ErrorClass::{MPI_ERR_BASE, MPI_ERR_DISP, MPI_ERR_RMA_ATTACH, MPI_ERR_RMA_FLAVOR, MPI_ERR_SIZE};
use crate::error::Result;
use crate::handle::{CommHandle, GroupHandle, InfoHandle, Object, WindowHandle};
use crate::library::Library;
use crate::window::{Hints, Memory, Window};

impl Library {
    pub fn win_create(
        &self,
        base: Arg<Buffer>,
        size: Int,
        disp_unit: Int,
        info: Arg<InfoHandle>,
        comm: Arg<CommHandle>,
        win: Out<WindowHandle>,
    ) -> Result<()> {
        let memory = |len, _: &Hints| base.checked(len).map(|_| Memory::Program(base.start()));
        self.create_window(size, disp_unit, info, comm, win, memory).map(drop)
    }

    pub fn win_allocate(
        &self,
        size: Int,
        disp_unit: Int,
        info: Arg<InfoHandle>,
        comm: Arg<CommHandle>,
        baseptr: Out<*mut c_void>,
        win: Out<WindowHandle>,
    ) -> Result<()> {
        let memory = |_, _: &Hints| baseptr.check().map(|()| Memory::Allocated);
        baseptr.set(self.create_window(size, disp_unit, info, comm, win, memory)?)
    }

    pub fn win_allocate_shared(
        &self,
        size: Int,
        disp_unit: Int,
        info: Arg<InfoHandle>,
        comm: Arg<CommHandle>,
        baseptr: Out<*mut c_void>,
        win: Out<WindowHandle>,
    ) -> Result<()> {
        let memory = |_, hints: &Hints| baseptr.check().map(|()| Memory::Shared { apart: hints.keeps_parts_apart() });
        baseptr.set(self.create_window(size, disp_unit, info, comm, win, memory)?)
    }

    pub fn win_create_dynamic(
        &self,
        info: Arg<InfoHandle>,
        comm: Arg<CommHandle>,
        win: Out<WindowHandle>,
    ) -> Result<()> {
        self.create_window(comm.holding(0), comm.holding(1), info, comm, win, |_, _| Ok(Memory::Dynamic)).map(drop)
    }

    pub fn win_attach(&self, win: Arg<WindowHandle>, base: Arg<Buffer>, size: Int) -> Result<()> {
        let (segment, len) = (self.dynamic_segment(&win)?, size.natural(MPI_ERR_SIZE)?);
        // SAFETY: by the contract, the memory is there until it is detached, and no access outlasts that.
        let attached = unsafe { raw::attach(segment, base.checked(len).map(|_| base.start())?, len) };
        attached.map_err(|cause| base.error(MPI_ERR_RMA_ATTACH, format_args!("cannot be attached: {cause}")))
    }

    pub fn win_detach(&self, win: Arg<WindowHandle>, base: Arg<Buffer>) -> Result<()> {
        let detached = raw::detach(self.dynamic_segment(&win)?, base.start());
        detached.map_err(|cause| base.error(MPI_ERR_BASE, format_args!("cannot be detached: {cause}")))
    }

    fn dynamic_segment<'call>(&self, win: &'call Arg<WindowHandle>) -> Result<&'call Segment<'static>> {
        let other = || win.error(MPI_ERR_RMA_FLAVOR, "is not from MPI_Win_create_dynamic");
        self.window(win)?.dynamic_segment().ok_or_else(other)
    }

    /// Returns the address of this member's memory. `memory` gets its length and the hints, and says where it comes from.
    fn create_window(
        &self,
        size: Int,
        disp_unit: Int,
        info: Arg<InfoHandle>,
        comm: Arg<CommHandle>,
        win: Out<WindowHandle>,
        memory: impl FnOnce(usize, &Hints) -> Result<Memory>,
    ) -> Result<*mut c_void> {
        let (memory, len, unit, hints) = self.taking_part(comm, raw::Sequence::Common, || {
            let (len, unit) = (size.natural(MPI_ERR_SIZE)?, disp_unit.positive(MPI_ERR_DISP)?);
            win.check().and(self.comm(&comm)?.check_intra())?;
            let hints = Hints::new(&*self.hints(info)?);
            Ok((memory(len, &hints)?, len, unit, hints))
        })?;
        let window = Window::create(self.comm(&comm)?, memory, len, unit, hints)?;
        let base = window.base.cast();
        win.set(self.windows.insert(window)).map(|()| base)
    }

    pub fn win_shared_query(
        &self,
        win: Arg<WindowHandle>,
        rank: Arg<Peer>,
        size: Out<usize>,
        disp_unit: Out<usize>,
        baseptr: Out<*mut c_void>,
    ) -> Result<()> {
        let window = self.window(&win)?;
        let (start, len, unit) = window.mapped(window.target(rank)?);
        size.set(len)?;
        disp_unit.set(unit)?;
        baseptr.set(start.cast())
    }

    pub fn win_free(&self, win: InOut<WindowHandle>) -> Result<()> {
        let handle = win.get()?;
        let (object, handler) = (Object::Window(handle.value()), self.window(&handle)?.errhandler.get());
        let free = || {
            self.window(&handle)?.check_closed()?;
            self.attributes.delete_all(object)?;
            Rc::into_inner(self.windows.free(win)?).expect("only the table keeps a window").free()
        };
        free().map_err(|error| error.owned_by(object, Some(handler)))
    }

    pub fn win_get_group(&self, win: Arg<WindowHandle>, group: Out<GroupHandle>) -> Result<()> {
        let window = self.window(&win)?;
        group.set_with(|| Ok(self.add_group(self.members(&window.group)?, &window.comm.session)))
    }

    pub fn win_set_info(&self, win: Arg<WindowHandle>, info: Arg<InfoHandle>) -> Result<()> {
        let window = self.window(&win)?;
        self.hints(info).map(|info| window.hints.borrow_mut().change(&info))
    }

    pub fn win_get_info(&self, win: Arg<WindowHandle>, info_used: Out<InfoHandle>) -> Result<()> {
        info_used.set_with(|| Ok(self.infos.insert(self.window(&win)?.hints.borrow().report())))
    }
}
