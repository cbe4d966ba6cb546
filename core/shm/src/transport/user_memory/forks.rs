//! The list of the program's memory in the arena, which a forked child gets a copy of, as it does of other memory.
//!
//! Left alone, the child would share those pages with its parent, and each would see what the other writes.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::mem::ManuallyDrop;
use std::os::fd::RawFd;
use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};

use memmap2::MmapMut;
use nemra_base::RawBuf;
use nemra_base::limits::retrying;
use nix::libc;

/// The most that one process has in the arena. It bounds the work of a fork, the number of mappings, and what a rank that is
/// killed leaves behind. It also keeps a program's big arrays in memory that can have huge pages.
const MOST_BYTES: usize = 256 << 20;

/// A mapped part of a file.
pub(super) struct Range {
    pub(super) len: usize,
    pub(super) file: RawFd,
    pub(super) offset: u64,
}

#[derive(Default)]
struct Ranges {
    by_address: BTreeMap<usize, Range>,
    bytes: usize,
}

/// A fork that is under way.
struct Fork {
    ranges: MutexGuard<'static, Ranges>,
    /// One for each range, unless memory ran out.
    copies: Vec<Option<MmapMut>>,
}

static RANGES: Mutex<Ranges> = Mutex::new(Ranges { by_address: BTreeMap::new(), bytes: 0 });

static HAS_HANDLERS: LazyLock<bool> = LazyLock::new(|| {
    // SAFETY: the handlers take no arguments, and glibc drops them if this library is unloaded.
    unsafe { libc::pthread_atfork(Some(before_fork), Some(in_parent), Some(in_child)) == 0 }
});

// It has no destructor, since a program may fork after those have run, as in an exit handler.
thread_local!(static FORK: Cell<Option<ManuallyDrop<Fork>>> = const { Cell::new(None) });

fn ranges() -> MutexGuard<'static, Ranges> {
    RANGES.lock().unwrap_or_else(PoisonError::into_inner)
}

pub(super) fn has_room_for(len: usize) -> bool {
    ranges().bytes.saturating_add(len) <= MOST_BYTES
}

/// Lists `memory`, and returns whether it could.
///
/// # Safety
/// `memory` must map `range`, and have its pages to itself. It must last until it is removed.
pub(super) unsafe fn add(memory: RawBuf, range: Range) -> bool {
    if *HAS_HANDLERS {
        let mut ranges = ranges();
        ranges.bytes += range.len;
        ranges.by_address.insert(memory.as_ptr().expose_provenance(), range);
    }
    *HAS_HANDLERS
}

pub(super) fn remove(memory: RawBuf) {
    let mut ranges = ranges();
    ranges.bytes -= ranges.by_address.remove(&memory.as_ptr().addr()).map_or(0, |range| range.len);
}

/// Where `memory` lies in `file`, if it is within one range of that.
pub(super) fn offset_of(memory: RawBuf, file: RawFd) -> Option<u64> {
    let (ranges, address) = (ranges(), memory.as_ptr().addr());
    let (start, range) = ranges.by_address.range(..=address).next_back()?;
    let lead = address - start;
    (range.file == file && memory.len() <= range.len.checked_sub(lead)?).then(|| range.offset + lead as u64)
}

/// A private copy of a listed range.
fn copy_of(address: usize, len: usize) -> Option<MmapMut> {
    let mut copy = retrying(|| MmapMut::map_anon(len)).ok()?;
    // SAFETY: the caller of `add` keeps the range mapped, and the copy is new and as long.
    unsafe { copy.as_mut_ptr().copy_from_nonoverlapping(std::ptr::with_exposed_provenance(address), len) };
    Some(copy)
}

/// The copies are made before the fork, since the parent may write as soon as that is over.
extern "C" fn before_fork() {
    let ranges = ranges();
    let copies = ranges.by_address.iter().map(|(&address, range)| copy_of(address, range.len)).collect();
    FORK.set(Some(ManuallyDrop::new(Fork { ranges, copies })));
}

extern "C" fn in_parent() {
    drop(FORK.take().map(ManuallyDrop::into_inner));
}

extern "C" fn in_child() {
    let Some(Fork { mut ranges, copies }) = FORK.take().map(ManuallyDrop::into_inner) else { return };
    for ((address, Range { len, .. }), mut copy) in std::mem::take(&mut *ranges).by_address.into_iter().zip(copies) {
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
