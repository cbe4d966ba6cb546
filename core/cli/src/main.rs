//! The `nemra` command.

#![deny(unsafe_code)]

mod bench;
mod columns;
mod error;
mod identity;
mod info;
mod joining;
mod manual;
mod run;

use std::env;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

use self::error::CommandError;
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
    Run(Box<run::RunArgs>),
    Bench(bench::BenchArgs),
    Info(info::InfoArgs),
    /// Become a rank of a job that `nemra run` has handed to another launcher
    #[command(hide = true)]
    Rank {
        words: Vec<String>,
    },
    /// Write man pages and shell completions
    #[command(hide = true)]
    Manual {
        share: PathBuf,
    },
}

fn main() -> ExitCode {
    // A launcher's command line is beyond clap, which only describes it.
    let words: Vec<_> = env::args_os().collect();
    let name = words.first().and_then(|path| Path::new(path).file_name());
    if name.is_some_and(|name| name == "mpiexec" || name == "mpirun") {
        return run::main(words.into_iter().skip(1), Invocation::Mpiexec);
    } else if words.get(1).is_some_and(|word| word == "run") {
        return run::main(words.into_iter().skip(2), Invocation::Run);
    }
    let outcome = match Cli::parse_from(words).command {
        Command::Run(_) => Err(CommandError::Usage("`run` must be the first argument".to_owned())),
        Command::Bench(args) => args.run(),
        Command::Info(args) => args.run(),
        Command::Rank { words } => return run::rank(&words),
        Command::Manual { share } => manual::write(Cli::command(), &share)
            .map_err(|cause| CommandError::Failure(format!("cannot write to {}: {cause}", share.display()))),
    };
    outcome.map_or_else(CommandError::report, |()| ExitCode::SUCCESS)
}
