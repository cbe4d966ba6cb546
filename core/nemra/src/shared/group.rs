//! Groups, and tagged messages in them.

use std::fmt;
use std::time::Duration;

use bytemuck::Pod;

use super::bound::{Bound, Inside};
use super::{Persistent, Receive, Request, Task};
use crate::{Agreement, Buffer, BufferError, BufferMut, Plain, Result, Status, View, ViewMut, raw};

/// A [`crate::Group`] for any thread. A clone is another handle to the same group.
#[derive(Clone)]
pub struct Group {
    pub(super) bound: Bound<crate::Group<'static>>,
    rank: usize,
    size: usize,
    #[cfg(feature = "serde")]
    pub(super) value_limit: crate::values::Limit,
}

impl Group {
    pub(super) fn new(inside: Inside, group: crate::Group<'static>) -> Self {
        Self {
            rank: group.rank(),
            size: group.size(),
            #[cfg(feature = "serde")]
            value_limit: group.value_limit(),
            bound: inside.bind(group),
        }
    }

    /// This process's rank in the group.
    #[inline]
    pub fn rank(&self) -> usize {
        self.rank
    }

    /// The number of members.
    #[inline]
    pub fn size(&self) -> usize {
        self.size
    }

    /// As [`crate::Group::translate`].
    pub fn translate(&self, rank: usize, other: &Self) -> Result<Option<usize>> {
        let member = self.bound.with(|group, _| group.member(rank))?;
        Ok(other.bound.with(|other, _| other.roster.position(member)))
    }

    /// As [`crate::Group::duplicate`].
    pub fn duplicate(&self) -> Result<Self> {
        self.bound.with(|group, inside| Ok(Self::new(inside, group.duplicate()?)))
    }

    /// As [`crate::Group::split`].
    pub fn split(&self, colour: Option<u32>, key: i64) -> Result<Option<Self>> {
        self.bound.with(|group, inside| Ok(group.split(colour, key)?.map(|group| Self::new(inside, group))))
    }

    /// As [`crate::Group::split_by_node`].
    pub fn split_by_node(&self) -> Result<Self> {
        self.bound.with(|group, inside| Ok(Self::new(inside, group.split_by_node()?)))
    }

    /// As [`crate::Group::subgroup`]. Threads that make subgroups of the same ranks at once give different tags.
    pub fn subgroup(&self, ranks: &[usize], tag: u32) -> Result<Self> {
        self.bound.with(|group, inside| Ok(Self::new(inside, raw::subgroup(group, ranks, tag, None)?)))
    }

    /// As [`crate::Group::revoke`].
    pub fn revoke(&self) {
        self.bound.with(|group, _| group.revoke());
    }

    /// As [`crate::Group::is_revoked`].
    pub fn is_revoked(&self) -> bool {
        self.bound.with(|group, _| group.is_revoked())
    }

    /// As [`crate::Group::agree`].
    pub fn agree(&self, flags: u32) -> Result<Agreement> {
        self.bound.with(|group, _| group.agree(flags))
    }

    /// As [`crate::Group::shrink`].
    pub fn shrink(&self) -> Result<Self> {
        self.bound.with(|group, inside| Ok(Self::new(inside, group.shrink()?)))
    }

    /// As [`crate::Group::send`].
    #[inline]
    pub fn send<T: Plain>(&self, to: usize, tag: u32, data: &[T]) -> Result<()> {
        self.bound.with(|group, _| group.send(to, tag, data))
    }

    /// As [`crate::Group::ssend`]. To this rank itself, it waits for another thread's receive.
    pub fn ssend<T: Plain>(&self, to: usize, tag: u32, data: &[T]) -> Result<()> {
        self.bound.with(|group, _| group.ssend(to, tag, data))
    }

    /// As [`crate::Group::send_one`].
    #[inline]
    pub fn send_one<T: Plain>(&self, to: usize, tag: u32, value: T) -> Result<()> {
        self.send(to, tag, &[value])
    }

    /// As [`crate::Group::recv`].
    #[inline]
    pub fn recv<T: Plain>(
        &self,
        from: impl Into<Option<usize>>,
        tag: impl Into<Option<u32>>,
        into: &mut [T],
    ) -> Result<Status> {
        self.bound.with(|group, _| group.recv(from, tag, into))
    }

    /// As [`crate::Group::recv_one`].
    #[inline]
    pub fn recv_one<T: Plain>(
        &self,
        from: impl Into<Option<usize>>,
        tag: impl Into<Option<u32>>,
    ) -> Result<(T, Status)> {
        self.bound.with(|group, _| group.recv_one(from, tag))
    }

    /// Receives a message of any length into a new vector. One that is no whole number of `T` is used up, and is an error.
    pub fn recv_vec<T: Pod + Send>(
        &self,
        from: impl Into<Option<usize>>,
        tag: impl Into<Option<u32>>,
    ) -> Result<(Vec<T>, Status)> {
        self.bound.with(|group, _| group.job.block_on(group.receive_growing(from.into(), tag.into(), usize::MAX)))
    }

    /// As [`crate::Group::send_view`].
    pub fn send_view<'a, T: Pod, const N: usize>(
        &self,
        to: usize,
        tag: u32,
        data: impl Into<View<'a, T, N>>,
    ) -> Result<()> {
        let data = data.into();
        self.bound.with(|group, _| group.send_view(to, tag, data))
    }

    /// As [`crate::Group::recv_view`].
    pub fn recv_view<'a, T: Pod, const N: usize>(
        &self,
        from: impl Into<Option<usize>>,
        tag: impl Into<Option<u32>>,
        into: impl Into<ViewMut<'a, T, N>>,
    ) -> Result<Status> {
        let into = into.into();
        self.bound.with(|group, _| group.recv_view(from, tag, into))
    }

    /// As [`crate::Group::broadcast_view`].
    pub fn broadcast_view<'a, T: Pod, const N: usize>(
        &self,
        root: usize,
        data: impl Into<ViewMut<'a, T, N>>,
    ) -> Result<()> {
        let data = data.into();
        self.bound.with(|group, _| group.broadcast_view(root, data))
    }

    /// As [`crate::Group::send_recv`].
    pub fn send_recv<T: Plain, U: Plain>(
        &self,
        to: usize,
        send_tag: u32,
        data: &[T],
        from: impl Into<Option<usize>>,
        recv_tag: impl Into<Option<u32>>,
        into: &mut [U],
    ) -> Result<Status> {
        self.bound.with(|group, _| group.send_recv(to, send_tag, data, from, recv_tag, into))
    }

    /// As [`crate::Group::isend`].
    #[inline]
    pub fn isend<B: Buffer + Send>(&self, to: usize, tag: u32, data: B) -> Result<Request<B>, BufferError<B>> {
        self.bound.with(|group, inside| Request::of(inside, group.isend(to, tag, data)))
    }

    /// As [`crate::Group::issend`].
    pub fn issend<B: Buffer + Send>(&self, to: usize, tag: u32, data: B) -> Result<Request<B>, BufferError<B>> {
        self.bound.with(|group, inside| Request::of(inside, group.issend(to, tag, data)))
    }

    /// As [`crate::Group::irecv`].
    #[inline]
    pub fn irecv<B: BufferMut + Send>(
        &self,
        from: impl Into<Option<usize>>,
        tag: impl Into<Option<u32>>,
        into: B,
    ) -> Result<Receive<B>, BufferError<B>> {
        self.bound.with(|group, inside| Request::of(inside, group.irecv(from, tag, into).map(|it| it.0)).map(Receive))
    }

    /// Starts [`recv_vec`](Self::recv_vec).
    pub fn irecv_vec<T: Pod + Send>(
        &self,
        from: impl Into<Option<usize>>,
        tag: impl Into<Option<u32>>,
    ) -> Task<(Vec<T>, Status)> {
        self.bound.with(|group, inside| inside.drive(group.receive_growing(from.into(), tag.into(), usize::MAX)))
    }

    /// As [`crate::Group::probe`]. Another thread may then take the message, which [`mprobe`](Self::mprobe) prevents.
    pub fn probe(&self, from: impl Into<Option<usize>>, tag: impl Into<Option<u32>>) -> Result<Status> {
        self.bound.with(|group, _| group.probe(from, tag))
    }

    /// As [`crate::Group::try_probe`].
    pub fn try_probe(
        &self,
        from: impl Into<Option<usize>>,
        tag: impl Into<Option<u32>>,
        timeout: Duration,
    ) -> Result<Option<Status>> {
        self.bound.with(|group, _| group.try_probe(from, tag, timeout))
    }

    /// As [`crate::Group::send_init`].
    pub fn send_init<B: Buffer + Send>(&self, to: usize, tag: u32, data: B) -> Result<Persistent<B>, BufferError<B>> {
        self.bound.with(|group, inside| Persistent::of(inside, group.send_init(to, tag, data)))
    }

    /// As [`crate::Group::ssend_init`].
    pub fn ssend_init<B: Buffer + Send>(&self, to: usize, tag: u32, data: B) -> Result<Persistent<B>, BufferError<B>> {
        self.bound.with(|group, inside| Persistent::of(inside, group.ssend_init(to, tag, data)))
    }

    /// As [`crate::Group::recv_init`].
    pub fn recv_init<B: BufferMut + Send>(
        &self,
        from: impl Into<Option<usize>>,
        tag: impl Into<Option<u32>>,
        into: B,
    ) -> Result<Persistent<B>, BufferError<B>> {
        self.bound.with(|group, inside| Persistent::of(inside, group.recv_init(from, tag, into)))
    }
}

impl fmt::Debug for Group {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Group").field("rank", &self.rank).field("size", &self.size).finish_non_exhaustive()
    }
}
