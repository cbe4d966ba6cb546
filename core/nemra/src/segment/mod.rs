//! Segments: memory that the other members of a group can read, write and update.

mod access;
mod atomic;
mod control;
mod create;
mod lock;
mod placement;
mod release;
mod steps;

use std::cell::Cell;
use std::fmt;
use std::rc::Rc;

pub use atomic::{Accumulation, Replace};
pub(crate) use create::Memory;
pub use lock::SegmentLock;
use nemra_base::OpId;
pub use nemra_channel::Atomics;
use nemra_channel::Exposure;
pub(crate) use release::{Open, let_go_of_forgotten};

use crate::endpoint::Endpoint;
use crate::job::Inner;
use crate::{Group, Result};

/// Memory of which each member of a group has a part, and which all can access without the owner's program.
///
/// A place is a member's rank and an offset in bytes. Since peers write it at any time, a segment gives only copies
/// and atomic updates, never a slice. Accesses that are not atomic and race give a mix of the values involved.
///
/// Members on the same node use plain loads and stores, and an RDMA adapter works by itself. Over any other netmod,
/// the owner serves an access when it next calls nemra, or through its [background progress](crate#progress-and-threads).
///
/// ```
/// # let job = nemra::init()?;
/// let world = job.world();
/// let board = world.segment(8 + 4 * world.size())?;
///
/// // Take a ticket at rank 0, and write into that slot.
/// let ticket = board.fetch_add(0, 0, 1)? as usize;
/// board.put(0, 8 + 4 * ticket, &[world.rank() as u32])?;
/// board.fence()?;
///
/// let mut order = vec![0u32; world.size()];
/// board.get(0, 8, &mut order)?;
/// assert_eq!(order[ticket], world.rank() as u32);
/// board.free()?;
/// # Ok::<(), nemra::Error>(())
/// ```
///
/// Dropping it flushes, and does not wait for the other members: this rank's part stays until all have let go. One
/// that is forgotten, or dropped by a panic or a handler, is let go of at shutdown.
pub struct Segment<'job> {
    /// The segment's own, so that its collectives cannot come between the program's.
    pub(crate) group: Group<'job>,
    /// Absent only while it is being freed or dropped.
    parts: Option<Rc<Parts>>,
    /// In the job's `open_segments`.
    place: usize,
}

/// Its mappings share counts with the channel, so it is dropped only by a holder of the endpoint.
pub(crate) struct Parts {
    pub(crate) data: nemra_channel::Segment,
    /// Each member's control words.
    control: nemra_channel::Segment,
    pub(crate) own: [Exposure; 2],
    /// For each member, what this rank must add to its lock's releases for the locks that it holds.
    locks: Vec<Cell<u64>>,
    /// The job's `callers_memory`, if this rank's part is that.
    callers_memory: Option<Rc<()>>,
}

impl<'job> Segment<'job> {
    /// The length of a member's part, in bytes.
    pub fn len(&self, rank: usize) -> Result<usize> {
        self.group.member(rank)?;
        Ok(self.parts().data.len_of(rank).unwrap_or_default())
    }

    /// Who does its atomic updates. This is fixed at creation, and the same at all members.
    pub fn atomics(&self) -> Atomics {
        self.parts().data.atomics()
    }

    /// Returns once this rank's earlier puts and updates of a member's part have taken effect there.
    #[inline(always)]
    pub fn flush(&self, rank: usize) -> Result<()> {
        let peer = self.group.member(rank)?;
        let mut endpoint = self.job().endpoint();
        let op = endpoint.channel.flush_remote(peer);
        if op == nemra_channel::DONE {
            endpoint.note_flush();
            return Ok(());
        }
        drop(endpoint);
        self.job().finish(op)
    }

    /// [`flush`](Self::flush) for all members at once.
    pub fn flush_all(&self) -> Result<()> {
        let flushed = self.flush_members();
        self.job().endpoint().spin_once();
        flushed
    }

    fn flush_members(&self) -> Result<()> {
        let ops = self.start_flushes(&mut self.job().endpoint());
        ops.into_iter().map(|op| self.job().finish(op)).fold(Ok(()), Result::and)
    }

    /// Returns once all members have called it, and all that they did before has taken effect.
    pub fn fence(&self) -> Result<()> {
        // The barrier is entered even after a failure, since the others would wait for it.
        self.flush_members().and(self.group.barrier())
    }

    fn start_flushes(&self, endpoint: &mut Endpoint) -> Vec<OpId> {
        let peers = endpoint.channel.unflushed_peers().into_iter();
        let members = peers.filter(|&peer| self.group.roster.position(peer).is_some());
        members.map(|peer| endpoint.channel.flush_remote(peer)).collect()
    }

    #[inline(always)]
    pub(crate) fn parts(&self) -> &Parts {
        self.parts.as_ref().expect("it has not been freed")
    }

    #[inline(always)]
    pub(crate) fn job(&self) -> &'job Inner {
        self.group.job
    }

    /// Waits for an access. It makes progress even if that is done, since a caller may spin on what it reads.
    #[inline(always)]
    fn finish(&self, op: OpId) -> Result<()> {
        if op == nemra_channel::DONE {
            self.job().endpoint().spin_once();
            return Ok(());
        }
        self.job().finish(op)
    }
}

/// Whether a member's access may need this rank's CPU.
fn needs_service(data: &nemra_channel::Segment) -> bool {
    data.atomics() != Atomics::Cpu
}

impl fmt::Debug for Segment<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Segment").field("group", &self.group).field("atomics", &self.atomics()).finish_non_exhaustive()
    }
}
