//! Graph topologies, whole and distributed. Ranks are never reordered.

use nemra::Group;
use nemra::raw::Neighbours;

use crate::argument::{Arg, In, Int, Out, Unused, Weights};
use crate::comm::{Blueprint, Comm};
use crate::constants::ErrorClass::{MPI_ERR_ARG, MPI_ERR_RANK, MPI_ERR_TOPOLOGY};
use crate::error::Result;
use crate::handle::{CommHandle, InfoHandle};
use crate::library::Library;
use crate::topology::{Graph, Shape, Topology};

fn new_graph(comm: &Comm, nnodes: Int, index: In<isize>, edges: In<isize>) -> Result<Graph> {
    comm.check_intra()?;
    let ends = index.each(nnodes.below(comm.group.size() + 1, MPI_ERR_ARG)?, |end| end.natural(MPI_ERR_ARG))?;
    if !ends.is_sorted() {
        return Err(index.error(MPI_ERR_ARG, "must not decrease"));
    }
    let edges = edges.each(ends.last().copied().unwrap_or(0), |edge| edge.below(ends.len(), MPI_ERR_RANK))?;
    Ok(Graph { ends, edges })
}

fn members(comm: &Comm, count: Int, ranks: In<isize>) -> Result<Vec<usize>> {
    ranks.each(count.natural(MPI_ERR_ARG)?, |rank| comm.member(rank))
}

fn weighed(weights: Weights<In<isize>>, count: usize) -> Result<Option<Vec<usize>>> {
    weights.0.map(|weights| weights.each(count, |weight| weight.natural(MPI_ERR_ARG))).transpose()
}

/// Tells both ends of each edge, which is a source, a destination and a weight. Returns this member's incoming and
/// outgoing ones, each as the other end and the weight.
fn distribute(group: &Group<'_>, edges: &[[usize; 3]]) -> Result<[(Vec<usize>, Vec<usize>); 2]> {
    let ends = edges.iter().flat_map(|&[from, to, weight]| [[to, 0, from, weight], [from, 1, to, weight]]);
    // Each is for the member that it starts with. The order is kept, so that both ends list parallel edges alike.
    let mut notes = Vec::from_iter(ends);
    notes.sort_by_key(|note| note[0]);
    let mut sent = vec![0; group.size()];
    notes.iter().for_each(|note| sent[note[0]] += 1);
    let mut received = sent.clone();
    group.all_to_all(&mut received)?;
    let mut heard = vec![[0; 4]; received.iter().sum()];
    group.all_to_all_v((&notes[..], &mut heard[..]), &sent, &received)?;
    Ok([0, 1].map(|way| heard.iter().filter(|note| note[1] == way).map(|note| (note[2], note[3])).unzip()))
}

impl Library {
    pub fn graph_create(
        &self,
        comm_old: Arg<CommHandle>,
        nnodes: Int,
        index: In<isize>,
        edges: In<isize>,
        _reorder: Unused,
        comm_graph: Out<CommHandle>,
    ) -> Result<()> {
        let make = |comm: &Comm, graph: Graph| {
            let group = comm.group.split((comm.group.rank() < graph.ends.len()).then_some(0), 0)?;
            self.add_comm(
                group.map(|it| Blueprint { topology: Some(Topology::graph(graph, it.rank())), ..comm.heir(it) }),
            )
        };
        self.construct_comm(comm_old, comm_graph, |comm| new_graph(comm, nnodes, index, edges), make)
    }

    pub fn graph_map(
        &self,
        comm: Arg<CommHandle>,
        nnodes: Int,
        index: In<isize>,
        edges: In<isize>,
        newrank: Out<Option<usize>>,
    ) -> Result<()> {
        let comm = self.comm(&comm)?;
        let size = new_graph(comm, nnodes, index, edges)?.ends.len();
        newrank.set(Some(comm.group.rank()).filter(|&rank| rank < size))
    }

    pub fn graphdims_get(&self, comm: Arg<CommHandle>, nnodes: Out<usize>, nedges: Out<usize>) -> Result<()> {
        let graph = self.graph(&comm)?;
        nnodes.set(graph.ends.len()).and(nedges.set(graph.edges.len()))
    }

    pub fn graph_get(
        &self,
        comm: Arg<CommHandle>,
        maxindex: Int,
        maxedges: Int,
        index: Out<usize>,
        edges: Out<usize>,
    ) -> Result<()> {
        let graph = self.graph(&comm)?;
        index.fill(graph.ends.iter().copied().take(maxindex.natural(MPI_ERR_ARG)?))?;
        edges.fill(graph.edges.iter().copied().take(maxedges.natural(MPI_ERR_ARG)?))
    }

    pub fn graph_neighbors_count(&self, comm: Arg<CommHandle>, rank: Int, nneighbors: Out<usize>) -> Result<()> {
        nneighbors.set(self.graph(&comm)?.edges_of(self.comm(&comm)?.member(rank)?).len())
    }

    pub fn graph_neighbors(
        &self,
        comm: Arg<CommHandle>,
        rank: Int,
        maxneighbors: Int,
        neighbors: Out<usize>,
    ) -> Result<()> {
        let edges = self.graph(&comm)?.edges_of(self.comm(&comm)?.member(rank)?);
        neighbors.fill(edges.iter().copied().take(maxneighbors.natural(MPI_ERR_ARG)?))
    }

    pub fn dist_graph_create_adjacent(
        &self,
        comm_old: Arg<CommHandle>,
        indegree: Int,
        sources: In<isize>,
        sourceweights: Weights<In<isize>>,
        outdegree: Int,
        destinations: In<isize>,
        destweights: Weights<In<isize>>,
        info: Arg<InfoHandle>,
        _reorder: Unused,
        comm_dist_graph: Out<CommHandle>,
    ) -> Result<()> {
        let check = |comm: &Comm| {
            comm.check_intra()?;
            let (from, to) = (members(comm, indegree, sources)?, members(comm, outdegree, destinations)?);
            let weights = weighed(sourceweights, from.len())?.zip(weighed(destweights, to.len())?);
            Ok((Topology::distributed(&from, &to, weights.map(Into::into)), self.hints(info)?))
        };
        self.construct_comm(comm_old, comm_dist_graph, check, |comm, (topology, hints)| {
            let plan = Blueprint { topology: Some(topology), ..comm.heir(comm.group.duplicate()?) };
            Ok(self.with_hints(self.add_comm(Some(plan))?, &hints))
        })
    }

    pub fn dist_graph_create(
        &self,
        comm_old: Arg<CommHandle>,
        n: Int,
        sources: In<isize>,
        degrees: In<isize>,
        destinations: In<isize>,
        weights: Weights<In<isize>>,
        info: Arg<InfoHandle>,
        _reorder: Unused,
        comm_dist_graph: Out<CommHandle>,
    ) -> Result<()> {
        let check = |comm: &Comm| {
            let from = comm.check_intra().and_then(|()| members(comm, n, sources))?;
            let degrees = degrees.each(from.len(), |degree| degree.natural(MPI_ERR_ARG))?;
            let to = destinations.each(degrees.iter().sum(), |rank| comm.member(rank))?;
            let weights = weighed(weights, to.len())?.into_iter().flatten().chain(std::iter::repeat(0));
            let from = from.into_iter().zip(degrees).flat_map(|(from, degree)| std::iter::repeat_n(from, degree));
            Ok((
                Vec::from_iter(from.zip(to).zip(weights).map(|((from, to), weight)| [from, to, weight])),
                self.hints(info)?,
            ))
        };
        self.construct_comm(comm_old, comm_dist_graph, check, |comm, (edges, hints)| {
            // First, so that a member that has refused the call misses only one step.
            let group = comm.group.duplicate()?;
            let [(from, from_weights), (to, to_weights)] = distribute(&group, &edges)?;
            let topology = Topology::distributed(&from, &to, weights.0.map(|_| [from_weights, to_weights]));
            Ok(self
                .with_hints(self.add_comm(Some(Blueprint { topology: Some(topology), ..comm.heir(group) }))?, &hints))
        })
    }

    pub fn dist_graph_neighbors_count(
        &self,
        comm: Arg<CommHandle>,
        indegree: Out<usize>,
        outdegree: Out<usize>,
        weighted: Out<bool>,
    ) -> Result<()> {
        let (neighbours, weights) = self.distributed_graph(&comm)?;
        indegree.set(neighbours.sources().len())?;
        outdegree.set(neighbours.destinations().len())?;
        weighted.set(weights.is_some())
    }

    pub fn dist_graph_neighbors(
        &self,
        comm: Arg<CommHandle>,
        maxindegree: Int,
        sources: Out<usize>,
        sourceweights: Weights<Out<usize>>,
        maxoutdegree: Int,
        destinations: Out<usize>,
        destweights: Weights<Out<usize>>,
    ) -> Result<()> {
        let (neighbours, known) = self.distributed_graph(&comm)?;
        let ways = [
            (neighbours.sources(), maxindegree, sources, sourceweights),
            (neighbours.destinations(), maxoutdegree, destinations, destweights),
        ];
        for (way, (edges, room, ranks, weights)) in ways.into_iter().enumerate() {
            let room = room.natural(MPI_ERR_ARG)?;
            ranks.fill(edges.iter().flatten().copied().take(room))?;
            weights
                .0
                .zip(known)
                .map_or(Ok(()), |(weights, known)| weights.fill(known[way].iter().copied().take(room)))?;
        }
        Ok(())
    }

    fn graph<'call>(&self, comm: &'call Arg<CommHandle>) -> Result<&'call Graph> {
        match self.comm(comm)?.topology.as_deref() {
            Some(Topology { shape: Shape::Graph(graph), .. }) => Ok(graph),
            _ => Err(comm.error(MPI_ERR_TOPOLOGY, "has no graph topology")),
        }
    }

    fn distributed_graph<'call>(
        &self,
        comm: &'call Arg<CommHandle>,
    ) -> Result<(&'call Neighbours, Option<&'call [Vec<usize>; 2]>)> {
        match self.comm(comm)?.topology.as_deref() {
            Some(Topology { shape: Shape::Distributed(weights), neighbours }) => Ok((neighbours, weights.as_ref())),
            _ => Err(comm.error(MPI_ERR_TOPOLOGY, "has no distributed graph topology")),
        }
    }
}
