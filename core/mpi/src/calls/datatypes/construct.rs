//! The constructors of datatypes, but for those of arrays.

use std::iter::repeat;
use std::rc::Rc;

use crate::argument::{Arg, In, InOut, Int, Out};
use crate::constants::Combiner::{self, *};
use crate::constants::ErrorClass::{MPI_ERR_ARG, MPI_ERR_TYPE};
use crate::datatype::{Datatype, Integer, Part, Recipe, scaled};
use crate::error::Result;
use crate::handle::{Object, TypeHandle};
use crate::library::Library;
use crate::memory::ensure_memory;

/// The recipe of a datatype that is made from one other.
pub(super) fn recipe(combiner: Combiner, integers: &[&[isize]], addresses: &[isize], old: Rc<Datatype>) -> Recipe {
    Recipe {
        combiner,
        integers: numbers(integers),
        addresses: addresses.to_vec(),
        datatypes: vec![old],
        is_large: false,
    }
}

pub(super) fn numbers(lists: &[&[isize]]) -> Vec<Integer> {
    lists.iter().copied().flatten().copied().map(Integer::Number).collect()
}

pub(super) fn repeated(len: usize, element: &Rc<Datatype>) -> Result<Datatype> {
    Datatype::of(vec![Part::block(0, len, element.clone())])
}

fn strided(count: Int, len: Int, stride: isize, element: &Rc<Datatype>) -> Result<Datatype> {
    let (blocks, len) = (count.count()?, len.natural(MPI_ERR_ARG)?);
    Datatype::of(vec![Part { offset: 0, blocks, stride, len, element: element.clone() }])
}

/// The number of a new datatype's blocks, if there is memory to describe them.
fn listed(count: Int) -> Result<usize> {
    // Each is a part, and stands in the recipe and in the lists on the way there.
    ensure_memory(count.count()?.saturating_mul(3 * size_of::<Part>())).and(count.count())
}

fn lengths(count: usize, lens: In<isize>) -> Result<Vec<isize>> {
    lens.each(count, |len| len.natural(MPI_ERR_ARG).map(|_| len.value()))
}

fn in_bytes(indices: &[isize], element: &Datatype) -> Result<Vec<isize>> {
    indices.iter().map(|&index| scaled(index, element.extent())).collect()
}

/// No length is negative.
fn scattered<'a>(
    offsets: &[isize],
    lens: impl IntoIterator<Item = &'a isize>,
    elements: impl IntoIterator<Item = &'a Rc<Datatype>>,
) -> Result<Datatype> {
    let blocks = offsets.iter().zip(lens).zip(elements);
    Datatype::of(blocks.map(|((&offset, &len), element)| Part::block(offset, len as usize, element.clone())).collect())
}

impl Library {
    pub(super) fn publish(
        &self,
        layout: Datatype,
        mut recipe: Recipe,
        newtype: Out<TypeHandle>,
        is_large: bool,
    ) -> Result<()> {
        recipe.is_large = is_large;
        newtype.set_with(|| Ok(self.types.derived.insert(layout.made_by(recipe))))
    }

    pub fn type_contiguous(
        &self,
        count: Int,
        oldtype: Arg<TypeHandle>,
        newtype: Out<TypeHandle>,
        is_large: bool,
    ) -> Result<()> {
        let old = self.types.get(oldtype)?;
        self.publish(
            repeated(count.count()?, &old)?,
            recipe(MPI_COMBINER_CONTIGUOUS, &[&[count.value()]], &[], old),
            newtype,
            is_large,
        )
    }

    pub fn type_vector(
        &self,
        count: Int,
        blocklength: Int,
        stride: Int,
        oldtype: Arg<TypeHandle>,
        newtype: Out<TypeHandle>,
        is_large: bool,
    ) -> Result<()> {
        let old = self.types.get(oldtype)?;
        let layout = strided(count, blocklength, scaled(stride.value(), old.extent())?, &old)?;
        let integers = [count, blocklength, stride].map(Int::value);
        self.publish(layout, recipe(MPI_COMBINER_VECTOR, &[&integers], &[], old), newtype, is_large)
    }

    pub fn type_create_hvector(
        &self,
        count: Int,
        blocklength: Int,
        stride: Int,
        oldtype: Arg<TypeHandle>,
        newtype: Out<TypeHandle>,
        is_large: bool,
    ) -> Result<()> {
        let old = self.types.get(oldtype)?;
        let layout = strided(count, blocklength, stride.value(), &old)?;
        let integers = [count, blocklength].map(Int::value);
        self.publish(layout, recipe(MPI_COMBINER_HVECTOR, &[&integers], &[stride.value()], old), newtype, is_large)
    }

    pub fn type_indexed(
        &self,
        count: Int,
        blocklengths: In<isize>,
        displacements: In<isize>,
        oldtype: Arg<TypeHandle>,
        newtype: Out<TypeHandle>,
        is_large: bool,
    ) -> Result<()> {
        let (n, old) = (listed(count)?, self.types.get(oldtype)?);
        let (indices, lens) = (displacements.values(n)?, lengths(n, blocklengths)?);
        let layout = scattered(&in_bytes(&indices, &old)?, &lens, repeat(&old))?;
        self.publish(
            layout,
            recipe(MPI_COMBINER_INDEXED, &[&[count.value()], &lens, &indices], &[], old),
            newtype,
            is_large,
        )
    }

    pub fn type_create_hindexed(
        &self,
        count: Int,
        blocklengths: In<isize>,
        displacements: In<isize>,
        oldtype: Arg<TypeHandle>,
        newtype: Out<TypeHandle>,
        is_large: bool,
    ) -> Result<()> {
        let (n, old) = (listed(count)?, self.types.get(oldtype)?);
        let (offsets, lens) = (displacements.values(n)?, lengths(n, blocklengths)?);
        let layout = scattered(&offsets, &lens, repeat(&old))?;
        self.publish(
            layout,
            recipe(MPI_COMBINER_HINDEXED, &[&[count.value()], &lens], &offsets, old),
            newtype,
            is_large,
        )
    }

    pub fn type_create_indexed_block(
        &self,
        count: Int,
        blocklength: Int,
        displacements: In<isize>,
        oldtype: Arg<TypeHandle>,
        newtype: Out<TypeHandle>,
        is_large: bool,
    ) -> Result<()> {
        let (indices, old) = (displacements.values(listed(count)?)?, self.types.get(oldtype)?);
        let len = blocklength.natural(MPI_ERR_ARG)? as isize;
        let layout = scattered(&in_bytes(&indices, &old)?, repeat(&len), repeat(&old))?;
        self.publish(
            layout,
            recipe(MPI_COMBINER_INDEXED_BLOCK, &[&[count.value(), len], &indices], &[], old),
            newtype,
            is_large,
        )
    }

    pub fn type_create_hindexed_block(
        &self,
        count: Int,
        blocklength: Int,
        displacements: In<isize>,
        oldtype: Arg<TypeHandle>,
        newtype: Out<TypeHandle>,
        is_large: bool,
    ) -> Result<()> {
        let (offsets, old) = (displacements.values(listed(count)?)?, self.types.get(oldtype)?);
        let len = blocklength.natural(MPI_ERR_ARG)? as isize;
        let layout = scattered(&offsets, repeat(&len), repeat(&old))?;
        self.publish(
            layout,
            recipe(MPI_COMBINER_HINDEXED_BLOCK, &[&[count.value(), len]], &offsets, old),
            newtype,
            is_large,
        )
    }

    pub fn type_create_struct(
        &self,
        count: Int,
        blocklengths: In<isize>,
        displacements: In<isize>,
        types: In<TypeHandle>,
        newtype: Out<TypeHandle>,
        is_large: bool,
    ) -> Result<()> {
        let n = listed(count)?;
        let (addresses, datatypes) = (displacements.values(n)?, types.each(n, |field| self.types.get(field))?);
        let lens = lengths(n, blocklengths)?;
        let (layout, integers) = (scattered(&addresses, &lens, &datatypes)?, numbers(&[&[count.value()], &lens]));
        self.publish(
            layout.padded(),
            Recipe { combiner: MPI_COMBINER_STRUCT, integers, addresses, datatypes, is_large },
            newtype,
            is_large,
        )
    }

    pub fn type_create_resized(
        &self,
        oldtype: Arg<TypeHandle>,
        lb: Int,
        extent: Int,
        newtype: Out<TypeHandle>,
        is_large: bool,
    ) -> Result<()> {
        let old = self.types.get(oldtype)?;
        let layout = repeated(1, &old)?.resized(lb.value(), extent.value())?;
        self.publish(layout, recipe(MPI_COMBINER_RESIZED, &[], &[lb.value(), extent.value()], old), newtype, is_large)
    }

    pub fn type_dup(&self, oldtype: Arg<TypeHandle>, newtype: Out<TypeHandle>) -> Result<()> {
        let old = self.types.get(oldtype)?;
        let layout = repeated(1, &old)?;
        layout.committed.set(old.committed.get());
        newtype.set_with(|| {
            let handle = self.types.derived.insert(layout.made_by(recipe(MPI_COMBINER_DUP, &[], &[], old)));
            let copied = self.attributes.copy_all(Object::Datatype(oldtype.value()), Object::Datatype(handle));
            copied.map(|()| handle).inspect_err(|_| drop(self.types.derived.remove(handle)))
        })
    }

    pub fn type_commit(&self, datatype: In<TypeHandle>) -> Result<()> {
        self.types.get(datatype.get_at(0)?).map(|datatype| datatype.committed.set(true))
    }

    pub fn type_free(&self, datatype: InOut<TypeHandle>) -> Result<()> {
        let handle = datatype.get()?;
        if self.types.get(handle)?.is_predefined() {
            return Err(handle.error(MPI_ERR_TYPE, "is predefined, and cannot be freed"));
        }
        self.attributes.delete_all(Object::Datatype(handle.value()))?;
        self.types.derived.free(datatype).map(drop)
    }
}
