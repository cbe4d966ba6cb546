//! The part of a node's shared memory that all its ranks map from the start.
//!
//! ```text
//! | two words of the node | a beacon for each member | a doorbell for each | a word for each pair | the ledger...
//! ```
//!
//! Its references claim to be `'static`. They stay within this module's parent, where `Shm` drops the node last.

use std::io;

use memmap2::MmapRaw;

use super::file::{MemoryFile, array};
use super::layout::Layout;
use super::life::Beacon;
use crate::bell::Bell;
use crate::sync::{AtomicU32, Padded};

const LINES: usize = size_of::<Padded<u8>>();

pub(super) struct Directory {
    members: usize,
    map: MmapRaw,
}

pub(super) fn beacon_at(member: usize) -> usize {
    LINES + member * size_of::<Beacon>()
}

fn bell_words(members: usize) -> usize {
    members.div_ceil(64)
}

fn bell_at(members: usize, member: usize) -> usize {
    beacon_at(members).next_multiple_of(LINES) + member * (8 + 8 * bell_words(members)).next_multiple_of(LINES)
}

fn pair_at(members: usize, low: usize, high: usize) -> usize {
    bell_at(members, members) + (high * (high + 1) / 2 + low) * size_of::<AtomicU32>()
}

/// Its length, in whole pages.
pub(super) fn bytes(layout: Layout) -> usize {
    pair_at(layout.members, 0, layout.members).next_multiple_of(layout.page)
}

impl Directory {
    pub(super) fn open(file: &MemoryFile, layout: Layout) -> io::Result<Self> {
        file.grow(bytes(layout))?;
        Ok(Self { members: layout.members, map: file.map(0, bytes(layout))? })
    }

    fn word(&self, offset: usize) -> &'static AtomicU32 {
        // SAFETY: every caller names the place of such a word, and the module's rule covers the lifetime.
        unsafe { &array(&self.map, offset, 1)[0] }
    }

    /// The page after the last that was taken for rings or blocks.
    pub(super) fn cursor(&self) -> &'static AtomicU32 {
        self.word(LINES / 2)
    }

    pub(super) fn beacon(&self, member: usize) -> &'static Beacon {
        // SAFETY: the member's beacon lies there, and the module's rule covers the lifetime.
        unsafe { &array(&self.map, beacon_at(member), 1)[0] }
    }

    pub(super) fn bell(&self, member: usize) -> Bell<'static> {
        let at = bell_at(self.members, member);
        // SAFETY: the doorbell's atomic words lie there, and the module's rule covers the lifetime.
        let words = unsafe { array(&self.map, at + 8, bell_words(self.members)) };
        Bell { asleep: self.word(at), sleepers: self.word(0), words }
    }

    /// Where two members' rings lie.
    pub(super) fn pair(&self, one: usize, other: usize) -> &'static AtomicU32 {
        self.word(pair_at(self.members, one.min(other), one.max(other)))
    }
}
