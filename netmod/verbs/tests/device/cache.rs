//! Plain memory is registered once, and never used after its pages have changed.

use std::fs::File;
use std::ptr::null_mut;

use memmap2::MmapMut;
use nemra_base::RawBuf;
use nix::libc;
use nix::sys::memfd::{MFdFlags, memfd_create};
use nix::sys::wait::{WaitStatus, waitpid};
use nix::unistd::{ForkResult, fork};

use crate::job::{Job, child, pattern};

const MIB: usize = 1 << 20;
const LEN: usize = 160 << 10;

#[test]
#[ignore = "needs an RDMA device"]
fn a_thousand_sends_of_a_plain_buffer_register_it_once_on_each_side_and_copy_nothing() {
    let (mut from, mut into) = (pattern(1, MIB), vec![0; MIB]);
    let mut job = Job::star(2, &[]);
    for round in 0..1000 {
        from[round * 1001] ^= 0xff;
        job.transfer(&from, &mut into);
    }
    for member in &job.0 {
        assert_eq!(["registrations", "bytes_copied", "cache_hits"].map(|name| member.count(name)), [1, 0, 999]);
    }
}

#[test]
#[ignore = "needs an RDMA device"]
fn without_the_cache_a_large_buffer_is_pinned_each_time_and_a_small_one_is_copied() {
    let (from, mut into) = (pattern(2, LEN), vec![0; LEN]);
    let mut job = Job::star(2, &[("verbs_cache", "false")]);
    let names = ["bytes_copied", "registrations"];
    assert_eq!(job.cost(names, |job| (0..3).for_each(|_| job.transfer(&from, &mut into))), [0, 6]);
    assert_eq!(job.cost(names, |job| job.transfer(&from[1..30_001], &mut into[..30_000])), [60_000, 0]);
}

fn shared_file() -> (File, MmapMut) {
    let file = File::from(memfd_create("shared", MFdFlags::empty()).unwrap());
    file.set_len(LEN as u64).unwrap();
    // SAFETY: only the test has the file, and it changes it only between transfers.
    let memory = unsafe { MmapMut::map_mut(&file) }.unwrap();
    (file, memory)
}

#[test]
#[ignore = "needs an RDMA device"]
fn a_hole_punched_through_a_file_leaves_nothing_stale() {
    use nix::fcntl::{FallocateFlags as Flags, fallocate};
    let ((file, mut from), mut into) = (shared_file(), vec![0; LEN]);
    let mut job = Job::star(2, &[]);
    for seed in 0..3 {
        fallocate(&file, Flags::FALLOC_FL_PUNCH_HOLE | Flags::FALLOC_FL_KEEP_SIZE, 0, LEN as i64).unwrap();
        from.copy_from_slice(&pattern(seed, LEN));
        job.transfer(&from, &mut into);
    }
}

#[test]
#[ignore = "needs an RDMA device"]
fn a_windows_shared_memory_is_registered_once_for_sends_until_the_window_ends() {
    let ((_file, mut from), mut into) = (shared_file(), vec![0; LEN]);
    let mut job = Job::star(2, &[]);
    let (window, _) = job.register(0, RawBuf::of_mut(&mut from), true);
    (0..3).for_each(|_| job.transfer(&from, &mut into));
    assert_eq!((job.0[0].count("registrations"), job.0[0].count("pinned_memory")), (2, LEN as u64));
    job.0[0].rma().deregister(window);
    assert_eq!(job.0[0].count("pinned_memory"), 0);
}

#[test]
#[ignore = "needs an RDMA device"]
fn unmapped_memory_is_unpinned() {
    let (from, mut into) = (MmapMut::map_anon(LEN).unwrap(), vec![0; LEN]);
    let mut job = Job::star(2, &[]);
    job.transfer(&from, &mut into);
    assert_eq!(job.0[0].count("pinned_memory"), LEN as u64);
    drop(from);
    job.wait("the pages to be released", |job| job.0[0].count("pinned_memory") == 0);
}

#[derive(Clone, Copy, Debug)]
enum Change {
    Nothing,
    Unmap,
    MapOver,
    Remap,
    DontNeed,
    Free,
    Fork,
}

/// A buffer whose pages can be replaced, mostly at the same address.
struct Victim {
    address: usize,
    is_from_malloc: bool,
}

/// # Safety
/// A range at `at` is the caller's to replace.
unsafe fn map(at: usize, len: usize, flags: i32) -> usize {
    let flags = flags | libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
    // SAFETY: promised by the caller.
    let address = unsafe { libc::mmap(at as *mut _, len, libc::PROT_READ | libc::PROT_WRITE, flags, -1, 0) };
    assert_ne!(address, libc::MAP_FAILED);
    address as usize
}

impl Victim {
    fn new(is_from_malloc: bool) -> Self {
        // SAFETY: both give new memory. With this threshold, `free` gives it back to the kernel.
        let address = unsafe {
            libc::mallopt(libc::M_MMAP_THRESHOLD, 128 << 10);
            if is_from_malloc { libc::calloc(1, LEN) as usize } else { map(0, LEN, 0) }
        };
        Self { address, is_from_malloc }
    }

    fn bytes(&mut self) -> &mut [u8] {
        // SAFETY: the memory is this one's, and initialised.
        unsafe { std::slice::from_raw_parts_mut(self.address as *mut u8, LEN) }
    }

    /// Of `MapOver`, `Remap` and `DontNeed`, `page` says where the changed part begins.
    fn change(&mut self, change: Change, page: usize) {
        let (start, skip) = (self.address as *mut libc::c_void, page * 4096);
        // SAFETY: each acts on this one's own memory, to which nothing refers, and leaves it mapped and initialised.
        unsafe {
            match change {
                Change::Nothing => {}
                // The child only exits.
                Change::Fork => match fork().unwrap() {
                    ForkResult::Parent { child } => assert_eq!(waitpid(child, None), Ok(WaitStatus::Exited(child, 0))),
                    ForkResult::Child => libc::_exit(0),
                },
                _ if self.is_from_malloc => {
                    libc::free(start);
                    self.address = libc::calloc(1, LEN) as usize;
                }
                Change::Unmap | Change::Free => {
                    assert_eq!(libc::munmap(start, LEN), 0);
                    self.address = map(self.address, LEN, 0);
                }
                Change::MapOver => _ = map(self.address + skip, LEN - skip, libc::MAP_FIXED),
                Change::Remap => {
                    // One page, since the kernel moves no more than one mapping, and `MapOver` makes several.
                    let (away, flags) =
                        (map(0, 4096, 0) as *mut libc::c_void, libc::MREMAP_MAYMOVE | libc::MREMAP_FIXED);
                    assert_eq!(libc::mremap(start.add(skip), 4096, 4096, flags, away), away);
                    map(self.address + skip, 4096, libc::MAP_FIXED);
                    assert_eq!(libc::munmap(away, 4096), 0);
                }
                Change::DontNeed => assert_eq!(libc::madvise(start.add(skip), LEN - skip, libc::MADV_DONTNEED), 0),
            }
        }
        assert_ne!(self.address as *mut u8, null_mut());
    }
}

/// Each step is the buffer to change, how, from which page on, and whether on another thread.
fn new_bytes_arrive_after(steps: impl IntoIterator<Item = (usize, Change, usize, bool)>) {
    // In a process of its own, since it forks and tunes `malloc`.
    if let Some(mut child) = child() {
        return assert!(child.status().unwrap().success());
    }
    let mut victims = [false, false, true, true].map(Victim::new);
    let (mut job, mut in_place) = (Job::star(2, &[]), 0);
    let send = |job: &mut Job, victims: &mut [Victim; 4], pair: usize, seed: usize| {
        let [from, into] = &mut victims[pair * 2..][..2] else { unreachable!() };
        from.bytes().fill(seed as u8);
        job.transfer(from.bytes(), into.bytes());
    };
    for (round, (index, change, page, elsewhere)) in steps.into_iter().enumerate() {
        send(&mut job, &mut victims, index / 2, 2 * round + 1);
        let (before, victim) = (victims[index].address, &mut victims[index]);
        match elsewhere {
            true => std::thread::scope(|scope| _ = scope.spawn(|| victim.change(change, page))),
            false => victim.change(change, page),
        }
        in_place += usize::from(victims[index].address == before && !matches!(change, Change::Nothing | Change::Fork));
        let [registrations, copied] =
            job.cost(["registrations", "bytes_copied"], |job| send(job, &mut victims, index / 2, 2 * round + 2));
        let is_kept = matches!(change, Change::Nothing | Change::Fork);
        assert_eq!((registrations, copied), (u64::from(!is_kept), 0), "step {round}: {change:?} of buffer {index}");
    }
    assert!(in_place > 10, "the addresses were not used again, so nothing could be stale");
}

const CHANGES: [Change; 7] =
    [Change::Nothing, Change::Unmap, Change::MapOver, Change::Remap, Change::DontNeed, Change::Free, Change::Fork];

#[test]
#[ignore = "needs an RDMA device"]
fn new_bytes_arrive_after_each_change_on_either_side_from_either_thread() {
    let ways = |change| (0..8).map(move |way| (way / 2, change, 0, way % 2 == 1));
    new_bytes_arrive_after(CHANGES.into_iter().flat_map(ways));
}

#[test]
#[ignore = "needs an RDMA device"]
fn new_bytes_arrive_after_a_seeded_mix_of_changes() {
    let mut random = fastrand::Rng::with_seed(15);
    let step = |_| (random.usize(0..4), random.choice(CHANGES).unwrap(), random.usize(0..LEN / 4096), random.bool());
    new_bytes_arrive_after((0..200).map(step));
}
