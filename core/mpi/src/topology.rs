//! Cartesian topologies. Ranks are never reordered.

use std::cmp::Reverse;
use std::iter::repeat;

use crate::abi::*;
use crate::comm::{Comm, construct};
use crate::error::Result;
use crate::export::Arg;

#[derive(Clone, Copy)]
struct Axis {
    len: usize,
    periodic: bool,
}

impl Axis {
    /// The place on the axis that `coordinate` means, if any.
    fn place(self, coordinate: i64) -> Option<usize> {
        let inside = self.periodic || (0..self.len as i64).contains(&coordinate);
        inside.then(|| coordinate.rem_euclid(self.len as i64) as usize)
    }
}

/// Ranks run fastest along the last axis.
#[derive(Clone)]
pub(crate) struct Grid(Vec<Axis>);

impl Grid {
    fn new(comm: &Comm, ndims: Arg<int>, dims: Arg<*const int>, periods: Arg<*const int>) -> Result<Self> {
        let lens = dims.each(ndims.natural(MPI_ERR_DIMS)?, |len| len.natural(MPI_ERR_DIMS))?;
        let axes = lens.iter().zip(periods.slice(lens.len())?).map(|(&len, &flag)| Axis { len, periodic: flag != 0 });
        let (grid, size) = (Self(axes.collect()), comm.group.size());
        match grid.size() {
            0 => Err(dims.error(MPI_ERR_DIMS, "holds a zero")),
            needed if needed > size => Err(dims.error(MPI_ERR_ARG, format_args!("needs {needed} ranks of {size}"))),
            _ => Ok(grid),
        }
    }

    fn size(&self) -> usize {
        self.0.iter().fold(1, |size, axis| size.saturating_mul(axis.len))
    }

    fn coordinates(&self, rank: usize) -> Vec<usize> {
        let mut below = self.size();
        let next = |axis: &Axis| {
            below /= axis.len;
            rank / below % axis.len
        };
        self.0.iter().map(next).collect()
    }

    fn rank(&self, coordinates: impl Iterator<Item = i64>) -> Option<int> {
        let mut places = self.0.iter().zip(coordinates);
        places.try_fold(0, |rank, (axis, at)| Some(rank * axis.len as int + axis.place(at)? as int))
    }
}

fn grid(comm: &Arg<MPI_Comm>) -> Result<(&Comm, &Grid)> {
    let found = comm.comm()?;
    Ok((found, found.grid.as_ref().ok_or_else(|| comm.error(MPI_ERR_TOPOLOGY, "has no Cartesian topology"))?))
}

/// `count` factors of `product`, greatest first. The greatest and the least are as close as they can be, and then the
/// least is as great as it can be, then the next, and so on.
fn balanced(product: usize, count: usize) -> Option<Vec<usize>> {
    let small = (1..=product.isqrt()).filter(|&factor| product.is_multiple_of(factor));
    let mut divisors: Vec<_> = small.flat_map(|factor| [factor, product / factor]).collect();
    divisors.sort_unstable();
    divisors.dedup();
    let mut search = Search { count, chosen: Vec::new(), best: None };
    search.extend(product, &divisors[1..]);
    search.best.map(|(_, factors)| factors)
}

/// Tries the ways to write a number as a product. It goes at most 31 deep, since each factor is at least 2.
struct Search {
    count: usize,
    chosen: Vec<usize>,
    /// With its factors other than 1.
    best: Option<(Imbalance, Vec<usize>)>,
}

/// The spread, how many factors are 1, and the other factors from the least up.
type Imbalance = (usize, usize, Reverse<Vec<usize>>);

impl Search {
    /// Adds factors whose product is `rest`, from the ascending `divisors`.
    fn extend(&mut self, rest: usize, divisors: &[usize]) {
        let (left, greatest) = (self.count - self.chosen.len(), self.chosen.first().copied().unwrap_or(1));
        if rest == 1 {
            let least = self.chosen.last().copied().filter(|_| left == 0).unwrap_or(1);
            let imbalance = (greatest - least, left, Reverse(self.chosen.iter().rev().copied().collect()));
            if self.best.as_ref().is_none_or(|(best, _)| imbalance < *best) {
                self.best = Some((imbalance, self.chosen.clone()));
            }
            return;
        }
        for (index, &factor) in divisors.iter().enumerate() {
            let is_too_small = self.best.as_ref().is_some_and(|((spread, ..), _)| factor + spread < greatest);
            if !is_too_small && rest.is_multiple_of(factor) && factor.saturating_pow(left as u32) >= rest {
                self.chosen.push(factor);
                self.extend(rest / factor, &divisors[..=index]);
                self.chosen.pop();
            }
        }
    }
}

functions! {
    fn MPI_Dims_create(nnodes: int, ndims: int, dims: *mut int) {
        let (total, lens) = (nnodes.natural(MPI_ERR_DIMS)?, dims.slice(ndims.natural(MPI_ERR_DIMS)?)?);
        let times =
            |product: usize, &len: &int| Ok(product.saturating_mul(dims.holding(len).natural(MPI_ERR_DIMS)?.max(1)));
        let fixed: Result<usize> = lens.iter().try_fold(1, times);
        let (fixed, free) = (fixed?, lens.iter_mut().filter(|len| **len == 0).collect::<Vec<_>>());
        let factors = (total > 0 && total.is_multiple_of(fixed)).then(|| balanced(total / fixed, free.len()));
        let impossible = || dims.error(MPI_ERR_DIMS, format_args!("cannot make {total} ranks"));
        let factors = factors.flatten().ok_or_else(impossible)?;
        free.into_iter().zip(factors.into_iter().chain(repeat(1))).for_each(|(len, factor)| *len = factor as int);
        Ok(())
    }

    fn MPI_Cart_create(
        comm: MPI_Comm, ndims: int, dims: *const int, periods: *const int, _reorder: int, newcomm: *mut MPI_Comm,
    ) {
        construct(comm, newcomm, |comm| Grid::new(comm, ndims, dims, periods), |comm, grid| {
            comm.split((comm.group.rank() < grid.size()).then_some(0), 0, Some(grid))
        })
    }

    fn MPI_Cart_map(comm: MPI_Comm, ndims: int, dims: *const int, periods: *const int, newrank: *mut int) {
        let (size, rank) = (Grid::new(comm.comm()?, ndims, dims, periods)?.size(), comm.comm()?.group.rank());
        newrank.set(if rank < size { rank as int } else { MPI_UNDEFINED })
    }

    fn MPI_Cart_sub(comm: MPI_Comm, remain_dims: *const int, newcomm: *mut MPI_Comm) {
        let slice = |_: &Comm| {
            let ((comm, grid), mut kept, mut colour) = (grid(&comm)?, Vec::new(), 0);
            let axes = grid.0.iter().zip(grid.coordinates(comm.group.rank())).zip(remain_dims.slice(grid.0.len())?);
            for ((axis, at), remains) in axes {
                if *remains != 0 { kept.push(*axis) } else { colour = colour * axis.len + at }
            }
            Ok((colour as u32, Grid(kept)))
        };
        construct(comm, newcomm, slice, |comm, (colour, grid)| comm.split(Some(colour), 0, Some(grid)))
    }

    fn MPI_Topo_test(comm: MPI_Comm, status: *mut int) {
        status.set(if comm.comm()?.grid.is_some() { MPI_CART } else { MPI_UNDEFINED })
    }

    fn MPI_Cartdim_get(comm: MPI_Comm, ndims: *mut int) {
        ndims.set_size(grid(&comm)?.1.0.len())
    }

    fn MPI_Cart_get(comm: MPI_Comm, maxdims: int, dims: *mut int, periods: *mut int, coords: *mut int) {
        let ((comm, grid), room) = (grid(&comm)?, maxdims.natural(MPI_ERR_ARG)?);
        dims.fill(grid.0.iter().take(room).map(|axis| axis.len as int))?;
        periods.fill(grid.0.iter().take(room).map(|axis| axis.periodic.into()))?;
        coords.fill(grid.coordinates(comm.group.rank()).into_iter().take(room).map(|at| at as int))
    }

    fn MPI_Cart_coords(comm: MPI_Comm, rank: int, maxdims: int, coords: *mut int) {
        let ((comm, grid), room) = (grid(&comm)?, maxdims.natural(MPI_ERR_ARG)?);
        coords.fill(grid.coordinates(comm.member(rank)?).into_iter().take(room).map(|at| at as int))
    }

    fn MPI_Cart_rank(comm: MPI_Comm, coords: *const int, rank: *mut int) {
        let (_, grid) = grid(&comm)?;
        let found = grid.rank(coords.slice(grid.0.len())?.iter().map(|&at| at.into()));
        rank.set(found.ok_or_else(|| coords.error(MPI_ERR_ARG, "lies outside a dimension that is not periodic"))?)
    }

    fn MPI_Cart_shift(comm: MPI_Comm, direction: int, disp: int, rank_source: *mut int, rank_dest: *mut int) {
        let (comm, grid) = grid(&comm)?;
        let (along, here) = (direction.below(grid.0.len(), MPI_ERR_ARG)?, grid.coordinates(comm.group.rank()));
        let shifted = |by: i64| {
            let there = here.iter().enumerate().map(|(axis, &at)| at as i64 + if axis == along { by } else { 0 });
            grid.rank(there).unwrap_or(MPI_PROC_NULL)
        };
        rank_source.set(shifted(-i64::from(disp.raw()))).and(rank_dest.set(shifted(disp.raw().into())))
    }
}
