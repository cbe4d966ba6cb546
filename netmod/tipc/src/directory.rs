//! Follows the peers that are being dialled, in the topology service.
//!
//! A peer's name may reach this node after its card, so a dial waits for it. And the kernel resets an established
//! connection when the other node is lost, but leaves one that has not been accepted waiting for ever.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

use nemra_netmod::{Error, Rank, Result};
use nemra_netmod_socket::News;
use nemra_tipc::{Change, Port, Service, Subscription, Topology};
use rustc_hash::FxHashMap;

struct Search {
    port: Port,
    /// One that lasts, and one whose end is the deadline.
    subscriptions: [Subscription; 2],
    found: bool,
}

pub(crate) struct Directory {
    topology: Topology,
    /// Why the service can no longer be used.
    failure: Option<Error>,
    searches: FxHashMap<Rank, Search>,
    /// Tells a search from earlier ones for the same peer.
    serial: u32,
}

fn failure(error: io::Error) -> Error {
    Error::system("use TIPC's topology service", error)
}

impl Directory {
    pub(crate) fn open() -> Result<Self> {
        Ok(Self { topology: Topology::connect().map_err(failure)?, failure: None, searches: <_>::default(), serial: 0 })
    }

    /// Waits, for `patience` at most, until `port` has published `service`.
    pub(crate) fn search(&mut self, peer: Rank, port: Port, service: Service, patience: Duration) -> Result<()> {
        self.serial = self.serial.wrapping_add(1);
        let subscriptions = [None, Some(patience)].map(|time| Subscription::new(service, time, [peer.0, self.serial]));
        subscriptions.iter().try_for_each(|subscription| self.topology.subscribe(*subscription)).map_err(failure)?;
        self.searches.insert(peer, Search { port, subscriptions, found: false });
        Ok(())
    }

    pub(crate) fn end_search(&mut self, peer: Rank) {
        for subscription in self.searches.remove(&peer).into_iter().flat_map(|search| search.subscriptions) {
            // It fails only if the connection has, which ends the subscription too.
            let _ = self.topology.cancel(subscription);
        }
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
        let peer = Rank(subscription.label()[0]);
        let search = self.searches.get_mut(&peer).filter(|search| search.subscriptions.contains(&subscription))?;
        let what = match change {
            Change::Published(port) if port == search.port && !search.found => {
                search.found = true;
                return Some(News::Found(peer, port));
            }
            Change::Withdrawn(port) if port == search.port => "has left the TIPC cluster, or the link to it is down",
            Change::Expired if !search.found => {
                "is not in this node's TIPC cluster: it has ended, or `tipc link list` lacks a link to its node"
            }
            _ => return None,
        };
        Some(News::Gone(peer, Error::peer_failed(peer, what)))
    }
}
