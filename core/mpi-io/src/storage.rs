//! One member's descriptor of a file, and the transfers that it makes alone.
//!
//! A write touches only its own bytes, and never rewrites the gaps between them. So no write needs a lock.

use std::fs::{self, OpenOptions};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::{io, slice};

use nemra::raw::{self, Data, DataLayout};
use nix::errno::Errno;

use crate::error::{Error, Result};
use crate::options::Mode;
use crate::view::Region;

/// Memory with gaps is packed in pieces of this length, and no read that spans gaps in the file is longer.
const PIECE: usize = 1 << 20;
/// Reading a gap of up to this length costs less than another system call.
const SHORT_GAP: u64 = 4 << 10;

/// Runs work that may block for long and makes no call into nemra, so that a binding can let other threads in.
pub type Outside = fn(&mut dyn FnMut());

pub(crate) fn run_outside<R>(outside: Outside, work: impl FnOnce() -> R) -> R {
    let (mut work, mut result) = (Some(work), None);
    outside(&mut || result = work.take().map(|work| work()));
    result.expect("it runs its argument")
}

/// Which way data goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    /// From the file to memory.
    Read,
    /// From memory to the file.
    Write,
}

/// The memory of a transfer.
#[derive(Clone, Debug)]
pub struct Memory {
    pub(crate) data: Data,
    /// Its first byte, unless it has gaps.
    start: Option<*mut u8>,
}

// SAFETY: it is only an address. Whoever starts a transfer vouches for the bytes, for any thread.
unsafe impl Send for Memory {}

impl Memory {
    /// The bytes that `layout` picks from `origin` on.
    pub fn new(origin: *mut u8, layout: DataLayout) -> Self {
        let start = (!layout.has_gaps()).then(|| origin.wrapping_offset(layout.bounds().start));
        Self { data: Data::new(origin, layout), start }
    }

    pub(crate) fn of(bytes: &mut [u8]) -> Self {
        Self::new(bytes.as_mut_ptr(), DataLayout::contiguous(bytes.len()).expect("a slice is not too long"))
    }
}

pub(crate) struct Storage {
    file: fs::File,
    pub(crate) path: PathBuf,
    /// This member has written since it last synchronised.
    is_dirty: AtomicBool,
}

impl Storage {
    /// Only the first member creates the file.
    pub(crate) fn open(path: &Path, mode: Mode, permissions: u32, is_first: bool) -> Result<Self> {
        let mut options = OpenOptions::new();
        options.read(!mode.write_only).write(!mode.read_only).mode(permissions);
        options.create(is_first && mode.create).create_new(is_first && mode.create && mode.exclusive);
        let open = || {
            let file = options.open(path)?;
            if file.metadata()?.is_dir() {
                return Err(io::Error::from(Errno::EISDIR));
            }
            Ok(Self { file, path: std::path::absolute(path)?, is_dirty: AtomicBool::new(false) })
        };
        open().map_err(|cause| Error::system(format_args!("open `{}`", path.display()), cause))
    }

    fn failure<E: Into<io::Error>>(&self, verb: &str) -> impl FnOnce(E) -> Error {
        move |cause| Error::system(format_args!("{verb} `{}`", self.path.display()), cause)
    }

    pub(crate) fn size(&self) -> Result<u64> {
        self.file.metadata().map(|metadata| metadata.len()).map_err(self.failure("find the size of"))
    }

    pub(crate) fn set_size(&self, size: u64) -> Result<()> {
        self.is_dirty.store(true, Ordering::Relaxed);
        self.file.set_len(size).map_err(self.failure("resize"))
    }

    pub(crate) fn preallocate(&self, size: u64) -> Result<()> {
        self.is_dirty.store(true, Ordering::Relaxed);
        let allocated = if size == 0 { Ok(()) } else { nix::fcntl::posix_fallocate(&self.file, 0, size as i64) };
        allocated.map_err(self.failure("allocate space for"))
    }

    /// Waits until what this member has written is on the device. Some failures show only then.
    pub(crate) fn sync(&self) -> Result<()> {
        match self.is_dirty.swap(false, Ordering::Relaxed).then(|| self.file.sync_data()) {
            // A device such as /dev/null has nothing to synchronise.
            Some(Err(cause)) if cause.kind() != io::ErrorKind::InvalidInput => {
                self.is_dirty.store(true, Ordering::Relaxed);
                Err(self.failure("store")(cause))
            }
            _ => Ok(()),
        }
    }

    pub(crate) fn close(self) -> Result<()> {
        nix::unistd::close(self.file)
            .map_err(|cause| Error::system(format_args!("close `{}`", self.path.display()), cause))
    }

    pub(crate) fn write_at(&self, offset: u64, bytes: &[u8]) -> Result<()> {
        self.is_dirty.store(true, Ordering::Relaxed);
        self.file.write_all_at(bytes, offset).map_err(self.failure("write to"))
    }

    /// Fills `into` as far as the file reaches, and returns that length.
    pub(crate) fn read_at(&self, offset: u64, into: &mut [u8]) -> Result<usize> {
        let mut filled = 0;
        while filled < into.len() {
            match self.file.read_at(&mut into[filled..], offset + filled as u64) {
                Ok(0) => break,
                Ok(len) => filled += len,
                Err(cause) if cause.kind() == io::ErrorKind::Interrupted => {}
                Err(cause) => return Err(self.failure("read from")(cause)),
            }
        }
        Ok(filled)
    }

    /// Returns how many bytes have moved. That is fewer than `region` has only for a read that meets the file's end.
    ///
    /// # Safety
    /// `memory` must have at least as many, and be readable; for a read, writable and otherwise unused.
    pub(crate) unsafe fn transfer(&self, direction: Direction, region: &Region, memory: &Memory) -> Result<usize> {
        // SAFETY: the caller vouches for the memory.
        unsafe {
            match (memory.start.filter(|_| region.len != 0), direction) {
                (Some(start), Direction::Read) => self.read(region, 0, slice::from_raw_parts_mut(start, region.len)),
                (Some(start), Direction::Write) => self.write(region, 0, slice::from_raw_parts(start, region.len)),
                (None, _) => self.transfer_in_pieces(direction, region, &memory.data),
            }
        }
    }

    /// # Safety
    /// As for `transfer`.
    unsafe fn transfer_in_pieces(&self, direction: Direction, region: &Region, data: &Data) -> Result<usize> {
        let mut room = raw::zeroed::<u8>(PIECE.min(region.len))?;
        for position in (0..region.len).step_by(PIECE) {
            let piece = &mut room[..PIECE.min(region.len - position)];
            if direction == Direction::Write {
                // SAFETY: the caller vouches for `data`.
                unsafe { data.pack(position, piece) };
                self.write(region, position, piece)?;
                continue;
            }
            let filled = self.read(region, position, piece)?;
            // SAFETY: as above.
            unsafe { data.unpack(position, &piece[..filled]) };
            if filled < piece.len() {
                return Ok(position + filled);
            }
        }
        Ok(region.len)
    }

    fn write(&self, region: &Region, position: usize, bytes: &[u8]) -> Result<usize> {
        let mut rest = bytes;
        let write = |offset, len| self.write_at(offset, rest.split_off(..len).expect("the blocks add up to the bytes"));
        region.for_each_block(position..position + bytes.len(), write).map(|()| bytes.len())
    }

    fn read(&self, region: &Region, position: usize, into: &mut [u8]) -> Result<usize> {
        let positions = position..position + into.len();
        let mut sieve =
            Sieve { storage: self, into, filled: 0, blocks: Vec::new(), room: Vec::new(), has_ended: false };
        region.for_each_block(positions, |offset, len| sieve.add(offset, len))?;
        sieve.read().map(|()| sieve.filled)
    }
}

/// Reads blocks that lie close together with one call.
struct Sieve<'a> {
    storage: &'a Storage,
    into: &'a mut [u8],
    filled: usize,
    /// Those that are still to be read.
    blocks: Vec<(u64, usize)>,
    room: Vec<u8>,
    has_ended: bool,
}

impl Sieve<'_> {
    const MOST_BLOCKS: usize = 1 << 14;

    fn add(&mut self, offset: u64, len: usize) -> Result<()> {
        if let (Some(&(first, _)), Some(&(last, last_len))) = (self.blocks.first(), self.blocks.last()) {
            let is_near = offset.checked_sub(last + last_len as u64).is_some_and(|gap| gap <= SHORT_GAP);
            if !is_near || offset + len as u64 - first > PIECE as u64 || self.blocks.len() == Self::MOST_BLOCKS {
                self.read()?;
            }
        }
        self.blocks.push((offset, len));
        Ok(())
    }

    fn read(&mut self) -> Result<()> {
        match self.blocks[..] {
            _ if self.has_ended => {}
            [] => {}
            [(offset, len)] => {
                let got = self.storage.read_at(offset, &mut self.into[self.filled..][..len])?;
                (self.filled, self.has_ended) = (self.filled + got, got < len);
            }
            [(first, _), .., (last, last_len)] => {
                self.room.resize((last - first) as usize + last_len, 0);
                let got = self.storage.read_at(first, &mut self.room)?;
                for &(offset, len) in &self.blocks {
                    let start = got.min((offset - first) as usize);
                    let block = &self.room[start..got.min(start + len)];
                    self.into[self.filled..][..block.len()].copy_from_slice(block);
                    self.filled += block.len();
                }
                self.has_ended = got < self.room.len();
            }
        }
        self.blocks.clear();
        Ok(())
    }
}
