//! From a command line to the job that it asks for.

mod config_file;
mod definitions;
mod foreign;
mod sections;

use std::env;
use std::error::Error;
use std::ffi::OsString;
use std::path::PathBuf;

use clap::error::{ContextKind, ErrorKind};
use clap::{ArgMatches, Args, Command, FromArgMatches};
pub(crate) use definitions::RunArgs;
pub(super) use definitions::{JobArgs, ProgramArgs};
pub(crate) use sections::Invocation;
pub(super) use sections::{Given, Section};

use self::definitions::FOR_ONE_PROGRAM;
use self::sections::Splitter;
use super::binding::Policy;
use super::files::Files;
use super::{LaunchError, Program, RunOptions, environment};

pub(super) const TIMEOUT_VARIABLE: &str = "MPIEXEC_TIMEOUT";

/// A command line that has been understood.
pub(super) struct Request {
    pub(super) job: JobArgs,
    pub(super) programs: Vec<ProgramArgs>,
    /// What it was made from. The first has all of the job's options.
    pub(super) sections: Vec<Section>,
    /// The options that are meant for another library, as they were typed.
    pub(super) passed_over: Vec<String>,
}

fn definitions() -> Command {
    let mut command = RunArgs::augment_args(Command::new("nemra").version(env!("CARGO_PKG_VERSION")));
    command.build();
    command
}

impl Request {
    pub(super) fn read(words: impl Iterator<Item = OsString>, invocation: Invocation) -> Result<Self, LaunchError> {
        let mut definitions = definitions();
        let mut splitter = Splitter::new(&definitions, words);
        let (sections, mut passed_over) = (splitter.split(invocation)?, splitter.passed_over);
        let mut request = Self::parse(&mut definitions, sections)?;
        request.passed_over.append(&mut passed_over);
        Ok(request)
    }

    pub(super) fn of(sections: Vec<Section>) -> Result<Self, LaunchError> {
        Self::parse(&mut definitions(), sections)
    }

    fn parse(definitions: &mut Command, mut sections: Vec<Section>) -> Result<Self, LaunchError> {
        let is_for_job = |given: &mut Given| {
            let option = definitions.get_arguments().find(|option| option.get_long() == Some(&given.name));
            option.is_none_or(|option| option.get_help_heading() != Some(FOR_ONE_PROGRAM))
        };
        let mut for_job = Vec::new();
        for section in &mut sections {
            let own = Vec::from_iter(section.options.extract_if(.., is_for_job));
            check_agreement(&for_job, &own)?;
            for_job.extend(own);
        }
        let passed_over = take_foreign_parameters(&mut for_job)?;
        let job = parse(definitions, &for_job)?;
        // A file may end with options for the job.
        if sections.len() > 1 {
            sections.pop_if(|last| last.options.is_empty() && last.command.is_empty());
        }
        let mut programs = Vec::new();
        for Section { options, command } in &sections {
            programs.push(ProgramArgs { command: command.clone(), ..parse(definitions, options)? });
            if command.is_empty() {
                let last = options.last().map(|given| format!("{}: ", given.typed)).unwrap_or_default();
                return Err(LaunchError::usage(format!("{last}no program follows; try `nemra run -n 4 ./program`")));
            }
        }
        sections[0].options.splice(..0, for_job);
        Ok(Self { job, programs, sections, passed_over })
    }

    pub(super) fn binding(&self) -> Policy {
        let JobArgs { bind_to, map_by, cpu_set, use_hwthread_cpus, oversubscribe, .. } = &self.job;
        let mut map_by = map_by.unwrap_or_default();
        map_by.counts_threads |= use_hwthread_cpus;
        map_by.may_overlap |= oversubscribe;
        map_by.cores_each = map_by.cores_each.or(self.job.cpus_per_proc.map(usize::from));
        Policy { bind_to: bind_to.clone(), map_by, within: cpu_set.clone() }
    }

    /// The job, given the number of ranks of each program.
    pub(super) fn options(&self, counts: &[u32]) -> Result<RunOptions, LaunchError> {
        let job = &self.job;
        let from_variable = || {
            let text = env::var(TIMEOUT_VARIABLE).ok().filter(|text| !text.is_empty() && !text.starts_with('-'))?;
            let refuse = |why| LaunchError::usage(format!("{TIMEOUT_VARIABLE}={text}: {why}"));
            Some(definitions::duration(&text).map_err(refuse))
        };
        let timeout = job.timeout.map(Ok).or_else(from_variable).transpose()?;
        let programs = self.programs.iter().zip(counts).map(|(program, &ranks)| Program {
            ranks,
            command: program.command.clone(),
            folder: program.wdir.clone(),
            search_path: program.path.clone(),
            variables: pairs(&program.env).collect(),
            inherits: self.inherited_by(program),
        });
        Ok(RunOptions {
            programs: programs.collect(),
            settings: pairs(&job.mca).chain(job.set.iter().cloned()).collect(),
            variables: pairs(&job.genv).collect(),
            binding: self.binding(),
            report_bindings: job.report_bindings,
            label: job.label || job.output.as_ref().is_some_and(|form| form.label),
            input: self.input()?,
            files: self.files()?,
            timeout: timeout.filter(|timeout| !timeout.is_zero()),
            keep_going: job.keep_going,
        })
    }

    fn input(&self) -> Result<Option<PathBuf>, LaunchError> {
        match self.job.stdin.as_ref().and_then(|name| name.to_str()) {
            Some("0") => Ok(None),
            Some("none") => Ok(Some("/dev/null".into())),
            Some(name) if name == "all" || name.parse::<u32>().is_ok() => {
                Err(LaunchError::usage(format!("`--stdin {name}`: only rank 0 can have input")))
            }
            _ => Ok(self.job.stdin.clone()),
        }
    }

    fn inherited_by(&self, program: &ProgramArgs) -> Option<Vec<OsString>> {
        let only = |none: bool, list: &Option<String>| {
            list.as_deref().or(none.then_some("")).map(|list| list.split(',').map(OsString::from).collect())
        };
        let for_job = only(self.job.genvnone, &self.job.genvlist).filter(|_| !program.envall);
        let exported = self.job.export.iter().cloned();
        only(program.envnone, &program.envlist)
            .or(for_job)
            .map(|names: Vec<_>| names.into_iter().chain(exported).collect())
    }

    fn files(&self) -> Result<Files, LaunchError> {
        let job = &self.job;
        let mut files = job.output.as_ref().map(|form| form.files.clone()).unwrap_or_default();
        files.merges |= job.merge_stderr_to_stdout;
        if let Some(folder) = &job.output_filename {
            let (folder, copies) = folder.strip_suffix(":nocopy").map_or((&**folder, true), |folder| (folder, false));
            files = Files { copies, ..files.in_folder(folder) };
        }
        files.with_patterns([&job.outfile_pattern, &job.errfile_pattern]).map_err(LaunchError::usage)
    }
}

/// Open MPI lets each program have its own of these options. Here they are the job's.
fn check_agreement(earlier: &[Given], later: &[Given]) -> Result<(), LaunchError> {
    for given in later.iter().filter(|given| ["ppn", "map-by", "bind-to", "cpus-per-proc"].contains(&&*given.name)) {
        if let Some(other) = earlier.iter().rfind(|it| it.name == given.name).filter(|it| it.values != given.values) {
            let why = "this option is for the whole job, so give it one value";
            return Err(LaunchError::usage(format!("{} contradicts {}; {why}", given.typed, other.typed)));
        }
    }
    Ok(())
}

fn pairs<T: Clone>(words: &[T]) -> impl Iterator<Item = (T, T)> {
    words.chunks_exact(2).map(|pair| (pair[0].clone(), pair[1].clone()))
}

/// Takes other libraries' parameters out of `options`, and gives them as they were typed.
fn take_foreign_parameters(options: &mut Vec<Given>) -> Result<Vec<String>, LaunchError> {
    let parameter = |given: &Given| Some(given.values.first().filter(|_| given.name == "mca")?.to_str()?.to_owned());
    for given in options.iter_mut().filter(|given| parameter(given).is_some_and(|it| foreign::is_remote_shell(&it))) {
        given.name = "launcher-exec".to_owned();
        given.values.remove(0);
    }
    if options.iter().all(|given| parameter(given).is_none()) {
        return Ok(Vec::new());
    }
    let names = environment::parameter_names()?;
    let is_foreign = |given: &mut Given| parameter(given).is_some_and(|it| foreign::is_foreign_parameter(&it, &names));
    Ok(options.extract_if(.., is_foreign).map(|given| given.typed).collect())
}

fn parse<T: FromArgMatches>(definitions: &mut Command, options: &[Given]) -> Result<T, LaunchError> {
    let error = match matches(definitions, options).and_then(|matches| T::from_arg_matches(&matches)) {
        Ok(parsed) => return Ok(parsed),
        Err(error) if matches!(error.kind(), ErrorKind::DisplayHelp | ErrorKind::DisplayVersion) => error.exit(),
        Err(error) => error,
    };
    // clap would name the option in a spelling of its own.
    let culprit = options.chunks(1).find(|alone| matches(definitions, alone).is_err());
    let choices = error.get(ContextKind::ValidValue).map(ToString::to_string).filter(|choices| !choices.is_empty());
    let why = error.source().map(ToString::to_string).or(choices.map(|choices| format!("expected one of {choices}")));
    let why = why.unwrap_or_else(|| error.kind().to_string());
    Err(LaunchError::usage(format!("{}: {why}", culprit.map_or("the options", |alone| &alone[0].typed))))
}

fn matches(definitions: &mut Command, options: &[Given]) -> Result<ArgMatches, clap::Error> {
    let words = options.iter().flat_map(|Given { name, values, .. }| match &values[..] {
        [value] => vec![OsString::from_iter([format!("--{name}=").into(), value.clone()])],
        _ => [&[format!("--{name}").into()], &values[..]].concat(),
    });
    definitions.try_get_matches_from_mut(["run".into()].into_iter().chain(words))
}
