//! The pieces of the arena that segments are made of. Each is freed by the last rank that uses it.

use std::cell::RefCell;
use std::collections::VecDeque;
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

/// So many of the last pieces of up to so many pages are kept, since a small segment costs little else.
const MOST_KEPT: usize = 3;
const SMALL: usize = 8;

/// What this rank remembers of pieces.
#[derive(Default)]
pub(super) struct Pieces {
    /// The spans that it has mapped, by their first page.
    spans: RefCell<FxHashMap<usize, Weak<MmapRaw>>>,
    /// Small ones that it has allocated and dropped, to allocate again once its peers have dropped them too.
    spare: RefCell<VecDeque<Piece>>,
    /// The span that it has mapped last, which the next piece is likely to lie in.
    last_span: RefCell<Option<Rc<MmapRaw>>>,
}

/// A piece of memory that all ranks of a node can map.
pub struct Shared {
    /// Absent only during the drop.
    piece: Option<Piece>,
    /// Where it goes then, if it is to be kept.
    keeper: Option<Rc<Pieces>>,
}

struct Piece {
    memory: RawBuf,
    /// What `memory` points into.
    _map: Rc<MmapRaw>,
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
        let count = self.arena.layout.pages(len);
        let allocate = || {
            if let Some(spare) = self.take_spare(len) {
                return Ok(spare);
            }
            if count > SPAN {
                check_plausible(len)?;
            }
            let pages = self.arena.take(1, count)?;
            self.arena.ledger.borrow().count_users(pages.clone());
            self.map_piece(User { arena: self.arena.clone(), page: pages.start }, len)
        };
        let piece = allocate()
            .map_err(|cause| self.arena.failure(format_args!("allocate {len} bytes of shared memory"), cause));
        Ok(Shared { piece: Some(piece?), keeper: (count <= SMALL).then(|| self.pieces.clone()) })
    }

    fn take_spare(&self, len: usize) -> Option<Piece> {
        let mut spare = self.pieces.spare.borrow_mut();
        let suits = |it: &Piece| it.memory.len() == len && self.arena.ledger.borrow().has_one_user(it.user.page);
        let piece = spare.iter().position(suits).and_then(|index| spare.remove(index))?;
        // SAFETY: it is mapped, and nobody else uses it.
        unsafe { piece.memory.as_ptr().write_bytes(0, len) };
        Some(piece)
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
        let piece = map().map_err(|cause| self.arena.failure(format_args!("map {len} bytes of shared memory"), cause));
        Ok(Shared { piece: Some(piece?), keeper: None })
    }

    fn map_piece(&self, user: User, len: usize) -> io::Result<Piece> {
        let (layout, page) = (self.arena.layout, user.page);
        let lead = page % layout.file_pages % SPAN;
        let (map, map_start) = if lead + layout.pages(len) <= SPAN {
            (self.map_span(page - lead)?, page - lead)
        } else {
            (Rc::new(self.arena.map(page..page + layout.pages(len))?), page)
        };
        let memory = RawBuf::new(map.as_mut_ptr(), map.len()).skip((page - map_start) * layout.page).first(len);
        Ok(Piece { memory, _map: map, user })
    }

    fn map_span(&self, first: usize) -> io::Result<Rc<MmapRaw>> {
        let mut spans = self.pieces.spans.borrow_mut();
        if let Some(map) = spans.get(&first).and_then(Weak::upgrade) {
            return Ok(map);
        }
        let (file, offset) = self.arena.locate(first)?;
        let map = Rc::new(file.map(offset, SPAN * self.arena.layout.page)?);
        self.pieces.last_span.replace(Some(map.clone()));
        // Before the table grows, so that its size follows what is mapped.
        if spans.len() == spans.capacity() {
            spans.retain(|_, span| span.strong_count() != 0);
        }
        let more = spans.len().max(1);
        spans.try_reserve(more).map_err(|_| nix::Error::ENOMEM)?;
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

impl Shared {
    fn piece(&self) -> &Piece {
        self.piece.as_ref().expect("it has not been dropped")
    }
}

impl SharedMemory for Shared {
    fn place(&self) -> u64 {
        let user = &self.piece().user;
        (user.page * user.arena.layout.page) as u64
    }

    fn memory(&self) -> RawBuf {
        self.piece().memory
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        let Some(mut spare) = self.keeper.as_ref().map(|keeper| keeper.spare.borrow_mut()) else { return };
        spare.truncate(MOST_KEPT - 1);
        spare.push_front(self.piece.take().expect("it is dropped once"));
    }
}

impl Drop for User {
    fn drop(&mut self) {
        if self.arena.process != std::process::id() {
            return;
        }
        let unused = self.arena.ledger.borrow().remove_user(self.page);
        unused.into_iter().for_each(|pages| self.arena.put_back(pages));
    }
}
