//! Memory whose size the program sets: for itself, and for the library's copies.

use std::cell::RefCell;
use std::collections::BTreeMap;

use nemra::{Job, Pod, Registered, raw};

use crate::error::{Error, Result, Source};

/// From this size on, memory is worth a mapping and a registration of its own. Shorter messages are copied anyway.
const LEAST_REGISTERED: usize = 16 << 10;
/// What `malloc` gives.
const USUAL_ALIGNMENT: usize = 16;
const PAGE: usize = 4096;

#[expect(dead_code, reason = "they only own the memory")]
enum Allocation {
    Plain(Vec<u8>),
    Registered(Registered<u8>),
}

pub(crate) fn zeroed<T: Pod>(len: usize) -> Result<Vec<T>> {
    raw::zeroed(len).map_err(|cause| Error::from(cause).coming_from(Source::Check))
}

/// Fails unless `bytes` can be had. It precedes work whose own allocations would abort the process.
pub(crate) fn ensure_memory(bytes: usize) -> Result<()> {
    if bytes < 1 << 20 { Ok(()) } else { zeroed::<u8>(bytes).map(drop) }
}

/// What `MPI_Alloc_mem` has given out, by address.
pub(crate) struct Allocations(RefCell<BTreeMap<usize, Allocation>>);

impl Allocations {
    pub(crate) const fn new() -> Self {
        Self(RefCell::new(BTreeMap::new()))
    }

    /// `job` is asked for only if the memory is worth registering.
    pub(crate) fn allocate<'a>(
        &self,
        len: usize,
        alignment: usize,
        job: impl FnOnce() -> Result<&'a Job>,
    ) -> Result<*mut u8> {
        let alignment = alignment.max(USUAL_ALIGNMENT);
        let (start, allocation) = if len < LEAST_REGISTERED {
            let mut memory = zeroed::<u8>(len.max(1).saturating_add(alignment - 1))?;
            (memory.as_mut_ptr(), Allocation::Plain(memory))
        } else {
            let mut memory = job()?.alloc::<u8>(len.saturating_add(alignment.saturating_sub(PAGE)))?;
            (memory.as_mut_ptr(), Allocation::Registered(memory))
        };
        let start = start.map_addr(|address| address.next_multiple_of(alignment));
        self.0.borrow_mut().insert(start.addr(), allocation);
        Ok(start)
    }

    /// Returns whether `start` was given out.
    pub(crate) fn free(&self, start: *mut u8) -> bool {
        let allocation = self.0.borrow_mut().remove(&start.addr());
        allocation.is_some()
    }
}
