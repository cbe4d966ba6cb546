//! The `nemra` command.

#![deny(unsafe_code)]

mod run;

use std::env;
use std::ffi::OsString;
use std::path::Path;
use std::process::ExitCode;

use clap::{Parser, Subcommand};

/// Starts parallel jobs on the nemra communication stack.
#[derive(Parser)]
#[command(name = "nemra", bin_name = "nemra", version, propagate_version = true)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    Run(run::RunArgs),
}

fn main() -> ExitCode {
    match Cli::parse_from(arguments()).command {
        Command::Run(args) => args.run(),
    }
}

/// The command line, as clap should see it. Under the name of an MPI launcher, the command is `nemra run`.
fn arguments() -> Vec<OsString> {
    let mut words: Vec<_> = env::args_os().collect();
    let name = words.first().and_then(|path| Path::new(path).file_name());
    if name.is_some_and(|name| name == "mpiexec" || name == "mpirun") {
        words.insert(1, "run".into());
    }
    if words.get(1).is_some_and(|word| word == "run") {
        run::respell_options(&mut words[2..]);
    }
    words
}
