//! The views of `ndarray`.

use std::array::from_fn;
use std::marker::PhantomData;

use bytemuck::Pod;
use ndarray::{ArrayView, ArrayViewMut, Dim, Dimension};

use super::{Grid, View, ViewMut};

fn grid<T, const N: usize>(first: *mut T, shape: &[usize], strides: &[isize]) -> Grid<T, N> {
    Grid { first, shape: from_fn(|axis| shape[axis]), strides: from_fn(|axis| strides[axis]) }
}

impl<'a, T: Pod, const N: usize> From<ArrayView<'a, T, Dim<[usize; N]>>> for View<'a, T, N>
where
    Dim<[usize; N]>: Dimension,
{
    fn from(array: ArrayView<'a, T, Dim<[usize; N]>>) -> Self {
        Self(grid(array.as_ptr().cast_mut(), array.shape(), array.strides()), PhantomData)
    }
}

impl<'a, T: Pod, const N: usize> From<ArrayViewMut<'a, T, Dim<[usize; N]>>> for ViewMut<'a, T, N>
where
    Dim<[usize; N]>: Dimension,
{
    fn from(mut array: ArrayViewMut<'a, T, Dim<[usize; N]>>) -> Self {
        Self(grid(array.as_mut_ptr(), array.shape(), array.strides()), PhantomData)
    }
}
