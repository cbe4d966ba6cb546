//! Learns from the kernel when the pages behind an address change, so that no registration is used after that.
//!
//! Memory is registered with a userfaultfd for write protection, and never protected. The kernel then reports no fault,
//! but every `munmap`, `mremap`, `madvise`, shrinking `brk` and `mmap` over it. The caller of those waits until the
//! report is read, so a thread reads them. It must not allocate or free, or it could wait for itself.

use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::ops::Range;
use std::os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Barrier, Mutex, OnceLock, PoisonError};
use std::{process, thread};

use memmap2::MmapMut;
use nemra_base::limits;
use nemra_base::spawn_without_signals;
use nix::errno::Errno;
use nix::libc;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

/// The kernel's `linux/userfaultfd.h`.
mod uffd {
    use nix::libc::{_IOWR, Ioctl};

    pub(super) const USER_MODE_ONLY: i32 = 1;
    pub(super) const VERSION: u64 = 0xaa;
    pub(super) const API: Ioctl = _IOWR::<[u64; 3]>(0xaa, 0x3f);
    pub(super) const REGISTER: Ioctl = _IOWR::<[u64; 4]>(0xaa, 0);
    pub(super) const WRITE_PROTECT: Ioctl = _IOWR::<[u64; 3]>(0xaa, 6);
    /// `EVENT_REMAP`, `EVENT_REMOVE` and `EVENT_UNMAP`.
    pub(super) const EVENTS: u64 = 1 << 2 | 1 << 3 | 1 << 6;
    pub(super) const FEATURE_EXACT_ADDRESS: u64 = 1 << 11;
    pub(super) const MODE_WRITE_PROTECT: u64 = 1 << 1;
    pub(super) const EVENT_REMAP: u8 = 0x14;
}

/// How many changes are remembered. A reader that falls further behind must assume that everything has changed.
const LOG: usize = 1024;
const EVERYTHING: Range<u64> = 0..u64::MAX;

/// There is one in a process, since a mapping can have only one. It stays until the process ends: a forked child may
/// hold the descriptor open, and then closing it would leave the next `munmap` waiting for ever.
pub(crate) struct Watcher {
    file: OwnedFd,
    process: u32,
    /// A watched page to ask about.
    page: MmapMut,
    has_thread: OnceLock<bool>,
    started: Barrier,
    /// Odd while reports have been read, which lets their callers go on, and are not yet in the log.
    turns: AtomicU64,
    logged: AtomicU64,
    log: Vec<[AtomicU64; 2]>,
}

/// The mappings that hold some memory, as far as they were read.
pub(crate) struct Mappings {
    pub(crate) range: Range<u64>,
    /// The pages of a file or of shared memory can change with no report, as when another process punches a hole.
    pub(crate) are_private: bool,
}

impl Watcher {
    pub(crate) fn of_process() -> io::Result<&'static Self> {
        static WATCHER: Mutex<Option<&Watcher>> = Mutex::new(None);
        let mut watcher = WATCHER.lock().unwrap_or_else(PoisonError::into_inner);
        match *watcher {
            Some(known) if known.process == process::id() => Ok(known),
            _ => Ok(watcher.insert(Box::leak(Box::new(Self::open()?)))),
        }
    }

    fn open() -> io::Result<Self> {
        let flags = libc::O_CLOEXEC | libc::O_NONBLOCK | uffd::USER_MODE_ONLY;
        // SAFETY: the call takes no pointer, and its descriptor is new.
        let file = limits::open_file(|| unsafe {
            Errno::result(libc::syscall(libc::SYS_userfaultfd, flags)).map(|fd| OwnedFd::from_raw_fd(fd as i32))
        })?;
        let watcher = Self {
            file,
            process: process::id(),
            page: MmapMut::map_anon(page_size() as usize)?,
            has_thread: OnceLock::new(),
            started: Barrier::new(2),
            turns: AtomicU64::new(0),
            logged: AtomicU64::new(0),
            log: (0..LOG).map(|_| Default::default()).collect(),
        };
        let [_, features, _] = watcher.control(uffd::API, [uffd::VERSION, uffd::EVENTS, 0])?;
        // Older kernels lose count of changes that overlap in time. The feature is younger, and shows a backport.
        if features & uffd::FEATURE_EXACT_ADDRESS == 0 && kernel_version() < [5, 15] {
            return Err(io::Error::other("it needs Linux 5.15"));
        }
        let start = watcher.page.as_ptr().addr() as u64;
        watcher.control(uffd::REGISTER, [start, page_size(), uffd::MODE_WRITE_PROTECT, 0])?;
        Ok(watcher)
    }

    fn control<const N: usize>(&self, request: libc::Ioctl, mut words: [u64; N]) -> nix::Result<[u64; N]> {
        // SAFETY: each caller passes the request's number of words, and no request here changes any memory's contents.
        Errno::result(unsafe { libc::ioctl(self.file.as_raw_fd(), request, words.as_mut_ptr()) }).map(|_| words)
    }

    /// Asks for reports on whole pages. Returns whether they will come.
    pub(crate) fn watch(&'static self, pages: &Range<u64>) -> bool {
        *self.has_thread.get_or_init(|| self.start_thread().is_ok())
            && self.control(uffd::REGISTER, [pages.start, pages.end - pages.start, uffd::MODE_WRITE_PROTECT, 0]).is_ok()
    }

    fn start_thread(&'static self) -> io::Result<()> {
        let started =
            spawn_without_signals(thread::Builder::new().name("nemra-memory".to_owned()), || self.read_reports());
        // A thread allocates as it starts.
        started.map(|_| _ = self.started.wait())
    }

    fn read_reports(&self) {
        self.started.wait();
        let mut reports = [[0u64; 4]; 16];
        loop {
            let mut file = [PollFd::new(self.file.as_fd(), PollFlags::POLLIN)];
            _ = poll(&mut file, PollTimeout::NONE);
            // The program has closed the descriptor. Every later `is_settled` says no.
            if file[0].revents().is_some_and(|events| events.contains(PollFlags::POLLNVAL)) {
                return;
            }
            self.turns.fetch_add(1, SeqCst);
            let len = nix::unistd::read(&self.file, bytemuck::cast_slice_mut(&mut reports)).unwrap_or(0);
            for &[head, start, end, moved] in &reports[..len / size_of::<[u64; 4]>()] {
                let end = if head.to_ne_bytes()[0] == uffd::EVENT_REMAP { start + moved } else { end };
                let entry = &self.log[self.logged.load(SeqCst) as usize % LOG];
                entry.iter().zip([start, end]).for_each(|(cell, address)| cell.store(address, SeqCst));
                self.logged.fetch_add(1, SeqCst);
            }
            self.turns.fetch_add(1, SeqCst);
        }
    }

    /// Whether every change so far has been read. It takes a system call.
    ///
    /// The kernel unmaps before it reports. Meanwhile a second thread can get the address from `mmap`, fill it and send
    /// it. But until the report is read, the kernel refuses to lift a protection, even one that is not there.
    pub(crate) fn is_settled(&self) -> bool {
        self.control(uffd::WRITE_PROTECT, [self.page.as_ptr().addr() as u64, self.page.len() as u64, 0]).is_ok()
    }

    /// Names the changes that have been read, from the `seen`th on, and counts them as seen.
    pub(crate) fn changes(&self, seen: &mut u64, mut changed: impl FnMut(Range<u64>)) {
        let turn = self.turns.load(SeqCst);
        while turn % 2 == 1 && self.turns.load(SeqCst) == turn && self.process == process::id() {
            thread::yield_now();
        }
        let (first, end) = (*seen, self.logged.load(SeqCst));
        for index in first.max(end.saturating_sub(LOG as u64))..end {
            let [start, end] = &self.log[index as usize % LOG];
            changed(start.load(SeqCst)..end.load(SeqCst));
        }
        // Only now is it known that no entry was overwritten while it was read.
        if self.logged.load(SeqCst) - first >= LOG as u64 {
            changed(EVERYTHING);
        }
        *seen = end;
    }
}

impl Mappings {
    /// Those that hold `pages`. Watching only a part would split a mapping, and `mremap` fails across the pieces.
    pub(crate) fn around(pages: &Range<u64>) -> Option<Self> {
        let mut found = Self { range: 0..0, are_private: true };
        for line in BufReader::new(limits::retrying(|| File::open("/proc/self/maps")).ok()?).split(b'\n') {
            let line = String::from_utf8_lossy(&line.ok()?).into_owned();
            let mut fields = line.split([' ', '-']);
            let mut address = || u64::from_str_radix(fields.next()?, 16).ok();
            let (start, end) = (address()?, address()?);
            if end <= pages.start {
                continue;
            }
            let mut fields = line.split(' ');
            found.are_private &= fields.nth(1)?.ends_with('p') && fields.nth(2)? == "0";
            found.range = if found.range.is_empty() { start..end } else { found.range.start..end };
            if end >= pages.end {
                return Some(found);
            }
        }
        None
    }
}

pub(crate) fn page_size() -> u64 {
    // SAFETY: the call takes no pointer.
    unsafe { libc::sysconf(libc::_SC_PAGESIZE) as u64 }
}

fn kernel_version() -> [u32; 2] {
    let release = std::fs::read_to_string("/proc/sys/kernel/osrelease").unwrap_or_default();
    let mut numbers = release.split(['.', '-']).map(|number| number.parse().unwrap_or(0));
    [(); 2].map(|()| numbers.next().unwrap_or(0))
}
