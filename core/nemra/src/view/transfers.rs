//! Blocking messages, broadcasts, puts and gets of views.

use bytemuck::Pod;
use nemra_layout::DataLayout;

use super::{View, ViewMut, layout};
use crate::{Error, ErrorKind, Group, Result, Segment, Status, raw};

/// # Views
///
/// The other blocking collectives take views as they take slices. [`Scope`](crate::Scope) has the nonblocking messages.
impl Group<'_> {
    /// [`send`](Self::send) of a view.
    pub fn send_view<'a, T: Pod, const N: usize>(
        &self,
        to: usize,
        tag: u32,
        data: impl Into<View<'a, T, N>>,
    ) -> Result<()> {
        // SAFETY: the elements are borrowed for the call.
        unsafe { raw::data::send(self, to, tag, &data.into().data()?) }
    }

    /// [`recv`](Self::recv) into a view.
    pub fn recv_view<'a, T: Pod, const N: usize>(
        &self,
        from: impl Into<Option<usize>>,
        tag: impl Into<Option<u32>>,
        into: impl Into<ViewMut<'a, T, N>>,
    ) -> Result<Status> {
        // SAFETY: the elements are borrowed for the call, and any bytes are valid in them.
        let (status, result) = unsafe { raw::data::recv(self, from.into(), tag.into(), &into.into().data()?) };
        result.map(|()| status)
    }

    /// [`broadcast`](Self::broadcast) of a view.
    pub fn broadcast_view<'a, T: Pod, const N: usize>(
        &self,
        root: usize,
        data: impl Into<ViewMut<'a, T, N>>,
    ) -> Result<()> {
        let data = data.into().data()?;
        let broadcast = raw::Collective::broadcast(root, std::ptr::null_mut(), data.len()).with_output(&data);
        // SAFETY: as in `recv_view`.
        unsafe { raw::collective(self, &broadcast) }
    }
}

/// # Views
///
/// The elements in the member's part form a grid of the view's shape. Its first is `offset` bytes into the part, and
/// `strides` says by how many elements each axis moves.
impl Segment<'_> {
    /// [`put`](Self::put) of a view.
    pub fn put_view<'a, T: Pod, const N: usize>(
        &self,
        rank: usize,
        offset: usize,
        strides: [isize; N],
        data: impl Into<View<'a, T, N>>,
    ) -> Result<()> {
        let view = data.into();
        // SAFETY: the elements are borrowed for the call, and no view lies in a segment.
        unsafe { raw::data::iput(self, rank, target::<T, N>(offset, view.shape(), strides)?, &view.data()?) }?.wait().1
    }

    /// [`get`](Self::get) into a view.
    pub fn get_view<'a, T: Pod, const N: usize>(
        &self,
        rank: usize,
        offset: usize,
        strides: [isize; N],
        into: impl Into<ViewMut<'a, T, N>>,
    ) -> Result<()> {
        let view = into.into();
        // SAFETY: as in `put_view`, and any bytes are valid in the elements.
        unsafe { raw::data::iget(self, rank, target::<T, N>(offset, view.shape(), strides)?, &view.data()?) }?.wait().1
    }
}

fn target<T, const N: usize>(offset: usize, shape: [usize; N], strides: [isize; N]) -> Result<DataLayout> {
    let layout = layout::<T, N>(shape, strides)?;
    let moved = offset.try_into().ok().and_then(|offset| layout.shifted(offset));
    moved.ok_or_else(|| Error::new(ErrorKind::OutOfBounds, format!("offset {offset} lies outside every segment")))
}
