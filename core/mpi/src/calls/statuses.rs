//! What can be asked of a status, and set in one.

use crate::argument::{Arg, Int, Out};
use crate::error::Result;
use crate::handle::TypeHandle;
use crate::library::Library;
use crate::status::Statuses;

impl Library {
    #[inline]
    pub fn get_count(&self, status: Statuses, datatype: Arg<TypeHandle>, count: Out<Option<usize>>) -> Result<()> {
        let (bytes, size) = (status.bytes()?, self.types.get(datatype)?.size);
        count.set(bytes.is_multiple_of(size).then(|| bytes / size.max(1)))
    }

    pub fn get_elements(&self, status: Statuses, datatype: Arg<TypeHandle>, count: Out<Option<usize>>) -> Result<()> {
        count.set(self.types.get(datatype)?.elements_in(status.bytes()?))
    }

    pub fn test_cancelled(&self, status: Statuses, flag: Out<bool>) -> Result<()> {
        flag.set(status.is_cancelled()?)
    }

    pub fn status_set_elements(&self, status: Statuses, datatype: Arg<TypeHandle>, count: Int) -> Result<()> {
        status.set_bytes(self.types.get(datatype)?.bytes_in(count.count()?))
    }

    pub fn status_set_cancelled(&self, status: Statuses, flag: Arg<bool>) -> Result<()> {
        status.set_cancelled(flag.value())
    }
}
