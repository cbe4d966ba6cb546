//! Short notes between the floors above two channels, about the messages of one context and tag.
//!
//! They are not matched, and arrive after all that their sender had sent before.

use crate::channel::{Channel, Core};
use crate::matching::Key;
use crate::wire;

/// A question or an answer, whose words only its sender and its receiver understand.
#[derive(Clone, Copy, Debug)]
pub struct Query {
    /// What it is about, and the other rank.
    pub key: Key,
    /// What it says.
    pub words: [u32; 4],
}

impl Channel {
    /// Sends a query with the next progress. It is dropped if the peer has failed.
    pub fn send_query(&mut self, Query { key, words }: Query) {
        self.core.outbox.post(key.peer, wire::QUERY, key.word, bytemuck::bytes_of(&words));
    }

    /// The oldest query that has arrived.
    pub fn next_query(&mut self) -> Option<Query> {
        self.core.queries.pop_front()
    }
}

impl Core {
    /// `None` means that the frame is malformed.
    pub(crate) fn on_query(&mut self, key: Key, body: &[u8]) -> Option<()> {
        self.queries.push_back(Query { key, words: wire::split(body)?.0 });
        Some(())
    }
}
