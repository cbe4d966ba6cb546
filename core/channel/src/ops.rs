//! The table of operations that are under way, or finished and not yet collected.

use std::collections::VecDeque;

use nemra_netmod::{Error, ErrorKind, OpId, Rank, RawBuf, Result};
use rustc_hash::FxHashMap;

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

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Stage {
    Free,
    /// A receive in the posted queue.
    Posted,
    /// Anything else that is under way, and what to call it.
    Busy(Activity),
    Finished,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Activity {
    Send,
    Receive,
    ActiveMessage,
    Remote,
    /// Driven by a floor above.
    External,
}

/// Who learns of the end.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Owner {
    /// It asks.
    Caller,
    /// A closure.
    Callback,
    /// It finds the token among the notices.
    Listener,
    /// It is the flight of the adapter that has the token.
    Flight,
}

pub(crate) struct Op {
    pub(crate) key: Key,
    /// A receive's buffer.
    pub(crate) memory: RawBuf,
    pub(crate) len: usize,
    pub(crate) signature: u32,
    pub(crate) error: Option<Error>,
    owner: Owner,
    /// The owner's name for it.
    token: u32,
    pub(crate) stage: Stage,
    /// While it is free, the entry to use after it.
    next_free: u32,
}

impl Op {
    #[inline(always)]
    fn meet(&mut self, message: Key, len: usize) -> RawBuf {
        (self.stage, self.key, self.len) = (Stage::Busy(Activity::Receive), message, len);
        self.memory.part(0, len).unwrap_or_else(|| self.truncate())
    }

    #[cold]
    #[inline(never)]
    fn truncate(&mut self) -> RawBuf {
        let (len, source, tag, room) = (self.len, self.key.peer, self.key.tag(), self.memory.len());
        let text =
            format!("a message of {len} bytes from {source} with tag {tag} was cut to fit a buffer of {room} bytes");
        self.error = Some(Error::new(ErrorKind::Truncated, text));
        self.memory
    }

    #[inline(always)]
    fn status(&self) -> Status {
        Status { source: self.key.peer, tag: self.key.tag(), len: self.len, signature: self.signature }
    }

    #[inline(always)]
    fn free(&mut self, id: OpId, first_free: &mut u32) {
        (self.stage, self.next_free) = (Stage::Free, std::mem::replace(first_free, id.0));
    }

    fn is_pending(&self) -> bool {
        !matches!(self.stage, Stage::Free | Stage::Finished)
    }
}

#[derive(Default)]
pub(crate) struct Ops {
    table: Vec<Op>,
    /// The list of free entries ends at the table's length. They have no error, and belong to the caller.
    first_free: u32,
    callbacks: FxHashMap<OpId, Box<dyn FnOnce(Completion)>>,
    pub(crate) notices: VecDeque<(u32, Completion)>,
    last_pending: usize,
}

impl Ops {
    #[inline(always)]
    pub(crate) fn start(&mut self, stage: Stage, key: Key, memory: RawBuf) -> OpId {
        let id = OpId(self.first_free);
        let op = match self.table.get_mut(id.0 as usize) {
            Some(op) => op,
            None => self.grow(),
        };
        (op.stage, op.key, op.memory, op.len) = (stage, key, memory, 0);
        self.first_free = op.next_free;
        id
    }

    /// Starts an operation that has no tag.
    pub(crate) fn start_plain(&mut self, activity: Activity, peer: Rank) -> OpId {
        self.start(Stage::Busy(activity), Key::new(Context(0), peer, 0), RawBuf::EMPTY)
    }

    /// Frees an operation that turned out not to be needed.
    #[inline]
    pub(crate) fn abandon(&mut self, id: OpId) {
        self.table[id.0 as usize].free(id, &mut self.first_free);
    }

    #[cold]
    #[inline(never)]
    fn grow(&mut self) -> &mut Op {
        let key = Key::new(Context(0), Rank(0), 0);
        self.table.push(Op {
            key,
            memory: RawBuf::EMPTY,
            len: 0,
            signature: 0,
            error: None,
            owner: Owner::Caller,
            token: 0,
            stage: Stage::Free,
            next_free: self.table.len() as u32 + 1,
        });
        self.table.last_mut().expect("it was just added")
    }

    #[inline(always)]
    pub(crate) fn get(&mut self, id: OpId) -> &mut Op {
        &mut self.table[id.0 as usize]
    }

    /// The operations that are under way.
    pub(crate) fn pending(&self) -> impl Iterator<Item = (OpId, &Op)> {
        let all = self.table.iter().enumerate().map(|(id, op)| (OpId(id as u32), op));
        all.filter(|(_, op)| op.is_pending())
    }

    /// Whether any operation is under way. It resumes where it last found one, so waiting for all takes linear time.
    pub(crate) fn any_pending(&mut self) -> bool {
        let mut ids = (self.last_pending..self.table.len()).chain(0..self.last_pending);
        let found = ids.find(|&id| self.table[id].is_pending());
        self.last_pending = found.unwrap_or(0);
        found.is_some()
    }

    #[inline(always)]
    pub(crate) fn is_finished(&self, id: OpId) -> bool {
        self.table.get(id.0 as usize).is_none_or(|op| matches!(op.stage, Stage::Finished))
    }

    /// Notes that a receive has met a message of `len` bytes, and returns the part of its buffer to fill.
    #[inline(always)]
    pub(crate) fn matched(&mut self, id: OpId, message: Key, len: usize) -> RawBuf {
        self.get(id).meet(message, len)
    }

    /// Ends a receive with a whole message.
    ///
    /// # Safety
    /// The receive's buffer must be writable.
    #[inline(always)]
    pub(crate) unsafe fn deliver(&mut self, id: OpId, message: Key, body: &[u8]) {
        let op = self.get(id);
        let (into, owner) = (op.meet(message, body.len()), op.owner);
        op.stage = Stage::Finished;
        // SAFETY: the caller vouches for the buffer.
        unsafe { into.fill(body) };
        if !matches!(owner, Owner::Caller) {
            self.hand_over(id);
        }
    }

    #[inline(always)]
    pub(crate) fn succeed(&mut self, id: OpId) {
        let op = self.get(id);
        op.stage = Stage::Finished;
        if !matches!(op.owner, Owner::Caller) {
            self.hand_over(id);
        }
    }

    pub(crate) fn finish(&mut self, id: OpId, result: Result<()>) {
        if let Err(error) = result {
            self.get(id).error = Some(error);
        }
        self.succeed(id);
    }

    #[inline(never)]
    fn hand_over(&mut self, id: OpId) {
        let op = self.get(id);
        let (owner, token) = (std::mem::replace(&mut op.owner, Owner::Caller), op.token);
        let completion = self.collect(id);
        if owner == Owner::Listener {
            self.notices.push_back((token, completion));
        } else if let Some(callback) = self.callbacks.remove(&id) {
            callback(completion);
        }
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

    pub(crate) fn then(&mut self, id: OpId, callback: impl FnOnce(Completion) + 'static) {
        if self.is_finished(id) {
            callback(self.collect(id));
        } else {
            self.get(id).owner = Owner::Callback;
            self.callbacks.insert(id, Box::new(callback));
        }
    }

    pub(crate) fn detach(&mut self, id: OpId, keep: impl Sized + 'static) {
        self.then(id, move |_| drop(keep));
    }

    /// Marks an operation that a netmod will complete as a flight of the adapter.
    pub(crate) fn track(&mut self, id: OpId, token: u32) {
        let op = self.get(id);
        op.owner = Owner::Flight;
        op.token = token;
    }

    /// Frees an operation if it is a flight, and returns its token.
    pub(crate) fn take_flight(&mut self, id: OpId) -> Option<u32> {
        let op = Some(self.get(id)).filter(|op| op.owner == Owner::Flight)?;
        op.owner = Owner::Caller;
        let token = op.token;
        self.abandon(id);
        Some(token)
    }

    pub(crate) fn listen(&mut self, id: OpId, token: u32) {
        if self.is_finished(id) {
            let completion = self.collect(id);
            self.notices.push_back((token, completion));
        } else {
            let op = self.get(id);
            op.owner = Owner::Listener;
            op.token = token;
        }
    }

    pub(crate) fn has_listener(&self, id: OpId, token: u32) -> bool {
        self.table.get(id.0 as usize).is_some_and(|op| op.owner == Owner::Listener && op.token == token)
    }

    /// Whether an operation is under way that its caller has neither collected nor handed over.
    pub(crate) fn any_unclaimed(&self) -> bool {
        self.pending().any(|(_, op)| op.owner == Owner::Caller)
    }

    /// The key of a tagged send that is under way, if `id` is one. It may come from a peer.
    pub(crate) fn pending_send(&self, id: OpId) -> Option<Key> {
        self.table.get(id.0 as usize).filter(|op| op.stage == Stage::Busy(Activity::Send)).map(|op| op.key)
    }
}
