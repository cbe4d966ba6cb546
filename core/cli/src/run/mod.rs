//! `nemra run`: the launcher for one machine.
//!
//! One thread serves PMI and decides the job's fate. Another forwards output, so that a slow reader of it holds up
//! neither signals nor the time-out.

mod args;
mod binding;
mod fault;
mod limits;
mod output;
mod pmi;
#[allow(unsafe_code)]
mod process;
mod redirect;
mod supervisor;

use std::ffi::OsString;
use std::io;
use std::path::PathBuf;
use std::process::{Command, ExitCode};
use std::time::Duration;

pub(crate) use args::{Invocation, MAX_RANKS, RunArgs, respell_options};
use nemra::Builder;
use nemra_base::Error;
use nemra_base::params::{self, KEY_VARIABLE, Names};

use self::binding::{BindTo, Binding};
use self::output::Forwarder;
use self::process::Spawner;
use self::supervisor::Supervisor;
use crate::complaint::say;

/// A job to start.
pub(crate) struct RunOptions {
    pub(crate) ranks: u32,
    pub(crate) program: OsString,
    pub(crate) arguments: Vec<OsString>,
    /// Parameters by name. They are checked, and override `variables`.
    pub(crate) settings: Vec<(String, String)>,
    /// Additions to the ranks' environment.
    pub(crate) variables: Vec<(String, String)>,
    /// Unset, ranks are bound if each can have a CPU.
    pub(crate) bind_to: Option<BindTo>,
    pub(crate) report_bindings: bool,
    pub(crate) label: bool,
    pub(crate) timeout: Option<Duration>,
    pub(crate) keep_going: bool,
}

impl RunOptions {
    /// `ranks` copies of `program`, with the defaults of `nemra run`.
    pub(crate) fn new(
        ranks: u32,
        program: impl Into<OsString>,
        arguments: impl IntoIterator<Item = impl Into<OsString>>,
        settings: impl IntoIterator<Item = (String, String)>,
    ) -> Self {
        Self {
            ranks,
            program: program.into(),
            arguments: arguments.into_iter().map(Into::into).collect(),
            settings: settings.into_iter().collect(),
            variables: Vec::new(),
            bind_to: None,
            report_bindings: false,
            label: false,
            timeout: None,
            keep_going: false,
        }
    }
}

/// Why a job did not start, or the launcher could not go on.
struct Refusal {
    status: u8,
    message: String,
}

impl Refusal {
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

/// Runs a job to its end, prints any failure, and gives the status to exit with.
///
/// It takes over the process's signals and children, so call it from the only thread. It may be called again.
pub(crate) fn launch(options: RunOptions) -> ExitCode {
    try_launch(&options).map_or_else(Refusal::report, ExitCode::from)
}

fn try_launch(options: &RunOptions) -> Result<u8, Refusal> {
    let variables = environment(options)?;
    let bindings = binding::plan(options.ranks as usize, options.bind_to)
        .map_err(|cause| Refusal::system("read the allowed CPUs", cause))?;
    if options.report_bindings {
        bindings.iter().enumerate().for_each(|(rank, binding)| say(&format!("rank {rank} {binding}")));
    }

    let prepare = |cause| Refusal::system("prepare the job", cause);
    let spawner = Spawner::new().map_err(prepare)?;
    let (mut forwarder, console) = Forwarder::new(options.label).map_err(prepare)?;
    let mut supervisor = Supervisor::new(options, spawner.signals(), console).map_err(prepare)?;
    for (rank, Binding(cpus)) in bindings.iter().enumerate() {
        let mut command = Command::new(&options.program);
        command.args(&options.arguments).envs(variables.iter().cloned());
        command.env("PMI_RANK", rank.to_string()).env("PMI_SIZE", options.ranks.to_string());
        if rank != 0 {
            command.stdin(std::process::Stdio::null());
        }
        forwarder
            .attach(rank, &mut command)
            .and_then(|()| spawner.spawn(command, cpus))
            .and_then(|(process, socket)| supervisor.add(process, socket))
            .map_err(|cause| cannot_start(options, rank, cause))?;
    }
    forwarder.start().map_err(|cause| limits::no_thread("start the thread that forwards output", cause))?;
    supervisor.run().map_err(|cause| Refusal::system("supervise the job", cause))
}

/// What the ranks get beside the launcher's own environment. Every parameter in either is checked.
fn environment(options: &RunOptions) -> Result<Vec<(String, OsString)>, Refusal> {
    // The site's file is read last, since a setting may name another.
    let without_file = Builder::new().set("config", "/dev/null");
    let names = Names(without_file.parameters().map_err(Refusal::usage)?.iter().map(|it| it.name()).collect());
    let (mut variables, mut all) = (Vec::new(), Builder::new());
    for (variable, value) in &options.variables {
        if variable == KEY_VARIABLE {
            let text = "other users can read a command line; `nemra run` makes a key itself, so leave it out";
            return Err(Refusal::usage(format!("{variable}: {text}")));
        }
        if let Some(name) = names.for_variable(variable).map_err(Refusal::usage)? {
            let checked = without_file.clone().set(name, value).parameters();
            checked.map_err(|error| Refusal::usage(format!("{variable}: {error}")))?;
            all = all.set(name, value);
        }
        variables.push((variable.clone(), OsString::from(value)));
    }
    for (name, value) in &options.settings {
        variables.push((params::variable(names.find(name).map_err(Refusal::usage)?), value.into()));
        all = all.set(name, value);
    }
    all.parameters().map_err(Refusal::usage)?;
    variables.extend(redirect::variables(&variables)?);
    Ok(variables)
}

fn cannot_start(options: &RunOptions, rank: usize, cause: io::Error) -> Refusal {
    let program = options.program.display().to_string();
    let (status, why) = match (cause.kind(), program.contains('/'), PathBuf::from(&program).is_file()) {
        (io::ErrorKind::NotFound, false, true) => (127, format!("it is not on PATH; did you mean `./{program}`?")),
        (io::ErrorKind::NotFound, false, false) => (127, "no such program is on PATH".to_owned()),
        (io::ErrorKind::NotFound, true, true) => (127, "its interpreter does not exist".to_owned()),
        (io::ErrorKind::NotFound, true, false) => (127, "no such file exists".to_owned()),
        (io::ErrorKind::PermissionDenied, ..) => (126, "it is not an executable file".to_owned()),
        _ => return limits::no_process(&format!("start rank {rank} of `{program}`"), cause),
    };
    Refusal { status, message: format!("cannot start `{program}`: {why}") }
}
