//! Messages that wait for a receive.

use std::collections::VecDeque;

use slab::Slab;

use super::chains::Chains;
use super::{Key, PATTERNS, Pattern};

struct Entry<M> {
    key: Key,
    age: u64,
    message: M,
}

/// The queue of unexpected messages.
pub struct Unexpected<M> {
    entries: Slab<Entry<M>>,
    /// All newer than any hashed message.
    recent: VecDeque<usize>,
    /// An index for each pattern that a receive has needed. Every hashed message is in all of them.
    indexes: [Option<Chains>; PATTERNS],
    clock: u64,
}

impl<M> Default for Unexpected<M> {
    fn default() -> Self {
        Self { entries: Slab::new(), recent: VecDeque::new(), indexes: Default::default(), clock: 0 }
    }
}

impl<M> Unexpected<M> {
    /// How many messages wait.
    #[inline(always)]
    pub fn len(&self) -> usize {
        self.entries.len()
    }

    /// Whether none does.
    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    /// Adds a message.
    #[inline]
    pub fn push(&mut self, key: Key, message: M) {
        self.clock += 1;
        self.recent.push_back(self.entries.insert(Entry { key, age: self.clock, message }));
    }

    /// The oldest message that `receive` accepts.
    #[inline(never)]
    pub fn peek(&mut self, receive: Key) -> Option<(Key, &M)> {
        let id = self.find(receive)?;
        Some((self.entries[id].key, &self.entries[id].message))
    }

    /// Removes the oldest message that `receive` accepts.
    #[inline]
    pub fn take(&mut self, receive: Key) -> Option<(Key, M)> {
        let id = self.find(receive)?;
        let entry = self.entries.remove(id);
        if self.recent.pop_front_if(|oldest| *oldest == id).is_none() {
            Self::each_index(&mut self.indexes, entry.key, |index, key| index.remove(key, id as u32));
        }
        Some((entry.key, entry.message))
    }

    /// Every message, in no particular order.
    pub fn iter(&self) -> impl Iterator<Item = (Key, &M)> {
        self.entries.iter().map(|(_, entry)| (entry.key, &entry.message))
    }

    /// The match, which is hashed or at the head of `recent`.
    #[inline]
    fn find(&mut self, receive: Key) -> Option<usize> {
        if self.entries.len() > self.recent.len()
            && let Some(id) = self.index(receive.pattern()).oldest(receive)
        {
            return Some(id as usize);
        }
        loop {
            let id = *self.recent.front()?;
            let key = self.entries[id].key;
            if receive.accepts(key) {
                return Some(id);
            }
            self.index(receive.pattern());
            self.recent.pop_front();
            Self::each_index(&mut self.indexes, key, |index, key| index.push(key, id as u32));
        }
    }

    #[inline]
    fn each_index(indexes: &mut [Option<Chains>], message: Key, mut visit: impl FnMut(&mut Chains, Key)) {
        for (pattern, index) in indexes.iter_mut().enumerate() {
            if let Some(index) = index {
                visit(index, message.widened(pattern));
            }
        }
    }

    #[inline]
    fn index(&mut self, pattern: Pattern) -> &Chains {
        self.indexes[pattern].get_or_insert_with(|| {
            let first_recent = self.recent.front().map_or(u64::MAX, |&id| self.entries[id].age);
            let mut hashed: Vec<_> = self.entries.iter().filter(|(_, entry)| entry.age < first_recent).collect();
            hashed.sort_unstable_by_key(|(_, entry)| entry.age);
            let mut index = Chains::default();
            hashed.into_iter().for_each(|(id, entry)| index.push(entry.key.widened(pattern), id as u32));
            index
        })
    }
}
