//! How a collective's arguments divide a buffer into blocks.

use nemra::raw::{Block, DataLayout, Layout};

use super::form::Call;
use crate::argument::{Arg, Buffer, In, Int};
use crate::constants::PredefinedType::MPI_BYTE;
use crate::data::{Data, Region, layout_within};
use crate::datatype::{scaled, too_large};
use crate::error::Result;
use crate::handle::{Handle, TypeHandle};

/// The arguments that divide a buffer among the members.
#[derive(Clone, Copy)]
pub(super) enum Division {
    Even(Int, Arg<TypeHandle>),
    /// Counts, and displacements in extents.
    Varying(In<isize>, In<isize>, Arg<TypeHandle>),
    /// Counts, displacements in bytes, and datatypes.
    Mixed(In<isize>, In<isize>, In<TypeHandle>),
}

/// Where each member's bytes are.
pub(super) enum Shares {
    Even(usize),
    Blocks(Vec<Block>),
}

impl Shares {
    pub(super) fn layout(&self) -> Layout<'_> {
        match self {
            Self::Even(len) => Layout::Even(*len),
            Self::Blocks(blocks) => Layout::Blocks(blocks),
        }
    }

    pub(super) fn offset_of(&self, member: usize) -> isize {
        match self {
            Self::Even(len) => (len * member) as isize,
            Self::Blocks(blocks) => blocks[member].offset,
        }
    }

    pub(super) fn len_of(&self, member: usize) -> usize {
        match self {
            Self::Even(len) => *len,
            Self::Blocks(blocks) => blocks[member].len,
        }
    }
}

impl Division {
    /// Among those that the communicator's messages go to.
    pub(super) fn apply(self, call: Call<'_>, buffer: Arg<Buffer>) -> Result<(Data, Shares)> {
        self.among(call, buffer, call.comm.group.size())
    }

    #[inline]
    pub(super) fn among(self, call: Call<'_>, buffer: Arg<Buffer>, members: usize) -> Result<(Data, Shares)> {
        if let Self::Even(count, datatype) = self {
            let data = Region::new(buffer, count, datatype).data_times(members, call.types())?;
            let each = data.len.checked_div(members).unwrap_or(0);
            return Ok((data, Shares::Even(each)));
        }
        self.unevenly(call, buffer, members)
    }

    fn unevenly(self, call: Call<'_>, buffer: Arg<Buffer>, members: usize) -> Result<(Data, Shares)> {
        if let Some(blocks) = self.plain_blocks(buffer, members) {
            return Ok(in_memory(buffer.start(), blocks));
        }
        blocks(buffer.start(), (0..members).map(|member| self.piece(call, buffer, member)).collect::<Result<_>>()?)
    }

    /// The short way, for valid arguments with a predefined datatype.
    fn plain_blocks(self, buffer: Arg<Buffer>, members: usize) -> Option<Vec<Block>> {
        let Self::Varying(counts, displs, datatype) = self else { return None };
        let size = datatype.plain_size().filter(|_| buffer.start() as isize > 0)? as isize;
        let mut blocks = Vec::with_capacity(members);
        for member in 0..members {
            let [len, offset] = [counts, displs].map(|it| it.get_at(member).ok()?.value().checked_mul(size));
            blocks.push(Block { offset: offset?, len: len?.try_into().ok()? });
        }
        Some(blocks)
    }

    /// Where in the buffer a member's block lies.
    pub(super) fn piece(self, call: Call<'_>, buffer: Arg<Buffer>, member: usize) -> Result<DataLayout> {
        let (count, displacement, datatype) = match self {
            Self::Even(count, datatype) => (count, scaled(count.value(), member as isize)?, datatype),
            Self::Varying(counts, displs, datatype) => {
                (counts.get_at(member)?, displs.get_at(member)?.value(), datatype)
            }
            Self::Mixed(counts, displs, datatypes) => {
                (counts.get_at(member)?, displs.get_at(member)?.value(), datatypes.get_at(member)?)
            }
        };
        let count = count.count()?;
        // Programs leave the datatypes of empty blocks null.
        let datatype = if count == 0 { datatype.holding(Handle::Predefined(MPI_BYTE)) } else { datatype };
        let datatype = call.types().committed(datatype)?;
        let unit = if matches!(self, Self::Mixed(..)) { 1 } else { datatype.extent() };
        layout_within(buffer, scaled(displacement, unit)?, count, &datatype)
    }

    /// What a member passes for a division that only the root's arguments describe.
    pub(super) fn unused(self, len: usize) -> (Data, Shares) {
        (Data::NONE, if matches!(self, Self::Even(..)) { Shares::Even(len) } else { Shares::Blocks(Vec::new()) })
    }
}

/// The blocks of `pieces`: in memory if none has gaps, and else within the data that they make one after the other.
fn blocks(origin: *mut u8, pieces: Vec<DataLayout>) -> Result<(Data, Shares)> {
    if !pieces.iter().any(DataLayout::has_gaps) {
        return Ok(in_memory(
            origin,
            pieces.iter().map(|it| Block { offset: it.bounds().start, len: it.len() }).collect(),
        ));
    }
    let mut end = 0isize;
    let next = |piece: &DataLayout| {
        let following = end.saturating_add_unsigned(piece.len());
        Block { offset: std::mem::replace(&mut end, following), len: piece.len() }
    };
    let blocks = pieces.iter().map(next).collect();
    Ok((Data::new(origin, DataLayout::joined(pieces).ok_or_else(too_large)?), Shares::Blocks(blocks)))
}

/// Counts the offsets of `blocks` from the lowest, where the data then starts.
fn in_memory(origin: *mut u8, mut blocks: Vec<Block>) -> (Data, Shares) {
    let (first, mut len) = (blocks.iter().filter(|it| it.len != 0).map(|it| it.offset).min().unwrap_or(0), 0usize);
    for block in &mut blocks {
        block.offset = if block.len == 0 { 0 } else { block.offset.saturating_sub(first) };
        len = len.saturating_add(block.len);
    }
    (Data::plain((origin as isize).wrapping_add(first) as *mut u8, len), Shares::Blocks(blocks))
}
