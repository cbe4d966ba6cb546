//! The pages that a node's ranks take for rings, blocks and segments, as they need them.
//!
//! Pages are numbered through all the arena's files, and a piece lies within one. There are several files only under a
//! hard limit on the size of each. Page 0 is never taken, so that its number can mean "none".

use std::cell::RefCell;
use std::ops::Range;
use std::{fmt, io};

use memmap2::MmapRaw;
use nemra_base::{Error, ErrorKind};
use nix::errno::Errno;

use super::file::MemoryFile;
use super::layout::{Layout, MOST_PAGES};
use super::ledger::Ledger;
use crate::sync::AtomicU32;
use crate::sync::Ordering::Relaxed;

pub(super) struct Arena {
    pub(super) layout: Layout,
    pub(super) ledger: RefCell<Ledger>,
    files: Vec<MemoryFile>,
    /// The rank's process. A forked child does not count among a piece's users.
    pub(super) process: u32,
}

impl Arena {
    pub(super) fn new(layout: Layout, ledger: Ledger, files: Vec<MemoryFile>) -> Self {
        Self { layout, ledger: RefCell::new(ledger), files, process: std::process::id() }
    }

    /// It is the only one, unless the size of files is limited.
    pub(super) fn first_file(&self) -> &MemoryFile {
        &self.files[0]
    }

    /// The file that holds `page`, and the page's offset in it.
    pub(super) fn locate(&self, page: usize) -> io::Result<(&MemoryFile, usize)> {
        let file = self.files.get(page / self.layout.file_pages).ok_or(io::ErrorKind::InvalidInput)?;
        Ok((file, page % self.layout.file_pages * self.layout.page))
    }

    /// Like `take`, for pages that stay taken. The search goes on from `cursor`, since a big node has very many.
    pub(super) fn take_for_good(&self, count: usize, cursor: &AtomicU32) -> io::Result<Range<usize>> {
        let pages = self.take(cursor.load(Relaxed).max(1) as usize, count).or_else(|_| self.take(1, count))?;
        cursor.store(pages.end as u32, Relaxed);
        Ok(pages)
    }

    /// Takes the first `count` free pages in a row from page `first` on. They hold zeros.
    pub(super) fn take(&self, first: usize, count: usize) -> io::Result<Range<usize>> {
        let (mut ledger, each) = (self.ledger.borrow_mut(), self.layout.file_pages);
        for file in first / each..self.files.len() {
            let Some(start) = ledger.take(count, first.max(file * each)..(file + 1) * each)? else { continue };
            let (file, offset) = self.locate(start)?;
            file.grow(offset + count * self.layout.page).inspect_err(|_| ledger.put_back(start..start + count))?;
            return Ok(start..start + count);
        }
        Err(Errno::EFBIG.into())
    }

    /// Frees pages that no rank will touch again.
    pub(super) fn put_back(&self, pages: Range<usize>) {
        let len = pages.len() * self.layout.page;
        // Pages that cannot be cleared stay taken.
        if self.locate(pages.start).and_then(|(file, offset)| file.clear(offset, len)).is_ok() {
            self.ledger.borrow().put_back(pages);
        }
    }

    /// Maps pages that some rank has taken.
    pub(super) fn map(&self, pages: Range<usize>) -> io::Result<MmapRaw> {
        let ((file, offset), len) = (self.locate(pages.start)?, pages.len() * self.layout.page);
        if offset + len > file.len()? {
            return Err(io::ErrorKind::InvalidInput.into());
        }
        file.map(offset, len)
    }

    /// Like `Error::system`, but it knows that the lowest limit on file size among the node's ranks binds them all.
    pub(super) fn failure(&self, action: impl fmt::Display, cause: io::Error) -> Error {
        let Layout { file_pages, page, .. } = self.layout;
        if cause.raw_os_error() != Some(Errno::EFBIG as i32) || file_pages == MOST_PAGES {
            return Error::system(action, cause);
        }
        let limit = format!("the limit on a file is {} KiB on this node; raise `ulimit -f`", (file_pages * page) >> 10);
        Error::new(ErrorKind::Exhausted, format!("cannot {action}: {limit}"))
    }
}
