//! Segments for any thread.

use std::fmt;
use std::rc::Rc;

use bytemuck::Pod;
use nemra_channel::Action;
use nemra_reduce::Op;

use super::bound::{Bound, Inside};
use super::{Group, Request, Task};
use crate::{Accumulation, Atomics, Buffer, BufferError, BufferMut, Error, Result, View, ViewMut};

type Handle = Rc<crate::Segment<'static>>;

/// A [`crate::Segment`] for any thread. A clone is another handle to it.
///
/// The owner serves accesses also while its program computes. A flush covers those of all this rank's threads. Making,
/// freeing and dropping it may block.
#[derive(Clone)]
pub struct Segment(Bound<Handle>);

impl Group {
    /// As [`crate::Group::segment`].
    pub fn segment(&self, len: usize) -> Result<Segment> {
        self.bound.with(|group, inside| Ok(Segment(inside.bind(Rc::new(group.segment(len)?)))))
    }
}

/// Declares methods that only pass their arguments on.
macro_rules! blocking {
    ($($name:ident$(<$($generic:ident: $bound:path),*>)?($($argument:ident: $type:ty),*) -> $output:ty;)*) => {$(
        #[doc = concat!("As [`crate::Segment::", stringify!($name), "`].")]
        #[inline]
        pub fn $name$(<$($generic: $bound),*>)?(&self, $($argument: $type),*) -> $output {
            self.0.with(|segment, _| segment.$name($($argument),*))
        }
    )*};
}

impl Segment {
    blocking! {
        len(rank: usize) -> Result<usize>;
        atomics() -> Atomics;
        put<T: Pod>(rank: usize, offset: usize, data: &[T]) -> Result<()>;
        put_and_notify<T: Pod>(rank: usize, offset: usize, data: &[T], handler: u8, payload: &[u8]) -> Result<()>;
        get<T: Pod>(rank: usize, offset: usize, into: &mut [T]) -> Result<()>;
        fetch_add(rank: usize, offset: usize, addend: u64) -> Result<u64>;
        swap(rank: usize, offset: usize, new: u64) -> Result<u64>;
        compare_and_swap(rank: usize, offset: usize, expected: u64, new: u64) -> Result<u64>;
        accumulate<T: Pod, A: Accumulation<T>>(rank: usize, offset: usize, data: &[T], operation: A) -> Result<()>;
        fetch_accumulate<T: Pod, A: Accumulation<T>>(
            rank: usize, offset: usize, data: &[T], operation: A, previous: &mut [T]
        ) -> Result<()>;
        flush(rank: usize) -> Result<()>;
        flush_all() -> Result<()>;
        fence() -> Result<()>;
    }

    /// As [`crate::Segment::put_view`].
    pub fn put_view<'a, T: Pod, const N: usize>(
        &self,
        rank: usize,
        offset: usize,
        strides: [isize; N],
        data: impl Into<View<'a, T, N>>,
    ) -> Result<()> {
        let data = data.into();
        self.0.with(|segment, _| segment.put_view(rank, offset, strides, data))
    }

    /// As [`crate::Segment::get_view`].
    pub fn get_view<'a, T: Pod, const N: usize>(
        &self,
        rank: usize,
        offset: usize,
        strides: [isize; N],
        into: impl Into<ViewMut<'a, T, N>>,
    ) -> Result<()> {
        let into = into.into();
        self.0.with(|segment, _| segment.get_view(rank, offset, strides, into))
    }

    /// As [`crate::Segment::lock_exclusive`]. It keeps this rank's other threads out too.
    pub fn lock_exclusive(&self, rank: usize) -> Result<SegmentLock> {
        self.lock(rank, true)
    }

    /// As [`crate::Segment::lock_shared`].
    pub fn lock_shared(&self, rank: usize) -> Result<SegmentLock> {
        self.lock(rank, false)
    }

    /// As [`crate::Segment::free`]. While another handle or a lock has it, this only drops the handle, and is an error.
    pub fn free(self) -> Result<()> {
        let in_use = || Error::invalid("cannot free a segment that another handle or a lock still has");
        self.0.consume(|segment| Rc::into_inner(segment).ok_or_else(in_use)?.free())
    }

    fn lock(&self, rank: usize, exclusive: bool) -> Result<SegmentLock> {
        self.0.with(|segment, inside| {
            segment.acquire(rank, exclusive).map(|()| SegmentLock::new(inside, segment.clone(), rank, exclusive))
        })
    }
}

/// # Futures
impl Segment {
    /// As [`crate::Segment::iput`].
    pub fn iput<B: Buffer + Send>(&self, rank: usize, offset: usize, data: B) -> Result<Request<B>, BufferError<B>> {
        self.0.with(|segment, inside| Request::of(inside, segment.iput(rank, offset, data)))
    }

    /// As [`crate::Segment::iget`].
    pub fn iget<B: BufferMut + Send>(&self, rank: usize, offset: usize, into: B) -> Result<Request<B>, BufferError<B>> {
        self.0.with(|segment, inside| Request::of(inside, segment.iget(rank, offset, into)))
    }

    /// Starts [`accumulate`](Self::accumulate).
    pub fn iaccumulate<B: Buffer + Send, A: Accumulation<B::Item>>(
        &self,
        rank: usize,
        offset: usize,
        data: B,
        _operation: A,
    ) -> Result<Request<B>, BufferError<B>> {
        self.0.with(|segment, inside| Request::of(inside, segment.start_accumulate::<B, A>(rank, offset, data)))
    }

    /// Starts [`fetch_accumulate`](Self::fetch_accumulate), with a pair of the data and the room for the former elements.
    #[expect(clippy::type_complexity, reason = "a pair of buffers needs no name")]
    pub fn ifetch_accumulate<I: Buffer + Send, O: BufferMut<Item = I::Item> + Send, A: Accumulation<I::Item>>(
        &self,
        rank: usize,
        offset: usize,
        buffers: (I, O),
        _operation: A,
    ) -> Result<Request<(I, O)>, BufferError<(I, O)>> {
        self.0.with(|segment, inside| {
            Request::of(inside, segment.start_fetch_accumulate::<I, O, A>(rank, offset, buffers))
        })
    }

    /// Starts [`fetch_add`](Self::fetch_add).
    pub fn ifetch_add(&self, rank: usize, offset: usize, addend: u64) -> Task<u64> {
        self.update_word(rank, offset, Action::Accumulate(Op::Sum), addend)
    }

    /// Starts [`swap`](Self::swap).
    pub fn iswap(&self, rank: usize, offset: usize, new: u64) -> Task<u64> {
        self.update_word(rank, offset, Action::Replace, new)
    }

    /// Starts [`compare_and_swap`](Self::compare_and_swap).
    pub fn icompare_and_swap(&self, rank: usize, offset: usize, expected: u64, new: u64) -> Task<u64> {
        self.update_word(rank, offset, Action::CompareAndSwap(expected.to_ne_bytes()), new)
    }

    /// Starts [`flush`](Self::flush).
    pub fn iflush(&self, rank: usize) -> Task<()> {
        self.0.with(|segment, inside| inside.drive(segment.flush_steps(Some(rank))))
    }

    /// Starts [`flush_all`](Self::flush_all).
    pub fn iflush_all(&self) -> Task<()> {
        self.0.with(|segment, inside| inside.drive(segment.flush_steps(None)))
    }

    /// Starts [`fence`](Self::fence). The other members wait until it is awaited.
    pub fn ifence(&self) -> Task<()> {
        self.0.with(|segment, inside| inside.drive(segment.fence_steps()))
    }

    /// Starts [`lock_exclusive`](Self::lock_exclusive).
    pub fn ilock_exclusive(&self, rank: usize) -> Task<SegmentLock> {
        self.lock_later(rank, true)
    }

    /// Starts [`lock_shared`](Self::lock_shared).
    pub fn ilock_shared(&self, rank: usize) -> Task<SegmentLock> {
        self.lock_later(rank, false)
    }

    fn update_word(&self, rank: usize, offset: usize, action: Action, operand: u64) -> Task<u64> {
        self.0.with(|segment, inside| inside.drive(segment.update_word_steps(rank, offset, action, operand)))
    }

    fn lock_later(&self, rank: usize, exclusive: bool) -> Task<SegmentLock> {
        self.0.with(|segment, inside| {
            let (granted, segment) = (segment.lock_steps(rank, exclusive), segment.clone());
            inside.drive(async move { granted.await.map(|()| SegmentLock::new(inside, segment, rank, exclusive)) })
        })
    }
}

impl fmt::Debug for Segment {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Segment").finish_non_exhaustive()
    }
}

/// A [`crate::SegmentLock`] for any thread. Unlocking blocks for a flush, and for one access to the member.
#[must_use = "the lock is released when this is dropped"]
pub struct SegmentLock(Bound<Held>);

struct Held {
    /// Before the segment, which it borrows.
    lock: crate::SegmentLock<'static, 'static>,
    _segment: Handle,
}

impl SegmentLock {
    fn new(inside: Inside, segment: Handle, rank: usize, exclusive: bool) -> Self {
        // SAFETY: `Held` keeps the segment for longer than the lock.
        let lock = crate::SegmentLock::held(unsafe { &*Rc::as_ptr(&segment) }, rank, exclusive);
        Self(inside.bind(Held { lock, _segment: segment }))
    }

    /// As [`crate::SegmentLock::unlock`].
    pub fn unlock(self) -> Result<()> {
        self.0.consume(|held| held.lock.unlock())
    }
}

impl fmt::Debug for SegmentLock {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SegmentLock").finish_non_exhaustive()
    }
}
