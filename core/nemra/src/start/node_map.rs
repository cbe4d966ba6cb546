//! Which node each rank is on, in a form that stays short whether ranks are placed in blocks or in turns.

/// Each run is a number of ranks, the first rank of the first one's node, and by how much that rises with each next.
#[derive(Default)]
pub(super) struct NodeMap {
    pub(super) runs: Vec<(u32, u32, u32)>,
}

impl NodeMap {
    /// `nodes` has the first rank of each rank's node.
    pub(super) fn of(nodes: &[u32]) -> Self {
        let mut map = Self::default();
        for &node in nodes {
            match map.runs.last_mut() {
                Some((len @ 1, first, step)) if node >= *first => (*len, *step) = (2, node - *first),
                Some((len, first, step)) if u64::from(*first) + u64::from(*len) * u64::from(*step) == node.into() => {
                    *len += 1;
                }
                _ => map.runs.push((1, node, 0)),
            }
        }
        map
    }

    /// The reverse of `of`, unless it is no map of a job of `size`.
    pub(super) fn nodes(&self, size: u32) -> Option<Vec<u32>> {
        let run = |&(len, first, step): &(u32, u32, u32)| {
            (0..len).map(move |at| first.saturating_add(at.saturating_mul(step)))
        };
        let nodes = Vec::from_iter(self.runs.iter().flat_map(run).take(size as usize + 1));
        let is_first = |node: u32| nodes.get(node as usize) == Some(&node);
        (nodes.len() == size as usize && nodes.iter().all(|&node| is_first(node))).then_some(nodes)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn blocks_and_turns_take_few_runs_and_any_placement_reads_back() {
        let blocks = Vec::from_iter((0..128_000).map(|rank| rank / 128 * 128));
        let turns = Vec::from_iter((0..128_000).map(|rank| rank % 1000));
        for (nodes, most) in [(blocks, 1000), (turns, 128), (vec![0, 1, 0, 3, 3, 1, 6, 0], 8)] {
            let map = NodeMap::of(&nodes);
            assert!(map.runs.len() <= most && map.nodes(nodes.len() as u32 - 1).is_none());
            assert!(map.nodes(nodes.len() as u32) == Some(nodes));
        }
    }
}
