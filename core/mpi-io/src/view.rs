//! Which bytes of a file a member sees.

use std::ops::Range;

use nemra::raw::DataLayout;

use crate::error::ErrorKind::{Argument, Io};
use crate::error::{Error, Result};

/// A layout that is repeated through a file.
#[derive(Clone, Debug)]
pub struct View {
    /// Shifted to where it starts.
    tile: DataLayout,
    extent: isize,
    /// The length of the elements that file pointers count.
    pub(crate) unit: usize,
    /// Whether each block of a tile lies after the one before.
    is_ordered: bool,
}

fn too_far() -> Error {
    Error::new(Argument, "the access would reach outside the offsets that a file can have")
}

impl View {
    /// Every byte.
    pub fn whole() -> Self {
        Self { tile: DataLayout::contiguous(1).expect("it is small"), extent: 1, unit: 1, is_ordered: true }
    }

    /// `tile` at `start`, and again every `extent` bytes. It consists of elements of `unit` bytes.
    ///
    /// Its blocks must start in ascending order, and may overlap only in a file that is not written.
    pub fn new(start: u64, tile: DataLayout, extent: isize, unit: usize, is_written: bool) -> Result<Self> {
        if !tile.len().is_multiple_of(unit) {
            let text = format!("the filetype's {} bytes are no whole number of etypes of {unit}", tile.len());
            return Err(Error::new(Argument, text));
        }
        let (mut ascends, mut is_ordered, mut last) = (true, true, 0..0);
        tile.for_each_block(0..tile.len(), &mut |offset, _, len| {
            (ascends, is_ordered) = (ascends && offset >= last.start, is_ordered && offset >= last.end);
            last = offset..offset + len as isize;
        });
        if !ascends {
            return Err(Error::new(Io, "the filetype has a displacement that is negative, or below the one before it"));
        } else if is_written && !is_ordered {
            return Err(Error::new(Io, "the filetype has blocks that overlap, and the file is open for writing"));
        }
        let tile = isize::try_from(start).ok().and_then(|start| tile.shifted(start)).ok_or_else(too_far)?;
        Ok(Self { tile, extent, unit: unit.max(1), is_ordered })
    }

    /// The `len` bytes from `position` on. An empty view has none.
    pub(crate) fn region(&self, position: usize, len: usize) -> Result<Region> {
        if self.tile.is_empty() || len == 0 {
            return Ok(Region { layout: DataLayout::default(), start: 0, len: 0, is_ordered: true });
        }
        let (first, start) = (position / self.tile.len(), position % self.tile.len());
        let tiles = start.checked_add(len).ok_or_else(too_far)?.div_ceil(self.tile.len());
        let shift = isize::try_from(first).ok().and_then(|first| first.checked_mul(self.extent));
        let layout = shift.and_then(|shift| self.tile.clone().shifted(shift)?.repeated(tiles, self.extent));
        let layout = layout.filter(|layout| layout.bounds().start >= 0).ok_or_else(too_far)?;
        let is_ordered = self.is_ordered && (tiles == 1 || self.tile.bounds().len() as isize <= self.extent);
        Ok(Region { layout, start, len, is_ordered })
    }

    pub(crate) fn offset_at(&self, position: usize) -> Result<u64> {
        let region = self.region(position, 1)?;
        Ok(if region.len == 0 { self.tile.bounds().start.max(0) as u64 } else { region.offset_at(0) })
    }

    /// The position of the first element that lies wholly at `offset` or after it.
    pub(crate) fn position_from(&self, offset: u64) -> Result<usize> {
        let tiles = usize::try_from(self.extent).ok().and_then(|extent| (offset as usize).checked_div(extent));
        let len = (tiles.unwrap_or(0) + 1).checked_mul(self.tile.len()).ok_or_else(too_far)?;
        Ok(self.region(0, len)?.position_from(offset).next_multiple_of(self.unit))
    }
}

/// The bytes of a file that one transfer touches. Positions count from its start.
#[derive(Clone)]
pub(crate) struct Region {
    layout: DataLayout,
    start: usize,
    pub(crate) len: usize,
    /// Whether offsets grow with positions.
    pub(crate) is_ordered: bool,
}

impl Region {
    /// Gives the offset and the length of each block, in order. The first error ends the calls.
    pub(crate) fn for_each_block(
        &self,
        positions: Range<usize>,
        mut visit: impl FnMut(u64, usize) -> Result<()>,
    ) -> Result<()> {
        let (mut result, mut block) = (Ok(()), (0, 0));
        self.layout.for_each_block(self.start + positions.start..self.start + positions.end, &mut |offset, _, len| {
            if offset as u64 == block.0 + block.1 as u64 {
                block.1 += len;
            } else if let (offset, len @ 1..) = std::mem::replace(&mut block, (offset as u64, len))
                && result.is_ok()
            {
                result = visit(offset, len);
            }
        });
        result.and_then(|()| if block.1 == 0 { Ok(()) } else { visit(block.0, block.1) })
    }

    pub(crate) fn offset_at(&self, position: usize) -> u64 {
        let (mut found, position) = (0, self.start + position);
        self.layout.for_each_block(position..position + 1, &mut |offset, _, _| found = offset as u64);
        found
    }

    /// The offsets from its first byte to its last, if it is ordered.
    pub(crate) fn span(&self, positions: Range<usize>) -> Range<u64> {
        if positions.is_empty() { 0..0 } else { self.offset_at(positions.start)..self.offset_at(positions.end - 1) + 1 }
    }

    /// How many of its bytes lie before `offset`, if it is ordered.
    pub(crate) fn position_from(&self, offset: u64) -> usize {
        let (mut low, mut high) = (0, self.len);
        while low < high {
            let middle = low.midpoint(high);
            if self.offset_at(middle) < offset { low = middle + 1 } else { high = middle }
        }
        low
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn regions_of_random_views_have_the_offsets_of_a_plain_reference() {
        for seed in 0..500 {
            let mut random = fastrand::Rng::with_seed(seed);
            let bytes = Vec::from_iter((0..20).filter(|&byte| byte == 3 || random.bool()));
            let tile =
                DataLayout::joined(bytes.iter().map(|&it| DataLayout::contiguous(1).unwrap().shifted(it).unwrap()));
            let (start, extent) = (random.u64(..9), random.isize(20..24));
            let view = View::new(start, tile.unwrap(), extent, 1, true).unwrap();
            let offset_at = |it: usize| start + (bytes[it % bytes.len()] + (it / bytes.len()) as isize * extent) as u64;
            let (position, len, mut found) = (random.usize(..70), random.usize(..70), Vec::new());
            let collect = |offset, len| {
                found.extend(offset..offset + len as u64);
                Ok(())
            };
            view.region(position, len).unwrap().for_each_block(0..len, collect).unwrap();
            assert_eq!(found, Vec::from_iter((position..position + len).map(offset_at)), "seed {seed}");
            let end = random.u64(..200);
            assert_eq!(view.position_from(end).ok(), (0..).find(|&it| offset_at(it) >= end), "seed {seed}");
        }
    }
}
