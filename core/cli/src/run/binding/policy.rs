//! What `--bind-to`, `--map-by` and `--cpu-set` ask for.

use std::num::NonZeroUsize;
use std::str::FromStr;

use nemra_base::topology::{Level, cpu_list};

const PARTS: &str = "hwthread, core, l1cache, l2cache, l3cache, numa or socket";

#[derive(Clone, Default)]
pub(crate) struct Policy {
    pub(crate) bind_to: Option<BindTo>,
    pub(crate) map_by: MapBy,
    pub(crate) within: Option<CpuList>,
}

#[derive(Clone, PartialEq, Eq)]
pub(crate) enum BindTo {
    Nothing,
    /// The part in which the rank has its place.
    Part(Level),
    /// This many neighbouring parts for each rank.
    Parts(Level, usize),
    /// Each rank's CPUs.
    Listed(Vec<Vec<usize>>),
}

impl FromStr for BindTo {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.to_ascii_lowercase();
        let (name, rest) = text.split_once(':').unwrap_or((&text, ""));
        let is_permission = |word| ["", "overload-allowed", "overload", "if-supported"].contains(&word);
        match (name, Level::named(name)) {
            ("none", _) => Ok(Self::Nothing),
            ("user", _) => {
                let lists = rest.split(',').map(|cpus| cpu_list(&cpus.replace('+', ",")).filter(|it| !it.is_empty()));
                Option::from_iter(lists).map(Self::Listed).ok_or("expected each rank's CPUs, as in user:0+1,2+3".into())
            }
            (_, Some(level)) if rest.split([':', ',']).all(is_permission) => Ok(Self::Part(level)),
            (_, Some(level)) => Ok(Self::Parts(level, count(rest)?)),
            _ => Err(format!("expected none, {PARTS}")),
        }
    }
}

#[derive(Clone, Copy, Default)]
pub(crate) struct MapBy {
    /// The parts that ranks are dealt out to.
    pub(crate) level: Option<Level>,
    /// How many ranks a part gets before the next gets any: Open MPI's `ppr`.
    pub(crate) per_part: Option<usize>,
    /// Open MPI's `PE`.
    pub(crate) cores_each: Option<usize>,
    /// Whether consecutive ranks go to different nodes.
    pub(crate) alternates_nodes: bool,
    pub(crate) counts_threads: bool,
    pub(crate) may_overlap: bool,
}

impl FromStr for MapBy {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (text, mut map) = (text.to_ascii_lowercase(), Self::default());
        let mut words = text.split([':', ',']);
        let mut name = words.next().unwrap_or_default();
        if name == "ppr" {
            map.per_part = Some(count(words.next().unwrap_or_default())?);
            name = words.next().ok_or("expected ppr:N:PART, as in ppr:2:socket")?;
        }
        map.alternates_nodes = name == "node" && map.per_part.is_none();
        map.level = match name {
            "" | "slot" | "node" | "none" => map.per_part.map(|_| Level::Machine),
            _ => Some(Level::named(name).ok_or(format!("expected slot, node, {PARTS}"))?),
        };
        for word in words {
            match word.split_once('=') {
                Some(("pe", cores)) => map.cores_each = Some(count(cores)?),
                None if word == "oversubscribe" => map.may_overlap = true,
                None if word == "hwtcpus" => map.counts_threads = true,
                None if ["span", "nooversubscribe", "corecpus"].contains(&word) => {}
                _ => return Err(format!("`{word}` is unknown; expected PE=N, OVERSUBSCRIBE or HWTCPUS")),
            }
        }
        Ok(map)
    }
}

fn count(text: &str) -> Result<usize, String> {
    let count = text.parse::<NonZeroUsize>().ok().map(usize::from).filter(|count| *count <= 1 << 24);
    count.ok_or_else(|| format!("`{text}` is no count"))
}

#[derive(Clone)]
pub(crate) struct CpuList(pub(super) Vec<usize>);

impl FromStr for CpuList {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        cpu_list(text).map(Self).ok_or("expected CPUs, as in 0-7,16")
    }
}
