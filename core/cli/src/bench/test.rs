//! The tests, and what each one's figure means.

use std::fmt;

use clap::ValueEnum;
use serde::{Deserialize, Serialize};

use super::collectives::Shape;

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub(super) enum Test {
    /// Half a round trip of blocking sends and receives
    Latency,
    /// Windows of 64 nonblocking messages, one way
    Bandwidth,
    /// The same windows, as messages a second
    Rate,
    /// Windows both ways at once, added up
    Bidirectional,
    /// Half a round trip of active messages
    Active,
    /// Half a round trip of data with gaps, in blocks of 8 and of 512 bytes
    Strided,
    /// The share of a send, and of a receive, that is hidden behind computing
    Overlap,
    /// A put and its flush
    Put,
    /// A blocking get
    Get,
    /// A fetch-add of 8 bytes
    Atomic,
    /// A sum of doubles at the target, and its flush
    Accumulate,
    /// This and the collectives below run on all ranks, blocking and then persistent
    Barrier,
    #[value(alias = "bcast")]
    Broadcast,
    Reduce,
    Allreduce,
    Gather,
    Scatter,
    Allgather,
    #[value(alias = "alltoall")]
    AllToAll,
    ReduceScatter,
    Scan,
    /// Latency and bandwidth between all pairs of ranks; points out slow links and nodes
    Pairs,
}

impl Test {
    pub(super) fn unit(self) -> Unit {
        match self {
            Self::Bandwidth | Self::Bidirectional => Unit::Megabytes,
            Self::Rate => Unit::Messages,
            Self::Overlap => Unit::Percent,
            _ => Unit::Microseconds,
        }
    }

    pub(super) fn is_collective(self) -> bool {
        (Self::Barrier as u8..=Self::Scan as u8).contains(&(self as u8))
    }

    /// The sizes to run at, given those that the user asked for, in ascending order.
    pub(super) fn sizes(self, asked: &[usize]) -> Vec<usize> {
        const SWEEP: [usize; 10] = [8, 64, 256, 1 << 10, 4 << 10, 16 << 10, 64 << 10, 256 << 10, 1 << 20, 4 << 20];
        let mut sizes = match (self, asked) {
            (Self::Barrier, _) => vec![0],
            (Self::Atomic, _) => vec![size_of::<u64>()],
            (_, [_, ..]) if self.is_collective() || self == Self::Accumulate => {
                asked.iter().map(|it| it.next_multiple_of(size_of::<f64>())).collect()
            }
            (Self::Rate, []) => SWEEP[..5].to_vec(),
            (Self::Overlap, []) => vec![1 << 20, 4 << 20, 16 << 20],
            (Self::Pairs, []) => vec![8, 1 << 20],
            (_, []) => SWEEP.to_vec(),
            _ => asked.to_vec(),
        };
        sizes.dedup();
        sizes
    }

    /// About how much memory the buffers of a job of `ranks` take in all.
    pub(super) fn memory(self, bytes: usize, ranks: usize) -> usize {
        if !self.is_collective() {
            return if self == Self::Strided { 8 * bytes } else { 4 * bytes };
        }
        let each = (0..ranks).map(|rank| Shape { test: self, rank, ranks, count: bytes }.lengths());
        each.fold(0, |all: usize, (input, output)| all.saturating_add(input + output))
    }
}

impl fmt::Display for Test {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.to_possible_value().expect("no test is hidden").get_name())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Unit {
    #[serde(rename = "us")]
    Microseconds,
    #[serde(rename = "MB/s")]
    Megabytes,
    #[serde(rename = "Mmsg/s")]
    Messages,
    #[serde(rename = "%")]
    Percent,
}

impl Unit {
    /// The figure for operations of `bytes` that take `seconds` each.
    pub(super) fn figure(self, bytes: usize, seconds: f64) -> f64 {
        let exact = match self {
            Self::Microseconds => seconds * 1e6,
            Self::Megabytes => bytes as f64 / seconds / 1e6,
            Self::Messages => 1.0 / seconds / 1e6,
            Self::Percent => unreachable!("a share takes two times"),
        };
        // Further digits would be noise.
        format!("{exact:.3e}").parse().expect("it is a number")
    }
}

impl fmt::Display for Unit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}
