//! The command line, in the spellings of both MPICH and Open MPI.

use std::ffi::OsString;
use std::process::ExitCode;
use std::time::Duration;

use clap::{Args, Command, value_parser};
use nemra_base::params::Value;

use super::{BindTo, Refusal, RunOptions, launch};
use crate::joining::assignment;

pub(crate) const MAX_RANKS: i64 = 16384;

const EXAMPLES: &str = "\
Long options also work with one dash, as in `-np 4` and `-genv NAME VALUE`.

Examples:
  nemra run -n 4 ./solver input.dat
  nemra run -n 2 --set netmods=tcp --label ./solver
  nemra run -n 8 -x OMP_NUM_THREADS=2 --bind-to none --timeout 10m ./solver

The exit status is that of the rank that failed first, 128 plus the number of a signal, or 124 after --timeout.";

const OTHER_HOSTS: &str = "\
`nemra run` starts ranks on this machine only. For several hosts, use one of:
  Slurm:       srun --mpi=pmi2 -N 2 -n 8 PROGRAM
  MPICH:       mpiexec.hydra -hosts a,b -n 8 PROGRAM
  Open MPI:    mpirun --host a:4,b:4 -n 8 PROGRAM
  no launcher: NEMRA_MEET=a:7700 NEMRA_SIZE=8 NEMRA_RANK=<0 to 7> NEMRA_KEY_FILE=<file> PROGRAM, once for each rank";

const SEVERAL_PROGRAMS: &str = "\
a job runs one program, and a lone `:` would begin another.
  To mix programs, start a script that tests $PMI_RANK.
  To give the program a `:`, use: nemra run -n N -- PROGRAM ARGUMENT...";

/// How the launcher was called, which decides what a lone `:` means.
#[derive(Clone, Copy)]
pub(crate) enum Invocation {
    /// It always separates programs.
    Mpiexec,
    /// It is an argument, as in `cut -d : -f 1`, unless a launcher's options follow.
    Run,
    /// `nemra run` with `--` before the program: it is always an argument.
    RunVerbatim,
}

/// Start a job of several ranks on this machine
#[derive(Args)]
#[command(after_help = EXAMPLES, args_override_self = true)]
pub(crate) struct RunArgs {
    /// The number of ranks
    #[arg(short = 'n', long = "np", alias = "n", value_name = "N", value_parser = value_parser!(u32).range(1..=MAX_RANKS))]
    #[arg(required_unless_present = "hosts", allow_negative_numbers = true)]
    ranks: Option<u32>,

    /// Set a parameter in all ranks
    #[arg(long, value_name = "NAME=VALUE", value_parser = assignment)]
    set: Vec<(String, String)>,

    /// The same as --set NAME=VALUE
    #[arg(long, num_args = 2, value_names = ["NAME", "VALUE"], allow_hyphen_values = true)]
    mca: Vec<String>,

    /// Set an environment variable in all ranks; they inherit all others anyway
    #[arg(short = 'x', value_name = "NAME[=VALUE]")]
    export: Vec<String>,

    /// The same as -x NAME=VALUE
    #[arg(long, alias = "env", num_args = 2, value_names = ["NAME", "VALUE"], allow_hyphen_values = true)]
    genv: Vec<String>,

    /// How to bind ranks [default: core, unless ranks outnumber CPUs]
    #[arg(long, value_name = "WHAT")]
    bind_to: Option<BindTo>,

    /// Print each rank's CPUs before the job starts
    #[arg(long)]
    report_bindings: bool,

    /// Begin each line of output with its rank
    #[arg(short, long, aliases = ["tag-output", "prepend-rank"])]
    label: bool,

    /// End the job after this long (30, 90s, 2h); ranks first print what they wait for
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    timeout: Option<Duration>,

    /// Let the other ranks go on when one fails
    #[arg(long)]
    keep_going: bool,

    #[arg(short = 'H', short_alias = 'f', long, aliases = ["host", "hostfile", "machinefile"], hide = true)]
    hosts: Option<String>,

    // Scripts written for Open MPI pass these, and neither is needed here.
    #[arg(long = "oversubscribe", alias = "allow-run-as-root", hide = true)]
    _permissions: bool,

    /// The program and its arguments
    #[arg(value_name = "PROGRAM", required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
}

impl RunArgs {
    pub(crate) fn run(self, invocation: Invocation) -> ExitCode {
        self.into_options(invocation).map_or_else(Refusal::report, launch)
    }

    /// Whether a lone `:` separates programs, as the MPI standard has it for `mpiexec`.
    fn names_several_programs(&self, invocation: Invocation) -> bool {
        let mut after_colons = self.command.split(|word| word == ":").skip(1);
        match invocation {
            Invocation::Mpiexec => after_colons.next().is_some(),
            Invocation::Run => after_colons.any(begins_with_launcher_options),
            Invocation::RunVerbatim => false,
        }
    }

    fn into_options(self, invocation: Invocation) -> Result<RunOptions, Refusal> {
        let (Some(ranks), None) = (self.ranks, &self.hosts) else { return Err(Refusal::usage(OTHER_HOSTS)) };
        if self.names_several_programs(invocation) {
            return Err(Refusal::usage(SEVERAL_PROGRAMS));
        }
        let exported = self.export.iter().filter_map(|text| assignment(text).ok());
        Ok(RunOptions {
            variables: exported.chain(pairs(&self.genv)).collect(),
            bind_to: self.bind_to,
            report_bindings: self.report_bindings,
            label: self.label,
            timeout: self.timeout.filter(|timeout| !timeout.is_zero()),
            keep_going: self.keep_going,
            ..RunOptions::new(ranks, &self.command[0], &self.command[1..], pairs(&self.mca).chain(self.set))
        })
    }
}

/// Whether `words` read as the options that `mpiexec` takes for one of its programs.
fn begins_with_launcher_options(words: &[OsString]) -> bool {
    const PER_PROGRAM: [&str; 12] =
        ["n", "np", "env", "genv", "envall", "envlist", "envnone", "host", "hosts", "wdir", "path", "mca"];
    let is_option = |word: &OsString, names: &[&str]| {
        let name = word.to_str().and_then(|word| word.strip_prefix('-')).map(|name| name.trim_start_matches('-'));
        name.and_then(|name| name.split('=').next()).is_some_and(|name| names.contains(&name))
    };
    let is_number = |word: &OsString| word.to_str().is_some_and(|word| word.parse::<u32>().is_ok());
    let has_rank_count = words.windows(2).any(|pair| is_option(&pair[0], &["n", "np"]) && is_number(&pair[1]));
    words.first().is_some_and(|first| {
        is_option(first, &PER_PROGRAM) || (first.as_encoded_bytes().starts_with(b"-") && has_rank_count)
    })
}

fn pairs(words: &[String]) -> impl Iterator<Item = (String, String)> {
    words.chunks_exact(2).map(|pair| (pair[0].clone(), pair[1].clone()))
}

/// A bare number counts seconds, as it does for Open MPI.
fn duration(text: &str) -> Result<Duration, String> {
    Duration::parse(text).or_else(|_| Duration::parse(&format!("{text}s")))
}

/// Gives a second dash to the long options before the program. The program's own arguments stay as they are.
///
/// Returns whether `--` ends the options.
pub(crate) fn respell_options(words: &mut [OsString]) -> bool {
    let mut command = RunArgs::augment_args(Command::new("run"));
    command.build();
    let mut words = words.iter_mut();
    while let Some(word) = words.next() {
        let Some(text) = word.to_str().filter(|text| text.starts_with('-') && *text != "--") else {
            return word == "--";
        };
        let spelling = text.trim_start_matches('-');
        let (name, has_value) = spelling.split_once('=').map_or((spelling, false), |(name, _)| (name, true));
        let is_short = |short: char| name.chars().eq([short]);
        let option = command.get_arguments().find(|option| {
            let mut longs = option.get_long().into_iter().chain(option.get_all_aliases().unwrap_or_default());
            let mut shorts = option.get_short().into_iter().chain(option.get_all_short_aliases().unwrap_or_default());
            longs.any(|long| long == name) || shorts.any(is_short)
        });
        let Some(option) = option else { continue };
        if name.len() > 1 {
            *word = format!("--{spelling}").into();
        }
        let values = option.get_num_args().filter(|_| !has_value).map_or(0, |range| range.min_values());
        words.by_ref().take(values).for_each(drop);
    }
    false
}
