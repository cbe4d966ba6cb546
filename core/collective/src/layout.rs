//! Where each member's part of a buffer lies.
#![forbid(unsafe_code)]

// Public: `nemra` re-exports it, so its `pub` items and trait impls must stay.
/// One member's part of a buffer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Block {
    /// Its distance in bytes from the buffer's address.
    pub offset: isize,
    /// Its length in bytes.
    pub len: usize,
}

// Public: `nemra` re-exports it, so its `pub` items and trait impls must stay.
/// How a buffer is divided among the members of a group, in the order of their ranks.
///
/// Either all members of a collective use `Even`, or none does.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Layout<'a> {
    /// This many bytes for each, one after the other.
    Even(usize),
    /// A number of elements for each, one after the other.
    Counts {
        /// One for each member.
        counts: &'a [usize],
        /// The size of an element in bytes.
        size: usize,
    },
    /// A block for each, anywhere.
    Blocks(&'a [Block]),
}

impl Layout<'_> {
    #[inline(always)]
    pub(crate) fn even(self) -> Option<usize> {
        if let Self::Even(len) = self { Some(len) } else { None }
    }

    /// The blocks that are listed one by one. Lengths saturate, and are checked before a schedule is built.
    pub(crate) fn listed(self) -> impl Iterator<Item = Block> {
        let (counts, size, blocks) = match self {
            Self::Even(_) => (&[][..], 0, &[][..]),
            Self::Counts { counts, size } => (counts, size, &[][..]),
            Self::Blocks(blocks) => (&[][..], 0, blocks),
        };
        packed(counts.iter().map(move |count| count.saturating_mul(size))).chain(blocks.iter().copied())
    }

    pub(crate) fn blocks(self, members: usize) -> Vec<Block> {
        match self {
            Self::Even(len) => packed(std::iter::repeat_n(len, members)).collect(),
            _ => self.listed().collect(),
        }
    }
}

fn packed(lens: impl Iterator<Item = usize>) -> impl Iterator<Item = Block> {
    lens.scan(0, |next: &mut isize, len| {
        Some(Block { offset: std::mem::replace(next, next.saturating_add_unsigned(len)), len })
    })
}
