//! What was measured: the version, and the hosts, routes and devices of the job.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::fs;

use nemra::Job;
use serde::{Deserialize, Serialize};

use crate::error::Result;
use crate::identity::host_name;
use crate::joining::gather;

/// Longer lists are cut short, except in JSON.
const MOST_NAMED: usize = 4;

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Setup {
    pub(super) version: String,
    /// Each once, in the order of their first ranks.
    pub(super) hosts: Vec<String>,
    ranks: usize,
    /// For each netmod that was used, the rails that carried data. Shared memory's device is the processor.
    routes: BTreeMap<String, BTreeSet<String>>,
}

impl Setup {
    /// Call it after the tests. Only rank 0's is whole.
    pub(super) fn of(job: &Job) -> Result<Self> {
        let counters = job.counters();
        let used = counters.iter().filter(|counter| counter.name().starts_with("rail_bytes_") && counter.value() > 0);
        let mut devices = Vec::from_iter(used.filter_map(|it| Some((it.netmod().to_owned(), it.rail()?.to_owned()))));
        if (0..job.size()).any(|peer| job.route(peer).is_ok_and(|route| route == "shm")) {
            devices.push(("shm".to_owned(), processor()));
        }
        let mut setup = Self { version: env!("CARGO_PKG_VERSION").to_owned(), ranks: job.size(), ..Self::default() };
        let mut seen = HashSet::new();
        for (host, devices) in gather(&job.world(), (host_name(), devices))? {
            setup.hosts.extend(seen.insert(host.clone()).then_some(host));
            for (netmod, label) in devices {
                let device = label.strip_prefix(&format!("{netmod} ")).unwrap_or(&label).to_owned();
                setup.routes.entry(netmod).or_default().insert(device);
            }
        }
        Ok(setup)
    }

    /// For a job on one machine, where TCP takes the loopback whichever interface's address it dials.
    pub(super) fn note_loopback(&mut self) {
        self.routes.entry("tcp".to_owned()).and_modify(|devices| *devices = BTreeSet::from(["lo".to_owned()]));
    }

    /// Adds the routes of another job on the same hosts.
    pub(super) fn merge(&mut self, mut other: Self) {
        other.routes.append(&mut self.routes);
        *self = other;
    }

    pub(super) fn caption(&self) -> String {
        format!("nemra {}, {} ranks on {}", self.version, self.ranks, listed(&self.hosts))
    }

    /// The devices of a route such as `tcp` or `shm+tcp`.
    pub(super) fn devices(&self, route: &str) -> String {
        let each = route.split('+').filter_map(|netmod| self.routes.get(netmod)).map(listed);
        Vec::from_iter(each).join(" + ")
    }

    /// The caption, and a line for each netmod.
    pub(super) fn lines(&self) -> impl Iterator<Item = String> {
        let routes = self.routes.iter().map(|(netmod, devices)| format!("{netmod}: {}", listed(devices)));
        [self.caption()].into_iter().chain(routes)
    }
}

fn processor() -> String {
    let text = fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
    let model = text.lines().find_map(|line| line.strip_prefix("model name")?.split_once(':'));
    model.map_or(std::env::consts::ARCH, |(_, name)| name.trim()).to_owned()
}

/// The names on one line of printable text.
pub(super) fn listed<'a>(names: impl IntoIterator<Item = &'a String>) -> String {
    let mut names = names.into_iter();
    let first = Vec::from_iter(names.by_ref().take(MOST_NAMED).map(|name| name.replace(char::is_control, "?")));
    match names.count() {
        0 => first.join(", "),
        more => format!("{} and {more} more", first.join(", ")),
    }
}
