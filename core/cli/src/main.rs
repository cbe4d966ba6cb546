//! The `nemra` command.

#![deny(unsafe_code)]

mod bench;
mod columns;
mod complaint;
mod info;
mod joining;
mod run;

use std::env;
use std::ffi::OsString;
use std::path::Path;
use std::process::ExitCode;

use clap::{Parser, Subcommand};

use self::run::Invocation;

const EXAMPLES: &str = "\
Examples:
  nemra run -n 4 ./solver    start four ranks on this machine
  nemra bench                measure latency and bandwidth over shm and tcp
  nemra info                 see which netmods this node can use";

/// Starts, measures and explains parallel jobs on the nemra communication stack.
#[derive(Parser)]
#[command(name = "nemra", bin_name = "nemra", version, propagate_version = true, after_help = EXAMPLES)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    Run(run::RunArgs),
    Bench(bench::BenchArgs),
    Info(info::InfoArgs),
}

fn main() -> ExitCode {
    let (words, invocation) = arguments();
    let outcome = match Cli::parse_from(words).command {
        Command::Run(args) => return args.run(invocation),
        Command::Bench(args) => args.run(),
        Command::Info(args) => args.run(),
    };
    outcome.map_or_else(complaint::Complaint::report, |()| ExitCode::SUCCESS)
}

/// The command line, as clap should see it. Under the name of an MPI launcher, the command is `nemra run`.
fn arguments() -> (Vec<OsString>, Invocation) {
    let mut words: Vec<_> = env::args_os().collect();
    let name = words.first().and_then(|path| Path::new(path).file_name());
    let is_mpiexec = name.is_some_and(|name| name == "mpiexec" || name == "mpirun");
    if is_mpiexec {
        words.insert(1, "run".into());
    }
    let is_verbatim = words.get(1).is_some_and(|word| word == "run") && run::respell_options(&mut words[2..]);
    let invocation = match (is_mpiexec, is_verbatim) {
        (true, _) => Invocation::Mpiexec,
        (false, true) => Invocation::RunVerbatim,
        (false, false) => Invocation::Run,
    };
    (words, invocation)
}
