//! The kernel's topology service, which reports when services come and go anywhere in the cluster.

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::time::Duration;

use bytemuck::{Pod, Zeroable};
use nix::errno::Errno;
use nix::sys::socket::{MsgFlags, recv};
use socket2::{Socket, Type};

use crate::{Port, Service, socket};

const TOPOLOGY: Service = Service { kind: 1, instance: 1 };
const EACH_PORT: u32 = 1;
const CANCEL: u32 = 4;
const FOREVER: u32 = u32::MAX;

/// A request for changes to one service: `struct tipc_subscr`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Subscription {
    range: [u32; 3],
    millis: u32,
    filter: u32,
    label: [u32; 2],
}

impl Subscription {
    /// One that lasts for `lifetime`, or until it is cancelled. The `label` is the caller's own.
    pub fn new(service: Service, lifetime: Option<Duration>, label: [u32; 2]) -> Self {
        let millis = lifetime.map_or(FOREVER, |lifetime| lifetime.as_millis().min(i32::MAX as u128) as u32);
        Self { range: [service.kind, service.instance, service.instance], millis, filter: EACH_PORT, label }
    }

    /// The label that it was made with.
    pub fn label(&self) -> [u32; 2] {
        self.label
    }
}

/// `struct tipc_event`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Event {
    kind: u32,
    found: [u32; 2],
    port: Port,
    subscription: Subscription,
}

/// What a subscription reports.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Change {
    /// That socket has the name, perhaps since before the subscription.
    Published(Port),
    /// It has closed, or its node is out of reach.
    Withdrawn(Port),
    /// The subscription's lifetime is over.
    Expired,
}

/// A connection to the topology service. It is readable while changes wait.
///
/// The other end is this node's kernel, which takes requests without waiting for anybody.
pub struct Topology(Socket);

impl Topology {
    /// Connects.
    pub fn connect() -> io::Result<Self> {
        let socket = socket::open(Type::SEQPACKET)?;
        while let Err(error) = socket.connect(&TOPOLOGY.address()) {
            match error.raw_os_error() {
                Some(libc::EISCONN) => break,
                Some(libc::EINTR | libc::EALREADY) => {}
                _ => return Err(error),
            }
        }
        Ok(Self(socket))
    }

    /// Starts a subscription. A node has room for 65,535; one more ends this connection.
    pub fn subscribe(&self, subscription: Subscription) -> io::Result<()> {
        loop {
            match self.0.send_with_flags(bytemuck::bytes_of(&subscription), libc::MSG_NOSIGNAL) {
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                result => return result.map(drop),
            }
        }
    }

    /// Ends a subscription, if it still runs. Changes that are on their way still come.
    pub fn cancel(&self, subscription: Subscription) -> io::Result<()> {
        self.subscribe(Subscription { filter: subscription.filter | CANCEL, ..subscription })
    }

    /// The next change, if one waits.
    pub fn next_change(&self) -> io::Result<Option<(Subscription, Change)>> {
        let mut event = Event::zeroed();
        let len = match recv(self.0.as_raw_fd(), bytemuck::bytes_of_mut(&mut event), MsgFlags::MSG_DONTWAIT) {
            Err(Errno::EAGAIN | Errno::EINTR) => return Ok(None),
            result => result?,
        };
        let change = match event.kind {
            _ if len != size_of::<Event>() => return Err(io::ErrorKind::UnexpectedEof.into()),
            1 => Change::Published(event.port),
            2 => Change::Withdrawn(event.port),
            3 => Change::Expired,
            _ => return Err(io::ErrorKind::InvalidData.into()),
        };
        Ok(Some((event.subscription, change)))
    }
}

impl AsFd for Topology {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
