//! Memory that stays registered with an RDMA adapter, and that local peers can map.

use std::marker::PhantomData;
use std::mem::ManuallyDrop;
use std::ops::{Deref, DerefMut};
use std::rc::Weak;

use bytemuck::Pod;
use memmap2::{MmapMut, MmapRaw};
use nemra_base::{RawBuf, limits};
use nemra_netmod::{Local, Region, SharedMemory};

use crate::buffer::byte_len;
use crate::job::Inner;
use crate::{Error, Job, Result};

/// Keeps the memory of `owner` registered with the RDMA adapter, if there is one, for as long as it lives.
pub(crate) struct Pinned<M: 'static> {
    /// Absent only during the drop.
    owner: Option<M>,
    registration: Option<(Region, Weak<Inner>)>,
}

impl<M> Pinned<M> {
    /// # Safety
    /// `memory` must stay mapped for as long as `owner` lives.
    pub(crate) unsafe fn new(job: &Inner, owner: M, memory: RawBuf) -> Self {
        // A reduction or a handler may allocate, and gets ordinary memory.
        let Some(mut endpoint) = job.try_endpoint() else { return Self { owner: Some(owner), registration: None } };
        // Registrations that are due to end count against the limit on locked memory.
        endpoint.run_releases();
        // SAFETY: the caller vouches for `memory`, and `owner` outlives the registration.
        let region = unsafe { endpoint.channel.register_memory(memory) };
        Self { owner: Some(owner), registration: region.map(|region| (region, job.this.clone())) }
    }

    #[inline]
    pub(crate) fn get(&self) -> &M {
        self.owner.as_ref().expect("it has not been dropped")
    }

    /// The caller must not move or free the memory through this.
    #[inline]
    pub(crate) fn get_mut(&mut self) -> &mut M {
        self.owner.as_mut().expect("it has not been dropped")
    }

    /// Ends the registration. The endpoint must not be in use.
    pub(crate) fn into_inner(mut self) -> M {
        if let Some((region, job)) = &self.registration
            && let Some(job) = job.upgrade()
        {
            // If this panics, the drop still finds the registration, and keeps the memory.
            job.endpoint().channel.deregister_memory(*region);
        }
        self.registration = None;
        self.owner.take().expect("it has not been dropped")
    }
}

impl<M> Drop for Pinned<M> {
    fn drop(&mut self) {
        let Some((region, job)) = self.registration.take() else { return };
        let Some(job) = job.upgrade() else { return };
        // Freed before it is deregistered, its address could be reused, and a send would read the old pages.
        let owner = ManuallyDrop::new(self.owner.take());
        let is_deregistered = job.try_endpoint().map(|mut it| it.channel.deregister_memory(region)).is_some();
        let owner = ManuallyDrop::into_inner(owner);
        if !is_deregistered {
            job.release(move |endpoint| {
                endpoint.channel.deregister_memory(region);
                drop(owner);
            });
        }
    }
}

/// What keeps allocated memory mapped.
enum Pages {
    Private(#[expect(dead_code, reason = "it only owns the memory")] MmapRaw),
    /// The piece is absent only during the drop.
    OnNode(Option<Box<dyn SharedMemory>>, Weak<Inner>),
}

impl Pages {
    fn allocate(job: &Inner, len: usize) -> Result<(Self, RawBuf)> {
        let on_node = job.try_endpoint().and_then(|mut it| it.channel.transports().local().allocate_for_program(len));
        if let Some(piece) = on_node {
            let memory = piece.memory();
            return Ok((Self::OnNode(Some(piece), job.this.clone()), memory));
        }
        let failure = |cause| Error(nemra_base::Error::system(format_args!("allocate {len} bytes"), cause));
        let map = MmapRaw::from(limits::retrying(|| MmapMut::map_anon(len)).map_err(failure)?);
        let memory = RawBuf::new(map.as_mut_ptr(), len);
        Ok((Self::Private(map), memory))
    }
}

impl Drop for Pages {
    fn drop(&mut self) {
        // The piece shares state with the transport, which the helper thread may be using.
        if let Self::OnNode(piece, job) = self
            && let (Some(job), Some(piece)) = (job.upgrade(), piece.take())
        {
            job.release(move |_| drop(piece));
        }
    }
}

/// Elements that peers reach directly: an RDMA adapter copies and registers nothing, and a rank on the same node needs
/// one plain copy.
///
/// From [`Job::alloc`]. It starts on a page, and is a slice to the program. Local peers map up to 256 MiB of it. Where a
/// limit on the process stands in the way, it is ordinary memory.
pub struct Registered<T> {
    memory: RawBuf,
    _pages: Pinned<Pages>,
    len: usize,
    elements: PhantomData<T>,
}

impl Job {
    /// Allocates `len` zeroed elements for repeated large transfers.
    pub fn alloc<T: Pod>(&self, len: usize) -> Result<Registered<T>> {
        const { assert!(align_of::<T>() <= 4096) };
        let (pages, memory) = Pages::allocate(&self.inner, byte_len::<T>(len)?)?;
        // SAFETY: the memory does not move, and lasts as long as `pages`.
        let _pages = unsafe { Pinned::new(&self.inner, pages, memory) };
        Ok(Registered { memory, _pages, len, elements: PhantomData })
    }
}

impl<T> Registered<T> {
    #[inline]
    pub(crate) fn memory(&self) -> RawBuf {
        self.memory
    }
}

impl<T: Pod> Deref for Registered<T> {
    type Target = [T];

    #[inline]
    fn deref(&self) -> &[T] {
        // SAFETY: the memory starts on a page and holds `len` elements, for which any bytes are valid.
        unsafe { std::slice::from_raw_parts(self.memory.as_ptr().cast(), self.len) }
    }
}

impl<T: Pod> DerefMut for Registered<T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut [T] {
        // SAFETY: as for `deref`. Peers touch it only for an operation that has been given it.
        unsafe { std::slice::from_raw_parts_mut(self.memory.as_ptr().cast(), self.len) }
    }
}

impl<T: Pod + std::fmt::Debug> std::fmt::Debug for Registered<T> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        (**self).fmt(f)
    }
}
