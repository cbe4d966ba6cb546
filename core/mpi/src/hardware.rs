//! The parts of a node that this process is confined to.

use nemra_base::topology::{Level, Topology, allowed_cpus};

/// A kind of part.
#[derive(Clone, Copy)]
pub(crate) struct Resource {
    /// hwloc's name for it, which programs use.
    pub(crate) name: &'static str,
    level: Level,
}

/// From the largest down.
pub(crate) const RESOURCES: [Resource; 8] = [
    Resource { name: "hwloc://Machine", level: Level::Machine },
    Resource { name: "hwloc://Package", level: Level::Package },
    Resource { name: "hwloc://NUMANode", level: Level::Numa },
    Resource { name: "hwloc://L3Cache", level: Level::Cache(3) },
    Resource { name: "hwloc://L2Cache", level: Level::Cache(2) },
    Resource { name: "hwloc://L1Cache", level: Level::Cache(1) },
    Resource { name: "hwloc://Core", level: Level::Core },
    Resource { name: "hwloc://PU", level: Level::Thread },
];

impl Resource {
    /// It also takes the names without their scheme, in any case, and MPICH's for them.
    pub(crate) fn named(name: &str) -> Option<Self> {
        let level = Level::named(name.to_ascii_lowercase().trim_start_matches("hwloc://"))?;
        RESOURCES.into_iter().find(|resource| resource.level == level)
    }

    /// A number for the part that has all of this process's CPUs, if one has. It is unique on the node.
    pub(crate) fn own(self) -> Option<u32> {
        let allowed = allowed_cpus().ok()?;
        let part = Topology::default().part(self.level, *allowed.first()?)?;
        allowed.iter().all(|cpu| part.contains(cpu)).then_some(part[0] as u32)
    }
}
