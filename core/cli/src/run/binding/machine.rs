//! The CPUs that a job may use on a machine, and how to divide them along its borders.

use std::collections::HashMap;

use nemra_base::topology::{Level, Topology};

/// From the largest part down. A cache that spans NUMA nodes is taken as one for each.
const LEVELS: [Level; 6] =
    [Level::Package, Level::Numa, Level::Cache(3), Level::Cache(2), Level::Cache(1), Level::Core];

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Cpu {
    /// The first CPU of its part at each of `LEVELS`.
    parts: [usize; LEVELS.len()],
    pub(super) number: usize,
}

impl Cpu {
    pub(super) fn part(&self, level: Level) -> usize {
        match LEVELS.iter().position(|known| *known == level) {
            Some(depth) => self.parts[depth],
            None if level == Level::Thread => self.number,
            None => 0,
        }
    }
}

/// Describes the CPUs, and orders them so that those of one part are together.
pub(super) fn describe(topology: &Topology, numbers: &[usize]) -> Vec<Cpu> {
    // One file names all CPUs of a part, so that a large machine costs few reads.
    let mut known: [HashMap<usize, usize>; LEVELS.len()] = Default::default();
    let mut cpus = Vec::new();
    for &number in numbers {
        let mut parts = [0; LEVELS.len()];
        for (depth, level) in LEVELS.into_iter().enumerate() {
            if !known[depth].contains_key(&number)
                && let Some(part) = topology.part(level, number)
            {
                known[depth].extend(part.iter().map(|cpu| (*cpu, part[0])));
            }
            // Where the machine does not say, the level divides nothing, but each CPU is a core.
            let unknown = if level == Level::Core { number } else { parts[depth.saturating_sub(1)] };
            parts[depth] = known[depth].get(&number).copied().unwrap_or(unknown);
        }
        cpus.push(Cpu { parts, number });
    }
    cpus.sort();
    cpus
}

pub(super) fn parts(cpus: &[Cpu], level: Level) -> Vec<&[Cpu]> {
    cpus.chunk_by(|a, b| a.part(level) == b.part(level)).collect()
}

/// Gives each rank a share, and every CPU to some rank. There must be a CPU for each rank.
///
/// A share lies in one part or is made of whole parts, unless a rank would then have too little for its `threads`.
pub(super) fn divide(cpus: &[Cpu], ranks: usize, threads: usize) -> Vec<Vec<Cpu>> {
    let unit = if ranks <= parts(cpus, Level::Core).len() { Level::Core } else { Level::Thread };
    let (aligned, even) = (along_borders(cpus, ranks, unit, &LEVELS), evenly(&parts(cpus, unit), ranks));
    let fits = |shares: &[Vec<Cpu>], level| shares.iter().all(|share| parts(share, level).len() >= threads);
    let is_even_better = [Level::Core, Level::Thread].iter().any(|&level| fits(&even, level) && !fits(&aligned, level));
    if is_even_better { even } else { aligned }
}

fn along_borders(cpus: &[Cpu], ranks: usize, unit: Level, levels: &[Level]) -> Vec<Vec<Cpu>> {
    let Some((&level, smaller)) = levels.split_first() else { return evenly(&parts(cpus, unit), ranks) };
    let all = parts(cpus, level);
    if ranks <= all.len() {
        return evenly(&all, ranks);
    }
    // Each further rank goes to the part in which it gets most.
    let sizes = Vec::from_iter(all.iter().map(|part| parts(part, unit).len()));
    let mut counts = vec![1; all.len()];
    for _ in all.len()..ranks {
        let roomiest = (0..all.len()).min_by(|&a, &b| (sizes[b] * (counts[a] + 1)).cmp(&(sizes[a] * (counts[b] + 1))));
        counts[roomiest.expect("there is a part")] += 1;
    }
    all.into_iter().zip(counts).flat_map(|(part, count)| along_borders(part, count, unit, smaller)).collect()
}

/// Joins neighbouring pieces into `ranks` shares.
fn evenly(pieces: &[&[Cpu]], ranks: usize) -> Vec<Vec<Cpu>> {
    let border = |rank: usize| (rank * pieces.len()).div_ceil(ranks);
    (0..ranks).map(|rank| pieces[border(rank)..border(rank + 1)].concat()).collect()
}
