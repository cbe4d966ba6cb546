//! Who takes part in each context, which decides what a rank's absence means for a receive.

use std::collections::{BTreeMap, VecDeque};
use std::rc::Rc;

use nemra_netmod::{Error, ErrorKind, OpId, Rank, Result};

use crate::channel::{Channel, Core};
use crate::matching::{Context, Key};
use crate::ops::Stage;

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
    untold: VecDeque<Error>,
    closed: Option<Error>,
}

/// Ordered, so that a simulation runs the same way every time.
#[derive(Default)]
pub(crate) struct Contexts(BTreeMap<Context, Entry>);

impl Channel {
    /// Says who takes part in a context. Messages may arrive for it before.
    pub fn open_context(&mut self, context: Context, members: Rc<[Rank]>, traffic: Traffic) {
        let failed = self.failures().iter().find(|cause| cause.peer().is_some_and(|peer| members.contains(&peer)));
        let failed = failed.filter(|_| traffic == Traffic::Collectives).cloned();
        self.core.contexts.0.insert(context, Entry { members, traffic, untold: VecDeque::new(), closed: None });
        if let Some(cause) = failed {
            self.close_context(context, cause);
        }
    }

    /// Fails every receive on an open context, now and later, and drops its messages so that their sends finish.
    pub fn close_context(&mut self, context: Context, cause: Error) {
        self.core.close_context(context, cause);
    }

    /// Why a context is closed, if it is.
    #[inline]
    pub fn context_failure(&self, context: Context) -> Option<&Error> {
        self.core.troubled.then(|| self.core.is_closed(context))?
    }

    /// Whether a context has been opened and not forgotten.
    pub fn knows_context(&self, context: Context) -> bool {
        self.core.contexts.0.contains_key(&context)
    }

    /// Forgets a context that this rank will not use again. Its pending operations go on.
    pub fn forget_context(&mut self, context: Context) {
        // A closed one stays, to drop what other members still send.
        if self.core.is_closed(context).is_none() {
            self.core.contexts.0.remove(&context);
        }
    }

    /// For a caller that has waited long and starts nothing meanwhile: an error if no rank can ever send a message
    /// that `key` accepts.
    pub fn check_senders(&mut self, key: Key) -> Result<()> {
        let core = &mut self.core;
        if key.peer == core.rank {
            let text = format!("{} would wait for ever for a message from itself, which it has not sent", core.rank);
            return Err(Error::new(ErrorKind::InvalidArgument, text));
        }
        let Some(entry) = core.contexts.0.get(&key.context()).filter(|_| key.peer == Key::ANY_SOURCE) else {
            return Ok(());
        };
        let present = |member: &&Rank| **member != core.rank && core.outbox.peers[member.index()].absence().is_none();
        // Hearing from one of them is enough. When that one leaves, the next check picks another.
        let text =
            "a receive from any source would wait for ever: every other rank of its group has shut down or failed";
        let sender = *entry.members.iter().find(present).ok_or_else(|| Error::new(ErrorKind::PeerFailed, text))?;
        core.want(sender);
        Ok(())
    }

    /// For a caller that is about to wait for a synchronous send: an error if no receive can ever match it.
    pub fn check_receiver(&mut self, key: Key) -> Result<()> {
        if key.peer != self.core.rank {
            return Ok(());
        }
        // Earlier messages to this rank may yet use the receive up.
        while self.core.posted.accepts(key) {
            if !self.progress() {
                return Ok(());
            }
        }
        let text = format!("{} would wait for ever in a synchronous send to itself; start the receive first", key.peer);
        Err(Error::new(ErrorKind::InvalidArgument, text))
    }

    /// Like `check_senders`, for a caller that waits for any of `ops`: if all are such receives, it fails one.
    pub fn check_hopeless(&mut self, ops: impl IntoIterator<Item = OpId>) {
        let mut doomed = None;
        for op in ops {
            if self.is_finished(op) || self.core.ops.get(op).stage != Stage::Posted {
                return;
            }
            let key = self.core.ops.get(op).key;
            let Err(cause) = self.check_senders(key) else { return };
            doomed.get_or_insert((op, cause));
        }
        if let Some((op, cause)) = doomed {
            self.core.fail_posted(op, cause);
        }
    }
}

impl Core {
    pub(crate) fn is_closed(&self, context: Context) -> Option<&Error> {
        self.departure.cause.as_ref().or_else(|| self.contexts.0.get(&context)?.closed.as_ref())
    }

    /// Notes that something waits for a message that `key` accepts, unless none can come.
    pub(crate) fn expect(&mut self, key: Key) -> Result<()> {
        if self.troubled
            && let Some(cause) = self.is_closed(key.context())
        {
            return Err(cause.clone());
        }
        if key.peer != Key::ANY_SOURCE {
            self.want(key.peer);
            return self.outbox.peer(key.peer).absence().cloned().map_or(Ok(()), Err);
        }
        let entry = self.troubled.then(|| self.contexts.0.get_mut(&key.context())).flatten();
        entry.and_then(|entry| entry.untold.pop_front()).map_or(Ok(()), Err)
    }

    fn close_context(&mut self, context: Context, cause: Error) {
        let Some(entry) = self.contexts.0.get_mut(&context).filter(|entry| entry.closed.is_none()) else { return };
        entry.closed = Some(cause.clone());
        self.troubled = true;
        self.fail_posted_if(&cause, |key| key.context() == context);
        self.discard_held(context);
    }

    pub(crate) fn discard_held(&mut self, context: Context) {
        while let Some((key, message)) = self.take_held(Key::new(context, Key::ANY_SOURCE, Key::ANY_TAG)) {
            self.discard(key.peer, message);
        }
    }

    /// Passes a peer's failure on to the contexts that it is a member of.
    pub(crate) fn tell_contexts(&mut self, peer: Rank, cause: &Error) {
        let holding = self.contexts.0.iter().filter(|(_, entry)| entry.members.contains(&peer));
        for (context, traffic) in holding.map(|(context, entry)| (*context, entry.traffic)).collect::<Vec<_>>() {
            if traffic == Traffic::Collectives {
                self.close_context(context, cause.clone());
            } else if !self.fail_posted_if(cause, |key| key.context() == context && key.peer == Key::ANY_SOURCE) {
                self.contexts.0.entry(context).and_modify(|entry| entry.untold.push_back(cause.clone()));
            }
        }
    }
}
