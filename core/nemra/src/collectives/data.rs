//! The buffers that a collective takes.

use bytemuck::Pod;

use crate::buffer::{raw, raw_mut};
use crate::{Buffer, BufferMut};

pub(super) mod sealed {
    use nemra_base::RawBuf;

    /// With no input, the collective is in place.
    #[derive(Clone, Copy, Debug)]
    pub struct Memory {
        pub(crate) input: Option<RawBuf>,
        pub(crate) output: RawBuf,
        /// The size of an element.
        pub(crate) size: usize,
    }

    /// The memory stays valid while the value is borrowed.
    pub trait Lends<T> {
        #[doc(hidden)]
        fn memory(&mut self) -> Memory;
    }

    /// The memory stays valid while the value lives, also if it is moved.
    pub trait Owns<T> {
        #[doc(hidden)]
        fn memory(&mut self) -> Memory;
    }
}

impl sealed::Memory {
    #[inline(always)]
    fn of<T: Pod>(input: Option<&[T]>, output: &mut [T]) -> Self {
        Self { input: input.map(raw), output: raw_mut(output), size: size_of::<T>() }
    }
}

/// What a blocking collective works on: `(&input, &mut output)`, or `&mut data` to work in place.
///
/// Each may be a slice, an array or a `Vec`.
pub trait Slices<T>: sealed::Lends<T> {}

impl<T, S: sealed::Lends<T>> Slices<T> for S {}

impl<T: Pod, O: AsMut<[T]> + ?Sized> sealed::Lends<T> for &mut O {
    #[inline(always)]
    fn memory(&mut self) -> sealed::Memory {
        sealed::Memory::of(None, (**self).as_mut())
    }
}

impl<T: Pod, I: AsRef<[T]> + ?Sized, O: AsMut<[T]> + ?Sized> sealed::Lends<T> for (&I, &mut O) {
    #[inline(always)]
    fn memory(&mut self) -> sealed::Memory {
        sealed::Memory::of(Some(self.0.as_ref()), (*self.1).as_mut())
    }
}

/// What a nonblocking or persistent collective owns: `(input, output)`, a [`Buffer`] and a [`BufferMut`], or one
/// `BufferMut` to work in place.
pub trait Buffers<T>: sealed::Owns<T> + 'static {}

impl<T, B: sealed::Owns<T> + 'static> Buffers<T> for B {}

impl<T: Pod, O: BufferMut<Item = T>> sealed::Owns<T> for O {
    fn memory(&mut self) -> sealed::Memory {
        sealed::Memory { input: None, output: self.place(), size: size_of::<T>() }
    }
}

impl<T: Pod, I: Buffer<Item = T>, O: BufferMut<Item = T>> sealed::Owns<T> for (I, O) {
    fn memory(&mut self) -> sealed::Memory {
        sealed::Memory { input: Some(self.0.place()), output: self.1.place(), size: size_of::<T>() }
    }
}
