//! The datatypes for parts of arrays of several dimensions.

use std::rc::Rc;

use super::construct::{numbers, recipe};
use crate::argument::{Arg, Choice, Darg, In, Int, Out};
use crate::constants::Combiner::{MPI_COMBINER_DARRAY, MPI_COMBINER_SUBARRAY};
use crate::constants::Distribution::{self, *};
use crate::constants::ErrorClass::{MPI_ERR_ARG, MPI_ERR_RANK};
use crate::constants::Order;
use crate::datatype::{Datatype, Integer, Part, scaled};
use crate::error::Result;
use crate::handle::TypeHandle;
use crate::library::Library;

const ORDERS: &str = "MPI_ORDER_C or MPI_ORDER_FORTRAN";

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

fn nest(mut dimensions: Vec<Selection>, order: Order, element: &Rc<Datatype>) -> Result<Datatype> {
    if order == Order::MPI_ORDER_C {
        dimensions.reverse();
    }
    let innermost = dimensions[0].row(element.clone())?;
    dimensions[1..].iter().try_fold(innermost, |inner, dimension| dimension.row(Rc::new(inner)))
}

/// The share of the process at `position` among `processes`.
fn distributed(
    size: usize,
    how: Arg<Distribution>,
    darg: Arg<Darg>,
    position: usize,
    processes: usize,
) -> Result<Selection> {
    let len = match (how.value(), darg.value()) {
        (MPI_DISTRIBUTE_NONE, _) if processes == 1 => size,
        (MPI_DISTRIBUTE_NONE, _) => {
            return Err(how.error(MPI_ERR_ARG, format_args!("does not distribute over {processes} processes")));
        }
        (MPI_DISTRIBUTE_BLOCK, Darg::Default) => size.div_ceil(processes),
        (MPI_DISTRIBUTE_CYCLIC, Darg::Default) => 1,
        (how, Darg::Given(len)) => {
            let given = darg.holding(len);
            if how == MPI_DISTRIBUTE_BLOCK && given.positive(MPI_ERR_ARG)?.saturating_mul(processes) < size {
                return Err(given.is_not(MPI_ERR_ARG, "enough for the blocks to cover their dimension"));
            }
            given.positive(MPI_ERR_ARG)?
        }
    };
    let period = scaled(processes as isize, len as isize)? as usize;
    Ok(Selection { size, start: position * len, len, period })
}

impl Library {
    pub fn type_create_subarray(
        &self,
        ndims: Int,
        sizes: In<isize>,
        subsizes: In<isize>,
        starts: In<isize>,
        order: Arg<Choice<Order>>,
        oldtype: Arg<TypeHandle>,
        newtype: Out<TypeHandle>,
        is_large: bool,
    ) -> Result<()> {
        let (n, old) = (ndims.positive(MPI_ERR_ARG)?, self.types.get(oldtype)?);
        let dimensions = (0..n).map(|axis| {
            let size = sizes.get_at(axis)?.positive(MPI_ERR_ARG)?;
            let len = subsizes.get_at(axis)?.below(size + 1, MPI_ERR_ARG)?;
            let start = starts.get_at(axis)?.below(size - len + 1, MPI_ERR_ARG)?;
            Ok(Selection { size, start, len, period: size })
        });
        let (dimensions, order) = (dimensions.collect::<Result<_>>()?, order.chosen(MPI_ERR_ARG, ORDERS)?);
        let layout = nest(dimensions, order, &old)?;
        let integers = [&[ndims.value()][..], &sizes.values(n)?, &subsizes.values(n)?, &starts.values(n)?];
        let mut recipe = recipe(MPI_COMBINER_SUBARRAY, &integers, &[], old);
        recipe.integers.push(Integer::Order(order));
        self.publish(layout, recipe, newtype, is_large)
    }

    pub fn type_create_darray(
        &self,
        size: Int,
        rank: Int,
        ndims: Int,
        gsizes: In<isize>,
        distribs: In<Choice<Distribution>>,
        dargs: In<Darg>,
        psizes: In<isize>,
        order: Arg<Choice<Order>>,
        oldtype: Arg<TypeHandle>,
        newtype: Out<TypeHandle>,
        is_large: bool,
    ) -> Result<()> {
        let (n, old, mut below) = (ndims.positive(MPI_ERR_ARG)?, self.types.get(oldtype)?, size.positive(MPI_ERR_ARG)?);
        let (me, grid) = (rank.below(below, MPI_ERR_RANK)?, psizes.each(n, |len| len.positive(MPI_ERR_ARG))?);
        if grid.iter().copied().try_fold(1, usize::checked_mul) != Some(below) {
            return Err(psizes.error(MPI_ERR_ARG, "does not multiply to `size`"));
        }
        let hows = distribs.each(n, |how| Ok(how.holding(how.chosen(MPI_ERR_ARG, "a distribution")?)))?;
        let dimensions = (0..n).map(|axis| {
            below /= grid[axis];
            let size = gsizes.get_at(axis)?.positive(MPI_ERR_ARG)?;
            distributed(size, hows[axis], dargs.get_at(axis)?, me / below % grid[axis], grid[axis])
        });
        let (dimensions, order) = (dimensions.collect::<Result<_>>()?, order.chosen(MPI_ERR_ARG, ORDERS)?);
        let layout = nest(dimensions, order, &old)?;
        let mut recipe =
            recipe(MPI_COMBINER_DARRAY, &[&[size, rank, ndims].map(Int::value), &gsizes.values(n)?], &[], old);
        recipe.integers.extend(hows.iter().map(|how| Integer::Distribution(how.value())));
        recipe.integers.extend(dargs.values(n)?.into_iter().map(Integer::Darg));
        recipe.integers.extend(numbers(&[&psizes.values(n)?]));
        recipe.integers.push(Integer::Order(order));
        self.publish(layout, recipe, newtype, is_large)
    }
}
