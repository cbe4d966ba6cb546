//! A datatype, as a tree that is as small as the calls that made it. Its layout is built from those of its parts.

use std::cell::Cell;
use std::rc::Rc;

use nemra::raw::DataLayout;

use super::external;
use super::predefined::Class;
use crate::argument::Darg;
use crate::constants::ErrorClass::MPI_ERR_COUNT;
use crate::constants::PredefinedType::{self, MPI_LB, MPI_UB};
use crate::constants::{Combiner, Distribution, Order};
use crate::error::{Error, Result};

/// `blocks` blocks of `len` consecutive elements each, the first at `offset` and the next `stride` bytes further.
#[derive(Clone)]
pub(crate) struct Part {
    pub(crate) offset: isize,
    pub(crate) blocks: usize,
    pub(crate) stride: isize,
    pub(crate) len: usize,
    pub(crate) element: Rc<Datatype>,
}

impl Part {
    pub(crate) fn block(offset: isize, len: usize, element: Rc<Datatype>) -> Self {
        Self { offset, blocks: 1, stride: 0, len, element }
    }

    /// The least and the greatest offset of an element, unless they overflow.
    fn reach(&self) -> Option<(isize, isize)> {
        let across = self.stride.checked_mul(self.blocks as isize - 1)?;
        let within = self.element.extent().checked_mul(self.len as isize - 1)?;
        let low = self.offset.checked_add(across.min(0))?.checked_add(within.min(0))?;
        Some((low, self.offset.checked_add(across.max(0))?.checked_add(within.max(0))?))
    }
}

/// The call that made a datatype, for `MPI_Type_get_contents`.
pub(crate) struct Recipe {
    pub(crate) combiner: Combiner,
    pub(crate) integers: Vec<Integer>,
    pub(crate) addresses: Vec<isize>,
    pub(crate) datatypes: Vec<Rc<Datatype>>,
    /// It was the large-count form.
    pub(crate) is_large: bool,
}

impl Default for Recipe {
    fn default() -> Self {
        Self {
            combiner: Combiner::MPI_COMBINER_NAMED,
            integers: Vec::new(),
            addresses: Vec::new(),
            datatypes: Vec::new(),
            is_large: false,
        }
    }
}

/// One of the integers that a datatype was made with.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "each is its type")]
pub enum Integer {
    Number(isize),
    Order(Order),
    Distribution(Distribution),
    Darg(Darg),
}

/// A datatype's parts. They have a type of their own for its `Drop`.
#[derive(Default)]
pub(super) struct Parts(pub(super) Vec<Part>);

impl Drop for Parts {
    fn drop(&mut self) {
        release(self.0.drain(..).map(|part| part.element).collect());
    }
}

impl Drop for Recipe {
    fn drop(&mut self) {
        release(std::mem::take(&mut self.datatypes));
    }
}

/// Drops datatypes in a loop. Recursion would overflow the stack for one that is nested deeply.
fn release(mut datatypes: Vec<Rc<Datatype>>) {
    while let Some(datatype) = datatypes.pop() {
        if let Some(mut last) = Rc::into_inner(datatype) {
            datatypes.extend(last.parts.0.drain(..).map(|part| part.element));
            datatypes.append(&mut last.recipe.datatypes);
        }
    }
}

#[derive(Default)]
pub(crate) struct Datatype {
    /// The parts that hold data, in the order in which it is sent. A basic datatype has none.
    pub(super) parts: Parts,
    pub(crate) size: usize,
    /// How many basic elements it holds.
    pub(super) elements: usize,
    pub(crate) lb: isize,
    pub(crate) ub: isize,
    /// Whether each bound was set by the program. Such a bound overrides those of plain data beside it.
    pub(super) marked: [bool; 2],
    pub(crate) true_lb: isize,
    pub(crate) true_ub: isize,
    align: usize,
    /// That of one element.
    layout: DataLayout,
    /// Its size in `external32`.
    pub(crate) external_size: usize,
    /// The predefined datatype that all its data has, if there is one.
    pub(crate) uniform: Option<PredefinedType>,
    /// What it is, if it is predefined.
    pub(crate) name: Option<PredefinedType>,
    pub(crate) committed: Cell<bool>,
    pub(crate) recipe: Recipe,
}

#[cold]
pub(crate) fn too_large() -> Error {
    Error::new(MPI_ERR_COUNT, "the data would span more than the address space")
}

impl Datatype {
    /// A predefined datatype that is no pair.
    pub(super) fn basic(name: PredefinedType) -> Self {
        let size = name.plain_size().expect("only pairs have gaps");
        let (ub, elements, marked) = (size as isize, size.min(1), [name == MPI_LB, name == MPI_UB]);
        let align = if name.class() == Class::Complex { size / 2 } else { size.max(1) };
        let (layout, external_size) = (DataLayout::contiguous(size).expect("it is small"), external::size_of(name));
        Self { size, elements, ub, true_ub: ub, marked, align, layout, external_size, ..Self::default() }.named(name)
    }

    pub(super) fn pair(name: PredefinedType, value: Rc<Self>, index: Rc<Self>) -> Self {
        let second = Part::block(value.size.next_multiple_of(index.align) as isize, 1, index);
        Self::measure(vec![Part::block(0, 1, value), second]).expect("a pair is small").padded().named(name)
    }

    fn named(self, name: PredefinedType) -> Self {
        Self { uniform: Some(name), name: Some(name), committed: true.into(), ..self }
    }

    pub(crate) fn made_by(self, recipe: Recipe) -> Self {
        Self { recipe, ..self }
    }

    pub(crate) fn of(parts: Vec<Part>) -> Result<Self> {
        Self::measure(parts).ok_or_else(too_large)
    }

    fn measure(mut parts: Vec<Part>) -> Option<Self> {
        parts.retain(|part| part.blocks > 0 && part.len > 0);
        let mut this = Self { align: 1, ..Self::default() };
        // Ordered so that the least `lower` and the greatest `upper` win, and marked ones before others.
        let (mut lower, mut upper) = (None::<(bool, isize)>, None);
        for part in &parts {
            let (element, (low, high)) = (&part.element, part.reach()?);
            let bound = (!element.marked[0], low.checked_add(element.lb)?);
            lower = Some(lower.map_or(bound, |lower| lower.min(bound)));
            upper = upper.max(Some((element.marked[1], high.checked_add(element.ub)?)));
            if element.size == 0 {
                continue;
            }
            let (start, end) = (low.checked_add(element.true_lb)?, high.checked_add(element.true_ub)?);
            if this.size == 0 {
                (this.true_lb, this.true_ub, this.uniform) = (start, start, element.uniform);
            }
            let block = part.len.checked_mul(element.size)?;
            (this.true_lb, this.true_ub) = (this.true_lb.min(start), this.true_ub.max(end));
            this.size = this.size.checked_add(block.checked_mul(part.blocks)?)?;
            this.elements += element.elements * part.len * part.blocks;
            this.external_size += element.external_size * part.len * part.blocks;
            this.align = this.align.max(element.align);
            this.uniform = this.uniform.filter(|_| this.uniform == element.uniform);
        }
        let ((unmarked, lb), (marked, ub)) = (lower.unwrap_or((true, 0)), upper.unwrap_or((false, 0)));
        ub.checked_sub(lb).and(this.true_ub.checked_sub(this.true_lb)).and(isize::try_from(this.size).ok())?;
        parts.retain(|part| part.element.size > 0);
        Some(Self { layout: layout_of(&parts)?, parts: Parts(parts), lb, ub, marked: [!unmarked, marked], ..this })
    }

    /// Rounds the extent up as a C compiler does a struct's size.
    pub(crate) fn padded(mut self) -> Self {
        if self.marked == [false; 2] {
            self.ub = self.ub.saturating_add((-self.extent()).rem_euclid(self.align as isize));
        }
        self
    }

    pub(crate) fn resized(self, lb: isize, extent: isize) -> Result<Self> {
        Ok(Self { lb, ub: lb.checked_add(extent).ok_or_else(too_large)?, marked: [true; 2], ..self })
    }

    /// Whether it is one of the standard's, which have the same handle wherever they turn up and are never freed.
    pub(crate) fn is_predefined(&self) -> bool {
        use Combiner::*;
        self.name.is_some()
            || matches!(
                self.recipe.combiner,
                MPI_COMBINER_F90_REAL | MPI_COMBINER_F90_COMPLEX | MPI_COMBINER_F90_INTEGER
            )
    }

    pub(crate) fn extent(&self) -> isize {
        self.ub - self.lb
    }

    /// The layout of `count` consecutive elements.
    #[inline]
    pub(crate) fn layout_of(&self, count: usize) -> Result<DataLayout> {
        self.layout.clone().repeated(count, self.extent()).ok_or_else(too_large)
    }

    /// Whether the data of `count` elements is one run of bytes, from `true_lb` on.
    #[inline]
    pub(crate) fn is_contiguous(&self, count: usize) -> bool {
        self.size == 0 || count == 0 || !self.layout.has_gaps() && (count == 1 || self.extent() == self.size as isize)
    }
}

fn layout_of(parts: &[Part]) -> Option<DataLayout> {
    let (mut last, mut fits) = (None::<(&Part, DataLayout)>, true);
    let layouts = parts.iter().map_while(|part| {
        // Like blocks share one layout, so that they become one loop.
        let like = last.take().filter(|(last, _)| last.len == part.len && Rc::ptr_eq(&last.element, &part.element));
        last = like.or_else(|| Some((part, part.element.layout_of(part.len).ok()?)));
        let layout = last.clone().and_then(|(_, block)| block.repeated(part.blocks, part.stride)?.shifted(part.offset));
        fits &= layout.is_some();
        layout
    });
    DataLayout::joined(layouts).filter(|_| fits)
}

/// `index * unit`, unless that overflows.
pub(crate) fn scaled(index: isize, unit: isize) -> Result<isize> {
    index.checked_mul(unit).ok_or_else(too_large)
}
