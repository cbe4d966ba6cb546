//! `nemra rank`: what another launcher starts for each rank. It prepares the process and becomes the program.

use std::convert::Infallible;
use std::os::fd::AsFd;
use std::os::unix::process::CommandExt;
use std::{env, io, iter};

use nemra_bootstrap::PROGRAM_VARIABLE;
use nix::sched::sched_setaffinity;
use nix::unistd::Pid;

use super::words::{self, Decoded};
use crate::error::say;
use crate::identity::{host_name, launcher_rank};
use crate::run::LaunchError;
use crate::run::args::Request;
use crate::run::binding::Binder;
use crate::run::program::Place;

pub(in crate::run) fn become_rank(words: &[String]) -> Result<Infallible, LaunchError> {
    let misused = || LaunchError::usage("`nemra rank` is for the launcher that `nemra run` calls");
    let Decoded { sections, runs } = words::decode(words).ok_or_else(misused)?;
    let request = Request::of(sections)?;
    let options = request.options(&Vec::from_iter(request.programs.iter().map(|it| it.ranks.unwrap_or(1))))?;
    let rank = launcher_rank().ok_or_else(misused)?;
    let place = find_place(rank, &runs).ok_or_else(misused)?;
    let job_rank = options.each_rank().nth(rank as usize).ok_or_else(misused)?;
    let program = options.programs[job_rank.program].prepare(&options)?;

    let bindings = Binder::here(&options.binding)?.bind(place.local_ranks as usize, options.threads())?;
    let binding = &bindings[place.local_rank as usize];
    let bound = binding.mask().and_then(|mask| mask.map_or(Ok(()), |mask| sched_setaffinity(Pid::this(), &mask)));
    bound.map_err(|cause| LaunchError::system("bind the rank", cause))?;
    if options.report_bindings {
        say(&format!("rank {rank} on {} {binding}", host_name()));
    }

    let own =
        |stream: &dyn AsFd| stream.as_fd().try_clone_to_owned().map_err(|it| LaunchError::system("use the output", it));
    options.files.empty_own(job_rank)?;
    let [out, err] = options.files.open(job_rank, [own(&io::stdout())?, own(&io::stderr())?])?;
    let mut command = program.command(job_rank, place);
    command.env(PROGRAM_VARIABLE, job_rank.program.to_string()).stdin(options.input_of(rank)?).stdout(out).stderr(err);
    Err(program.cannot_start(rank, command.exec()))
}

/// `runs` are as in [`Decoded`].
fn find_place(rank: u32, runs: &[(u32, u32)]) -> Option<Place> {
    let neighbours: Vec<u32> = if runs.is_empty() {
        env::var("SLURM_GTIDS").ok()?.split(',').map(|rank| rank.parse().ok()).collect::<Option<_>>()?
    } else {
        let nodes = Vec::from_iter(runs.iter().flat_map(|&(node, ranks)| iter::repeat_n(node, ranks as usize)));
        let own = nodes.get(rank as usize)?;
        (0..).zip(&nodes).filter(|(_, node)| *node == own).map(|(rank, _)| rank).collect()
    };
    let local_rank = neighbours.iter().position(|neighbour| *neighbour == rank)? as u32;
    Some(Place { local_rank, local_ranks: neighbours.len() as u32 })
}
