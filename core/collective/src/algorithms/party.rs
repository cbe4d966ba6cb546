//! The members that take part in one stage of a collective, arranged by node.

use std::collections::HashMap;
use std::ops::Range;

use crate::team::{Placement, Team};

/// Members in a row, with each node's together. Algorithms name them by their *seat* in that row.
pub(super) struct Party {
    /// By seat, the rank in the group.
    pub(super) ranks: Vec<usize>,
    /// This rank's seat.
    pub(super) me: usize,
    /// The first seat of each node, and then the number of seats. Where nodes make no difference, each member counts
    /// as one.
    pub(super) bounds: Vec<usize>,
    /// Whether rounds between the nodes may cross a network. Only a party of all members knows.
    pub(super) is_remote: bool,
    /// Whether all are on one node that has boards.
    pub(super) has_boards: bool,
    /// Whether they take turns on too few CPUs.
    pub(super) is_crowded: bool,
    node_has_boards: bool,
}

impl Party {
    /// All members. Unless it may `reorder` them, only neighbours in rank count as sharing a node.
    pub(super) fn of(team: &Team, by_node: bool, reorder: bool) -> Self {
        Self::among(team, 0..team.members.len(), by_node, reorder)
    }

    /// Like `of`, for some `members`, of which this rank is one.
    pub(super) fn among(team: &Team, members: Range<usize>, by_node: bool, reorder: bool) -> Self {
        let size = members.len();
        let node = |rank: usize| team.nodes[team.members[rank].index()];
        let mut ranks: Vec<_> = members.clone().collect();
        if by_node && reorder {
            let firsts: HashMap<_, _> = members.rev().map(|rank| (node(rank), rank)).collect();
            ranks.sort_by_cached_key(|&rank| firsts[&node(rank)]);
        }
        let starts_node = |&seat: &usize| seat % size == 0 || node(ranks[seat - 1]) != node(ranks[seat]);
        let bounds: Vec<_> = (0..=size).filter(starts_node).collect();
        let mut flat = Self::flat(ranks, team.me).expect("a rank is in its own team");
        flat.is_remote = team.placement == Placement::Spread;
        flat.is_crowded = team.placement == Placement::Crowded;
        (flat.node_has_boards, flat.has_boards) = (team.has_boards, team.has_boards && bounds.len() == 2);
        if by_node && bounds.len() > 2 { Self { bounds, ..flat } } else { flat }
    }

    /// For a collective whose signature lacks its lengths. Only messages that carry the data can then show a wrong one.
    pub(super) fn without_boards(self) -> Self {
        Self { has_boards: false, node_has_boards: false, ..self }
    }

    fn flat(ranks: Vec<usize>, me: usize) -> Option<Self> {
        let me = ranks.iter().position(|&rank| rank == me)?;
        let (is_remote, has_boards, is_crowded, node_has_boards) = Default::default();
        Some(Self {
            me,
            bounds: (0..=ranks.len()).collect(),
            ranks,
            is_remote,
            has_boards,
            is_crowded,
            node_has_boards,
        })
    }

    pub(super) fn size(&self) -> usize {
        self.ranks.len()
    }

    pub(super) fn nodes(&self) -> usize {
        self.bounds.len() - 1
    }

    /// This rank, in the group.
    pub(super) fn rank(&self) -> usize {
        self.ranks[self.me]
    }

    /// The rank that sits `distance` seats after this one, in a circle.
    pub(super) fn after(&self, distance: usize) -> usize {
        self.ranks[(self.me + distance) % self.size()]
    }

    pub(super) fn before(&self, distance: usize) -> usize {
        self.after(self.size() - distance)
    }

    /// The seat of `root` if it is here, and else the first.
    pub(super) fn head(&self, root: usize) -> usize {
        self.ranks.iter().position(|&rank| rank == root).unwrap_or(0)
    }

    pub(super) fn node_of(&self, seat: usize) -> usize {
        self.bounds.partition_point(|&start| start <= seat) - 1
    }

    pub(super) fn seats(&self, node: usize) -> Range<usize> {
        self.bounds[node]..self.bounds[node + 1]
    }

    /// The members on this rank's node.
    pub(super) fn local(&self) -> Self {
        let local = Self::flat(self.ranks[self.seats(self.node_of(self.me))].to_vec(), self.rank());
        Self { has_boards: self.node_has_boards, ..local.expect("a rank is on its node") }
    }

    /// The `head` of each node, if this rank is one of them.
    pub(super) fn leaders(&self, root: usize) -> Option<Self> {
        let nodes = (0..self.nodes()).map(|node| &self.ranks[self.seats(node)]);
        let heads = nodes.map(|ranks| if ranks.contains(&root) { root } else { ranks[0] }).collect();
        Some(Self { has_boards: self.has_boards, is_crowded: self.is_crowded, ..Self::flat(heads, self.rank())? })
    }
}
