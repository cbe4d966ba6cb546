//! What can be asked of a status, and set in one.

use crate::argument::{Arg, Int, Out, Peer, Tag};
use crate::error::{Code, Result};
use crate::handle::TypeHandle;
use crate::library::Library;
use crate::status::Statuses;

impl Library {
    #[inline]
    pub fn get_count(&self, status: Statuses, datatype: Arg<TypeHandle>, count: Out<Option<usize>>) -> Result<()> {
        let (bytes, size) = (status.get(|it| it.bytes)?, self.types.get(datatype)?.size);
        count.set(bytes.is_multiple_of(size).then(|| bytes / size.max(1)))
    }

    pub fn get_elements(&self, status: Statuses, datatype: Arg<TypeHandle>, count: Out<Option<usize>>) -> Result<()> {
        count.set(self.types.get(datatype)?.elements_in(status.get(|it| it.bytes)?))
    }

    pub fn test_cancelled(&self, status: Statuses, flag: Out<bool>) -> Result<()> {
        flag.set(status.get(|it| it.is_cancelled)?)
    }

    pub fn status_set_elements(&self, status: Statuses, datatype: Arg<TypeHandle>, count: Int) -> Result<()> {
        status.set(|it| it.set_bytes, self.types.get(datatype)?.bytes_in(count.count()?))
    }

    pub fn status_set_cancelled(&self, status: Statuses, flag: Arg<bool>) -> Result<()> {
        status.set(|it| it.set_cancelled, flag.value())
    }

    pub fn status_get_source(&self, status: Statuses, source: Out<Peer>) -> Result<()> {
        source.set(status.get(|it| it.source)?)
    }

    pub fn status_get_tag(&self, status: Statuses, tag: Out<Tag>) -> Result<()> {
        tag.set(status.get(|it| it.tag)?)
    }

    pub fn status_get_error(&self, status: Statuses, err: Out<Code>) -> Result<()> {
        err.set(status.get(|it| it.error)?)
    }

    pub fn status_set_source(&self, status: Statuses, source: Arg<Peer>) -> Result<()> {
        status.set(|it| it.set_source, source.value())
    }

    pub fn status_set_tag(&self, status: Statuses, tag: Arg<Tag>) -> Result<()> {
        status.set(|it| it.set_tag, tag.value())
    }

    pub fn status_set_error(&self, status: Statuses, err: Arg<Code>) -> Result<()> {
        status.set_error(err.value())
    }
}
