//! Remote memory in hardware.
//!
//! The adapter has its own connection to each peer, since a segment's atomics must use it even where the route is
//! shared memory. It can only add to a word or compare and swap it, so other updates loop on the latter.

use std::cell::Cell;

use nemra_netmod::{Atomic, Error, ErrorKind, OpId, Rank, RawBuf, Region, Remote, Result, Rma};

use super::{Access, Action, Update, What};
use crate::channel::{Channel, Deferred};
use crate::ops::Activity;
use crate::routing::{Transports, Via};

/// How many words of one update are in flight at once.
const WINDOW: usize = 16;

#[derive(Default)]
pub(super) enum Connection {
    #[default]
    Unused,
    Dialling,
    Up,
    Down(Error),
}

/// An update that is under way, or waits for its turn.
pub(super) struct Updating {
    update: Update,
    at: Remote,
    op: OpId,
    next_word: usize,
    in_flight: usize,
    failure: Option<Error>,
}

pub(super) enum Flight {
    Transfer {
        peer: Rank,
        op: OpId,
        then: Option<(u8, Vec<u8>)>,
    },
    /// One word of the peer's oldest update.
    Word {
        peer: Rank,
        index: usize,
        atomic: Atomic,
        former: Box<Cell<u64>>,
    },
}

impl Transports {
    /// The first netmod with remote memory in hardware, and its index.
    pub(super) fn adapter(&mut self) -> Option<(u8, &mut dyn Rma)> {
        (0..).zip(&mut self.netmods).find_map(|(index, netmod)| Some((index, netmod.rma()?)))
    }

    fn rma(&mut self) -> &mut dyn Rma {
        self.adapter().expect("only a rank with an adapter uses one").1
    }
}

impl Channel {
    /// Registers memory with the adapter, if there is one and its limits allow. Transfers work either way.
    ///
    /// # Safety
    /// `memory` must stay mapped until it is deregistered or the channel is dropped.
    pub unsafe fn register_memory(&mut self, memory: RawBuf) -> Option<Region> {
        let (_, adapter) = self.transports.adapter().filter(|_| !memory.is_empty())?;
        // SAFETY: the caller vouches for `memory`.
        unsafe { adapter.register(memory, false) }.inspect_err(|cause| tracing::info!("{cause}")).ok()
    }

    /// Ends a registration that no pending operation uses.
    pub fn deregister_memory(&mut self, region: Region) {
        self.transports.rma().deregister(region);
    }

    /// Notes how a dial has ended, if it was the adapter's.
    pub(crate) fn note_adapter_dial(&mut self, peer: Rank, via: Via, outcome: Result<()>) {
        if self.transports.adapter().is_some_and(|(index, _)| via == Via::Netmod(index)) && self.failure(peer).is_none()
        {
            self.core.remote.link(peer).adapter = outcome.map_or_else(Connection::Down, |()| Connection::Up);
            self.advance_link(peer);
        }
    }

    pub(super) fn through_adapter(&mut self, access: Access) {
        let (peer, link) = (access.peer, self.core.remote.link(access.peer));
        match (&access.what, access.remote) {
            (&What::Update(update), Some(at)) => {
                link.updates.push_back(Updating {
                    update,
                    at,
                    op: access.op,
                    next_word: 0,
                    in_flight: 0,
                    failure: None,
                });
            }
            _ => link.waiting.push_back(access),
        }
        if let (Connection::Unused, Some((index, _))) = (&link.adapter, self.transports.adapter()) {
            link.adapter = match self.transports.dial(index, peer) {
                Ok(true) => Connection::Dialling,
                Ok(false) => Connection::Down(Error::peer_failed(peer, "has no adapter of this rank's kind")),
                Err(cause) => Connection::Down(cause),
            };
        }
        self.advance_link(peer);
    }

    /// Takes the next step of a peer's accesses through the adapter.
    pub(crate) fn advance_link(&mut self, peer: Rank) {
        let down = match &self.core.remote.link(peer).adapter {
            Connection::Dialling => return,
            Connection::Down(cause) => Some(cause.clone()),
            Connection::Unused | Connection::Up => None,
        };
        while let Some(access) = self.core.remote.link(peer).waiting.pop_front() {
            if down.is_some() { self.through_frames(access) } else { self.transfer(access) }
        }
        self.advance_updates(peer, down);

        let link = self.core.remote.link(peer);
        if link.is_idle() && !link.flushes.is_empty() {
            let dirty = link.dirty;
            while let Some(op) = self.core.remote.link(peer).flushes.pop() {
                match self.failure(peer).cloned() {
                    None if dirty => self.ping(peer, op),
                    failure => self.core.ops.finish(op, failure.map_or(Ok(()), Err)),
                }
            }
            self.core.remote.link(peer).dirty = false;
        }
    }

    fn launch(&mut self, peer: Rank, flight: Flight) -> OpId {
        self.core.remote.link(peer).in_flight += 1;
        self.unflushed = true;
        let op = self.core.ops.start_plain(Activity::External, peer);
        self.core.ops.track(op, self.core.remote.flights.insert(flight) as u32);
        op
    }

    fn transfer(&mut self, Access { peer, remote, what, op, .. }: Access) {
        let remote = remote.expect("only accesses with a remote address come here");
        // SAFETY: an access's buffers stay valid until its `op` finishes, which is after its flight has landed.
        unsafe {
            match what {
                What::Put(data, then) => {
                    let flight = self.launch(peer, Flight::Transfer { peer, op, then });
                    self.transports.rma().put(peer, data, remote, flight);
                }
                What::Get(into) => {
                    let flight = self.launch(peer, Flight::Transfer { peer, op, then: None });
                    self.transports.rma().get(peer, remote, into, flight);
                }
                What::Update(_) => unreachable!("updates have their own queue"),
            }
        }
    }

    fn advance_updates(&mut self, peer: Rank, down: Option<Error>) {
        let failure = self.failure(peer).cloned().or_else(|| {
            let remedy = "with NEMRA_VERBS_ATOMICS=false they need no adapter";
            Some(Error::new(ErrorKind::Unavailable, format!("cannot do atomics: {}; {remedy}", down?)))
        });
        while let Some(updating) = self.core.remote.link(peer).updates.front_mut() {
            updating.failure = updating.failure.take().or_else(|| failure.clone());
            let (update, index) = (updating.update, updating.next_word);
            if updating.failure.is_none()
                && updating.in_flight < WINDOW
                && update.piece(updating.skew(), index).is_some()
            {
                (updating.next_word, updating.in_flight) = (index + 1, updating.in_flight + 1);
                // The first try of a loop is a guess, and brings the word's real value.
                let guess =
                    if let Action::CompareAndSwap(expected) = update.action { u64::from_ne_bytes(expected) } else { 0 };
                self.try_word(peer, index, guess);
            } else if updating.in_flight == 0 {
                let Updating { op, failure, .. } =
                    self.core.remote.link(peer).updates.pop_front().expect("it is there");
                self.core.ops.finish(op, failure.map_or(Ok(()), Err));
            } else {
                return;
            }
        }
    }

    fn try_word(&mut self, peer: Rank, index: usize, expected: u64) {
        let updating = &self.core.remote.link(peer).updates[0];
        let (update, skew) = (updating.update, updating.skew());
        let piece = update.piece(skew, index).expect("the word is part of the update");
        let at = Remote { address: updating.at.address - skew as u64 + piece.word_at as u64, ..updating.at };
        // SAFETY: the operand stays readable until the update finishes, which is after its words have landed.
        let atomic = unsafe {
            let swap = || Atomic::CompareSwap { expected, new: update.updated(&piece, expected) };
            update.as_addition().map_or_else(swap, Atomic::Add)
        };
        let former = Box::new(Cell::new(0u64));
        let result = RawBuf::new(former.as_ptr().cast(), 8);
        let flight = self.launch(peer, Flight::Word { peer, index, atomic, former });
        // SAFETY: the flight owns `result` until it has landed.
        unsafe { self.transports.rma().atomic(peer, at, atomic, result, flight) };
    }

    /// The adapter has finished with a flight.
    pub(crate) fn land(&mut self, token: u32, result: Result<()>) {
        let flight = self.core.remote.flights.remove(token as usize);
        let (Flight::Transfer { peer, .. } | Flight::Word { peer, .. }) = flight;
        let result = result.and(self.failure(peer).cloned().map_or(Ok(()), Err));
        self.core.deferred.push_back(Deferred::Remote(peer));
        let link = self.core.remote.link(peer);
        link.in_flight -= 1;
        match flight {
            Flight::Transfer { op, then: Some(then), .. } if result.is_ok() => self.notify(peer, then, op),
            Flight::Transfer { op, .. } => self.core.ops.finish(op, result),
            Flight::Word { index, atomic, former, .. } => {
                let (updating, former) = (&mut link.updates[0], former.get());
                let piece = updating.update.piece(updating.skew(), index).expect("the word is part of the update");
                let missed = matches!(atomic, Atomic::CompareSwap { expected, .. } if expected != former);
                // SAFETY: the update's buffers stay valid until it finishes, which is after this.
                unsafe {
                    // A miss needs no second try if the update would leave the word as it is.
                    if result.is_ok() && missed && updating.update.updated(&piece, former) != former {
                        return self.try_word(peer, index, former);
                    }
                    updating.update.record(&piece, former);
                }
                updating.in_flight -= 1;
                updating.failure = updating.failure.take().or(result.err());
            }
        }
    }
}

impl Updating {
    /// How far into its word the first element lies.
    fn skew(&self) -> usize {
        self.at.address as usize % 8
    }
}
