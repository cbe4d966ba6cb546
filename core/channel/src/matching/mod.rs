//! Pairing receives with messages, the oldest first.
//!
//! Both queues keep their newest entries in plain order, where a program that receives in the order of sending
//! finds each match at the head. An entry that a search passes over moves into hash tables, once. So every
//! operation takes constant time on average, whatever the wildcards and however deep the queues.
#![forbid(unsafe_code)]

mod chains;
mod fifo;
mod posted;
mod unexpected;

use nemra_netmod::Rank;
pub use posted::Posted;
pub use unexpected::Unexpected;

/// A space of tags. Messages of different contexts never match.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Context(pub u32);

/// What a message is, or what a receive wants.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Key {
    /// The context in the high half, and the tag in the low.
    pub(crate) word: u64,
    /// The sender; in a send, the receiver.
    pub peer: Rank,
}

/// Which wildcards a key has: bit 0 for the source, bit 1 for the tag.
type Pattern = usize;
const PATTERNS: usize = 4;

impl Key {
    /// In a receive, matches every sender.
    pub const ANY_SOURCE: Rank = Rank(u32::MAX);
    /// In a receive, matches every tag.
    pub const ANY_TAG: u32 = u32::MAX;

    /// A key from its parts.
    #[inline(always)]
    pub fn new(context: Context, peer: Rank, tag: u32) -> Self {
        Self { word: u64::from(context.0) << 32 | u64::from(tag), peer }
    }

    /// The context.
    pub fn context(self) -> Context {
        Context((self.word >> 32) as u32)
    }

    /// The tag.
    #[inline(always)]
    pub fn tag(self) -> u32 {
        self.word as u32
    }

    /// Whether a receive with this key takes `message`.
    #[inline(always)]
    pub(crate) fn accepts(self, message: Self) -> bool {
        (self.peer == message.peer || self.peer == Self::ANY_SOURCE)
            && (self.word == message.word || self.word == message.word | u64::from(Self::ANY_TAG))
    }

    fn pattern(self) -> Pattern {
        usize::from(self.peer == Self::ANY_SOURCE) | usize::from(self.tag() == Self::ANY_TAG) << 1
    }

    /// The key of a receive of that pattern which takes this message.
    fn widened(self, pattern: Pattern) -> Self {
        let peer = if pattern & 1 == 0 { self.peer } else { Self::ANY_SOURCE };
        Self { word: if pattern & 2 == 0 { self.word } else { self.word | u64::from(Self::ANY_TAG) }, peer }
    }
}

#[cfg(test)]
mod tests {
    use nemra_netmod::OpId;

    use super::*;

    /// Runs seeded random traffic through both queues, and through two plain lists that are searched in order.
    #[test]
    fn matches_are_those_of_a_linear_search() {
        for seed in 0..300 {
            let mut random = fastrand::Rng::with_seed(seed);
            let (mut posted, mut unexpected) = (Posted::default(), Unexpected::default());
            let (mut receives, mut messages) = (Vec::<(Key, u32)>::new(), Vec::<(Key, u32)>::new());
            let mut places = std::collections::HashMap::new();
            let take = |list: &mut Vec<(Key, u32)>, test: &dyn Fn(Key) -> bool| {
                list.iter().position(|&(key, _)| test(key)).map(|at| list.remove(at).1)
            };
            for id in 0..400 {
                let key = Key::new(Context(random.u32(0..2)), Rank(random.u32(0..3)), random.u32(0..3));
                // Long runs of one kind make the queues deep.
                if random.u32(0..10) < 2 + 6 * (id / 50 % 2) {
                    let expected = take(&mut receives, &|receive| receive.accepts(key));
                    assert_eq!(posted.take(key).map(|op| op.0), expected, "seed {seed}");
                    if expected.is_none() {
                        places.insert(id, unexpected.push(key, id));
                        messages.push((key, id));
                    }
                } else if random.u8(0..10) == 0 && !receives.is_empty() {
                    let (key, op) = receives.remove(random.usize(0..receives.len()));
                    posted.remove(key, OpId(op));
                } else if random.u8(0..10) == 0 && !messages.is_empty() {
                    let message = messages.remove(random.usize(0..messages.len()));
                    assert_eq!(unexpected.remove(places[&message.1]), message, "seed {seed}");
                } else {
                    let key = key.widened(random.usize(0..8).saturating_sub(4));
                    let expected = take(&mut messages, &|message| key.accepts(message));
                    assert_eq!(unexpected.peek(key).map(|(_, &id)| id), expected, "seed {seed}");
                    assert_eq!(unexpected.take(key).map(|(_, id)| id), expected, "seed {seed}");
                    if expected.is_none() {
                        posted.push(key, OpId(id));
                        receives.push((key, id));
                    }
                }
                assert_eq!((posted.is_empty(), unexpected.len()), (receives.is_empty(), messages.len()));
            }
        }
    }
}
