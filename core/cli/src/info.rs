//! `nemra info`: what this node can use, how nemra is set up, and which routes a job takes.

use std::collections::BTreeSet;
use std::fmt::Write;

use clap::{Args, ValueEnum};
use nemra::info::{Netmod, Parameter, Rail, Source};
use nemra::{Builder, Job};
use nemra_base::params::Size;
use serde::{Deserialize, Serialize};

use crate::columns::columns;
use crate::error::{Result, print};
use crate::identity::{host_name, launcher_rank};
use crate::joining::{JoinArgs, builder, gather};

/// A matrix of more ranks would not fit a screen.
const WIDEST: usize = 16;

const EXAMPLES: &str = "\
Examples:
  nemra info                         the netmods of this node, and how to get those that are missing
  nemra info --params                every parameter, with its value, source and help
  nemra info --format json
  srun --mpi=pmi2 -N 4 nemra info    also the route and the rails between each pair of ranks";

/// Show the netmods, the parameters and, under a launcher, the routes
#[derive(Args)]
#[command(after_help = EXAMPLES, args_override_self = true)]
pub(crate) struct InfoArgs {
    /// List every parameter, with its value, source and help
    #[arg(long)]
    params: bool,

    /// How to print it
    #[arg(long, default_value = "table", ignore_case = true)]
    format: Format,

    #[command(flatten)]
    join: JoinArgs,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Format {
    Table,
    Json,
}

#[derive(Serialize)]
struct Info {
    version: &'static str,
    host: String,
    netmods: Vec<NetmodEntry>,
    parameters: Vec<ParameterEntry>,
    job: Option<JobEntry>,
}

#[derive(Clone, Serialize, Deserialize)]
struct NetmodEntry {
    name: String,
    usable: bool,
    selected: bool,
    details: Vec<String>,
    eager_bytes: Option<usize>,
    problem: Option<String>,
}

#[derive(Serialize)]
struct ParameterEntry {
    name: &'static str,
    value: String,
    source: String,
    default: &'static str,
    kind: &'static str,
    help: &'static str,
    #[serde(skip)]
    is_set: bool,
}

#[derive(Serialize)]
struct JobEntry {
    bootstrap: &'static str,
    ranks: Vec<RankEntry>,
}

#[derive(Serialize, Deserialize)]
struct RankEntry {
    host: String,
    netmods: Vec<NetmodEntry>,
    /// To each rank.
    routes: Vec<String>,
    /// To the ranks of other nodes.
    rails: Vec<PeerRails>,
}

/// A run of peers to which the same rails lead.
#[derive(Serialize, Deserialize)]
struct PeerRails {
    first: usize,
    last: usize,
    rails: Vec<RailEntry>,
}

#[derive(PartialEq, Eq, Serialize, Deserialize)]
struct RailEntry {
    label: String,
    state: String,
}

impl InfoArgs {
    pub(crate) fn run(self) -> Result<()> {
        let builder = builder(&self.join.settings());
        let parameters: Vec<_> = builder.parameters()?.iter().map(ParameterEntry::from).collect();
        let netmods: Vec<_> = builder.netmods()?.iter().map(NetmodEntry::from).collect();
        let meets = parameters.iter().any(|it| matches!(it.name, "meet" | "rank" | "size") && !it.value.is_empty());
        // Alone, a netmod that was asked for and is unusable must be explained, not be an error.
        let job = match join(builder, meets || launcher_rank().is_some())? {
            Some(job) if job.bootstrap().is_some() => match survey(job, &netmods)? {
                None => return Ok(()),
                entry => entry,
            },
            _ => None,
        };
        let info = Info { version: env!("CARGO_PKG_VERSION"), host: host_name(), netmods, parameters, job };
        print(&match (self.format, self.params) {
            (Format::Json, _) => serde_json::to_string_pretty(&info).expect("plain data serialises") + "\n",
            (Format::Table, true) => info.parameters.iter().map(ParameterEntry::text).collect(),
            (Format::Table, false) => info.text(),
        })
    }
}

fn join(builder: Builder, is_rank: bool) -> Result<Option<Job>> {
    match builder.init() {
        // This is a launcher that offers no PMI, which is worth knowing.
        Err(error) if is_rank || error.kind() == nemra::ErrorKind::Bootstrap => Err(error.into()),
        joined => Ok(joined.ok()),
    }
}

/// Connects every pair of ranks. Only rank 0 gets the result.
fn survey(job: Job, netmods: &[NetmodEntry]) -> Result<Option<JobEntry>> {
    let routes = (0..job.size()).map(|peer| job.route(peer).map(String::from)).collect::<Result<_, _>>()?;
    let own = RankEntry { host: host_name(), netmods: netmods.to_vec(), routes, rails: rails_by_peer(&job)? };
    let ranks = gather(&job.world(), own)?;
    let entry = job.bootstrap().filter(|_| job.rank() == 0).map(|bootstrap| JobEntry { bootstrap, ranks });
    job.shutdown()?;
    Ok(entry)
}

fn rails_by_peer(job: &Job) -> Result<Vec<PeerRails>> {
    let mut all = Vec::<PeerRails>::new();
    for peer in 0..job.size() {
        let rails = Vec::from_iter(job.rails(peer)?.iter().map(RailEntry::from));
        match all.last_mut() {
            Some(run) if run.rails == rails => run.last = peer,
            _ => all.push(PeerRails { first: peer, last: peer, rails }),
        }
    }
    all.retain(|run| !run.rails.is_empty());
    Ok(all)
}

impl From<&Rail> for RailEntry {
    fn from(rail: &Rail) -> Self {
        let state = match (rail.is_up(), rail.is_down()) {
            (true, _) => "up",
            (_, true) => "down",
            _ => "spare",
        };
        Self { label: rail.label().to_owned(), state: state.to_owned() }
    }
}

impl From<&Netmod> for NetmodEntry {
    fn from(netmod: &Netmod) -> Self {
        Self {
            name: netmod.name().to_owned(),
            usable: netmod.problem().is_none(),
            selected: netmod.is_selected(),
            details: netmod.details().to_vec(),
            eager_bytes: netmod.eager_limit(),
            problem: netmod.problem().map(ToString::to_string),
        }
    }
}

impl From<&Parameter> for ParameterEntry {
    fn from(parameter: &Parameter) -> Self {
        Self {
            name: parameter.name(),
            value: parameter.value().to_owned(),
            source: match parameter.source() {
                Source::Program => "command line".to_owned(),
                other => other.to_string(),
            },
            default: parameter.default_value(),
            kind: parameter.kind(),
            help: parameter.help(),
            is_set: *parameter.source() != Source::Default,
        }
    }
}

impl ParameterEntry {
    fn setting(&self) -> String {
        let value = if self.value.is_empty() { "(unset)" } else { &self.value };
        format!("{} = {value}  [{}]", self.name, self.source)
    }

    fn text(&self) -> String {
        format!("{}\n    {}\n", self.setting(), self.help)
    }
}

impl Info {
    fn text(&self) -> String {
        let mut rows = Vec::new();
        for netmod in &self.netmods {
            let state = match (netmod.usable, netmod.selected) {
                (false, _) => "unusable",
                (true, false) => "left out",
                (true, true) => "usable",
            };
            let limits = netmod.eager_bytes.map(|eager| format!("messages up to {} go eagerly", Size(eager)));
            let problem = netmod.problem.iter().flat_map(|text| text.split_inclusive("; ").map(String::from));
            let mut heads = [netmod.name.clone(), state.to_owned()];
            for line in netmod.details.iter().cloned().chain(limits).chain(problem) {
                rows.push(std::mem::take(&mut heads).into_iter().chain([line]).collect());
            }
        }
        let mut text = format!("nemra {} on {}\n\n{}\n", self.version, self.host, columns(&rows, 3));
        let set = Vec::from_iter(self.parameters.iter().filter(|parameter| parameter.is_set));
        let _ = writeln!(text, "Parameters: {} of {} are set; --params lists all.", set.len(), self.parameters.len());
        text.extend(set.iter().map(|parameter| format!("  {}\n", parameter.setting())));
        text.extend(self.job.iter().map(|job| job.text(&self.netmods)));
        text
    }
}

impl JobEntry {
    fn text(&self, here: &[NetmodEntry]) -> String {
        let size = self.ranks.len();
        let mut rows = vec![vec!["rank".to_owned(), "host".to_owned()]];
        rows[0].extend((0..size).filter(|_| size <= WIDEST).map(|peer| peer.to_string()));
        for (rank, entry) in self.ranks.iter().enumerate() {
            let routes = if size <= WIDEST { entry.routes.clone() } else { vec![runs(&entry.routes)] };
            rows.push([vec![rank.to_string(), entry.host.clone()], routes].concat());
        }
        let mut text = format!("\nRoutes between {size} ranks ({}):\n{}", self.bootstrap, columns(&rows, usize::MAX));
        // The likely reason for a route that is worse than the rest.
        let lacks = self.ranks.iter().flat_map(|entry| {
            let missing = entry.netmods.iter().zip(here).filter(|(_, mine)| mine.usable);
            missing.filter_map(|(it, _)| Some(format!("{} lacks {}: {}\n", entry.host, it.name, it.problem.as_ref()?)))
        });
        text.extend(BTreeSet::from_iter(lacks));
        text + &self.rails_text()
    }

    fn rails_text(&self) -> String {
        let mut rows = vec![["rank", "to", "rails, the best first"].map(String::from).to_vec()];
        for (rank, entry) in self.ranks.iter().enumerate() {
            for PeerRails { first, last, rails } in &entry.rails {
                let rails = Vec::from_iter(rails.iter().map(|rail| format!("{} ({})", rail.label, rail.state)));
                rows.push(vec![rank.to_string(), span(*first, *last), rails.join(", ")]);
            }
        }
        if rows.len() == 1 { String::new() } else { format!("\nRails between nodes:\n{}", columns(&rows, usize::MAX)) }
    }
}

/// Routes as runs of ranks: `self 0, shm 1-7, tcp 8-63`.
fn runs(routes: &[String]) -> String {
    let mut next = 0;
    let runs = routes.chunk_by(|a, b| a == b).map(|run| {
        let first = next;
        next += run.len();
        format!("{} {}", run[0], span(first, next - 1))
    });
    runs.collect::<Vec<_>>().join(", ")
}

fn span(first: usize, last: usize) -> String {
    if first == last { first.to_string() } else { format!("{first}-{last}") }
}
