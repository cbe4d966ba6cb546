//! Which CPUs each rank may use.

use std::{fmt, fs};

use clap::ValueEnum;
use nix::sched::{CpuSet, sched_getaffinity};
use nix::unistd::Pid;

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub(crate) enum BindTo {
    Core,
    None,
}

/// A rank's CPUs. With none, it keeps all of the launcher's.
pub(super) struct Binding(pub(super) Vec<usize>);

impl fmt::Display for Binding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0[..] {
            [] => f.write_str("is not bound"),
            [cpu] => write!(f, "is bound to CPU {cpu}"),
            cpus => write!(f, "is bound to CPUs {}", Vec::from_iter(cpus.iter().map(usize::to_string)).join(",")),
        }
    }
}

/// A binding for each rank, within the CPUs that the launcher may use.
pub(super) fn plan(ranks: usize, bind_to: Option<BindTo>) -> nix::Result<Vec<Binding>> {
    let allowed = sched_getaffinity(Pid::this())?;
    let cpus = (0..CpuSet::count()).filter(|cpu| allowed.is_set(*cpu) == Ok(true));
    Ok(assign(&group_by_core(cpus, core_of), ranks, bind_to))
}

/// A core is known by the first of its hardware threads.
fn core_of(cpu: usize) -> usize {
    let siblings = fs::read_to_string(format!("/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list"));
    siblings.ok().and_then(|list| list.trim().split([',', '-']).next()?.parse().ok()).unwrap_or(cpu)
}

fn group_by_core(cpus: impl Iterator<Item = usize>, core_of: impl Fn(usize) -> usize) -> Vec<Vec<usize>> {
    let mut cores = std::collections::BTreeMap::<_, Vec<_>>::new();
    cpus.for_each(|cpu| cores.entry(core_of(cpu)).or_default().push(cpu));
    cores.into_values().collect()
}

/// Gives each rank a whole core if there are enough. Otherwise ranks get one thread each: every core's first, and
/// only then the second ones.
fn assign(cores: &[Vec<usize>], ranks: usize, bind_to: Option<BindTo>) -> Vec<Binding> {
    let widest = cores.iter().map(Vec::len).max().unwrap_or(0);
    let threads: Vec<_> = (0..widest).flat_map(|nth| cores.iter().filter_map(move |core| core.get(nth))).collect();
    let cpus_of = |rank: usize| match bind_to {
        Some(BindTo::None) => Vec::new(),
        None if ranks > threads.len() => Vec::new(),
        _ if ranks <= cores.len() => cores[rank].clone(),
        _ => vec![*threads[rank % threads.len()]],
    };
    (0..ranks).map(cpus_of).map(Binding).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// CPUs 2n and 2n+1 share a core, and the allowed set is sparse.
    fn bind(ranks: usize, bind_to: Option<BindTo>) -> Vec<Vec<usize>> {
        let cores = group_by_core([2, 3, 7, 10, 11].into_iter(), |cpu| cpu & !1);
        assign(&cores, ranks, bind_to).into_iter().map(|binding| binding.0).collect()
    }

    #[test]
    fn whole_cores_come_before_hyperthreads_within_a_sparse_set() {
        assert_eq!(bind(3, None), [vec![2, 3], vec![7], vec![10, 11]]);
        assert_eq!(bind(5, None), [[2], [7], [10], [3], [11]]);
    }

    #[test]
    fn ranks_that_outnumber_cpus_are_bound_only_on_request() {
        assert_eq!(bind(6, None), [[0usize; 0]; 6]);
        assert_eq!(bind(6, Some(BindTo::Core)), [[2], [7], [10], [3], [11], [2]]);
        assert_eq!(bind(2, Some(BindTo::None)), [[0usize; 0]; 2]);
    }
}
