//! The constructors of datatypes, but for those of arrays.

use std::rc::Rc;

use super::{DERIVED, Datatype, Part, Recipe, too_large};
use crate::abi::*;
use crate::attribute;
use crate::error::Result;
use crate::export::Arg;
use crate::memory::ensure_memory;

type New = Arg<*mut MPI_Datatype>;

impl Recipe {
    pub(super) fn new(combiner: int, integers: &[&[int]], addresses: &[isize], old: Rc<Datatype>) -> Self {
        Self { combiner, integers: integers.concat(), addresses: addresses.to_vec(), datatypes: vec![old] }
    }

    pub(super) fn publish(self, layout: Datatype, newtype: New) -> Result<()> {
        newtype.set_with(|| Ok(DERIVED.insert(Datatype { recipe: self, ..layout })))
    }
}

pub(super) fn scaled(index: isize, unit: isize) -> Result<isize> {
    index.checked_mul(unit).ok_or_else(too_large)
}

pub(super) fn repeated(len: usize, element: &Rc<Datatype>) -> Result<Datatype> {
    Datatype::of(vec![Part::block(0, len, element.clone())])
}

fn strided(count: Arg<int>, len: Arg<int>, stride: isize, element: &Rc<Datatype>) -> Result<Datatype> {
    let (blocks, len) = (count.count()?, len.natural(MPI_ERR_ARG)?);
    Datatype::of(vec![Part { offset: 0, blocks, stride, len, element: element.clone() }])
}

/// The number of a new datatype's blocks, if there is memory to describe them.
fn listed(count: Arg<int>) -> Result<usize> {
    // Each is a part, and stands in the recipe and in the lists on the way there.
    ensure_memory(count.count()? * 2 * size_of::<Part>()).and(count.count())
}

fn lengths(count: Arg<int>, lens: Arg<*const int>) -> Result<Vec<usize>> {
    lens.each(count.count()?, |len| len.natural(MPI_ERR_ARG))
}

fn in_bytes(indices: &[int], element: &Datatype) -> Result<Vec<isize>> {
    indices.iter().map(|&index| scaled(index as isize, element.extent())).collect()
}

fn scattered(offsets: &[isize], lens: impl IntoIterator<Item = usize>, element: &Rc<Datatype>) -> Result<Datatype> {
    Datatype::of(offsets.iter().zip(lens).map(|(&offset, len)| Part::block(offset, len, element.clone())).collect())
}

fn hvector(count: Arg<int>, len: Arg<int>, stride: Arg<isize>, oldtype: Arg<int>, newtype: New) -> Result<()> {
    let old = oldtype.datatype()?;
    let layout = strided(count, len, stride.raw(), &old)?;
    Recipe::new(MPI_COMBINER_HVECTOR, &[&[count.raw(), len.raw()]], &[stride.raw()], old).publish(layout, newtype)
}

fn hindexed(count: Arg<int>, lens: Arg<*const int>, offsets: Arg<*const isize>, old: Arg<int>, new: New) -> Result<()> {
    let (n, old) = (listed(count)?, old.datatype()?);
    let layout = scattered(offsets.slice(n)?, lengths(count, lens)?, &old)?;
    Recipe::new(MPI_COMBINER_HINDEXED, &[&[count.raw()], lens.slice(n)?], offsets.slice(n)?, old).publish(layout, new)
}

fn structure(
    count: Arg<int>,
    lens: Arg<*const int>,
    offsets: Arg<*const isize>,
    types: Arg<*const MPI_Datatype>,
    newtype: New,
) -> Result<()> {
    let n = listed(count)?;
    let (addresses, datatypes) = (offsets.slice(n)?.to_vec(), types.each(n, Arg::datatype)?);
    let fields = addresses.iter().zip(lengths(count, lens)?).zip(&datatypes);
    let layout = Datatype::of(fields.map(|((&offset, len), field)| Part::block(offset, len, field.clone())).collect())?;
    let integers = [&[count.raw()], lens.slice(n)?].concat();
    Recipe { combiner: MPI_COMBINER_STRUCT, integers, addresses, datatypes }.publish(layout.padded(), newtype)
}

functions! {
    fn MPI_Type_contiguous(count: int, oldtype: MPI_Datatype, newtype: *mut MPI_Datatype) {
        let old = oldtype.datatype()?;
        let layout = repeated(count.count()?, &old)?;
        Recipe::new(MPI_COMBINER_CONTIGUOUS, &[&[count.raw()]], &[], old).publish(layout, newtype)
    }

    fn MPI_Type_vector(count: int, blocklength: int, stride: int, oldtype: MPI_Datatype, newtype: *mut MPI_Datatype) {
        let old = oldtype.datatype()?;
        let layout = strided(count, blocklength, scaled(stride.raw() as isize, old.extent())?, &old)?;
        let integers = [count, blocklength, stride].map(Arg::raw);
        Recipe::new(MPI_COMBINER_VECTOR, &[&integers], &[], old).publish(layout, newtype)
    }

    fn MPI_Type_create_hvector(
        count: int, blocklength: int, stride: MPI_Aint, oldtype: MPI_Datatype, newtype: *mut MPI_Datatype,
    ) {
        hvector(count, blocklength, stride, oldtype, newtype)
    }

    fn MPI_Type_hvector(
        count: int, blocklength: int, stride: MPI_Aint, oldtype: MPI_Datatype, newtype: *mut MPI_Datatype,
    ) {
        hvector(count, blocklength, stride, oldtype, newtype)
    }

    fn MPI_Type_indexed(
        count: int, blocklengths: *const int, displacements: *const int, oldtype: MPI_Datatype,
        newtype: *mut MPI_Datatype,
    ) {
        let (n, old) = (listed(count)?, oldtype.datatype()?);
        let layout = scattered(&in_bytes(displacements.slice(n)?, &old)?, lengths(count, blocklengths)?, &old)?;
        let integers = [&[count.raw()], blocklengths.slice(n)?, displacements.slice(n)?];
        Recipe::new(MPI_COMBINER_INDEXED, &integers, &[], old).publish(layout, newtype)
    }

    fn MPI_Type_create_hindexed(
        count: int, blocklengths: *const int, displacements: *const MPI_Aint, oldtype: MPI_Datatype,
        newtype: *mut MPI_Datatype,
    ) {
        hindexed(count, blocklengths, displacements, oldtype, newtype)
    }

    fn MPI_Type_hindexed(
        count: int, blocklengths: *const int, displacements: *const MPI_Aint, oldtype: MPI_Datatype,
        newtype: *mut MPI_Datatype,
    ) {
        hindexed(count, blocklengths, displacements, oldtype, newtype)
    }

    fn MPI_Type_create_indexed_block(
        count: int, blocklength: int, displacements: *const int, oldtype: MPI_Datatype, newtype: *mut MPI_Datatype,
    ) {
        let (indices, old) = (displacements.slice(listed(count)?)?, oldtype.datatype()?);
        let layout = scattered(&in_bytes(indices, &old)?, std::iter::repeat(blocklength.natural(MPI_ERR_ARG)?), &old)?;
        let integers = [&[count.raw(), blocklength.raw()], indices];
        Recipe::new(MPI_COMBINER_INDEXED_BLOCK, &integers, &[], old).publish(layout, newtype)
    }

    fn MPI_Type_create_hindexed_block(
        count: int, blocklength: int, displacements: *const MPI_Aint, oldtype: MPI_Datatype, newtype: *mut MPI_Datatype,
    ) {
        let (offsets, old) = (displacements.slice(listed(count)?)?, oldtype.datatype()?);
        let layout = scattered(offsets, std::iter::repeat(blocklength.natural(MPI_ERR_ARG)?), &old)?;
        let integers = [count.raw(), blocklength.raw()];
        Recipe::new(MPI_COMBINER_HINDEXED_BLOCK, &[&integers], offsets, old).publish(layout, newtype)
    }

    fn MPI_Type_create_struct(
        count: int, blocklengths: *const int, displacements: *const MPI_Aint, types: *const MPI_Datatype,
        newtype: *mut MPI_Datatype,
    ) {
        structure(count, blocklengths, displacements, types, newtype)
    }

    fn MPI_Type_struct(
        count: int, blocklengths: *const int, displacements: *const MPI_Aint, types: *const MPI_Datatype,
        newtype: *mut MPI_Datatype,
    ) {
        structure(count, blocklengths, displacements, types, newtype)
    }

    fn MPI_Type_create_resized(oldtype: MPI_Datatype, lb: MPI_Aint, extent: MPI_Aint, newtype: *mut MPI_Datatype) {
        let old = oldtype.datatype()?;
        let layout = repeated(1, &old)?.resized(lb.raw(), extent.raw())?;
        Recipe::new(MPI_COMBINER_RESIZED, &[], &[lb.raw(), extent.raw()], old).publish(layout, newtype)
    }

    fn MPI_Type_dup(oldtype: MPI_Datatype, newtype: *mut MPI_Datatype) {
        let old = oldtype.datatype()?;
        let layout = Datatype { committed: old.committed.clone(), ..repeated(1, &old)? };
        Recipe::new(MPI_COMBINER_DUP, &[], &[], old).publish(layout, newtype)?;
        let handle = newtype.get()?.raw();
        attribute::copy_all(oldtype.raw(), handle).inspect_err(|_| drop(DERIVED.remove(handle)))
    }

    fn MPI_Type_commit(datatype: *mut MPI_Datatype) {
        datatype.get()?.datatype().map(|datatype| datatype.committed.set(true))
    }

    fn MPI_Type_free(datatype: *mut MPI_Datatype) {
        if datatype.get()?.datatype()?.named.is_some() {
            return Err(datatype.error(MPI_ERR_TYPE, "is predefined, and cannot be freed"));
        }
        attribute::delete_all(datatype.get()?.raw())?;
        DERIVED.free(datatype, MPI_DATATYPE_NULL).map(drop)
    }
}
