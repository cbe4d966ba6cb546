//! Leaving a job, with everything that was sent delivered.
//!
//! A leaving rank tells its connected peers so, and goes on running handlers. Once its own sends are complete, it
//! passes a token to the next live rank above it. When the token reaches the last, all are leaving; a goodbye then
//! spreads over every connection, and a rank is done when it has exchanged one with each of its peers. No step
//! needs a rank that has died, or the launcher.

use nemra_netmod::{Error, ErrorKind, Header, Rank, RawBuf, notice};

use crate::channel::{Channel, Core};
use crate::ops::Activity;
use crate::outbox::{Form, Life, Outgoing, Route};
use crate::wire;

#[derive(Default)]
pub(crate) struct Departure {
    /// Set once this rank is leaving.
    pub(crate) cause: Option<Error>,
    /// The peers have been told so.
    is_announced: bool,
    pub(crate) has_token: bool,
    token_sent_to: Option<Rank>,
    pub(crate) all_leaving: bool,
    /// It comes early if the rank that held the token could not reach this one.
    heard_bye: bool,
    /// Peers whose goodbye may still be missing.
    awaited: Vec<Rank>,
}

impl Channel {
    /// Begins to leave. Pending receives fail, and tagged messages that arrive from now on are dropped. Peers'
    /// receives from this rank fail too.
    pub fn begin_shutdown(&mut self) {
        self.begin_quiet_shutdown();
        let core = &mut self.core;
        if !std::mem::replace(&mut core.departure.is_announced, true) && !core.outbox.sealed {
            for peer in core.outbox.select(|peer| matches!(peer.route, Route::Up(_))) {
                core.tell_departure(peer);
            }
        }
    }

    /// Like `begin_shutdown`, which may follow, but peers' receives go on waiting.
    pub fn begin_quiet_shutdown(&mut self) {
        let core = &mut self.core;
        if core.departure.cause.is_some() {
            return;
        }
        let cause = Error::new(ErrorKind::Cancelled, "this rank has shut down");
        core.fail_posted_if(&cause, |_| true);
        (core.departure.cause, core.troubled) = (Some(cause), true);
        core.departure.all_leaving = core.departure.heard_bye;
        let mut contexts: Vec<_> = core.held.queue.iter().map(|(key, _)| key.context()).collect();
        contexts.dedup();
        contexts.into_iter().for_each(|context| core.discard_held(context));
    }

    /// Takes the next step of leaving, and returns whether the channel may be dropped. Call it after each progress.
    pub fn advance_shutdown(&mut self) -> bool {
        let core = &mut self.core;
        if !core.deferred.is_empty()
            || core.ops.any_pending()
            || core.outbox.peers.iter().any(|peer| !peer.backlog.is_empty())
        {
            return false;
        }
        if !core.departure.all_leaving {
            core.pass_token();
        }
        if core.departure.all_leaving && !core.outbox.sealed {
            core.outbox.sealed = true;
            for peer in core.outbox.select(|peer| matches!(peer.route, Route::Up(_))) {
                core.say_bye(peer);
            }
            return false;
        }
        let has_left =
            |peer: &mut Rank| matches!(core.outbox.peers[peer.index()].life, Life::Gone(_) | Life::Failed(_));
        while core.departure.awaited.pop_if(has_left).is_some() {}
        let done = core.outbox.sealed && core.departure.awaited.is_empty();
        if let Some((tag, source, _)) = core.handlers.early.first().filter(|_| done) {
            let count = core.handlers.early.len();
            notice(
                core.rank,
                format_args!(
                    "{count} active messages found no handler; the first was for handler {tag}, from {source}"
                ),
            );
            core.handlers.early.clear();
        }
        done
    }
}

impl Core {
    fn pass_token(&mut self) {
        let (below, above) = self.outbox.peers.split_at(self.rank.index());
        if !self.departure.has_token && !below.iter().rev().all(|peer| peer.has_failed()) {
            return;
        }
        match (self.rank.0..).zip(above).skip(1).find(|(_, peer)| !peer.has_failed()).map(|(next, _)| Rank(next)) {
            None => self.departure.all_leaving = true,
            // Sent again whenever the rank that had it fails.
            Some(next) if self.departure.token_sent_to.replace(next) != Some(next) => {
                self.outbox.post(next, wire::TOKEN, 0, &[]);
            }
            Some(_) => {}
        }
    }

    /// Tells a connected peer how far this rank has got with leaving.
    pub(crate) fn tell_departure(&mut self, peer: Rank) {
        if self.outbox.sealed {
            self.say_bye(peer);
        } else if self.departure.is_announced {
            self.outbox.post(peer, wire::LEAVING, 0, &[]);
        }
    }

    fn say_bye(&mut self, peer: Rank) {
        // It has an operation so that this rank stays until it has left.
        let op = self.ops.start_plain(Activity::Send, peer);
        self.ops.detach(op, ());
        self.outbox.enqueue(
            peer,
            Outgoing::new(Header { handler: wire::BYE, word: 0 }, RawBuf::EMPTY, Form::Frames, Some(op)),
        );
        self.departure.awaited.push(peer);
    }

    pub(crate) fn on_leaving(&mut self, rank: Rank) {
        let (peer, cause) = (self.outbox.peer(rank), Error::peer_failed(rank, "has shut down"));
        (peer.life, peer.allowance) = (Life::Leaving(cause.clone()), 0);
        self.troubled = true;
        self.fail_posted_if(&cause, |key| key.peer == rank);
    }

    pub(crate) fn on_bye(&mut self, rank: Rank) {
        self.on_leaving(rank);
        self.outbox.peer(rank).life = Life::Gone(Error::peer_failed(rank, "has shut down"));
        self.departure.heard_bye = true;
        self.departure.all_leaving = self.departure.cause.is_some();
    }
}
