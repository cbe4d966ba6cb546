//! The list of the program's memory in the arena, which a forked child gets a copy of, as it does of other memory.
//!
//! Left alone, the child would share those pages with its parent, and each would see what the other writes.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::os::fd::{BorrowedFd, RawFd};
use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};

use memmap2::MmapMut;
use nemra_base::RawBuf;
use nix::errno::Errno;
use nix::libc;
use nix::unistd::{Whence, lseek};

/// A mapped part of a file.
pub(super) struct Range {
    pub(super) len: usize,
    pub(super) file: RawFd,
    pub(super) offset: u64,
}

/// By address.
type Ranges = BTreeMap<usize, Range>;

/// A fork that is under way.
struct Fork {
    ranges: MutexGuard<'static, Ranges>,
    /// One for each range, unless memory ran out.
    copies: Vec<Option<MmapMut>>,
}

static RANGES: Mutex<Ranges> = Mutex::new(BTreeMap::new());

static HAS_HANDLERS: LazyLock<bool> = LazyLock::new(|| {
    // SAFETY: the handlers take no arguments, and glibc drops them if this library is unloaded.
    unsafe { libc::pthread_atfork(Some(before_fork), Some(in_parent), Some(in_child)) == 0 }
});

thread_local!(static FORK: RefCell<Option<Fork>> = const { RefCell::new(None) });

fn ranges() -> MutexGuard<'static, Ranges> {
    RANGES.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Lists `memory`, and returns whether it could.
///
/// # Safety
/// `memory` must map `range`, and have its pages to itself. It and the file must last until it is removed.
pub(super) unsafe fn add(memory: RawBuf, range: Range) -> bool {
    *HAS_HANDLERS && ranges().insert(memory.as_ptr().expose_provenance(), range).is_none()
}

pub(super) fn remove(memory: RawBuf) {
    ranges().remove(&memory.as_ptr().addr());
}

/// Where `memory` lies in `file`, if it is within one range of that.
pub(super) fn offset_of(memory: RawBuf, file: RawFd) -> Option<u64> {
    let (ranges, address) = (ranges(), memory.as_ptr().addr());
    let (start, range) = ranges.range(..=address).next_back()?;
    let lead = address - start;
    (range.file == file && memory.len() <= range.len.checked_sub(lead)?).then(|| range.offset + lead as u64)
}

impl Range {
    /// It passes over the pages that were never touched, which reading would allocate.
    fn copy(&self, address: usize) -> Option<MmapMut> {
        let mut copy = MmapMut::map_anon(self.len).ok()?;
        // SAFETY: the caller of `add` keeps the file open.
        let file = unsafe { BorrowedFd::borrow_raw(self.file) };
        let next = |at: usize, what| match lseek(file, (self.offset + at as u64) as _, what) {
            Err(Errno::ENXIO) => Some(self.len),
            found => Some(((found.ok()? as u64 - self.offset) as usize).min(self.len)),
        };
        let mut end = 0;
        while let start = next(end, Whence::SeekData)?
            && start < self.len
        {
            end = next(start, Whence::SeekHole)?;
            let from = std::ptr::with_exposed_provenance::<u8>(address + start);
            // SAFETY: the caller of `add` keeps the range mapped, and the copy is new and as long.
            unsafe { from.copy_to_nonoverlapping(copy.as_mut_ptr().add(start), end - start) };
        }
        Some(copy)
    }
}

/// The copies are made before the fork, since the parent may write as soon as that is over.
extern "C" fn before_fork() {
    let ranges = ranges();
    let copies = ranges.iter().map(|(&address, range)| range.copy(address)).collect();
    FORK.set(Some(Fork { ranges, copies }));
}

extern "C" fn in_parent() {
    FORK.take();
}

extern "C" fn in_child() {
    let Some(Fork { mut ranges, copies }) = FORK.take() else { return };
    for ((address, Range { len, .. }), mut copy) in std::mem::take(&mut *ranges).into_iter().zip(copies) {
        let place = std::ptr::with_exposed_provenance_mut::<libc::c_void>(address);
        let flags = libc::MREMAP_MAYMOVE | libc::MREMAP_FIXED;
        // SAFETY: the copy has the same bytes as the pages that it replaces, and this is the only thread.
        let replace = |copy: &mut MmapMut| unsafe { libc::mremap(copy.as_mut_ptr().cast(), len, len, flags, place) };
        if copy.as_mut().map(replace) == Some(place) {
            std::mem::forget(copy);
        } else {
            // The child can still `exec`, but it cannot change its parent's data.
            // SAFETY: an access then ends the process, which is no undefined behaviour.
            unsafe { libc::mprotect(place, len, libc::PROT_NONE) };
        }
    }
}
