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
/// Repeats that are this far apart defeat the processor's own prefetching, which matters if they span this much.
const FAR_APART: usize = 128;
const LEAST_UNCACHED: usize = 256 << 10;
/// So the visitor is told of blocks this many repeats and bytes early, at most.
const AHEAD: usize = 24;
const BYTES_AHEAD: usize = 4 << 10;

/// What is done with each block.
pub(crate) trait Visitor {
    /// Whether the blocks must come in their order, which is slower.
    const NEEDS_ORDER: bool;

    /// `position` counts from the start of the range.
    fn visit(&mut self, offset: isize, position: usize, len: usize);

    /// Hears of a block that is likely to come soon.
    fn expect(&self, _offset: isize, _len: usize) {}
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
            Parts::Strided { part, count, stride } => {
                (self.next < *count).then(|| (part, stride * self.next as isize))?
            }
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
        let fitting =
            |left: usize, len: usize| if left * len <= end - position { left } else { (end - position) / len };
        let (origin, next, span) = (self.origin, self.next, self.node.bounds.end.abs_diff(self.node.bounds.start));
        let is_sparse =
            |repeats: usize| !V::NEEDS_ORDER && span >= LEAST_UNCACHED.max(repeats.saturating_mul(FAR_APART));
        let (part, count) = match &self.node.parts {
            &Parts::Strided { ref part, count: all, stride } if suits(part) => {
                let (count, first) =
                    (fitting(all - next, part.len), origin.wrapping_add(stride.wrapping_mul(next as _)));
                let origin = |index| first.wrapping_add(stride.wrapping_mul(index as _));
                repeat(part, count, (origin, is_sparse(all)), position, visitor);
                (part, count)
            }
            Parts::Indexed { part, offsets } if suits(part) => {
                let (is_sparse, offsets) = (is_sparse(offsets.len()), &offsets[next..]);
                let origin = |index: usize| origin.wrapping_add(offsets.get(index).copied().unwrap_or(0));
                let count = fitting(offsets.len(), part.len);
                repeat(part, count, (origin, is_sparse), position, visitor);
                (part, count)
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

/// Visits `count` repeats of a part with few blocks. `origin` gives each one's, and anything for later ones.
#[inline(always)]
fn repeat(
    part: &DataLayout,
    count: usize,
    (origin, is_sparse): (impl Fn(usize) -> isize + Copy, bool),
    position: usize,
    visitor: &mut impl Visitor,
) {
    let column = |offset: isize, within: usize, len: usize| Column {
        offset: move |index| origin(index).wrapping_add(offset),
        position: position + within,
        step: part.len,
        len,
        ahead: if is_sparse { (BYTES_AHEAD / part.len).min(AHEAD) } else { 0 },
    };
    if part.node.is_none() {
        return column(part.offset, 0, part.len).visit(0..count, visitor);
    }
    let mut blocks = SmallVec::<[_; FEW_BLOCKS]>::new();
    part.for_each_block(0..part.len, &mut |offset, position, len| blocks.push((offset, position, len)));
    for first in (0..count).step_by(BATCH) {
        for &(offset, within, len) in &blocks {
            column(offset, within, len).visit(first..count.min(first + BATCH), visitor);
        }
    }
}

/// One block of each repeat.
struct Column<F> {
    /// By the number of the repeat.
    offset: F,
    /// That of the first, and the distance to the next.
    position: usize,
    step: usize,
    len: usize,
    /// How many repeats early the visitor hears of a block, if at all.
    ahead: usize,
}

impl<F: Fn(usize) -> isize> Column<F> {
    /// For the common lengths, the loop is compiled with that as a constant.
    #[inline(always)]
    fn visit<V: Visitor>(self, repeats: Range<usize>, visitor: &mut V) {
        macro_rules! by_length {
            ($($known:literal)*) => {
                match self.len {
                    $($known if !V::NEEDS_ORDER => self.visit_with($known, repeats, visitor),)*
                    len => self.visit_with(len, repeats, visitor),
                }
            };
        }
        by_length!(1 2 4 8 12 16 24 32 48 64);
    }

    #[inline(always)]
    fn visit_with(self, len: usize, repeats: Range<usize>, visitor: &mut impl Visitor) {
        if self.ahead == 0 {
            for index in repeats {
                visitor.visit((self.offset)(index), self.position + index * self.step, len);
            }
            return;
        }
        for index in repeats {
            visitor.expect((self.offset)(index + self.ahead), len);
            visitor.visit((self.offset)(index), self.position + index * self.step, len);
        }
    }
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
