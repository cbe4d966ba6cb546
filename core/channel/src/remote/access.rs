//! An access to memory that is not mapped in this process.

use nemra_base::{OpId, Rank, RawBuf};
use nemra_netmod::{Header, Local, Remote};

use super::update::Update;
use crate::send::{Form, Outgoing};
use crate::services::Services;
use crate::transports::Transports;

/// Its buffers stay valid until `op` finishes.
pub(crate) struct Access {
    pub(crate) peer: Rank,
    pub(crate) segment: u64,
    pub(crate) offset: usize,
    /// Where the adapter finds that offset, if it is to be used.
    pub(crate) remote: Option<Remote>,
    pub(crate) what: What,
    pub(crate) op: OpId,
}

pub(crate) enum What {
    Put(RawBuf, Option<Notification>),
    Get(RawBuf),
    Update(Update),
}

/// An active message that follows a put.
pub(crate) struct Notification {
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
