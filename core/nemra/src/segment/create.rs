//! Making a segment. If one member fails, all do.

use std::any::Any;
use std::cell::Cell;
use std::rc::Rc;

use bytemuck::{Pod, Zeroable};
use nemra_base::RawBuf;
use nemra_channel::{Exposure, SegmentCard, Source};

use super::placement::Share;
use super::release::Withdrawn;
use super::{Open, Parts, Segment, needs_service};
use crate::call::Purpose;
use crate::{Error, ErrorKind, Group, Max, Result};

/// What a member's part is made of.
#[derive(Clone, Copy)]
pub(crate) enum Memory {
    /// So many new bytes.
    Allocated(usize),
    Borrowed(RawBuf),
    /// What is attached later.
    Dynamic,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Introduction {
    cards: [SegmentCard; 2],
    is_ready: u32,
    /// Its neighbours have yet to map its part.
    is_apart: u32,
}

impl<'job> Group<'job> {
    /// Creates a segment in which this member has `len` zeroed bytes. All members call it, each with its own length.
    pub fn segment(&self, len: usize) -> Result<Segment<'job>> {
        // SAFETY: it has none of the caller's memory.
        unsafe { Segment::create(self, Memory::Allocated(len)) }
    }
}

impl<'job> Segment<'job> {
    /// # Safety
    /// Borrowed memory must stay valid, and be open to peers' writes, until `free` has returned or the job is gone.
    pub(crate) unsafe fn create(group: &Group<'job>, memory: Memory) -> Result<Self> {
        let (job, group) = (group.job, group.found_with(Purpose::Segment, group.roster.ranks.clone())?);
        // The memory of dropped segments may serve this one.
        job.endpoint().run_releases();
        let wanted = if let Memory::Allocated(len) = memory { Some(len) } else { None };
        let (share, mut exposed) = Share::agree(&group, wanted).map_or_else(|it| (None, Err(it)), |it| (it, Ok(None)));
        let mut all = vec![Introduction::zeroed(); group.size()];
        if let Some(share) = &share {
            // SAFETY: the caller vouches for the memory.
            exposed = unsafe { expose(&group, share, memory) }.map(Some);
        }
        if let (Ok(Some(own)), Some(share)) = (&exposed, &share) {
            let is_apart = (wanted.is_some() && share.is_apart() && share.neighbours.len() > 1).into();
            all[group.rank()] = Introduction { cards: own.each_ref().map(Exposure::card), is_ready: 1, is_apart };
        }
        let met = group.allgather(&mut all);
        let mut endpoint = job.endpoint();
        // After a failure, a neighbour may still be about to map the piece.
        endpoint.stranded.extend(share.map(|share| Rc::new(share) as Rc<dyn Any>).filter(|_| met.is_err()));
        drop(endpoint);

        let unready = all.iter().position(|member| member.is_ready == 0);
        let met = met.and(unready.map_or(Ok(()), |rank| Err(has_no_memory(rank))));
        let Some(own) = exposed? else { return Err(met.expect_err("this member is not ready")) };
        match met.and_then(|()| join(&group, &own, &all)) {
            Ok([data, control]) => {
                if needs_service(&data) {
                    job.endpoint().alarm.add_service();
                }
                let callers_memory = own[0].is_borrowed().then(|| job.callers_memory.clone());
                let parts =
                    Rc::new(Parts { data, control, own, locks: vec![Cell::new(0); group.size()], callers_memory });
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
}

/// Opens this member's part and its control words.
///
/// # Safety
/// As for `Segment::create`.
unsafe fn expose(group: &Group<'_>, share: &Share, memory: Memory) -> Result<[Exposure; 2]> {
    let mut endpoint = group.job.endpoint();
    let (is_attended, channel) = (endpoint.is_attended, &mut endpoint.channel);
    let source = match memory {
        Memory::Allocated(len) => share.part(channel.transports().local(), len)?,
        Memory::Borrowed(memory) => Source::Borrowed(memory),
        Memory::Dynamic => Source::Dynamic,
    };
    let neighbours = share.neighbours.iter().map(|&rank| group.roster.ranks[rank]).collect();
    // SAFETY: the piece is new, and begins with room for the guards. The caller vouches for its own memory.
    unsafe {
        let guards = channel.guards(share.piece.clone(), neighbours);
        Ok([channel.expose(source, guards.clone(), is_attended), channel.expose(share.control(), guards, false)])
    }
}

fn join(group: &Group<'_>, own: &[Exposure; 2], all: &[Introduction]) -> Result<[nemra_channel::Segment; 2]> {
    let [data, control] = [0, 1].map(|part| {
        let cards: Vec<_> = all.iter().map(|member| member.cards[part]).collect();
        group.job.endpoint().channel.join_segment(&own[part], &group.roster.ranks, &cards).map_err(Error)
    });
    let mut culprit = if data.is_ok() && control.is_ok() { 0 } else { group.rank() + 1 };
    // Only mapping can fail.
    let agreed =
        if all.iter().any(|member| member.is_apart != 0) { group.allreduce(&mut culprit, Max) } else { Ok(()) };
    // Like `Parts`, the two may be dropped only while the endpoint is held, so they are declared again after the hold.
    let _hold = group.job.endpoint();
    let (data, control) = (data, control);
    agreed?;
    let joined = [data?, control?];
    if culprit != 0 { Err(has_no_memory(culprit - 1)) } else { Ok(joined) }
}

fn has_no_memory(rank: usize) -> Error {
    Error::new(ErrorKind::Exhausted, format!("rank {rank} of the group has no memory for the segment"))
}
