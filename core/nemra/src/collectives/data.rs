//! The buffers that a collective takes.

use std::slice::{from_mut, from_ref};

use bytemuck::Pod;
use nemra_base::RawBuf;
use nemra_layout::Data;

use self::sealed::{Bare, Single, Views};
use super::Number;
use crate::buffer::{raw, raw_mut};
use crate::plain::fill_checked;
use crate::{Buffer, BufferMut, Plain, Result, View, ViewMut};

pub(super) mod sealed {
    use nemra_base::RawBuf;
    use nemra_layout::Data;

    /// With no input, the collective is in place.
    #[derive(Clone, Copy, Debug)]
    pub struct Memory {
        pub(crate) input: Option<RawBuf>,
        pub(crate) output: RawBuf,
        /// The size of an element.
        pub(crate) size: usize,
    }

    /// The input and the output, if they are views. Their `Memory` then gives only their lengths.
    pub(crate) type Views<'a> = [Option<&'a Data>; 2];

    /// Stands for the element type `T` where a side of the data is a single value. Each `FORM` has an implementation of its
    /// own, which could otherwise not be told from the others.
    #[derive(Debug)]
    pub struct Bare<T, const FORM: u8>(std::marker::PhantomData<T>);

    /// A number or a `bool`.
    pub trait Single: crate::Plain {}

    /// The memory stays valid while `run` does, which may write any bytes to the output.
    pub trait Lends<T> {
        #[doc(hidden)]
        fn lend(self, run: impl FnOnce(Memory, Views<'_>) -> crate::Result<()>) -> crate::Result<()>
        where
            Self: Sized;
    }

    /// The memory stays valid while the value lives, also if it is moved.
    pub trait Owns<T> {
        #[doc(hidden)]
        fn memory(&mut self) -> Memory;
    }
}

impl<T: Number + Plain> Single for T {}
impl Single for bool {}

/// What a blocking collective works on: `(&input, &mut output)`, or `&mut data` to work in place.
///
/// Each may be a slice, an array or a `Vec`, of a [`Plain`] type, or else a single number or `bool`. A [`View`]
/// may stand for `&input`, and a [`ViewMut`] for either `&mut`.
///
/// ```
/// # let job = nemra::init()?;
/// # let world = job.world();
/// let (mut total, mut all) = (1.5, vec![0; world.size()]);
/// world.allreduce(&mut total, nemra::Sum)?;
/// world.allgather((&world.rank(), &mut all))?;
/// assert_eq!((total, all[0]), (1.5 * world.size() as f64, 0));
/// # Ok::<(), nemra::Error>(())
/// ```
pub trait Slices<T>: sealed::Lends<T> {}

impl<T, S: sealed::Lends<T>> Slices<T> for S {}

macro_rules! lenders {
    ($([$($generics:tt)*] $element:ty, $lender:ty: |$it:ident| $input:expr, $output:expr;)*) => {$(
        impl<$($generics)*> sealed::Lends<$element> for $lender {
            #[inline(always)]
            fn lend(self, run: impl FnOnce(sealed::Memory, Views<'_>) -> Result<()>) -> Result<()> {
                let $it = self;
                let input: Option<&[T]> = $input;
                let memory = |output| sealed::Memory { input: input.map(raw), output, size: size_of::<T>() };
                fill_checked::<T, ()>($output, #[inline(always)] |output| run(memory(output), [None; 2]))
            }
        }
    )*};
}

lenders! {
    [T: Plain, O: AsMut<[T]> + ?Sized] T, &mut O: |it| None, (*it).as_mut();
    [T: Plain, I: AsRef<[T]> + ?Sized, O: AsMut<[T]> + ?Sized] T, (&I, &mut O): |it| Some(it.0.as_ref()), (*it.1).as_mut();
    [T: Single] Bare<T, 0>, &mut T: |it| None, from_mut(it);
    [T: Single] Bare<T, 0>, (&T, &mut T): |it| Some(from_ref(it.0)), from_mut(it.1);
    [T: Single, O: AsMut<[T]> + ?Sized] Bare<T, 1>, (&T, &mut O): |it| Some(from_ref(it.0)), (*it.1).as_mut();
    [T: Single, I: AsRef<[T]> + ?Sized] Bare<T, 2>, (&I, &mut T): |it| Some(it.0.as_ref()), from_mut(it.1);
}

macro_rules! view_lenders {
    ($([$($generics:tt)*] $lender:ty: |$it:ident| $input:expr, $output:expr;)*) => {$(
        impl<T: Pod, $($generics)*> sealed::Lends<T> for $lender {
            fn lend(self, run: impl FnOnce(sealed::Memory, Views<'_>) -> Result<()>) -> Result<()> {
                let $it = self;
                let (input, output): (Option<Data>, Data) = ($input, $output);
                let extent = |data: &Data| RawBuf::new(std::ptr::dangling_mut(), data.len());
                let memory = sealed::Memory { input: input.as_ref().map(extent), output: extent(&output), size: size_of::<T>() };
                run(memory, [input.as_ref(), Some(&output)])
            }
        }
    )*};
}

view_lenders! {
    [const N: usize] ViewMut<'_, T, N>: |it| None, it.data()?;
    [const M: usize, const N: usize] (View<'_, T, M>, ViewMut<'_, T, N>): |it| Some(it.0.data()?), it.1.data()?;
    [const N: usize, O: AsMut<[T]> + ?Sized] (View<'_, T, N>, &mut O): |it| Some(it.0.data()?), raw_mut((*it.1).as_mut()).into();
    [const N: usize, I: AsRef<[T]> + ?Sized] (&I, ViewMut<'_, T, N>): |it| Some(raw(it.0.as_ref()).into()), it.1.data()?;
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
