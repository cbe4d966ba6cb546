//! A queue of ids for each key, from which any id can be removed in constant time.
//!
//! It is a hash table whose nodes are the ids themselves. That takes a third of the instructions of a map of lists.

use super::key::Key;

const NONE: u32 = u32::MAX;
/// In place of `next_key`, for an id that is not the oldest of its key.
const BEHIND: u32 = u32::MAX - 1;
/// The fractions of the golden ratio and of the root of two. They spread a run of tags or ranks more evenly than chance.
const SPREAD_WORDS: u64 = 0x9e37_79b9_7f4a_7c15;
const SPREAD_PEERS: u64 = 0x6a09_e667_f3bc_c909;

#[derive(Clone, Copy)]
struct Node {
    word: u64,
    peer: u32,
    /// The oldest id of the next key in the same bucket.
    next_key: u32,
    /// A key's ids form a circle, so the newest is older than the oldest.
    older: u32,
    newer: u32,
}

#[derive(Default)]
pub(super) struct Chains {
    /// The oldest id of each bucket's first key. There are two buckets for each node.
    buckets: Vec<u32>,
    /// By id. The length is a power of two.
    nodes: Vec<Node>,
    /// Takes a hash to its bucket.
    shift: u32,
    len: usize,
}

/// Where a search of a bucket has ended.
struct Found {
    bucket: usize,
    /// The key before, if the bucket does not start with this one.
    previous: u32,
    oldest: u32,
}

impl Chains {
    #[inline(always)]
    pub(super) fn is_empty(&self) -> bool {
        self.len == 0
    }

    #[inline(always)]
    pub(super) fn push(&mut self, key: Key, id: u32) {
        if self.nodes.len() <= id as usize {
            self.grow(id);
        }
        let mut node = Node { word: key.word, peer: key.peer.0, next_key: BEHIND, older: id, newer: id };
        if let Some(Found { oldest, .. }) = self.find(key) {
            (node.older, node.newer) = (std::mem::replace(&mut self.nodes[oldest as usize].older, id), oldest);
            self.nodes[node.older as usize].newer = id;
        } else {
            let bucket = self.bucket(node.word, node.peer);
            node.next_key = std::mem::replace(&mut self.buckets[bucket], id);
        }
        self.nodes[id as usize] = node;
        self.len += 1;
    }

    #[inline(always)]
    pub(super) fn oldest(&self, key: Key) -> Option<u32> {
        self.find(key).map(|found| found.oldest)
    }

    /// Removes the oldest id of `key`.
    #[inline(always)]
    pub(super) fn pop(&mut self, key: Key) -> Option<u32> {
        let Found { bucket, previous, oldest } = self.find(key)?;
        let Node { next_key: mut heir, newer, .. } = self.nodes[oldest as usize];
        if newer != oldest {
            self.leave_circle(oldest);
            self.nodes[newer as usize].next_key = std::mem::replace(&mut heir, newer);
        }
        *self.nodes.get_mut(previous as usize).map_or(&mut self.buckets[bucket], |node| &mut node.next_key) = heir;
        self.len -= 1;
        Some(oldest)
    }

    /// Removes an id that was pushed with `key`.
    #[inline(always)]
    pub(super) fn remove(&mut self, key: Key, id: u32) {
        if self.nodes[id as usize].next_key == BEHIND {
            self.leave_circle(id);
            self.len -= 1;
        } else {
            self.pop(key);
        }
    }

    #[inline(always)]
    fn bucket(&self, word: u64, peer: u32) -> usize {
        (word.wrapping_mul(SPREAD_WORDS).wrapping_add(SPREAD_PEERS.wrapping_mul(peer.into())) >> self.shift) as usize
    }

    #[inline(always)]
    fn find(&self, key: Key) -> Option<Found> {
        let bucket = self.bucket(key.word, key.peer.0);
        let (mut previous, mut oldest) = (NONE, *self.buckets.get(bucket)?);
        loop {
            let node = self.nodes.get(oldest as usize)?;
            if node.word == key.word && node.peer == key.peer.0 {
                return Some(Found { bucket, previous, oldest });
            }
            (previous, oldest) = (oldest, node.next_key);
        }
    }

    #[inline(always)]
    fn leave_circle(&mut self, id: u32) {
        let Node { older, newer, .. } = self.nodes[id as usize];
        self.nodes[older as usize].newer = newer;
        self.nodes[newer as usize].older = older;
    }

    #[cold]
    fn grow(&mut self, id: u32) {
        let len = (id as usize + 1).next_power_of_two();
        self.nodes.resize(len, Node { word: 0, peer: 0, next_key: NONE, older: NONE, newer: NONE });
        self.shift = u64::BITS - (2 * len).ilog2();
        for mut id in std::mem::replace(&mut self.buckets, vec![NONE; 2 * len]) {
            while let Some(&Node { word, peer, next_key, .. }) = self.nodes.get(id as usize) {
                let bucket = self.bucket(word, peer);
                self.nodes[id as usize].next_key = std::mem::replace(&mut self.buckets[bucket], id);
                id = next_key;
            }
        }
    }
}
