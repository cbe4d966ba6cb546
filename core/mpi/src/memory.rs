//! Memory whose size the program sets: for itself, and for the library's copies.

use std::cell::RefCell;
use std::collections::BTreeMap;

use nemra::{Pod, Registered, raw};

use crate::abi::*;
use crate::environment::job;
use crate::error::{Result, Source};
use crate::table::Serial;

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

/// What `MPI_Alloc_mem` gave out, by address.
static ALLOCATED: Serial<RefCell<BTreeMap<usize, Allocation>>> = Serial(RefCell::new(BTreeMap::new()));

pub(crate) fn zeroed<T: Pod>(len: usize) -> Result<Vec<T>> {
    raw::zeroed(len).map_err(|cause| crate::error::Error::from(cause).coming_from(Source::Check))
}

/// Fails unless `bytes` can be had. It precedes work whose own allocations would abort the process.
pub(crate) fn ensure_memory(bytes: usize) -> Result<()> {
    if bytes < 1 << 20 { Ok(()) } else { zeroed::<u8>(bytes).map(drop) }
}

fn allocate(len: usize, alignment: usize) -> Result<*mut u8> {
    let (start, allocation) = if len < LEAST_REGISTERED {
        let mut memory = zeroed::<u8>(len.max(1).saturating_add(alignment - 1))?;
        (memory.as_mut_ptr(), Allocation::Plain(memory))
    } else {
        let mut memory = job()?.alloc::<u8>(len.saturating_add(alignment.saturating_sub(PAGE)))?;
        (memory.as_mut_ptr(), Allocation::Registered(memory))
    };
    let start = start.map_addr(|address| address.next_multiple_of(alignment));
    ALLOCATED.borrow_mut().insert(start.addr(), allocation);
    Ok(start)
}

functions! {
    fn MPI_Alloc_mem(size: MPI_Aint, info: MPI_Info, baseptr: *mut void) {
        let len = usize::try_from(size.raw()).map_err(|_| size.error(MPI_ERR_ARG, "is negative"))?;
        baseptr.cast().set_with(|| allocate(len, info.alignment()?.max(USUAL_ALIGNMENT)))
    }

    fn MPI_Free_mem(base: *mut void) {
        let known = ALLOCATED.borrow_mut().remove(&base.raw().addr()).is_some() || base.raw().is_null();
        if known { Ok(()) } else { Err(base.error(MPI_ERR_BASE, "is not from MPI_Alloc_mem, or has been freed")) }
    }
}
