//! How to reach a rank, and the path between two cards.

use bytemuck::{Pod, Zeroable};
use nemra_base::{Nonce, nonce};
use nemra_verbs::{Gid, GidKind, GlobalRoute, Mtu, Route};

use crate::choice::{Choice, FULL_MEMBER, prefix};

/// Changes with the wire format, and differs between byte orders.
const VERSION: u32 = 0x6e76_0004;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Card {
    /// The challenge that greetings to this rank must answer.
    pub(crate) nonce: Nonce,
    gid: [u8; 16],
    version: u32,
    /// The number of the datagram queue pair.
    pub(crate) greeter: u32,
    longest_message: u32,
    lid: u16,
    mtu: u16,
    /// The beacon's service, or zero.
    pub(crate) beacon: u16,
    /// Zero on RoCE, which has no partitions.
    pkey: u16,
    manager_lid: u16,
    kind: u8,
    global: u8,
}

/// What two ports agree on.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Path {
    pub(crate) route: Route,
    pub(crate) mtu: Mtu,
    pub(crate) longest_message: usize,
}

impl Card {
    pub(crate) fn new(choice: &Choice, greeter: u32, beacon: u16) -> Self {
        Self {
            nonce: nonce(),
            gid: choice.gid.gid.octets(),
            version: VERSION,
            greeter,
            longest_message: choice.port.longest_message,
            lid: choice.port.lid,
            mtu: choice.mtu.bytes() as u16,
            beacon,
            pkey: choice.pkey(),
            manager_lid: choice.port.manager_lid,
            kind: choice.gid.kind as u8,
            global: choice.global.into(),
        }
    }

    pub(crate) fn parse(bytes: &[u8]) -> Option<Self> {
        bytemuck::try_pod_read_unaligned(bytes).ok().filter(|card: &Self| card.version == VERSION)
    }

    pub(crate) fn gid(&self) -> Gid {
        self.gid.into()
    }

    /// How well the ports of two cards suit each other. Those on one subnet do best.
    ///
    /// Even ports that cannot talk are paired, last, so that the dial can tell the user why not.
    pub(crate) fn affinity(&self, other: &Self) -> u8 {
        let fabric = |card: &Self| (card.kind, card.gid().to_ipv4_mapped().is_some(), card.pkey & !FULL_MEMBER);
        let subnet = |card: &Self| (prefix(card.gid()), card.manager_lid);
        if fabric(self) == fabric(other) { 1 + u8::from(subnet(self) == subnet(other)) } else { 0 }
    }

    /// The path from `local` to this card's port, or what the card's rank does that rules one out.
    pub(crate) fn path_from(&self, local: &Choice) -> Result<Path, String> {
        let (mine, theirs) = (local.gid.gid, self.gid());
        let infiniband = local.gid.kind == GidKind::InfiniBand;
        let same_family = infiniband || mine.to_ipv4_mapped().is_some() == theirs.to_ipv4_mapped().is_some();
        if self.kind != local.gid.kind as u8 || !same_family {
            return Err(format!(
                "has the GID {theirs}, which is of another fabric, RoCE version or IP version than {mine} here; \
                 set `verbs_device` and `verbs_gid_index` to match"
            ));
        }
        if infiniband && !can_talk(self.pkey, local.pkey()) {
            let (theirs, mine) = (self.pkey, local.pkey());
            return Err(format!(
                "has the partition key {theirs:#06x}, which {mine:#06x} here cannot reach; set `verbs_pkey`"
            ));
        }
        let mtu = Mtu::at_most(self.mtu.into()).filter(|mtu| self.longest_message as usize >= mtu.bytes());
        let global = local.global || self.global != 0 || mine.octets()[..8] != self.gid[..8];
        let by_gid = GlobalRoute { gid: theirs, source_index: local.gid.index, traffic_class: local.traffic_class };
        Ok(Path {
            route: Route {
                port: local.port.number,
                lid: self.lid,
                service_level: local.service_level,
                global: global.then_some(by_gid),
            },
            mtu: mtu.ok_or("has a malformed verbs card")?.min(local.mtu),
            longest_message: self.longest_message.min(local.port.longest_message) as usize,
        })
    }
}

/// Two ports can if they are in one partition, and not both as limited members.
fn can_talk(one: u16, other: u16) -> bool {
    (one ^ other) & !FULL_MEMBER == 0 && (one | other) & FULL_MEMBER != 0
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::choice::Candidate;
    use crate::choice::tests::{chosen, infiniband, roce};

    fn path(from: &Candidate, to: &Candidate, far_settings: &[(&str, &str)]) -> Result<Path, String> {
        let card = Card::new(&chosen(std::slice::from_ref(to), far_settings).unwrap(), 1, 0);
        let card = Card::parse(bytemuck::bytes_of(&card)).unwrap();
        card.path_from(&chosen(std::slice::from_ref(from), &[]).unwrap())
    }

    #[test]
    fn infiniband_addresses_by_lid_unless_either_end_needs_the_gid() {
        let (here, mut there) = (infiniband("mlx5_0", 7, "fe80::1"), infiniband("mlx4_0", 300, "fe80::2"));
        let route = path(&here, &there, &[]).unwrap().route;
        assert_eq!((route.lid, route.global), (300, None));
        assert!(path(&here, &there, &[("verbs_gid_index", "0")]).unwrap().route.global.is_some());
        there.port.needs_gid = true;
        assert!(path(&here, &there, &[]).unwrap().route.global.is_some());
        assert!(path(&there, &here, &[]).unwrap().route.global.is_some());
    }

    #[test]
    fn each_roce_host_uses_its_own_gid_index_and_the_smaller_mtu() {
        let a = roce("mlx5_0", 4096, 2, &["::ffff:10.1.0.7"]);
        let b = roce("bnxt_re0", 1024, 10, &["fd00::8", "::ffff:10.2.0.8"]);
        for (from, to, index, gid) in [(&a, &b, 3, "::ffff:10.2.0.8"), (&b, &a, 13, "::ffff:10.1.0.7")] {
            let path = path(from, to, &[]).unwrap();
            let global = path.route.global.unwrap();
            assert_eq!((global.source_index, global.gid, path.mtu.bytes()), (index, gid.parse().unwrap(), 1024));
        }
        assert_eq!(path(&a, &b, &[("verbs_mtu", "600")]).unwrap().mtu.bytes(), 512);
    }

    #[test]
    fn infiniband_ports_need_one_partition_and_a_full_member() {
        let member = |pkey| {
            let mut candidate = infiniband("mlx5_0", 7, "fe80::1");
            candidate.port.pkeys = vec![pkey];
            candidate
        };
        let reaches = |(here, there)| path(&member(here), &member(there), &[]).is_ok();
        assert_eq!([(0x8001, 1), (1, 0x8001), (1, 1), (0xffff, 0x8001)].map(reaches), [true, true, false, false]);
    }

    #[test]
    fn a_port_suits_one_on_its_subnet_best_and_one_of_another_fabric_least() {
        let card = |port| Card::new(&chosen(&[port], &[]).unwrap(), 1, 0);
        let own = card(roce("mlx5_0", 4096, 2, &["::ffff:10.1.0.7"]));
        let others = ["::ffff:10.1.0.8", "::ffff:10.2.0.8", "fd00::8"].map(|gid| card(roce("mlx5_1", 4096, 2, &[gid])));
        assert_eq!(others.map(|other| [own.affinity(&other), other.affinity(&own)]), [[2; 2], [1; 2], [0; 2]]);
    }

    #[test]
    fn ports_that_cannot_talk_are_refused_by_their_cards() {
        let here = roce("mlx5_0", 4096, 2, &["::ffff:10.1.0.7"]);
        assert!(path(&here, &infiniband("mlx5_0", 7, "fe80::1"), &[]).is_err());
        assert!(path(&here, &roce("mlx5_0", 4096, 2, &["fd00::8"]), &[]).is_err());
        assert!(path(&here, &here, &[("verbs_gid_index", "2")]).is_err());
    }
}
