//! Collectives, and reductions that any thread may run.

use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;

use bytemuck::Pod;
use nemra_collective::Reducer;

use super::{Group, Persistent, Request};
use crate::collectives::{Bare, Reduces, on_bytes};
use crate::raw::Keep;
use crate::{BufferError, BufferMut, Buffers, Plain, Reduction, Result, Slices};

/// Declares the three forms of each collective, with the arguments that it has on [`crate::Group`].
macro_rules! collectives {
    ($($blocking:ident, $nonblocking:ident, $persistent:ident($($root:ident)?; $($counts:ident),*; $($op:ident)?);)*) => {$(
        #[doc = concat!("As [`crate::Group::", stringify!($blocking), "`].")]
        #[inline]
        pub fn $blocking<T>(
            &self,
            $($root: usize,)?
            data: impl Slices<T>,
            $($counts: &[usize],)*
            $($op: impl Reduction<T> + Send,)?
        ) -> Result<()> {
            self.bound.with(|group, _| group.$blocking($($root,)? data, $($counts,)* $($op)?))
        }

        #[doc = concat!("As [`crate::Group::", stringify!($nonblocking), "`].")]
        pub fn $nonblocking<T: Pod, B: Buffers<T> + Send>(
            &self,
            $($root: usize,)?
            data: B,
            $($counts: &[usize],)*
            $($op: impl Reduction<T> + Send,)?
        ) -> Result<Request<B>, BufferError<B>> {
            self.bound.with(|group, inside| Request::of(inside, group.$nonblocking($($root,)? data, $($counts,)* $($op)?)))
        }

        #[doc = concat!("As [`crate::Group::", stringify!($persistent), "`].")]
        pub fn $persistent<T: Pod, B: Buffers<T> + Send>(
            &self,
            $($root: usize,)?
            data: B,
            $($counts: &[usize],)*
            $($op: impl Reduction<T> + Send,)?
        ) -> Result<Persistent<B>, BufferError<B>> {
            self.bound.with(|group, inside| Persistent::of(inside, group.$persistent($($root,)? data, $($counts,)* $($op)?)))
        }
    )*};
}

/// # Collectives
impl Group {
    /// As [`crate::Group::barrier`].
    #[inline]
    pub fn barrier(&self) -> Result<()> {
        self.bound.with(|group, _| group.barrier())
    }

    /// As [`crate::Group::ibarrier`].
    pub fn ibarrier(&self) -> Result<Request<()>> {
        self.bound.with(|group, inside| Request::of(inside, group.ibarrier()))
    }

    /// As [`crate::Group::barrier_init`].
    pub fn barrier_init(&self) -> Result<Persistent<()>> {
        self.bound.with(|group, inside| Persistent::of(inside, group.barrier_init()))
    }

    /// As [`crate::Group::broadcast`].
    #[inline]
    pub fn broadcast<T: Plain>(&self, root: usize, data: &mut [T]) -> Result<()> {
        self.bound.with(|group, _| group.broadcast(root, data))
    }

    /// As [`crate::Group::broadcast_one`].
    #[inline]
    pub fn broadcast_one<T: Plain>(&self, root: usize, value: &mut T) -> Result<()> {
        self.broadcast(root, std::slice::from_mut(value))
    }

    /// As [`crate::Group::ibroadcast`].
    pub fn ibroadcast<B: BufferMut + Send>(&self, root: usize, data: B) -> Result<Request<B>, BufferError<B>> {
        self.bound.with(|group, inside| Request::of(inside, group.ibroadcast(root, data)))
    }

    /// As [`crate::Group::broadcast_init`].
    pub fn broadcast_init<B: BufferMut + Send>(&self, root: usize, data: B) -> Result<Persistent<B>, BufferError<B>> {
        self.bound.with(|group, inside| Persistent::of(inside, group.broadcast_init(root, data)))
    }

    collectives! {
        reduce, ireduce, reduce_init(root; ; op);
        allreduce, iallreduce, allreduce_init(; ; op);
        scan, iscan, scan_init(; ; op);
        exclusive_scan, iexclusive_scan, exclusive_scan_init(; ; op);
        reduce_scatter, ireduce_scatter, reduce_scatter_init(; ; op);
        reduce_scatter_v, ireduce_scatter_v, reduce_scatter_v_init(; counts; op);
        gather, igather, gather_init(root; ;);
        gather_v, igather_v, gather_v_init(root; counts;);
        scatter, iscatter, scatter_init(root; ;);
        scatter_v, iscatter_v, scatter_v_init(root; counts;);
        allgather, iallgather, allgather_init(; ;);
        allgather_v, iallgather_v, allgather_v_init(; counts;);
        all_to_all, iall_to_all, all_to_all_init(; ;);
        all_to_all_v, iall_to_all_v, all_to_all_v_init(; sent, received;);
    }
}

type Combine = dyn Fn(&[u8], &mut [u8]) -> Result<(), String> + Send + Sync;

/// A [`crate::Custom`] whose closure any thread may call. Other threads can call nemra meanwhile.
///
/// Any thread that waits or tests may be the one, so it must not take a lock that is held across such a call.
#[derive(Clone)]
pub struct Custom<T> {
    combine: Arc<Combine>,
    commutative: bool,
    elements: PhantomData<fn(T) -> T>,
}

impl<T: Pod + Send> Custom<T> {
    /// As [`crate::Custom::new`].
    pub fn new(combine: impl Fn(T, T) -> T + Send + Sync + 'static) -> Self {
        Self { combine: Arc::new(on_bytes(combine)), commutative: false, elements: PhantomData }
    }

    /// As [`crate::Custom::commutative`].
    pub fn commutative(combine: impl Fn(T, T) -> T + Send + Sync + 'static) -> Self {
        Self { commutative: true, ..Self::new(combine) }
    }
}

impl<T> Reduces<T> for &Custom<T> {
    fn reducer(&self) -> Reducer<'_> {
        Reducer::custom(size_of::<T>(), self.commutative, &*self.combine)
    }

    fn keep(&self) -> Keep {
        Some(Box::new(self.combine.clone()))
    }
}

impl<T, const FORM: u8> Reduces<Bare<T, FORM>> for &Custom<T> {
    fn reducer(&self) -> Reducer<'_> {
        Reduces::<T>::reducer(self)
    }
}

impl<T> fmt::Debug for Custom<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Custom").field("commutative", &self.commutative).finish_non_exhaustive()
    }
}
