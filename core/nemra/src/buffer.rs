//! Buffers that a request can own.

use std::mem::{ManuallyDrop, MaybeUninit};
use std::ops::{Deref, DerefMut};
use std::rc::Rc;
use std::sync::Arc;

use bytemuck::Pod;
use nemra_base::RawBuf;

use crate::{Error, ErrorKind, Registered, Result};

mod sealed {
    /// The elements stay where they are while the value is moved, and nothing else can change them.
    pub trait Stable {
        /// Where they are. Unlike a pointer from a slice, it stays valid when the elements are changed through another.
        #[doc(hidden)]
        fn place(&mut self) -> nemra_base::RawBuf;
    }
}

/// Elements that a nonblocking send can own: a `Vec`, a [`Registered`], or a boxed, `Rc`, `Arc` or `'static` slice.
pub trait Buffer: sealed::Stable + Deref<Target = [Self::Item]> + 'static {
    /// The type of the elements.
    type Item: Pod;
}

/// Elements that a nonblocking receive can own: a `Vec`, a boxed slice or a [`Registered`]. Its length is the room, not
/// its capacity.
pub trait BufferMut: Buffer + DerefMut {}

macro_rules! buffers {
    ($($type:ty: |$it:ident| $place:expr;)*) => {$(
        impl<T: Pod> sealed::Stable for $type {
            #[inline]
            fn place(&mut self) -> RawBuf {
                let $it = self;
                $place
            }
        }

        impl<T: Pod> Buffer for $type {
            type Item = T;
        }
    )*};
}

buffers! {
    Vec<T>: |it| RawBuf::new(it.as_mut_ptr().cast(), it.len() * size_of::<T>());
    Box<[T]>: |it| RawBuf::new((&raw mut **it).cast(), it.len() * size_of::<T>());
    Registered<T>: |it| it.memory();
    Rc<[T]>: |it| raw(it);
    Arc<[T]>: |it| raw(it);
    &'static [T]: |it| raw(it);
}

impl<T: Pod> BufferMut for Vec<T> {}
impl<T: Pod> BufferMut for Box<[T]> {}
impl<T: Pod> BufferMut for Registered<T> {}

/// A buffer that can be moved while an operation uses its elements. Moving a bare `Box` would claim that nothing does.
pub(crate) struct Anchored<B>(MaybeUninit<B>);

impl<B> Anchored<B> {
    #[inline(always)]
    pub(crate) fn new(buffer: B) -> Self {
        Self(MaybeUninit::new(buffer))
    }

    #[inline(always)]
    pub(crate) fn into_inner(self) -> B {
        // SAFETY: it is initialised, and `self` is not dropped.
        unsafe { ManuallyDrop::new(self).0.assume_init_read() }
    }
}

impl<B> Deref for Anchored<B> {
    type Target = B;

    #[inline(always)]
    fn deref(&self) -> &B {
        // SAFETY: it is initialised.
        unsafe { self.0.assume_init_ref() }
    }
}

impl<B> DerefMut for Anchored<B> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut B {
        // SAFETY: it is initialised.
        unsafe { self.0.assume_init_mut() }
    }
}

impl<B> Drop for Anchored<B> {
    #[inline(always)]
    fn drop(&mut self) {
        // SAFETY: it is initialised, and not used again.
        unsafe { self.0.assume_init_drop() }
    }
}

#[inline(always)]
pub(crate) fn raw<T>(elements: &[T]) -> RawBuf {
    RawBuf::new(elements.as_ptr().cast_mut().cast(), size_of_val(elements))
}

#[inline(always)]
pub(crate) fn raw_mut<T>(elements: &mut [T]) -> RawBuf {
    RawBuf::new(elements.as_mut_ptr().cast(), size_of_val(elements))
}

/// The size of `len` elements, if any memory could hold them.
pub(crate) fn byte_len<T>(len: usize) -> Result<usize> {
    let too_many =
        |_| Error::new(ErrorKind::Exhausted, format!("cannot allocate {len} elements: no memory is that large"));
    std::alloc::Layout::array::<T>(len).map(|layout| layout.size()).map_err(too_many)
}
