//! A file's view, its pointers, and the representations of its data.

use std::ffi::c_void;

use nemra_mpi_io::{self as io, File, Place, View};

use super::life::of_no_file;
use crate::argument::{Arg, Choice, Displacement, Int, Out, Text};
use crate::callback::{ConversionFunction, ExtentFunction};
use crate::constants::ErrorClass::MPI_ERR_ARG;
use crate::constants::Whence::{self, *};
use crate::constants::limits;
use crate::error::Result;
use crate::file::{Custom, OpenFile, ViewArguments, read_hints};
use crate::handle::{FileHandle, InfoHandle, TypeHandle};
use crate::library::Library;

const WHENCES: &str = "MPI_SEEK_SET, MPI_SEEK_CUR or MPI_SEEK_END";

/// The element that a seek of the pointer at `place` leads to.
fn sought(file: &File<'_>, place: Place, offset: Int, whence: Whence) -> io::Result<u64> {
    let base = match whence {
        MPI_SEEK_SET => 0,
        MPI_SEEK_CUR => file.element_at(place)?,
        MPI_SEEK_END => file.end()?,
    };
    let before_start =
        || io::Error::File(io::ErrorKind::Argument, "the seek leads before the start of the view".into());
    base.checked_add_signed(offset.value() as i64).ok_or_else(before_start)
}

impl Library {
    pub fn file_set_view(
        &self,
        fh: Arg<FileHandle>,
        disp: Arg<Displacement>,
        etype: Arg<TypeHandle>,
        filetype: Arg<TypeHandle>,
        datarep: Arg<Text>,
        info: Arg<InfoHandle>,
    ) -> Result<()> {
        let check = |open: &OpenFile| {
            let given = match disp.value() {
                Displacement::Given(given) => Some(disp.holding(given).natural(MPI_ERR_ARG)?),
                Displacement::Current if open.file.mode().sequential => None,
                Displacement::Current => {
                    return Err(disp.error(MPI_ERR_ARG, "is only for files with MPI_MODE_SEQUENTIAL"));
                }
            };
            let (etype, filetype) = (self.types.committed(etype)?, self.types.committed(filetype)?);
            let representation = self.representations.named(datarep)?;
            let (unit, stored) = (representation.stored(&etype)?.size, representation.stored(&filetype)?);
            let tiling = (stored.layout_of(1)?, stored.extent(), unit);
            Ok((given, ViewArguments { displacement: 0, etype, filetype, representation }, tiling, self.hints(info)?))
        };
        let (open, (given, arguments, (tile, extent, unit), info)) = self.file_together(&fh, check)?;
        // Only now have all members finished with the shared pointer.
        let start = given.map_or_else(|| open.file.offset_at(Place::Shared), |given| Ok(given as u64));
        open.file.set_view(
            start.clone().and_then(|start| View::new(start, tile, extent, unit, !open.file.mode().read_only)),
        )?;
        open.view.replace(ViewArguments { displacement: start? as usize, ..arguments });
        Ok(open.file.set_hints(read_hints(&info, open.file.hints()))?)
    }

    pub fn file_get_view(
        &self,
        fh: Arg<FileHandle>,
        disp: Out<usize>,
        etype: Out<TypeHandle>,
        filetype: Out<TypeHandle>,
        datarep: Out<u8>,
    ) -> Result<()> {
        let view = self.files.borrow(&fh)?.view.borrow();
        disp.set(view.displacement).and(etype.check()).and(filetype.check())?;
        datarep.set_text(view.representation.name(), limits::DATAREP)?;
        etype.set(self.types.hand_out(&view.etype)).and(filetype.set(self.types.hand_out(&view.filetype)))
    }

    pub fn file_get_type_extent(
        &self,
        fh: Arg<FileHandle>,
        datatype: Arg<TypeHandle>,
        extent: Out<isize>,
    ) -> Result<()> {
        let representation = self.files.borrow(&fh)?.view.borrow().representation.clone();
        extent.set(representation.stored(&self.types.get(datatype)?)?.extent())
    }

    pub fn register_datarep(
        &self,
        datarep: Arg<Text>,
        read_conversion_fn: Arg<Option<ConversionFunction>>,
        write_conversion_fn: Arg<Option<ConversionFunction>>,
        dtype_file_extent_fn: Arg<Option<ExtentFunction>>,
        extra_state: Arg<*mut c_void>,
    ) -> Result<()> {
        let register = || {
            let (name, extent) = (datarep.bytes()?.to_vec(), dtype_file_extent_fn.function()?);
            if !(1..limits::DATAREP).contains(&name.len()) {
                return Err(
                    datarep.error(MPI_ERR_ARG, format_args!("must have 1 to {} characters", limits::DATAREP - 1))
                );
            }
            let (read, write, state) = (read_conversion_fn.value(), write_conversion_fn.value(), extra_state.value());
            self.representations.register(datarep, Custom { name, read, write, extent, state })
        };
        register().map_err(of_no_file)
    }

    pub fn file_seek(&self, fh: Arg<FileHandle>, offset: Int, whence: Arg<Choice<Whence>>) -> Result<()> {
        let file = &self.files.borrow(&fh)?.file;
        Ok(file.seek(sought(file, Place::Own, offset, whence.chosen(MPI_ERR_ARG, WHENCES)?)?)?)
    }

    pub fn file_seek_shared(&self, fh: Arg<FileHandle>, offset: Int, whence: Arg<Choice<Whence>>) -> Result<()> {
        let (open, whence) = self.file_together(&fh, |_| whence.chosen(MPI_ERR_ARG, WHENCES))?;
        Ok(open.file.seek_shared(|| sought(&open.file, Place::Shared, offset, whence))?)
    }

    pub fn file_get_position(&self, fh: Arg<FileHandle>, offset: Out<usize>) -> Result<()> {
        offset.set(self.files.borrow(&fh)?.file.element_at(Place::Own)? as usize)
    }

    pub fn file_get_position_shared(&self, fh: Arg<FileHandle>, offset: Out<usize>) -> Result<()> {
        offset.set(self.files.borrow(&fh)?.file.element_at(Place::Shared)? as usize)
    }

    pub fn file_get_byte_offset(&self, fh: Arg<FileHandle>, offset: Int, disp: Out<usize>) -> Result<()> {
        let place = Place::At(offset.natural(MPI_ERR_ARG)? as u64);
        disp.set(self.files.borrow(&fh)?.file.offset_at(place)? as usize)
    }
}
