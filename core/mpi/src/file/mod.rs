//! An open file: what MPI adds to the crate `nemra-mpi-io`, which knows no datatypes or handles.

mod representation;

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use nemra_mpi_io::{Direction, File, Hints, Memory, Place, Transfer};

pub(crate) use self::representation::{Custom, Representation, Representations};
use crate::constants::ErrorClass::MPI_ERR_IO;
use crate::data::{Region, layout_within};
use crate::datatype::{Datatype, Datatypes, too_large};
use crate::error::{Error, Result};
use crate::handle::HandlerHandle;
use crate::info::{self, Info};
use crate::session::Session;

pub(crate) struct OpenFile {
    pub(crate) file: File<'static>,
    pub(crate) name: String,
    pub(crate) errhandler: Cell<HandlerHandle>,
    pub(crate) session: Option<Rc<Session>>,
    pub(crate) view: RefCell<ViewArguments>,
    /// How many bytes a split collective has moved, from its beginning to its end.
    pub(crate) split: Cell<Option<usize>>,
}

/// What the view was set with.
#[derive(Clone)]
pub(crate) struct ViewArguments {
    pub(crate) displacement: usize,
    pub(crate) etype: Rc<Datatype>,
    pub(crate) filetype: Rc<Datatype>,
    pub(crate) representation: Representation,
}

/// A transfer whose arguments have been checked.
pub(crate) struct Access {
    direction: Direction,
    place: Place,
    region: Region,
    datatype: Rc<Datatype>,
    representation: Representation,
    /// Its length in the file.
    stored_len: usize,
}

/// `hints` with those that `info` has.
pub(crate) fn read_hints(info: &Info, hints: Hints) -> Hints {
    let permissions = info.hint("file_perm").and_then(|octal| u32::from_str_radix(&octal, 8).ok());
    Hints {
        collective_buffering: info.parsed("collective_buffering").unwrap_or(hints.collective_buffering),
        buffer_size: info.parsed("cb_buffer_size").unwrap_or(hints.buffer_size),
        aggregators: info.parsed("cb_nodes").unwrap_or(hints.aggregators),
        permissions: permissions.unwrap_or(hints.permissions),
    }
}

impl OpenFile {
    pub(crate) fn hints(&self) -> Info {
        let hints = self.file.hints();
        Info::of([
            ("filename", self.name.clone()),
            ("collective_buffering", hints.collective_buffering.to_string()),
            ("cb_buffer_size", hints.buffer_size.to_string()),
            ("cb_nodes", hints.aggregators.to_string()),
            ("file_perm", format!("{:04o}", hints.permissions)),
            info::memory_kinds(),
        ])
    }

    pub(crate) fn check(
        &self,
        direction: Direction,
        place: Place,
        region: Region,
        types: &Datatypes,
    ) -> Result<Access> {
        let (count, representation) = (region.count.count()?, self.view.borrow().representation.clone());
        let datatype = types.committed(region.datatype.counted(count))?;
        layout_within(region.buffer, 0, count, &datatype)?;
        let stored_len = count.checked_mul(representation.stored(&datatype)?.size).ok_or_else(too_large)?;
        self.file.check(direction, place, stored_len)?;
        Ok(Access { direction, place, region, datatype, representation, stored_len })
    }

    /// Returns how many of the program's bytes have moved.
    pub(crate) fn transfer(&self, access: &Access, together: bool) -> Result<usize> {
        let &Access { direction, place, region, ref datatype, ref representation, stored_len } = access;
        if representation.is_native() {
            // SAFETY: by the contract, the buffer is there.
            return Ok(unsafe { self.file.transfer(direction, place, &access.memory()?, together) }?);
        }
        let mut stream = self.file.stream(direction, place, stored_len, together)?;
        let moved = representation.convert(direction, region, datatype, &mut stream);
        let finished = stream.finish();
        let moved = moved.and_then(|moved| Ok(finished.map(|()| moved)?));
        let elsewhere = || Error::new(MPI_ERR_IO, "another member could not convert or move its data");
        if together { self.all_succeed(moved, elsewhere) } else { moved }
    }

    /// Gives `own`, unless only another member's has failed: then the error is `elsewhere`. All members call it.
    pub(crate) fn all_succeed<T>(&self, own: Result<T>, elsewhere: impl FnOnce() -> Error) -> Result<T> {
        let mut failures = [u32::from(own.is_err())];
        let counted = self.file.group().allreduce(&mut failures, nemra::Sum);
        let own = own?;
        counted?;
        if failures == [0] { Ok(own) } else { Err(elsewhere()) }
    }

    /// Data that must be converted is moved before this returns.
    pub(crate) fn start(&self, access: &Access) -> Result<Transfer> {
        if !access.representation.is_native() {
            return self.transfer(access, false).map(Transfer::succeeded);
        }
        // SAFETY: by the contract, the buffer is there until the request has finished.
        Ok(unsafe { self.file.start(access.direction, access.place, access.memory()?) }?)
    }
}

impl Access {
    fn memory(&self) -> Result<Memory> {
        let origin = std::ptr::with_exposed_provenance_mut(self.region.buffer.start().expose_provenance());
        Ok(Memory::new(origin, self.datatype.layout_of(self.region.count.count()?)?))
    }
}
