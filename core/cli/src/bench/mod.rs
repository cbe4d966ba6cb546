//! `nemra bench`: sweeps on the public API, with the received data checked.
//!
//! A process can join only one job, and a job has one route for each pair. So to compare netmods, the command starts
//! itself as a job for each, and merges what their first ranks hand over.

mod args;
mod collectives;
mod memory;
mod messages;
mod overlap;
mod pairs;
mod plot;
mod rails;
mod remote;
mod report;
mod setup;
mod strided;
mod sweep;
mod test;
mod timing;

use std::fs::{self, File};
use std::os::fd::AsRawFd;
use std::path::PathBuf;
use std::process::ExitCode;
use std::{env, io};

pub(crate) use args::BenchArgs;
use nemra::info::Netmod;
use nemra::{Builder, Job};
use nemra_base::params::Size;
use nix::sys::memfd::{MFdFlags, memfd_create};
use nix::sys::sysinfo::sysinfo;

use self::args::Format;
use self::report::Report;
use self::sweep::Plan;
use self::test::Test;
use crate::error::{CommandError, Result, print, say};
use crate::identity::launcher_rank;
use crate::joining::builder;
use crate::run::launch;

/// Where the results go.
struct Output {
    format: Format,
    plot: Option<PathBuf>,
}

impl BenchArgs {
    pub(crate) fn run(self) -> Result<()> {
        let mut tests = Vec::new();
        for test in if self.tests.is_empty() { vec![Test::Latency, Test::Bandwidth] } else { self.tests } {
            tests.extend((!tests.contains(&test)).then_some(test));
        }
        let sizes = self.sizes.unwrap_or_default().0;
        let plan = Plan { tests, sizes, batch: self.batch, registered: self.registered };
        let output = Output { format: self.format, plot: self.plot };
        let mut settings = self.join.settings();
        settings.extend(self.netmods.clone().map(|list| ("netmods".to_owned(), list)));
        if plan.tests.contains(&Test::Overlap) && setting(&builder(&settings), "background_progress")?.is_empty() {
            settings.push(("background_progress".to_owned(), "true".to_owned()));
        }
        let builder = builder(&settings);

        if let Some(path) = &output.plot {
            if plan.tests == [Test::Pairs] {
                return Err(CommandError::Usage(
                    "`pairs` prints a matrix and has no plot; leave out --plot".to_owned(),
                ));
            }
            if launcher_rank().unwrap_or(0) == 0 && matches!(&*setting(&builder, "rank")?, "" | "0") {
                plot::check(path)?;
            }
        }
        // Alone, this only shows that the netmods that were asked for are usable.
        let job = builder.clone().init()?;
        if job.bootstrap().is_none() {
            job.shutdown()?;
            return compare(&plan, self.ranks.unwrap_or(2), &settings, &output);
        }

        check_size(&job, self.ranks)?;
        let is_first = job.rank() == 0;
        if let Some(list) = self.netmods.filter(|list| is_first && list.contains(',')) {
            say(&format!("this is one job, which takes its best routes among {list}; run one per netmod to compare"));
        }
        // A rank that has failed must not wait for the others to shut down.
        let report = sweep::run(&job, &plan).unwrap_or_else(|error| match error {
            CommandError::Usage(message) => job.abort(2, &message),
            CommandError::Failure(message) => job.abort(1, &message),
            CommandError::Exit(_) => unreachable!("a sweep prints no result"),
        });
        job.shutdown()?;
        match self.hand_over {
            _ if !is_first => Ok(()),
            Some(path) => fs::write(path, report.json()).map_err(hand_over_failure),
            None => output.deliver(&report),
        }
    }
}

fn setting(builder: &Builder, name: &str) -> Result<String> {
    let parameters = builder.parameters()?;
    Ok(parameters.iter().find(|parameter| parameter.name() == name).expect("it is in the table").value().to_owned())
}

fn check_size(job: &Job, asked: Option<u32>) -> Result<()> {
    match (job.size(), asked) {
        (1, _) => Err(CommandError::Usage("a benchmark needs two ranks or more, and this job has one".to_owned())),
        (size, Some(asked)) if size != asked as usize => {
            Err(CommandError::Usage(format!("this job already has {size} ranks; leave out `-n {asked}`")))
        }
        _ => Ok(()),
    }
}

/// Runs a job on this machine for each netmod.
fn compare(plan: &Plan, ranks: u32, settings: &[(String, String)], output: &Output) -> Result<()> {
    check_memory(plan, ranks)?;
    let mut report = Report::default();
    for netmod in netmods(&builder(settings))? {
        match run_job(plan, ranks, settings, netmod) {
            Ok(mut more) => {
                more.setup.note_loopback();
                report.merge(more);
            }
            // What the earlier jobs measured is still worth having.
            Err(error) if !report.results.is_empty() => return output.deliver(&report).and(Err(error)),
            Err(error) => return Err(error),
        }
    }
    output.deliver(&report)
}

fn netmods(builder: &Builder) -> Result<Vec<&'static str>> {
    let selection = setting(builder, "netmods")?.to_lowercase();
    let by_name = selection != "auto" && !selection.starts_with('^');
    // One that is named is tried even if it is unusable, so that the user learns why.
    let is_wanted = |it: &&Netmod| it.is_selected() && (it.problem().is_none() || by_name);
    let mut names: Vec<_> = builder.netmods()?.iter().filter(is_wanted).map(Netmod::name).collect();
    names.sort_by_key(|name| selection.find(name).filter(|_| by_name));
    if names.is_empty() {
        return Err(CommandError::Usage("no usable netmod is left to measure; `nemra info` lists them".to_owned()));
    }
    Ok(names)
}

fn check_memory(plan: &Plan, ranks: u32) -> Result<()> {
    let installed = sysinfo().map_or(usize::MAX, |system| system.ram_total() as usize);
    for test in &plan.tests {
        let largest = test.sizes(&plan.sizes).pop().unwrap_or(0);
        let needed = test.memory(largest, ranks as usize);
        if needed > installed / 4 * 3 {
            let (largest, needed, installed) = (Size(largest), needed >> 20, installed >> 20);
            return Err(CommandError::Usage(format!(
                "{test} at {largest} on {ranks} ranks needs {needed} MiB, and this machine has {installed} MiB in all; \
                 use smaller --sizes"
            )));
        }
    }
    Ok(())
}

fn run_job(plan: &Plan, ranks: u32, settings: &[(String, String)], netmod: &str) -> Result<Report> {
    // The ranks inherit it, and nothing is left on disk however they end.
    let results = File::from(memfd_create("results", MFdFlags::empty()).map_err(hand_over_failure)?);
    let program = env::current_exe().map_err(|cause| CommandError::Failure(format!("cannot find nemra: {cause}")))?;
    let mut arguments = vec!["bench".to_owned(), format!("--hand-over=/proc/self/fd/{}", results.as_raw_fd())];
    arguments.extend(plan.arguments());
    let settings = settings.iter().cloned().chain([("netmods".to_owned(), netmod.to_owned())]);
    let command = [program.into()].into_iter().chain(arguments.into_iter().map(Into::into));
    match launch(ranks, command.collect(), settings.collect()) {
        ExitCode::SUCCESS => serde_json::from_reader(io::BufReader::new(results)).map_err(hand_over_failure),
        status => Err(CommandError::Exit(status)),
    }
}

fn hand_over_failure(cause: impl std::fmt::Display) -> CommandError {
    CommandError::Failure(format!("cannot take the results from rank 0: {cause}"))
}

impl Output {
    fn deliver(&self, report: &Report) -> Result<()> {
        let plotted = self.plot.as_ref().map_or(Ok(()), |path| plot::save(report, path));
        print(&match self.format {
            Format::Table => report.table(),
            Format::Csv => report.csv(),
            Format::Json => report.json(),
        })?;
        if self.format == Format::Csv {
            report.surveys.iter().flat_map(|survey| survey.findings()).for_each(|finding| say(&finding));
        }
        plotted
    }
}
