//! Segments of the caller's memory, and accesses on raw pointers.

use nemra_base::RawBuf;
use nemra_channel::{Action, Update};
use nemra_reduce::Scalar;

use super::Request;
use crate::segment::Memory;
use crate::{Error, Group, Result, Segment};

/// Like [`Group::segment`], of `len` bytes that the caller already has. Members may mix the two.
///
/// The kernel copies the puts and gets of the node's other members, unless the memory is from
/// [`Job::alloc`](crate::Job::alloc). The owner serves their updates, and accesses to many short blocks.
///
/// # Safety
/// The memory must stay valid until [`Segment::free`] has returned or the job is gone. Peers may write it at any
/// time until then, so the caller must order its own uses against theirs, and hold no reference across a call.
pub unsafe fn expose<'job>(group: &Group<'job>, start: *mut u8, len: usize) -> Result<Segment<'job>> {
    // SAFETY: the caller vouches for the memory, and `free` returns only once it is no longer in use.
    unsafe { Segment::create(group, Memory::Borrowed(RawBuf::new(start, len))) }
}

/// Like [`expose`], of the memory that this member will [`attach`]. Offsets in its part are addresses.
///
/// The owner serves every access, and checks it. One that misses fails, at the latest with the next flush.
pub fn dynamic<'job>(group: &Group<'job>) -> Result<Segment<'job>> {
    // SAFETY: it has no memory yet.
    unsafe { Segment::create(group, Memory::Dynamic) }
}

/// Adds memory to this member's part of a [`dynamic`] segment. It is an error if any of it is attached already.
///
/// # Safety
/// As for [`expose`], or until it has been detached and all accesses to it have finished.
pub unsafe fn attach(segment: &Segment<'_>, start: *mut u8, len: usize) -> Result<()> {
    // SAFETY: the caller vouches for the memory.
    unsafe { segment.job().endpoint().channel.attach(&segment.parts().own[0], RawBuf::new(start, len)) }.map_err(Error)
}

/// Takes the memory that was attached at `start` out again.
pub fn detach(segment: &Segment<'_>, start: *mut u8) -> Result<()> {
    let address = RawBuf::new(start, 0).address() as usize;
    segment.job().endpoint().channel.detach_memory(&segment.parts().own[0], address).map_err(Error)
}

/// Says whether this rank's accesses from now on need take effect only once their owners call nemra too, as they do between
/// two fences. Short ones to a neighbour's own memory then go the quicker way, through that owner.
pub fn expect_owners(segment: &Segment<'_>, owners_call: bool) {
    segment.parts().data.expect_owners(owners_call);
}

/// The segment's own group, which has the members of the one that it was made from. The caller may send messages in it.
pub fn group_of<'job>(segment: &Segment<'job>) -> Group<'job> {
    segment.group.clone()
}

/// Like [`Segment::free`], and quicker, if all members call this.
pub fn free_together(segment: Segment<'_>) -> Result<()> {
    segment.free_together()
}

/// Where a member's part lies in this process, until the segment is freed or dropped.
///
/// That is known for this rank's own part, and for those of its node that nemra has allocated.
pub fn address(segment: &Segment<'_>, rank: usize) -> Option<*mut u8> {
    segment.parts().data.mapped(rank).map(RawBuf::as_ptr)
}

/// [`Segment::iput`] of `len` bytes.
///
/// # Safety
/// See [the contract](super#the-contract).
#[inline(always)]
pub unsafe fn iput<'job>(
    segment: &Segment<'job>,
    rank: usize,
    offset: usize,
    data: *const u8,
    len: usize,
) -> Result<Request<'job>> {
    // SAFETY: the caller keeps the contract.
    unsafe { segment.start_put(rank, offset, RawBuf::new(data.cast_mut(), len), None) }
        .map(|op| segment.left_running(op))
}

/// [`Segment::iget`] of `len` bytes.
///
/// # Safety
/// See [the contract](super#the-contract).
#[inline(always)]
pub unsafe fn iget<'job>(
    segment: &Segment<'job>,
    rank: usize,
    offset: usize,
    into: *mut u8,
    len: usize,
) -> Result<Request<'job>> {
    // SAFETY: the caller keeps the contract.
    unsafe { segment.start_get(rank, offset, RawBuf::new(into, len)) }.map(|op| segment.left_running(op))
}

/// Starts to update `len` bytes of elements, each atomically, as [`Segment::fetch_accumulate`] does.
///
/// `operand` is null for [`Action::Read`], and `previous` is null if the former values are not wanted. The elements
/// may lie at any offset, and each is atomic against the updates that have the same type at the same place.
///
/// # Safety
/// See [the contract](super#the-contract). The operand, `previous` and the elements must not overlap.
#[inline(always)]
#[expect(clippy::too_many_arguments, reason = "they are those of `iput` and `iget`, and what to do")]
pub unsafe fn iupdate<'job>(
    segment: &Segment<'job>,
    rank: usize,
    offset: usize,
    action: Action,
    scalar: Scalar,
    operand: *const u8,
    previous: *mut u8,
    len: usize,
) -> Result<Request<'job>> {
    let (operand, previous) = (RawBuf::new(operand.cast_mut(), len), RawBuf::new(previous, len));
    let update = Update { action, scalar, operand, previous };
    // SAFETY: the caller keeps the contract.
    unsafe { segment.start_update(&segment.parts().data, rank, offset, update) }.map(|op| segment.left_running(op))
}

/// Takes a member's lock, as [`Segment::lock_exclusive`] or [`Segment::lock_shared`] does, with no guard.
pub fn lock(segment: &Segment<'_>, rank: usize, exclusive: bool) -> Result<()> {
    segment.acquire(rank, exclusive)
}

/// Flushes a member's part, and releases a lock that [`lock`] took with the same arguments.
pub fn unlock(segment: &Segment<'_>, rank: usize, exclusive: bool) -> Result<()> {
    segment.release(rank, exclusive)
}
