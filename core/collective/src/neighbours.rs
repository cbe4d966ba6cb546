//! Whom a member exchanges blocks with in a neighbourhood collective.
#![forbid(unsafe_code)]

use std::sync::Arc;

// Public: `nemra` re-exports it, so its `pub` items and trait impls must stay.
/// One member's edges in a graph of its group. A clone is cheap, and shares the schedules that were built for it.
///
/// A collective has a block for each source and for each destination. That of a neighbour which is `None` is skipped.
#[derive(Clone, Debug)]
pub struct Neighbours(Arc<Edges>);

#[derive(Debug)]
struct Edges {
    sources: Vec<Option<usize>>,
    destinations: Vec<Option<usize>>,
    is_grid: bool,
}

impl Neighbours {
    /// Several edges between two members pair up in the order of these lists.
    pub fn new(sources: Vec<Option<usize>>, destinations: Vec<Option<usize>>) -> Self {
        Self(Arc::new(Edges { sources, destinations, is_grid: false }))
    }

    /// For each axis of a grid, the member before this one and the member after. What is sent one way arrives from the
    /// other, also where both are the same member.
    pub fn on_grid(axes: &[[Option<usize>; 2]]) -> Self {
        let both = axes.as_flattened();
        Self(Arc::new(Edges { sources: both.to_vec(), destinations: both.to_vec(), is_grid: true }))
    }

    /// The members that it receives from.
    pub fn sources(&self) -> &[Option<usize>] {
        &self.0.sources
    }

    /// The members that it sends to.
    pub fn destinations(&self) -> &[Option<usize>] {
        &self.0.destinations
    }

    /// Each source's block and rank, in the order in which the sources send.
    pub(crate) fn arrivals(&self) -> impl Iterator<Item = (usize, usize)> {
        let blocks = (0..self.0.sources.len()).map(|block| block ^ usize::from(self.0.is_grid));
        blocks.filter_map(|block| Some((block, self.0.sources[block]?)))
    }

    #[inline]
    pub(crate) fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}
