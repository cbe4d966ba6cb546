//! Who takes part in each context, which decides what a rank's absence means for a receive.

use std::collections::{BTreeMap, VecDeque};
use std::rc::Rc;

use nemra_base::{Error, ErrorKind, Rank};

use crate::matching::Context;

/// What a context carries.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Traffic {
    /// Users' messages. When a member fails, the wildcard receives that are posted fail, or else the next one.
    Messages,
    /// The steps of collectives. When a member fails, the context is closed.
    Collectives,
}

struct Entry {
    members: Rc<[Rank]>,
    traffic: Traffic,
    /// Failures that no wildcard receive has reported, or that the program has not acknowledged.
    unreported: VecDeque<Error>,
    closed: Option<Error>,
}

/// Ordered, so that a simulation runs the same way every time.
#[derive(Default)]
pub(super) struct Contexts(BTreeMap<Context, Entry>);

impl Contexts {
    pub(super) fn open(&mut self, context: Context, members: Rc<[Rank]>, traffic: Traffic) {
        self.0.insert(context, Entry { members, traffic, unreported: VecDeque::new(), closed: None });
    }

    /// Returns whether that has changed anything. A revocation replaces any earlier cause.
    pub(super) fn close(&mut self, context: Context, cause: &Error) -> bool {
        let is_news = |entry: &&mut Entry| entry.closed.is_none() || cause.kind() == ErrorKind::Revoked;
        let Some(entry) = self.0.get_mut(&context).filter(is_news) else { return false };
        entry.closed = Some(cause.clone());
        true
    }

    pub(super) fn forget(&mut self, context: Context) {
        self.0.remove(&context);
    }

    /// Why a context is closed, if it is.
    pub(super) fn failure(&self, context: Context) -> Option<&Error> {
        self.0.get(&context)?.closed.as_ref()
    }

    pub(super) fn members(&self, context: Context) -> Option<&[Rank]> {
        self.0.get(&context).map(|entry| &*entry.members)
    }

    pub(super) fn with_member(&self, peer: Rank) -> Vec<(Context, Traffic)> {
        let entries = self.0.iter().filter(|(_, entry)| entry.members.contains(&peer));
        entries.map(|(&context, entry)| (context, entry.traffic)).collect()
    }

    /// Keeps a member's failure for the next wildcard receive.
    pub(super) fn keep_unreported(&mut self, context: Context, cause: &Error) {
        self.0.entry(context).and_modify(|entry| entry.unreported.push_back(cause.clone()));
    }

    pub(super) fn first_unreported(&self, context: Context) -> Option<&Error> {
        self.0.get(&context)?.unreported.front()
    }

    pub(super) fn take_unreported(&mut self, context: Context) -> Option<Error> {
        self.0.get_mut(&context)?.unreported.pop_front()
    }
}
