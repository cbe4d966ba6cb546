//! A file in memory that the ranks of a node share. It only grows, and its pages are touched on use.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::os::unix::fs::FileExt;

use memmap2::{MmapOptions, MmapRaw};
use nemra_base::limits::{allow_file_size, retrying};
use nix::errno::Errno;
use nix::fcntl::{FallocateFlags, fallocate};
use nix::sys::memfd::{MFdFlags, memfd_create};
use nix::sys::stat::fstat;

pub(super) struct MemoryFile(File);

impl MemoryFile {
    pub(super) fn create() -> io::Result<Self> {
        retrying(|| memfd_create("nemra", MFdFlags::MFD_CLOEXEC)).map(Self::from)
    }

    pub(super) fn descriptor(&self) -> RawFd {
        self.0.as_raw_fd()
    }

    pub(super) fn len(&self) -> io::Result<usize> {
        Ok(fstat(&self.0)?.st_size as usize)
    }

    /// Makes it at least `len` bytes long, which must not be zero.
    pub(super) fn grow(&self, len: usize) -> io::Result<()> {
        if self.len()? >= len {
            return Ok(());
        }
        allow_file_size(len as u64)?;
        // Unlike `ftruncate`, this cannot shrink the file when ranks race.
        self.fallocate(FallocateFlags::empty(), len - 1, 1)
    }

    /// Gives a range's pages back to the system. They read as zeros afterwards.
    pub(super) fn clear(&self, offset: usize, len: usize) -> io::Result<()> {
        self.fallocate(FallocateFlags::FALLOC_FL_PUNCH_HOLE | FallocateFlags::FALLOC_FL_KEEP_SIZE, offset, len)
    }

    /// The range may reach past the file's end, but touching that part raises SIGBUS.
    pub(super) fn map(&self, offset: usize, len: usize) -> io::Result<MmapRaw> {
        retrying(|| MmapOptions::new().offset(offset as u64).len(len).map_raw(&self.0))
    }

    pub(super) fn read(&self, offset: usize, into: &mut [u8]) -> io::Result<()> {
        self.0.read_exact_at(into, offset as u64)
    }

    fn fallocate(&self, flags: FallocateFlags, offset: usize, len: usize) -> io::Result<()> {
        loop {
            match fallocate(&self.0, flags, offset as _, len as _) {
                Err(Errno::EINTR) => {}
                other => return Ok(other?),
            }
        }
    }
}

impl From<OwnedFd> for MemoryFile {
    fn from(descriptor: OwnedFd) -> Self {
        Self(descriptor.into())
    }
}

impl AsFd for MemoryFile {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// `count` values that lie at `offset` in a mapping. The lifetime is the caller's choice, so that they can be stored
/// beside the mapping.
///
/// # Safety
/// `T` must consist of atomics and cells that are valid in any bit pattern. The range must hold no other type, and lie
/// within the file. The result must not be used once the mapping is dropped.
pub(super) unsafe fn array<'a, T: Sync>(map: &MmapRaw, offset: usize, count: usize) -> &'a [T] {
    assert!(offset.is_multiple_of(align_of::<T>()) && offset + count * size_of::<T>() <= map.len());
    // SAFETY: the range is aligned and inside the mapping, and the caller vouches for the rest.
    unsafe { std::slice::from_raw_parts(map.as_mut_ptr().add(offset).cast(), count) }
}
