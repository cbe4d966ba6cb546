//! Going through a datatype's basic elements in the order of sending, without recursion, since types nest to any depth.

use super::predefined::Class;
use super::tree::{Datatype, Part};
use crate::constants::PredefinedType;
use crate::error::Result;

impl Datatype {
    /// Gives the type and the number of each run of basic elements in `count` elements.
    pub(crate) fn for_each_basic(
        &self,
        count: usize,
        visit: &mut impl FnMut(PredefinedType, usize) -> Result<()>,
    ) -> Result<()> {
        // Each level is a datatype, how many of its elements are left, and the next part of the first.
        let mut levels = vec![(self, count, 0)];
        while let Some((datatype, left, next)) = levels.pop() {
            let basic = datatype.uniform.filter(|name| !matches!(name.class(), Class::Pair(..)));
            match (basic, datatype.parts.0.get(next)) {
                _ if left == 0 || datatype.size == 0 => {}
                (Some(name), _) => visit(name, left * datatype.elements)?,
                (None, None) => levels.push((datatype, left - 1, 0)),
                (None, Some(part)) => {
                    levels.extend([(datatype, left, next + 1), (&*part.element, part.blocks * part.len, 0)])
                }
            }
        }
        Ok(())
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
