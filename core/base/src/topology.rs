//! Which CPUs share a package, a NUMA node, a cache or a core, as Linux describes it.

use std::fs;
use std::path::{Path, PathBuf};

use nix::sched::{CpuSet, sched_getaffinity};
use nix::unistd::Pid;

/// A kind of part of a machine.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Level {
    /// All of it.
    Machine,
    /// What sits in one socket.
    Package,
    /// The CPUs that are nearest to one memory.
    Numa,
    /// The CPUs that share a cache of this level.
    Cache(u8),
    /// The hardware threads of one core.
    Core,
    /// One hardware thread, which Linux calls a CPU.
    Thread,
}

impl Level {
    /// Takes the names of hwloc, Open MPI and MPICH, in any case.
    pub fn named(name: &str) -> Option<Self> {
        Some(match &*name.to_ascii_lowercase() {
            "machine" | "board" => Self::Machine,
            "package" | "socket" => Self::Package,
            "numa" | "numanode" => Self::Numa,
            "l3cache" | "l3" | "cache" => Self::Cache(3),
            "l2cache" | "l2" => Self::Cache(2),
            "l1cache" | "l1" => Self::Cache(1),
            "core" => Self::Core,
            "hwthread" | "pu" => Self::Thread,
            _ => return None,
        })
    }
}

/// A machine's description. The default is this machine's.
#[derive(Clone, Debug)]
pub struct Topology(PathBuf);

impl Default for Topology {
    fn default() -> Self {
        Self::at("/sys/devices/system/cpu")
    }
}

impl Topology {
    /// The description in `folder`, which is laid out as `/sys/devices/system/cpu` is.
    pub fn at(folder: impl Into<PathBuf>) -> Self {
        Self(folder.into())
    }

    /// The CPUs of the part that has `cpu`, in ascending order, if the machine has such parts.
    pub fn part(&self, level: Level, cpu: usize) -> Option<Vec<usize>> {
        let folder = self.0.join(format!("cpu{cpu}"));
        let list: PathBuf = match level {
            Level::Machine => return Some((0..CpuSet::count()).collect()),
            Level::Thread => return Some(vec![cpu]),
            Level::Package => "topology/core_siblings_list".into(),
            Level::Core => "topology/thread_siblings_list".into(),
            Level::Numa => {
                let mut names = fs::read_dir(&folder).ok()?.flatten().map(|entry| entry.file_name());
                Path::new(&names.find(|name| name.as_encoded_bytes().starts_with(b"node"))?).join("cpulist")
            }
            Level::Cache(level) => self.cache(level, cpu)?.join("shared_cpu_list"),
        };
        cpu_list(&fs::read_to_string(folder.join(list)).ok()?).filter(|cpus| cpus.contains(&cpu))
    }

    /// The size of the cache that `cpu` has at that level.
    pub fn cache_bytes(&self, level: u8, cpu: usize) -> Option<usize> {
        let size = fs::read_to_string(self.cache(level, cpu)?.join("size")).ok()?;
        size.trim().strip_suffix('K')?.parse::<usize>().ok()?.checked_mul(1024)
    }

    fn cache(&self, wanted: u8, cpu: usize) -> Option<PathBuf> {
        let folders = (0..).map(|index| self.0.join(format!("cpu{cpu}/cache/index{index}")));
        let mut caches = folders.map_while(|folder| Some((fs::read_to_string(folder.join("level")).ok()?, folder)));
        caches.find(|(level, _)| level.trim().parse() == Ok(wanted)).map(|(_, folder)| folder)
    }
}

/// The CPUs that the calling thread may use, in ascending order.
pub fn allowed_cpus() -> nix::Result<Vec<usize>> {
    let allowed = sched_getaffinity(Pid::from_raw(0))?;
    Ok((0..CpuSet::count()).filter(|&cpu| allowed.is_set(cpu) == Ok(true)).collect())
}

/// Reads a list such as `0-3,8`.
pub fn cpu_list(text: &str) -> Option<Vec<usize>> {
    let mut cpus = Vec::new();
    for range in text.trim().split(',') {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        let (first, last): (usize, usize) = (first.parse().ok()?, last.parse().ok()?);
        // A larger machine's further CPUs can be in no affinity mask of ours.
        cpus.extend((first <= last).then_some(first..last.saturating_add(1).min(CpuSet::count()))?);
    }
    cpus.sort_unstable();
    cpus.dedup();
    Some(cpus)
}
