//! Segments: memory that the other members of a group can read, write and update.

mod access;
mod atomic;
mod control;
mod lock;
mod release;
mod steps;

use std::cell::Cell;
use std::fmt;
use std::rc::Rc;

pub use atomic::{Accumulation, Replace};
use bytemuck::{Pod, Zeroable};
pub use lock::SegmentLock;
use nemra_base::OpId;
pub use nemra_channel::Atomics;
use nemra_channel::{Exposure, SegmentCard};
use release::Withdrawn;
pub(crate) use release::{Open, let_go_of_forgotten};

use crate::call::Purpose;
use crate::endpoint::{Channel, Endpoint};
use crate::job::Inner;
use crate::{Error, ErrorKind, Group, Max, Result};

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
    group: Group<'job>,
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
    own: [Exposure; 2],
    /// For each member, what this rank must add to its lock's releases for the locks that it holds.
    locks: Vec<Cell<u64>>,
    /// The job's `callers_memory`, if this rank's part is that.
    callers_memory: Option<Rc<()>>,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Introduction {
    cards: [SegmentCard; 2],
    ready: u64,
}

impl<'job> Group<'job> {
    /// Creates a segment in which this member has `len` zeroed bytes. All members call it, each with its own length.
    pub fn segment(&self, len: usize) -> Result<Segment<'job>> {
        Segment::create(self, |channel| channel.expose_new(len))
    }
}

impl<'job> Segment<'job> {
    pub(crate) fn create(
        group: &Group<'job>,
        expose: impl FnOnce(&mut Channel) -> nemra_base::Result<Exposure>,
    ) -> Result<Self> {
        let (job, group) = (group.job, group.found_with(Purpose::Segment, group.roster.ranks.clone())?);
        // The memory of dropped segments may serve this one.
        job.endpoint().run_releases();
        let mut own = Vec::new();
        let exposed = {
            let channel = &mut job.endpoint().channel;
            let data = expose(channel).map(|data| own.push(data));
            data.and_then(|()| channel.expose_new(control::BYTES)).map(|control| own.push(control)).map_err(Error)
        };
        match Self::join(&group, &own, exposed) {
            Ok([data, control]) => {
                if needs_service(&data) {
                    job.endpoint().alarm.add_service();
                }
                let callers_memory = own[0].is_borrowed().then(|| job.callers_memory.clone());
                let (own, locks) = (own.try_into().ok().expect("both are exposed"), vec![Cell::new(0); group.size()]);
                let parts = Rc::new(Parts { data, control, own, locks, callers_memory });
                let open = Open { roster: group.roster.clone(), parts: parts.clone() };
                Ok(Self { group, parts: Some(parts), place: job.open_segments.borrow_mut().insert(open) })
            }
            Err(error) => {
                let withdrawn = Withdrawn::new(&mut job.endpoint().channel, own, None);
                withdrawn.wait(job);
                Err(error)
            }
        }
    }

    /// Exchanges cards and maps the local members' parts. If one member fails, all do.
    fn join(group: &Group<'_>, own: &[Exposure], exposed: Result<()>) -> Result<[nemra_channel::Segment; 2]> {
        let mut all = vec![Introduction::zeroed(); group.size()];
        if let [data, control] = own {
            all[group.rank()] = Introduction { cards: [data.card(), control.card()], ready: 1 };
        }
        group.allgather(&mut all)?;
        exposed?;
        let failed =
            |rank| Error::new(ErrorKind::Exhausted, format!("rank {rank} of the group has no memory for the segment"));
        all.iter().position(|member| member.ready == 0).map_or(Ok(()), |rank| Err(failed(rank)))?;

        let [data, control] = [0, 1].map(|part| {
            let cards: Vec<_> = all.iter().map(|member| member.cards[part]).collect();
            group.job.endpoint().channel.join_segment(&own[part], &group.roster.ranks, &cards).map_err(Error)
        });
        let mut culprit = [if data.is_ok() && control.is_ok() { 0 } else { group.rank() + 1 }];
        let agreed = group.allreduce(&mut culprit, Max);
        // What is dropped on failure is as `Parts`.
        let _hold = group.job.endpoint();
        let (data, control) = (data, control);
        agreed?;
        let joined = [data?, control?];
        if culprit != [0] {
            return Err(failed(culprit[0] - 1));
        }
        Ok(joined)
    }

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
    #[inline]
    pub fn flush(&self, rank: usize) -> Result<()> {
        let peer = self.group.member(rank)?;
        let op = self.group.job.endpoint().channel.flush_remote(peer);
        self.finish(op)
    }

    /// [`flush`](Self::flush) for all members at once.
    pub fn flush_all(&self) -> Result<()> {
        let mut endpoint = self.group.job.endpoint();
        let ops = self.start_flushes(&mut endpoint);
        endpoint.spin_once();
        drop(endpoint);
        ops.into_iter().map(|op| self.job().finish(op)).fold(Ok(()), Result::and)
    }

    /// Returns once all members have called it, and all that they did before has taken effect.
    pub fn fence(&self) -> Result<()> {
        // The barrier is entered even after a failure, since the others would wait for it.
        self.flush_all().and(self.group.barrier())
    }

    fn start_flushes(&self, endpoint: &mut Endpoint) -> Vec<OpId> {
        let peers = endpoint.channel.unflushed_peers().filter(|&peer| self.group.roster.position(peer).is_some());
        peers.collect::<Vec<_>>().into_iter().map(|peer| endpoint.channel.flush_remote(peer)).collect()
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
