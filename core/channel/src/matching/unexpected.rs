//! Messages that wait for a receive.

use slab::Slab;

use super::chains::Chains;
use super::fifo::Fifo;
use super::key::{Key, PATTERNS, Pattern};

struct Entry<M> {
    key: Key,
    age: u64,
    message: M,
}

/// The queue of unexpected messages.
pub struct Unexpected<M> {
    entries: Slab<Entry<M>>,
    /// All newer than any hashed message.
    recent: Fifo<usize>,
    /// An index for each pattern that a receive has needed. Every hashed message is in all of them.
    indexes: [Option<Chains>; PATTERNS],
    clock: u64,
}

impl<M> Default for Unexpected<M> {
    fn default() -> Self {
        Self { entries: Slab::new(), recent: Fifo::default(), indexes: Default::default(), clock: 0 }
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

    /// Adds a message, and returns the id that it has until it is removed.
    #[inline(always)]
    pub fn push(&mut self, key: Key, message: M) -> usize {
        self.clock += 1;
        let id = self.entries.insert(Entry { key, age: self.clock, message });
        self.recent.push(id);
        id
    }

    /// Removes the message that has `id`, however many of its kind are older.
    pub fn remove(&mut self, id: usize) -> (Key, M) {
        let key = self.entries[id].key;
        self.index(key.pattern());
        self.hash_oldest(self.recent.len());
        self.unhash(key, id);
        (key, self.entries.remove(id).message)
    }

    /// The oldest message that `receive` accepts.
    #[inline(never)]
    pub fn peek(&mut self, receive: Key) -> Option<(Key, &M)> {
        let id = self.find(receive)?;
        Some((self.entries[id].key, &self.entries[id].message))
    }

    /// Removes the oldest message that `receive` accepts.
    #[inline(always)]
    pub fn take(&mut self, receive: Key) -> Option<(Key, M)> {
        let id = self.find(receive)?;
        let key = self.entries[id].key;
        if self.recent.pop_front_if(|oldest| oldest == id).is_none() {
            self.unhash(key, id);
        }
        Some((key, self.entries.remove(id).message))
    }

    #[inline(never)]
    fn unhash(&mut self, key: Key, id: usize) {
        for (pattern, index) in self.indexes.iter_mut().enumerate() {
            let Some(index) = index else { continue };
            index.remove(key.widened(pattern), id as u32);
        }
    }

    /// Every message, in no particular order.
    pub fn iter(&self) -> impl Iterator<Item = (Key, &M)> {
        self.entries.iter().map(|(_, entry)| (entry.key, &entry.message))
    }

    /// The match, which is hashed or at the head of `recent`.
    #[inline(always)]
    fn find(&mut self, receive: Key) -> Option<usize> {
        if self.entries.len() > self.recent.len()
            && let Some(id) = self.index(receive.pattern()).oldest(receive)
        {
            return Some(id as usize);
        }
        let id = self.recent.front()?;
        if receive.accepts(self.entries[id].key) { Some(id) } else { self.hash_until(receive) }
    }

    /// Hashes the recent messages that are older than the first match.
    #[inline(never)]
    fn hash_until(&mut self, receive: Key) -> Option<usize> {
        self.index(receive.pattern());
        let passed = self.recent.iter().take_while(|&id| !receive.accepts(self.entries[id].key)).count();
        self.hash_oldest(passed);
        self.recent.front()
    }

    /// Moves the oldest of the recent messages into the indexes, of which there must be one.
    #[inline(always)]
    fn hash_oldest(&mut self, count: usize) {
        for (pattern, index) in self.indexes.iter_mut().enumerate() {
            let Some(index) = index else { continue };
            self.recent.iter().take(count).for_each(|id| index.push(self.entries[id].key.widened(pattern), id as u32));
        }
        self.recent.skip(count);
    }

    #[inline(always)]
    fn index(&mut self, pattern: Pattern) -> &Chains {
        self.indexes[pattern].get_or_insert_with(
            #[cold]
            || {
                let first_recent = self.recent.front().map_or(u64::MAX, |id| self.entries[id].age);
                let mut hashed: Vec<_> = self.entries.iter().filter(|(_, entry)| entry.age < first_recent).collect();
                hashed.sort_unstable_by_key(|(_, entry)| entry.age);
                let mut index = Chains::default();
                hashed.into_iter().for_each(|(id, entry)| index.push(entry.key.widened(pattern), id as u32));
                index
            },
        )
    }
}
