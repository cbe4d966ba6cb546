//! The datatypes for parts of arrays of several dimensions.

use std::rc::Rc;

use super::construct::scaled;
use super::{Datatype, Part, Recipe};
use crate::abi::*;
use crate::error::Result;
use crate::export::Arg;

/// The indices that are taken along one dimension of `size`: `len` from `start` on, and again every `period`.
struct Selection {
    size: usize,
    start: usize,
    len: usize,
    period: usize,
}

impl Selection {
    /// One row of the array, of which only the selected elements hold data.
    fn row(&self, element: Rc<Datatype>) -> Result<Datatype> {
        let Self { size, start, len, period } = *self;
        let unit = element.extent();
        let bytes = |index: usize| scaled(index as isize, unit);
        let blocks = size.checked_sub(start + len).map_or(0, |room| room / period + 1);
        let last = (start + blocks * period).min(size);
        let whole = Part { offset: bytes(start)?, blocks, stride: bytes(period)?, len, element: element.clone() };
        Datatype::of(vec![whole, Part::block(bytes(last)?, size - last, element)])?.resized(0, bytes(size)?)
    }
}

fn nest(mut dimensions: Vec<Selection>, order: Arg<int>, element: &Rc<Datatype>) -> Result<Datatype> {
    match order.raw() {
        MPI_ORDER_C => dimensions.reverse(),
        MPI_ORDER_FORTRAN => {}
        _ => return Err(order.is_not(MPI_ERR_ARG, "MPI_ORDER_C or MPI_ORDER_FORTRAN")),
    }
    let innermost = dimensions[0].row(element.clone())?;
    dimensions[1..].iter().try_fold(innermost, |inner, dimension| dimension.row(Rc::new(inner)))
}

fn positive(number: Arg<int>) -> Result<usize> {
    if number.raw() > 0 { Ok(number.raw() as usize) } else { Err(number.is_not(MPI_ERR_ARG, "one or more")) }
}

/// The share of the process at `position` among `processes`.
fn distributed(size: usize, how: Arg<int>, darg: Arg<int>, position: usize, processes: usize) -> Result<Selection> {
    let len = match (how.raw(), darg.raw()) {
        (MPI_DISTRIBUTE_NONE, _) if processes == 1 => size,
        (MPI_DISTRIBUTE_BLOCK, MPI_DISTRIBUTE_DFLT_DARG) => size.div_ceil(processes),
        (MPI_DISTRIBUTE_CYCLIC, MPI_DISTRIBUTE_DFLT_DARG) => 1,
        (MPI_DISTRIBUTE_BLOCK, _) if positive(darg)? * processes < size => {
            return Err(darg.is_not(MPI_ERR_ARG, "enough for the blocks to cover their dimension"));
        }
        (MPI_DISTRIBUTE_BLOCK | MPI_DISTRIBUTE_CYCLIC, _) => positive(darg)?,
        _ => return Err(how.is_not(MPI_ERR_ARG, &format!("a distribution over {processes} processes"))),
    };
    Ok(Selection { size, start: position * len, len, period: processes * len })
}

functions! {
    fn MPI_Type_create_subarray(
        ndims: int, sizes: *const int, subsizes: *const int, starts: *const int, order: int, oldtype: MPI_Datatype,
        newtype: *mut MPI_Datatype,
    ) {
        let (n, old) = (positive(ndims)?, oldtype.datatype()?);
        let (all, lens, firsts) = (sizes.slice(n)?, subsizes.slice(n)?, starts.slice(n)?);
        let dimensions = (0..n).map(|axis| {
            let size = positive(sizes.holding(all[axis]))?;
            let len = subsizes.holding(lens[axis]).below(size + 1, MPI_ERR_ARG)?;
            let start = starts.holding(firsts[axis]).below(size - len + 1, MPI_ERR_ARG)?;
            Ok(Selection { size, start, len, period: size })
        });
        let layout = nest(dimensions.collect::<Result<_>>()?, order, &old)?;
        let integers = [&[ndims.raw()], all, lens, firsts, &[order.raw()]];
        Recipe::new(MPI_COMBINER_SUBARRAY, &integers, &[], old).publish(layout, newtype)
    }

    fn MPI_Type_create_darray(
        size: int, rank: int, ndims: int, gsizes: *const int, distribs: *const int, dargs: *const int,
        psizes: *const int, order: int, oldtype: MPI_Datatype, newtype: *mut MPI_Datatype,
    ) {
        let (n, old, mut below) = (positive(ndims)?, oldtype.datatype()?, positive(size)?);
        let (me, grid) = (rank.below(below, MPI_ERR_RANK)?, psizes.each(n, positive)?);
        if grid.iter().copied().try_fold(1, usize::checked_mul) != Some(below) {
            return Err(psizes.error(MPI_ERR_ARG, "does not multiply to `size`"));
        }
        let (all, hows, blocks) = (gsizes.slice(n)?, distribs.slice(n)?, dargs.slice(n)?);
        let dimensions = (0..n).map(|axis| {
            below /= grid[axis];
            let (how, darg) = (distribs.holding(hows[axis]), dargs.holding(blocks[axis]));
            distributed(positive(gsizes.holding(all[axis]))?, how, darg, me / below % grid[axis], grid[axis])
        });
        let layout = nest(dimensions.collect::<Result<_>>()?, order, &old)?;
        let integers = [&[size.raw(), rank.raw(), ndims.raw()], all, hows, blocks, psizes.slice(n)?, &[order.raw()]];
        Recipe::new(MPI_COMBINER_DARRAY, &integers, &[], old).publish(layout, newtype)
    }
}
