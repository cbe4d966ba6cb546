//! Hands a job with other nodes to the site's launcher.
//!
//! That launcher only starts a process for each rank on the right node. The process is `nemra rank`, which applies
//! the options and becomes the program. So options mean the same under every launcher.

mod rank;
mod words;

use std::convert::Infallible;
use std::ffi::OsString;
use std::os::unix::fs::FileTypeExt;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::{env, fs, io, iter};

use clap::ValueEnum;
use nix::unistd::Whence::SeekCur;
use nix::unistd::lseek;
pub(super) use rank::become_rank;

use super::args::{Given, Request, TIMEOUT_VARIABLE};
use super::hosts::ThisMachine;
use super::placement::{Nodes, Placement};
use super::slurm::Allocation;
use super::{LaunchError, RunOptions, environment};
use crate::error::say;

const WHAT_TO_INSTALL: &str = "\
this job has other nodes, and nemra needs a launcher to reach them. Do one of these:
  Run it in a Slurm allocation.
  Install Hydra, so that `mpiexec.hydra` is on PATH. It is in the package `mpich`.
  Install PRRTE, so that `prterun` is on PATH. It comes with Open MPI 5.
  Start each rank yourself, with NEMRA_MEET=a:7700 NEMRA_SIZE=8 NEMRA_RANK=<0 to 7> NEMRA_KEY_FILE=<file>.";

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub(crate) enum Launcher {
    Slurm,
    Hydra,
    Prrte,
}

impl Launcher {
    fn program(self) -> &'static str {
        match self {
            Self::Slurm => "srun",
            Self::Hydra => "mpiexec.hydra",
            Self::Prrte => "prterun",
        }
    }

    fn is_installed(self) -> bool {
        env::split_paths(&env::var_os("PATH").unwrap_or_default()).any(|folder| folder.join(self.program()).is_file())
    }

    fn choose(request: &Request) -> Result<Self, LaunchError> {
        let in_slurm = Allocation::find().map(|_| Self::Slurm);
        let installed = || in_slurm.into_iter().chain([Self::Hydra, Self::Prrte]).find(|it| it.is_installed());
        request.job.via.or_else(installed).ok_or_else(|| LaunchError::usage(WHAT_TO_INSTALL))
    }
}

/// The command that runs the job.
pub(super) fn command(
    request: &Request,
    options: &RunOptions,
    placement: Placement,
) -> Result<Vec<OsString>, LaunchError> {
    // A mistake is reported once, and not by every rank.
    options.programs.iter().try_for_each(|program| environment::variables(options, program).map(drop))?;
    let (launcher, ranks) = (Launcher::choose(request)?, options.ranks());
    let nodes = match placement.nodes {
        Nodes::Here => Nodes::Listed(vec![(ThisMachine::new().name, ranks)]),
        nodes => nodes,
    };
    let mut sections = request.sections.clone();
    if launcher == Launcher::Prrte {
        if options.keep_going {
            return Err(LaunchError::usage("PRRTE would hide a failure under `--keep-going`; use Slurm or Hydra"));
        }
        sections[0].options.extend(input_past_prrte(&nodes).filter(|_| request.job.stdin.is_none()));
    }
    let mut words = Vec::new();
    if let Some(timeout) = options.timeout {
        // The launchers' own time-outs differ in their units and their exit statuses.
        words.extend(["timeout", "--verbose", "--foreground", "--kill-after=10"].map(String::from));
        words.push(timeout.as_secs_f64().to_string());
    }
    words.push(launcher.program().to_owned());
    words.extend(match (launcher, &nodes) {
        (Launcher::Slurm, _) => for_slurm(options, &nodes),
        (Launcher::Hydra, Nodes::Listed(runs)) => for_hydra(request, options, runs),
        (Launcher::Prrte, Nodes::Listed(runs)) => for_prrte(request, options, runs),
        _ => {
            return Err(LaunchError::usage(format!("`{}` needs hosts; give --host or --hostfile", launcher.program())));
        }
    });
    let nemra = env::current_exe().map_err(|cause| LaunchError::system("find nemra", cause))?;
    let for_rank = words::encode(&sections, &placement.counts, &nodes).into_iter().map(OsString::from);
    Ok(words.into_iter().map(OsString::from).chain([nemra.into(), "rank".into()]).chain(for_rank).collect())
}

/// PRRTE silently cuts long input short on its way to another node. So rank 0 opens the file there, if it is one.
fn input_past_prrte(nodes: &Nodes) -> Option<Given> {
    const INPUT: &str = "/proc/self/fd/0";
    if matches!(nodes, Nodes::Listed(runs) if runs[0].0 == ThisMachine::new().name) {
        return None;
    }
    let file = fs::canonicalize(INPUT).ok().filter(|file| file.is_file() && lseek(io::stdin(), 0, SeekCur) == Ok(0));
    if file.is_none() && fs::metadata(INPUT).is_ok_and(|input| input.is_file() || input.file_type().is_fifo()) {
        say("PRRTE may lose part of the input for a rank 0 on another node; if it has any, use `--stdin FILE`");
    }
    Some(Given { name: "stdin".to_owned(), values: vec![file?.into()], typed: String::new() })
}

/// Replaces this process, so that signals, input and the exit status are the launcher's own.
pub(super) fn run(command: &[OsString], options: &RunOptions) -> Result<Infallible, LaunchError> {
    options.files.empty(options.each_rank())?;
    let mut launcher = Command::new(&command[0]);
    // If this process is a rank of another job, its number must not pass for that of a new rank.
    for variable in [TIMEOUT_VARIABLE, "PMI_FD", "PMI_RANK", "PMI_SIZE"] {
        launcher.env_remove(variable);
    }
    let cause = launcher.args(&command[1..]).exec();
    let why = match cause.kind() {
        io::ErrorKind::ArgumentListTooLong => "the list of the ranks' hosts is longer than 128 KiB; call it yourself",
        io::ErrorKind::NotFound => "it is not on PATH",
        _ => &cause.to_string(),
    };
    Err(LaunchError::usage(format!("cannot start `{}`: {why}", command[0].display())))
}

fn each_ranks_host(runs: &[(String, u32)]) -> String {
    Vec::from_iter(runs.iter().flat_map(|(host, ranks)| iter::repeat_n(&**host, *ranks as usize))).join(",")
}

fn for_slurm(options: &RunOptions, nodes: &Nodes) -> Vec<String> {
    let ranks = options.ranks();
    let mut words = Vec::from(
        ["--quiet", "--overlap", "--mpi=pmi2", "--export=ALL", "--cpu-bind=none", "--input=0"].map(String::from),
    );
    words.extend([format!("--kill-on-bad-exit={}", u8::from(!options.keep_going)), format!("--ntasks={ranks}")]);
    words.extend(options.label.then(|| "--label".into()));
    match nodes {
        Nodes::Listed(runs) => {
            words.extend(["--overcommit", "--distribution=arbitrary"].map(String::from));
            words.push(format!("--nodelist={}", each_ranks_host(runs)));
        }
        Nodes::Allocated { allocation, per_node } => {
            let nodes = allocation.nodes.min(ranks.div_ceil(per_node.unwrap_or(1)));
            words.push(format!("--nodes={nodes}"));
            // Otherwise the allocation's own number for each node would apply, and could contradict the ranks.
            if per_node.is_some() || ranks != allocation.tasks {
                words.push(format!("--ntasks-per-node={}", ranks.div_ceil(nodes).max(per_node.unwrap_or(1))));
                words.push("--overcommit".into());
            }
            words.push(match per_node {
                _ if options.binding.map_by.alternates_nodes => "--distribution=cyclic".into(),
                Some(each) => format!("--distribution=plane={each}"),
                None => "--distribution=block".into(),
            });
        }
        Nodes::Here => {}
    }
    words
}

fn for_hydra(request: &Request, options: &RunOptions, runs: &[(String, u32)]) -> Vec<String> {
    let hosts = Vec::from_iter(runs.iter().map(|(host, ranks)| format!("{host}:{ranks}"))).join(",");
    let mut words = Vec::from(["-genvall", "-bind-to", "none", "-hosts", &hosts].map(String::from));
    words.extend(request.job.launcher.iter().flat_map(|name| ["-launcher".into(), name.clone()]));
    words.extend(request.job.launcher_exec.iter().flat_map(|program| ["-launcher-exec".into(), program.clone()]));
    words.extend(options.label.then(|| "-prepend-rank".into()));
    words.extend(options.keep_going.then(|| "-disable-auto-cleanup".into()));
    words.extend(["-n".into(), options.ranks().to_string()]);
    words
}

fn for_prrte(request: &Request, options: &RunOptions, runs: &[(String, u32)]) -> Vec<String> {
    let (hosts, ranks) = (each_ranks_host(runs), options.ranks().to_string());
    let mut words = vec!["--allow-run-as-root", "-x", "*", "--bind-to", "none", "--map-by", "seq:oversubscribe"];
    words.extend(request.job.launcher_exec.iter().flat_map(|program| ["--prtemca", "plm_ssh_agent", program]));
    words.extend(options.label.then_some(["--output", "rank"]).into_iter().flatten());
    words.extend(["--host", &hosts, "-n", &ranks]);
    words.into_iter().map(String::from).collect()
}
