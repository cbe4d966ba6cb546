//! TIPC as a socket family.

use std::io;
use std::os::fd::BorrowedFd;
use std::time::Duration;

use nemra_base::{Error, ErrorKind, JobKey, Rank, Result};
use nemra_netmod::Setup;
use nemra_netmod_socket::{Family, News};
use nemra_tipc::{Port, Service};
use socket2::Socket;

use crate::directory::Directory;

const ENABLE_BEARER: &str = "`tipc bearer enable media eth device INTERFACE`";

pub(crate) struct Tipc {
    listener: Socket,
    port: Port,
    service: Service,
    bearers: Vec<String>,
    directory: Directory,
    key: JobKey,
    timeout: Duration,
}

/// A card is a listener's port.
fn card(port: Port) -> Vec<u8> {
    (u64::from(port.node) << 32 | u64::from(port.number)).to_le_bytes().to_vec()
}

fn parse_card(card: &[u8]) -> Option<Port> {
    let bits = u64::from_le_bytes(card.try_into().ok()?);
    Some(Port { number: bits as u32, node: (bits >> 32) as u32 }).filter(|port| port.node != 0)
}

/// The name that a rank publishes. It covers the port, so that even jobs with one key have different names.
///
/// Names only announce a listener. Dials go to its port, so a second publisher of a name gets no traffic.
fn service(key: &JobKey, rank: Rank, port: Port) -> Service {
    let [a, b, c, d, e, f, g, h, ..] = key.prove("tipc service", &[&rank.0.to_le_bytes(), &card(port)]);
    Service {
        kind: u32::from_le_bytes([a, b, c, d]).max(Service::FIRST_KIND),
        instance: u32::from_le_bytes([e, f, g, h]),
    }
}

impl Tipc {
    pub(crate) fn listen(setup: &Setup) -> Result<Self> {
        let missing = |what: String| Err(Error::new(ErrorKind::Unavailable, what));
        if !nemra_tipc::is_loaded().map_err(|error| Error::system("list the kernel's protocols", error))? {
            return missing("the kernel's TIPC module is not loaded; run `modprobe tipc`".to_owned());
        }
        let listener = nemra_tipc::listen().map_err(|error| Error::system("open a TIPC socket", error))?;
        let port = nemra_tipc::port_of(&listener).map_err(|error| Error::system("name a TIPC socket", error))?;
        if port.node == 0 {
            return missing(format!("this node has no TIPC identity; it gets one a second after {ENABLE_BEARER}"));
        }
        let bearers = nemra_tipc::bearers().map_err(|error| Error::system("list TIPC's bearers", error))?;
        if bearers.is_empty() {
            return missing(format!("this node has no TIPC bearer; run {ENABLE_BEARER}"));
        }
        let (key, timeout) = (setup.key.clone(), setup.rail_timeout());
        let service = service(&key, setup.rank, port);
        nemra_tipc::publish(&listener, service).map_err(|error| Error::system("publish a TIPC service", error))?;
        Ok(Self { listener, port, service, bearers, directory: Directory::open()?, key, timeout })
    }
}

impl Family for Tipc {
    const NAME: &'static str = "tipc";
    const LONGEST_MESSAGE: Option<usize> = Some(nemra_tipc::LONGEST_MESSAGE);

    type Address = Port;

    fn listener(&self) -> &Socket {
        &self.listener
    }

    fn card(&self) -> Vec<u8> {
        card(self.port)
    }

    fn label(&self) -> String {
        Self::NAME.to_owned()
    }

    fn affinity(&self, _: &[u8]) -> Option<u8> {
        Some(0)
    }

    fn locate(&mut self, peer: Rank, card: &[u8], is_met: bool) -> Result<Vec<Port>> {
        let port = parse_card(card).ok_or_else(|| Error::peer_failed(peer, "has a malformed tipc card"))?;
        // A name on this node has no way to travel, and that of a peer which has been met has arrived.
        let timeout = if is_met || port.node == self.port.node { Duration::ZERO } else { self.timeout };
        self.directory.search(peer, port, service(&self.key, peer, port), timeout)?;
        Ok(Vec::new())
    }

    fn settle(&mut self, peer: Rank) {
        self.directory.end_search(peer);
    }

    fn dial(&self, port: &Port) -> io::Result<Socket> {
        nemra_tipc::connect(*port).map_err(|error| match error.kind() {
            kind @ io::ErrorKind::HostUnreachable => io::Error::new(kind, "`tipc link list` lacks a link to its node"),
            _ => error,
        })
    }

    fn close(socket: Socket) {
        nemra_tipc::close(socket);
    }

    fn newsfeed(&self) -> Option<BorrowedFd<'_>> {
        self.directory.newsfeed()
    }

    fn news(&mut self) -> Option<News<Port>> {
        self.directory.news()
    }

    fn describe(&self) -> Vec<String> {
        let bearers = self.bearers.iter().map(|name| format!("bearer {name}"));
        bearers.chain([format!("{} at {}", self.service, self.port)]).collect()
    }
}
