//! What every message of a collective says about its sender's call, so that members that disagree find out.
#![forbid(unsafe_code)]

use crate::collective::Kind;

const KIND_BITS: u32 = 4;

/// The kind of collective in the lowest bits, and above them a hash of the arguments that all members must give alike.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Signature(pub(crate) u32);

impl Signature {
    /// In place of data, from a member that has met an error and stays in step with the others.
    pub(crate) const FAILED: Self = Self(14);
    /// In place of data, from a member that has found that the members disagree.
    pub(crate) const VOID: Self = Self(15);

    pub(crate) fn new(kind: Kind, arguments: impl IntoIterator<Item = usize>) -> Self {
        // Spelled out, since ranks that were built by different compilers must get the same.
        let mix = |hash: u64, word: usize| (hash ^ word as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(32);
        Self((mix(arguments.into_iter().fold(1, mix), 0) as u32) << KIND_BITS | kind as u32)
    }

    /// Another one of the same kind for each `variant`.
    #[inline(always)]
    pub(crate) fn vary(self, variant: u32) -> Self {
        Self(self.0 ^ variant << KIND_BITS)
    }

    /// It has none if it stands for an error.
    pub(crate) fn kind(self) -> Option<Kind> {
        Kind::ALL.get((self.0 % (1 << KIND_BITS)) as usize).copied()
    }
}
