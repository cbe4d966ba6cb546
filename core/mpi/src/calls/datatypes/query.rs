//! Questions about datatypes.

use crate::argument::{Arg, Buffer, Int, Out};
use crate::error::Result;
use crate::handle::TypeHandle;
use crate::library::Library;

impl Library {
    pub fn type_size(&self, datatype: Arg<TypeHandle>, size: Out<usize>) -> Result<()> {
        size.set(datatype.plain_size().map_or_else(|| self.types.get(datatype).map(|it| it.size), Ok)?)
    }

    pub fn type_get_extent(&self, datatype: Arg<TypeHandle>, lb: Out<isize>, extent: Out<isize>) -> Result<()> {
        let datatype = self.types.get(datatype)?;
        lb.set(datatype.lb).and(extent.set(datatype.extent()))
    }

    pub fn type_get_true_extent(
        &self,
        datatype: Arg<TypeHandle>,
        true_lb: Out<isize>,
        true_extent: Out<isize>,
    ) -> Result<()> {
        let datatype = self.types.get(datatype)?;
        true_lb.set(datatype.true_lb).and(true_extent.set(datatype.true_ub - datatype.true_lb))
    }

    pub fn type_extent(&self, datatype: Arg<TypeHandle>, extent: Out<isize>) -> Result<()> {
        extent.set(self.types.get(datatype)?.extent())
    }

    pub fn type_lb(&self, datatype: Arg<TypeHandle>, displacement: Out<isize>) -> Result<()> {
        displacement.set(self.types.get(datatype)?.lb)
    }

    pub fn type_ub(&self, datatype: Arg<TypeHandle>, displacement: Out<isize>) -> Result<()> {
        displacement.set(self.types.get(datatype)?.ub)
    }

    pub fn get_address(&self, location: Arg<Buffer>, address: Out<isize>) -> Result<()> {
        address.set(location.start() as isize)
    }

    pub fn aint_add(&self, base: Int, disp: Int) -> isize {
        base.value().wrapping_add(disp.value())
    }

    pub fn aint_diff(&self, addr1: Int, addr2: Int) -> isize {
        addr1.value().wrapping_sub(addr2.value())
    }
}
