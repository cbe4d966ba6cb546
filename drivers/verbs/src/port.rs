//! Ports and their address tables, as plain data.

use std::net::Ipv6Addr;
use std::{io, mem};

use crate::Device;
use crate::imitate::IMITATION;
use crate::sys::*;

/// A global address. On RoCE it is an IP address, with IPv4 mapped into IPv6.
pub type Gid = Ipv6Addr;

/// What a port is plugged into.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LinkLayer {
    /// An InfiniBand fabric.
    InfiniBand,
    /// Ethernet, for RoCE.
    Ethernet,
}

/// The protocol that a GID is used with.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GidKind {
    /// InfiniBand.
    InfiniBand,
    /// RoCE in bare Ethernet frames, which no router forwards.
    RoceV1,
    /// RoCE in UDP.
    RoceV2,
}

/// An entry of a port's GID table.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct GidEntry {
    /// Its place in the table.
    pub index: u8,
    /// The address.
    pub gid: Gid,
    /// The protocol.
    pub kind: GidKind,
    /// The index of its network interface, or zero.
    pub interface: u32,
}

/// The longest payload of a packet: a power of two from 256 to 4,096 bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Mtu(pub(crate) u32);

impl Mtu {
    /// The largest one of at most `bytes`.
    pub fn at_most(bytes: usize) -> Option<Self> {
        (IBV_MTU_256..=IBV_MTU_4096).map(Self).rfind(|mtu| mtu.bytes() <= bytes)
    }

    /// Its size.
    pub fn bytes(self) -> usize {
        128 << self.0
    }
}

/// A port's state when it was queried.
#[derive(Clone, Debug)]
pub struct Port {
    /// Its number on the device.
    pub number: u8,
    /// Whether it carries traffic.
    pub active: bool,
    /// What it is plugged into.
    pub link: LinkLayer,
    /// Its address within an InfiniBand subnet.
    pub lid: u16,
    /// The address of that subnet's manager.
    pub manager_lid: u16,
    /// Whether even packets within the subnet need a GID, as on some virtual functions.
    pub needs_gid: bool,
    /// The active MTU.
    pub mtu: Mtu,
    /// The longest message, read or write.
    pub longest_message: u32,
    /// The GID table, without its holes.
    pub gids: Vec<GidEntry>,
    /// The partition keys, by index.
    pub pkeys: Vec<u16>,
}

impl Device {
    /// Queries a port. The tables of an inactive one are left empty.
    pub fn port(&self, number: u8) -> io::Result<Port> {
        if IMITATION.failing_port == Some(number.into()) {
            return Err(nix::Error::EIO.into());
        }
        // SAFETY: the device is open, and zeroes are valid attributes.
        let attributes = unsafe {
            let mut attributes: ibv_port_attr = mem::zeroed();
            let query = extended_operations(self.raw()).query_port;
            check(query(self.raw(), number, &mut attributes, size_of::<ibv_port_attr>()))?;
            attributes
        };
        let active = attributes.state == IBV_PORT_ACTIVE;
        let (gids, pkeys) = if active { (attributes.gid_tbl_len, attributes.pkey_tbl_len) } else { (0, 0) };
        let gids = (0..=u8::MAX).take(gids as usize).filter_map(|index| self.gid(number, index).transpose());
        let ethernet = u32::from(attributes.link_layer) == IBV_LINK_LAYER_ETHERNET;
        Ok(Port {
            number,
            active,
            link: if ethernet { LinkLayer::Ethernet } else { LinkLayer::InfiniBand },
            lid: attributes.lid,
            manager_lid: attributes.sm_lid,
            // IBV_QPF_GRH_REQUIRED
            needs_gid: attributes.flags & 1 != 0,
            mtu: Mtu(attributes.active_mtu.clamp(IBV_MTU_256, IBV_MTU_4096)),
            longest_message: attributes.max_msg_sz,
            gids: gids.collect::<io::Result<_>>()?,
            pkeys: (0..pkeys).map(|index| self.pkey(number, index)).collect::<io::Result<_>>()?,
        })
    }

    fn gid(&self, port: u8, index: u8) -> io::Result<Option<GidEntry>> {
        // SAFETY: the device is open, and any bytes are a valid entry.
        let (code, entry) = unsafe {
            let (mut entry, size): (ibv_gid_entry, _) = (mem::zeroed(), size_of::<ibv_gid_entry>());
            ((verbs()._ibv_query_gid_ex)(self.raw(), port.into(), index.into(), &mut entry, 0, size), entry)
        };
        if code == libc::ENODATA {
            return Ok(None);
        }
        check(code)?;
        let kind = match entry.gid_type {
            IBV_GID_TYPE_ROCE_V1 => GidKind::RoceV1,
            IBV_GID_TYPE_ROCE_V2 => GidKind::RoceV2,
            _ => GidKind::InfiniBand,
        };
        Ok(Some(GidEntry { index, gid: entry.gid.raw.into(), kind, interface: entry.ndev_ifindex }))
    }

    fn pkey(&self, port: u8, index: u16) -> io::Result<u16> {
        let mut pkey = 0;
        // SAFETY: the device is open.
        check(unsafe { (verbs().ibv_query_pkey)(self.raw(), port, index.into(), &mut pkey) })?;
        Ok(u16::from_be(pkey))
    }
}
