//! Where a segment's members on one node have their shared memory.
//!
//! The first of them allocates one piece for all, so that a segment costs each a single mapping. It holds their guards, then
//! their control words, and then their parts. If a limit forbids so large a piece, each allocates its own part.

use std::rc::Rc;

use bytemuck::{Pod, Zeroable};
use nemra_channel::{Guards, Source};
use nemra_netmod::{Local, SharedMemory};

use super::control;
use crate::{Error, Group, Result};

const LINE: usize = 64;
/// A part of at least this length has pages of its own, which the kernel can place near their owner.
const PAGE: usize = 4096;

/// What the first member tells another.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Assignment {
    /// Zero if there is no piece.
    place: u64,
    len: usize,
    /// Zero if the member's part is not in it.
    offset: usize,
}

/// This member's share of its node's piece.
pub(super) struct Share {
    pub(super) piece: Rc<dyn SharedMemory>,
    /// The members on this node, by their rank in the group, and this one's index among them.
    pub(super) neighbours: Vec<usize>,
    index: usize,
    offset: usize,
}

impl Share {
    /// All members call it, each with the length of the part that it wants allocated, if any. There is none if the node's
    /// first member has failed to get memory.
    pub(super) fn agree(group: &Group<'_>, wanted: Option<usize>) -> Result<Option<Self>> {
        let mut endpoint = group.job.endpoint();
        let local = endpoint.channel.transports().local();
        let neighbours = Vec::from_iter((0..group.size()).filter(|&rank| local.reaches(group.roster.ranks[rank])));
        drop(endpoint);
        let index = neighbours.binary_search(&group.rank()).expect("a rank reaches itself");
        let wanted = wanted.map_or(0, |len| len.max(1));
        if index == 0 {
            let (piece, offset) = lead(group, &neighbours[1..], wanted)?;
            return Ok(Some(Self { piece, neighbours, index, offset }));
        }
        group.send_one(neighbours[0], 0, wanted)?;
        let (Assignment { place, len, offset }, _) = group.recv_one(neighbours[0], 0)?;
        if place == 0 {
            return Ok(None);
        }
        let piece = Rc::new(group.job.endpoint().channel.transports().local().map(place, len).map_err(Error)?);
        Ok(Some(Self { piece, neighbours, index, offset }))
    }

    pub(super) fn control(&self) -> Source {
        let offset = self.neighbours.len() * Guards::BYTES_EACH + self.index * LINE;
        Source::Shared { piece: self.piece.clone(), offset, len: control::BYTES }
    }

    /// Whether a part that it wanted is not in the piece.
    pub(super) fn is_apart(&self) -> bool {
        self.offset == 0
    }

    /// The part that it wanted.
    pub(super) fn part(&self, local: &impl Local, len: usize) -> Result<Source> {
        let piece = if self.is_apart() {
            Rc::new(local.allocate(padded(len.max(1))).map_err(Error)?)
        } else {
            self.piece.clone()
        };
        Ok(Source::Shared { piece, offset: self.offset, len })
    }
}

fn padded(len: usize) -> usize {
    len.checked_next_multiple_of(if len < PAGE { LINE } else { PAGE }).unwrap_or(usize::MAX)
}

/// The first member's side. It answers all `others` whatever fails, and returns the piece and its own offset.
fn lead(group: &Group<'_>, others: &[usize], wanted: usize) -> Result<(Rc<dyn SharedMemory>, usize)> {
    // The wish of a member that has failed does not matter: so will the segment.
    let wishes = others.iter().map(|&other| group.recv_one(other, 0).map_or(0, |(wish, _)| wish));
    let header = (others.len() + 1) * (Guards::BYTES_EACH + LINE);
    let mut end = header;
    let place = |wish: usize| {
        let start = if wish < PAGE { end } else { padded(end.max(PAGE)) };
        end = start.saturating_add(padded(wish));
        start
    };
    let mut offsets = Vec::from_iter([wanted].into_iter().chain(wishes).map(place));
    let allocate = |len| group.job.endpoint().channel.transports().local().allocate(len);
    let piece = allocate(end).or_else(|_| {
        offsets.fill(0);
        allocate(header)
    });
    let (place, len) = piece.as_ref().map_or((0, 0), |piece| (piece.place(), piece.memory().len()));
    for (&other, &offset) in others.iter().zip(&offsets[1..]) {
        let _ = group.send_one(other, 0, Assignment { place, len, offset });
    }
    Ok((Rc::new(piece.map_err(Error)?), offsets[0]))
}
