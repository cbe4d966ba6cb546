//! Which CPUs each rank of a machine may use.

mod machine;
mod policy;
#[cfg(test)]
mod tests;

use std::fmt;

use nemra_base::topology::{Level, Topology, allowed_cpus};
use nix::sched::CpuSet;
pub(super) use policy::{BindTo, CpuList, MapBy, Policy};

use self::machine::{Cpu, divide, parts};
use super::LaunchError;

/// A rank's CPUs, in ascending order. With none, it keeps all of the launcher's.
#[derive(Clone, Default)]
pub(super) struct Binding(Vec<usize>);

impl Binding {
    fn of(cpus: &[Cpu]) -> Self {
        let mut numbers = Vec::from_iter(cpus.iter().map(|cpu| cpu.number));
        numbers.sort_unstable();
        numbers.dedup();
        Self(numbers)
    }

    pub(super) fn mask(&self) -> nix::Result<Option<CpuSet>> {
        let mut mask = CpuSet::new();
        self.0.iter().try_for_each(|cpu| mask.set(*cpu))?;
        Ok((!self.0.is_empty()).then_some(mask))
    }

    fn ranges(&self) -> String {
        let ranges = self.0.chunk_by(|a, b| a + 1 == *b).map(|run| match run {
            [first, .., last] => format!("{first}-{last}"),
            _ => run[0].to_string(),
        });
        Vec::from_iter(ranges).join(",")
    }
}

impl fmt::Display for Binding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0[..] {
            [] => f.write_str("is not bound"),
            [cpu] => write!(f, "is bound to CPU {cpu}"),
            _ => write!(f, "is bound to CPUs {}", self.ranges()),
        }
    }
}

/// A policy, and the CPUs that it is applied to.
pub(super) struct Binder<'a> {
    policy: &'a Policy,
    cpus: Vec<Cpu>,
}

impl<'a> Binder<'a> {
    /// For the CPUs that this process may use.
    pub(super) fn here(policy: &'a Policy) -> Result<Self, LaunchError> {
        let allowed = allowed_cpus().map_err(|cause| LaunchError::system("read the allowed CPUs", cause))?;
        Self::new(policy, &Topology::default(), allowed)
    }

    fn new(policy: &'a Policy, topology: &Topology, mut allowed: Vec<usize>) -> Result<Self, LaunchError> {
        let listed = match &policy.bind_to {
            Some(BindTo::Listed(lists)) => lists.concat(),
            _ => Vec::new(),
        };
        let within = policy.within.as_ref().map(|list| &list.0);
        if !listed.iter().all(|cpu| allowed.contains(cpu))
            || within.is_some_and(|cpus| !cpus.iter().any(|cpu| allowed.contains(cpu)))
        {
            let allowed = Binding(allowed).ranges();
            return Err(LaunchError::usage(format!("the options name other CPUs than this job may use: {allowed}")));
        }
        allowed.retain(|cpu| within.is_none_or(|cpus| cpus.contains(cpu)));
        Ok(Self { policy, cpus: machine::describe(topology, &allowed) })
    }

    /// The number of ranks that `ppr` puts on the machine.
    pub(super) fn ranks_asked_for(&self) -> Option<usize> {
        let MapBy { level, per_part, .. } = self.policy.map_by;
        Some(per_part? * parts(&self.cpus, level?).len())
    }

    /// The number of ranks that fill the machine.
    pub(super) fn room(&self) -> usize {
        let MapBy { level, cores_each, counts_threads, .. } = self.policy.map_by;
        let unit = if counts_threads || level == Some(Level::Thread) { Level::Thread } else { Level::Core };
        (parts(&self.cpus, unit).len() / cores_each.unwrap_or(1)).max(1)
    }

    /// A binding for each of the machine's ranks, which expect to run this many threads each.
    pub(super) fn bind(&self, ranks: usize, threads: usize) -> Result<Vec<Binding>, LaunchError> {
        let in_turn = |bindings: Vec<Binding>| Ok(bindings.into_iter().cycle().take(ranks).collect());
        let map_by = self.policy.map_by;
        let level = match &self.policy.bind_to {
            Some(BindTo::Nothing) => return in_turn(vec![self.unbound()]),
            Some(BindTo::Listed(lists)) => return in_turn(lists.iter().cloned().map(Binding).collect()),
            Some(BindTo::Parts(level, width)) => {
                let all = parts(&self.cpus, *level);
                return in_turn(
                    all.chunks_exact(all.len().min(*width)).map(|run| Binding::of(&run.concat())).collect(),
                );
            }
            Some(BindTo::Part(level)) => Some(*level),
            None => None,
        };
        let domains = match map_by.level.or(level) {
            // Dealing out to these is filling the machine in order.
            Some(Level::Core | Level::Thread) | None if map_by.per_part.is_none() => vec![&self.cpus[..]],
            level => parts(&self.cpus, level.unwrap_or(Level::Machine)),
        };
        let mut members = vec![Vec::new(); domains.len()];
        (0..ranks).for_each(|rank| members[rank / map_by.per_part.unwrap_or(1) % domains.len()].push(rank));

        let mut bindings = vec![self.unbound(); ranks];
        for (domain, members) in domains.iter().zip(members).filter(|(_, members)| !members.is_empty()) {
            let shares = match (level, map_by.cores_each) {
                (None, None) if members.len() <= domain.len() => divide(domain, members.len(), threads),
                (None, None) if domains.len() == 1 => continue,
                (None, None) => vec![domain.to_vec()],
                (None | Some(Level::Core | Level::Thread), _) => self.seats(domain, members.len())?,
                (Some(level), _) => self.seats(domain, members.len())?.iter().map(|it| self.widen(it, level)).collect(),
            };
            members.iter().zip(shares.iter().cycle()).for_each(|(rank, share)| bindings[*rank] = Binding::of(share));
        }
        Ok(bindings)
    }

    fn unbound(&self) -> Binding {
        if self.policy.within.is_some() { Binding::of(&self.cpus) } else { Binding::default() }
    }

    /// Places in `domain` for ranks that get a fixed number of cores each, or of hardware threads if cores are too few.
    fn seats(&self, domain: &[Cpu], ranks: usize) -> Result<Vec<Vec<Cpu>>, LaunchError> {
        let MapBy { level, cores_each, counts_threads, may_overlap, .. } = self.policy.map_by;
        let (cores, width) = (parts(domain, Level::Core), cores_each.unwrap_or(1));
        let is_by_thread = counts_threads || level == Some(Level::Thread);
        let to_thread = self.policy.bind_to == Some(BindTo::Part(Level::Thread));
        if cores_each.is_some() && ranks * width > domain.len() && !may_overlap {
            let cpus = Binding::of(domain).ranges();
            let remedy = "use fewer, or --oversubscribe";
            return Err(LaunchError::usage(format!(
                "{ranks} ranks with PE={width} do not fit on CPUs {cpus}; {remedy}"
            )));
        }
        let units = if !is_by_thread && !to_thread && ranks * width <= cores.len() {
            cores
        } else if is_by_thread || width > 1 {
            parts(domain, Level::Thread)
        } else {
            // Every core is used once before any is used twice.
            let nth_of_each = |nth: usize| cores.iter().filter_map(move |core| core.get(nth..=nth));
            (0..domain.len()).flat_map(nth_of_each).take(domain.len()).collect()
        };
        Ok(units.chunks_exact(width.min(units.len())).map(<[_]>::concat).collect())
    }

    /// The whole parts that `seat` touches.
    fn widen(&self, seat: &[Cpu], level: Level) -> Vec<Cpu> {
        self.cpus.iter().filter(|cpu| seat.iter().any(|own| own.part(level) == cpu.part(level))).copied().collect()
    }
}
