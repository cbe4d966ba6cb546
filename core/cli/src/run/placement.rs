//! How many ranks each program gets, and on which nodes.

use std::collections::{HashMap, HashSet};
use std::path::PathBuf;
use std::str::FromStr;
use std::{env, iter};

use nemra_base::topology::Level;

use super::LaunchError;
use super::args::{ProgramArgs, Request};
use super::binding::Binder;
use super::hosts::{self, Host, ThisMachine};
use super::slurm::Allocation;
use crate::identity::launcher_rank;

pub(super) const MAX_JOB_RANKS: u32 = 1 << 20;

/// MPICH's default hostfile, and those that PBS and LSF write for a job.
const HOSTFILE_VARIABLES: [&str; 3] = ["HYDRA_HOST_FILE", "PBS_NODEFILE", "LSB_DJOB_HOSTFILE"];

pub(super) struct Placement {
    /// By program.
    pub(super) counts: Vec<u32>,
    pub(super) nodes: Nodes,
}

pub(super) enum Nodes {
    Here,
    /// Slurm lays the ranks out.
    Allocated {
        allocation: Allocation,
        per_node: Option<u32>,
    },
    /// The host of each run of consecutive ranks, and the run's length.
    Listed(Vec<(String, u32)>),
}

pub(super) fn place(request: &Request) -> Result<Placement, LaunchError> {
    let policy = request.binding();
    let per_node = match (request.job.ppn, policy.map_by.per_part) {
        (None, Some(each)) if policy.map_by.level == Some(Level::Machine) => Some(each as u32),
        // The other nodes are taken to be like this one.
        (None, Some(_)) => Binder::here(&policy)?.ranks_asked_for().map(|ranks| ranks.try_into().unwrap_or(u32::MAX)),
        (ppn, _) => ppn,
    };
    let lists = request.programs.iter().map(hosts_of).collect::<Result<Vec<_>, _>>()?;
    let allocation = Allocation::find();
    if allocation.is_some_and(|it| !it.is_here) && lists[0].is_empty() && lists.iter().any(|list| !list.is_empty()) {
        return Err(LaunchError::usage("in a Slurm allocation, give hosts to the first program too, or to none"));
    }
    let is_set = |name| Some((name, env::var_os(name).filter(|file| !file.is_empty())?));
    let default = match HOSTFILE_VARIABLES.into_iter().find_map(is_set) {
        Some((name, file)) if lists[0].is_empty() && allocation.is_none() && launcher_rank().is_none() => {
            hosts::read_file(&PathBuf::from(file))
                .map_err(|it| LaunchError::usage(format!("{name}: {}", it.message)))?
        }
        _ => lists[0].clone(),
    };
    if !default.is_empty() || lists.iter().any(|list| !list.is_empty()) {
        return on_hosts(request, default, lists, per_node);
    }

    let room = || match (per_node, allocation) {
        (Some(each), _) => Ok(each.saturating_mul(allocation.map_or(1, |it| it.nodes))),
        (None, Some(allocation)) => Ok(allocation.tasks),
        (None, None) => Binder::here(&policy).map(|binder| binder.room() as u32),
    };
    let counts = counts(request, |_| room())?;
    let nodes = allocation.filter(|it| !it.is_here).map(|allocation| Nodes::Allocated { allocation, per_node });
    Ok(Placement { counts, nodes: nodes.unwrap_or(Nodes::Here) })
}

/// With both a list and a file, the list chooses among the file's hosts.
fn hosts_of(program: &ProgramArgs) -> Result<Vec<Host>, LaunchError> {
    let in_file = program.hostfile.as_deref().map(hosts::read_file).transpose()?.unwrap_or_default();
    if program.host.is_empty() {
        return Ok(in_file);
    }
    let list = program.host.join(",");
    let listed = hosts::parse_list(&list).map_err(|why| LaunchError::usage(format!("in the list of hosts, {why}")))?;
    if listed.is_empty() {
        return Err(LaunchError::usage("the list of hosts is empty"));
    }
    let in_file = HashMap::<_, _>::from_iter(in_file.iter().map(|host| (&host.name, host)));
    let complete = |host: Host| in_file.get(&host.name).filter(|_| host.slots.is_none()).map_or(host, |&it| it.clone());
    Ok(listed.into_iter().map(complete).collect())
}

/// `room` gives the number of ranks that fill a program's nodes.
fn counts(request: &Request, room: impl Fn(usize) -> Result<u32, LaunchError>) -> Result<Vec<u32>, LaunchError> {
    let mut counts = Vec::new();
    for (index, program) in request.programs.iter().enumerate() {
        let asked = match program.ranks {
            Some(ranks) => ranks,
            None if request.programs.len() > 1 && program.soft.is_none() => 1,
            None => room(index)?,
        };
        let refuse = || LaunchError::usage(format!("`-soft` allows no number of ranks from 1 to {asked}"));
        counts.push(program.soft.as_ref().map_or(Some(asked), |soft| soft.largest(asked)).ok_or_else(refuse)?);
    }
    if counts.iter().map(|&count| u64::from(count)).sum::<u64>() > MAX_JOB_RANKS.into() {
        return Err(LaunchError::usage(format!("a job has at most {MAX_JOB_RANKS} ranks")));
    }
    Ok(counts)
}

/// Programs that have no hosts of their own, or the same, take their slots one after the other.
fn on_hosts(
    request: &Request,
    mut default: Vec<Host>,
    lists: Vec<Vec<Host>>,
    per_node: Option<u32>,
) -> Result<Placement, LaunchError> {
    let here = ThisMachine::new();
    if default.is_empty() {
        default.push(Host { name: here.name.clone(), slots: None, most: None });
    }
    let mut numbers = HashMap::from([(Vec::new(), 0), (default.clone(), 0)]);
    let mut pools = vec![Pool::new(default, per_node, &here)?];
    let mut pool_of = Vec::new();
    for list in lists {
        let number = *numbers.entry(list.clone()).or_insert(pools.len());
        if number == pools.len() {
            pools.push(Pool::new(list, per_node, &here)?);
        }
        pool_of.push(number);
    }
    let counts = counts(request, |program| Ok(pools[pool_of[program]].slots()))?;
    let mut totals = vec![0; pools.len()];
    pool_of.iter().zip(&counts).for_each(|(pool, count)| totals[*pool] += count);

    let alternates = request.binding().map_by.alternates_nodes;
    let filled = pools.iter().zip(totals).map(|(pool, ranks)| pool.fill(ranks, alternates).map(Vec::into_iter));
    let mut filled = filled.collect::<Result<Vec<_>, _>>()?;
    let mut names = Vec::new();
    pool_of.iter().zip(&counts).for_each(|(pool, count)| names.extend(filled[*pool].by_ref().take(*count as usize)));
    let runs = names.chunk_by(|a, b| a == b).map(|run| (run[0].to_owned(), run.len() as u32));
    let is_here = names.iter().all(|name| *name == here.name);
    Ok(Placement { counts, nodes: if is_here { Nodes::Here } else { Nodes::Listed(runs.collect()) } })
}

/// Hosts that take ranks, with one name for this machine.
struct Pool(Vec<Host>);

impl Pool {
    fn new(mut hosts: Vec<Host>, per_node: Option<u32>, here: &ThisMachine) -> Result<Self, LaunchError> {
        hosts.iter_mut().filter(|host| here.is(&host.name)).for_each(|host| host.name = here.name.clone());
        hosts.retain(|host| host.slots != Some(0));
        if per_node.is_some() {
            let mut seen = HashSet::new();
            hosts.retain(|host| seen.insert(host.name.clone()));
            hosts.iter_mut().for_each(|host| host.slots = per_node);
        }
        if hosts.is_empty() { Err(LaunchError::usage("the hosts have no slots")) } else { Ok(Self(hosts)) }
    }

    fn slots(&self) -> u32 {
        self.0.iter().fold(0, |sum, host| sum.saturating_add(host.slots.unwrap_or(1)))
    }

    /// The host of each rank. When all slots are taken, it begins again at the first.
    fn fill(&self, ranks: u32, alternates: bool) -> Result<Vec<&str>, LaunchError> {
        let (ranks, hosts) = (ranks as usize, &self.0);
        // Hosts that have no counts share the ranks in blocks, which keeps neighbours together.
        let is_open = !alternates && hosts.iter().all(|host| host.slots.is_none());
        let share = |index| if is_open { ranks / hosts.len() + usize::from(index < ranks % hosts.len()) } else { 1 };
        let slots = |(index, host): (usize, &Host)| host.slots.map_or(share(index), |slots| slots as usize);
        let mut open = Vec::from_iter(hosts.iter().zip(hosts.iter().enumerate().map(slots)));

        let (mut names, mut taken) = (Vec::with_capacity(ranks), HashMap::<&str, usize>::new());
        while names.len() < ranks {
            // One pass over the slots: each rank's turn on its host, and the host.
            let (mut pass, mut turns) = (Vec::new(), HashMap::<&str, usize>::new());
            open.retain(|(host, slots)| {
                let (taken, turn) = (taken.entry(&host.name).or_default(), turns.entry(&host.name).or_default());
                let left = host.most.map_or(usize::MAX, |most| (most as usize).saturating_sub(*taken));
                let wanted = ranks - names.len() - if alternates { 0 } else { pass.len() };
                let count = left.min(*slots).min(wanted);
                pass.extend((*turn..).zip(iter::repeat_n(&*host.name, count)));
                (*taken, *turn) = (*taken + count, *turn + count);
                left > count
            });
            if pass.is_empty() {
                let most = names.len();
                return Err(LaunchError::usage(format!(
                    "{ranks} ranks are more than the hosts' `max_slots` allow: {most}"
                )));
            }
            if alternates {
                pass.sort_by_key(|(turn, _)| *turn);
            }
            names.extend(pass.into_iter().map(|(_, name)| name).take(ranks - names.len()));
        }
        Ok(names)
    }
}

/// The standard's `-soft`: numbers, and ranges `first:last` or `first:last:step`.
#[derive(Clone)]
pub(crate) struct SoftCounts(Vec<[i64; 3]>);

impl FromStr for SoftCounts {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let range = |text: &str| {
            let numbers = text.split(':').map(|number| number.trim().parse::<i32>().ok().map(i64::from));
            match numbers.collect::<Option<Vec<_>>>()?[..] {
                [only] => Some([only, only, 1]),
                [first, last] => Some([first, last, 1]),
                [first, last, step] if step > 0 => Some([first, last, step]),
                [first, last, step] if step < 0 => Some([first + (last - first) / step * step, first, -step]),
                _ => None,
            }
        };
        Option::from_iter(text.split(',').map(range)).map(Self).ok_or("expected numbers and ranges, as in 1,2,4:16:4")
    }
}

impl SoftCounts {
    fn largest(&self, most: u32) -> Option<u32> {
        let in_range = |&[first, last, step]: &[i64; 3]| {
            let last = last.min(most.into());
            (first <= last).then(|| last - (last - first) % step)
        };
        self.0.iter().filter_map(in_range).max().filter(|count| *count > 0).map(|count| count as u32)
    }
}
