//! Where an operation's completion goes.
//!
//! Each operation has one owner: the caller that started it, a closure, a listener, or the operation that it is a part of.

use std::collections::VecDeque;

use nemra_base::{OpId, RawBuf, Result};

use super::{Activity, Completion, Op, Ops};

/// A queue of completions, for a part that drives many operations and takes its next steps as they end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Listener(u8);

pub(super) type Callback = Box<dyn FnOnce(Completion)>;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Owner {
    /// The caller tests for the end, and collects the operation.
    Caller,
    /// The caller too, but the end has work to do: to forget a `Room`, or with `is_watched` to tell `take_ended`.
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

/// The end of an operation that is not simply its caller's.
impl Ops {
    #[inline(never)]
    pub(super) fn hand_over(&mut self, id: OpId) {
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
}

/// Callers.
impl Ops {
    /// Whether an operation is under way that its caller has not handed over.
    pub(crate) fn any_unclaimed(&self) -> bool {
        let is_callers = |op: &Op| matches!(op.owner, Owner::Caller | Owner::Attended { .. });
        self.table.iter().any(|op| op.activity().is_some() && is_callers(op))
    }

    /// Has `take_ended` name one of the caller's operations, which is under way.
    pub(crate) fn watch(&mut self, id: OpId) {
        self.get(id).owner = Owner::Attended { is_watched: true };
    }

    pub(crate) fn take_ended(&mut self) -> impl Iterator<Item = OpId> {
        self.ended.drain(..)
    }
}

/// Closures.
impl Ops {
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

    /// Keeps the program's closures from being called, or calls those that are due.
    pub(crate) fn lend(&mut self, is_lent: bool) {
        if is_lent {
            self.postponed.get_or_insert_default();
        } else {
            self.postponed.take().into_iter().flatten().for_each(|(callback, completion)| callback(completion));
        }
    }
}

/// Listeners.
impl Ops {
    pub(crate) fn add_listener(&mut self) -> Listener {
        let listener = Listener(self.completions.len().try_into().expect("only a few parts listen"));
        self.completions.push(VecDeque::new());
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
        self.completions[usize::from(listener.0)].push_back((token, completion));
        self.completion_count += 1;
    }

    /// Whether any listener has a completion to take.
    #[inline(always)]
    pub(crate) fn has_completions(&self) -> bool {
        self.completion_count != 0
    }

    #[inline]
    pub(crate) fn has_completions_for(&self, listener: Listener) -> bool {
        !self.completions[usize::from(listener.0)].is_empty()
    }

    #[inline(always)]
    pub(crate) fn next_completion(&mut self, listener: Listener) -> Option<(u32, Completion)> {
        let next = self.completions[usize::from(listener.0)].pop_front()?;
        self.completion_count -= 1;
        Some(next)
    }
}

/// Operations that consist of parts.
impl Ops {
    /// Starts a part of `whole`. The whole finishes once all its parts have, and its starter has called `end_share`. It
    /// gets the first of their errors.
    pub(crate) fn start_part(&mut self, whole: OpId) -> OpId {
        self.add_share(whole);
        let key = self.get(whole).key;
        let id = self.start(Activity::Other, key, RawBuf::EMPTY);
        let part = self.get(id);
        (part.owner, part.token) = (Owner::Whole, whole.0);
        id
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

    /// Has `whole` wait for one more `end_share`.
    pub(crate) fn add_share(&mut self, whole: OpId) {
        self.get(whole).parts += 1;
    }

    /// Like `finish`, for an operation that may have parts.
    #[inline]
    pub(crate) fn end_share(&mut self, id: OpId, result: Result<()>) {
        let op = self.get(id);
        let Some(parts) = op.parts.checked_sub(1) else { return self.finish(id, result) };
        op.parts = parts;
        op.error = op.error.take().or(result.err());
    }
}

#[cfg(test)]
mod tests {
    use nemra_base::Rank;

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
            assert!(ops.has_completions());
            assert!(std::iter::from_fn(|| ops.next_completion(listener)).map(|(token, _)| token).eq(expected));
        }
        assert!(!ops.has_completions() && !ops.any_pending());
    }
}
