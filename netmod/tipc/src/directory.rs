//! Follows the peers that are being dialled, in the topology service.
//!
//! A peer's name may reach this node after its card, so a dial waits for it. And the kernel resets an established
//! connection when the other node is lost, but leaves one that has not been accepted waiting for ever.
//!
//! All ranks of a node share 65,535 subscriptions, and a dial to a busy peer lasts for minutes. So a name is followed
//! only until it is there, and after that one subscription covers all dials to a node.

use std::collections::VecDeque;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::time::{Duration, Instant};

use nemra_base::{Error, Rank, Result};
use nemra_netmod_socket::News;
use nemra_tipc::{Change, Port, Service, Subscription, Topology};
use rustc_hash::FxHashMap;

/// The most names that are followed at once.
const LOOKUPS: usize = 64;
/// The kind of the name that a node's kernel publishes for it.
const NODE_STATE: u32 = 0;

struct Search {
    port: Port,
    stage: Stage,
}

enum Stage {
    /// The time in the queue counts against the timeout, so absent peers hold up others only once.
    Queued {
        service: Service,
        since: Instant,
        timeout: Duration,
    },
    /// The subscription's end is the deadline.
    Looking(Subscription),
    Found,
}

pub(crate) struct Directory {
    topology: Topology,
    /// Why the service can no longer be used.
    failure: Option<Error>,
    searches: FxHashMap<Rank, Search>,
    queue: VecDeque<Rank>,
    lookups: usize,
    /// The number of searches on each node that is watched.
    nodes: FxHashMap<u32, usize>,
    /// The found peers of a node that has been lost.
    stranded: Vec<Rank>,
    /// Tells a look-up from earlier ones for the same peer.
    serial: u32,
}

fn failure(error: io::Error) -> Error {
    Error::system("use TIPC's topology service", error)
}

fn watch(node: u32) -> Subscription {
    Subscription::new(Service { kind: NODE_STATE, instance: node }, None, [node, 0])
}

impl Directory {
    pub(crate) fn open() -> Result<Self> {
        Ok(Self {
            topology: Topology::connect().map_err(failure)?,
            failure: None,
            searches: FxHashMap::default(),
            queue: VecDeque::new(),
            lookups: 0,
            nodes: FxHashMap::default(),
            stranded: Vec::new(),
            serial: 0,
        })
    }

    /// Waits, for `timeout` at most, until `port` has published `service`.
    pub(crate) fn search(&mut self, peer: Rank, port: Port, service: Service, timeout: Duration) -> Result<()> {
        self.failure.clone().map_or(Ok(()), Err)?;
        // Before the look-up, so that no loss of the node can fall between the two.
        if !self.nodes.contains_key(&port.node) {
            self.topology.subscribe(watch(port.node)).map_err(failure)?;
        }
        *self.nodes.entry(port.node).or_default() += 1;
        self.searches.insert(peer, Search { port, stage: Stage::Queued { service, since: Instant::now(), timeout } });
        self.queue.push_back(peer);
        self.start_lookups();
        Ok(())
    }

    pub(crate) fn end_search(&mut self, peer: Rank) {
        let Some(Search { port, stage }) = self.searches.remove(&peer) else { return };
        if let Stage::Looking(subscription) = stage {
            self.end_lookup(subscription);
        }
        match self.nodes.remove(&port.node) {
            Some(count @ 2..) => _ = self.nodes.insert(port.node, count - 1),
            _ => _ = self.topology.cancel(watch(port.node)),
        }
    }

    /// A request fails only if the connection has, which the newsfeed then reports.
    fn start_lookups(&mut self) {
        while self.lookups < LOOKUPS
            && let Some(peer) = self.queue.pop_front()
        {
            if let Some(search) = self.searches.get_mut(&peer)
                && let Stage::Queued { service, since, timeout } = search.stage
            {
                self.serial = self.serial.wrapping_add(1);
                let left = timeout.saturating_sub(since.elapsed());
                let subscription = Subscription::new(service, Some(left), [peer.0, self.serial]);
                let _ = self.topology.subscribe(subscription);
                search.stage = Stage::Looking(subscription);
                self.lookups += 1;
            }
        }
    }

    fn end_lookup(&mut self, subscription: Subscription) {
        let _ = self.topology.cancel(subscription);
        self.lookups -= 1;
        self.start_lookups();
    }

    pub(crate) fn newsfeed(&self) -> Option<BorrowedFd<'_>> {
        self.failure.is_none().then(|| self.topology.as_fd())
    }

    pub(crate) fn news(&mut self) -> Option<News<Port>> {
        loop {
            if let Some(failure) = &self.failure {
                let (peer, _) = self.searches.extract_if(|_, _| true).next()?;
                return Some(News::Gone(peer, failure.clone()));
            }
            if let Some(peer) = self.stranded.pop() {
                let what = "has left the TIPC cluster, or the link to it is down";
                return Some(News::Gone(peer, Error::peer_failed(peer, what)));
            }
            match self.topology.next_change().transpose()? {
                Ok((subscription, change)) => {
                    if let Some(news) = self.interpret(subscription, change) {
                        return Some(news);
                    }
                }
                Err(error) => self.failure = Some(failure(error)),
            }
        }
    }

    fn interpret(&mut self, subscription: Subscription, change: Change) -> Option<News<Port>> {
        let [subject, _] = subscription.label();
        if subscription == watch(subject) {
            if let Change::Withdrawn(_) = change {
                let found = self.searches.iter().filter(|(_, search)| matches!(search.stage, Stage::Found));
                self.stranded.extend(found.filter(|(_, search)| search.port.node == subject).map(|(peer, _)| *peer));
            }
            return None;
        }
        let peer = Rank(subject);
        let search =
            self.searches.get_mut(&peer).filter(|it| matches!(it.stage, Stage::Looking(own) if own == subscription))?;
        match change {
            Change::Published(port) if port == search.port => {}
            // Only a dial can tell a peer that has ended from a node that is out of reach.
            Change::Expired => {}
            _ => return None,
        }
        let port = search.port;
        search.stage = Stage::Found;
        self.end_lookup(subscription);
        Some(News::Found(peer, port))
    }
}
