//! A datatype as it lies in a file whose basic elements have other sizes than in memory.

use std::collections::HashMap;
use std::rc::Rc;

use super::tree::{Datatype, Part, scaled};
use crate::constants::Combiner::*;
use crate::constants::PredefinedType::{self, MPI_BYTE};
use crate::error::Result;

impl Datatype {
    /// What was counted in elements is scaled with them, and what was given in bytes stays.
    pub(crate) fn stored(
        self: &Rc<Self>,
        mut size_of: impl FnMut(PredefinedType) -> Result<usize>,
    ) -> Result<Rc<Self>> {
        let byte = Rc::new(Self::basic(MPI_BYTE));
        let (mut done, mut waiting) = (HashMap::<*const Self, Rc<Self>>::new(), vec![self]);
        // Without recursion, since types nest to any depth.
        while let Some(&datatype) = waiting.last() {
            let before = waiting.len();
            let elements = datatype.parts.0.iter().map(|part| &part.element);
            waiting.extend(elements.filter(|element| !done.contains_key(&Rc::as_ptr(element))));
            if waiting.len() == before {
                let stored = match datatype.name.filter(|_| datatype.parts.0.is_empty()) {
                    Some(basic) => Self::of(vec![Part::block(0, size_of(basic)?, byte.clone())])?,
                    None => datatype.rebuilt(|element| done[&Rc::as_ptr(element)].clone())?,
                };
                done.insert(Rc::as_ptr(datatype), Rc::new(stored));
                waiting.pop();
            }
        }
        Ok(done[&Rc::as_ptr(self)].clone())
    }

    fn rebuilt(&self, stored: impl Fn(&Rc<Self>) -> Rc<Self>) -> Result<Self> {
        let mut parts =
            Vec::from_iter(self.parts.0.iter().map(|it| Part { element: stored(&it.element), ..it.clone() }));
        let (old, new) = match (self.recipe.combiner, &mut parts[..]) {
            (_, [value, index]) if self.name.is_some() => {
                index.offset = value.element.extent();
                return Self::of(parts);
            }
            (MPI_COMBINER_HVECTOR | MPI_COMBINER_HINDEXED | MPI_COMBINER_HINDEXED_BLOCK, _) => return Self::of(parts),
            (MPI_COMBINER_STRUCT | MPI_COMBINER_RESIZED, _) | (_, []) => (1, 1),
            (_, [first, ..]) => (self.parts.0[0].element.extent(), first.element.extent()),
        };
        let scale = |bytes: isize| scaled(bytes.checked_div(old).unwrap_or(0), new);
        for part in &mut parts {
            (part.offset, part.stride) = (scale(part.offset)?, scale(part.stride)?);
        }
        let sets_bounds =
            !matches!(self.recipe.combiner, MPI_COMBINER_DUP | MPI_COMBINER_CONTIGUOUS | MPI_COMBINER_VECTOR)
                && !matches!(self.recipe.combiner, MPI_COMBINER_INDEXED | MPI_COMBINER_INDEXED_BLOCK)
                && self.marked != [false; 2];
        if sets_bounds { Self::of(parts)?.resized(scale(self.lb)?, scale(self.extent())?) } else { Self::of(parts) }
    }
}
