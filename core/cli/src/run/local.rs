//! Runs a job whose ranks are all on this machine.
//!
//! One thread serves PMI and decides the job's fate. Another forwards output, so that a slow reader of it holds up
//! neither signals nor the time-out.

use super::binding::Binder;
use super::output::Forwarder;
use super::process::Spawner;
use super::program::Place;
use super::supervisor::Supervisor;
use super::{LaunchError, RunOptions, limits};
use crate::error::say;

pub(crate) const MAX_LOCAL_RANKS: u32 = 16384;

/// Gives the job's status.
pub(super) fn run(options: &RunOptions) -> Result<u8, LaunchError> {
    let ranks = options.ranks();
    if ranks > MAX_LOCAL_RANKS {
        return Err(LaunchError::usage(format!(
            "{ranks} ranks are more than the limit of {MAX_LOCAL_RANKS} on one machine"
        )));
    }
    let programs = options.programs.iter().map(|program| program.prepare(options)).collect::<Result<Vec<_>, _>>()?;
    let bindings = Binder::here(&options.binding)?.bind(ranks as usize, options.threads())?;
    if options.report_bindings {
        bindings.iter().enumerate().for_each(|(rank, binding)| say(&format!("rank {rank} {binding}")));
    }
    options.files.empty(options.each_rank())?;

    let prepare = |cause| LaunchError::system("prepare the job", cause);
    let spawner = Spawner::new().map_err(prepare)?;
    let (mut forwarder, console) = Forwarder::new(options.label, options.files.are_used()).map_err(prepare)?;
    let mut supervisor = Supervisor::new(options, spawner.signals(), console).map_err(prepare)?;
    for (job_rank, binding) in options.each_rank().zip(&bindings) {
        let (rank, program) = (job_rank.rank, &programs[job_rank.program]);
        let cannot_start = |cause| program.cannot_start(rank, cause);
        let [out, err] = options.files.open(job_rank, forwarder.attach(rank).map_err(cannot_start)?)?;
        let mut command = program.command(job_rank, Place { local_rank: rank, local_ranks: ranks });
        command.stdin(options.input_of(rank)?).stdout(out).stderr(err);
        let started = spawner.spawn(command, binding);
        started
            .and_then(|(process, socket)| supervisor.add(process, socket, job_rank.program))
            .map_err(cannot_start)?;
    }
    forwarder.start().map_err(|cause| limits::no_thread("start the thread that forwards output", cause))?;
    supervisor.run().map_err(|cause| LaunchError::system("supervise the job", cause))
}
