//! The parts of a node that this process is confined to, as Linux describes them.

use std::fs;

use nix::sched::{CpuSet, sched_getaffinity};
use nix::unistd::Pid;

/// A kind of part.
#[derive(Clone, Copy)]
pub(crate) struct Resource {
    /// hwloc's name for it, which programs use.
    pub(crate) name: &'static str,
    level: Level,
}

#[derive(Clone, Copy)]
enum Level {
    Machine,
    /// The file in a CPU's topology that lists the CPUs of its part.
    Listed(&'static str),
    Numa,
    Cache(&'static str),
    Cpu,
}

/// From the largest down.
pub(crate) const RESOURCES: [Resource; 8] = [
    Resource { name: "hwloc://Machine", level: Level::Machine },
    Resource { name: "hwloc://Package", level: Level::Listed("core_siblings_list") },
    Resource { name: "hwloc://NUMANode", level: Level::Numa },
    Resource { name: "hwloc://L3Cache", level: Level::Cache("3") },
    Resource { name: "hwloc://L2Cache", level: Level::Cache("2") },
    Resource { name: "hwloc://L1Cache", level: Level::Cache("1") },
    Resource { name: "hwloc://Core", level: Level::Listed("thread_siblings_list") },
    Resource { name: "hwloc://PU", level: Level::Cpu },
];

impl Resource {
    /// It also takes the names without their scheme, in any case, and MPICH's for them.
    pub(crate) fn named(name: &str) -> Option<Self> {
        let name = name.to_ascii_lowercase();
        let name = match name.trim_start_matches("hwloc://") {
            "socket" => "package",
            "numa" => "numanode",
            "hwthread" => "pu",
            other => other,
        };
        RESOURCES.into_iter().find(|resource| resource.name["hwloc://".len()..].eq_ignore_ascii_case(name))
    }

    /// A number for the part that has all of this process's CPUs, if one has. It is unique on the node.
    pub(crate) fn own(self) -> Option<u32> {
        let allowed = sched_getaffinity(Pid::from_raw(0)).ok()?;
        let mut parts =
            (0..CpuSet::count()).filter(|&cpu| allowed.is_set(cpu) == Ok(true)).map(|cpu| self.part_of(cpu));
        let first = parts.next()??;
        parts.all(|part| part == Some(first)).then_some(first)
    }

    fn part_of(self, cpu: usize) -> Option<u32> {
        let folder = format!("/sys/devices/system/cpu/cpu{cpu}");
        let read = |file: String| fs::read_to_string(format!("{folder}/{file}")).ok();
        let first_listed = |file| read(file)?.split(|it: char| !it.is_ascii_digit()).next()?.parse().ok();
        match self.level {
            Level::Machine => Some(0),
            Level::Cpu => Some(cpu as u32),
            Level::Listed(file) => first_listed(format!("topology/{file}")),
            Level::Numa => {
                let mut names = fs::read_dir(&folder).ok()?.flatten().map(|entry| entry.file_name());
                names.find_map(|name| name.to_str()?.strip_prefix("node")?.parse().ok())
            }
            Level::Cache(wanted) => {
                let index =
                    (0..).map_while(|it| read(format!("cache/index{it}/level"))).position(|it| it.trim() == wanted)?;
                first_listed(format!("cache/index{index}/shared_cpu_list"))
            }
        }
    }
}
