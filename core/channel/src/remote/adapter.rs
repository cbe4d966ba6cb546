//! Remote memory in hardware.
//!
//! The network is dialled for it even where the route is shared memory, since all of a segment's atomics must use
//! the adapter. It can only add to a word or compare and swap it, so other updates loop on the latter.

use std::cell::Cell;
use std::collections::{BTreeMap, VecDeque};

use nemra_base::{Error, ErrorKind, OpId, Rank, RawBuf, Result};
use nemra_netmod::{Atomic, Local, Remote};
use slab::Slab;

use super::access::{Access, Notification, What};
use super::update::{Action, Piece, Update};
use crate::deferred::Deferred;
use crate::ops::{Activity, Listener, Ops};
use crate::services::Services;
use crate::transports::{Transports, Via};

/// How many words of one update are in flight at once.
const WINDOW: usize = 16;

#[derive(Default)]
enum Connection {
    #[default]
    Unused,
    Dialling,
    Up,
    Down(Error),
}

/// The accesses to one peer.
#[derive(Default)]
struct Target {
    connection: Connection,
    /// Puts and gets that wait for the connection.
    waiting: VecDeque<Access>,
    /// Those that have found no adapter that reaches the peer.
    returned: VecDeque<Access>,
    /// They run one after the other.
    updates: VecDeque<Updating>,
    in_flight: usize,
    /// A put has reached the peer's adapter, and may not yet have reached its memory.
    has_unconfirmed_puts: bool,
    /// Why some never will be. The peer is about to be reported as lost.
    doubt: Option<Error>,
}

impl Target {
    fn is_working(&self) -> bool {
        self.in_flight != 0 || !self.waiting.is_empty() || !self.returned.is_empty() || !self.updates.is_empty()
    }

    fn is_busy(&self) -> bool {
        self.is_working() || self.has_unconfirmed_puts
    }
}

/// An update that is under way, or waits for its turn.
struct Updating {
    update: Update,
    at: Remote,
    op: OpId,
    next_word: usize,
    in_flight: usize,
    failure: Option<Error>,
}

impl Updating {
    /// How far into its word the first element lies.
    fn skew(&self) -> usize {
        self.at.address as usize % 8
    }

    /// Its share of the word numbered `index`.
    fn piece(&self, index: usize) -> Option<Piece> {
        self.update.piece(self.skew(), index)
    }
}

/// Something that the adapter is doing.
enum Work {
    /// A put or a get.
    Transfer(Access),
    /// The wait for earlier puts to reach the peer's memory, and the put whose notification follows that.
    Confirmation(Option<(OpId, Notification)>),
    /// One word of the peer's oldest update.
    Word { index: usize, atomic: Atomic, former: Box<Cell<u64>> },
}

pub(super) struct Adapter {
    /// Ordered, so that a simulation runs the same way every time.
    targets: BTreeMap<Rank, Target>,
    /// By the token that `listener` gets.
    in_flight: Slab<(Rank, Work)>,
    listener: Listener,
}

impl Adapter {
    pub(super) fn new(ops: &mut Ops) -> Self {
        Self { targets: BTreeMap::new(), in_flight: Slab::new(), listener: ops.add_listener() }
    }

    pub(super) fn is_busy(&self, peer: Rank) -> bool {
        self.targets.get(&peer).is_some_and(Target::is_busy)
    }

    pub(super) fn has_updates(&self, peer: Rank) -> bool {
        self.targets.get(&peer).is_some_and(|target| !target.updates.is_empty())
    }

    /// Why puts to `peer` could not be confirmed, if so.
    pub(super) fn doubt(&self, peer: Rank) -> Option<&Error> {
        self.targets.get(&peer)?.doubt.as_ref()
    }

    pub(super) fn busy_peers(&self) -> impl Iterator<Item = Rank> {
        self.targets.iter().filter(|(_, target)| target.is_busy()).map(|(&peer, _)| peer)
    }

    /// Adds an access without gaps for the next `advance`, and dials its peer if need be.
    pub(super) fn enqueue(&mut self, transports: &mut Transports<impl Local>, access: Access) {
        let (peer, op, target) = (access.peer, access.op, self.target(access.peer));
        match (&access.what, access.first_remote()) {
            (What::Update(update), Some(at)) => {
                let update = update.as_contiguous().expect("no update with gaps comes here");
                target.updates.push_back(Updating { update, at, op, next_word: 0, in_flight: 0, failure: None });
            }
            _ => target.waiting.push_back(access),
        }
        if let Connection::Unused = target.connection {
            target.connection = transports.dial(peer).map_or_else(Connection::Down, |()| Connection::Dialling);
        }
    }

    pub(super) fn on_dial_ended(&mut self, peer: Rank, outcome: Result<()>) {
        self.target(peer).connection = outcome.map_or_else(Connection::Down, |()| Connection::Up);
    }

    /// Notes that a peer has been cut off, and returns whether there may be accesses to it.
    pub(super) fn on_peer_failed(&mut self, peer: Rank, cause: &Error) -> bool {
        let Some(target) = self.targets.get_mut(&peer) else { return false };
        (target.connection, target.has_unconfirmed_puts) = (Connection::Down(cause.clone()), false);
        true
    }

    /// Removes the oldest put or get that the adapter cannot do.
    pub(super) fn take_stranded(&mut self, peer: Rank) -> Option<Access> {
        let target = self.targets.get_mut(&peer)?;
        let is_down = matches!(target.connection, Connection::Down(_));
        target.returned.pop_front().or_else(|| target.waiting.pop_front_if(|_| is_down))
    }

    /// Takes the next step of the accesses to a peer.
    pub(super) fn advance(&mut self, services: &mut Services, transports: &mut Transports<impl Local>, peer: Rank) {
        let failure = match self.targets.get(&peer).map(|target| &target.connection) {
            None | Some(Connection::Unused | Connection::Dialling) => return,
            Some(Connection::Down(cause)) => {
                let no_way = || Error::new(ErrorKind::Unavailable, format!("cannot do atomics: {cause}"));
                Some(services.peers.failure(peer).cloned().unwrap_or_else(no_way))
            }
            Some(Connection::Up) => None,
        };
        while failure.is_none()
            && let Some(access) = self.target(peer).waiting.pop_front()
        {
            self.transfer(&mut services.ops, transports, access);
        }
        self.advance_updates(&mut services.ops, transports, peer, failure);
    }

    /// Takes a flush's last step, once all accesses to the peer have ended. The peer stays busy until that has too.
    pub(super) fn confirm_puts(&mut self, ops: &mut Ops, transports: &mut Transports<impl Local>, peer: Rank) {
        if self.targets.get(&peer).is_some_and(|target| target.has_unconfirmed_puts && !target.is_working()) {
            self.confirm(ops, transports, peer, None);
        }
    }

    pub(super) fn has_completions(&self, ops: &Ops) -> bool {
        ops.has_completions_for(self.listener)
    }

    /// Acts on what the adapter has finished.
    pub(super) fn take_completions(&mut self, services: &mut Services, transports: &mut Transports<impl Local>) {
        while let Some((token, completion)) = services.ops.next_completion(self.listener) {
            let (peer, work) = self.in_flight.remove(token as usize);
            let result = completion.result.and(services.peers.failure(peer).cloned().map_or(Ok(()), Err));
            services.deferred.push_back(Deferred::Remote(peer));
            self.target(peer).in_flight -= 1;
            match work {
                Work::Transfer(access) if result.as_ref().is_err_and(|it| it.kind() == ErrorKind::Unavailable) => {
                    self.target(peer).returned.push_back(access);
                }
                Work::Transfer(Access { what: What::Put(_, then), op, .. }) if result.is_ok() => {
                    self.target(peer).has_unconfirmed_puts = true;
                    match then {
                        None => services.ops.succeed(op),
                        Some(then) if services.peers.via(peer) == Some(Via::Network) => {
                            then.send(services, transports, peer, op)
                        }
                        // On any other route the notification could overtake the data.
                        Some(then) => self.confirm(&mut services.ops, transports, peer, Some((op, then))),
                    }
                }
                Work::Confirmation(Some((op, then))) if result.is_ok() => then.send(services, transports, peer, op),
                Work::Transfer(Access { op, .. }) | Work::Confirmation(Some((op, _))) => {
                    services.ops.finish(op, result)
                }
                Work::Confirmation(None) => self.target(peer).doubt = result.err(),
                Work::Word { index, atomic, former } => {
                    if !self.end_word(peer, index, atomic, former.get(), result) {
                        self.try_word(&mut services.ops, transports, peer, index, former.get());
                    }
                }
            }
        }
    }

    fn target(&mut self, peer: Rank) -> &mut Target {
        self.targets.entry(peer).or_default()
    }

    /// Returns the operation that the adapter is to complete.
    fn launch(&mut self, ops: &mut Ops, transports: &mut Transports<impl Local>, peer: Rank, work: Work) -> OpId {
        self.target(peer).in_flight += 1;
        transports.note_unflushed();
        let op = ops.start_plain(Activity::Other, peer);
        ops.listen(op, self.listener, self.in_flight.insert((peer, work)) as u32);
        op
    }

    fn confirm(
        &mut self,
        ops: &mut Ops,
        transports: &mut Transports<impl Local>,
        peer: Rank,
        then: Option<(OpId, Notification)>,
    ) {
        self.target(peer).has_unconfirmed_puts = false;
        let step = self.launch(ops, transports, peer, Work::Confirmation(then));
        transports.rma().confirm_puts(peer, step);
    }

    fn transfer(&mut self, ops: &mut Ops, transports: &mut Transports<impl Local>, access: Access) {
        let remote = access.first_remote().expect("only accesses with a remote address come here");
        let (What::Put(data, _) | What::Get(data)) = &access.what else { unreachable!("updates have their own queue") };
        let (peer, is_put) = (access.peer, matches!(access.what, What::Put(..)));
        let local = data.as_contiguous().expect("it has no gaps");
        let (step, adapter) = (self.launch(ops, transports, peer, Work::Transfer(access)), transports.rma());
        // SAFETY: an access's buffers stay valid until its `op` finishes, which is after the adapter's operation.
        unsafe { if is_put { adapter.put(peer, local, remote, step) } else { adapter.get(peer, remote, local, step) } }
    }

    fn advance_updates(
        &mut self,
        ops: &mut Ops,
        transports: &mut Transports<impl Local>,
        peer: Rank,
        failure: Option<Error>,
    ) {
        while let Some(updating) = self.target(peer).updates.front_mut() {
            updating.failure = updating.failure.take().or_else(|| failure.clone());
            let index = updating.next_word;
            if updating.failure.is_none() && updating.in_flight < WINDOW && updating.piece(index).is_some() {
                updating.next_word += 1;
                updating.in_flight += 1;
                // The first try of a loop is a guess, and brings the word's real value.
                let guess = match updating.update.action {
                    Action::CompareAndSwap(expected) => u64::from_ne_bytes(expected),
                    _ => 0,
                };
                self.try_word(ops, transports, peer, index, guess);
            } else if updating.in_flight == 0 {
                ops.finish(updating.op, updating.failure.take().map_or(Ok(()), Err));
                self.target(peer).updates.pop_front();
            } else {
                return;
            }
        }
    }

    fn try_word(
        &mut self,
        ops: &mut Ops,
        transports: &mut Transports<impl Local>,
        peer: Rank,
        index: usize,
        expected: u64,
    ) {
        let updating = &self.target(peer).updates[0];
        let (update, piece) = (updating.update, updating.piece(index).expect("the word is part of the update"));
        let at = Remote { address: updating.at.address - updating.skew() as u64 + piece.word_at as u64, ..updating.at };
        // SAFETY: the operand stays readable until the update finishes, which is after its words have.
        let atomic = unsafe {
            let swap = || Atomic::CompareSwap { expected, new: update.updated(&piece, expected) };
            update.as_addition().map_or_else(swap, Atomic::Add)
        };
        let former = Box::new(Cell::new(0u64));
        let result = RawBuf::new(former.as_ptr().cast(), 8);
        let step = self.launch(ops, transports, peer, Work::Word { index, atomic, former });
        // SAFETY: `in_flight` owns `result` until the adapter has finished with it.
        unsafe { transports.rma().atomic(peer, at, atomic, result, step) };
    }

    /// Notes how a try of one word has ended. Returns false if it must be tried again, with `former` as the guess.
    fn end_word(&mut self, peer: Rank, index: usize, atomic: Atomic, former: u64, result: Result<()>) -> bool {
        let updating = &mut self.target(peer).updates[0];
        let piece = updating.piece(index).expect("the word is part of the update");
        let has_missed = matches!(atomic, Atomic::CompareSwap { expected, .. } if expected != former);
        // SAFETY: the update's buffers stay valid until it finishes, which is after this.
        unsafe {
            // A miss needs no second try if the update would leave the word as it is.
            if result.is_ok() && has_missed && updating.update.updated(&piece, former) != former {
                return false;
            }
            updating.update.record(&piece, former);
        }
        updating.in_flight -= 1;
        updating.failure = updating.failure.take().or(result.err());
        true
    }
}
