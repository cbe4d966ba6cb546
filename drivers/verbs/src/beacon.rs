//! Asking a remote kernel whether a process lives, with no connection and no call by that process.
//!
//! A beacon listens with the kernel's RDMA connection manager, has a backlog of one, and never takes a request. The
//! first question fills the backlog and stays unanswered. The kernel rejects every later one as long as the listener
//! exists, and calls the service unsupported once it is gone.

use std::net::{IpAddr, SocketAddrV4, SocketAddrV6};
use std::{io, mem, ptr};

use nix::sys::socket::{SockaddrLike, SockaddrStorage};

use crate::Gid;
use crate::sys::*;

/// The statuses of a service ID resolution reply.
const UNSUPPORTED: i32 = 1;
const REJECTED: i32 = 2;

const RESOLVE_MILLISECONDS: i32 = 5000;

/// Where a beacon is, or a question comes from.
#[derive(Clone, Copy, Debug)]
pub enum BeaconAddress {
    /// An InfiniBand port, which needs no IP address.
    InfiniBand {
        /// The port's GID.
        gid: Gid,
        /// The partition.
        pkey: u16,
    },
    /// A RoCE v2 port.
    Ip {
        /// The port's GID.
        gid: Gid,
        /// The local network interface, which scopes a link-local address.
        interface: u32,
    },
}

/// The kernel's `sockaddr_ib`, in network byte order but for the family.
#[repr(C)]
struct InfiniBandSocket {
    family: u16,
    pkey: u16,
    flow: u32,
    gid: [u8; 16],
    service: u64,
    service_mask: u64,
    scope: u64,
}

impl BeaconAddress {
    /// Calls `call` with the socket address of `service` here. Zero stands for any free service.
    fn with_socket<T>(self, service: u16, call: impl FnOnce(*mut libc::sockaddr) -> T) -> T {
        match self {
            Self::InfiniBand { gid, pkey } => {
                let space = u64::from(RDMA_PS_UDP) << 16;
                let mut socket = InfiniBandSocket {
                    family: libc::AF_IB as u16,
                    pkey: pkey.to_be(),
                    flow: 0,
                    gid: gid.octets(),
                    service: (space | u64::from(service)).to_be(),
                    service_mask: if service == 0 { u64::MAX << 16 } else { u64::MAX }.to_be(),
                    scope: 0,
                };
                call((&raw mut socket).cast())
            }
            Self::Ip { gid, interface } => {
                let socket: SockaddrStorage = match gid.to_canonical() {
                    IpAddr::V4(ip) => SocketAddrV4::new(ip, service).into(),
                    IpAddr::V6(ip) => SocketAddrV6::new(ip, service, 0, interface).into(),
                };
                call(socket.as_ptr().cast_mut())
            }
        }
    }
}

/// An identifier of the connection manager, with its own event channel.
struct Identifier {
    id: Handle<rdma_cm_id>,
    channel: Handle<rdma_event_channel>,
}

impl Identifier {
    fn new() -> io::Result<Self> {
        load_manager()?;
        // SAFETY: the channel is held for longer than the identifier, whose events are acknowledged at once.
        unsafe {
            let channel = handle!((manager().rdma_create_event_channel)(), manager().rdma_destroy_event_channel)?;
            set_nonblocking((*channel.raw()).fd)?;
            let mut id = ptr::null_mut();
            check((manager().rdma_create_id)(channel.raw(), &mut id, ptr::null_mut(), RDMA_PS_UDP))?;
            Ok(Self { id: handle!(id, manager().rdma_destroy_id)?, channel })
        }
    }

    fn next_event(&self) -> Option<(u32, i32)> {
        let mut event = ptr::null_mut();
        // SAFETY: the channel exists, and the event does until it is acknowledged.
        unsafe {
            check((manager().rdma_get_cm_event)(self.channel.raw(), &mut event)).ok()?;
            let result = ((*event).event, (*event).status);
            (manager().rdma_ack_cm_event)(event);
            Some(result)
        }
    }
}

/// A sign that this process lives, kept up by the kernel. It needs librdmacm and the `rdma_ucm` module.
pub struct Beacon(Identifier);

impl Beacon {
    /// Lights a beacon at a local port.
    pub fn new(at: BeaconAddress) -> io::Result<Self> {
        let listener = Identifier::new()?;
        // SAFETY: the identifier exists, and the address is only read, during the call.
        unsafe {
            at.with_socket(0, |socket| check((manager().rdma_bind_addr)(listener.id.raw(), socket)))?;
            check((manager().rdma_listen)(listener.id.raw(), 1))?;
        }
        Ok(Self(listener))
    }

    /// What tells it from the port's other beacons. Never zero.
    pub fn service(&self) -> u16 {
        // SAFETY: the identifier exists, and has room for any address. Both IP versions keep the port in one place.
        unsafe {
            let socket = &raw const (*self.0.id.raw()).source;
            match (*socket.cast::<libc::sockaddr>()).sa_family.into() {
                libc::AF_IB => u64::from_be((*socket.cast::<InfiniBandSocket>()).service) as u16,
                _ => u16::from_be((*socket.cast::<libc::sockaddr_in>()).sin_port),
            }
        }
    }
}

/// How far a question has got.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Answer {
    /// The remote node's hardware address is being looked up, or was not found.
    Locating,
    /// The subnet manager has not yet given a path. This says nothing about the remote node.
    Routing,
    /// The remote kernel has not answered, or the subnet manager knows no path to it.
    Silent,
    /// The process lives.
    Alive,
    /// The node is up, and the beacon is gone.
    Gone,
}

/// One question to a beacon.
pub struct Question {
    asker: Identifier,
    answer: Answer,
}

impl Question {
    /// Starts to ask the beacon `service` at `to`.
    pub fn new(from: BeaconAddress, to: BeaconAddress, service: u16) -> io::Result<Self> {
        let asker = Identifier::new()?;
        // SAFETY: the identifier exists, and the addresses are only read, during the call.
        let resolve =
            |from, to| check(unsafe { (manager().rdma_resolve_addr)(asker.id.raw(), from, to, RESOLVE_MILLISECONDS) });
        from.with_socket(0, |from| to.with_socket(service, |to| resolve(from, to)))?;
        Ok(Self { asker, answer: Answer::Locating })
    }

    /// Takes the next steps that need no waiting.
    pub fn advance(&mut self) -> io::Result<Answer> {
        let id = self.asker.id.raw();
        while let Some(event) = self.asker.next_event() {
            self.answer = match event {
                (RDMA_CM_EVENT_ADDR_RESOLVED, _) => {
                    // SAFETY: the identifier exists.
                    check(unsafe { (manager().rdma_resolve_route)(id, RESOLVE_MILLISECONDS) })?;
                    Answer::Routing
                }
                (RDMA_CM_EVENT_ROUTE_RESOLVED, _) => {
                    // SAFETY: the identifier exists, and zeroes are valid parameters.
                    check(unsafe { (manager().rdma_connect)(id, &mut mem::zeroed()) })?;
                    Answer::Silent
                }
                (RDMA_CM_EVENT_ROUTE_ERROR, status) if status != -libc::ETIMEDOUT => Answer::Silent,
                (RDMA_CM_EVENT_UNREACHABLE, REJECTED) => Answer::Alive,
                (RDMA_CM_EVENT_UNREACHABLE, UNSUPPORTED) => Answer::Gone,
                _ => self.answer,
            };
        }
        Ok(self.answer)
    }
}
