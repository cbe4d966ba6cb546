//! The table of operations that are under way, or finished and not yet collected.
//!
//! This file starts, ends and frees them. `memory` keeps their buffers, and `owners` says where a completion goes.

mod memory;
mod owners;

use std::collections::VecDeque;
use std::ptr::NonNull;

use nemra_base::{Error, OpId, Rank, RawBuf, Result};
use nemra_layout::Data;
use rustc_hash::FxHashMap;

pub use self::memory::Room;
pub use self::owners::Listener;
use self::owners::{Callback, Owner};
use crate::matching::{Context, Key};

/// Stands for an operation that succeeded within the call that started it. It needs no collecting.
pub const DONE: OpId = OpId(u32::MAX);

/// What a receive got, or what a probe found.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Status {
    /// The sender.
    pub source: Rank,
    /// The message's tag.
    pub tag: u32,
    /// The message's length in bytes, which is over the buffer's if it was truncated.
    pub len: usize,
    /// What came with a message from [`Channel::send_signed`](crate::Channel::send_signed). Otherwise it means nothing.
    pub signature: u32,
}

/// How an operation ended.
#[derive(Debug)]
pub struct Completion {
    /// Meaningful for a receive that met a message, also if it then failed.
    pub status: Status,
    /// Whether it succeeded.
    pub result: Result<()>,
}

/// What an operation that is under way is doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Activity {
    Send,
    /// A receive in the posted queue.
    Posted,
    /// A receive that has met its message.
    Receive,
    ActiveMessage,
    Remote,
    /// A step of something larger, or one that a layer above drives.
    Other,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    Free,
    Busy(Activity),
    Finished,
}

struct Op {
    key: Key,
    /// A receive's buffer, or the data of a send that has been announced.
    memory: RawBuf,
    len: usize,
    signature: u32,
    error: Option<Error>,
    owner: Owner,
    /// A listener's name for it, or the id of the operation that it is a part of.
    token: u32,
    stage: Stage,
    /// While it is free, the entry to use after it.
    next_free: u32,
    /// How many calls of `end_share` it needs before the one that finishes it.
    parts: u32,
}

impl Op {
    #[inline(always)]
    fn status(&self) -> Status {
        Status { source: self.key.peer, tag: self.key.tag(), len: self.len, signature: self.signature }
    }

    #[inline(always)]
    fn free(&mut self, id: OpId, first_free: &mut u32) {
        self.stage = Stage::Free;
        self.next_free = std::mem::replace(first_free, id.0);
    }

    fn activity(&self) -> Option<Activity> {
        if let Stage::Busy(activity) = self.stage { Some(activity) } else { None }
    }
}

/// Unlike a slab, it reuses an entry without writing all of it.
#[derive(Default)]
pub(crate) struct Ops {
    table: Vec<Op>,
    /// The list of free entries ends at the table's length. They have no error, and belong to the caller.
    first_free: u32,
    callbacks: FxHashMap<OpId, Callback>,
    rooms: FxHashMap<OpId, NonNull<dyn Room>>,
    /// By id. An entry counts only while its operation's memory is `gaps()`.
    with_gaps: Vec<Data>,
    /// Watched operations that have ended. Their ids may be others' by now.
    ended: Vec<OpId>,
    /// While a helper thread is the caller: the program's closures that are due.
    postponed: Option<Vec<(Callback, Completion)>>,
    /// By listener: the tokens and completions that it has not taken.
    completions: Vec<VecDeque<(u32, Completion)>>,
    completion_count: usize,
    /// Where `any_pending_with` resumes its search.
    last_pending: usize,
}

impl Ops {
    /// `memory` is a receive's buffer.
    #[inline(always)]
    pub(crate) fn start(&mut self, activity: Activity, key: Key, memory: RawBuf) -> OpId {
        let id = OpId(self.first_free);
        let op = match self.table.get_mut(id.0 as usize) {
            Some(op) => op,
            None => self.grow(),
        };
        op.stage = Stage::Busy(activity);
        op.key = key;
        op.memory = memory;
        op.len = 0;
        self.first_free = op.next_free;
        id
    }

    /// Starts an operation that has no tag.
    pub(crate) fn start_plain(&mut self, activity: Activity, peer: Rank) -> OpId {
        self.start(activity, Key::new(Context(0), peer, 0), RawBuf::EMPTY)
    }

    /// The error that an operation has ended with, or will.
    pub(crate) fn error_so_far(&self, id: OpId) -> Option<&Error> {
        self.table.get(id.0 as usize)?.error.as_ref()
    }

    /// Frees an operation that turned out not to be needed.
    #[inline]
    pub(crate) fn abandon(&mut self, id: OpId) {
        self.table[id.0 as usize].free(id, &mut self.first_free);
    }

    #[cold]
    #[inline(never)]
    fn grow(&mut self) -> &mut Op {
        self.table.push(Op {
            key: Key::new(Context(0), Rank(0), 0),
            memory: RawBuf::EMPTY,
            len: 0,
            signature: 0,
            error: None,
            owner: Owner::Caller,
            token: 0,
            stage: Stage::Free,
            parts: 0,
            next_free: self.table.len() as u32 + 1,
        });
        self.table.last_mut().expect("it was just added")
    }

    #[inline(always)]
    fn get(&mut self, id: OpId) -> &mut Op {
        &mut self.table[id.0 as usize]
    }

    /// The key of an operation, if it is under way with that activity. `id` may come from a peer.
    pub(crate) fn key_if(&self, id: OpId, activity: Activity) -> Option<Key> {
        self.table.get(id.0 as usize).filter(|op| op.activity() == Some(activity)).map(|op| op.key)
    }

    /// Whether an operation is under way with that key.
    pub(crate) fn has_key(&self, id: OpId, key: Key) -> bool {
        self.table.get(id.0 as usize).is_some_and(|op| op.activity().is_some() && op.key == key)
    }

    /// The operations that are under way.
    pub(crate) fn pending(&self) -> impl Iterator<Item = (OpId, Activity, Key)> {
        (0..).map(OpId).zip(&self.table).filter_map(|(id, op)| Some((id, op.activity()?, op.key)))
    }

    /// Whether any operation is under way.
    pub(crate) fn any_pending(&mut self) -> bool {
        self.any_pending_with(|_| true)
    }

    /// Whether an operation is under way whose activity `counts`. The search resumes where it last found one, so waiting
    /// for all takes linear time.
    pub(crate) fn any_pending_with(&mut self, counts: impl Fn(Activity) -> bool) -> bool {
        let mut ids = (self.last_pending..self.table.len()).chain(0..self.last_pending);
        let found = ids.find(|&id| self.table[id].activity().is_some_and(&counts));
        self.last_pending = found.unwrap_or(0);
        found.is_some()
    }

    /// The most that have been under way at once.
    pub(crate) fn peak(&self) -> usize {
        self.table.len()
    }

    #[inline(always)]
    pub(crate) fn is_finished(&self, id: OpId) -> bool {
        self.table.get(id.0 as usize).is_none_or(|op| matches!(op.stage, Stage::Finished))
    }

    /// Ends an operation. It fails only if it has been given an error before.
    #[inline(always)]
    pub(crate) fn succeed(&mut self, id: OpId) {
        let op = self.get(id);
        op.stage = Stage::Finished;
        if !matches!(op.owner, Owner::Caller) {
            self.hand_over(id);
        }
    }

    /// Gives an operation the error that it will end with.
    pub(crate) fn set_error(&mut self, id: OpId, error: Error) {
        self.get(id).error = Some(error);
    }

    pub(crate) fn finish(&mut self, id: OpId, result: Result<()>) {
        if let Err(error) = result {
            self.set_error(id, error);
        }
        self.succeed(id);
    }

    /// Frees a finished operation.
    #[inline(always)]
    pub(crate) fn collect(&mut self, id: OpId) -> Completion {
        let Some(op) = self.table.get_mut(id.0 as usize) else {
            return Completion { status: Status { source: Rank(0), tag: 0, len: 0, signature: 0 }, result: Ok(()) };
        };
        assert!(matches!(op.stage, Stage::Finished), "the operation has not finished");
        op.free(id, &mut self.first_free);
        Completion { status: op.status(), result: op.error.take().map_or(Ok(()), Err) }
    }

    #[inline(always)]
    pub(crate) fn collect_success(&mut self, id: OpId) -> Option<Status> {
        let op =
            self.table.get_mut(id.0 as usize).filter(|op| matches!(op.stage, Stage::Finished) && op.error.is_none())?;
        op.free(id, &mut self.first_free);
        Some(op.status())
    }
}
