//! This node's addresses, and which of them to offer.

use std::net::IpAddr;
use std::os::unix::fs::MetadataExt;
use std::{fs, io};

use ipnet::IpNet;
use nemra_base::{Error, ErrorKind, Result};
use nix::ifaddrs::getifaddrs;
use nix::net::if_::InterfaceFlags;

use crate::card::ADDRESSES;

/// An address of an interface that is up.
#[derive(Clone, Debug)]
pub(crate) struct Interface {
    pub(crate) name: String,
    pub(crate) address: IpAddr,
}

pub(crate) fn list() -> io::Result<Vec<Interface>> {
    let up = getifaddrs()?.filter(|entry| entry.flags.contains(InterfaceFlags::IFF_UP));
    let interfaces = up.filter_map(|entry| {
        let address = entry.address?;
        let v4 = address.as_sockaddr_in().map(|v4| v4.ip().into());
        let address = v4.or_else(|| address.as_sockaddr_in6().map(|v6| v6.ip().into()))?;
        Some(Interface { name: entry.interface_name, address })
    });
    Ok(interfaces.collect())
}

/// Names the calling thread's network stack, apart from every other on any node.
pub(crate) fn stack() -> io::Result<[u8; 24]> {
    let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id")?.trim().replace('-', "");
    let boot = u128::from_str_radix(&boot, 16).map_err(io::Error::other)?;
    let mut stack = [0; 24];
    stack[..16].copy_from_slice(&boot.to_le_bytes());
    stack[16..].copy_from_slice(&fs::metadata("/proc/thread-self/ns/net")?.ino().to_le_bytes());
    Ok(stack)
}

/// Whether an address means the same to another node. A link-local IPv6 one would need that node's interface.
pub(crate) fn travels(address: IpAddr) -> bool {
    let link_local = matches!(address, IpAddr::V6(address) if address.is_unicast_link_local());
    !(link_local || address.is_loopback() || address.is_unspecified() || address.is_multicast())
}

/// The addresses to offer, given the value of `tcp_interfaces`.
pub(crate) fn choose(all: &[Interface], choice: Option<&str>) -> Result<Vec<Interface>> {
    let mut chosen: Vec<&Interface> = all.iter().collect();
    if let Some(choice) = choice {
        let refusal = |kind, why: String| Error::new(kind, format!("`tcp_interfaces` is `{choice}`, but {why}"));
        let excludes = choice.starts_with('^');
        let mut patterns = Vec::new();
        for word in choice.split(',').map(str::trim) {
            if word.starts_with('^') && !excludes {
                return Err(refusal(ErrorKind::Config, "it must either list or leave out, not both".to_owned()));
            }
            let word = word.trim_start_matches('^');
            let subnet = word.parse::<IpNet>().ok().or_else(|| word.parse::<IpAddr>().ok().map(IpNet::from));
            if subnet.is_none() && (word.is_empty() || word.contains('/')) {
                let why = format!("`{word}` is neither an interface nor a subnet such as `10.1.0.0/16`");
                return Err(refusal(ErrorKind::Config, why));
            }
            patterns.push((word, subnet));
        }
        let listed = |it: &Interface| {
            patterns.iter().any(|(name, subnet)| subnet.map_or(it.name == *name, |net| net.contains(&it.address)))
        };
        chosen.retain(|interface| listed(interface) != excludes);
        if chosen.is_empty() {
            let present: Vec<_> = all.iter().map(|it| format!("{} {}", it.name, it.address)).collect();
            let why = format!("that leaves none of this node's addresses: {}; see `ip address`", present.join(", "));
            return Err(refusal(ErrorKind::Unavailable, why));
        }
    }
    chosen.retain(|interface| travels(interface.address));
    // If there are too many, the surplus is usually temporary IPv6 addresses.
    chosen.sort_by_key(|interface| interface.address.is_ipv6());
    Ok(chosen.into_iter().take(ADDRESSES).cloned().collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn offered(choice: Option<&str>) -> Result<String> {
        let all = ["lo 127.0.0.1", "eth0 fe80::1", "eth0 fd00::1", "eth0 10.1.2.3", "docker0 172.17.0.1"].map(|line| {
            let (name, address) = line.split_once(' ').unwrap();
            Interface { name: name.to_owned(), address: address.parse().unwrap() }
        });
        Ok(choose(&all, choice)?.iter().map(|it| it.address.to_string()).collect::<Vec<_>>().join(" "))
    }

    #[test]
    fn interfaces_and_subnets_are_listed_or_left_out() {
        assert_eq!(offered(None).unwrap(), "10.1.2.3 172.17.0.1 fd00::1");
        assert_eq!(offered(Some("eth0")).unwrap(), "10.1.2.3 fd00::1");
        assert_eq!(offered(Some("ib0, 10.1.0.0/16,172.17.0.1")).unwrap(), "10.1.2.3 172.17.0.1");
        assert_eq!(offered(Some("^docker0,fd00::/8")).unwrap(), "10.1.2.3");
        assert_eq!(offered(Some("lo")).unwrap(), "");
    }

    #[test]
    fn a_choice_that_cannot_work_says_why() {
        let refusal = |choice| offered(Some(choice)).unwrap_err().to_string();
        assert!(refusal("eht0").contains("eth0 10.1.2.3"));
        assert!(refusal("10.1.0.0/33").contains("neither an interface nor a subnet"));
        assert!(refusal("eth0,^docker0").contains("not both"));
    }
}
