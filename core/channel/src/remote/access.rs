//! An access to memory that is not mapped in this process.

use nemra_base::{OpId, Rank};
use nemra_layout::{Data, DataLayout};
use nemra_netmod::{Header, Local, Remote};

use super::update::Update;
use crate::send::{Form, Outgoing};
use crate::services::Services;
use crate::transports::Transports;

/// Its buffers stay valid until `op` finishes.
pub(crate) struct Access {
    pub(crate) peer: Rank,
    pub(crate) segment: u64,
    /// Which bytes of the peer's part it concerns. There may be more than it has data for.
    pub(crate) target: DataLayout,
    /// Where the adapter finds that part, if it is to be used.
    pub(crate) remote: Option<Remote>,
    /// For an update that needs a [permit](super::permits) to use the adapter: this rank's own name for the segment.
    pub(crate) permit_for: Option<u64>,
    pub(crate) what: What,
    pub(crate) op: OpId,
}

impl Access {
    /// Where the adapter finds its first byte.
    pub(super) fn first_remote(&self) -> Option<Remote> {
        let offset = self.target.bounds().start as u64;
        self.remote.map(|part| Remote { address: part.address.wrapping_add(offset), ..part })
    }

    pub(crate) fn has_gaps(&self) -> bool {
        self.target.has_gaps() || self.what.has_gaps()
    }
}

/// What an access does, and with which memory of this rank's.
pub enum What {
    /// Writes the data.
    Put(Data, Option<Notification>),
    /// Fills it.
    Get(Data),
    /// Updates elements, each atomically.
    Update(Update<Data>),
}

impl What {
    /// How many bytes of the target it concerns.
    pub(crate) fn len(&self) -> usize {
        match self {
            Self::Put(data, _) | Self::Get(data) => data.len(),
            Self::Update(update) => update.len(),
        }
    }

    pub(crate) fn has_gaps(&self) -> bool {
        match self {
            Self::Put(data, _) | Self::Get(data) => data.has_gaps(),
            Self::Update(update) => update.as_contiguous().is_none(),
        }
    }
}

/// An active message that follows a put.
pub struct Notification {
    tag: u8,
    payload: Vec<u8>,
}

impl Notification {
    pub(crate) fn new(tag: u8, payload: Vec<u8>) -> Self {
        Self { tag, payload }
    }

    /// Sends it, and thereby finishes `op`.
    pub(crate) fn send(self, services: &mut Services, transports: &mut Transports<impl Local>, peer: Rank, op: OpId) {
        if let Some(cause) = services.peers.failure(peer) {
            return services.ops.finish(op, Err(cause.clone()));
        }
        let header = Header { handler: self.tag, word: 0 };
        services.submit(transports, peer, Outgoing::owning(header, &[], self.payload, Form::Frames, Some(op)));
    }
}
