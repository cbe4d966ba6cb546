//! Every option, in the spellings of the MPI standard, MPICH and Open MPI.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, ValueHint, value_parser};
use nemra_base::params::Value;

use crate::joining::assignment;
use crate::run::binding::{BindTo, CpuList, MapBy};
use crate::run::files::OutputForm;
use crate::run::handoff::Launcher;
use crate::run::placement::{MAX_JOB_RANKS, SoftCounts};

/// The options under this heading belong to the program that follows them, and all others to the job.
pub(super) const FOR_ONE_PROGRAM: &str = "For one program";
const ENVIRONMENT: &str = "Parameters and variables";
const NODES: &str = "Nodes";
const CPUS: &str = "CPUs";
const OUTPUT: &str = "Input and output";
const ENDING: &str = "Ending";

const USAGE: &str = "nemra run [OPTIONS] PROGRAM [ARGUMENT...] [: [OPTIONS] PROGRAM [ARGUMENT...]]...";
const EXAMPLES: &str = "\
Long options also work with one dash, as in `-np 4` and `-genv NAME VALUE`. So do other launchers'
names for them, such as -machinefile, -npernode, -npersocket, --app, --tag-output and -prepend-rank.

Examples:
  nemra run -n 4 ./solver input.dat
  nemra run -n 2 --set netmods=tcp --label ./solver
  nemra run -n 8 -x OMP_NUM_THREADS=2 --timeout 10m ./solver
  nemra run -n 1 ./coupler : -n 7 -wdir ocean ./model
  nemra run --hostfile hosts --ppn 32 ./solver

The exit status is that of the rank that failed first, 128 plus the number of a signal, or 124 after --timeout.";

/// Start a job of several ranks
///
/// Ranks on this machine start directly. A job with other nodes is handed to Slurm, Hydra or PRRTE. The commands
/// `mpiexec` and `mpirun` are this one.
#[derive(Args)]
#[command(override_usage = USAGE, after_help = EXAMPLES, args_override_self = true)]
pub(crate) struct RunArgs {
    #[command(flatten)]
    program: ProgramArgs,
    #[command(flatten)]
    job: JobArgs,
}

#[derive(Args)]
#[command(next_help_heading = FOR_ONE_PROGRAM)]
pub(crate) struct ProgramArgs {
    /// The number of ranks [default: one for each slot of the hosts, or for each core]
    #[arg(short = 'n', short_alias = 'c', long = "np", value_name = "N")]
    #[arg(value_parser = value_parser!(u32).range(1..=MAX_JOB_RANKS as i64))]
    pub(crate) ranks: Option<u32>,

    /// The numbers of ranks that will do, such as 1,2,4:16:4; the largest up to -n is taken
    #[arg(long, value_name = "LIST")]
    pub(crate) soft: Option<SoftCounts>,

    /// The hosts, each with its number of slots or without: a:4,b:4
    #[arg(short = 'H', long, alias = "hosts", value_name = "LIST", value_hint = ValueHint::Hostname)]
    pub(crate) host: Vec<String>,

    /// A file with a line for each host: `a`, `a:4` or `a slots=4`
    #[arg(short = 'f', long, aliases = ["machinefile", "machine", "default-hostfile"], value_name = "FILE")]
    pub(crate) hostfile: Option<PathBuf>,

    /// The working directory
    #[arg(long, alias = "wd", value_name = "DIR", value_hint = ValueHint::DirPath)]
    pub(crate) wdir: Option<PathBuf>,

    /// Look for the program in these directories first
    #[arg(long, value_name = "DIR:DIR")]
    pub(crate) path: Option<OsString>,

    /// Set an environment variable
    #[arg(long, num_args = 2, value_names = ["NAME", "VALUE"], allow_hyphen_values = true)]
    pub(crate) env: Vec<OsString>,

    /// Inherit these variables only
    #[arg(long, value_name = "NAMES")]
    pub(crate) envlist: Option<String>,

    /// Inherit no variables
    #[arg(long)]
    pub(crate) envnone: bool,

    #[arg(long, hide = true)]
    pub(crate) envall: bool,

    /// The program and its arguments
    #[arg(value_name = "PROGRAM", trailing_var_arg = true, value_hint = ValueHint::CommandWithArguments)]
    pub(crate) command: Vec<OsString>,
}

#[derive(Args)]
pub(crate) struct JobArgs {
    /// Read options and programs from a file, one program to a line
    #[arg(long = "configfile", alias = "app", value_name = "FILE", help_heading = None::<&str>)]
    _configfile: Option<PathBuf>,

    /// Print what would be started, and start nothing
    #[arg(long, help_heading = None::<&str>)]
    pub(crate) dry_run: bool,

    /// Set a parameter in all ranks
    #[arg(long, value_name = "NAME=VALUE", value_parser = assignment, help_heading = ENVIRONMENT)]
    pub(crate) set: Vec<(String, String)>,

    /// The same as --set NAME=VALUE, but another library's parameter is passed over
    #[arg(long, aliases = ["gmca", "omca", "prtemca", "pmixmca"], help_heading = ENVIRONMENT)]
    #[arg(num_args = 2, value_names = ["NAME", "VALUE"], allow_hyphen_values = true)]
    pub(crate) mca: Vec<String>,

    /// Set an environment variable in all ranks, or after a `:` in one program's
    #[arg(short = 'x', long = "export", value_name = "NAME[=VALUE]", help_heading = ENVIRONMENT)]
    pub(crate) export: Vec<OsString>,

    /// Set an environment variable in all ranks; they inherit all others anyway
    #[arg(long, num_args = 2, value_names = ["NAME", "VALUE"], allow_hyphen_values = true, help_heading = ENVIRONMENT)]
    pub(crate) genv: Vec<OsString>,

    /// Let all ranks inherit these variables only
    #[arg(long, value_name = "NAMES", help_heading = ENVIRONMENT)]
    pub(crate) genvlist: Option<String>,

    /// Let no rank inherit variables
    #[arg(long, help_heading = ENVIRONMENT)]
    pub(crate) genvnone: bool,

    /// The number of ranks on each node
    #[arg(short = 'N', long, aliases = ["npernode", "perhost"], value_name = "N", help_heading = NODES)]
    #[arg(value_parser = value_parser!(u32).range(1..=MAX_JOB_RANKS as i64))]
    pub(crate) ppn: Option<u32>,

    /// The launcher that gets the job [default: Slurm in an allocation, else the first that is installed]
    #[arg(long, value_name = "LAUNCHER", ignore_case = true, help_heading = NODES)]
    pub(crate) via: Option<Launcher>,

    /// How Hydra reaches other nodes, such as ssh
    #[arg(long, alias = "bootstrap", value_name = "NAME", help_heading = NODES)]
    pub(crate) launcher: Option<String>,

    /// The program with which Hydra or PRRTE reaches other nodes, in place of ssh
    #[arg(long, alias = "bootstrap-exec", value_name = "PROGRAM", help_heading = NODES)]
    pub(crate) launcher_exec: Option<String>,

    /// Bind each rank to a hwthread, core, l1cache to l3cache, numa or socket; or none [default: a share of the cores]
    #[arg(long, value_name = "PART[:N]", help_heading = CPUS)]
    pub(crate) bind_to: Option<BindTo>,

    /// Deal ranks out to nodes or parts in turn, or with ppr:N:PART that many to each; PE is the cores for each rank
    #[arg(long, value_name = "PART[:PE=N]", help_heading = CPUS)]
    pub(crate) map_by: Option<MapBy>,

    /// The same as PE=N in --map-by
    #[arg(long, alias = "cpus-per-rank", value_name = "N", value_parser = value_parser!(u16).range(1..))]
    #[arg(help_heading = CPUS)]
    pub(crate) cpus_per_proc: Option<u16>,

    /// Use these CPUs only, such as 0-7,16-23
    #[arg(long, alias = "cpu-list", value_name = "CPUS", help_heading = CPUS)]
    pub(crate) cpu_set: Option<CpuList>,

    /// Count hardware threads as cores
    #[arg(long, help_heading = CPUS)]
    pub(crate) use_hwthread_cpus: bool,

    /// Let ranks share the cores that PE asks for, if there are too few
    #[arg(long, help_heading = CPUS)]
    pub(crate) oversubscribe: bool,

    /// Print each rank's CPUs before the job starts
    #[arg(long, help_heading = CPUS)]
    pub(crate) report_bindings: bool,

    /// What rank 0 reads: a file on its node, `none`, or with `0` the launcher's input [default: 0]
    #[arg(long, value_name = "FILE", help_heading = OUTPUT)]
    pub(crate) stdin: Option<PathBuf>,

    /// Begin each line of output with its rank
    #[arg(short, long, aliases = ["tag-output", "prepend-rank"], help_heading = OUTPUT)]
    pub(crate) label: bool,

    /// Write standard output to files, in whose names %r is the rank, %h its host and %g its program's number
    #[arg(long, alias = "outfile", value_name = "PATTERN", help_heading = OUTPUT)]
    pub(crate) outfile_pattern: Option<String>,

    /// The same for standard error
    #[arg(long, alias = "errfile", value_name = "PATTERN", help_heading = OUTPUT)]
    pub(crate) errfile_pattern: Option<String>,

    /// Also write output to DIR/1/rank.N/stdout and stderr; with DIR:nocopy only there
    #[arg(long, value_name = "DIR", help_heading = OUTPUT)]
    pub(crate) output_filename: Option<String>,

    /// Open MPI's list of tag, merge, dir=DIR, file=NAME and nocopy
    #[arg(long, value_name = "LIST", help_heading = OUTPUT)]
    pub(crate) output: Option<OutputForm>,

    /// Send standard error where standard output goes
    #[arg(long, help_heading = OUTPUT)]
    pub(crate) merge_stderr_to_stdout: bool,

    /// End the job after this long (30, 90s, 2h); ranks first print what they wait for [default: $MPIEXEC_TIMEOUT]
    #[arg(long, value_name = "DURATION", value_parser = duration, help_heading = ENDING)]
    pub(crate) timeout: Option<Duration>,

    /// Let the other ranks go on when one fails
    #[arg(long, aliases = ["disable-auto-cleanup", "enable-recovery"], help_heading = ENDING)]
    pub(crate) keep_going: bool,
}

/// A bare number counts seconds, as it does for MPICH and Open MPI.
pub(super) fn duration(text: &str) -> Result<Duration, String> {
    Duration::parse(text).or_else(|_| Duration::parse(&format!("{text}s")))
}
