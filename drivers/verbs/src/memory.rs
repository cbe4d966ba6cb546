//! Protection domains and registered memory.

use std::rc::Rc;
use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::Relaxed;
use std::{io, ptr};

use memmap2::{MmapMut, MmapRaw};

use crate::Device;
use crate::sys::*;

bitflags::bitflags! {
    /// What may be done to a region, beside local reads.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct Access: u32 {
        /// This adapter may write it.
        const LOCAL_WRITE = IBV_ACCESS_LOCAL_WRITE;
        /// Peers may read it.
        const REMOTE_READ = IBV_ACCESS_REMOTE_READ;
        /// Peers may write it, which takes local writes too.
        const REMOTE_WRITE = IBV_ACCESS_REMOTE_WRITE | Self::LOCAL_WRITE.bits();
        /// Peers may update it atomically, which takes local writes too.
        const REMOTE_ATOMIC = IBV_ACCESS_REMOTE_ATOMIC | Self::LOCAL_WRITE.bits();
        /// The adapter's writes may pass each other on their way to memory, which is faster on some processors. They
        /// still land before their completion. An adapter that lacks it ignores it.
        const RELAXED = IBV_ACCESS_RELAXED_ORDERING;
    }
}

/// A protection domain: queue pairs reach only the regions of their own.
#[derive(Clone)]
pub struct Domain(Rc<(Handle<ibv_pd>, Device)>);

impl Domain {
    /// A new domain on `device`.
    pub fn new(device: &Device) -> io::Result<Self> {
        // SAFETY: the device is open, and is held for longer than the domain.
        let domain = unsafe { handle!((verbs().ibv_alloc_pd)(device.raw()), verbs().ibv_dealloc_pd) }?;
        Ok(Self(Rc::new((domain, device.clone()))))
    }

    /// The adapter.
    pub fn device(&self) -> &Device {
        &self.0.1
    }

    /// Pins the caller's memory and registers it. `ENOMEM` usually means the locked-memory limit.
    ///
    /// # Safety
    /// Until the region is dropped, the memory must be fit for whatever `access` lets peers do at any time.
    pub unsafe fn register(&self, start: *mut u8, len: usize, access: Access) -> io::Result<Region> {
        // SAFETY: the domain is held for longer than the region; the caller vouches for the memory.
        let region = unsafe {
            let register = verbs().ibv_reg_mr_iova2;
            handle!(register(self.raw(), start.cast(), len, start.addr() as u64, access.bits()), verbs().ibv_dereg_mr)
        }?;
        // SAFETY: the region exists.
        let (local_key, remote_key) = unsafe { ((*region.raw()).lkey, (*region.raw()).rkey) };
        Ok(Region { _region: region, local_key, remote_key, _domain: self.clone() })
    }

    /// Registers the whole address space and pins nothing: the adapter follows the page tables.
    ///
    /// # Safety
    /// Peers that learn the key must do what `access` lets them only to memory that is fit for it.
    pub unsafe fn register_on_demand(&self, access: Access) -> io::Result<Region> {
        let access = access | Access::from_bits_retain(IBV_ACCESS_ON_DEMAND);
        // SAFETY: promised by the caller.
        unsafe { self.register(ptr::null_mut(), usize::MAX, access) }
    }

    pub(crate) fn raw(&self) -> *mut ibv_pd {
        self.0.0.raw()
    }
}

/// Local memory, as a request names it.
#[derive(Clone, Copy, Debug, Default)]
pub struct Span {
    /// The first byte.
    pub address: u64,
    /// The length in bytes.
    pub len: u32,
    /// The local key of a region that holds it. Inline requests need none.
    pub key: u32,
}

impl Span {
    /// Unregistered memory, for an inline request.
    #[inline]
    pub fn inline(bytes: &[u8]) -> Self {
        Self { address: bytes.as_ptr().expose_provenance() as u64, len: bytes.len() as u32, key: 0 }
    }

    #[inline]
    pub(crate) fn raw(self) -> ibv_sge {
        ibv_sge { addr: self.address, length: self.len, lkey: self.key }
    }
}

/// A registration. Once it is dropped, the adapter no longer touches the memory through it.
pub struct Region {
    _region: Handle<ibv_mr>,
    local_key: u32,
    remote_key: u32,
    _domain: Domain,
}

impl Region {
    /// The key for this adapter's requests.
    #[inline]
    pub fn local_key(&self) -> u32 {
        self.local_key
    }

    /// The key for peers' requests.
    #[inline]
    pub fn remote_key(&self) -> u32 {
        self.remote_key
    }
}

/// Zeroed, page-aligned memory that is yet to become a [`Buffer`]. Mapping and pinning fail alike, for different limits.
pub struct Pages(MmapRaw);

impl Pages {
    /// Maps `len` bytes.
    pub fn new(len: usize) -> io::Result<Self> {
        MmapMut::map_anon(len).map(|memory| Self(memory.into()))
    }
}

/// Zeroed, page-aligned memory with its registration. The adapter may change it, so it yields no references.
pub struct Buffer {
    region: Region,
    memory: MmapRaw,
}

impl Buffer {
    /// Maps and registers `len` bytes.
    pub fn new(domain: &Domain, len: usize, access: Access) -> io::Result<Self> {
        Self::register(domain, Pages::new(len)?, access)
    }

    /// Registers memory that is mapped already.
    pub fn register(domain: &Domain, Pages(memory): Pages, access: Access) -> io::Result<Self> {
        // SAFETY: the mapping outlives the region, and safe code accesses it only as atomic bytes.
        let region = unsafe { domain.register(memory.as_mut_ptr(), memory.len(), access) }?;
        Ok(Self { region, memory })
    }

    /// The registration.
    #[inline]
    pub fn region(&self) -> &Region {
        &self.region
    }

    /// The first of the `len` bytes from `offset` on. Like the other methods, it panics if they do not lie inside.
    #[inline]
    pub fn pointer(&self, offset: usize, len: usize) -> *mut u8 {
        assert!(offset <= self.memory.len() && len <= self.memory.len() - offset, "outside the buffer");
        self.memory.as_mut_ptr().wrapping_add(offset)
    }

    /// A part of it, for a request.
    #[inline]
    pub fn span(&self, offset: usize, len: u32) -> Span {
        let address = self.pointer(offset, len as usize).expose_provenance() as u64;
        Span { address, len, key: self.region.local_key }
    }

    fn cells(&self, offset: usize, len: usize) -> &[AtomicU8] {
        // SAFETY: the range lies inside the mapping, and atomics allow for the adapter's writes at any time.
        unsafe { std::slice::from_raw_parts(self.pointer(offset, len).cast(), len) }
    }

    /// Copies `bytes` in, one by one.
    #[inline]
    pub fn write(&self, offset: usize, bytes: &[u8]) {
        self.cells(offset, bytes.len()).iter().zip(bytes).for_each(|(cell, &byte)| cell.store(byte, Relaxed));
    }

    /// Copies bytes out, one by one. While the adapter writes them, it gets a mix of old and new.
    #[inline]
    pub fn read(&self, offset: usize, into: &mut [u8]) {
        self.cells(offset, into.len()).iter().zip(into).for_each(|(cell, byte)| *byte = cell.load(Relaxed));
    }
}
