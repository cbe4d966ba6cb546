//! Making a window's segment, and where each member's memory lies in it.

use nemra::bytemuck::{Pod, Zeroable};
use nemra::{Group, Min, Segment, raw};

use crate::constants::ErrorClass::MPI_ERR_RMA_SHARED;
use crate::error::{Error, Result};

/// What the start of a segment's part is aligned to anyway.
const SEGMENT_ALIGNMENT: usize = 64;
const PAGE: usize = 4096;

/// Where a member's memory is. In a shared window all of it is in the first member's part, so that it is contiguous.
#[derive(Clone, Copy, Pod, Zeroable)]
#[bytemuck(crate = "nemra::bytemuck")]
#[repr(C)]
pub(crate) struct Part {
    pub(crate) owner: usize,
    pub(crate) offset: usize,
    pub(crate) len: usize,
    pub(crate) unit: usize,
    /// What the member wants its address to be a multiple of.
    pub(crate) alignment: usize,
}

impl Part {
    /// Where it lies in this process, if it is mapped here and has any memory.
    pub(crate) fn address(self, segment: &Segment<'_>) -> Option<*mut u8> {
        raw::address(segment, self.owner).filter(|_| self.len > 0).map(|start| start.wrapping_add(self.offset))
    }

    /// The room that aligning it may take.
    fn slack(self) -> usize {
        if self.len > 0 { self.alignment - 1 } else { 0 }
    }
}

/// Where a window's memory comes from.
#[derive(Clone, Copy)]
pub(crate) enum Memory {
    Program(*mut u8),
    /// What the program attaches.
    Dynamic,
    Allocated,
    /// Unless its parts lie `apart`, only the first can be aligned.
    Shared {
        apart: bool,
    },
}

fn share(group: &Group<'_>, own: Part) -> Result<Vec<Part>> {
    let mut parts = vec![own; group.size()];
    group.allgather(&mut parts)?;
    Ok(parts)
}

/// Whether all members can map the first one's memory. Even on one node they cannot if shm is turned off.
pub(crate) fn shares_memory(group: &Group<'_>) -> Result<bool> {
    let trial = group.segment(1)?;
    let mut mapped = [u8::from(raw::address(&trial, 0).is_some())];
    group.allreduce(&mut mapped, Min)?;
    trial.free()?;
    Ok(mapped == [1])
}

/// Makes the segment, and gives every member's part. `own` has this member's length, unit and alignment.
pub(crate) fn create(group: &Group<'static>, memory: Memory, own: Part) -> Result<(Segment<'static>, Vec<Part>)> {
    let (segment, own) = match memory {
        // SAFETY: by the contract, the memory is there until the window is freed.
        Memory::Program(start) => (unsafe { raw::expose(group, start, own.len) }?, own),
        Memory::Dynamic => {
            let whole = |owner| Part { owner, len: isize::MAX as usize, ..own };
            return Ok((raw::dynamic(group)?, (0..group.size()).map(whole).collect()));
        }
        Memory::Allocated if own.alignment <= SEGMENT_ALIGNMENT => (group.segment(own.len)?, own),
        Memory::Allocated => {
            let segment = group.segment(own.len.saturating_add(own.slack()))?;
            let offset = padding(own, &segment);
            (segment, Part { offset, ..own })
        }
        Memory::Shared { apart } => return create_shared(group, own, apart),
    };
    Ok((segment, share(group, own)?))
}

fn create_shared(group: &Group<'static>, own: Part, apart: bool) -> Result<(Segment<'static>, Vec<Part>)> {
    if !shares_memory(group)? {
        return Err(Error::new(MPI_ERR_RMA_SHARED, "argument `comm` shares no memory; use MPI_Comm_split_type"));
    }
    // The parts may lie apart only if all members allow it.
    let mut apart = [u8::from(apart)];
    group.allreduce(&mut apart, Min)?;
    let (mut parts, mut total) = (share(group, own)?, 0usize);
    for part in &mut parts {
        let alignment = match apart {
            [1] => part.alignment.max(PAGE),
            _ if total == 0 => part.alignment,
            _ => 1,
        };
        *part = Part { owner: 0, offset: total, alignment, ..*part };
        total = total.saturating_add(part.len).saturating_add(part.slack());
    }
    let segment = group.segment(if group.rank() == 0 { total } else { 0 })?;
    if parts.iter().all(|part| part.slack() == 0) {
        return Ok((segment, parts));
    }
    // Each process maps the memory at an address of its own, so each member aligns its own part.
    let own = parts[group.rank()];
    let mut parts = share(group, Part { offset: own.offset + padding(own, &segment), ..own })?;
    if apart == [0] {
        let mut with_memory = parts.iter_mut().filter(|part| part.len > 0);
        let mut end = with_memory.next().map_or(0, |first| first.offset + first.len);
        for part in with_memory {
            part.offset = end;
            end += part.len;
        }
    }
    Ok((segment, parts))
}

/// How far this member's part must move to be aligned.
fn padding(own: Part, segment: &Segment<'_>) -> usize {
    own.address(segment).map_or(0, |start| start.addr().next_multiple_of(own.alignment) - start.addr())
}
