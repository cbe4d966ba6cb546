//! Where things lie in a node's shared memory.

use std::os::fd::OwnedFd;

use memmap2::{MmapOptions, MmapRaw};
use nemra_netmod::{Error, RawBuf, Result};

use super::pool;
use crate::bell::Bell;
use crate::claims::Claims;
use crate::ring::{Control, Ring, Slot};
use crate::sync::{AtomicU64, Padded};

const LINES: usize = size_of::<Padded<u8>>();
/// On a read fault, the kernel also maps the pages that others have touched in the aligned span of this size.
pub(super) const FAULT_AROUND: usize = 64 << 10;

/// The offsets for a node of some size. Only what ranks use is ever touched.
#[derive(Clone, Copy)]
pub(super) struct Layout {
    members: usize,
    slots: usize,
}

impl Layout {
    pub(super) fn new(members: usize) -> Self {
        // Shorter rings on bigger nodes keep each rank's incoming rings near 1 MiB in all.
        Self { members, slots: (16_384 / members.next_power_of_two()).clamp(64, 1024) }
    }

    fn bell_words(self) -> usize {
        self.members.div_ceil(64)
    }

    /// The bells follow two words of the whole node.
    fn bell_at(self, member: usize) -> usize {
        LINES + member * (8 + 8 * self.bell_words()).next_multiple_of(LINES)
    }

    /// A pair's claims, then its ring's control block, then the slots.
    fn pair_at(self, from: usize, to: usize) -> usize {
        let len = LINES + size_of::<Control>() + self.slots * size_of::<Slot>();
        // Apart, so that a rank maps only its own.
        let start = self.bell_at(self.members).next_multiple_of(FAULT_AROUND);
        start + (to * self.members + from) * len.next_multiple_of(FAULT_AROUND)
    }

    fn pool_at(self, member: usize) -> usize {
        self.pair_at(0, self.members) + member * pool::bytes(self.members)
    }

    pub(super) fn len(self) -> usize {
        self.pool_at(self.members)
    }
}

/// A node's shared memory, mapped.
///
/// The references that it gives out claim to be `'static` so that they can be stored beside it. They stay within
/// this module's parent, where `Shm` holds them all and drops the mapping last.
pub(super) struct Mapping {
    layout: Layout,
    map: MmapRaw,
}

impl Mapping {
    pub(super) fn new(memory: &OwnedFd, layout: Layout) -> Result<Self> {
        let map = MmapOptions::new().len(layout.len()).map_raw(memory);
        Ok(Self { layout, map: map.map_err(|cause| Error::system("map the node's shared memory", cause))? })
    }

    /// # Safety
    /// `T` must consist of atomics and cells that are valid in any bit pattern, and the range must hold no other type.
    unsafe fn array<T: Sync>(&self, offset: usize, count: usize) -> &'static [T] {
        assert!(offset.is_multiple_of(align_of::<T>()) && offset + count * size_of::<T>() <= self.map.len());
        // SAFETY: the range is aligned and inside the mapping, and the caller vouches for the type.
        unsafe { std::slice::from_raw_parts(self.map.as_mut_ptr().add(offset).cast(), count) }
    }

    /// How many bytes beyond the layout the node's ranks have taken for segments.
    pub(super) fn extension(&self) -> &'static AtomicU64 {
        // SAFETY: the layout has an atomic word there.
        unsafe { &self.array(0, 1)[0] }
    }

    pub(super) fn bell(&self, member: usize) -> Bell<'static> {
        let at = self.layout.bell_at(member);
        // SAFETY: the layout has atomic words in all three places.
        unsafe {
            let (asleep, sleepers) = (&self.array(at, 1)[0], &self.array(size_of::<AtomicU64>(), 1)[0]);
            Bell { asleep, sleepers, words: self.array(at + 8, self.layout.bell_words()) }
        }
    }

    pub(super) fn claims(&self, from: usize, to: usize) -> &'static Claims {
        // SAFETY: the layout has the pair's claims there, which are atomics.
        unsafe { &self.array(self.layout.pair_at(from, to), 1)[0] }
    }

    pub(super) fn ring(&self, from: usize, to: usize) -> Ring<'static> {
        let at = self.layout.pair_at(from, to) + LINES;
        // SAFETY: the layout has the pair's control block and slots there, which are atomics and cells of bytes.
        unsafe { Ring::new(&self.array(at, 1)[0], self.array(at + size_of::<Control>(), self.layout.slots)) }
    }

    pub(super) fn pool(&self, member: usize) -> RawBuf {
        let whole = RawBuf::new(self.map.as_mut_ptr(), self.map.len());
        whole.skip(self.layout.pool_at(member)).first(pool::bytes(self.layout.members))
    }
}
