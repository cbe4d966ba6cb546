//! Questions about datatypes, and packing on the program's behalf.

use std::ops::Range;

use super::data::Data;
use super::predefined::*;
use super::{DERIVED, Recipe};
use crate::abi::*;
use crate::error::Result;
use crate::export::Arg;

/// Where the `len` bytes from `position` on lie in a packed buffer.
fn span(size: Arg<int>, position: Arg<*mut int>, len: usize) -> Result<Range<usize>> {
    let (room, start) = (size.count()?, position.get()?.natural(MPI_ERR_ARG)?);
    if start + len > room {
        return Err(size.error(MPI_ERR_TRUNCATE, format_args!("is {room}, but the data ends at byte {}", start + len)));
    }
    Ok(start..start + len)
}

functions! {
    fn MPI_Type_size(datatype: MPI_Datatype, size: *mut int) {
        size.set_size(datatype.datatype()?.size)
    }

    fn MPI_Type_size_x(datatype: MPI_Datatype, size: *mut MPI_Count) {
        size.set(datatype.datatype()?.size as MPI_Count)
    }

    fn MPI_Type_get_extent(datatype: MPI_Datatype, lb: *mut MPI_Aint, extent: *mut MPI_Aint) {
        let datatype = datatype.datatype()?;
        lb.set(datatype.lb).and(extent.set(datatype.extent()))
    }

    fn MPI_Type_get_extent_x(datatype: MPI_Datatype, lb: *mut MPI_Count, extent: *mut MPI_Count) {
        let datatype = datatype.datatype()?;
        lb.set(datatype.lb as MPI_Count).and(extent.set(datatype.extent() as MPI_Count))
    }

    fn MPI_Type_get_true_extent(datatype: MPI_Datatype, true_lb: *mut MPI_Aint, true_extent: *mut MPI_Aint) {
        let datatype = datatype.datatype()?;
        true_lb.set(datatype.true_lb).and(true_extent.set(datatype.true_ub - datatype.true_lb))
    }

    fn MPI_Type_get_true_extent_x(datatype: MPI_Datatype, true_lb: *mut MPI_Count, true_extent: *mut MPI_Count) {
        let datatype = datatype.datatype()?;
        let extent = datatype.true_ub - datatype.true_lb;
        true_lb.set(datatype.true_lb as MPI_Count).and(true_extent.set(extent as MPI_Count))
    }

    fn MPI_Type_extent(datatype: MPI_Datatype, extent: *mut MPI_Aint) {
        extent.set(datatype.datatype()?.extent())
    }

    fn MPI_Type_lb(datatype: MPI_Datatype, displacement: *mut MPI_Aint) {
        displacement.set(datatype.datatype()?.lb)
    }

    fn MPI_Type_ub(datatype: MPI_Datatype, displacement: *mut MPI_Aint) {
        displacement.set(datatype.datatype()?.ub)
    }

    fn MPI_Type_get_envelope(
        datatype: MPI_Datatype, num_integers: *mut int, num_addresses: *mut int, num_datatypes: *mut int,
        combiner: *mut int,
    ) {
        let recipe = &datatype.datatype()?.recipe;
        num_integers.set_size(recipe.integers.len())?;
        num_addresses.set_size(recipe.addresses.len())?;
        num_datatypes.set_size(recipe.datatypes.len())?;
        combiner.set(recipe.combiner)
    }

    fn MPI_Type_get_contents(
        datatype: MPI_Datatype, max_integers: int, max_addresses: int, max_datatypes: int, integers: *mut int,
        addresses: *mut MPI_Aint, datatypes: *mut MPI_Datatype,
    ) {
        let Recipe { combiner, integers: numbers, addresses: offsets, datatypes: olds } = &datatype.datatype()?.recipe;
        if *combiner == MPI_COMBINER_NAMED {
            return Err(datatype.error(MPI_ERR_TYPE, "is predefined, and has no contents"));
        }
        let needs = [(max_integers, numbers.len()), (max_addresses, offsets.len()), (max_datatypes, olds.len())];
        for (room, len) in needs {
            if room.natural(MPI_ERR_ARG)? < len {
                return Err(room.is_not(MPI_ERR_ARG, &format!("{len} or more")));
            }
        }
        integers.fill(numbers.iter().copied())?;
        addresses.fill(offsets.iter().copied())?;
        datatypes.fill(olds.iter().map(|old| old.named.unwrap_or_else(|| DERIVED.insert(old.clone()))))
    }

    fn MPI_Type_match_size(typeclass: int, size: int, datatype: *mut MPI_Datatype) {
        let candidates: &[_] = match typeclass.raw() {
            MPI_TYPECLASS_INTEGER => &[MPI_INTEGER1, MPI_INTEGER2, MPI_INTEGER4, MPI_INTEGER8],
            MPI_TYPECLASS_REAL => &[MPI_REAL4, MPI_REAL8, MPI_LONG_DOUBLE],
            MPI_TYPECLASS_COMPLEX => &[MPI_COMPLEX8, MPI_COMPLEX16, MPI_C_LONG_DOUBLE_COMPLEX],
            _ => return Err(typeclass.is_not(MPI_ERR_ARG, "a class of types")),
        };
        let found = candidates.iter().find(|&&candidate| plain_size(candidate) == Some(size.raw() as usize));
        datatype.set(*found.ok_or_else(|| size.is_not(MPI_ERR_ARG, "the size of a type of that class"))?)
    }

    fn MPI_Get_address(location: *const void, address: *mut MPI_Aint) {
        address.set(location.raw() as MPI_Aint)
    }

    fn MPI_Address(location: *const void, address: *mut MPI_Aint) {
        address.set(location.raw() as MPI_Aint)
    }

    fn MPI_Pack_size(incount: int, datatype: MPI_Datatype, comm: MPI_Comm, size: *mut int) {
        comm.comm()?;
        size.set_size(incount.count()?.saturating_mul(datatype.counted(incount.count()?).datatype()?.size))
    }

    fn MPI_Pack(
        inbuf: *const void, incount: int, datatype: MPI_Datatype, outbuf: *mut void, outsize: int, position: *mut int,
        comm: MPI_Comm,
    ) {
        comm.comm()?;
        let elements = Data::elements(inbuf.cast_mut(), incount, datatype)?;
        let Range { start, end } = span(outsize, position, elements.len())?;
        elements.pack(&mut outbuf.cast().slice(end)?[start..]);
        position.set_size(end)
    }

    fn MPI_Unpack(
        inbuf: *const void, insize: int, position: *mut int, outbuf: *mut void, outcount: int, datatype: MPI_Datatype,
        comm: MPI_Comm,
    ) {
        comm.comm()?;
        let elements = Data::elements(outbuf, outcount, datatype)?;
        let Range { start, end } = span(insize, position, elements.len())?;
        elements.unpack(&inbuf.cast().slice(end)?[start..]);
        position.set_size(end)
    }
}

#[unsafe(no_mangle)]
extern "C" fn PMPI_Aint_add(base: MPI_Aint, displacement: MPI_Aint) -> MPI_Aint {
    base.wrapping_add(displacement)
}

#[unsafe(no_mangle)]
extern "C" fn PMPI_Aint_diff(first: MPI_Aint, second: MPI_Aint) -> MPI_Aint {
    first.wrapping_sub(second)
}

#[unsafe(no_mangle)]
extern "C" fn MPI_Aint_add(base: MPI_Aint, displacement: MPI_Aint) -> MPI_Aint {
    PMPI_Aint_add(base, displacement)
}

#[unsafe(no_mangle)]
extern "C" fn MPI_Aint_diff(first: MPI_Aint, second: MPI_Aint) -> MPI_Aint {
    PMPI_Aint_diff(first, second)
}
