//! The pieces of the arena that segments are made of. Each is freed by the last rank that uses it.

use std::cell::RefCell;
use std::io;
use std::num::NonZeroUsize;
use std::rc::{Rc, Weak};

use memmap2::MmapRaw;
use nemra_base::limits::retrying;
use nemra_base::{RawBuf, Result};
use nemra_netmod::SharedMemory;
use nix::sys::mman::{MapFlags, ProtFlags, mmap_anonymous, munmap};
use rustc_hash::FxHashMap;

use super::arena::Arena;
use super::node::Node;

/// Pieces that lie within one aligned span of so many pages share a mapping, since a process may have only so many.
const SPAN: usize = 32;

/// The spans that this rank has mapped, by their first page.
pub(super) type Spans = RefCell<FxHashMap<usize, Weak<MmapRaw>>>;

/// A piece of memory that all ranks of a node can map.
pub struct Shared {
    memory: RawBuf,
    /// What `memory` points into, and its first page.
    map: Rc<MmapRaw>,
    map_start: usize,
    spans: Rc<Spans>,
    user: User,
}

/// This rank's part in the count of a piece's users.
struct User {
    arena: Rc<Arena>,
    page: usize,
}

impl Node {
    /// Takes `len` zeroed bytes that the node's other ranks can map. They are freed once all have dropped them.
    pub(super) fn allocate(&self, len: usize) -> Result<Shared> {
        let allocate = || {
            let count = self.arena.layout.pages(len);
            if count > SPAN {
                check_plausible(len)?;
            }
            let pages = self.arena.take(count)?;
            self.arena.ledger.borrow().count_users(pages.clone());
            self.map_piece(User { arena: self.arena.clone(), page: pages.start }, len)
        };
        allocate().map_err(|cause| self.arena.failure(format_args!("allocate {len} bytes of shared memory"), cause))
    }

    /// Maps what another rank of the node has allocated.
    pub(super) fn map(&self, offset: u64, len: usize) -> Result<Shared> {
        let map = || {
            let (page, count) = (offset as usize / self.arena.layout.page, self.arena.layout.pages(len));
            let (file, start) = self.arena.locate(page)?;
            if start >= file.len()? || !self.arena.ledger.borrow_mut().add_user(page, count)? {
                return Err(io::ErrorKind::InvalidInput.into());
            }
            self.map_piece(User { arena: self.arena.clone(), page }, len)
        };
        map().map_err(|cause| self.arena.failure(format_args!("map {len} bytes of shared memory"), cause))
    }

    fn map_piece(&self, user: User, len: usize) -> io::Result<Shared> {
        let (layout, page) = (self.arena.layout, user.page);
        let lead = page % layout.file_pages % SPAN;
        let (map, map_start) = if lead + layout.pages(len) <= SPAN {
            (self.map_span(page - lead)?, page - lead)
        } else {
            (Rc::new(self.arena.map(page..page + layout.pages(len))?), page)
        };
        let memory = RawBuf::new(map.as_mut_ptr(), map.len()).skip((page - map_start) * layout.page).first(len);
        Ok(Shared { memory, map, map_start, spans: self.spans.clone(), user })
    }

    fn map_span(&self, first: usize) -> io::Result<Rc<MmapRaw>> {
        let mut spans = self.spans.borrow_mut();
        if let Some(map) = spans.get(&first).and_then(Weak::upgrade) {
            return Ok(map);
        }
        let (file, offset) = self.arena.locate(first)?;
        let map = Rc::new(file.map(offset, SPAN * self.arena.layout.page)?);
        spans.try_reserve(1).map_err(|_| nix::Error::ENOMEM)?;
        spans.insert(first, Rc::downgrade(&map));
        Ok(map)
    }
}

/// The kernel lets a file in memory have any length, but refuses an anonymous mapping that it could never fill.
fn check_plausible(len: usize) -> io::Result<()> {
    let Some(len) = NonZeroUsize::new(len) else { return Ok(()) };
    // SAFETY: the kernel picks a free address, and nothing refers to the mapping when it is removed.
    retrying(|| unsafe { munmap(mmap_anonymous(None, len, ProtFlags::PROT_NONE, MapFlags::MAP_SHARED)?, len.get()) })
}

impl SharedMemory for Shared {
    fn place(&self) -> u64 {
        (self.user.page * self.user.arena.layout.page) as u64
    }

    fn memory(&self) -> RawBuf {
        self.memory
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        // Only a span has a weak reference.
        if Rc::strong_count(&self.map) == 1 && Rc::weak_count(&self.map) != 0 {
            self.spans.borrow_mut().remove(&self.map_start);
        }
    }
}

impl Drop for User {
    fn drop(&mut self) {
        let unused = self.arena.ledger.borrow().remove_user(self.page);
        unused.into_iter().for_each(|pages| self.arena.put_back(pages));
    }
}
