//! Opening, asking about, resizing and closing files.

use std::cell::Cell;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::rc::Rc;

use nemra_mpi_io::{File, Hints, Mode};

use crate::argument::{Arg, Choice, InOut, Int, Out, Text};
use crate::constants::ErrorClass::{MPI_ERR_AMODE, MPI_ERR_ARG, MPI_ERR_FILE_IN_USE};
use crate::constants::PredefinedType::MPI_BYTE;
use crate::error::{Error, Result};
use crate::file::{OpenFile, Representation, ViewArguments, read_hints};
use crate::handle::{CommHandle, FileHandle, GroupHandle, Handle, InfoHandle, Object};
use crate::library::Library;
use crate::threads;

/// With these, programs choose one of MPICH's drivers. All such file systems are reached through POSIX here.
const DRIVER_PREFIXES: [&str; 6] = ["ufs:", "nfs:", "lustre:", "gpfs:", "panfs:", "xfs:"];

fn path<'call>(filename: Arg<Text>) -> Result<&'call Path> {
    let name = filename.bytes()?;
    let bare = DRIVER_PREFIXES.iter().find_map(|prefix| name.strip_prefix(prefix.as_bytes()));
    Ok(Path::new(OsStr::from_bytes(bare.unwrap_or(name))))
}

/// Sends an error to the handler of `MPI_FILE_NULL`.
pub(super) fn of_no_file(error: Error) -> Error {
    error.owned_by(Object::File(Handle::Null), None)
}

impl Library {
    pub fn file_open(
        &self,
        comm: Arg<CommHandle>,
        filename: Arg<Text>,
        amode: Arg<Choice<Mode>>,
        info: Arg<InfoHandle>,
        fh: Out<FileHandle>,
    ) -> Result<()> {
        let open = || {
            let (path, mode, hints) = self.taking_part(comm, nemra::raw::Sequence::Common, || {
                fh.check().and(self.comm(&comm)?.check_intra())?;
                let hints = read_hints(&*self.hints(info)?, Hints::default());
                Ok((path(filename)?, amode.chosen(MPI_ERR_AMODE, "an access mode")?, hints))
            })?;
            let (comm, byte) = (self.comm(&comm)?, self.types.named(MPI_BYTE));
            let view = ViewArguments {
                displacement: 0,
                etype: byte.clone(),
                filetype: byte,
                representation: Representation::Native,
            };
            fh.set(self.files.insert(OpenFile {
                file: File::open(&comm.group, path, mode, hints, |work| threads::outside(work))?,
                name: String::from_utf8_lossy(filename.bytes()?).into_owned(),
                errhandler: self.file_handler.clone(),
                session: comm.session.clone(),
                view: view.into(),
                split: Cell::new(None),
            }))
        };
        open().map_err(of_no_file)
    }

    pub fn file_close(&self, fh: InOut<FileHandle>) -> Result<()> {
        let handle = fh.get().map_err(of_no_file)?;
        let handler = self.files.get(handle).map_err(of_no_file)?.errhandler.get();
        let in_use = || handle.error(MPI_ERR_FILE_IN_USE, "is in use by another call");
        let close = || Ok(Rc::into_inner(self.files.free(fh)?).ok_or_else(in_use)?.file.close()?);
        close().map_err(|error: Error| error.owned_by(Object::File(handle.value()), Some(handler)))
    }

    pub fn file_delete(&self, filename: Arg<Text>, info: Arg<InfoHandle>) -> Result<()> {
        self.hints(info).and_then(|_| Ok(nemra_mpi_io::delete(path(filename)?)?)).map_err(of_no_file)
    }

    pub fn file_set_size(&self, fh: Arg<FileHandle>, size: Int) -> Result<()> {
        let (open, size) = self.file_together(&fh, |_| size.natural(MPI_ERR_ARG))?;
        Ok(open.file.set_size(size as u64)?)
    }

    pub fn file_preallocate(&self, fh: Arg<FileHandle>, size: Int) -> Result<()> {
        let (open, size) = self.file_together(&fh, |_| size.natural(MPI_ERR_ARG))?;
        Ok(open.file.preallocate(size as u64)?)
    }

    pub fn file_get_size(&self, fh: Arg<FileHandle>, size: Out<usize>) -> Result<()> {
        size.set(self.files.borrow(&fh)?.file.size()? as usize)
    }

    pub fn file_get_group(&self, fh: Arg<FileHandle>, group: Out<GroupHandle>) -> Result<()> {
        let open = self.files.borrow(&fh)?;
        group.set_with(|| Ok(self.add_group(self.members(open.file.group())?, &open.session)))
    }

    pub fn file_get_amode(&self, fh: Arg<FileHandle>, amode: Out<Mode>) -> Result<()> {
        amode.set(self.files.borrow(&fh)?.file.mode())
    }

    pub fn file_set_info(&self, fh: Arg<FileHandle>, info: Arg<InfoHandle>) -> Result<()> {
        let (open, info) = self.file_together(&fh, |_| self.hints(info))?;
        Ok(open.file.set_hints(read_hints(&info, open.file.hints()))?)
    }

    pub fn file_get_info(&self, fh: Arg<FileHandle>, info_used: Out<InfoHandle>) -> Result<()> {
        info_used.set_with(|| Ok(self.infos.insert(self.files.borrow(&fh)?.hints())))
    }

    pub fn file_set_atomicity(&self, fh: Arg<FileHandle>, flag: Arg<bool>) -> Result<()> {
        Ok(self.files.borrow(&fh)?.file.set_atomic(flag.value())?)
    }

    pub fn file_get_atomicity(&self, fh: Arg<FileHandle>, flag: Out<bool>) -> Result<()> {
        flag.set(self.files.borrow(&fh)?.file.is_atomic())
    }

    pub fn file_sync(&self, fh: Arg<FileHandle>) -> Result<()> {
        Ok(self.files.borrow(&fh)?.file.sync()?)
    }

    /// The file of a collective call, and what `check` makes of its arguments. If that fails, the call does at all members.
    pub(super) fn file_together<'call, T>(
        &self,
        fh: &'call Arg<FileHandle>,
        check: impl FnOnce(&OpenFile) -> Result<T>,
    ) -> Result<(&'call OpenFile, T)> {
        let open = self.files.borrow(fh)?;
        let elsewhere = || Error::new(MPI_ERR_ARG, "another member has refused the call for its arguments");
        Ok((open, open.all_succeed(check(open), elsewhere)?))
    }
}
