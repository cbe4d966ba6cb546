//! What each rank of a benchmark's job does.

use std::collections::BTreeSet;
use std::rc::Rc;
use std::time::Duration;

use nemra::Job;
use nemra_base::params::Size;

use super::messages::{ActivePingPong, Arrivals, Link, PingPong, Stream};
use super::report::{Report, Row};
use super::setup::Setup;
use super::test::Test;
use super::timing::{Participants, Timing, Workload};
use super::{collectives, overlap, pairs, remote, strided};
use crate::error::{CommandError, Result, say};
use crate::joining::share;

/// All that the ranks must agree on.
pub(super) struct Plan {
    pub(super) tests: Vec<Test>,
    /// Empty for each test's own.
    pub(super) sizes: Vec<usize>,
    pub(super) batch: Duration,
    pub(super) registered: bool,
}

impl Plan {
    /// The arguments that ask for it.
    pub(super) fn arguments(&self) -> Vec<String> {
        let sizes = self.sizes.iter().map(usize::to_string).collect::<Vec<_>>().join(",");
        let mut words: Vec<_> = self.tests.iter().map(Test::to_string).collect();
        words.extend((!sizes.is_empty()).then(|| format!("--sizes={sizes}")));
        words.push(format!("--batch={}us", self.batch.as_micros()));
        words.extend(self.registered.then(|| "--registered".to_owned()));
        words
    }
}

/// Runs the plan. Only rank 0's report is whole.
pub(super) fn run(job: &Job, plan: &Plan) -> Result<Report> {
    let mine = plan.arguments().join(" ");
    let first = share(&job.world(), mine.clone())?;
    if first != mine {
        let rank = job.rank();
        return Err(CommandError::Usage(format!("rank {rank} runs `{mine}`, but rank 0 `{first}`; give all the same")));
    }
    let sweep = Sweep { job, plan, arrivals: Arrivals::register(job)? };
    let mut report = Report::default();
    for &test in &plan.tests {
        match test {
            Test::Pairs => report.surveys.push(pairs::survey(job, plan)?),
            _ => sweep.test(test, &mut report.results)?,
        }
        Participants::everyone(&job.world()).meet()?;
    }
    Ok(Report { setup: Setup::of(job)?, ..report })
}

struct Sweep<'job> {
    job: &'job Job,
    plan: &'job Plan,
    arrivals: Rc<Arrivals>,
}

impl Sweep<'_> {
    fn test(&self, test: Test, rows: &mut Vec<Row>) -> Result<()> {
        let Self { job, plan, .. } = *self;
        let ranks = if test.is_collective() { job.size() } else { 2 };
        let peers = (job.size() + 1 - ranks..job.size()).filter(|_| job.rank() == 0);
        let routes = peers.map(|peer| job.route(peer)).collect::<Result<BTreeSet<_>, _>>()?;
        let netmod = Vec::from_iter(routes).join("+");
        if job.rank() == 0 {
            let place = plan.tests.iter().position(|other| *other == test).unwrap_or(0) + 1;
            say(&format!("measuring {test} over {netmod} (test {place} of {})", plan.tests.len()));
        }
        match test {
            Test::Overlap => return self.overlap(&netmod, rows),
            Test::Strided => return self.strided(&netmod, rows),
            _ => {}
        }
        for persistent in [false].into_iter().chain(test.is_collective().then_some(true)) {
            let name = if persistent { format!("{test}-persistent") } else { test.to_string() };
            for bytes in test.sizes(&plan.sizes) {
                let timing = match test {
                    Test::Put | Test::Get | Test::Atomic | Test::Accumulate => remote::time(job, plan, test, bytes),
                    _ if test.is_collective() => collectives::time(job, plan, test, bytes, persistent).map(Some),
                    _ => self.between_two(test, bytes),
                };
                let timing = timing.map_err(|error| match error {
                    CommandError::Failure(why) => CommandError::Failure(format!("in {name} at {}: {why}", Size(bytes))),
                    other => other,
                })?;
                rows.extend(timing.map(|it| Row { test: name.clone(), ..Row::new(test, &netmod, bytes, ranks, &it) }));
            }
        }
        Ok(())
    }

    /// `None` on a rank that has no part in it.
    fn between_two(&self, test: Test, bytes: usize) -> Result<Option<Timing>> {
        let Some((link, participants)) = self.pair() else { return Ok(None) };
        let mut workload: Box<dyn Workload> = match test {
            Test::Latency => Box::new(PingPong::new(link, bytes)?),
            Test::Bandwidth | Test::Rate => Box::new(Stream::new(link, bytes, false)?),
            Test::Bidirectional => Box::new(Stream::new(link, bytes, true)?),
            Test::Active => Box::new(ActivePingPong::new(link, bytes, self.arrivals.clone())?),
            _ => unreachable!("{test} is no test of two ranks' messages"),
        };
        participants.time(&mut *workload, self.plan.batch).map(Some)
    }

    fn overlap(&self, netmod: &str, rows: &mut Vec<Row>) -> Result<()> {
        let Some((link, participants)) = self.pair() else { return Ok(()) };
        for (name, is_send) in [("overlap-send", true), ("overlap-receive", false)] {
            for bytes in Test::Overlap.sizes(&self.plan.sizes) {
                let share = overlap::measure(link.clone(), &participants, is_send, bytes, self.plan.batch)?;
                rows.push(Row::share(name, netmod, bytes, share));
            }
        }
        Ok(())
    }

    fn strided(&self, netmod: &str, rows: &mut Vec<Row>) -> Result<()> {
        let Some((link, participants)) = self.pair() else { return Ok(()) };
        for (name, block) in strided::SERIES {
            let sizes = Test::Strided.sizes(&self.plan.sizes).into_iter();
            for bytes in BTreeSet::from_iter(sizes.map(|bytes| bytes.max(1).next_multiple_of(block))) {
                let timing =
                    participants.time(&mut strided::PingPong::new(link.clone(), bytes, block)?, self.plan.batch)?;
                rows.push(Row { test: name.to_owned(), ..Row::new(Test::Strided, netmod, bytes, 2, &timing) });
            }
        }
        Ok(())
    }

    /// The first rank and the last, if this is one of them.
    fn pair(&self) -> Option<(Link<'_>, Participants<'_>)> {
        let (job, last) = (self.job, self.job.size() - 1);
        let ends =
            || (Link::new(job, last - job.rank(), self.plan.registered), Participants::pair(&job.world(), 0, last));
        [0, last].contains(&job.rank()).then(ends)
    }
}
