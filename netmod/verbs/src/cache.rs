//! Registrations of plain memory that are kept for the next transfer, until the memory changes or room is needed.
//!
//! An entry covers exactly one buffer. Joining neighbours would pin pages that another thread may be giving back.

use std::collections::BTreeMap;
use std::io;
use std::ops::Range;
use std::time::{Duration, Instant};

use crate::watcher::{Mappings, Watcher, page_size};

const MOST_ENTRIES: usize = 1024;
const MOST_MAPPINGS: usize = 64;
/// Nothing reports the end of a mapping that is not watched, so what is known of one lapses.
const UNWATCHED_FOR: Duration = Duration::from_secs(1);

struct Entry<T> {
    end: u64,
    value: T,
    used: u64,
    /// Otherwise its owner says when it ends.
    is_watched: bool,
}

pub(crate) struct Cache<T> {
    /// By start. None contains another, so their ends are in order too.
    entries: BTreeMap<u64, Entry<T>>,
    uses: u64,
    watcher: io::Result<&'static Watcher>,
    seen: u64,
    /// Mappings that were looked up, and when. They only save reading the kernel's list again.
    mappings: Vec<(Mappings, Instant)>,
}

fn overlap(one: &Range<u64>, other: &Range<u64>) -> bool {
    one.start < other.end && other.start < one.end
}

fn covers(outer: &Range<u64>, inner: &Range<u64>) -> bool {
    outer.start <= inner.start && inner.end <= outer.end
}

pub(crate) fn pages_of(memory: &Range<u64>) -> Range<u64> {
    let page = page_size();
    memory.start / page * page..memory.end.next_multiple_of(page)
}

impl<T> Cache<T> {
    pub(crate) fn new() -> Self {
        let (entries, mappings) = Default::default();
        Self { entries, uses: 0, watcher: Watcher::of_process(), seen: 0, mappings }
    }

    /// Why it cannot watch memory, if so.
    pub(crate) fn watcher_error(&self) -> Option<&io::Error> {
        self.watcher.as_ref().err()
    }

    fn start_around(&self, memory: &Range<u64>) -> Option<u64> {
        let (&start, entry) = self.entries.range(..=memory.start).next_back()?;
        (entry.end >= memory.end).then_some(start)
    }

    /// An entry that covers `memory`, and whose pages are still behind it.
    pub(crate) fn find(&mut self, memory: &Range<u64>) -> Option<&T> {
        let start = self.start_around(memory)?;
        if self.entries[&start].is_watched {
            if !self.watcher.as_ref().is_ok_and(|watcher| watcher.is_settled()) {
                self.entries.remove(&start);
            }
            self.catch_up();
        }
        let entry = self.entries.get_mut(&start)?;
        self.uses += 1;
        entry.used = self.uses;
        Some(&entry.value)
    }

    /// Drops the entries whose memory has changed.
    pub(crate) fn catch_up(&mut self) {
        let (Ok(watcher), mut seen) = (self.watcher.as_ref().copied(), self.seen) else { return };
        watcher.changes(&mut seen, |changed| {
            self.forget(&changed);
            self.mappings.retain(|(known, _)| !overlap(&known.range, &changed));
        });
        self.seen = seen;
    }

    /// Drops the entries that overlap `memory`.
    pub(crate) fn forget(&mut self, memory: &Range<u64>) {
        while let Some((&start, entry)) = self.entries.range(..memory.end).next_back()
            && entry.end > memory.start
        {
            self.entries.remove(&start);
        }
    }

    /// Returns whether changes to `memory` will be reported from now on. It must come before the memory is pinned.
    pub(crate) fn watch(&mut self, memory: &Range<u64>) -> bool {
        self.catch_up();
        let (Ok(watcher), pages, now) = (self.watcher.as_ref().copied(), pages_of(memory), Instant::now()) else {
            return false;
        };
        self.mappings.retain(|(known, since)| known.are_private || now < *since + UNWATCHED_FOR);
        let are_private = match self.mappings.iter().find(|(known, _)| covers(&known.range, &pages)) {
            Some((known, _)) => known.are_private,
            None => {
                let Some(mut found) = Mappings::around(&pages) else { return false };
                found.are_private = found.are_private && watcher.watch(&found.range);
                if self.mappings.len() == MOST_MAPPINGS {
                    self.mappings.remove(0);
                }
                let are_private = found.are_private;
                self.mappings.push((found, now));
                are_private
            }
        };
        // Another thread may have changed the mappings while they were read, so only this call is relied on.
        are_private && watcher.watch(&pages)
    }

    /// Adds an entry for memory that `find` has just missed.
    pub(crate) fn insert(&mut self, memory: Range<u64>, value: T, is_watched: bool) {
        while let Some((&start, entry)) = self.entries.range(memory.start..).next()
            && entry.end <= memory.end
        {
            self.entries.remove(&start);
        }
        if self.entries.len() == MOST_ENTRIES {
            self.evict(|_| true);
        }
        if self.start_around(&memory).is_none() {
            self.uses += 1;
            self.entries.insert(memory.start, Entry { end: memory.end, value, used: self.uses, is_watched });
        }
    }

    pub(crate) fn values(&self) -> impl Iterator<Item = &T> {
        self.entries.values().map(|entry| &entry.value)
    }

    /// Drops the least recently used entry that `may_go`. Returns whether there was one.
    pub(crate) fn evict(&mut self, may_go: impl Fn(&T) -> bool) -> bool {
        let oldest = self.entries.iter().filter(|(_, entry)| may_go(&entry.value)).min_by_key(|(_, entry)| entry.used);
        oldest.map(|(&start, _)| start).is_some_and(|start| self.entries.remove(&start).is_some())
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::AtomicBool;
    use std::sync::atomic::Ordering::SeqCst;

    use memmap2::MmapMut;
    use nix::libc;

    use super::*;

    const LEN: usize = 1 << 20;

    fn range(bytes: &[u8]) -> Range<u64> {
        bytes.as_ptr().addr() as u64..bytes.as_ptr_range().end.addr() as u64
    }

    fn add(cache: &mut Cache<u32>, memory: Range<u64>, value: u32) {
        assert!(cache.watch(&memory), "cannot watch memory: {:?}", cache.watcher_error());
        cache.insert(memory, value, true);
    }

    #[test]
    fn an_entry_serves_what_it_covers_and_the_oldest_goes_first() {
        let mut cache = Cache::new();
        for (value, memory) in [100..200, 150..300, 400..500, 420..450, 390..600].into_iter().enumerate() {
            cache.insert(memory, value, false);
        }
        let found = [160..300, 100..200, 120..250, 400..410].map(|memory| cache.find(&memory).copied());
        assert_eq!(found, [Some(1), Some(0), None, Some(4)]);
        assert!(cache.evict(|_| true) && cache.find(&(250..300)).is_none());
        cache.forget(&(199..390));
        assert_eq!(Vec::from_iter(cache.entries.into_keys()), [390]);
    }

    #[test]
    #[ignore = "needs userfaultfd"]
    fn shared_memory_is_not_watched() {
        let file = nix::sys::memfd::memfd_create("shared", nix::sys::memfd::MFdFlags::empty()).unwrap();
        nix::unistd::ftruncate(&file, LEN as i64).unwrap();
        // SAFETY: nobody else has the file.
        let shared = unsafe { MmapMut::map_mut(&file) }.unwrap();
        let mut cache = Cache::<u32>::new();
        assert!(cache.watch(&range(&MmapMut::map_anon(LEN).unwrap())) && !cache.watch(&range(&shared)));
    }

    #[test]
    #[ignore = "needs userfaultfd"]
    fn a_mapping_with_a_watched_part_can_still_be_moved() {
        let (mut memory, mut cache) = (MmapMut::map_anon(LEN).unwrap(), Cache::new());
        let part = range(&memory[LEN / 4..LEN / 2]);
        add(&mut cache, part.clone(), 0);
        // SAFETY: the memory is anonymous, and nothing refers to it.
        unsafe { memory.remap(64 * LEN, memmap2::RemapOptions::new().may_move(true)) }.unwrap();
        assert!(covers(&range(&memory), &part) || cache.find(&part).is_none());
    }

    #[test]
    #[ignore = "needs userfaultfd"]
    fn more_changes_than_the_log_holds_hide_none() {
        let ([kept, noise], mut cache) = ([(); 2].map(|()| MmapMut::map_anon(LEN).unwrap()), Cache::new());
        add(&mut cache, range(&kept), 0);
        add(&mut cache, range(&noise), 1);
        for memory in [&kept].into_iter().chain([&noise; 2000]) {
            // SAFETY: the memory holds only zeroes, which is what it gets.
            unsafe { memory.unchecked_advise(memmap2::UncheckedAdvice::DontNeed) }.unwrap();
        }
        assert_eq!(cache.find(&range(&kept)), None);
    }

    /// This thread sees the new pages by their contents, while the other still waits for its report to be read.
    #[test]
    #[ignore = "needs userfaultfd"]
    fn memory_that_another_thread_is_still_replacing_is_not_found() {
        let (mut memory, mut cache) = (MmapMut::map_anon(LEN).unwrap(), Cache::new());
        let (all, start) = (range(&memory), memory.as_mut_ptr().expose_provenance());
        let first_byte = std::ptr::with_exposed_provenance_mut::<u8>(start);
        for round in 0..300 {
            add(&mut cache, all.clone(), round);
            let go = AtomicBool::new(false);
            // SAFETY: the mapping is this test's own, and is there at every moment.
            std::thread::scope(|scope| unsafe {
                first_byte.write_volatile(1);
                scope.spawn(|| {
                    while !go.load(SeqCst) {
                        std::thread::yield_now();
                    }
                    let flags = libc::MAP_FIXED | libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
                    libc::mmap(start as *mut _, LEN, libc::PROT_READ | libc::PROT_WRITE, flags, -1, 0);
                });
                go.store(true, SeqCst);
                while first_byte.read_volatile() == 1 {
                    std::thread::yield_now();
                }
                assert_eq!(cache.find(&all), None);
            });
        }
    }
}
