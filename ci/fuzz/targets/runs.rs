//! A member's list of runs gives its aggregator no layout, or one that stays within the aggregator's buffer.
#![no_main]

use nemra_mpi_io::runs::{Run, layout};

const ROOM: usize = 1 << 24;

libfuzzer_sys::fuzz_target!(|runs: Vec<Run>| {
    let Some(layout) = layout(&runs, ROOM) else { return };
    assert!(layout.bounds().start >= 0 && layout.bounds().end <= ROOM as isize);
    assert_eq!(layout.len(), runs.iter().map(|run| run[1] as usize * run[3] as usize).sum());
});
