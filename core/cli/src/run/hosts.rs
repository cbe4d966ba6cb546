//! Lists and files of hosts, in the forms of MPICH and Open MPI.

use std::env;
use std::net::IpAddr;
use std::path::Path;

use nix::ifaddrs::getifaddrs;

use super::{LaunchError, text_file};
use crate::identity::host_name;

/// One mention of a host.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Host {
    pub(super) name: String,
    pub(super) slots: Option<u32>,
    /// The most ranks that it takes, even if the job has more ranks than slots.
    pub(super) most: Option<u32>,
}

pub(super) fn parse_list(list: &str) -> Result<Vec<Host>, String> {
    list.split(',').filter(|entry| !entry.trim().is_empty()).map(parse).collect()
}

pub(super) fn read_file(path: &Path) -> Result<Vec<Host>, LaunchError> {
    let mut hosts = Vec::new();
    for (line, number) in text_file::read(path)?.lines().zip(1..) {
        let listed = parse_list(line.split('#').next().unwrap_or_default());
        hosts.extend(listed.map_err(|why| LaunchError::usage(text_file::origin(path, number) + &why))?);
    }
    if hosts.is_empty() {
        return Err(LaunchError::usage(format!("`{}` names no host", path.display())));
    }
    Ok(hosts)
}

/// Reads `a`, `a:4`, `a 4` or `a slots=4 max_slots=8`.
fn parse(entry: &str) -> Result<Host, String> {
    let entry = entry.trim();
    let first = entry.split_whitespace().next().unwrap_or_default();
    let (name, rest) = match entry.strip_prefix('[').and_then(|rest| rest.split_once(']')) {
        Some(bracketed) => bracketed,
        None if first.parse::<IpAddr>().is_ok() => entry.split_at(first.len()),
        None => entry.split_at(first.find(':').unwrap_or(first.len())),
    };
    // Launchers give the name to ssh, and through a shell. It must be neither an option nor a command there.
    let is_plain = |it: char| it.is_ascii_alphanumeric() || "-_.@".contains(it);
    let is_name = name.starts_with(|it: char| it.is_ascii_alphanumeric()) && name.chars().all(is_plain);
    if !is_name && name.parse::<IpAddr>().is_err() {
        return Err(format!("`{}` is no host name", first.escape_debug()));
    }

    let mut host = Host { name: name.to_owned(), slots: None, most: None };
    let rest = rest.replace(':', " ").replace('=', " = ");
    let mut words = rest.split_whitespace().peekable();
    while let Some(word) = words.next() {
        let (key, value) = match words.next_if_eq(&"=") {
            Some(_) => (word.to_ascii_lowercase(), words.next().unwrap_or_default()),
            None => ("slots".to_owned(), word),
        };
        let field = match &*key {
            "slots" | "cpu" | "count" => &mut host.slots,
            "max_slots" | "max-slots" => &mut host.most,
            _ => return Err(format!("`{word}` is unknown; a host takes `slots=N` and `max_slots=N`")),
        };
        let count =
            value.parse().map_err(|_| format!("`{}` is no number of slots for {name}", value.escape_debug()))?;
        if field.replace(count).is_some() {
            return Err(format!("{name} has two numbers of slots"));
        }
    }
    host.slots = host.slots.or(host.most);
    Ok(host)
}

/// The names under which users may list this machine. No name server is asked, since that can take seconds.
pub(super) struct ThisMachine {
    /// The one for other nodes and launchers.
    pub(super) name: String,
    host_name: String,
    addresses: Vec<IpAddr>,
}

impl ThisMachine {
    pub(super) fn new() -> Self {
        let addresses = getifaddrs().into_iter().flatten().filter_map(|interface| {
            let address = interface.address?;
            address.as_sockaddr_in().map(|it| it.ip().into()).or(address.as_sockaddr_in6().map(|it| it.ip().into()))
        });
        let name = env::var("SLURMD_NODENAME").unwrap_or_else(|_| host_name());
        Self { name, host_name: host_name().to_ascii_lowercase(), addresses: addresses.collect() }
    }

    pub(super) fn is(&self, name: &str) -> bool {
        if let Ok(address) = name.parse::<IpAddr>() {
            return address.is_loopback() || self.addresses.contains(&address);
        }
        let name = name.to_ascii_lowercase();
        let shortens = |short: &str, full: &str| full.split('.').next() == Some(short);
        [&self.host_name, &self.name.to_ascii_lowercase(), "localhost"]
            .iter()
            .any(|own| *own == name || shortens(own, &name) || shortens(&name, own))
    }
}
