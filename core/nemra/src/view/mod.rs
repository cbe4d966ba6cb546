//! Views: some of a slice's elements, such as a column or a face of a grid, which travel without a copy in between.

#[cfg(feature = "ndarray")]
mod arrays;
mod transfers;

use std::fmt;
use std::marker::PhantomData;
use std::ops::{Bound, Index, IndexMut, RangeBounds};
use std::ptr::NonNull;

use bytemuck::Pod;
use nemra_layout::{Data, DataLayout};

use crate::{Error, Result};

/// Where a view's elements are. All of them lie in one allocation.
struct Grid<T, const N: usize> {
    first: *mut T,
    shape: [usize; N],
    /// In elements.
    strides: [isize; N],
}

impl<T, const N: usize> Clone for Grid<T, N> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T, const N: usize> Copy for Grid<T, N> {}

impl<T, const N: usize> Grid<T, N> {
    fn of(elements: *mut [T], shape: [usize; N]) -> Result<Self> {
        let (mut strides, mut count) = ([0; N], Some(1isize));
        for axis in (0..N).rev() {
            strides[axis] = count.unwrap_or(0);
            count = count.and_then(|count| count.checked_mul(shape[axis].try_into().ok()?));
        }
        if count.and_then(|count| usize::try_from(count).ok()) != Some(elements.len()) {
            return Err(Error::invalid(format!("a grid of {shape:?} cannot be made of {} elements", elements.len())));
        }
        Ok(Self { first: elements.cast(), shape, strides })
    }

    #[track_caller]
    fn slice(mut self, axis: usize, range: impl RangeBounds<usize>) -> Self {
        let len = self.shape[axis];
        let start = match range.start_bound() {
            Bound::Included(&start) => start,
            Bound::Excluded(&before) => before.saturating_add(1),
            Bound::Unbounded => 0,
        };
        let end = match range.end_bound() {
            Bound::Included(&last) => last.saturating_add(1),
            Bound::Excluded(&end) => end,
            Bound::Unbounded => len,
        };
        assert!(
            start <= end && end <= len,
            "the range {start}..{end} does not lie within axis {axis}, of length {len}"
        );
        self.first = self.first.wrapping_offset(self.strides[axis].wrapping_mul(start as isize));
        self.shape[axis] = end - start;
        self
    }

    #[track_caller]
    fn step_by(mut self, axis: usize, step: usize) -> Self {
        assert!(step != 0, "a step must be at least 1");
        self.shape[axis] = self.shape[axis].div_ceil(step);
        // It can overflow only if no second element is left.
        self.strides[axis] = self.strides[axis].wrapping_mul(step as isize);
        self
    }

    #[inline]
    #[track_caller]
    fn element(&self, index: [usize; N]) -> *mut T {
        let is_inside = (0..N).all(|axis| index[axis] < self.shape[axis]);
        assert!(is_inside, "the index {index:?} lies outside a view of {:?}", self.shape);
        self.first.wrapping_offset((0..N).map(|axis| index[axis] as isize * self.strides[axis]).sum())
    }

    fn data(&self) -> Result<Data> {
        layout::<T, N>(self.shape, self.strides).map(|layout| Data::new(self.first.cast(), layout))
    }
}

/// The layout of a grid, with the last axis fastest.
fn layout<T, const N: usize>(shape: [usize; N], strides: [isize; N]) -> Result<DataLayout> {
    let along = |inner: DataLayout, axis: usize| match shape[axis] {
        1 => Some(inner),
        count => inner.repeated(count, strides[axis].checked_mul(size_of::<T>() as isize)?),
    };
    let element = DataLayout::contiguous(if shape.contains(&0) { 0 } else { size_of::<T>() });
    let layout = element.and_then(|it| if it.is_empty() { Some(it) } else { (0..N).rev().try_fold(it, along) });
    layout.ok_or_else(|| {
        Error::invalid(format!("a grid of {shape:?} with strides {strides:?} is larger than any memory"))
    })
}

/// Elements of a slice that form a grid with `N` axes, to send. They travel with the last axis fastest.
///
/// What arrives is those elements in a row, so a slice or a view of any shape can receive them. With the feature `ndarray`,
/// an `ArrayView` converts into one.
///
/// ```
/// use nemra::{View, ViewMut};
/// # let job = nemra::init()?;
/// # let (world, peer) = (job.world(), 0);
/// let (sent, mut received) = ([1, 2, 3, 4, 5, 6], [0; 4]);
/// let last_column = View::new(&sent, [2, 3])?.slice(1, 2..);
/// let every_other = ViewMut::new(&mut received, [4])?.step_by(0, 2);
/// world.send_view(peer, 0, last_column)?;
/// world.recv_view(peer, 0, every_other)?;
/// assert_eq!(received, [3, 0, 6, 0]);
/// # Ok::<(), nemra::Error>(())
/// ```
pub struct View<'a, T, const N: usize>(Grid<T, N>, PhantomData<&'a [T]>);

/// Like a [`View`], to receive into. [`split_at`](Self::split_at) gives several of one grid at once.
pub struct ViewMut<'a, T, const N: usize>(Grid<T, N>, PhantomData<&'a mut [T]>);

impl<T, const N: usize> Clone for View<'_, T, N> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T, const N: usize> Copy for View<'_, T, N> {}

/// Declares what both kinds have.
macro_rules! views {
    ($($view:ident $slice:ty, $sendable:ident;)*) => {$(
        // SAFETY: it stands for such a slice.
        unsafe impl<T: $sendable, const N: usize> Send for $view<'_, T, N> {}
        // SAFETY: as above.
        unsafe impl<T: Sync, const N: usize> Sync for $view<'_, T, N> {}

        impl<'a, T: Pod, const N: usize> $view<'a, T, N> {
            /// All of `elements`, which lie with the last axis fastest. It is an error unless `shape` has as many.
            pub fn new(elements: $slice, shape: [usize; N]) -> Result<Self> {
                Grid::of(NonNull::from(elements).as_ptr(), shape).map(|grid| Self(grid, PhantomData))
            }

            /// The length of each axis.
            pub fn shape(&self) -> [usize; N] {
                self.0.shape
            }

            /// The elements whose index on `axis` is within `range`.
            ///
            /// # Panics
            /// If there is no such axis, or the range does not lie within it.
            #[must_use]
            #[track_caller]
            pub fn slice(self, axis: usize, range: impl RangeBounds<usize>) -> Self {
                Self(self.0.slice(axis, range), PhantomData)
            }

            /// The elements whose index on `axis` is a multiple of `step`.
            ///
            /// # Panics
            /// If there is no such axis, or `step` is zero.
            #[must_use]
            #[track_caller]
            pub fn step_by(self, axis: usize, step: usize) -> Self {
                Self(self.0.step_by(axis, step), PhantomData)
            }

            /// The elements before `index` on `axis`, and the others.
            ///
            /// # Panics
            /// As for [`slice`](Self::slice).
            #[track_caller]
            pub fn split_at(self, axis: usize, index: usize) -> (Self, Self) {
                (Self(self.0.slice(axis, ..index), PhantomData), Self(self.0.slice(axis, index..), PhantomData))
            }

            pub(crate) fn data(&self) -> Result<Data> {
                self.0.data()
            }
        }

        impl<T: Pod, const N: usize> Index<[usize; N]> for $view<'_, T, N> {
            type Output = T;

            #[inline]
            #[track_caller]
            fn index(&self, index: [usize; N]) -> &T {
                // SAFETY: it is one of the elements that the view borrows.
                unsafe { &*self.0.element(index) }
            }
        }

        impl<T, const N: usize> fmt::Debug for $view<'_, T, N> {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.debug_struct(stringify!($view)).field("shape", &self.0.shape).finish_non_exhaustive()
            }
        }
    )*};
}

views! {
    View &'a [T], Sync;
    ViewMut &'a mut [T], Send;
}

impl<T: Pod, const N: usize> ViewMut<'_, T, N> {
    /// The same elements, to read for a while.
    pub fn view(&self) -> View<'_, T, N> {
        View(self.0, PhantomData)
    }

    /// The same elements, to write for a while.
    pub fn view_mut(&mut self) -> ViewMut<'_, T, N> {
        ViewMut(self.0, PhantomData)
    }
}

impl<T: Pod, const N: usize> IndexMut<[usize; N]> for ViewMut<'_, T, N> {
    #[inline]
    #[track_caller]
    fn index_mut(&mut self, index: [usize; N]) -> &mut T {
        // SAFETY: it is one of the elements that the view has to itself.
        unsafe { &mut *self.0.element(index) }
    }
}
