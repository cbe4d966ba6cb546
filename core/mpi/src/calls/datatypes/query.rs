//! Questions about datatypes.

use crate::argument::{Arg, Buffer, Choice, Int, Out};
use crate::constants::ErrorClass::{MPI_ERR_ARG, MPI_ERR_TYPE};
use crate::constants::PredefinedType::*;
use crate::constants::{Combiner, TypeClass};
use crate::datatype::{Integer, Recipe};
use crate::error::Result;
use crate::handle::{Handle, TypeHandle};
use crate::library::Library;

impl Library {
    pub fn type_size(&self, datatype: Arg<TypeHandle>, size: Out<usize>) -> Result<()> {
        size.set(self.types.get(datatype)?.size)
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

    pub fn type_get_envelope(
        &self,
        datatype: Arg<TypeHandle>,
        num_integers: Out<usize>,
        num_addresses: Out<usize>,
        num_datatypes: Out<usize>,
        combiner: Out<Combiner>,
    ) -> Result<()> {
        let recipe = &self.types.get(datatype)?.recipe;
        num_integers.set(recipe.integers.len())?;
        num_addresses.set(recipe.addresses.len())?;
        num_datatypes.set(recipe.datatypes.len())?;
        combiner.set(recipe.combiner)
    }

    pub fn type_get_contents(
        &self,
        datatype: Arg<TypeHandle>,
        max_integers: Int,
        max_addresses: Int,
        max_datatypes: Int,
        integers: Out<Integer>,
        addresses: Out<isize>,
        datatypes: Out<TypeHandle>,
    ) -> Result<()> {
        let Recipe { combiner, integers: numbers, addresses: offsets, datatypes: olds } =
            &self.types.get(datatype)?.recipe;
        if *combiner == Combiner::MPI_COMBINER_NAMED {
            return Err(datatype.error(MPI_ERR_TYPE, "is predefined, and has no contents"));
        }
        for (room, len) in [(max_integers, numbers.len()), (max_addresses, offsets.len()), (max_datatypes, olds.len())]
        {
            if room.natural(MPI_ERR_ARG)? < len {
                return Err(room.is_not(MPI_ERR_ARG, &format!("{len} or more")));
            }
        }
        integers.fill(numbers.iter().copied())?;
        addresses.fill(offsets.iter().copied())?;
        datatypes.fill(
            olds.iter().map(|old| old.name.map_or_else(|| self.types.derived.insert(old.clone()), Handle::Predefined)),
        )
    }

    pub fn type_match_size(
        &self,
        typeclass: Arg<Choice<TypeClass>>,
        size: Int,
        datatype: Out<TypeHandle>,
    ) -> Result<()> {
        let candidates: &[_] = match typeclass.chosen(MPI_ERR_ARG, "a class of types")? {
            TypeClass::MPI_TYPECLASS_INTEGER => &[MPI_INTEGER1, MPI_INTEGER2, MPI_INTEGER4, MPI_INTEGER8],
            TypeClass::MPI_TYPECLASS_REAL => &[MPI_REAL4, MPI_REAL8, MPI_LONG_DOUBLE],
            TypeClass::MPI_TYPECLASS_COMPLEX => &[MPI_COMPLEX8, MPI_COMPLEX16, MPI_C_LONG_DOUBLE_COMPLEX],
        };
        let found = candidates.iter().find(|candidate| candidate.plain_size() == Some(size.value() as usize));
        let found = found.ok_or_else(|| size.is_not(MPI_ERR_ARG, "the size of a type of that class"))?;
        datatype.set(Handle::Predefined(*found))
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
