//! Keeping the ranks of a node out of each other's way, in the parts of one segment.
//!
//! A rank that uses a part with an atomic instruction, or through the kernel, *visits* it: it says so in a word of its own.
//! One that needs a part to itself sets a flag there, and waits until the visitors have left. So visits take no lock.

use std::rc::Rc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Release, SeqCst};

use nemra_base::{Lock, Rank, RawBuf};
use nemra_netmod::{SharedMemory, YieldToPeer};

// The offsets within a member's guard. It has three cache lines: the lock, the two flags, and the member's own word.
const CLOSED: usize = Lock::BYTES;
const WITHDRAWN: usize = CLOSED + 8;
const VISITING: usize = 2 * Lock::BYTES;

/// The guards of a segment's members on this node.
pub struct Guards {
    memory: RawBuf,
    members: Vec<Rank>,
    own: usize,
    yield_to_peer: YieldToPeer,
    piece: Rc<dyn SharedMemory>,
}

impl Guards {
    /// The shared memory that each member's guard takes.
    pub const BYTES_EACH: usize = 3 * Lock::BYTES;

    /// The guards of `members`, which lie at the start of `piece`. They include `rank`, this one.
    ///
    /// # Safety
    /// That memory must have been zero, and serve nothing else. No peer may use this rank's guard before this returns.
    pub(crate) unsafe fn new(
        piece: Rc<dyn SharedMemory>,
        members: Vec<Rank>,
        rank: Rank,
        yield_to_peer: YieldToPeer,
    ) -> Self {
        let own = members.iter().position(|&member| member == rank).expect("a rank is on its own node");
        let memory = piece.memory().part(0, members.len() * Self::BYTES_EACH).expect("there is room for the guards");
        let guards = Self { memory, members, own, yield_to_peer, piece };
        // SAFETY: the caller vouches that nobody uses it yet.
        unsafe { guards.own().lock().initialise() };
        guards
    }

    /// Whether the segment has another member on this node.
    pub(super) fn has_neighbours(&self) -> bool {
        self.members.len() > 1
    }

    pub(super) fn first_member(&self) -> Rank {
        self.members[0]
    }

    /// The shared memory that they lie in.
    pub(super) fn piece(&self) -> &Rc<dyn SharedMemory> {
        &self.piece
    }

    pub(super) fn own(&self) -> Guard<'_> {
        self.at(self.own)
    }

    /// That of the member with this index among the node's.
    #[inline(always)]
    pub(super) fn at(&self, index: usize) -> Guard<'_> {
        assert!(index < self.members.len());
        Guard { guards: self, index }
    }
}

/// The guard of one member's part.
#[derive(Clone, Copy)]
pub(crate) struct Guard<'a> {
    guards: &'a Guards,
    index: usize,
}

impl<'a> Guard<'a> {
    /// Runs `body` as a visitor, unless somebody has the part to itself.
    #[inline(always)]
    pub(super) fn visit<R>(self, body: impl FnOnce() -> R) -> Option<R> {
        self.visit_unless(CLOSED, body)
    }

    /// Runs `body` as a visitor, unless the owner has taken its memory back.
    pub(super) fn visit_borrowed<R>(self, body: impl FnOnce() -> R) -> Option<R> {
        self.visit_unless(WITHDRAWN, body)
    }

    /// Runs `body`, which must not unwind, while nobody else visits the part or has it to itself.
    pub(super) fn exclusively(self, body: impl FnOnce()) {
        let alone = || {
            self.shut(CLOSED);
            body();
            // Pairs with the load of the flag in `visit_unless`.
            self.word(self.index, CLOSED).store(0, Release);
        };
        // SAFETY: the part's owner has initialised the lock before it told anybody of the part.
        unsafe { self.lock().hold(alone) };
    }

    /// Ends all visits to borrowed memory, for good.
    pub(super) fn withdraw(self) {
        self.shut(WITHDRAWN);
    }

    #[inline(always)]
    fn visit_unless<R>(self, flag: usize, body: impl FnOnce() -> R) -> Option<R> {
        let visiting = self.word(self.guards.own, VISITING);
        // Pairs with `shut`: either that sees this store, or this sees its flag.
        visiting.store(self.index as u64 + 1, SeqCst);
        let result = (self.word(self.index, flag).load(SeqCst) == 0).then(body);
        // Pairs with the load in `shut`.
        visiting.store(0, Release);
        result
    }

    fn shut(self, flag: usize) {
        self.word(self.index, flag).store(1, SeqCst);
        for (index, &member) in self.guards.members.iter().enumerate() {
            while self.word(index, VISITING).load(SeqCst) == self.index as u64 + 1
                && (self.guards.yield_to_peer)(member)
            {}
        }
    }

    fn lock(self) -> Lock {
        Lock::at(self.guards.memory.skip(self.index * Guards::BYTES_EACH))
    }

    #[inline(always)]
    fn word(self, member: usize, offset: usize) -> &'a AtomicU64 {
        // SAFETY: it is an aligned word of a member's guard, which the guards keep mapped, and is only used atomically.
        unsafe { AtomicU64::from_ptr(self.guards.memory.as_ptr().add(member * Guards::BYTES_EACH + offset).cast()) }
    }
}
