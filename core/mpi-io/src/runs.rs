//! How a member tells an aggregator which bytes of its buffer it means.

use std::ops::Range;

use nemra::raw::DataLayout;

/// Blocks at equal distances: the first one's offset, their length, that distance, and their number.
pub type Run = [u32; 4];

/// Adds a block that lies after all in `runs`.
pub(crate) fn push(runs: &mut Vec<Run>, offset: u32, len: u32) {
    match runs.last_mut() {
        Some([first, same, stride, count @ 1]) if *same == len => (*stride, *count) = (offset - *first, 2),
        Some([first, same, stride, count]) if *same == len && offset - *first == *stride * *count => *count += 1,
        _ => runs.push([offset, len, len, 1]),
    }
}

/// The bytes that `runs` pick, unless they overlap or reach outside a buffer of `room` bytes.
pub fn layout(runs: &[Run], room: usize) -> Option<DataLayout> {
    let mut end = 0;
    let part = |run: &Run| {
        let [offset, len, stride, count] = run.map(|number| number as usize);
        let earlier_end = std::mem::replace(&mut end, offset + stride * count.checked_sub(1)? + len);
        (offset >= earlier_end && (1..=stride).contains(&len) && end <= room).then_some(())?;
        DataLayout::contiguous(len)?.repeated(count, stride as isize)?.shifted(offset as isize)
    };
    DataLayout::joined(runs.iter().map(part).collect::<Option<Vec<_>>>()?)
}

/// Which bytes of a buffer have been written, a bit for each.
pub(crate) struct Coverage(Vec<u64>);

impl Coverage {
    pub(crate) fn new(room: usize) -> nemra::Result<Self> {
        nemra::raw::zeroed(room.div_ceil(64)).map(Self)
    }

    /// `runs` have a `layout`.
    pub(crate) fn add(&mut self, runs: &[Run]) {
        for [offset, len, stride, count] in runs.iter().map(|run| run.map(|number| number as usize)) {
            for start in (0..count).map(|block| offset + block * stride) {
                let last = start + len - 1;
                let (head, tail) = (u64::MAX << (start % 64), u64::MAX >> (63 - last % 64));
                match &mut self.0[start / 64..=last / 64] {
                    [only] => *only |= head & tail,
                    [first, between @ .., last] => {
                        (*first, *last) = (*first | head, *last | tail);
                        between.fill(u64::MAX);
                    }
                    [] => unreachable!("a block has a byte"),
                }
            }
        }
    }

    /// Its stretches without a hole, in order.
    pub(crate) fn stretches(&self) -> impl Iterator<Item = Range<usize>> {
        let mut end = 0;
        std::iter::from_fn(move || {
            let start = self.next(end, 0)?;
            end = self.next(start, u64::MAX).unwrap_or(64 * self.0.len());
            Some(start..end)
        })
    }

    pub(crate) fn clear(&mut self) {
        self.0.fill(0);
    }

    /// The first byte from `from` on whose bit is not that in `skipped`.
    fn next(&self, from: usize, skipped: u64) -> Option<usize> {
        let first = (self.0.get(from / 64)? ^ skipped) & u64::MAX << (from % 64);
        let words = [first].into_iter().chain(self.0[from / 64 + 1..].iter().map(|word| word ^ skipped));
        words
            .zip(from / 64..)
            .find(|&(bits, _)| bits != 0)
            .map(|(bits, word)| 64 * word + bits.trailing_zeros() as usize)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn runs_and_their_coverage_keep_exactly_the_blocks_that_were_pushed() {
        for seed in 0..500 {
            let mut random = fastrand::Rng::with_seed(seed);
            let (mut blocks, mut runs, mut end, most) = (Vec::new(), Vec::new(), 0, random.usize(1..200));
            for _ in 0..random.usize(..30) {
                let start = end + random.usize(1..3);
                end = start + random.usize(most.max(2) - 1..=most);
                push(&mut runs, start as u32, (end - start) as u32);
                blocks.push(start..end);
            }
            let (mut coverage, mut found) = (Coverage::new(end).unwrap(), Vec::new());
            coverage.add(&runs);
            assert_eq!(Vec::from_iter(coverage.stretches()), blocks, "seed {seed}");
            let mut collect = |offset: isize, _, len| found.push(offset as usize..offset as usize + len);
            layout(&runs, end).unwrap().for_each_block(0..usize::MAX, &mut collect);
            assert_eq!(found, blocks, "seed {seed}");
            assert!(end == 0 || layout(&runs, end - 1).is_none(), "seed {seed}");
        }
    }
}
