//! A communicator's topology, and the neighbours that it gives this member.

use std::rc::Rc;

use nemra::raw::Neighbours;

use crate::grid::Grid;

pub(crate) struct Topology {
    pub(crate) shape: Shape,
    pub(crate) neighbours: Neighbours,
}

pub(crate) enum Shape {
    Grid(Grid),
    Graph(Graph),
    /// Only this member's edges are known. It has the weights of those from its sources and to its destinations, if any.
    Distributed(Option<[Vec<usize>; 2]>),
}

pub(crate) struct Graph {
    /// By member, where its edges end.
    pub(crate) ends: Vec<usize>,
    pub(crate) edges: Vec<usize>,
}

impl Graph {
    pub(crate) fn edges_of(&self, member: usize) -> &[usize] {
        &self.edges[member.checked_sub(1).map_or(0, |before| self.ends[before])..self.ends[member]]
    }
}

fn listed(ranks: &[usize]) -> Vec<Option<usize>> {
    ranks.iter().copied().map(Some).collect()
}

impl Topology {
    pub(crate) fn grid(grid: Grid, rank: usize) -> Rc<Self> {
        let axes = Vec::from_iter((0..grid.axes.len()).map(|axis| [-1, 1].map(|by| grid.shifted(rank, axis, by))));
        Rc::new(Self { neighbours: Neighbours::on_grid(&axes), shape: Shape::Grid(grid) })
    }

    pub(crate) fn graph(graph: Graph, rank: usize) -> Rc<Self> {
        let both = listed(graph.edges_of(rank));
        Rc::new(Self { neighbours: Neighbours::new(both.clone(), both), shape: Shape::Graph(graph) })
    }

    pub(crate) fn distributed(sources: &[usize], destinations: &[usize], weights: Option<[Vec<usize>; 2]>) -> Rc<Self> {
        Rc::new(Self {
            neighbours: Neighbours::new(listed(sources), listed(destinations)),
            shape: Shape::Distributed(weights),
        })
    }
}
