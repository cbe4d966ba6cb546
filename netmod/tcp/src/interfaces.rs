//! This node's addresses, which of them to offer, and which interfaces become rails.

use std::cmp::Reverse;
use std::net::IpAddr;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::os::unix::fs::MetadataExt;
use std::{fs, io};

use ipnet::IpNet;
use nemra_base::{Error, ErrorKind, Result};
use nix::errno::Errno;
use nix::ifaddrs::getifaddrs;
use nix::net::if_::InterfaceFlags;
use nix::sys::socket::SockaddrStorage;

use crate::card::ADDRESSES;

/// An address of an interface that is up.
#[derive(Clone, Debug)]
pub(crate) struct Interface {
    pub(crate) name: String,
    pub(crate) address: IpAddr,
    /// The length of its subnet's prefix.
    pub(crate) prefix: u8,
    pub(crate) has_carrier: bool,
}

impl Interface {
    /// The name as the kernel takes it.
    pub(crate) fn padded_name(&self) -> [u8; 16] {
        std::array::from_fn(|index| self.name.as_bytes().get(index).copied().unwrap_or(0))
    }

    /// Fails if it is down or has lost its carrier. Any `socket` will do to ask.
    pub(crate) fn check(&self, socket: BorrowedFd<'_>) -> nix::Result<()> {
        // SAFETY: all zeroes are a valid request, the call writes only within it, and then the flags are what it holds.
        let flags = unsafe {
            let mut request = libc::ifreq { ifr_name: self.padded_name().map(|byte| byte as _), ..std::mem::zeroed() };
            Errno::result(libc::ioctl(socket.as_raw_fd(), libc::SIOCGIFFLAGS, &raw mut request))?;
            request.ifr_ifru.ifru_flags
        };
        if i32::from(flags) & libc::IFF_RUNNING == 0 { Err(Errno::ENETDOWN) } else { Ok(()) }
    }
}

/// What all of a rank's rails know of its node.
pub(crate) struct Node {
    pub(crate) stack: [u8; 24],
    pub(crate) offered: Vec<Interface>,
    /// Every address, offered or not.
    pub(crate) own: Vec<IpAddr>,
}

impl Node {
    /// `choice` is the value of `tcp_interfaces`.
    pub(crate) fn survey(choice: Option<&str>) -> Result<Self> {
        let all = list().map_err(|error| Error::system("list the network interfaces", error))?;
        Ok(Self {
            offered: choose(&all, choice)?,
            stack: stack().map_err(|error| Error::system("identify this node in /proc", error))?,
            own: all.iter().map(|it| it.address).collect(),
        })
    }
}

fn list() -> io::Result<Vec<Interface>> {
    let up = getifaddrs()?.filter(|entry| entry.flags.contains(InterfaceFlags::IFF_UP));
    let interfaces = up.filter_map(|entry| {
        Some(Interface {
            name: entry.interface_name,
            address: ip(entry.address?)?,
            prefix: entry.netmask.and_then(ip).and_then(|mask| ipnet::ip_mask_to_prefix(mask).ok()).unwrap_or(0),
            has_carrier: entry.flags.contains(InterfaceFlags::IFF_LOWER_UP),
        })
    });
    Ok(interfaces.collect())
}

fn ip(address: SockaddrStorage) -> Option<IpAddr> {
    let v4 = address.as_sockaddr_in().map(|v4| v4.ip().into());
    v4.or_else(|| address.as_sockaddr_in6().map(|v6| v6.ip().into()))
}

/// The speed that an interface declares, or zero.
pub(crate) fn megabits(name: &str) -> u32 {
    let text = fs::read_to_string(format!("/sys/class/net/{name}/speed")).unwrap_or_default();
    text.trim().parse().unwrap_or(0)
}

/// The first offered address of each of the `most` fastest interfaces. A lone interface needs no rail of its own.
pub(crate) fn for_rails(offered: &[Interface], most: usize, megabits: impl Fn(&str) -> u32) -> Vec<Interface> {
    let mut chosen = Vec::<Interface>::new();
    // A name such as `eth0:1` labels a further address.
    for interface in offered.iter().filter(|it| it.has_carrier) {
        if chosen.iter().all(|other| other.name.split(':').next() != interface.name.split(':').next()) {
            chosen.push(interface.clone());
        }
    }
    chosen.sort_by_cached_key(|interface| Reverse(megabits(&interface.name)));
    chosen.truncate(if chosen.len().min(most) < 2 { 0 } else { most });
    chosen
}

/// Names the calling thread's network stack, apart from every other on any node.
fn stack() -> io::Result<[u8; 24]> {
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
fn choose(all: &[Interface], choice: Option<&str>) -> Result<Vec<Interface>> {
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
            Interface { name: name.to_owned(), address: address.parse().unwrap(), prefix: 16, has_carrier: true }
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
    fn the_fastest_interfaces_with_a_carrier_become_rails_if_there_are_two() {
        let offered = ["eth0", "eth0:1", "docker0", "ib0", "eth1", "eth0"].map(|name| Interface {
            name: name.to_owned(),
            address: [10, 0, 0, 1].into(),
            prefix: 8,
            has_carrier: name != "docker0",
        });
        let rails = |offered, most| {
            let chosen = for_rails(offered, most, |name| if name == "ib0" { 100_000 } else { 1000 });
            Vec::from_iter(chosen.into_iter().map(|it| it.name)).join(" ")
        };
        assert_eq!([4, 2, 1].map(|most| rails(&offered, most)), ["ib0 eth0 eth1", "ib0 eth0", ""]);
        assert_eq!(rails(&offered[..3], 4), "");
    }

    #[test]
    fn a_choice_that_cannot_work_says_why() {
        let refusal = |choice| offered(Some(choice)).unwrap_err().to_string();
        assert!(refusal("eht0").contains("eth0 10.1.2.3"));
        assert!(refusal("10.1.0.0/33").contains("neither an interface nor a subnet"));
        assert!(refusal("eth0,^docker0").contains("not both"));
    }
}
