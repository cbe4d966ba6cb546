//! The speed of each rail in the survey of pairs, and the search for slow ones.

use std::collections::BTreeMap;

use nemra::Job;
use serde::{Deserialize, Serialize};

use super::report::figure;
use super::test::Unit;
use crate::error::Result;

/// A rail or a link is slow if it is this many times worse than the best quarter of those on its netmod.
pub(super) const SLOW: f64 = 2.0;

/// One rail between two ranks, as `rank` sees it.
#[derive(Serialize, Deserialize)]
pub(super) struct RailSpeed {
    rank: usize,
    peer: usize,
    netmod: String,
    label: String,
    /// In MB/s. There is none if the rail is down.
    value: Option<f64>,
    slow: bool,
}

/// The rails that have just brought long messages from `peer`, and those that are down.
pub(super) fn speeds(job: &Job, peer: usize) -> Result<Vec<RailSpeed>> {
    let rails = job.rails(peer)?.into_iter().filter(|rail| rail.is_down() || rail.speed().is_some());
    let speeds = rails.map(|rail| RailSpeed {
        rank: job.rank(),
        peer,
        netmod: rail.netmod().to_owned(),
        label: rail.label().to_owned(),
        value: rail.speed().map(|speed| speed / 1e6),
        slow: false,
    });
    Ok(speeds.collect())
}

/// Marks the slow ones. A pair's only rail says no more than the pair's own figure, and so is left out.
pub(super) fn judge(mut rails: Vec<RailSpeed>) -> Vec<RailSpeed> {
    let mut counts = BTreeMap::<_, usize>::new();
    rails.iter().for_each(|rail| *counts.entry((rail.rank, rail.peer)).or_default() += 1);
    rails.retain(|rail| rail.value.is_none() || counts[&(rail.rank, rail.peer)] > 1);
    let mut measured = Vec::from_iter(rails.iter_mut().filter_map(|rail| Some((rail.value?, rail))));
    measured.sort_by(|(a, one), (b, other)| one.netmod.cmp(&other.netmod).then(b.total_cmp(a)));
    for alike in measured.chunk_by_mut(|(_, one), (_, other)| one.netmod == other.netmod) {
        let good = alike[(alike.len() - 1) / 4].0;
        alike.iter_mut().for_each(|(value, rail)| rail.slow = SLOW * *value < good);
    }
    rails
}

/// One line for each slow or lost rail between two hosts, however many ranks they have.
pub(super) fn findings(rails: &[RailSpeed], hosts: &[String]) -> Vec<String> {
    let mut lines = BTreeMap::new();
    for RailSpeed { rank, peer, label, value, .. } in rails.iter().filter(|rail| rail.slow || rail.value.is_none()) {
        let ends = format!("{label} of rank {rank} ({}) to rank {peer} ({})", hosts[*rank], hosts[*peer]);
        let line = match value {
            Some(value) => format!("slow rail: {ends}, {} {}", figure(*value), Unit::Megabytes),
            None => format!("rail down: {ends}"),
        };
        lines.entry((&hosts[*rank], &hosts[*peer], label)).or_insert(line);
    }
    lines.into_values().collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_slow_or_lost_rail_is_named_once_for_two_hosts_and_a_lone_one_is_not() {
        let rail = |(rank, peer, label, value): (_, _, &str, _)| {
            let netmod = label.split(' ').next().unwrap().to_owned();
            RailSpeed { rank, peer, netmod, label: label.to_owned(), value, slow: false }
        };
        let rails = [
            (2, 0, "tcp a", Some(100.0)),
            (2, 0, "tcp b", Some(20.0)),
            (2, 1, "tcp a", Some(90.0)),
            (2, 1, "tcp b", Some(25.0)),
            (3, 0, "verbs c", None),
            (3, 0, "tcp a", Some(60.0)),
            (3, 2, "tcp a", Some(10.0)),
        ];
        let found = findings(&judge(rails.map(rail).into()), &["x", "x", "y", "z"].map(String::from));
        let slow = "slow rail: tcp b of rank 2 (y) to rank 0 (x), 20.00 MB/s";
        assert_eq!(found, [slow, "rail down: verbs c of rank 3 (z) to rank 0 (x)"]);
    }
}
