//! The two ways to name a socket.

use std::fmt;

use bytemuck::{Pod, Zeroable};
use socket2::{SockAddr, SockAddrStorage};

const SERVICE_ADDRESS: u8 = 2;
const SOCKET_ADDRESS: u8 = 3;
const CLUSTER_SCOPE: u8 = 2;

/// A name that sockets can publish to the cluster. Nothing stops several from publishing the same one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Service {
    /// TIPC's "type". Those below [`Service::FIRST_KIND`] are reserved.
    pub kind: u32,
    /// Which one of that kind.
    pub instance: u32,
}

/// One socket in the cluster: `struct tipc_socket_addr`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Port {
    /// The kernel's number for it.
    pub number: u32,
    /// The hash of its node's identity, or zero if the node has none.
    pub node: u32,
}

/// `struct sockaddr_tipc`.
#[repr(C)]
struct Raw {
    family: u16,
    form: u8,
    scope: u8,
    words: [u32; 3],
}

fn address(form: u8, words: [u32; 3]) -> SockAddr {
    let mut storage = SockAddrStorage::zeroed();
    // SAFETY: `Raw` is the socket address of its family, and has the length that is given.
    unsafe {
        *storage.view_as() = Raw { family: libc::AF_TIPC as u16, form, scope: CLUSTER_SCOPE, words };
        SockAddr::new(storage, size_of::<Raw>() as libc::socklen_t)
    }
}

impl Service {
    /// The lowest kind that programs may publish.
    pub const FIRST_KIND: u32 = 64;

    pub(crate) fn address(self) -> SockAddr {
        address(SERVICE_ADDRESS, [self.kind, self.instance, 0])
    }
}

impl Port {
    pub(crate) fn address(self) -> SockAddr {
        address(SOCKET_ADDRESS, [self.number, self.node, 0])
    }

    pub(crate) fn from_address(address: SockAddr) -> Option<Self> {
        let mut storage = address.as_storage();
        // SAFETY: the storage is initialised, and any bytes are a valid `Raw`.
        let Raw { family, form, words: [number, node, _], .. } = *unsafe { storage.view_as() };
        (i32::from(family) == libc::AF_TIPC && form == SOCKET_ADDRESS).then_some(Self { number, node })
    }
}

impl fmt::Display for Service {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "service {}:{}", self.kind, self.instance)
    }
}

impl fmt::Display for Port {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "port {} of node {:x}", self.number, self.node)
    }
}
