//! Which pages of the arena are taken, and how many ranks use each piece of a segment.
//!
//! All ranks change it without a lock. One that is killed half-way loses some pages, and blocks nobody.

use std::io;
use std::ops::Range;
use std::rc::Rc;

use memmap2::MmapRaw;

use super::file::{MemoryFile, array};
use crate::sync::AtomicU64;
use crate::sync::Ordering::{AcqRel, Acquire, Relaxed, Release};

const GROUP: usize = u64::BITS as usize;

/// The entries for a run of pages.
#[repr(C)]
struct Group {
    /// A bit for each page.
    taken: AtomicU64,
    /// At a counted piece's first page: its pages in the high half, and its users in the low half.
    pieces: [AtomicU64; GROUP],
}

/// This rank's view of it, which grows with the pages that the rank deals with.
pub(super) struct Ledger {
    file: Rc<MemoryFile>,
    /// Where it starts in the file.
    offset: usize,
    map: MmapRaw,
    /// How many groups both the file and the mapping are known to hold.
    groups: usize,
}

/// The groups that `pages` touches, each with the bits for those pages.
fn masks(pages: Range<usize>) -> impl Iterator<Item = (usize, u64)> {
    (pages.start / GROUP..pages.end.div_ceil(GROUP)).map(move |group| {
        let (first, end) = (pages.start.saturating_sub(group * GROUP), (pages.end - group * GROUP).min(GROUP));
        (group, (u64::MAX << first) & (u64::MAX >> (GROUP - end)))
    })
}

impl Ledger {
    pub(super) fn open(file: Rc<MemoryFile>, offset: usize) -> io::Result<Self> {
        Ok(Self { map: file.map(offset, size_of::<Group>())?, file, offset, groups: 0 })
    }

    /// Makes the entries of all pages before `end` accessible.
    fn cover(&mut self, end: usize) -> io::Result<()> {
        let groups = end.div_ceil(GROUP);
        if groups > self.groups {
            let len = groups * size_of::<Group>();
            self.file.grow(self.offset + len)?;
            if len > self.map.len() {
                self.map = self.file.map(self.offset, len.next_power_of_two())?;
            }
            self.groups = (self.file.len()? - self.offset).min(self.map.len()) / size_of::<Group>();
        }
        Ok(())
    }

    fn group(&self, group: usize) -> &Group {
        // SAFETY: so many groups, which are atomics, lie in the file. The borrow keeps the mapping in place.
        unsafe { &array(&self.map, 0, self.groups)[group] }
    }

    fn piece(&self, page: usize) -> &AtomicU64 {
        &self.group(page / GROUP).pieces[page % GROUP]
    }

    /// Takes the first free run of `count` pages that lies `within`, if there is one.
    pub(super) fn take(&mut self, count: usize, within: Range<usize>) -> io::Result<Option<usize>> {
        let mut start = within.start;
        while start + count <= within.end {
            self.cover(start + count)?;
            match self.free_page_after_obstacle(start..start + count) {
                Some(next) => start = next,
                None if self.claim(start..start + count) => return Ok(Some(start)),
                None => {}
            }
        }
        Ok(None)
    }

    /// If some of `pages` are taken, the next page at which a search may succeed.
    fn free_page_after_obstacle(&self, pages: Range<usize>) -> Option<usize> {
        masks(pages).find_map(|(group, mask)| {
            let taken = self.group(group).taken.load(Relaxed);
            let last = (taken & mask).checked_ilog2()?;
            Some(group * GROUP + (last + (taken >> last).trailing_ones()) as usize)
        })
    }

    /// Takes all of `pages`, or none if another rank is quicker.
    fn claim(&self, pages: Range<usize>) -> bool {
        for (group, mask) in masks(pages.clone()) {
            let set = |taken| (taken & mask == 0).then_some(taken | mask);
            // Pairs with the Release in `put_back`: the pages were cleared before.
            if self.group(group).taken.fetch_update(Acquire, Relaxed, set).is_err() {
                if group * GROUP > pages.start {
                    self.put_back(pages.start..group * GROUP);
                }
                return false;
            }
        }
        true
    }

    /// Frees pages that hold only zeros.
    pub(super) fn put_back(&self, pages: Range<usize>) {
        for (group, mask) in masks(pages) {
            // Pairs with the Acquire in `claim`.
            self.group(group).taken.fetch_and(!mask, Release);
        }
    }

    /// Begins to count the users of pages that this rank has taken, with itself as the first.
    pub(super) fn count_users(&self, pages: Range<usize>) {
        self.piece(pages.start).store((pages.len() as u64) << 32 | 1, Relaxed);
    }

    /// Adds a user to the piece at `page`. Returns false if no piece of at least `count` pages is in use there.
    pub(super) fn add_user(&mut self, page: usize, count: usize) -> io::Result<bool> {
        self.cover(page + 1)?;
        // This rank may be the last user, which puts all the pages back.
        let pages = (self.piece(page).load(Relaxed) >> 32) as usize;
        self.cover(page + pages)?;
        let add = |piece: u64| {
            (piece as u32 != 0 && (count..=pages).contains(&((piece >> 32) as usize))).then_some(piece + 1)
        };
        Ok(self.piece(page).fetch_update(Relaxed, Relaxed, add).is_ok())
    }

    /// Whether the piece at `page`, which this rank uses, has no other user.
    pub(super) fn has_one_user(&self, page: usize) -> bool {
        // Pairs with `remove_user`.
        self.piece(page).load(Acquire) as u32 == 1
    }

    /// Takes a user off the piece at `page`. The last one gets its pages, to clear and put back.
    pub(super) fn remove_user(&self, page: usize) -> Option<Range<usize>> {
        // Each of these pairs with the next: all users' writes come before the clearing.
        let piece = self.piece(page).fetch_sub(1, AcqRel);
        (piece as u32 == 1).then(|| page..page + (piece >> 32) as usize)
    }
}
