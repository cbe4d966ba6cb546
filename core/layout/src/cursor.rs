//! Going through the blocks of a range of positions. Seeking its start takes a division or a binary search for each level.
#![forbid(unsafe_code)]

use std::ops::Range;

use smallvec::SmallVec;

use crate::layout::{DataLayout, Node, Parts};

/// A repeated part with up to this many blocks is visited block by block across its repeats, so that each inner loop has
/// one length.
const FEW_BLOCKS: usize = 16;
/// The repeats that are visited so at a time. Their memory stays in the nearest cache.
const BATCH: usize = 64;

/// What is done with each block.
pub(crate) trait Visitor {
    /// Whether the blocks must come in their order, which is slower.
    const NEEDS_ORDER: bool;

    /// `position` counts from the start of the range.
    fn visit(&mut self, offset: isize, position: usize, len: usize);
}

impl Visitor for &mut dyn FnMut(isize, usize, usize) {
    const NEEDS_ORDER: bool = true;

    #[inline(always)]
    fn visit(&mut self, offset: isize, position: usize, len: usize) {
        self(offset, position, len);
    }
}

#[derive(Clone, Copy)]
struct Level<'a> {
    node: &'a Node,
    origin: isize,
    /// The part to visit next.
    next: usize,
}

impl<'a> Level<'a> {
    /// The level at `position` within `node`, and how far into its next part that is.
    #[inline(always)]
    fn seek(node: &'a Node, origin: isize, position: usize) -> (Self, usize) {
        let (next, within) = match &node.parts {
            _ if position == 0 => (0, 0),
            Parts::Strided { part, .. } | Parts::Indexed { part, .. } => (position / part.len, position % part.len),
            Parts::Mixed { parts, ends } => {
                let next = ends.partition_point(|&end| end <= position);
                (next, position - (ends[next] - parts[next].len))
            }
        };
        (Self { node, origin, next }, within)
    }

    /// The next part, and where it begins.
    #[inline(always)]
    fn take_part(&mut self) -> Option<(&'a DataLayout, isize)> {
        let (part, offset) = match &self.node.parts {
            Parts::Strided { part, count, stride } => (self.next < *count).then(|| (part, stride * self.next as isize))?,
            Parts::Indexed { part, offsets } => (part, *offsets.get(self.next)?),
            Parts::Mixed { parts, .. } => (parts.get(self.next)?, 0),
        };
        self.next += 1;
        Some((part, self.origin.wrapping_add(offset).wrapping_add(part.offset)))
    }

    /// Visits the next parts in a tight loop, as far as they suit one and end by the position `end`. Returns the new
    /// position.
    #[inline(always)]
    fn run<V: Visitor>(&mut self, mut position: usize, end: usize, visitor: &mut V) -> usize {
        let suits = |part: &DataLayout| part.blocks() <= if V::NEEDS_ORDER { 1 } else { FEW_BLOCKS };
        let fitting = |left: usize, len: usize| if left * len <= end - position { left } else { (end - position) / len };
        let (origin, next) = (self.origin, self.next);
        let (part, count) = match &self.node.parts {
            &Parts::Strided { ref part, count, stride } if suits(part) => {
                let (count, first) = (fitting(count - next, part.len), origin.wrapping_add(stride.wrapping_mul(next as _)));
                repeat(part, count, |index| first.wrapping_add(stride.wrapping_mul(index as _)), position, visitor);
                (part, count)
            }
            Parts::Indexed { part, offsets } if suits(part) => {
                let offsets = &offsets[next..][..fitting(offsets.len() - next, part.len)];
                repeat(part, offsets.len(), |index| origin.wrapping_add(offsets[index]), position, visitor);
                (part, offsets.len())
            }
            Parts::Mixed { parts, .. } => {
                for part in &parts[next..] {
                    if part.node.is_some() || part.len > end - position {
                        break;
                    }
                    visitor.visit(origin.wrapping_add(part.offset), position, part.len);
                    (position, self.next) = (position + part.len, self.next + 1);
                }
                return position;
            }
            _ => return position,
        };
        self.next += count;
        position + count * part.len
    }
}

/// Visits `count` repeats of a part with few blocks. `origin` gives each one's.
#[inline(always)]
fn repeat(
    part: &DataLayout,
    count: usize,
    origin: impl Fn(usize) -> isize + Copy,
    position: usize,
    visitor: &mut impl Visitor,
) {
    if part.node.is_none() {
        return column(0..count, |index| origin(index).wrapping_add(part.offset), position, part.len, part.len, visitor);
    }
    let mut blocks = SmallVec::<[_; FEW_BLOCKS]>::new();
    part.for_each_block(0..part.len, &mut |offset, position, len| blocks.push((offset, position, len)));
    for first in (0..count).step_by(BATCH) {
        for &(offset, within, len) in &blocks {
            let repeats = first..count.min(first + BATCH);
            column(repeats, |index| origin(index).wrapping_add(offset), position + within, part.len, len, visitor);
        }
    }
}

/// Visits blocks of one length, whose positions are `step` apart. For the common lengths, the loop is compiled with that
/// as a constant.
#[inline(always)]
fn column<V: Visitor>(
    repeats: Range<usize>,
    offset: impl Fn(usize) -> isize,
    position: usize,
    step: usize,
    len: usize,
    visitor: &mut V,
) {
    macro_rules! by_length {
        ($($known:literal)*) => {
            match len {
                $($known if !V::NEEDS_ORDER => by_length!(@$known),)*
                _ => by_length!(@len),
            }
        };
        (@$len:expr) => {
            for index in repeats {
                visitor.visit(offset(index), position + index * step, $len);
            }
        };
    }
    by_length!(1 2 4 8 12 16 24 32 48 64);
}

/// Visits the blocks of `range`, which lies within `node`.
pub(crate) fn walk(node: &Node, origin: isize, range: Range<usize>, mut visitor: impl Visitor) {
    let (mut position, end) = (0, range.len());
    if end == 0 {
        return;
    }
    let ((mut level, mut within), mut above) = (Level::seek(node, origin, range.start), SmallVec::<[_; 8]>::new());
    while position < end {
        if within == 0 {
            position = level.run(position, end, &mut visitor);
            if position == end {
                return;
            }
        }
        match level.take_part() {
            None => level = above.pop().expect("the range lies within the layout"),
            Some((DataLayout { node: Some(node), .. }, origin)) => {
                above.push(level);
                (level, within) = Level::seek(node, origin, within);
            }
            Some((block, offset)) => {
                let len = (block.len - within).min(end - position);
                visitor.visit(offset.wrapping_add(within as isize), position, len);
                (position, within) = (position + len, 0);
            }
        }
    }
}

impl DataLayout {
    /// Gives the offset, position and length of each block within a range of positions, in order. The positions count
    /// from the range's start.
    #[doc(hidden)]
    pub fn for_each_block(&self, range: Range<usize>, visit: &mut dyn FnMut(isize, usize, usize)) {
        let range = range.start..range.end.min(self.len);
        match &self.node {
            Some(node) => walk(node, self.offset, range, visit),
            None if range.is_empty() => {}
            None => visit(self.offset + range.start as isize, 0, range.len()),
        }
    }

    /// The bytes within a range of positions, as a plain list of blocks.
    #[doc(hidden)]
    pub fn excerpt(&self, range: Range<usize>) -> Self {
        let mut blocks = Vec::new();
        self.for_each_block(range, &mut |offset, _, len| blocks.push(Self { offset, len, node: None }));
        Self::joined(blocks).expect("it is no larger than the whole")
    }
}
