//! Who takes part in each context, which decides what a rank's absence means for a receive.

use std::collections::{BTreeMap, VecDeque};
use std::rc::Rc;

use nemra_base::{Error, Rank};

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
    /// Failures that no wildcard receive has reported.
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

    /// Returns whether it was open.
    pub(super) fn close(&mut self, context: Context, cause: &Error) -> bool {
        let Some(entry) = self.0.get_mut(&context).filter(|entry| entry.closed.is_none()) else { return false };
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

    pub(super) fn has_unreported(&self, context: Context) -> bool {
        self.0.get(&context).is_some_and(|entry| !entry.unreported.is_empty())
    }

    pub(super) fn take_unreported(&mut self, context: Context) -> Option<Error> {
        self.0.get_mut(&context)?.unreported.pop_front()
    }
}
