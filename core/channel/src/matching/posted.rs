//! Receives that wait for a message.

use nemra_base::{OpId, Rank};

use super::chains::Chains;
use super::fifo::Fifo;
use super::key::{Key, PATTERNS};

/// A key and an operation in 16 bytes.
#[derive(Clone, Copy)]
struct Receive {
    word: u64,
    source: Rank,
    op: OpId,
}

impl Receive {
    #[inline(always)]
    fn key(self) -> Key {
        Key { word: self.word, peer: self.source }
    }
}

/// The queue of posted receives.
#[derive(Default)]
pub struct Posted {
    /// All newer than any hashed receive.
    recent: Fifo<Receive>,
    hashed: Chains,
    /// How many hashed receives have each pattern.
    counts: [usize; PATTERNS],
    /// By operation: when it was hashed, which decides between the candidates of different patterns.
    ages: Vec<u64>,
    clock: u64,
}

impl Posted {
    /// Whether no receive waits.
    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.recent.len() == 0 && self.hashed.is_empty()
    }

    /// Adds a receive.
    #[inline(always)]
    pub fn push(&mut self, key: Key, op: OpId) {
        self.recent.push(Receive { word: key.word, source: key.peer, op });
    }

    /// Removes the oldest receive that accepts `message`.
    #[inline(always)]
    pub fn take(&mut self, message: Key) -> Option<OpId> {
        if self.hashed.is_empty() {
            let oldest = self.recent.front()?;
            if oldest.key().accepts(message) {
                self.recent.pop_front();
                return Some(oldest.op);
            }
        }
        self.search(message)
    }

    /// Whether some receive accepts `message`.
    pub fn accepts(&self, message: Key) -> bool {
        (0..PATTERNS).any(|pattern| self.hashed.oldest(message.widened(pattern)).is_some())
            || self.recent.iter().any(|receive| receive.key().accepts(message))
    }

    /// Removes a receive that is in the queue.
    pub fn remove(&mut self, key: Key, op: OpId) {
        if self.recent.pop_back_if(|receive| receive.op == op).is_none() {
            while let Some(receive) = self.recent.pop_front() {
                self.hash(receive);
            }
            self.counts[key.pattern()] -= 1;
            self.hashed.remove(key, op.0);
        }
    }

    #[inline(never)]
    fn search(&mut self, message: Key) -> Option<OpId> {
        if self.counts[1] | self.counts[2] | self.counts[3] == 0
            && let Some(id) = self.hashed.pop(message)
        {
            self.counts[0] -= 1;
            return Some(OpId(id));
        }
        self.search_further(message)
    }

    /// Among the hashed receives with wildcards, and then the recent ones.
    #[inline(never)]
    fn search_further(&mut self, message: Key) -> Option<OpId> {
        let keys = (0..PATTERNS).filter(|&pattern| self.counts[pattern] != 0).map(|pattern| message.widened(pattern));
        let candidates = keys.filter_map(|key| Some((key, self.ages[self.hashed.oldest(key)? as usize])));
        if let Some((key, _)) = candidates.min_by_key(|&(_, age)| age) {
            self.counts[key.pattern()] -= 1;
            return self.hashed.pop(key).map(OpId);
        }
        loop {
            let receive = self.recent.pop_front()?;
            if receive.key().accepts(message) {
                return Some(receive.op);
            }
            self.hash(receive);
        }
    }

    #[inline(always)]
    fn hash(&mut self, receive: Receive) {
        let id = receive.op.0;
        if self.ages.len() <= id as usize {
            self.ages.resize((id as usize + 1).next_power_of_two(), 0);
        }
        self.clock += 1;
        self.ages[id as usize] = self.clock;
        self.counts[receive.key().pattern()] += 1;
        self.hashed.push(receive.key(), id);
    }
}
