//! A map of nodes gives each rank of the job a node's first rank, or nothing.
#![no_main]

#[path = "../../../core/nemra/src/start/node_map.rs"]
mod node_map;

use node_map::NodeMap;

libfuzzer_sys::fuzz_target!(|input: (u8, Vec<(u32, u32, u32)>)| {
    let (size, runs) = input;
    if let Some(nodes) = (NodeMap { runs }).nodes(size.into()) {
        assert!(nodes.len() == usize::from(size) && nodes.iter().all(|&node| node < size.into()));
        assert_eq!(NodeMap::of(&nodes).nodes(size.into()), Some(nodes));
    }
});
