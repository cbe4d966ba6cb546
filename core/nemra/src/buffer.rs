//! Buffers that a request can own.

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

/// Elements that a nonblocking send can own: a `Vec`, a [`Registered`], or an `Rc`, `Arc` or `'static` slice.
pub trait Buffer: sealed::Stable + Deref<Target = [Self::Item]> + 'static {
    /// The type of the elements.
    type Item: Pod;
}

/// Elements that a nonblocking receive can own: a `Vec` or a [`Registered`]. Its length is the room, not its capacity.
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
    Registered<T>: |it| it.memory();
    Rc<[T]>: |it| raw(it);
    Arc<[T]>: |it| raw(it);
    &'static [T]: |it| raw(it);
}

impl<T: Pod> BufferMut for Vec<T> {}
impl<T: Pod> BufferMut for Registered<T> {}

#[inline(always)]
pub(crate) fn raw<T: Pod>(elements: &[T]) -> RawBuf {
    RawBuf::new(elements.as_ptr().cast_mut().cast(), size_of_val(elements))
}

#[inline(always)]
pub(crate) fn raw_mut<T: Pod>(elements: &mut [T]) -> RawBuf {
    RawBuf::new(elements.as_mut_ptr().cast(), size_of_val(elements))
}

/// The size of `len` elements, if any memory could hold them.
pub(crate) fn byte_len<T>(len: usize) -> Result<usize> {
    let too_many =
        |_| Error::new(ErrorKind::Exhausted, format!("cannot allocate {len} elements: no memory is that large"));
    std::alloc::Layout::array::<T>(len).map(|layout| layout.size()).map_err(too_many)
}
