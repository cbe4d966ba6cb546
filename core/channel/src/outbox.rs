//! What the channel knows of each peer, and the frames that wait to go there.

use std::collections::VecDeque;

use nemra_netmod::{Error, Header, OpId, Rank, RawBuf};

use crate::buffers::Buffers;
use crate::inbox::Assembly;
use crate::routing::Via;
use crate::wire::{Begin, ENVELOPE_BYTES, Prefix, Throttle, USER_HANDLERS};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Route {
    /// Nothing has needed one.
    Unused,
    /// Something waits to hear from the peer. If that lasts, it is dialled, to learn whether it lives.
    Wanted,
    Dialling(Via),
    Up(Via),
    /// The peer has failed.
    Closed,
}

pub(crate) enum Life {
    Alive,
    /// It has begun to shut down: it still runs handlers, but neither sends nor receives tagged messages.
    Leaving(Error),
    /// It has sent its last frame.
    Gone(Error),
    Failed(Error),
}

pub(crate) struct Peer {
    /// How many bytes may go straight to the transport, unchecked. Zero whenever a send needs a closer look.
    pub(crate) allowance: usize,
    /// What has been sent since a send last polled, and the allowance, which may be sent.
    pub(crate) unpolled: usize,
    /// The longest message that is sent as one frame.
    pub(crate) one_frame: usize,
    pub(crate) route: Route,
    pub(crate) life: Life,
    /// What it has asked of us.
    pub(crate) throttled: Throttle,
    /// What we have asked of it.
    pub(crate) throttling: Throttle,
    /// How many of its messages wait for a receive.
    pub(crate) held: u32,
    pub(crate) backlog: VecDeque<Outgoing>,
    /// How many entries have left the backlog.
    pub(crate) dequeued: u64,
    pub(crate) assembly: Option<Assembly>,
}

impl Peer {
    /// Why it can neither send nor receive a tagged message, if so.
    pub(crate) fn absence(&self) -> Option<&Error> {
        match &self.life {
            Life::Alive => None,
            Life::Leaving(cause) | Life::Gone(cause) | Life::Failed(cause) => Some(cause),
        }
    }

    pub(crate) fn has_failed(&self) -> bool {
        matches!(self.life, Life::Failed(_))
    }
}

/// How the data of an [`Outgoing`] is to travel.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Form {
    /// In one frame, or several.
    Frames,
    /// In further frames: the first has gone.
    Rest,
    /// In frames of whole elements that each repeat the prefix, and add their position in the data to the word.
    Pieces,
    /// It stays here, and an offer takes the place of the prefix.
    Offer,
    /// A tagged message: in frames or as an offer, whichever suits when its turn comes.
    Tagged,
}

pub(crate) struct Outgoing {
    pub(crate) header: Header,
    pub(crate) prefix: Prefix,
    /// What is left to send. It lies in `copy`, or stays readable until `op` finishes.
    pub(crate) data: RawBuf,
    pub(crate) copy: Vec<u8>,
    pub(crate) form: Form,
    pub(crate) op: Option<OpId>,
}

impl Outgoing {
    pub(crate) fn new(header: Header, data: RawBuf, form: Form, op: Option<OpId>) -> Self {
        Self { header, prefix: Prefix::NONE, data, copy: Vec::new(), form, op }
    }

    /// What precedes the data if it does not travel in one frame.
    pub(crate) fn beginning(&self) -> Prefix {
        let (prefix, handler) = (self.prefix.bytes(), self.header.handler.into());
        Prefix::of(&Begin { len: (prefix.len() + self.data.len()) as u64, handler }).and(prefix)
    }

    /// What it counts against the limit on handlers' replies, which are the users' frames that have no operation.
    pub(crate) fn reply_cost(&self) -> usize {
        let is_reply = self.op.is_none() && USER_HANDLERS.contains(&self.header.handler);
        if is_reply { self.copy.len() + ENVELOPE_BYTES } else { 0 }
    }
}

pub(crate) struct Outbox {
    /// By rank.
    pub(crate) peers: Vec<Peer>,
    /// The peers whose backlog may be able to move.
    pub(crate) waiting: Vec<Rank>,
    pub(crate) buffers: Buffers,
    /// The `reply_cost` of all backlogs.
    pub(crate) reply_bytes: usize,
    /// This rank has said goodbye. A peer that closes with frames unread may lose its own last ones.
    pub(crate) sealed: bool,
}

impl Outbox {
    pub(crate) fn new(size: u32) -> Self {
        let peer = |_| Peer {
            allowance: 0,
            unpolled: 0,
            one_frame: 0,
            route: Route::Unused,
            life: Life::Alive,
            throttled: Throttle::Off,
            throttling: Throttle::Off,
            held: 0,
            backlog: VecDeque::new(),
            dequeued: 0,
            assembly: None,
        };
        Self {
            peers: (0..size).map(peer).collect(),
            waiting: Vec::new(),
            buffers: Buffers::default(),
            reply_bytes: 0,
            sealed: false,
        }
    }

    #[inline(always)]
    pub(crate) fn peer(&mut self, rank: Rank) -> &mut Peer {
        &mut self.peers[rank.index()]
    }

    /// The ranks of the peers that pass `test`.
    pub(crate) fn select(&self, test: impl Fn(&Peer) -> bool) -> Vec<Rank> {
        (0..).map(Rank).zip(&self.peers).filter(|(_, peer)| test(peer)).map(|(rank, _)| rank).collect()
    }

    /// Adds to the backlog of a peer that has not failed.
    pub(crate) fn enqueue(&mut self, to: Rank, outgoing: Outgoing) {
        let peer = &mut self.peers[to.index()];
        peer.allowance = 0;
        self.reply_bytes += outgoing.reply_cost();
        if peer.backlog.is_empty() {
            self.waiting.push(to);
        }
        peer.backlog.push_back(outgoing);
    }

    /// Adds one of the library's own short frames to the backlog.
    pub(crate) fn post(&mut self, to: Rank, handler: u8, word: u64, fields: &[u8]) {
        let outgoing = Outgoing::new(Header { handler, word }, RawBuf::EMPTY, Form::Frames, None);
        self.enqueue_if_open(to, Outgoing { prefix: Prefix::NONE.and(fields), ..outgoing });
    }

    /// Adds a message that the backlog owns.
    pub(crate) fn post_copy(&mut self, to: Rank, handler: u8, word: u64, copy: Vec<u8>) {
        let outgoing = Outgoing::new(Header { handler, word }, RawBuf::of(&copy), Form::Frames, None);
        self.enqueue_if_open(to, Outgoing { copy, ..outgoing });
    }

    /// The entry is dropped if the peer has failed, or the job is over.
    fn enqueue_if_open(&mut self, to: Rank, outgoing: Outgoing) {
        if !self.sealed && !self.peer(to).has_failed() {
            self.enqueue(to, outgoing);
        }
    }
}
