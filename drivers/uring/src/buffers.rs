//! The buffers that the kernel picks from when it receives.

use std::io;
use std::sync::atomic::{AtomicU16, Ordering};

use io_uring::Submitter;
use memmap2::{MmapOptions, MmapRaw};

pub(crate) const GROUP: u16 = 0;
const COUNT: u16 = 64;

/// The kernel's `io_uring_buf`.
#[repr(C)]
struct Entry {
    address: u64,
    len: u32,
    id: u16,
    /// Only the first entry's is used.
    tail: u16,
}

pub(crate) struct Buffers {
    entries: MmapRaw,
    memory: MmapRaw,
    size: usize,
    tail: u16,
}

impl Buffers {
    /// Maps buffers of `size` bytes and lends them all to the kernel.
    ///
    /// # Safety
    /// [`GROUP`] must be unregistered before the result is dropped.
    pub(crate) unsafe fn register(submitter: &Submitter<'_>, size: u32) -> io::Result<Self> {
        let map = |each: usize| MmapOptions::new().len(each * usize::from(COUNT)).map_anon().map(MmapRaw::from);
        let size = size as usize;
        let mut buffers = Self { entries: map(size_of::<Entry>())?, memory: map(size)?, size, tail: 0 };
        (0..COUNT).for_each(|id| buffers.lend(id));
        // SAFETY: the entries are page-aligned, and the caller keeps them mapped while they are registered.
        unsafe { submitter.register_buf_ring_with_flags(buffers.entries.as_ptr() as u64, COUNT, GROUP, 0)? };
        Ok(buffers)
    }

    /// Gives buffer `id` to the kernel.
    pub(crate) fn lend(&mut self, id: u16) {
        let entries = self.entries.as_mut_ptr().cast::<Entry>();
        // SAFETY: the index is in bounds, and the kernel does not read these fields of an entry at or past the tail.
        // No reference covers the entry, since the kernel may be reading its `tail`.
        unsafe {
            let entry = entries.add(usize::from(self.tail % COUNT));
            ((*entry).address, (*entry).len, (*entry).id) = (self.start(id) as u64, self.size as u32, id);
        }
        self.tail = self.tail.wrapping_add(1);
        // SAFETY: the tail is an aligned field of the mapping, and the kernel only reads it.
        let tail = unsafe { AtomicU16::from_ptr(&raw mut (*entries).tail) };
        // Pairs with the kernel's acquire of the tail: the entry is visible first.
        tail.store(self.tail, Ordering::Release);
    }

    /// The first `len` bytes of buffer `id`.
    ///
    /// # Safety
    /// A completion must have returned the buffer with that length, and it must not have been lent since.
    pub(crate) unsafe fn bytes(&self, id: u16, len: usize) -> &[u8] {
        // SAFETY: the kernel has filled this part of the mapping and leaves it alone until it is lent again.
        unsafe { std::slice::from_raw_parts(self.start(id), len) }
    }

    fn start(&self, id: u16) -> *const u8 {
        self.memory.as_ptr().wrapping_add(usize::from(id) * self.size)
    }
}
