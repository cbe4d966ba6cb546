//! Reading and writing: at each kind of place, alone or together, and blocking, nonblocking or split.

use nemra_mpi_io::Direction::{self, Read, Write};
use nemra_mpi_io::Place;

use crate::argument::{Arg, Buffer, Int, Out, Unused};
use crate::constants::ErrorClass::{MPI_ERR_ARG, MPI_ERR_IO};
use crate::data::Region;
use crate::error::{Error, Result};
use crate::file::OpenFile;
use crate::handle::{FileHandle, Object, RequestHandle, TypeHandle};
use crate::library::Library;
use crate::request::FileAccess;
use crate::status::{Status, Statuses};

/// What all such calls have.
struct Call {
    fh: Arg<FileHandle>,
    direction: Direction,
    place: Result<Place>,
    region: Region,
}

/// Each row has the methods that read and write, their offset if they take one, their place, their form, and its result.
macro_rules! procedures {
    ($($read:ident $write:ident($($offset:ident)?) $place:expr => $form:ident($($result:ident: $type:ty)?);)*) => {$(
        procedures!(@one $read Read ($($offset)?) $place => $form($($result: $type)?));
        procedures!(@one $write Write ($($offset)?) $place => $form($($result: $type)?));
    )*};
    (@one $method:ident $direction:ident ($($offset:ident)?) $place:expr => $form:ident($($result:ident: $type:ty)?)) => {
        impl Library {
            pub fn $method(
                &self, fh: Arg<FileHandle>, $($offset: Int,)? buf: Arg<Buffer>, count: Int, datatype: Arg<TypeHandle>,
                $($result: $type)?
            ) -> Result<()> {
                let region = Region::new(buf, count, datatype);
                self.$form(Call { fh, direction: $direction, place: $place, region }, $($result)?)
            }
        }
    };
}

procedures! {
    file_read_at file_write_at(offset) at(offset) => alone(status: Statuses);
    file_read file_write() Ok(Place::Own) => alone(status: Statuses);
    file_read_shared file_write_shared() Ok(Place::Shared) => alone(status: Statuses);
    file_read_at_all file_write_at_all(offset) at(offset) => together(status: Statuses);
    file_read_all file_write_all() Ok(Place::Own) => together(status: Statuses);
    file_read_ordered file_write_ordered() Ok(Place::Ordered) => together(status: Statuses);
    file_read_at_all_begin file_write_at_all_begin(offset) at(offset) => begin();
    file_read_all_begin file_write_all_begin() Ok(Place::Own) => begin();
    file_read_ordered_begin file_write_ordered_begin() Ok(Place::Ordered) => begin();
    // The nonblocking collectives are these too: a call that must not wait for the others moves its own bytes.
    file_iread_at file_iwrite_at(offset) at(offset) => nonblocking(request: Out<RequestHandle>);
    file_iread file_iwrite() Ok(Place::Own) => nonblocking(request: Out<RequestHandle>);
    file_iread_shared file_iwrite_shared() Ok(Place::Shared) => nonblocking(request: Out<RequestHandle>);
}

fn at(offset: Int) -> Result<Place> {
    offset.natural(MPI_ERR_ARG).map(|element| Place::At(element as u64))
}

fn report(status: Statuses, bytes: usize) {
    status.report(Status { bytes, ..Status::EMPTY });
}

impl Library {
    /// Ends any split collective. Its work was done as it began.
    pub fn file_read_all_end(&self, fh: Arg<FileHandle>, _buf: Unused, status: Statuses) -> Result<()> {
        let not_begun = || fh.error(MPI_ERR_IO, "has no split collective that has begun");
        self.files.borrow(&fh)?.split.take().map(|bytes| report(status, bytes)).ok_or_else(not_begun)
    }

    fn alone(&self, call: Call, status: Statuses) -> Result<()> {
        let open = self.files.borrow(&call.fh)?;
        let access = open.check(call.direction, call.place?, call.region, &self.types)?;
        open.transfer(&access, false).map(|bytes| report(status, bytes))
    }

    fn together(&self, call: Call, status: Statuses) -> Result<()> {
        self.transfer_together(call).map(|bytes| report(status, bytes))
    }

    fn begin(&self, call: Call) -> Result<()> {
        let fh = call.fh;
        let bytes = self.transfer_together(call)?;
        self.files.borrow(&fh).map(|open| open.split.set(Some(bytes)))
    }

    fn transfer_together(&self, Call { fh, direction, place, region }: Call) -> Result<usize> {
        let check = |open: &OpenFile| match open.split.get() {
            None => open.check(direction, place?, region, &self.types),
            Some(_) => Err(fh.error(MPI_ERR_IO, "has a split collective that has not ended")),
        };
        let (open, access) = self.file_together(&fh, check)?;
        open.transfer(&access, true)
    }

    fn nonblocking(&self, call: Call, request: Out<RequestHandle>) -> Result<()> {
        let (open, owner) = (self.files.borrow(&call.fh)?, Object::File(call.fh.value()));
        let access = open.check(call.direction, call.place?, call.region, &self.types)?;
        let own = move |error: Error| error.owned_by(owner, None);
        request.set_with(|| Ok(self.requests.insert_compound(None, FileAccess(open.start(&access)?, own))))
    }
}
