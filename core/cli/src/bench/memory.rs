//! Buffers, and the marks by which received data is checked.

use std::ops::DerefMut;

use memmap2::MmapMut;
use nemra::Job;

use crate::complaint::{Complaint, Result};

/// Zeroed bytes that start on a page.
pub(super) type Memory = Box<dyn DerefMut<Target = [u8]>>;

pub(super) fn allocate(job: &Job, len: usize, registered: bool) -> Result<Memory> {
    let failure = |cause| Complaint::Failure(format!("cannot allocate {len} bytes: {cause}; use smaller --sizes"));
    let mut memory: Memory =
        if registered { Box::new(job.alloc::<u8>(len)?) } else { Box::new(MmapMut::map_anon(len).map_err(failure)?) };
    // Pages that were never written are all one page, which would flatter a sender.
    memory.fill(0);
    Ok(memory)
}

#[inline(always)]
pub(super) fn mark_ends<T: Copy>(data: &mut [T], mark: T) {
    if let Some(last) = data.len().checked_sub(1) {
        (data[0], data[last]) = (mark, mark);
    }
}

#[inline(always)]
pub(super) fn has_ends<T: Copy + PartialEq>(data: &[T], mark: T) -> bool {
    data.len().checked_sub(1).is_none_or(|last| data[0] == mark && data[last] == mark)
}

/// Bytes that are never zero, with a period that divides no power of two.
pub(super) fn pattern(seed: usize) -> impl Iterator<Item = u8> {
    (1..=251).cycle().skip(seed % 251)
}

pub(super) fn fill(data: &mut [u8], seed: usize) {
    data.iter_mut().zip(pattern(seed)).for_each(|(byte, value)| *byte = value);
}

pub(super) fn is_filled(data: &[u8], seed: usize) -> bool {
    data.iter().copied().eq(pattern(seed).take(data.len()))
}

#[inline(always)]
pub(super) fn require(holds: bool) -> Result<()> {
    if holds { Ok(()) } else { Err(wrong_data()) }
}

#[cold]
fn wrong_data() -> Complaint {
    Complaint::Failure("the data that arrived is not what was sent".to_owned())
}
