//! TCP as a socket family.

use std::io::{self, Read};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, Shutdown, SocketAddr};
use std::os::fd::AsFd;
use std::time::Duration;

use nemra_base::{Error, ErrorKind, Rank, Result, ports};
use nemra_netmod::Setup;
use nemra_netmod_socket::{Family, Pulse};
use nix::sys::socket::{setsockopt, sockopt};
use socket2::{Domain, SockAddr, Socket, Type};

use crate::card::{Card, Subnet};
use crate::interfaces::{self, Interface, Node};
use crate::params::Params;
use crate::{congestion, liveness};

/// Where a rail's connections go.
pub(crate) enum Way {
    /// From this address to that of the peer's rail.
    Interface(Interface),
    /// To whichever of the peer's addresses answers first.
    Any,
}

pub(crate) struct Tcp {
    listener: Socket,
    card: Card,
    way: Way,
    offered: Vec<Interface>,
    /// Every address of this node, offered or not.
    own: Vec<IpAddr>,
    options: Options,
}

struct Options {
    congestion: Option<String>,
    buffer: Option<usize>,
    rail_timeout: Duration,
    idle_timeout: Duration,
}

impl Options {
    /// A socket for `address`. Those that a listener accepts inherit its options.
    fn socket(&self, address: SocketAddr) -> io::Result<Socket> {
        let socket = Socket::new(Domain::for_address(address), Type::STREAM.nonblocking(), None)?;
        socket.set_tcp_nodelay(true)?;
        liveness::keep_alive(&socket, self.idle_timeout)?;
        if let Some(name) = &self.congestion {
            socket.set_tcp_congestion(name.as_bytes())?;
        }
        if let Some(size) = self.buffer {
            socket.set_send_buffer_size(size)?;
            socket.set_recv_buffer_size(size)?;
        }
        Ok(socket)
    }

    fn listen(&self, any: IpAddr) -> io::Result<(Socket, SocketAddr)> {
        let address = SocketAddr::new(any, 0);
        let socket = self.socket(address)?;
        if any.is_ipv6() {
            socket.set_only_v6(false)?;
        }
        socket.bind(&address.into()).map_err(ports::explain_bind)?;
        // The kernel lowers it to `net.core.somaxconn`.
        socket.listen(i32::MAX).map_err(ports::explain_bind)?;
        ports::release_on_close(&socket);
        let bound = socket.local_addr()?.as_socket().ok_or(io::ErrorKind::AddrNotAvailable)?;
        Ok((socket, bound))
    }
}

impl Tcp {
    pub(crate) fn listen(setup: &Setup, params: &Params, node: &Node, way: Way) -> Result<Self> {
        let options = Options {
            congestion: congestion::choose(params.tcp_congestion.as_deref())?,
            buffer: params.tcp_socket_buffer.map(|size| size.0.min(i32::MAX as usize)),
            rail_timeout: setup.rail_timeout().max(Duration::from_secs(1)),
            // Nothing waits for an idle connection, and a large job has too many to probe them often.
            idle_timeout: setup.peer_timeout() / 4,
        };
        let (offered, subnet) = match &way {
            Way::Interface(it) => (vec![it.clone()], Some(Subnet { interface: it.padded_name(), prefix: it.prefix })),
            Way::Any => (node.offered.clone(), None),
        };
        // One IPv6 listener serves both versions.
        let any_v6 = offered.iter().any(|interface| interface.address.is_ipv6());
        let any = if any_v6 { Ipv6Addr::UNSPECIFIED.into() } else { Ipv4Addr::UNSPECIFIED.into() };
        let (listener, bound) = options.listen(any).map_err(|error| Error::system("listen on a tcp port", error))?;
        let addresses = offered.iter().map(|it| it.address).collect();
        let card = Card { stack: node.stack, port: bound.port(), addresses, subnet };
        Ok(Self { listener, card, way, offered, own: node.own.clone(), options })
    }
}

impl Family for Tcp {
    const NAME: &'static str = "tcp";
    const LONGEST_MESSAGE: Option<usize> = None;

    type Address = SocketAddr;

    fn listener(&self) -> &Socket {
        &self.listener
    }

    fn card(&self) -> Vec<u8> {
        self.card.to_bytes()
    }

    fn label(&self) -> String {
        match &self.offered[..] {
            [] => "tcp lo".to_owned(),
            [first, others @ ..] if others.iter().all(|it| it.name == first.name) => format!("tcp {}", first.name),
            _ => "tcp any".to_owned(),
        }
    }

    fn affinity(&self, card: &[u8]) -> Option<u8> {
        self.card.affinity(&Card::parse(card)?)
    }

    fn is_last_resort(&self) -> bool {
        matches!(self.way, Way::Any)
    }

    fn check_link(&self) -> nix::Result<()> {
        if let Way::Interface(interface) = &self.way { interface.check(self.listener.as_fd()) } else { Ok(()) }
    }

    fn is_same_node(address: &SocketAddr, end: &SockAddr) -> bool {
        end.as_socket().is_some_and(|end| end.ip().to_canonical() == address.ip())
    }

    fn locate(&mut self, peer: Rank, card: &[u8], _: bool) -> Result<Vec<SocketAddr>> {
        let Card { stack, port, mut addresses, .. } =
            Card::parse(card).ok_or_else(|| Error::peer_failed(peer, "has a malformed tcp card"))?;
        if stack == self.card.stack {
            return Ok(vec![(Ipv4Addr::LOCALHOST, port).into()]);
        }
        // An address that both nodes have, such as a container bridge's, would lead back here.
        addresses.retain(|address| interfaces::travels(*address) && !self.own.contains(address));
        if addresses.is_empty() {
            let what = "offers no tcp address that leads off this node; check its interfaces and `tcp_interfaces`";
            return Err(Error::new(ErrorKind::Unavailable, format!("{peer} {what}")));
        }
        Ok(addresses.into_iter().map(|address| (address, port).into()).collect())
    }

    fn dial(&self, address: &SocketAddr) -> io::Result<Socket> {
        self.check_link()?;
        let socket = self.options.socket(*address)?;
        socket.set_tcp_user_timeout(Some(self.options.rail_timeout))?;
        // Sites with several interfaces in one subnet route by the source address.
        if let Way::Interface(interface) = &self.way {
            setsockopt(&socket, sockopt::IpBindAddressNoPort, &true)?;
            socket.bind(&SocketAddr::new(interface.address, 0).into())?;
        }
        match socket.connect(&(*address).into()) {
            Err(error) if error.raw_os_error() != Some(libc::EINPROGRESS) => {
                Err(ports::explain_connect(error, *address))
            }
            _ => {
                ports::release_on_close(&socket);
                Ok(socket)
            }
        }
    }

    fn prepare(&self, socket: &Socket) -> io::Result<()> {
        self.check_link()?;
        liveness::limit_backoff(socket, self.options.rail_timeout);
        socket.set_tcp_user_timeout(None)
    }

    fn pulse(&self, socket: &Socket) -> Pulse {
        liveness::pulse(socket, self.options.rail_timeout)
    }

    // If these fail, frames only come later.
    fn gather(socket: &Socket, on: bool) {
        let _ = socket.set_tcp_nodelay(!on);
    }

    fn acknowledge(socket: &Socket) {
        let _ = socket.set_tcp_quickack(true);
    }

    fn close(mut socket: Socket) {
        // The kernel gives up on a closed socket's unsent data once its backoff is at the limit.
        liveness::limit_backoff(&socket, Duration::MAX);
        // Closing on unread data would reset the connection, and discard what is still unsent.
        let unread = socket.recv_buffer_size().unwrap_or(0) as u64;
        let _ = io::copy(&mut Read::take(&mut socket, unread), &mut io::sink());
        // Once the peer's kernel has everything, a reset loses nothing. It avoids TIME_WAIT even if two closes cross.
        if liveness::unacknowledged(&socket) == Some(0) {
            let _ = socket.set_linger(Some(Duration::ZERO));
        }
        // This reaches the peer even if a forked child holds the socket too.
        let _ = socket.shutdown(Shutdown::Write);
    }

    fn abort(socket: Socket) {
        let _ = socket.set_linger(Some(Duration::ZERO));
    }

    fn describe(&self) -> Vec<String> {
        let offered = self.offered.iter().map(|it| (it.name.as_str(), it.address));
        let all = offered.chain(self.is_last_resort().then_some(("lo", Ipv4Addr::LOCALHOST.into())));
        all.map(|(name, address)| format!("{name} {}", SocketAddr::new(address, self.card.port))).collect()
    }
}
