//! Copying straight between two processes, in units that both sides claim.

use std::ops::Range;

use nemra_base::{Rank, RawBuf, notice};
use nemra_netmod::Direction;
use nix::errno::Errno;
use nix::libc;

use super::Common;
use crate::claims::MAX_UNITS;
use crate::transport::link::Link;
use crate::transport::node::Node;
use crate::transport::user_memory::is_in_arena;

/// Below this, a system call costs more than sharing the copy saves.
pub(super) const LEAST_CLAIM: usize = 64 << 10;
/// Above this, one poll would keep other traffic waiting too long.
pub(super) const MOST_CLAIM: usize = 1 << 20;

impl Link {
    /// Copies `range` of a buffer that lies at `local` here and at `remote` in the peer. Returns whether it could.
    ///
    /// # Safety
    /// That range of `local` must allow what `direction` does to it. For a write, this rank must hold the claim on the range.
    pub(super) unsafe fn copy(
        &self,
        node: &Node,
        common: &mut Common,
        direction: Direction,
        local: RawBuf,
        remote: u64,
        range: Range<usize>,
    ) -> bool {
        let Some(here) = local.part(range.start, range.len()) else { return false };
        let there = (remote.wrapping_add(range.start as u64), here.len());
        // SAFETY: the caller makes the same promise.
        unsafe { common.copy_across(node, self.member, direction, here, &[there]) }
    }
}

impl Common {
    /// Whether this rank may write to a peer's memory at `address`, or read it without the peer's knowledge.
    pub(crate) fn may_access(&self, address: u64) -> bool {
        // Valgrind would neither see a peer's writes, nor let padding pass in a system call.
        is_in_arena(address) || (self.single_copy && !self.pool.is_under_valgrind)
    }

    /// # Safety
    /// As for [`Local::copy_across`](nemra_netmod::Local::copy_across).
    pub(crate) unsafe fn copy_across(
        &mut self,
        node: &Node,
        member: usize,
        direction: Direction,
        here: RawBuf,
        blocks: &[(u64, usize)],
    ) -> bool {
        if blocks.first().is_some_and(|&(address, _)| is_in_arena(address)) {
            // SAFETY: the caller vouches for the memory.
            let is_copied = unsafe { self.arena_view.copy(direction, here, blocks) };
            self.bytes_copied_once += if is_copied { here.len() as u64 } else { 0 };
            return is_copied;
        }
        // Asked anew for each copy, since pids are reused.
        let Some(pid) = node.lives.pid(member) else { return false };
        let iovec =
            |&(address, iov_len)| libc::iovec { iov_base: std::ptr::without_provenance_mut(address as _), iov_len };
        self.iovecs.clear();
        self.iovecs.extend(blocks.iter().map(iovec));
        let local = libc::iovec { iov_base: here.as_ptr().cast(), iov_len: here.len() };
        let call = if direction == Direction::ToPeer { libc::process_vm_writev } else { libc::process_vm_readv };
        // SAFETY: the caller vouches for the memory, and the kernel checks that the peer's is mapped.
        match Errno::result(unsafe { call(pid.as_raw(), &local, 1, self.iovecs.as_ptr(), blocks.len() as _, 0) }) {
            Ok(copied) => {
                self.bytes_copied_once += copied as u64;
                return copied as usize == here.len();
            }
            Err(cause @ (Errno::EPERM | Errno::EACCES | Errno::ENOSYS)) => {
                self.single_copy = false;
                let advice = "large messages are copied twice; allow ptrace, or set NEMRA_SHM_SINGLE_COPY=false";
                let [rank, peer] = [node.me, member].map(|member| Rank(node.members[member].rank));
                notice(rank, format_args!("cannot reach the memory of {peer} ({cause}), so {advice}"));
            }
            Err(_) => {}
        }
        false
    }
}

/// How both sides cut a copy into units.
#[derive(Clone, Copy)]
pub(super) struct Division {
    len: usize,
    unit: usize,
    pub(super) units: u32,
}

impl Division {
    pub(super) fn of(len: usize) -> Self {
        let unit = len.div_ceil(MAX_UNITS as usize).next_power_of_two().max(4096);
        Self { len, unit, units: len.div_ceil(unit) as u32 }
    }

    /// Claims shrink towards the end, so that neither side waits long for the other's last.
    pub(super) fn share(self, left: u32) -> u32 {
        let bytes = (left as usize * self.unit / 3).clamp(LEAST_CLAIM, MOST_CLAIM);
        let units = bytes.div_ceil(self.unit) as u32;
        if left < units + units / 2 { left } else { units }
    }

    pub(super) fn bytes(self, units: Range<u32>) -> Range<usize> {
        (units.start as usize * self.unit).min(self.len)..(units.end as usize * self.unit).min(self.len)
    }
}
