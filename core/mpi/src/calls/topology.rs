//! Cartesian topologies. Ranks are never reordered.

use crate::argument::{Arg, In, InOut, Int, Out, Peer, Unused};
use crate::comm::{Blueprint, Comm};
use crate::constants;
use crate::constants::ErrorClass::{MPI_ERR_ARG, MPI_ERR_DIMS, MPI_ERR_TOPOLOGY};
use crate::constants::Topology::{MPI_CART, MPI_DIST_GRAPH, MPI_GRAPH};
use crate::error::Result;
use crate::grid::{Axis, Grid, balanced};
use crate::handle::CommHandle;
use crate::library::Library;
use crate::topology::{Shape, Topology};

fn new_grid(comm: &Comm, ndims: Int, dims: In<isize>, periods: In<bool>) -> Result<Grid> {
    comm.check_intra()?;
    let lens = dims.each(ndims.natural(MPI_ERR_DIMS)?, |len| len.natural(MPI_ERR_DIMS))?;
    let axes = lens.iter().zip(periods.values(lens.len())?).map(|(&len, periodic)| Axis { len, periodic });
    let (grid, size) = (Grid { axes: axes.collect() }, comm.group.size());
    match grid.size() {
        0 => Err(dims.error(MPI_ERR_DIMS, "holds a zero")),
        needed if needed > size => Err(dims.error(MPI_ERR_ARG, format_args!("needs {needed} ranks of {size}"))),
        _ => Ok(grid),
    }
}

fn on_grid(parent: &Comm, group: nemra::Group<'static>, grid: Grid) -> Blueprint {
    Blueprint { topology: Some(Topology::grid(grid, group.rank())), ..parent.heir(group) }
}

impl Library {
    pub fn dims_create(&self, nnodes: Int, ndims: Int, dims: InOut<isize>) -> Result<()> {
        let total = nnodes.natural(MPI_ERR_DIMS)?;
        let lens = dims.input().each(ndims.natural(MPI_ERR_DIMS)?, |len| len.natural(MPI_ERR_DIMS))?;
        let fixed = lens.iter().fold(1usize, |product, &len| product.saturating_mul(len.max(1)));
        let free: Vec<_> = (0..lens.len()).filter(|&axis| lens[axis] == 0).collect();
        let factors = (total > 0 && total.is_multiple_of(fixed)).then(|| balanced(total / fixed, free.len()));
        let impossible = || dims.input().error(MPI_ERR_DIMS, format_args!("cannot make {total} ranks"));
        let factors = factors.flatten().ok_or_else(impossible)?.into_iter().chain(std::iter::repeat(1));
        free.into_iter().zip(factors).try_for_each(|(axis, factor)| dims.output().set_at(axis, factor as isize))
    }

    pub fn cart_create(
        &self,
        comm: Arg<CommHandle>,
        ndims: Int,
        dims: In<isize>,
        periods: In<bool>,
        _reorder: Unused,
        newcomm: Out<CommHandle>,
    ) -> Result<()> {
        let make = |comm: &Comm, grid: Grid| {
            let group = comm.group.split((comm.group.rank() < grid.size()).then_some(0), 0)?;
            self.add_comm(group.map(|group| on_grid(comm, group, grid)))
        };
        self.construct_comm(comm, newcomm, |comm| new_grid(comm, ndims, dims, periods), make)
    }

    pub fn cart_map(
        &self,
        comm: Arg<CommHandle>,
        ndims: Int,
        dims: In<isize>,
        periods: In<bool>,
        newrank: Out<Option<usize>>,
    ) -> Result<()> {
        let comm = self.comm(&comm)?;
        let size = new_grid(comm, ndims, dims, periods)?.size();
        newrank.set(Some(comm.group.rank()).filter(|&rank| rank < size))
    }

    pub fn cart_sub(&self, comm: Arg<CommHandle>, remain_dims: In<bool>, newcomm: Out<CommHandle>) -> Result<()> {
        let slice = |_: &Comm| {
            let ((comm, grid), mut kept, mut colour) = (self.grid(&comm)?, Vec::new(), 0);
            let axes = grid.axes.iter().zip(grid.coordinates(comm.group.rank()));
            for ((axis, at), remains) in axes.zip(remain_dims.values(grid.axes.len())?) {
                if remains { kept.push(*axis) } else { colour = colour * axis.len + at }
            }
            Ok((colour as u32, Grid { axes: kept }))
        };
        self.construct_comm(comm, newcomm, slice, |comm, (colour, grid)| {
            self.add_comm(comm.group.split(Some(colour), 0)?.map(|group| on_grid(comm, group, grid)))
        })
    }

    pub fn topo_test(&self, comm: Arg<CommHandle>, status: Out<Option<constants::Topology>>) -> Result<()> {
        status.set(self.comm(&comm)?.topology.as_ref().map(|topology| match topology.shape {
            Shape::Grid(_) => MPI_CART,
            Shape::Graph(_) => MPI_GRAPH,
            Shape::Distributed(_) => MPI_DIST_GRAPH,
        }))
    }

    pub fn cartdim_get(&self, comm: Arg<CommHandle>, ndims: Out<usize>) -> Result<()> {
        ndims.set(self.grid(&comm)?.1.axes.len())
    }

    pub fn cart_get(
        &self,
        comm: Arg<CommHandle>,
        maxdims: Int,
        dims: Out<usize>,
        periods: Out<bool>,
        coords: Out<usize>,
    ) -> Result<()> {
        let ((comm, grid), room) = (self.grid(&comm)?, maxdims.natural(MPI_ERR_ARG)?);
        dims.fill(grid.axes.iter().take(room).map(|axis| axis.len))?;
        periods.fill(grid.axes.iter().take(room).map(|axis| axis.periodic))?;
        coords.fill(grid.coordinates(comm.group.rank()).into_iter().take(room))
    }

    pub fn cart_coords(&self, comm: Arg<CommHandle>, rank: Int, maxdims: Int, coords: Out<usize>) -> Result<()> {
        let ((comm, grid), room) = (self.grid(&comm)?, maxdims.natural(MPI_ERR_ARG)?);
        coords.fill(grid.coordinates(comm.member(rank)?).into_iter().take(room))
    }

    pub fn cart_rank(&self, comm: Arg<CommHandle>, coords: In<isize>, rank: Out<usize>) -> Result<()> {
        let (_, grid) = self.grid(&comm)?;
        let found = grid.rank(coords.values(grid.axes.len())?);
        rank.set(found.ok_or_else(|| coords.error(MPI_ERR_ARG, "lies outside a dimension that is not periodic"))?)
    }

    pub fn cart_shift(
        &self,
        comm: Arg<CommHandle>,
        direction: Int,
        disp: Int,
        rank_source: Out<Peer>,
        rank_dest: Out<Peer>,
    ) -> Result<()> {
        let (comm, grid) = self.grid(&comm)?;
        let along = direction.below(grid.axes.len(), MPI_ERR_ARG)?;
        let shifted =
            |by| grid.shifted(comm.group.rank(), along, by).map_or(Peer::Nobody, |it| Peer::Rank(it as isize));
        rank_source.set(shifted(-disp.value())).and(rank_dest.set(shifted(disp.value())))
    }

    fn grid<'call>(&self, comm: &'call Arg<CommHandle>) -> Result<(&'call Comm, &'call Grid)> {
        let found = self.comm(comm)?;
        match found.topology.as_deref() {
            Some(Topology { shape: Shape::Grid(grid), .. }) => Ok((found, grid)),
            _ => Err(comm.error(MPI_ERR_TOPOLOGY, "has no Cartesian topology")),
        }
    }
}
