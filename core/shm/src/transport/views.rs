//! This rank's mappings of the blocks that peers send it. They are a cache: a block that has none is read by a copy.

use std::rc::Rc;

use memmap2::MmapRaw;
use nemra_base::RawBuf;
use nix::sys::resource::{Resource, getrlimit};
use rustc_hash::FxHashMap;

use super::arena::Arena;
use super::pool::{LINE, Place, STRIDE};

/// The cache takes at most this many mappings, and this part of a limited address space.
const MOST_MAPPINGS: usize = 4096;
const PART_OF_ADDRESS_SPACE: u64 = 16;
/// A full cache is emptied after this many misses, so that it comes to hold what is in use now.
const MOST_MISSES: usize = 4 * MOST_MAPPINGS;

pub(super) struct Views {
    arena: Rc<Arena>,
    /// By their first page.
    chunks: FxHashMap<u32, MmapRaw>,
    bytes: usize,
    is_full: bool,
    misses: usize,
    /// Holds the last body that was read by a copy.
    copy: Vec<u8>,
}

impl Views {
    pub(super) fn new(arena: Rc<Arena>) -> Self {
        let copy = vec![0; STRIDE + 2 * LINE];
        Self { arena, chunks: FxHashMap::default(), bytes: 0, is_full: false, misses: 0, copy }
    }

    /// The `len` bytes at `place`, if they can be mapped. They stay so until the next call.
    #[inline]
    pub(super) fn get(&mut self, place: Place, len: usize) -> Option<RawBuf> {
        let chunk = match self.chunks.get(&place.page) {
            Some(map) => RawBuf::new(map.as_mut_ptr(), map.len()),
            None => self.add(place)?,
        };
        chunk.part(place.offset as usize, len)
    }

    #[cold]
    fn add(&mut self, place: Place) -> Option<RawBuf> {
        if self.is_full {
            self.misses += 1;
            if self.misses < MOST_MISSES {
                return None;
            }
            self.clear();
        }
        let first = place.page as usize;
        let map = self.chunks.try_reserve(1).ok().and_then(|()| self.arena.map(first..first + place.pages()).ok());
        let Some(map) = map else {
            self.is_full = true;
            return None;
        };
        let chunk = RawBuf::new(map.as_mut_ptr(), map.len());
        self.chunks.insert(place.page, map);
        self.bytes += chunk.len();
        let most_bytes = getrlimit(Resource::RLIMIT_AS).map_or(u64::MAX, |(soft, _)| soft / PART_OF_ADDRESS_SPACE);
        self.is_full = self.chunks.len() >= MOST_MAPPINGS || self.bytes as u64 >= most_bytes;
        Some(chunk)
    }

    fn clear(&mut self) {
        self.chunks.clear();
        (self.bytes, self.is_full, self.misses) = (0, false, 0);
    }

    /// A copy of the `len` bytes at `place`, unless there are none. It is aligned as they are, and lasts until the next.
    #[cold]
    pub(super) fn copy(&mut self, place: Place, len: usize) -> Option<RawBuf> {
        let start = (place.offset as usize).wrapping_sub(self.copy.as_ptr().addr()) % LINE;
        let (file, offset) = self.arena.locate(place.page as usize).ok()?;
        let copy = self.copy.get_mut(start..start + len)?;
        file.read(offset + place.offset as usize, copy).ok()?;
        Some(RawBuf::of_mut(copy))
    }
}
