//! Opening and closing contexts, and failing the receives that no message can match any more.

use std::rc::Rc;

use nemra_base::{Error, ErrorKind, Rank, Result};

use super::{Receives, Traffic};
use crate::matching::{Context, Key};
use crate::ops::{Activity, Ops};
use crate::services::Services;

impl Receives {
    pub(crate) fn open_context(&mut self, context: Context, members: Rc<[Rank]>, traffic: Traffic) {
        self.contexts.open(context, members, traffic);
    }

    /// Fails every receive on an open context, now and later, and drops its messages so that their sends finish.
    pub(crate) fn close_context(&mut self, services: &mut Services, context: Context, cause: &Error) {
        if self.contexts.close(context, cause) {
            self.needs_checks = true;
            self.fail_all(&mut services.ops, cause, |key| key.context() == context);
            self.discard_all(services, context);
        }
    }

    /// Closes every context, also those that have not been opened.
    pub(crate) fn close_all(&mut self, services: &mut Services, cause: Error) {
        self.fail_all(&mut services.ops, &cause, |_| true);
        self.all_closed = Some(cause);
        self.needs_checks = true;
        self.matched.drain().for_each(|(key, message)| message.discard(services, key.peer));
        let mut contexts: Vec<_> = self.unexpected.iter().map(|(key, _)| key.context()).collect();
        contexts.dedup();
        contexts.into_iter().for_each(|context| self.discard_all(services, context));
    }

    /// Why a context is closed, if it is.
    #[inline(always)]
    pub(crate) fn context_failure(&self, context: Context) -> Option<&Error> {
        if self.needs_checks { self.all_closed.as_ref().or_else(|| self.contexts.failure(context)) } else { None }
    }

    /// The error of a context that has been revoked.
    pub(crate) fn revocation(&self, context: Context) -> Option<&Error> {
        self.contexts.failure(context).filter(|cause| cause.kind() == ErrorKind::Revoked)
    }

    pub(crate) fn knows_context(&self, context: Context) -> bool {
        self.contexts.members(context).is_some()
    }

    pub(crate) fn members(&self, context: Context) -> Option<&[Rank]> {
        self.contexts.members(context)
    }

    pub(crate) fn forget_unreported(&mut self, context: Context) {
        while self.contexts.take_unreported(context).is_some() {}
    }

    pub(crate) fn forget_context(&mut self, context: Context) {
        // A closed one stays, to drop what other members still send.
        if self.context_failure(context).is_none() {
            self.contexts.forget(context);
        }
    }

    /// A peer will send no more tagged messages.
    pub(crate) fn on_peer_absent(&mut self, ops: &mut Ops, peer: Rank, cause: &Error) {
        self.needs_checks = true;
        self.fail_all(ops, cause, |key| key.peer == peer);
    }

    /// Like `on_peer_absent`, and the contexts that the peer is a member of learn of it.
    pub(crate) fn on_peer_failed(&mut self, services: &mut Services, peer: Rank, cause: &Error) {
        self.on_peer_absent(&mut services.ops, peer, cause);
        for (context, traffic) in self.contexts.with_member(peer) {
            let is_wildcard = |key: Key| key.context() == context && key.peer == Key::ANY_SOURCE;
            if traffic == Traffic::Collectives {
                self.close_context(services, context, cause);
            } else if self.awaits_acknowledgements || !self.fail_all(&mut services.ops, cause, is_wildcard) {
                self.contexts.keep_unreported(context, cause);
            }
        }
    }

    /// Closes the collectives of the groups that hold both `ends`, since members would wait for either in vain.
    pub(crate) fn on_path_broken(&mut self, services: &mut Services, ends: [Rank; 2], cause: &Error) {
        for (context, traffic) in self.contexts.with_member(ends[0]) {
            if traffic == Traffic::Collectives && self.members(context).is_some_and(|it| it.contains(&ends[1])) {
                self.close_context(services, context, cause);
            }
        }
    }

    /// An error if no rank can send a message that `key` accepts, as long as this one only waits.
    pub(crate) fn check_senders(&self, services: &mut Services, key: Key) -> Result<()> {
        let rank = services.rank;
        if key.peer == rank {
            let text = format!("{rank} would wait for ever for a message from itself, which it has not sent");
            return Err(Error::new(ErrorKind::InvalidArgument, text));
        }
        let Some(members) = self.contexts.members(key.context()).filter(|_| key.peer == Key::ANY_SOURCE) else {
            return Ok(());
        };
        // Hearing from one of them is enough. When that one leaves, the next check picks another.
        let sender = members.iter().find(|&&member| member != rank && services.peers.absence(member).is_none());
        let text =
            "a receive from any source would wait for ever: every other rank of its group has shut down or failed";
        services.peers.want(*sender.ok_or_else(|| Error::new(ErrorKind::PeerFailed, text))?);
        Ok(())
    }

    /// Fails the posted receives whose key passes `test`, and returns whether there was one.
    fn fail_all(&mut self, ops: &mut Ops, cause: &Error, test: impl Fn(Key) -> bool) -> bool {
        if self.posted.is_empty() {
            return false;
        }
        let failing = ops.pending().filter(|&(_, activity, key)| activity == Activity::Posted && test(key));
        let failing: Vec<_> = failing.map(|(op, ..)| op).collect();
        for &op in &failing {
            self.fail(ops, op, || cause.clone());
        }
        !failing.is_empty()
    }

    fn discard_all(&mut self, services: &mut Services, context: Context) {
        while self.discard(services, Key::new(context, Key::ANY_SOURCE, Key::ANY_TAG)).is_some() {}
    }
}
