//! All that a bond knows of one peer.
//!
//! `events` changes that as the rails report, during their polls. `tending` then makes the calls on the rails that
//! follow from it. `dialling` makes connections, `sending` is the path of a new frame or transfer, and
//! `accessing` that of a put, a get or an atomic.

mod accessing;
mod dialling;
mod events;
mod sending;
mod tending;

use std::mem;
use std::time::Duration;

use nemra_base::{Error, Rank};

use crate::Tuning;
use crate::accesses::Accesses;
use crate::card::Partner;
use crate::fetches::Fetches;
use crate::incoming::Incoming;
use crate::links::Links;
use crate::offers::Offers;
use crate::outgoing::Outgoing;
use crate::shared::{Ending, Order, Shared};
use crate::wire::Stamp;

enum Standing {
    /// No link has ever been up.
    New,
    Connected,
    /// One rail has found it gone, or has been turned away. Its last frames may still be on another.
    Dying {
        ending: fn(Error) -> Ending,
        cause: Error,
        sweeps: u32,
        quiet_sweeps: u32,
    },
    Ended(Error),
}

pub(crate) struct Peer {
    rank: Rank,
    standing: Standing,
    pub(crate) links: Links,
    /// By rail. It is empty until the peer's card is known.
    pub(crate) partners: Vec<Partner>,
    /// The link that has the frames, and its connection.
    carrier: Option<(usize, Stamp)>,
    /// The rail of the last one, and how far the peer had acknowledged when it took over.
    last_carrier: (usize, u64),
    /// The rail that the peer wants its frames on.
    preferred: Option<usize>,
    /// The rail that this rank has asked for.
    favourite: Option<usize>,
    outgoing: Outgoing,
    incoming: Incoming,
    offers: Offers,
    fetches: Fetches,
    accesses: Accesses,
    /// The positions of both streams at the last sweep.
    swept: (u64, u64),
    is_watched: bool,
    /// For how long it has been watched, with no connection ever and no answer to any dial.
    doubted_for: Duration,
    /// The bond itself has refused a frame, so no rail will say when there is room.
    has_refused: bool,
    /// Whether it is on the bond's list of that name.
    is_due: bool,
    pub(crate) is_blocked: bool,
    pub(crate) is_lender: bool,
}

impl Peer {
    pub(crate) fn new(rank: Rank, kinds: &[usize], tuning: &Tuning) -> Self {
        Self {
            rank,
            standing: Standing::New,
            links: Links::new(kinds),
            partners: Vec::new(),
            carrier: None,
            last_carrier: (0, tuning.origin),
            accesses: Accesses::default(),
            preferred: None,
            favourite: None,
            outgoing: Outgoing::new(tuning.origin),
            incoming: Incoming::new(tuning.origin),
            offers: Offers::default(),
            fetches: Fetches::new(tuning.shortest_range),
            swept: (tuning.origin, tuning.origin),
            is_watched: false,
            doubted_for: Duration::ZERO,
            has_refused: false,
            is_due: false,
            is_blocked: false,
            is_lender: false,
        }
    }

    /// How much of the window is taken.
    pub(crate) fn kept(&self) -> usize {
        self.outgoing.weight()
    }

    fn make_due(&mut self, shared: &mut Shared) {
        if !mem::replace(&mut self.is_due, true) {
            shared.due.push(self.rank);
        }
    }

    fn end_cause(&self) -> Option<&Error> {
        if let Standing::Ended(cause) = &self.standing { Some(cause) } else { None }
    }

    /// Gives the peer up, and has the channel told.
    fn give_up(&mut self, cause: Error, shared: &mut Shared) {
        let ending = match self.standing {
            Standing::New => Ending::Unreachable,
            Standing::Dying { ending, .. } => ending,
            Standing::Connected | Standing::Ended(_) => Ending::Lost,
        };
        self.give_up_as(ending, cause, shared);
    }

    fn give_up_as(&mut self, ending: fn(Error) -> Ending, cause: Error, shared: &mut Shared) {
        match &self.standing {
            // Its own dial may still connect the two.
            Standing::New => self.bar_links(shared),
            Standing::Connected | Standing::Dying { .. } => self.end(cause.clone(), shared),
            Standing::Ended(_) => return,
        }
        shared.endings.push((self.rank, ending(cause)));
    }

    /// The rail that has its frames, or last had them.
    pub(crate) fn route(&self) -> usize {
        self.last_carrier.0
    }

    /// Cuts the peer off. An operation that a rail holds fails once the rail has let go of it.
    pub(crate) fn end(&mut self, cause: Error, shared: &mut Shared) {
        if self.end_cause().is_none() {
            self.bar_links(shared);
            self.outgoing.abandon(&cause, &mut shared.operations);
            self.offers.abandon(&cause, &mut shared.operations);
            self.fetches.abandon(&cause, &mut shared.operations);
            self.accesses.abandon(&cause, &mut shared.operations);
            (self.standing, self.carrier) = (Standing::Ended(cause), None);
            shared.orders.push_back(Order::Close(self.rank));
        }
    }

    fn bar_links(&mut self, shared: &mut Shared) {
        self.links.bar_all().for_each(|rail| shared.notices.forget_outage(rail));
    }
}
