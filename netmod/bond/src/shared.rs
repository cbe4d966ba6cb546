//! What all of a bond's peers use, apart from the rails.

use std::collections::VecDeque;

use nemra_base::{Error, Rank};

use crate::offers::RailOffer;
use crate::operations::Operations;
use crate::rails::Calls;
use crate::{Host, Tuning};

/// A call on a rail that an event has made necessary. It waits until the poll that reported the event has returned.
pub(crate) enum Order {
    Reset { peer: Rank, rail: usize },
    Withdraw { peer: Rank, offer: RailOffer },
    Close(Rank),
}

/// What the channel is yet to hear of a peer.
pub(crate) enum Ending {
    Unreachable(Error),
    Lost(Error),
}

#[derive(Default)]
pub(crate) struct Counters {
    pub(crate) connections_broken: u64,
    /// How often frames have moved to another connection.
    pub(crate) failovers: u64,
    pub(crate) ranges_fetched_again: u64,
}

pub(crate) struct Shared {
    pub(crate) tuning: Tuning,
    pub(crate) host: Box<dyn Host>,
    pub(crate) calls: Calls,
    pub(crate) operations: Operations,
    pub(crate) orders: VecDeque<Order>,
    pub(crate) endings: Vec<(Rank, Ending)>,
    /// The peers that have something new to do.
    pub(crate) due: Vec<Rank>,
    /// A refused frame has had room since the last `arm`.
    pub(crate) has_new_room: bool,
    pub(crate) outages: Outages,
    pub(crate) counters: Counters,
}

impl Shared {
    pub(crate) fn new(tuning: Tuning, host: Box<dyn Host>, outages: Outages) -> Self {
        Self {
            tuning,
            host,
            calls: Calls::default(),
            operations: Operations::default(),
            orders: VecDeque::new(),
            endings: Vec::new(),
            due: Vec::new(),
            has_new_room: false,
            outages,
            counters: Counters::default(),
        }
    }
}

/// Tells the user of a rail's loss and return: a line each, however many peers it concerns.
pub(crate) struct Outages {
    /// By rail: its label, and how many peers it has ceased to reach.
    rails: Vec<(String, usize)>,
}

impl Outages {
    pub(crate) fn new(labels: impl Iterator<Item = String>) -> Self {
        Self { rails: labels.map(|label| (label, 0)).collect() }
    }

    pub(crate) fn begin(&mut self, rail: usize, cause: &Error, host: &mut dyn Host) {
        let (label, peers) = &mut self.rails[rail];
        *peers += 1;
        if *peers == 1 {
            host.tell(&format!("the rail {label} is lost, and will be used again if it returns: {cause}"));
        }
    }

    pub(crate) fn end(&mut self, rail: usize, host: &mut dyn Host) {
        self.forget(rail);
        if let (label, 0) = &self.rails[rail] {
            host.tell(&format!("the rail {label} is back"));
        }
    }

    /// Stops counting a peer that is gone.
    pub(crate) fn forget(&mut self, rail: usize) {
        self.rails[rail].1 -= 1;
    }
}
