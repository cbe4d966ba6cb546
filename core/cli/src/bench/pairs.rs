//! The survey of every pair of ranks, and the search for slow links and nodes in it.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;

use nemra::Job;
use nemra_base::params::Size;
use serde::{Deserialize, Serialize};

use super::messages::{Link, PingPong, Stream};
use super::rails::{self, RailSpeed, SLOW};
use super::report::{Row, figure};
use super::sweep::Plan;
use super::test::{Test, Unit};
use super::timing::Participants;
use crate::columns::columns;
use crate::error::{Result, say};
use crate::identity::host_name;
use crate::joining::{gather, share};

/// There are many pairs, so their batches are this many times shorter.
const BATCH_DIVISOR: u32 = 8;
/// A matrix of more ranks would not fit a screen.
const WIDEST: usize = 32;
/// What sets the names of the survey's tests apart in CSV and JSON.
const PREFIX: &str = "pairs-";

#[derive(Serialize, Deserialize)]
pub(super) struct Survey {
    /// By rank.
    pub(super) hosts: Vec<String>,
    pub(super) links: Vec<Measured>,
    slow_hosts: Vec<String>,
    rails: Vec<RailSpeed>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Measured {
    #[serde(flatten)]
    pub(super) row: Row,
    pub(super) from: usize,
    pub(super) to: usize,
    pub(super) slow: bool,
}

pub(super) fn survey(job: &Job, plan: &Plan) -> Result<Survey> {
    let (world, me, sizes) = (job.world(), job.rank(), Test::Pairs.sizes(&plan.sizes));
    let hosts = share(&world, gather(&world, host_name())?)?;
    let (turns, mut links, mut speeds) = (turns(&hosts), Vec::new(), Vec::new());
    for (number, turn) in turns.iter().enumerate() {
        if me == 0 && number.is_multiple_of(turns.len().div_ceil(10)) {
            say(&format!("measuring pairs (turn {} of {})", number + 1, turns.len()));
        }
        if let Some(&(from, to)) = turn.iter().find(|(from, to)| me == *from || me == *to) {
            let (link, participants) =
                (Link::new(job, from + to - me, plan.registered), Participants::pair(&world, from, to));
            let (netmod, small, large) = (job.route(link.peer)?, sizes[0], sizes[sizes.len() - 1]);
            let latency = participants.time(&mut PingPong::new(link.clone(), small)?, plan.batch / BATCH_DIVISOR)?;
            let bandwidth = participants.time(&mut Stream::new(link, large, false)?, plan.batch / BATCH_DIVISOR)?;
            let rows = [
                Row::new(Test::Latency, netmod, small, 2, &latency),
                Row::new(Test::Bandwidth, netmod, large, 2, &bandwidth),
            ];
            let rows = rows.map(|row| Row { test: format!("{PREFIX}{}", row.test), ..row });
            links.extend(rows.into_iter().filter(|_| me == from).map(|row| Measured { row, from, to, slow: false }));
            if me == to {
                speeds.extend(rails::speeds(job, from)?);
            }
        }
        Participants::everyone(&world).meet()?;
    }
    let rails = rails::judge(gather(&world, speeds)?.into_iter().flatten().collect());
    Ok(Survey { rails, ..Survey::judge(hosts, gather(&world, links)?.into_iter().flatten().collect()) })
}

/// Every pair once, in turns. Pairs of one turn share no host, so that they do not compete for a CPU or an adapter.
fn turns(hosts: &[String]) -> Vec<Vec<(usize, usize)>> {
    let (ranks, mut turns, mut free) = (hosts.len(), Vec::<Vec<_>>::new(), BTreeMap::new());
    // Pairs with the same sum share no rank, so this order fills the turns.
    for sum in 0..ranks {
        for (from, to) in (0..ranks).map(|from| (from, (ranks + sum - from) % ranks)).filter(|(from, to)| from < to) {
            let ends = [&hosts[from], &hosts[to]];
            let turn = ends.iter().filter_map(|host| free.get(host).copied()).max().unwrap_or(0);
            free.extend(ends.map(|host| (host, turn + 1)));
            turns.resize_with(turns.len().max(turn + 1), Vec::new);
            turns[turn].push((from, to));
        }
    }
    turns
}

impl Measured {
    fn test(&self) -> &str {
        self.row.test.trim_start_matches(PREFIX)
    }

    /// Less is better.
    fn cost(&self) -> f64 {
        if self.row.unit == Unit::Microseconds { self.row.value } else { self.row.value.recip() }
    }
}

impl Survey {
    fn judge(hosts: Vec<String>, mut links: Vec<Measured>) -> Self {
        // Loopback is no measure for a network, even on the same netmod.
        let kind = |link: &Measured| (link.row.unit as u8, link.row.netmod.clone(), hosts[link.from] == hosts[link.to]);
        links.sort_by(|a, b| kind(a).cmp(&kind(b)).then(a.cost().total_cmp(&b.cost())));
        for alike in links.chunk_by_mut(|a, b| kind(a) == kind(b)) {
            let good = alike[(alike.len() - 1) / 4].cost();
            alike.iter_mut().for_each(|link| link.slow = link.cost() > SLOW * good);
        }
        links.sort_by_key(|link| (link.row.unit as u8, link.from, link.to));

        // For each host, all the others, and those to which a link is slow.
        let mut reach = BTreeMap::<_, [BTreeSet<_>; 2]>::new();
        for link in links.iter().filter(|link| hosts[link.from] != hosts[link.to]) {
            for (near, far) in [(link.from, link.to), (link.to, link.from)] {
                let [all, slow] = reach.entry(&hosts[near]).or_default();
                all.insert(&hosts[far]);
                slow.extend(link.slow.then_some(&hosts[far]));
            }
        }
        let slow = reach.into_iter().filter(|(_, [all, slow])| 2 * slow.len() > all.len().max(2));
        Self { slow_hosts: slow.map(|(host, _)| host.clone()).collect(), hosts, links, rails: Vec::new() }
    }

    pub(super) fn matrices(&self) -> String {
        let ranks = self.hosts.len();
        if ranks > WIDEST {
            return format!("{ranks} ranks are too many for a matrix; --format csv gives every pair.\n\n");
        }
        let mut text = String::new();
        for links in self.links.chunk_by(|a, b| a.row.test == b.row.test) {
            let (test, Row { bytes, unit, .. }) = (links[0].test(), &links[0].row);
            let netmods = Vec::from_iter(BTreeSet::from_iter(links.iter().map(|link| &*link.row.netmod))).join("+");
            let heads = ["rank", "host"].map(String::from).into_iter().chain((0..ranks).map(|to| format!("{to} ")));
            let mut rows = vec![heads.collect::<Vec<_>>()];
            for (rank, host) in self.hosts.iter().enumerate() {
                rows.push([vec![rank.to_string(), host.clone()], vec!["- ".to_owned(); ranks]].concat());
            }
            for link in links {
                let cell = figure(link.row.value) + if link.slow { "*" } else { " " };
                rows[1 + link.from][2 + link.to].clone_from(&cell);
                rows[1 + link.to][2 + link.from] = cell;
            }
            let _ = writeln!(text, "{test} of each pair at {} over {netmods} ({unit})", Size(*bytes));
            text += &(columns(&rows, 2) + "\n");
        }
        text
    }

    pub(super) fn findings(&self) -> Vec<String> {
        let is_explained = |rank: usize| self.slow_hosts.contains(&self.hosts[rank]);
        let nodes = self.slow_hosts.iter().map(|host| format!("slow node: {host}, to most of the others"));
        let links = self.links.iter().filter(|link| link.slow && !is_explained(link.from) && !is_explained(link.to));
        let links = links.map(|link @ Measured { row, from, to, .. }| {
            let ends = format!("rank {from} ({}) to rank {to} ({})", self.hosts[*from], self.hosts[*to]);
            format!("slow link: {ends} over {}, {} {} {}", row.netmod, link.test(), figure(row.value), row.unit)
        });
        let mut findings: Vec<_> = nodes.chain(links).chain(rails::findings(&self.rails, &self.hosts)).collect();
        if findings.is_empty() {
            findings.push(format!("no link is {SLOW} times worse than the best quarter on its netmod"));
        }
        findings
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn hosts(names: &str) -> Vec<String> {
        names.chars().map(String::from).collect()
    }

    fn findings(names: &str, test: Test, value: impl Fn(usize, usize) -> f64) -> Vec<String> {
        let link = |(from, to)| {
            let netmod = if names[from..=from] == names[to..=to] { "shm" } else { "tcp" }.to_owned();
            let (value, unit) = (value(from, to), test.unit());
            let row = Row {
                test: test.to_string(),
                netmod,
                bytes: 8,
                value,
                unit,
                p50: None,
                p99: None,
                p999: None,
                spread: None,
                ranks: 2,
            };
            Measured { row, from, to, slow: false }
        };
        Survey::judge(hosts(names), turns(&hosts(names)).concat().into_iter().map(link).collect()).findings()
    }

    #[test]
    fn every_pair_has_one_turn_and_no_host_has_two_pairs_at_once() {
        for names in ["ab", "abc", "aaaa", "aabbcc", "abcdefghijklmnop"] {
            let (hosts, turns) = (hosts(names), turns(&hosts(names)));
            let pairs = names.len() * (names.len() - 1) / 2;
            assert_eq!((turns.concat().len(), BTreeSet::from_iter(turns.concat()).len()), (pairs, pairs));
            for turn in &turns {
                let used = Vec::from_iter(turn.iter().flat_map(|&(a, b)| BTreeSet::from([&hosts[a], &hosts[b]])));
                assert_eq!(BTreeSet::from_iter(&used).len(), used.len());
            }
        }
        assert!(turns(&hosts("abcdefghijklmnop")).len() <= 16);
    }

    #[test]
    fn a_slow_link_and_a_slow_node_are_told_apart() {
        let link = findings("abcd", Test::Latency, |from, to| if (from, to) == (1, 3) { 50.0 } else { 10.0 });
        assert_eq!(link, ["slow link: rank 1 (b) to rank 3 (d) over tcp, latency 50.00 us"]);
        let node = findings("abcd", Test::Bandwidth, |from, to| if from == 2 || to == 2 { 100.0 } else { 1000.0 });
        assert_eq!(node, ["slow node: c, to most of the others"]);
    }

    #[test]
    fn the_network_is_not_slow_for_being_slower_than_shared_memory() {
        let found = findings("aaab", Test::Latency, |_, to| if to == 3 { 10.0 } else { 0.2 });
        assert!(found[0].starts_with("no link"), "{found:?}");
    }
}
