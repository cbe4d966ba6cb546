//! The command line.

use std::iter;
use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, ValueEnum, value_parser};
use nemra_base::params::{Size, Value};

use super::test::Test;
use crate::joining::JoinArgs;
use crate::run::MAX_LOCAL_RANKS;

const LARGEST: Size = Size(8 << 30);

const EXAMPLES: &str = "\
Examples:
  nemra bench                                          latency and bandwidth over every usable netmod
  nemra bench rate --netmods shm --sizes 8,4K --format csv
  nemra bench latency bandwidth --sizes 1..4M --plot sweep.svg
  nemra bench barrier allreduce -n 8                   each blocking and persistent
  srun --mpi=pmi2 -N 16 nemra bench pairs              find slow links and nodes

Between two nodes, with the same secret in `key` on both:
  a$ nemra bench --meet a:7700 --size 2 --rank 0 --key-file key
  b$ nemra bench --meet a:7700 --size 2 --rank 1 --key-file key";

/// Measure latency, bandwidth, remote memory and collectives
///
/// By itself, it starts a job on this machine for each netmod. Under a launcher or with --meet, it is one of the
/// ranks. Tests of two ranks run between the first and the last.
#[derive(Args)]
#[command(after_help = EXAMPLES, args_override_self = true)]
pub(crate) struct BenchArgs {
    /// The tests to run [default: latency bandwidth]
    #[arg(value_delimiter = ',', ignore_case = true)]
    pub(super) tests: Vec<Test>,

    /// The netmods to compare [default: all that this node can use]
    ///
    /// Under a launcher or with --meet there is only one job. This is then the list that it chooses routes from.
    #[arg(long, value_name = "LIST")]
    pub(super) netmods: Option<String>,

    /// Message sizes, as a list (8,4K) or a range that doubles (1..4M) [default: ten from 8 to 4M]
    #[arg(long, value_name = "SIZES", value_parser = sizes, allow_hyphen_values = true)]
    pub(super) sizes: Option<Sizes>,

    /// How to print the results
    #[arg(long, default_value = "table", ignore_case = true)]
    pub(super) format: Format,

    /// Also draw the results
    #[arg(long, value_name = "FILE.svg")]
    pub(super) plot: Option<PathBuf>,

    /// The number of ranks to start [default: 2]
    #[arg(short = 'n', long = "np", value_name = "N", value_parser = value_parser!(u32).range(2..=MAX_LOCAL_RANKS as i64))]
    pub(super) ranks: Option<u32>,

    /// Use buffers that stay registered with the RDMA adapter, in place of plain memory
    #[arg(long)]
    pub(super) registered: bool,

    /// The least time for each of the nine batches that make one figure
    #[arg(long, value_name = "DURATION", default_value = "20ms", value_parser = Duration::parse)]
    pub(super) batch: Duration,

    #[command(flatten)]
    pub(super) join: JoinArgs,

    /// Where rank 0 leaves its results for the `nemra bench` that started it.
    #[arg(long, hide = true)]
    pub(super) hand_over: Option<PathBuf>,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub(super) enum Format {
    Table,
    Csv,
    Json,
}

/// Ascending, and each once.
#[derive(Clone, Default)]
pub(super) struct Sizes(pub(super) Vec<usize>);

fn sizes(text: &str) -> Result<Sizes, String> {
    let size = |word: &str| match Size::parse(word) {
        Ok(size) if size <= LARGEST => Ok(size.0),
        Ok(_) => Err(format!("`{}` is more than the limit of {LARGEST}", word.trim())),
        Err(expected) => Err(format!("`{}` is no size; {expected}", word.trim())),
    };
    let mut all = Vec::new();
    for part in text.split(',') {
        let (low, high) = part.split_once("..").unwrap_or((part, part));
        let (low, high) = (size(low)?, size(high.trim_start_matches('='))?);
        if low > high {
            return Err(format!("the range `{}` runs backwards; put the smaller size first", part.trim()));
        }
        all.extend(iter::successors(Some(low), |&size| (size < high).then(|| (size * 2).clamp(1, high))));
    }
    all.sort_unstable();
    all.dedup();
    Ok(Sizes(all))
}
