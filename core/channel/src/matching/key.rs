//! What a message is, and what a receive wants.

use nemra_base::Rank;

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
pub(super) type Pattern = usize;
pub(super) const PATTERNS: usize = 4;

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

    pub(super) fn pattern(self) -> Pattern {
        usize::from(self.peer == Self::ANY_SOURCE) | usize::from(self.tag() == Self::ANY_TAG) << 1
    }

    /// The key of a receive of that pattern which takes this message.
    pub(super) fn widened(self, pattern: Pattern) -> Self {
        let peer = if pattern & 1 == 0 { self.peer } else { Self::ANY_SOURCE };
        Self { word: if pattern & 2 == 0 { self.word } else { self.word | u64::from(Self::ANY_TAG) }, peer }
    }
}
