//! Whether the node's other ranks live, and their pids, with no descriptor for each.
//!
//! Each rank locks one byte of the directory's file. The kernel drops the lock when the process ends, and names its
//! holder by the pid that is valid in the asker's namespace. But a query walks through all ranks' locks.
//!
//! So each rank also holds a robust mutex, its *beacon*, which the kernel marks when the thread that took it ends. While
//! it is unmarked, one load shows that the process lives, and so that its pid has not been reused. Otherwise the lock
//! decides, since a process can outlive that thread.

use std::cell::{Cell, UnsafeCell};
use std::io;
use std::mem::MaybeUninit;
use std::rc::Rc;

use memmap2::MmapRaw;
use nix::fcntl::{FcntlArg, fcntl};
use nix::libc;
use nix::unistd::{Pid, gettid};

use super::directory::{Directory, beacon_at};
use super::file::{MemoryFile, array};
use super::layout::Layout;
use crate::sync::AtomicU32;
use crate::sync::Ordering::{Relaxed, SeqCst};

/// The states of a beacon: only the lock tells, the mutex tells too, or some rank has found the lock gone.
const UNLIT: u32 = 0;
const LIT: u32 = 1;
const DEAD: u32 = 2;

#[repr(C, align(64))]
pub(super) struct Beacon {
    mutex: UnsafeCell<libc::pthread_mutex_t>,
    state: AtomicU32,
}

// SAFETY: only its owner calls the C library on the mutex. Others read its first word, atomically.
unsafe impl Sync for Beacon {}

impl Beacon {
    /// The id of the thread that holds the mutex, which the kernel clears when that thread ends.
    fn holder(&self) -> u32 {
        // SAFETY: the word is aligned, and is changed only atomically once the beacon is lit.
        unsafe { AtomicU32::from_ptr(self.mutex.get().cast()) }.load(SeqCst) & libc::FUTEX_TID_MASK
    }

    fn is_held_by_this_thread(&self) -> bool {
        self.holder() == gettid().as_raw() as u32
    }

    fn shows_life(&self) -> bool {
        self.state.load(SeqCst) == LIT && self.holder() != 0
    }

    /// Lights it, unless the kernel keeps no list of robust mutexes, or the C library lays them out in another way.
    ///
    /// # Safety
    /// It must be this rank's own and unused, and stay mapped at this address for as long as it has a holder.
    unsafe fn light(&self) {
        let (mut attributes, mut list, mut len) = (MaybeUninit::uninit(), 0usize, 0usize);
        let (attributes, mutex) = (attributes.as_mut_ptr(), self.mutex.get());
        // SAFETY: the first call initialises the attributes, the last writes two words, and the caller vouches for the
        // mutex.
        unsafe {
            let is_locked = libc::pthread_mutexattr_init(attributes) == 0
                && libc::pthread_mutexattr_setpshared(attributes, libc::PTHREAD_PROCESS_SHARED) == 0
                && libc::pthread_mutexattr_setrobust(attributes, libc::PTHREAD_MUTEX_ROBUST) == 0
                && libc::pthread_mutex_init(mutex, attributes) == 0
                && libc::pthread_mutex_trylock(mutex) == 0;
            let has_list = libc::syscall(libc::SYS_get_robust_list, 0, &raw mut list, &raw mut len) == 0 && list != 0;
            if is_locked && has_list && self.is_held_by_this_thread() {
                self.state.store(LIT, SeqCst);
            } else if is_locked {
                libc::pthread_mutex_unlock(mutex);
            }
        }
    }
}

fn byte_lock(member: usize) -> libc::flock {
    libc::flock { l_type: libc::F_WRLCK as _, l_whence: libc::SEEK_SET as _, l_start: member as _, l_len: 1, l_pid: 0 }
}

pub(super) struct Lives {
    /// The only descriptor of it in this process: closing any would drop the lock.
    file: Rc<MemoryFile>,
    /// By member: its beacon, and the pid that its lock last gave.
    members: Vec<(&'static Beacon, Cell<Option<Pid>>)>,
    /// This rank's beacon has a mapping of its own, which may have to outlast the node.
    own: (&'static Beacon, Option<MmapRaw>),
}

impl Lives {
    /// Shows the others that member `me` lives, until the result is dropped.
    pub(super) fn join(file: Rc<MemoryFile>, directory: &Directory, layout: Layout, me: usize) -> io::Result<Self> {
        fcntl(&file, FcntlArg::F_SETLK(&byte_lock(me)))?;
        let within_page = beacon_at(me) % layout.page;
        let map = file.map(beacon_at(me) - within_page, layout.page)?;
        // SAFETY: this rank's beacon lies there, unused. `drop` keeps the mapping unless the mutex is free.
        let beacon = unsafe {
            let beacon: &Beacon = &array(&map, within_page, 1)[0];
            beacon.light();
            beacon
        };
        let members = (0..layout.members).map(|member| (directory.beacon(member), Cell::new(None))).collect();
        Ok(Self { file, members, own: (beacon, Some(map)) })
    }

    pub(super) fn is_alive(&self, member: usize) -> bool {
        self.members[member].0.shows_life() || self.ask_kernel(member)
    }

    /// The pid that a member has right now. There is none if it is dead, or in a pid namespace that this one cannot see.
    pub(super) fn pid(&self, member: usize) -> Option<Pid> {
        let (beacon, pid) = &self.members[member];
        let is_current = (pid.get().is_some() && beacon.shows_life()) || self.ask_kernel(member);
        pid.get().filter(|_| is_current)
    }

    /// Whether a member still has its lock. All ranks learn of it if not.
    #[cold]
    pub(super) fn ask_kernel(&self, member: usize) -> bool {
        let ((beacon, pid), mut lock) = (&self.members[member], byte_lock(member));
        if beacon.state.load(SeqCst) == DEAD {
            return false;
        }
        // This form of the query also sees the asking process's own lock.
        fcntl(&self.file, FcntlArg::F_OFD_GETLK(&mut lock)).expect("a memfd answers a lock query");
        if lock.l_type == libc::F_UNLCK as _ {
            beacon.state.store(DEAD, SeqCst);
            return false;
        }
        pid.set((lock.l_pid > 0).then(|| Pid::from_raw(lock.l_pid)));
        true
    }
}

impl Drop for Lives {
    fn drop(&mut self) {
        let (beacon, map) = &mut self.own;
        _ = beacon.state.compare_exchange(LIT, UNLIT, SeqCst, Relaxed);
        if beacon.is_held_by_this_thread() {
            // SAFETY: this thread has locked it.
            unsafe { libc::pthread_mutex_unlock(beacon.mutex.get()) };
        } else if beacon.holder() != 0 {
            // Another thread's list of robust mutexes points into the mapping.
            std::mem::forget(map.take());
        }
    }
}
