//! A queue of ids for each key, from which any id can be removed in constant time.

use std::collections::hash_map::Entry;

use rustc_hash::FxHashMap;

use super::Key;

const NONE: u32 = u32::MAX;

#[derive(Clone, Copy)]
struct Link {
    older: u32,
    newer: u32,
}

#[derive(Clone, Copy)]
struct Ends {
    oldest: u32,
    newest: u32,
}

#[derive(Default)]
pub(super) struct Chains {
    ends: FxHashMap<Key, Ends>,
    /// By id.
    links: Vec<Link>,
}

impl Chains {
    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.ends.is_empty()
    }

    #[inline]
    pub(super) fn push(&mut self, key: Key, id: u32) {
        if self.links.len() <= id as usize {
            self.links.resize((id as usize + 1).next_power_of_two(), Link { older: NONE, newer: NONE });
        }
        let ends = self.ends.entry(key).or_insert(Ends { oldest: id, newest: NONE });
        let older = std::mem::replace(&mut ends.newest, id);
        self.links[id as usize] = Link { older, newer: NONE };
        if older != NONE {
            self.links[older as usize].newer = id;
        }
    }

    #[inline]
    pub(super) fn oldest(&self, key: Key) -> Option<u32> {
        self.ends.get(&key).map(|ends| ends.oldest)
    }

    /// Removes the oldest id of `key`.
    #[inline]
    pub(super) fn pop(&mut self, key: Key) -> Option<u32> {
        let Ends { oldest, newest } = self.ends.remove(&key)?;
        if oldest != newest {
            let next = self.links[oldest as usize].newer;
            self.links[next as usize].older = NONE;
            self.ends.insert(key, Ends { oldest: next, newest });
        }
        Some(oldest)
    }

    /// Removes an id that was pushed with `key`.
    #[inline]
    pub(super) fn remove(&mut self, key: Key, id: u32) {
        let Link { older, newer } = self.links[id as usize];
        if older == NONE && newer == NONE {
            self.ends.remove(&key);
            return;
        }
        let Entry::Occupied(mut ends) = self.ends.entry(key) else { unreachable!("the id is in a chain") };
        *if older == NONE { &mut ends.get_mut().oldest } else { &mut self.links[older as usize].newer } = newer;
        *if newer == NONE { &mut ends.get_mut().newest } else { &mut self.links[newer as usize].older } = older;
    }
}
