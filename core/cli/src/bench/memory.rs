//! Buffers, and the marks by which received data is checked.

use std::ops::DerefMut;

use memmap2::MmapMut;
use nemra::Job;

use crate::error::{CommandError, Result};

/// Zeroed bytes that start on a page.
pub(super) type Memory = Box<dyn DerefMut<Target = [u8]>>;

pub(super) fn allocate(job: &Job, len: usize, registered: bool) -> Result<Memory> {
    let failure = |cause| CommandError::Failure(format!("cannot allocate {len} bytes: {cause}; use smaller --sizes"));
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

/// The pattern's period divides no power of two, so data that lands in the wrong page or slot shows.
const PERIOD: usize = 251;

/// One period, from `start` on. No byte is zero.
fn pattern(start: usize) -> [u8; PERIOD] {
    std::array::from_fn(|at| 1 + ((start + at) % PERIOD) as u8)
}

pub(super) fn fill(data: &mut [u8], start: usize) {
    let pattern = pattern(start);
    data.chunks_mut(PERIOD).for_each(|chunk| chunk.copy_from_slice(&pattern[..chunk.len()]));
}

pub(super) fn is_filled(data: &[u8], start: usize) -> bool {
    let pattern = pattern(start);
    data.chunks(PERIOD).all(|chunk| pattern.starts_with(chunk))
}

#[inline(always)]
pub(super) fn require(holds: bool) -> Result<()> {
    if holds { Ok(()) } else { Err(wrong_data()) }
}

#[cold]
fn wrong_data() -> CommandError {
    CommandError::Failure("the data that arrived is not what was sent".to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_wrong_or_misplaced_byte_is_noticed() {
        let mut data = [0; 600];
        fill(&mut data, 0);
        assert!(is_filled(&data, 0) && is_filled(&data[256..], 256) && !is_filled(&data[256..], 0));
        for at in 0..data.len() {
            let mut damaged = data;
            damaged[at] = 0;
            assert!(!is_filled(&damaged, 0));
        }
    }
}
