//! The way to another port.

use std::io;

use crate::sys::*;
use crate::{Domain, Gid};

/// How packets get from a local port to a remote one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Route {
    /// The local port.
    pub port: u8,
    /// The remote LID, on InfiniBand.
    pub lid: u16,
    /// The service level, from 0 to 15.
    pub service_level: u8,
    /// Addressing by GID, which RoCE always needs.
    pub global: Option<GlobalRoute>,
}

/// The part of a route that addresses by GID.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct GlobalRoute {
    /// The remote GID.
    pub gid: Gid,
    /// The local GID's place in its table.
    pub source_index: u8,
    /// The traffic class.
    pub traffic_class: u8,
}

impl Route {
    pub(crate) fn raw(&self) -> ibv_ah_attr {
        let global = self.global.unwrap_or(GlobalRoute { gid: Gid::UNSPECIFIED, source_index: 0, traffic_class: 0 });
        ibv_ah_attr {
            grh: ibv_global_route {
                dgid: ibv_gid { raw: global.gid.octets(), _aligned: [] },
                flow_label: 0,
                sgid_index: global.source_index,
                hop_limit: u8::MAX,
                traffic_class: global.traffic_class,
            },
            dlid: self.lid,
            sl: self.service_level,
            src_path_bits: 0,
            static_rate: 0,
            is_global: self.global.is_some().into(),
            port_num: self.port,
        }
    }
}

/// A resolved route, for datagrams.
pub struct AddressHandle {
    pub(crate) handle: Handle<ibv_ah>,
    _domain: Domain,
}

impl AddressHandle {
    /// Resolves `route`. On RoCE the kernel may wait up to a second for an unknown neighbour's hardware address.
    pub fn new(domain: &Domain, route: &Route) -> io::Result<Self> {
        // SAFETY: the domain is held for longer than the handle.
        let handle =
            unsafe { handle!((verbs().ibv_create_ah)(domain.raw(), &mut route.raw()), verbs().ibv_destroy_ah) }?;
        Ok(Self { handle, _domain: domain.clone() })
    }
}
