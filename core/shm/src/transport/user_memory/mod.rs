//! Memory that the program asks nemra for. It lies in the arena, so a local peer moves data to or from it with one
//! plain copy, and no system call.
//!
//! Peers name it by its offset in the arena, with [`IN_ARENA`] set, wherever they would name an address.

mod forks;

use std::rc::Rc;
use std::sync::LazyLock;

use memmap2::{Advice, MmapRaw};
use nemra_base::RawBuf;
use nemra_netmod::{Direction, SharedMemory};

use self::forks::Range;
use super::arena::Arena;
use super::node::Node;
use super::shared::Shared;

/// No address of a process has this bit.
const IN_ARENA: u64 = 1 << 63;
/// Shorter data goes through frames anyway.
const LEAST_BYTES: usize = 16 << 10;

/// Where the kernel promises only memory that it has, it charges shared pages on first use, and so cannot refuse in time.
static MAY_OVERCOMMIT: LazyLock<bool> =
    LazyLock::new(|| !std::fs::read_to_string("/proc/sys/vm/overcommit_memory").is_ok_and(|mode| mode.trim() == "2"));

pub(super) fn is_in_arena(address: u64) -> bool {
    address & IN_ARENA != 0
}

/// A piece of the arena that belongs to the program.
pub(super) struct UserMemory(Shared);

impl SharedMemory for UserMemory {
    fn place(&self) -> u64 {
        self.0.place()
    }

    fn memory(&self) -> RawBuf {
        self.0.memory()
    }
}

impl Drop for UserMemory {
    fn drop(&mut self) {
        forks::remove(self.memory());
    }
}

impl Node {
    /// Takes `len` zeroed bytes, unless no peer would gain, or they would use up what a limit allows.
    pub(super) fn allocate_for_program(&self, len: usize) -> Option<UserMemory> {
        let is_unlimited = self.members.iter().all(|it| it.most_file_bytes.min(it.most_address_bytes) == u64::MAX);
        let is_of_use = len >= LEAST_BYTES && self.members.len() > 1 && self.is_all_shm();
        if !(is_of_use && is_unlimited && forks::has_room_for(len) && *MAY_OVERCOMMIT) {
            return None;
        }
        let piece = self.allocate(len).ok()?;
        let range = Range { len, file: self.arena.first_file().descriptor(), offset: piece.place() };
        // SAFETY: the piece keeps its mapping, and the drop of `UserMemory` removes the range first.
        unsafe { forks::add(piece.memory(), range) }.then(|| UserMemory(piece))
    }

    /// What local peers are to call `memory`.
    pub(super) fn address_for_peers(&self, memory: RawBuf) -> u64 {
        forks::offset_of(memory, self.arena.first_file().descriptor()).map_or(memory.address(), |at| IN_ARENA | at)
    }
}

/// This rank's view of its peers' memory. It is one mapping of the whole arena, and so is never out of date: the kernel
/// takes the pages that their owner frees out of it.
pub(super) struct ArenaView {
    arena: Rc<Arena>,
    map: Option<MmapRaw>,
    /// How much of the mapping the file is known to fill.
    len: usize,
}

impl ArenaView {
    pub(super) fn new(arena: Rc<Arena>) -> Self {
        Self { arena, map: None, len: 0 }
    }

    /// Copies between `here` and `blocks`, which are addresses in the arena and lengths. Returns whether it could.
    ///
    /// # Safety
    /// Both must allow what `direction` does to them.
    pub(super) unsafe fn copy(&mut self, direction: Direction, mut here: RawBuf, blocks: &[(u64, usize)]) -> bool {
        for &(address, len) in blocks {
            let Some(there) = self.get((address & !IN_ARENA) as usize, len) else { return false };
            let (from, into) = if direction == Direction::ToPeer { (here, there) } else { (there, here) };
            // SAFETY: the caller vouches for both, and the two are different ranks' memory.
            unsafe { into.fill(from.first(len).as_slice()) };
            here = here.skip(len);
        }
        here.is_empty()
    }

    /// The bytes at `offset`, until the next call.
    fn get(&mut self, offset: usize, len: usize) -> Option<RawBuf> {
        if offset.checked_add(len)? > self.len {
            self.extend().ok()?;
        }
        RawBuf::new(self.map.as_ref()?.as_mut_ptr(), self.len).part(offset, len)
    }

    #[cold]
    fn extend(&mut self) -> std::io::Result<()> {
        let file = self.arena.first_file();
        let len = file.len()?;
        if self.map.as_ref().is_none_or(|map| map.len() < len) {
            // With room to grow, since a new mapping has to fault its pages in again.
            let map = file.map(0, 2 * len)?;
            // A core dump would hold the whole node's memory.
            map.advise(Advice::DontDump)?;
            self.map = Some(map);
        }
        self.len = len;
        Ok(())
    }
}
