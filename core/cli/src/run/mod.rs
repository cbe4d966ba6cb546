//! `nemra run`, `mpiexec` and `mpirun`: they start a job on this machine, or hand it to the site's launcher.

mod args;
mod binding;
mod environment;
mod fault;
mod files;
mod handoff;
mod hosts;
mod limits;
mod local;
mod output;
mod placement;
mod pmi;
#[allow(unsafe_code)]
mod process;
mod program;
mod redirect;
mod slurm;
mod supervisor;
mod text_file;

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Write};
use std::iter;
use std::path::PathBuf;
use std::process::{ExitCode, Stdio};
use std::time::Duration;

pub(crate) use args::{Invocation, RunArgs};
pub(crate) use local::MAX_LOCAL_RANKS;
use nemra_base::Error;
use nemra_base::topology::{Level, allowed_cpus};

use self::args::Request;
use self::binding::{BindTo, Policy};
use self::environment::Variables;
use self::files::Files;
use self::placement::Nodes;
use self::program::Program;
use crate::error::say;
use crate::identity::host_name;

/// A job to start.
#[derive(Default)]
struct RunOptions {
    programs: Vec<Program>,
    /// Parameters by name. They are checked, and override variables.
    settings: Vec<(String, String)>,
    /// Additions to the ranks' environment.
    variables: Variables,
    binding: Policy,
    report_bindings: bool,
    label: bool,
    /// What rank 0 reads, in place of the launcher's input.
    input: Option<PathBuf>,
    files: Files,
    timeout: Option<Duration>,
    keep_going: bool,
}

/// One rank of a job.
#[derive(Clone, Copy)]
struct JobRank {
    rank: u32,
    /// The job's size.
    ranks: u32,
    /// The number of the program that it runs.
    program: usize,
}

impl RunOptions {
    fn ranks(&self) -> u32 {
        self.programs.iter().map(|program| program.ranks).sum()
    }

    /// All ranks, in order.
    fn each_rank(&self) -> impl Iterator<Item = JobRank> {
        let ranks = self.ranks();
        let programs = self.programs.iter().enumerate();
        let programs = programs.flat_map(|(number, program)| iter::repeat_n(number, program.ranks as usize));
        (0..).zip(programs).map(move |(rank, program)| JobRank { rank, ranks, program })
    }

    fn input_of(&self, rank: u32) -> Result<Stdio, LaunchError> {
        let Some(path) = self.input.as_ref().filter(|_| rank == 0) else {
            return Ok(if rank == 0 { Stdio::inherit() } else { Stdio::null() });
        };
        File::open(path)
            .map(Stdio::from)
            .map_err(|cause| LaunchError::system(&format!("read `{}`", path.display()), cause))
    }

    /// The most threads that OpenMP has been told to run in a rank.
    fn threads(&self) -> usize {
        let of = |program: &Program| {
            let counts = environment::value(&[&self.variables[..], &program.variables].concat(), "OMP_NUM_THREADS")?;
            counts.to_str()?.split(',').next()?.trim().parse().ok()
        };
        self.programs.iter().filter_map(of).max().unwrap_or(1)
    }
}

/// Why a job did not start, or the launcher could not go on.
struct LaunchError {
    status: u8,
    message: String,
}

impl LaunchError {
    fn usage(message: impl ToString) -> Self {
        Self { status: 2, message: message.to_string() }
    }

    fn system(action: &str, cause: impl Into<io::Error>) -> Self {
        Self { status: 1, message: Error::system(action, cause).to_string() }
    }

    fn report(self) -> ExitCode {
        say(&self.message);
        self.status.into()
    }
}

/// Runs the job that `words` ask for.
pub(crate) fn main(words: impl Iterator<Item = OsString>, invocation: Invocation) -> ExitCode {
    Request::read(words, invocation)
        .and_then(|request| start(&request))
        .map_or_else(LaunchError::report, ExitCode::from)
}

/// Becomes a rank of a job that has been handed to another launcher. It returns only if that fails.
pub(crate) fn rank(words: &[String]) -> ExitCode {
    let Err(LaunchError { status, message }) = handoff::become_rank(words);
    LaunchError { status, message: format!("on {}: {message}", host_name()) }.report()
}

/// Runs ranks of `command` on neighbouring cores, prints any failure, and gives the status to exit with.
///
/// It takes over the process's signals and children, so call it from the only thread. It may be called again.
pub(crate) fn launch(ranks: u32, command: Vec<OsString>, settings: Vec<(String, String)>) -> ExitCode {
    let fits = allowed_cpus().is_ok_and(|cpus| ranks as usize <= cpus.len());
    let binding = Policy { bind_to: fits.then_some(BindTo::Part(Level::Core)), ..Policy::default() };
    let programs = vec![Program { ranks, command, ..Program::default() }];
    let options = RunOptions { programs, settings, binding, ..RunOptions::default() };
    local::run(&options).map_or_else(LaunchError::report, ExitCode::from)
}

fn start(request: &Request) -> Result<u8, LaunchError> {
    let placement = placement::place(request)?;
    let options = request.options(&placement.counts)?;
    if !request.passed_over.is_empty() {
        say(&format!("passing over what is meant for another MPI: {}", request.passed_over.join(", ")));
    }
    let is_here = matches!(placement.nodes, Nodes::Here) && request.job.via.is_none();
    let lines = match (is_here, request.job.dry_run) {
        (true, false) => return local::run(&options),
        (false, false) => match handoff::run(&handoff::command(request, &options, placement)?, &options)? {},
        (false, true) => vec![quoted(&handoff::command(request, &options, placement)?)],
        (true, true) => {
            let line = |it: &Program| [format!("{} on this machine: ", it.ranks).into(), quoted(&it.command)].concat();
            options.programs.iter().map(|it| it.prepare(&options).map(|_| line(it))).collect::<Result<_, _>>()?
        }
    };
    let printed = io::stdout().write_all(&[&lines.join(&b'\n')[..], b"\n"].concat());
    printed.map(|()| 0).map_err(|cause| LaunchError::system("print the command", cause))
}

/// The command as a shell would take it.
fn quoted(command: &[OsString]) -> Vec<u8> {
    // shlex would quote some of these too, and with them nearly every word.
    let is_plain = |byte: &u8| byte.is_ascii_alphanumeric() || b"%+,-./:=_".contains(byte);
    let word = |word: &OsString| {
        let word = word.as_encoded_bytes();
        match !word.is_empty() && word.iter().all(is_plain) {
            true => word.to_vec(),
            false => shlex::bytes::try_quote(word).expect("an argument has no zero byte").into_owned(),
        }
    };
    Vec::from_iter(command.iter().map(word)).join(&b' ')
}
