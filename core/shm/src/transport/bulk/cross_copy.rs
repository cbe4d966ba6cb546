//! Copying between two processes through the kernel, in units that both sides claim.

use std::ops::Range;

use nemra_base::{Rank, RawBuf, notice};
use nix::errno::Errno;
use nix::libc;

use super::Common;
use crate::claims::MAX_UNITS;
use crate::transport::link::Link;
use crate::transport::node::Node;

/// Below this, a system call costs more than sharing the copy saves.
pub(super) const LEAST_CLAIM: usize = 64 << 10;
/// Above this, one poll would keep other traffic waiting too long.
pub(super) const MOST_CLAIM: usize = 1 << 20;

impl Link {
    /// Copies `range` of a buffer that lies at `local` here and at `remote` in the peer. Returns whether it could.
    ///
    /// # Safety
    /// That range of `local` must allow what `call` does to it. For a write, this rank must hold the claim on the range.
    pub(super) unsafe fn copy(
        &self,
        node: &Node,
        common: &mut Common,
        call: CrossCopy,
        local: RawBuf,
        remote: u64,
        range: Range<usize>,
    ) -> bool {
        // Asked anew for each copy, since pids are reused.
        let Some(pid) = node.lives.pid(self.member) else { return false };
        let Some(local) = local.part(range.start, range.len()) else { return false };
        let remote = std::ptr::without_provenance_mut((remote as usize).wrapping_add(range.start));
        let [here, there] =
            [local.as_ptr(), remote].map(|base| libc::iovec { iov_base: base.cast(), iov_len: local.len() });
        // SAFETY: the caller vouches for `here`, and the kernel checks that `there` is mapped.
        match Errno::result(unsafe { call(pid.as_raw(), &here, 1, &there, 1, 0) }) {
            Ok(copied) => {
                common.bytes_copied_once += copied as u64;
                return copied as usize == local.len();
            }
            Err(cause @ (Errno::EPERM | Errno::EACCES | Errno::ENOSYS)) => {
                common.single_copy = false;
                let advice = "large messages are copied twice; allow ptrace, or set NEMRA_SHM_SINGLE_COPY=false";
                let rank = Rank(node.members[node.me].rank);
                notice(rank, format_args!("cannot reach the memory of {} ({cause}), so {advice}", self.peer));
            }
            Err(_) => {}
        }
        false
    }
}

pub(super) type CrossCopy = unsafe extern "C" fn(
    libc::pid_t,
    *const libc::iovec,
    libc::c_ulong,
    *const libc::iovec,
    libc::c_ulong,
    libc::c_ulong,
) -> isize;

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
