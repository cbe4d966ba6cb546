//! Going through a datatype's data in the order of sending, without recursion, since types nest to any depth.

use super::tree::{Datatype, Part};
use crate::constants::PredefinedType::MPI_SHORT_INT;

/// How far a walk has got in some consecutive elements that have gaps.
struct Level<'a> {
    datatype: &'a Datatype,
    origin: isize,
    left: usize,
    part: usize,
    block: usize,
}

impl Datatype {
    /// Visits the address and length of each run of bytes in `count` elements at `origin`.
    pub(crate) fn runs(&self, origin: isize, count: usize, visit: &mut impl FnMut(isize, usize)) {
        self.walk(origin, count, Self::is_contiguous, visit);
    }

    /// Like `runs`, but the gap within an `MPI_SHORT_INT` does not end a run, so that none divides a predefined type.
    pub(crate) fn runs_of_whole_elements(&self, origin: isize, count: usize, visit: &mut impl FnMut(isize, usize)) {
        let is_run = |datatype: &Self, count| datatype.is_contiguous(count) || datatype.name == Some(MPI_SHORT_INT);
        self.walk(origin, count, is_run, visit);
    }

    #[inline(always)]
    fn walk(
        &self,
        origin: isize,
        count: usize,
        is_run: impl Fn(&Self, usize) -> bool,
        visit: &mut impl FnMut(isize, usize),
    ) {
        if is_run(self, count) {
            return visit(origin.wrapping_add(self.true_lb), count * self.size);
        }
        let step = |from: isize, index: usize, stride: isize| from.wrapping_add(stride.wrapping_mul(index as isize));
        let (mut level, mut above) = (Level { datatype: self, origin, left: count, part: 0, block: 0 }, Vec::new());
        'levels: loop {
            let Level { datatype, origin, left, .. } = level;
            if datatype.gapless {
                let first = origin.wrapping_add(datatype.true_lb);
                (0..left).for_each(|index| visit(step(first, index, datatype.extent()), datatype.size));
                level.left = 0;
            }
            while level.left > 0 {
                while let Some(Part { offset, blocks, stride, len, element }) = datatype.parts.0.get(level.part) {
                    let first = level.origin.wrapping_add(*offset);
                    if is_run(element, *len) {
                        let (first, bytes) = (first.wrapping_add(element.true_lb), len * element.size);
                        (0..*blocks).for_each(|block| visit(step(first, block, *stride), bytes));
                    } else if level.block < *blocks {
                        let origin = step(first, level.block, *stride);
                        above.push(Level { block: level.block + 1, ..level });
                        level = Level { datatype: element, origin, left: *len, part: 0, block: 0 };
                        continue 'levels;
                    }
                    level = Level { part: level.part + 1, block: 0, ..level };
                }
                level =
                    Level { origin: step(level.origin, 1, datatype.extent()), left: level.left - 1, part: 0, ..level };
            }
            let Some(parent) = above.pop() else { return };
            level = parent;
        }
    }

    /// How many basic elements the first `bytes` of a message hold, unless they end within one.
    pub(crate) fn elements_in(&self, bytes: usize) -> Option<usize> {
        let (elements, rest) = self.convert(bytes, |datatype| datatype.size, |datatype| datatype.elements);
        (rest == 0).then_some(elements)
    }

    /// The inverse of `elements_in`.
    pub(crate) fn bytes_in(&self, elements: usize) -> usize {
        self.convert(elements, |datatype| datatype.elements, |datatype| datatype.size).0
    }

    /// Measures the start of a message by `to`, given its `amount` by `from`. Also gives what is left of that amount,
    /// if it ends within a basic element.
    fn convert(&self, mut amount: usize, from: fn(&Self) -> usize, to: fn(&Self) -> usize) -> (usize, usize) {
        let (mut next, mut total) = (Some(self).filter(|&datatype| from(datatype) != 0), 0usize);
        while let Some(datatype) = next.take().filter(|_| amount != 0) {
            total = total.saturating_add((amount / from(datatype)).saturating_mul(to(datatype)));
            amount %= from(datatype);
            for Part { blocks, len, element, .. } in &datatype.parts.0 {
                let Some(rest) = amount.checked_sub(blocks * len * from(element)) else {
                    next = Some(element);
                    break;
                };
                amount = rest;
                total = total.saturating_add(blocks * len * to(element));
            }
        }
        (total, amount)
    }
}
