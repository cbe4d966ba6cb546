//! Short notes between the layers above two channels, about the messages of one context and tag.
//!
//! They are not matched, and arrive after all that their sender had sent before.

use std::collections::VecDeque;

use crate::matching::Key;
use crate::rejection::Rejection;
use crate::services::Services;
use crate::wire;

/// A question or an answer, whose words only its sender and its receiver understand.
#[derive(Clone, Copy, Debug)]
pub struct Query {
    /// What it is about, and the other rank.
    pub key: Key,
    /// What it says.
    pub words: [u32; 4],
}

impl Query {
    pub(crate) fn send(self, services: &mut Services) {
        services.post(self.key.peer, wire::QUERY, self.key.word, bytemuck::bytes_of(&self.words));
    }
}

/// The queries that have arrived.
pub(crate) struct Queries(VecDeque<Query>);

impl Queries {
    pub(crate) fn new() -> Self {
        // With room, so that a peer that is merely late makes a warm rank allocate nothing.
        Self(VecDeque::with_capacity(32))
    }

    pub(crate) fn on_query(&mut self, key: Key, body: &[u8]) -> Result<(), Rejection> {
        self.0.push_back(Query { key, words: wire::split(body)?.0 });
        Ok(())
    }

    pub(crate) fn take_oldest(&mut self) -> Option<Query> {
        self.0.pop_front()
    }
}
