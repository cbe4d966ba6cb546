//! What every protocol uses, and the few steps that must keep several of those parts in agreement.

use std::collections::VecDeque;

use nemra_base::{Error, Rank, abort_on_panic};
use nemra_layout::Data;
use nemra_netmod::{Header, Local};

use crate::buffers::Buffers;
use crate::deferred::Deferred;
use crate::ops::Ops;
use crate::peers::{Life, Peers, Route};
use crate::send::{Form, Outbox, Outgoing};
use crate::transports::Transports;

pub(crate) struct Services {
    pub(crate) rank: Rank,
    pub(crate) ops: Ops,
    pub(crate) peers: Peers,
    pub(crate) outbox: Outbox,
    pub(crate) buffers: Buffers,
    pub(crate) deferred: VecDeque<Deferred>,
}

impl Services {
    pub(crate) fn new(rank: Rank, size: u32) -> Self {
        let (ops, buffers, deferred) = Default::default();
        Self { rank, ops, peers: Peers::new(size), outbox: Outbox::new(size), buffers, deferred }
    }

    /// Sends one of the library's own short frames, as `post_entry` does.
    pub(crate) fn post(&mut self, to: Rank, handler: u8, word: u64, fields: &[u8]) {
        self.post_entry(to, Outgoing::new(Header { handler, word }, fields, Data::EMPTY, Form::Frames, None));
    }

    /// Sends a message that the backlog owns, as `post_entry` does.
    pub(crate) fn post_copy(&mut self, to: Rank, handler: u8, word: u64, copy: Vec<u8>) {
        self.post_entry(to, Outgoing::owning(Header { handler, word }, &[], copy, Form::Frames, None));
    }

    /// Sends an entry that has no operation with the next progress. It is dropped if the peer has failed, or the job
    /// is over.
    pub(crate) fn post_entry(&mut self, to: Rank, outgoing: Outgoing) {
        if !self.outbox.is_sealed() && !self.peers.has_failed(to) {
            self.enqueue(to, outgoing);
        }
    }

    /// Sends to a peer that has not failed, with the next progress.
    pub(crate) fn enqueue(&mut self, to: Rank, outgoing: Outgoing) {
        self.ask_for_route(to);
        self.outbox.enqueue(to, outgoing);
    }

    /// Sends to a peer that has not failed, at once if it has a route and nothing waits to go there.
    pub(crate) fn submit(&mut self, transports: &mut Transports<impl Local>, to: Rank, outgoing: Outgoing) {
        self.ask_for_route(to);
        abort_on_panic(|| self.outbox.submit(to, outgoing, transports, &self.peers, &mut self.ops, &mut self.buffers));
    }

    /// Sends from every backlog that can move, and returns whether one did.
    pub(crate) fn send_backlogs(&mut self, transports: &mut Transports<impl Local>) -> bool {
        self.outbox.send_all(transports, &self.peers, &mut self.ops, &mut self.buffers)
    }

    #[inline]
    fn ask_for_route(&mut self, to: Rank) {
        if self.peers.needs_dial(to) && !self.outbox.has_backlog(to) {
            self.deferred.push_back(Deferred::Dial(to));
        }
    }

    /// Notes that a peer is leaving or has gone.
    pub(crate) fn mark_absent(&mut self, peer: Rank, life: Life) {
        self.peers.set_life(peer, life);
        self.outbox.revoke_credit(peer);
    }

    /// Notes that a peer has failed. Its backlog fails now, and the transports close it later.
    pub(crate) fn mark_failed(&mut self, peer: Rank, cause: &Error) {
        self.deferred.push_back(Deferred::Close(peer, self.peers.via(peer)));
        self.peers.set_route(peer, Route::Closed);
        self.peers.set_life(peer, Life::Failed(cause.clone()));
        self.outbox.fail(peer, cause, &mut self.ops);
    }
}
