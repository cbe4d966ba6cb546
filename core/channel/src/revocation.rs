//! Spreading the news that a context is revoked. What that ends is up to `protocols`.
//!
//! It floods the job as a death does. Members also tell each other directly, so that it needs no outsider's progress.

use std::collections::BTreeSet;

use nemra_base::{Error, ErrorKind, Rank};

use crate::matching::{Context, Key};
use crate::services::Services;
use crate::wire;

/// The error of a call in a group that has been revoked.
pub fn group_revoked() -> Error {
    Error::new(ErrorKind::Revoked, "a member has revoked the group; shrink it to go on")
}

#[derive(Default)]
pub(crate) struct Revocations {
    /// Each with its first member, since groups that share no member may have the same context.
    known: BTreeSet<(Context, Rank)>,
    /// Those of this rank's own contexts, in the order in which they took effect.
    own: Vec<Context>,
}

fn tell(services: &mut Services, peer: Rank, (context, first): (Context, Rank)) {
    services.post(peer, wire::REVOKE, Key::new(context, peer, first.0).word, &[]);
}

impl Revocations {
    pub(crate) fn own(&self) -> &[Context] {
        &self.own
    }

    pub(crate) fn has(&self, context: Context, first: Rank) -> bool {
        self.known.contains(&(context, first))
    }

    /// Tells the connected peers, and later all that connect. Returns false if it is old news.
    pub(crate) fn spread(&mut self, services: &mut Services, context: Context, first: Rank) -> bool {
        let is_news = self.known.insert((context, first));
        if is_news {
            services.peers.connected().into_iter().for_each(|peer| tell(services, peer, (context, first)));
        }
        is_news
    }

    /// Notes that it has taken effect here, and tells the live members that are 1, 2, 4 and so on places further.
    pub(crate) fn tell_members(&mut self, services: &mut Services, context: Context, members: &[Rank]) {
        self.own.push(context);
        let live = Vec::from_iter(members.iter().copied().filter(|&member| !services.peers.has_failed(member)));
        let Some(me) = live.iter().position(|&member| member == services.rank) else { return };
        for distance in (0..).map(|round| 1 << round).take_while(|&distance| distance < live.len()) {
            tell(services, live[(me + distance) % live.len()], (context, members[0]));
        }
    }

    /// Brings a peer that has just connected up to date.
    pub(crate) fn tell_all(&self, services: &mut Services, peer: Rank) {
        self.known.iter().for_each(|&revocation| tell(services, peer, revocation));
    }
}
