//! Datatypes, as trees that are as small as the calls that made them.

pub(crate) mod arrays;
pub(crate) mod construct;
pub(crate) mod data;
pub(crate) mod predefined;
pub(crate) mod query;
mod walk;

use std::cell::{Cell, OnceCell};
use std::rc::Rc;

use self::predefined::{Class, MPI_BYTE, MPI_LB, MPI_UB};
use crate::abi::*;
use crate::error::{Error, Result};
use crate::export::Arg;
use crate::table::{Serial, Table};

pub(crate) static DERIVED: Table<Datatype> = Table::new(0xcc00_0000_u32 as int, "a datatype", MPI_ERR_TYPE);
static PREDEFINED: Serial<[OnceCell<Rc<Datatype>>; 256]> = Serial([const { OnceCell::new() }; 256]);

/// `blocks` blocks of `len` consecutive elements each, the first at `offset` and the next `stride` bytes further.
#[derive(Clone)]
struct Part {
    offset: isize,
    blocks: usize,
    stride: isize,
    len: usize,
    element: Rc<Datatype>,
}

impl Part {
    fn block(offset: isize, len: usize, element: Rc<Datatype>) -> Self {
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
#[derive(Default)]
struct Recipe {
    combiner: int,
    integers: Vec<int>,
    addresses: Vec<isize>,
    datatypes: Vec<Rc<Datatype>>,
}

/// A datatype's parts. They have a type of their own for its `Drop`.
#[derive(Default)]
struct Parts(Vec<Part>);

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
    parts: Parts,
    pub(crate) size: usize,
    /// How many basic elements it holds.
    elements: usize,
    pub(crate) lb: isize,
    ub: isize,
    /// Whether each bound was set by the program. Such a bound overrides those of plain data beside it.
    marked: [bool; 2],
    pub(crate) true_lb: isize,
    pub(crate) true_ub: isize,
    align: usize,
    /// The data of one element lies in order and without gaps from `true_lb` on.
    gapless: bool,
    /// The predefined datatype that all its data has, if there is one.
    pub(crate) uniform: Option<MPI_Datatype>,
    /// Its own handle, if it is predefined.
    named: Option<MPI_Datatype>,
    committed: Cell<bool>,
    recipe: Recipe,
}

#[cold]
pub(crate) fn too_large() -> Error {
    Error::new(MPI_ERR_COUNT, "the data would span more than the address space")
}

impl Datatype {
    pub(crate) fn named(handle: MPI_Datatype) -> Option<Rc<Self>> {
        let class = predefined::class(handle)?;
        Some(PREDEFINED[predefined::slot(handle)].get_or_init(|| Rc::new(Self::predefined(handle, class))).clone())
    }

    fn predefined(handle: MPI_Datatype, class: Class) -> Self {
        let layout = if let Class::Pair(value, index) = class {
            let [value, index] = [value, index].map(|half| Self::named(half).expect("its halves are predefined"));
            let second = Part::block(value.size.next_multiple_of(index.align) as isize, 1, index);
            Self::of(vec![Part::block(0, 1, value), second]).map(Self::padded).ok().expect("a pair is small")
        } else {
            let size = predefined::plain_size(handle).expect("only pairs have gaps");
            let (ub, elements, marked) = (size as isize, size.min(1), [handle == MPI_LB, handle == MPI_UB]);
            let align = if class == Class::Complex { size / 2 } else { size.max(1) };
            Self { size, elements, ub, true_ub: ub, marked, align, gapless: true, ..Self::default() }
        };
        let mut recipe = Recipe::default();
        recipe.combiner = MPI_COMBINER_NAMED;
        Self { uniform: Some(handle), named: Some(handle), committed: true.into(), recipe, ..layout }
    }

    fn of(parts: Vec<Part>) -> Result<Self> {
        Self::measure(parts).ok_or_else(too_large)
    }

    fn measure(mut parts: Vec<Part>) -> Option<Self> {
        parts.retain(|part| part.blocks > 0 && part.len > 0);
        let mut this = Self { align: 1, gapless: true, ..Self::default() };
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
            this.gapless &= start == this.true_ub
                && element.is_contiguous(part.len)
                && (part.blocks == 1 || part.stride == block as isize);
            (this.true_lb, this.true_ub) = (this.true_lb.min(start), this.true_ub.max(end));
            this.size = this.size.checked_add(block.checked_mul(part.blocks)?)?;
            this.elements += element.elements * part.len * part.blocks;
            this.align = this.align.max(element.align);
            this.uniform = this.uniform.filter(|_| this.uniform == element.uniform);
        }
        let ((unmarked, lb), (marked, ub)) = (lower.unwrap_or((true, 0)), upper.unwrap_or((false, 0)));
        ub.checked_sub(lb).and(this.true_ub.checked_sub(this.true_lb)).and(isize::try_from(this.size).ok())?;
        parts.retain(|part| part.element.size > 0);
        Some(Self { parts: Parts(parts), lb, ub, marked: [!unmarked, marked], ..this })
    }

    /// Rounds the extent up as a C compiler does a struct's size.
    fn padded(mut self) -> Self {
        if self.marked == [false; 2] {
            self.ub = self.ub.saturating_add((-self.extent()).rem_euclid(self.align as isize));
        }
        self
    }

    fn resized(self, lb: isize, extent: isize) -> Result<Self> {
        Ok(Self { lb, ub: lb.checked_add(extent).ok_or_else(too_large)?, marked: [true; 2], ..self })
    }

    pub(crate) fn extent(&self) -> isize {
        self.ub - self.lb
    }

    /// Whether the data of `count` elements is one run of bytes, from `true_lb` on.
    #[inline]
    pub(crate) fn is_contiguous(&self, count: usize) -> bool {
        self.size == 0 || count == 0 || self.gapless && (count == 1 || self.extent() == self.size as isize)
    }
}

impl Arg<MPI_Datatype> {
    /// The datatype of `count` elements. Programs leave it null if there are none.
    #[inline(always)]
    pub(crate) fn counted(self, count: usize) -> Self {
        if count == 0 && self.raw() == MPI_DATATYPE_NULL { self.holding(MPI_BYTE) } else { self }
    }

    pub(crate) fn datatype(self) -> Result<Rc<Datatype>> {
        Datatype::named(self.raw()).map_or_else(|| DERIVED.get(self), Ok)
    }

    pub(crate) fn committed(self) -> Result<Rc<Datatype>> {
        let datatype = self.datatype()?;
        let uncommitted = || self.error(MPI_ERR_TYPE, "is not committed; call MPI_Type_commit first");
        if datatype.committed.get() { Ok(datatype) } else { Err(uncommitted()) }
    }
}
