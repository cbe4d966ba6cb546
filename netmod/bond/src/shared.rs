//! What all of a bond's peers use, apart from the rails.

use std::collections::VecDeque;
use std::time::Duration;

use nemra_base::{Error, Rank};

use crate::calls::Calls;
use crate::notices::Notices;
use crate::offers::RailOffer;
use crate::operations::Operations;
use crate::rails::Rails;
use crate::{Host, Tuning};

/// How often the timers of all peers run.
pub(crate) const SWEEP_EVERY: Duration = Duration::from_millis(100);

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
    Silent(Error),
}

/// Of one rail.
#[derive(Clone, Copy, Default)]
pub(crate) struct Counters {
    /// Of frames and puts. A long message is pulled, so only its receiver knows which rails it took.
    pub(crate) bytes_sent: u64,
    pub(crate) bytes_received: u64,
    pub(crate) connections_broken: u64,
    /// How often frames have moved to another connection from a broken one of this rail.
    pub(crate) failovers: u64,
    pub(crate) ranges_repeated: u64,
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
    pub(crate) notices: Notices,
    /// By rail.
    pub(crate) counters: Vec<Counters>,
}

impl Shared {
    pub(crate) fn new(tuning: Tuning, host: Box<dyn Host>, rails: &Rails) -> Self {
        Self {
            tuning,
            host,
            calls: Calls::default(),
            operations: Operations::default(),
            orders: VecDeque::new(),
            endings: Vec::new(),
            due: Vec::new(),
            has_new_room: false,
            notices: Notices::new(rails),
            counters: vec![Counters::default(); rails.all().len()],
        }
    }
}
