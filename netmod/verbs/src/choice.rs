//! Which port, address, partition and time-out to use. Pure functions of what the adapters report.

use std::cmp::Reverse;
use std::net::IpAddr;
use std::time::Duration;

use nemra_base::{Error, ErrorKind, Result};
use nemra_netmod::RegionKey;
use nemra_verbs::{Gid, GidEntry, GidKind, LinkLayer, Mtu, Port};

use crate::params::Params;

/// A segment's key has a word for each.
const MOST_RAILS: usize = size_of::<RegionKey>() / size_of::<u64>();

/// Seven is the most, but soft-RoCE takes it to mean for ever.
pub(crate) const RETRIES: u8 = 6;

/// The bit of a partition key that a limited member lacks.
pub(crate) const FULL_MEMBER: u16 = 0x8000;
/// DSCP 26 with congestion marks: what UCX uses, and so what most RoCE fabrics keep lossless.
const ROCE_CLASS: u8 = 106;

/// A port of one of the node's adapters.
#[derive(Clone, Debug)]
pub(crate) struct Candidate {
    pub(crate) device: String,
    pub(crate) port: Port,
    /// Whether the adapter is on the NUMA node that this rank runs on.
    pub(crate) near: bool,
    pub(crate) gigabits: u32,
    /// The traffic class that the site has set for the port.
    pub(crate) site_class: Option<u8>,
}

/// A port, and how it is used.
#[derive(Clone, Debug)]
pub(crate) struct Choice {
    pub(crate) device: String,
    pub(crate) port: Port,
    pub(crate) gid: GidEntry,
    /// Whether packets need the GID even within a subnet.
    pub(crate) global: bool,
    pub(crate) mtu: Mtu,
    pub(crate) pkey_index: u16,
    pub(crate) service_level: u8,
    pub(crate) traffic_class: u8,
}

impl Choice {
    pub(crate) fn pkey(&self) -> u16 {
        let pkey = self.port.pkeys.get(usize::from(self.pkey_index));
        pkey.filter(|_| self.port.link == LinkLayer::InfiniBand).copied().unwrap_or(0)
    }
}

pub(crate) fn unavailable(message: impl Into<String>) -> Error {
    Error::new(ErrorKind::Unavailable, message)
}

/// The candidates that the parameters allow: at least one, and the best first. Among equals, the ranks of a node take
/// turns by `index_on_node`.
pub(crate) fn choose(mut candidates: Vec<Candidate>, params: &Params, index_on_node: u32) -> Result<Vec<Choice>> {
    if !(1..=MOST_RAILS).contains(&params.verbs_rails.into()) {
        return Err(Error::new(ErrorKind::Config, format!("`verbs_rails` must be from 1 to {MOST_RAILS}")));
    }
    if params.verbs_service_level > 15 {
        return Err(Error::new(ErrorKind::Config, "`verbs_service_level` must be from 0 to 15"));
    }
    candidates.retain(|it| params.verbs_port.is_none_or(|number| number == it.port.number));
    // Fabric and rate count before the distance, or half of a node's ranks could end up on its storage network.
    let merit = |it: &Candidate| {
        let fabric = (it.port.link != LinkLayer::InfiniBand, it.port.gids.iter().map(remoteness).min());
        (!it.port.active, it.port.gids.is_empty(), fabric, Reverse(it.gigabits), !it.near)
    };
    candidates.sort_by_cached_key(|it| (merit(it), it.device.clone()));
    if let Some(best) = candidates.first().map(|best| (merit(best), subnet(&best.port))) {
        let (mut equals, others): (Vec<_>, _) =
            candidates.into_iter().partition(|it| (merit(it), subnet(&it.port)) == best);
        let turn = index_on_node as usize % equals.len();
        equals.rotate_left(turn);
        candidates = [equals, others].concat();
    }
    let (mut choices, mut first_error) = (Vec::new(), None);
    for candidate in candidates {
        match settle(candidate, params) {
            Ok(choice) => choices.push(choice),
            Err(error) => _ = first_error.get_or_insert(error),
        }
    }
    if !choices.is_empty() {
        choices.truncate(params.verbs_rails.into());
        return Ok(choices);
    }
    Err(first_error.unwrap_or_else(|| unavailable("no RDMA device has the port in `verbs_port`; see `rdma link`")))
}

/// What two ports have in common if they lead to the same peers. Ports on separate planes must not take turns.
fn subnet(port: &Port) -> Option<(u128, u16)> {
    Some((prefix(port.gids.iter().min_by_key(|entry| remoteness(entry))?.gid), port.manager_lid))
}

/// A GID less the part that names its port. It does not tell an IPv4 subnet's length, so the usual one is assumed.
pub(crate) fn prefix(gid: Gid) -> u128 {
    gid.to_bits() >> if gid.to_ipv4_mapped().is_some() { 8 } else { 64 }
}

fn settle(Candidate { device, port, site_class, .. }: Candidate, params: &Params) -> Result<Choice> {
    let lacks = |what: String| unavailable(format!("port {} of {device} {what}", port.number));
    if !port.active {
        let remedy = match port.link {
            LinkLayer::InfiniBand => "check the cable, and that a subnet manager such as `opensm` runs",
            LinkLayer::Ethernet => "check the cable, and run `ip link set INTERFACE up`",
        };
        return Err(lacks(format!("is not active; {remedy}")));
    }
    let gid = match params.verbs_gid_index {
        Some(index) => (port.gids.iter().find(|entry| entry.index == index))
            .ok_or_else(|| lacks(format!("has no GID {index}; unset `verbs_gid_index`, or see `ibv_devinfo -v`"))),
        None => (port.gids.iter().min_by_key(|entry| (remoteness(entry), entry.index)))
            .ok_or_else(|| lacks("has no GID; give its interface an address with `ip address add`".to_owned())),
    };
    let pkey_index = match params.verbs_pkey {
        Some(pkey) => pkey_index(&port.pkeys, pkey).ok_or_else(|| {
            lacks(format!("is not in partition {pkey:#06x}; check `verbs_pkey` and the subnet manager"))
        }),
        // Two limited members of a partition cannot talk.
        None => Ok(port.pkeys.iter().position(|&pkey| pkey > FULL_MEMBER).unwrap_or(0) as u16),
    };
    let most = Mtu::at_most(params.verbs_mtu.map_or(usize::MAX, |size| size.0));
    let most = most.ok_or_else(|| Error::new(ErrorKind::Config, "`verbs_mtu` must be at least 256"))?;
    let gid = *gid?;
    let usual_class = if gid.kind == GidKind::RoceV2 { site_class.unwrap_or(ROCE_CLASS) } else { 0 };
    Ok(Choice {
        gid,
        pkey_index: pkey_index?,
        global: port.link == LinkLayer::Ethernet || port.needs_gid || params.verbs_gid_index.is_some(),
        mtu: port.mtu.min(most),
        service_level: params.verbs_service_level,
        traffic_class: params.verbs_traffic_class.unwrap_or(usual_class),
        device,
        port,
    })
}

/// Ranks a GID by how likely other nodes are to reach it. Lower is better.
fn remoteness(entry: &GidEntry) -> u8 {
    let address = match entry.gid.to_canonical() {
        IpAddr::V4(ip) if !ip.is_link_local() => 0,
        IpAddr::V6(ip) if !ip.is_unicast_link_local() => 1,
        IpAddr::V6(_) => 2,
        IpAddr::V4(_) => 3,
    };
    match entry.kind {
        GidKind::InfiniBand => 0,
        GidKind::RoceV2 => address,
        GidKind::RoceV1 => 4 + address,
    }
}

/// Finds a partition, as a full member if possible: the top bit tells the membership.
fn pkey_index(table: &[u16], wanted: u16) -> Option<u16> {
    let find = |pkey| table.iter().position(|&entry| entry == pkey && pkey & !FULL_MEMBER != 0);
    find(wanted | FULL_MEMBER).or_else(|| find(wanted & !FULL_MEMBER)).map(|index| index as u16)
}

/// The acknowledgement time-out with which the adapter bears more than half of `rail_timeout`, and no more than all.
pub(crate) fn ack_timeout(rail_timeout: Duration) -> u8 {
    let each = rail_timeout.as_nanos() / u128::from(RETRIES + 1);
    (each / 4096).max(1 << 8).ilog2() as u8
}

#[cfg(test)]
pub(crate) mod tests {
    use nemra_verbs::GidKind::{InfiniBand, RoceV1, RoceV2};

    use super::*;

    fn candidate(device: &str, link: LinkLayer, lid: u16, mtu: usize, gids: &[(u8, &str, GidKind)]) -> Candidate {
        let gids =
            gids.iter().map(|&(index, gid, kind)| GidEntry { index, gid: gid.parse().unwrap(), kind, interface: 0 });
        let port = Port {
            number: 1,
            active: true,
            link,
            lid,
            manager_lid: 1,
            needs_gid: false,
            mtu: Mtu::at_most(mtu).unwrap(),
            longest_message: 1 << 30,
            gids: gids.collect(),
            pkeys: vec![0xffff, 0, 0x0001, 0x8001, 0x0002],
        };
        Candidate { device: device.to_owned(), port, near: false, gigabits: 100, site_class: None }
    }

    pub(crate) fn infiniband(device: &str, lid: u16, gid: &str) -> Candidate {
        candidate(device, LinkLayer::InfiniBand, lid, 4096, &[(0, gid, InfiniBand)])
    }

    /// A port whose table has the two default entries, and then both versions of each address from `first` on.
    pub(crate) fn roce(device: &str, mtu: usize, first: u8, addresses: &[&str]) -> Candidate {
        let places = (first..).step_by(2).zip(addresses.iter().copied());
        let table = [(0, "fe80::ba59:9fff:fe1a:e3ea")].into_iter().chain(places);
        let table: Vec<_> = table.flat_map(|(index, gid)| [(index, gid, RoceV1), (index + 1, gid, RoceV2)]).collect();
        candidate(device, LinkLayer::Ethernet, 0, mtu, &table)
    }

    pub(crate) fn chosen(candidates: &[Candidate], settings: &[(&str, &str)]) -> Result<Choice> {
        let mut given = nemra_base::Settings::new(&[Params::TABLE]);
        settings.iter().for_each(|(name, text)| given.set(name, text).unwrap());
        let params = Params::read(&given);
        Ok(choose(candidates.to_vec(), &params, 0)?.remove(0))
    }

    #[test]
    fn the_most_routable_gid_is_chosen_wherever_it_lies() {
        let index = |first, addresses| chosen(&[roce("mlx5_0", 1024, first, addresses)], &[]).unwrap().gid.index;
        assert_eq!(index(2, &["::ffff:10.1.0.7"]), 3);
        assert_eq!(index(130, &["::ffff:169.254.3.1", "fd00::7", "::ffff:10.1.0.8"]), 135);
        assert_eq!(index(6, &["::ffff:169.254.3.1", "fd00::7"]), 9);
        assert_eq!(index(2, &[]), 1);
    }

    #[test]
    fn ports_rank_by_fabric_then_speed_then_distance() {
        let best = |candidates: &[Candidate]| chosen(candidates, &[]).unwrap().device;
        let far = infiniband("mlx5_0", 7, "fe80::1");
        let near = Candidate { near: true, gigabits: 56, ..infiniband("mlx5_1", 8, "fe80::2") };
        let fast = Candidate { gigabits: 400, ..infiniband("mlx5_2", 9, "fe80::3") };
        let unconfigured = Candidate { near: true, ..roce("mlx5_3", 1024, 2, &[]) };
        let ethernet = roce("mlx5_4", 1024, 2, &["::ffff:10.1.0.7"]);
        let mut down = near.clone();
        down.port.active = false;
        assert_eq!(best(&[far.clone(), near.clone(), fast.clone()]), "mlx5_2");
        assert_eq!(best(&[far.clone(), Candidate { gigabits: 100, ..near }]), "mlx5_1");
        assert_eq!(best(&[far.clone(), down, fast]), "mlx5_2");
        assert_eq!(best(&[Candidate { near: true, ..ethernet.clone() }, far]), "mlx5_0");
        assert_eq!(best(&[unconfigured, ethernet]), "mlx5_4");
    }

    #[test]
    fn a_partition_is_joined_as_a_full_member_if_possible() {
        let mut limited = infiniband("mlx5_0", 7, "fe80::1");
        limited.port.pkeys = vec![0x7fff, 0x8001];
        assert_eq!(chosen(&[limited], &[]).unwrap().pkey_index, 1);
        let index = |pkey| chosen(&[infiniband("mlx5_0", 7, "fe80::1")], &[("verbs_pkey", pkey)]).unwrap().pkey_index;
        assert_eq!(["", "1", "0x8001", "0x8002"].map(index), [0, 3, 3, 4]);
    }

    #[test]
    fn what_cannot_be_had_is_named_with_its_remedy() {
        let mut ports = [infiniband("mlx5_0", 7, "fe80::1")];
        for setting in [
            ("verbs_port", "2"),
            ("verbs_gid_index", "5"),
            ("verbs_pkey", "0"),
            ("verbs_mtu", "100"),
            ("verbs_service_level", "16"),
            ("verbs_rails", "0"),
        ] {
            assert!(chosen(&ports, &[setting]).unwrap_err().to_string().contains(setting.0), "{setting:?}");
        }
        ports[0].port.active = false;
        let error = chosen(&ports, &[]).unwrap_err();
        assert!(error.kind() == ErrorKind::Unavailable && error.to_string().contains("opensm"), "{error}");
    }

    #[test]
    fn retries_end_within_the_time_out_and_last_for_half_of_it() {
        for timeout in [100, 1000, 3000, 4000].map(Duration::from_millis) {
            let nominal = Duration::from_nanos(4096 << ack_timeout(timeout)) * u32::from(RETRIES + 1);
            assert!((timeout / 2..=timeout).contains(&nominal), "{timeout:?}: {nominal:?}");
        }
    }

    #[test]
    fn ranks_take_turns_on_equal_ports_of_one_subnet() {
        let slow = Candidate { gigabits: 25, ..infiniband("mlx5_2", 9, "fe80::3") };
        let other_plane = infiniband("mlx5_3", 9, "fec0::4");
        let ports = [infiniband("mlx5_0", 7, "fe80::1"), infiniband("mlx5_1", 8, "fe80::2"), slow, other_plane];
        let taken = [0, 1, 2, 3].map(|index| choose(ports.to_vec(), &Params::default(), index).unwrap());
        let names = taken.map(|rails| String::from_iter(rails.iter().map(|rail| &rail.device[5..])));
        assert_eq!(names, ["0132", "1032", "0132", "1032"]);
    }

    #[test]
    fn roce_takes_the_users_traffic_class_or_the_sites_or_the_usual_one() {
        let class = |port: &Candidate, text| {
            chosen(std::slice::from_ref(port), &[("verbs_traffic_class", text)]).unwrap().traffic_class
        };
        let plain = roce("mlx5_0", 1024, 2, &["::ffff:10.1.0.7"]);
        let site = Candidate { site_class: Some(162), ..plain.clone() };
        assert_eq!([class(&site, "0"), class(&site, ""), class(&plain, "")], [0, 162, 106]);
        assert_eq!(class(&infiniband("mlx5_0", 7, "fe80::1"), ""), 0);
    }
}
