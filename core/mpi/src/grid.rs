//! Cartesian grids, and the choice of a balanced one.

use std::cmp::Reverse;

#[derive(Clone, Copy)]
pub(crate) struct Axis {
    pub(crate) len: usize,
    pub(crate) periodic: bool,
}

impl Axis {
    /// The place on the axis that `coordinate` means, if any.
    fn place(self, coordinate: isize) -> Option<usize> {
        let inside = self.periodic || (0..self.len as isize).contains(&coordinate);
        inside.then(|| coordinate.rem_euclid(self.len as isize) as usize)
    }
}

/// Ranks run fastest along the last axis.
#[derive(Clone)]
pub(crate) struct Grid {
    pub(crate) axes: Vec<Axis>,
}

impl Grid {
    pub(crate) fn size(&self) -> usize {
        self.axes.iter().fold(1, |size, axis| size.saturating_mul(axis.len))
    }

    pub(crate) fn coordinates(&self, rank: usize) -> Vec<usize> {
        let mut below = self.size();
        let next = |axis: &Axis| {
            below /= axis.len;
            rank / below % axis.len
        };
        self.axes.iter().map(next).collect()
    }

    /// The rank that lies `by` steps from `rank` along an axis, if any does.
    pub(crate) fn shifted(&self, rank: usize, along: usize, by: isize) -> Option<usize> {
        let here = self.coordinates(rank).into_iter().enumerate();
        self.rank(here.map(|(axis, at)| at as isize + if axis == along { by } else { 0 }))
    }

    pub(crate) fn rank(&self, coordinates: impl IntoIterator<Item = isize>) -> Option<usize> {
        self.axes.iter().zip(coordinates).try_fold(0, |rank, (axis, at)| Some(rank * axis.len + axis.place(at)?))
    }
}

/// `count` factors of `product`, greatest first. The greatest and the least are as close as they can be, and then the
/// least is as great as it can be, then the next, and so on.
pub(crate) fn balanced(product: usize, count: usize) -> Option<Vec<usize>> {
    let small = (1..=product.isqrt()).filter(|&factor| product.is_multiple_of(factor));
    let mut divisors: Vec<_> = small.flat_map(|factor| [factor, product / factor]).collect();
    divisors.sort_unstable();
    divisors.dedup();
    let mut search = Search { count, chosen: Vec::new(), best: None };
    search.extend(product, &divisors[1..]);
    search.best.map(|(_, factors)| factors)
}

/// Tries the ways to write a number as a product. It goes at most 31 deep, since each factor is at least 2.
struct Search {
    count: usize,
    chosen: Vec<usize>,
    /// With its factors other than 1.
    best: Option<(Imbalance, Vec<usize>)>,
}

/// The spread, how many factors are 1, and the other factors from the least up.
type Imbalance = (usize, usize, Reverse<Vec<usize>>);

impl Search {
    /// Adds factors whose product is `rest`, from the ascending `divisors`.
    fn extend(&mut self, rest: usize, divisors: &[usize]) {
        let (left, greatest) = (self.count - self.chosen.len(), self.chosen.first().copied().unwrap_or(1));
        if rest == 1 {
            let least = self.chosen.last().copied().filter(|_| left == 0).unwrap_or(1);
            let imbalance = (greatest - least, left, Reverse(self.chosen.iter().rev().copied().collect()));
            if self.best.as_ref().is_none_or(|(best, _)| imbalance < *best) {
                self.best = Some((imbalance, self.chosen.clone()));
            }
            return;
        }
        for (index, &factor) in divisors.iter().enumerate() {
            let is_too_small = self.best.as_ref().is_some_and(|((spread, ..), _)| factor + spread < greatest);
            if !is_too_small && rest.is_multiple_of(factor) && factor.saturating_pow(left as u32) >= rest {
                self.chosen.push(factor);
                self.extend(rest / factor, &divisors[..=index]);
                self.chosen.pop();
            }
        }
    }
}
