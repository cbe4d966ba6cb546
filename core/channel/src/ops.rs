//! The table of operations that are under way, or finished and not yet collected.
//!
//! Each has one owner, to whom its completion goes: the caller that started it, a closure, a listener, or
//! the operation that it is a part of.

use std::collections::VecDeque;
use std::ptr::NonNull;

use nemra_base::{Copier, Error, ErrorKind, OpId, Rank, RawBuf, Result};
use nemra_layout::Data;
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

/// A queue of completions, for a part that drives many operations and takes its next steps as they end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Listener(u8);

/// The buffer of a receive that takes a message of any length.
pub trait Room: Send {
    /// Allocates the `len` bytes of the message that has matched, if there are any. An error fails the receive.
    fn make(&mut self, len: usize) -> Result<RawBuf>;
}

type Callback = Box<dyn FnOnce(Completion)>;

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

#[derive(Clone, Copy, PartialEq, Eq)]
enum Owner {
    /// It asks.
    Caller,
    /// The caller too, but there is something to do at the end. With `is_watched`, the caller is to hear of it.
    Attended {
        is_watched: bool,
    },
    /// A closure of the channel's own.
    Callback,
    /// A closure from a layer above, which a helper thread must not call.
    Program,
    Listener(Listener),
    /// The operation that its token names.
    Whole,
}

/// Stands for memory with gaps, which is in a table of its own. No message fits it, so each takes the way of one that is
/// too long, and messages without gaps need no test.
fn gaps() -> RawBuf {
    static MARK: [u8; 1] = [0];
    RawBuf::of(&MARK[..0])
}

struct Op {
    key: Key,
    /// A receive's buffer, or the data of a send that has been announced.
    memory: RawBuf,
    len: usize,
    signature: u32,
    error: Option<Error>,
    owner: Owner,
    /// A listener's name for it.
    token: u32,
    stage: Stage,
    /// While it is free, the entry to use after it.
    next_free: u32,
    /// How many of its parts are under way.
    parts: u32,
}

impl Op {
    /// Returns the part of a receive's buffer that a message of `len` bytes fills, if it fits.
    #[inline(always)]
    fn meet(&mut self, message: Key, len: usize) -> Option<RawBuf> {
        self.stage = Stage::Busy(Activity::Receive);
        self.key = message;
        self.len = len;
        self.memory.part(0, len)
    }

    fn truncation(&self, room: usize) -> Error {
        let (len, source, tag) = (self.len, self.key.peer, self.key.tag());
        let text =
            format!("a message of {len} bytes from {source} with tag {tag} was cut to fit a buffer of {room} bytes");
        Error::new(ErrorKind::Truncated, text)
    }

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
    notices: Vec<VecDeque<(u32, Completion)>>,
    notice_count: usize,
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

    /// Starts a part of `whole`. That then finishes only with all its parts and one `end_share`, and has their first error.
    pub(crate) fn start_part(&mut self, whole: OpId) -> OpId {
        self.get(whole).parts += 1;
        let key = self.get(whole).key;
        let id = self.start(Activity::Other, key, RawBuf::EMPTY);
        let part = self.get(id);
        (part.owner, part.token) = (Owner::Whole, whole.0);
        id
    }

    /// Has `whole` wait for one more `end_share`.
    pub(crate) fn add_share(&mut self, whole: OpId) {
        self.get(whole).parts += 1;
    }

    /// Makes an operation that has just started a part of `whole`. Returns it, unless it has finished.
    pub(crate) fn adopt(&mut self, id: OpId, whole: OpId) -> Option<OpId> {
        self.add_share(whole);
        if self.is_finished(id) {
            let result = self.collect(id).result;
            self.end_share(whole, result);
            return None;
        }
        let part = self.get(id);
        (part.owner, part.token) = (Owner::Whole, whole.0);
        Some(id)
    }

    /// Whether `id` is a part of `whole` that is under way.
    pub(crate) fn is_part_of(&self, id: OpId, whole: OpId) -> bool {
        self.table.get(id.0 as usize).is_some_and(|op| op.owner == Owner::Whole && op.token == whole.0)
    }

    /// The error that an operation has ended with, or will.
    pub(crate) fn error_so_far(&self, id: OpId) -> Option<&Error> {
        self.table.get(id.0 as usize)?.error.as_ref()
    }

    /// Like `finish`, for an operation that may have parts.
    #[inline]
    pub(crate) fn end_share(&mut self, id: OpId, result: Result<()>) {
        let op = self.get(id);
        let Some(parts) = op.parts.checked_sub(1) else { return self.finish(id, result) };
        op.parts = parts;
        op.error = op.error.take().or(result.err());
    }

    /// Keeps the memory of a receive that has just started, or of a send that is being announced.
    pub(crate) fn give_data(&mut self, id: OpId, data: Data) {
        self.get(id).memory = data.as_contiguous().unwrap_or_else(gaps);
        if data.has_gaps() {
            self.with_gaps.resize(self.with_gaps.len().max(id.0 as usize + 1), Data::EMPTY);
            self.with_gaps[id.0 as usize] = data;
        }
    }

    /// Takes that memory back. There is none the next time.
    pub(crate) fn take_data(&mut self, id: OpId) -> Data {
        match std::mem::replace(&mut self.get(id).memory, RawBuf::EMPTY) {
            memory if memory == gaps() => std::mem::replace(&mut self.with_gaps[id.0 as usize], Data::EMPTY),
            memory => memory.into(),
        }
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

    /// Whether one is with an activity that `counts`. It resumes where it last found one, so waiting for all takes
    /// linear time.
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

    /// Whether an operation is under way that its caller has not handed over.
    pub(crate) fn any_unclaimed(&self) -> bool {
        let is_callers = |op: &Op| matches!(op.owner, Owner::Caller | Owner::Attended { .. });
        self.table.iter().any(|op| op.activity().is_some() && is_callers(op))
    }

    #[inline(always)]
    pub(crate) fn is_finished(&self, id: OpId) -> bool {
        self.table.get(id.0 as usize).is_none_or(|op| matches!(op.stage, Stage::Finished))
    }

    /// Notes the signature of the message that a receive has met.
    #[inline(always)]
    pub(crate) fn sign(&mut self, id: OpId, signature: u32) {
        self.get(id).signature = signature;
    }

    /// Notes that a receive has met a message of `len` bytes, and returns the part of its buffer to fill.
    #[inline(always)]
    pub(crate) fn matched(&mut self, id: OpId, message: Key, signature: u32, len: usize) -> Data {
        self.sign(id, signature);
        self.get(id).meet(message, len).map_or_else(|| self.make_fit(id), Data::from)
    }

    /// Gives a receive that has just started, with no buffer, one that grows.
    ///
    /// # Safety
    /// `room` must stay valid and otherwise unused until the operation finishes or this is dropped.
    pub(crate) unsafe fn give_room(&mut self, id: OpId, room: NonNull<dyn Room>) {
        self.get(id).owner = Owner::Attended { is_watched: false };
        self.rooms.insert(id, room);
    }

    /// The memory for a message that does not fit its receive's plain buffer: that with gaps, a new one, or else all of it.
    #[cold]
    #[inline(never)]
    fn make_fit(&mut self, id: OpId) -> Data {
        let (data, op) = (self.take_data(id), &mut self.table[id.0 as usize]);
        if op.len <= data.len() {
            return data.part(0, op.len);
        }
        // SAFETY: the caller of `give_room` vouches for it.
        let made = self.rooms.get_mut(&id).map(|room| unsafe { room.as_mut() }.make(op.len).map(Data::from));
        made.unwrap_or_else(|| Err(op.truncation(data.len()))).unwrap_or_else(|error| {
            op.error = Some(error);
            data
        })
    }

    /// Ends a receive with a whole message.
    ///
    /// # Safety
    /// The receive's buffer must be writable.
    #[inline(always)]
    pub(crate) unsafe fn deliver(&mut self, id: OpId, message: Key, body: &[u8], copier: Copier) {
        let op = self.get(id);
        let (Some(into), owner) = (op.meet(message, body.len()), op.owner) else {
            // SAFETY: the caller makes the same promise.
            return unsafe { self.deliver_long(id, body) };
        };
        op.stage = Stage::Finished;
        // SAFETY: the caller vouches for the buffer.
        unsafe { copier.fill(into, body) };
        if !matches!(owner, Owner::Caller) {
            self.hand_over(id);
        }
    }

    /// # Safety
    /// As for `deliver`.
    #[cold]
    #[inline(never)]
    unsafe fn deliver_long(&mut self, id: OpId, body: &[u8]) {
        // SAFETY: the caller vouches for the buffer, and a new one is the receive's own.
        unsafe { self.make_fit(id).unpack(0, body) };
        self.succeed(id);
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

    #[inline(never)]
    fn hand_over(&mut self, id: OpId) {
        let op = self.get(id);
        let (owner, token) = (std::mem::replace(&mut op.owner, Owner::Caller), op.token);
        if let Owner::Listener(listener) = owner {
            let completion = self.collect(id);
            self.notify(listener, token, completion);
        } else {
            self.hand_to_other(id, owner);
        }
    }

    #[inline(never)]
    fn hand_to_other(&mut self, id: OpId, owner: Owner) {
        if owner == Owner::Whole {
            let (whole, result) = (OpId(self.get(id).token), self.collect(id).result);
            return self.end_share(whole, result);
        }
        self.rooms.remove(&id);
        if let Owner::Attended { is_watched } = owner {
            return self.ended.extend(is_watched.then_some(id));
        }
        let (callback, completion) = (self.callbacks.remove(&id).expect("it has a closure"), self.collect(id));
        match &mut self.postponed {
            Some(postponed) if owner == Owner::Program => postponed.push((callback, completion)),
            _ => callback(completion),
        }
    }

    /// Keeps the program's closures from being called, or calls those that are due.
    pub(crate) fn lend(&mut self, is_lent: bool) {
        if is_lent {
            self.postponed.get_or_insert_default();
        } else {
            self.postponed.take().into_iter().flatten().for_each(|(callback, completion)| callback(completion));
        }
    }

    /// Has `take_ended` name one of the caller's operations, which is under way.
    pub(crate) fn watch(&mut self, id: OpId) {
        self.get(id).owner = Owner::Attended { is_watched: true };
    }

    pub(crate) fn take_ended(&mut self) -> impl Iterator<Item = OpId> {
        self.ended.drain(..)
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

    /// Hands an operation over to a closure from a layer above.
    pub(crate) fn then(&mut self, id: OpId, callback: impl FnOnce(Completion) + 'static) {
        self.hand_to_closure(id, Owner::Program, callback);
    }

    /// Lets one of the channel's own operations run on unwatched, and drops `keep` when it ends.
    pub(crate) fn detach(&mut self, id: OpId, keep: impl Sized + 'static) {
        self.hand_to_closure(id, Owner::Callback, move |_| drop(keep));
    }

    fn hand_to_closure(&mut self, id: OpId, owner: Owner, callback: impl FnOnce(Completion) + 'static) {
        if self.is_finished(id) {
            callback(self.collect(id));
        } else {
            self.get(id).owner = owner;
            self.callbacks.insert(id, Box::new(callback));
        }
    }

    pub(crate) fn add_listener(&mut self) -> Listener {
        let listener = Listener(self.notices.len().try_into().expect("only a few parts listen"));
        self.notices.push(VecDeque::new());
        listener
    }

    /// Hands an operation over to a listener, which knows it as `token`.
    #[inline]
    pub(crate) fn listen(&mut self, id: OpId, listener: Listener, token: u32) {
        if self.is_finished(id) {
            let completion = self.collect(id);
            self.notify(listener, token, completion);
        } else {
            let op = self.get(id);
            op.owner = Owner::Listener(listener);
            op.token = token;
        }
    }

    pub(crate) fn is_listened_to(&self, id: OpId, listener: Listener, token: u32) -> bool {
        self.table.get(id.0 as usize).is_some_and(|op| op.owner == Owner::Listener(listener) && op.token == token)
    }

    #[inline(always)]
    fn notify(&mut self, listener: Listener, token: u32, completion: Completion) {
        self.notices[usize::from(listener.0)].push_back((token, completion));
        self.notice_count += 1;
    }

    /// Whether any listener has a completion to take.
    #[inline(always)]
    pub(crate) fn has_notices(&self) -> bool {
        self.notice_count != 0
    }

    #[inline]
    pub(crate) fn has_notices_for(&self, listener: Listener) -> bool {
        !self.notices[usize::from(listener.0)].is_empty()
    }

    #[inline(always)]
    pub(crate) fn next_notice(&mut self, listener: Listener) -> Option<(u32, Completion)> {
        let notice = self.notices[usize::from(listener.0)].pop_front()?;
        self.notice_count -= 1;
        Some(notice)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_listener_gets_the_completions_of_its_own_operations_only() {
        let mut ops = Ops::default();
        let listeners = [ops.add_listener(), ops.add_listener()];
        let started = [0, 1, 0, 1].map(|owner| {
            let op = ops.start_plain(Activity::Other, Rank(0));
            ops.listen(op, listeners[owner], 10 + op.0);
            op
        });
        started.into_iter().rev().for_each(|op| ops.succeed(op));
        for (listener, expected) in listeners.into_iter().zip([[12, 10], [13, 11]]) {
            assert!(ops.has_notices());
            assert!(std::iter::from_fn(|| ops.next_notice(listener)).map(|(token, _)| token).eq(expected));
        }
        assert!(!ops.has_notices() && !ops.any_pending());
    }
}
