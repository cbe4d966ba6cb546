//! Operations on raw pointers, for bindings to other languages. The rest of nemra is built on these.
//!
//! # The contract
//!
//! Memory that an operation reads must stay readable and unchanged, and memory that it writes must stay writable and
//! otherwise unused, until the operation has finished or the [`Job`](crate::Job) is gone. Dropping a request does not end its
//! operation. A pointer may be null if its length is zero.

mod collectives;
pub mod data;
mod groups;
mod message;
mod partitioned;
mod persistent;
mod recovery;
mod request;
mod segments;
mod threads;

pub(crate) use collectives::{Keep, run_round, start_round};
pub use collectives::{collective, collective_init, icollective, icollective_apart, reduce_local, refuse_collective};
pub use groups::{Forming, iduplicate, ishrink, other_side, reaches, subgroup};
pub use message::{Message, mprobe};
use nemra_base::{RawBuf, limits};
pub use nemra_channel::Action;
pub use nemra_collective::{Block, Collective, Combine, Hook, Layout, Neighbours, Reducer, Sequence};
pub use nemra_layout::{Data, DataLayout};
pub use nemra_reduce::{Op, Scalar};
pub use partitioned::{precv_init, psend_init};
pub use persistent::{Persistent, recv_init, send_init, ssend_init};
pub use recovery::{Agreeing, acknowledge_failures, await_acknowledgements, failed_members, iagree};
pub(crate) use request::Origin;
pub use request::{Request, Watch};
pub use segments::{
    address, attach, detach, dynamic, expect_owners, expose, free_together, group_of, iget, iput, iupdate, lock, unlock,
};
pub use threads::{Gate, ThreadLevel, init, init_serialized, wait_for_threads};

use crate::background::Started;
pub use crate::threads::Turn;
use crate::{Error, Group, Pod, Result, Status};

/// `len` zeroed elements, for a copy whose size a user sets. Like nemra's own allocations, it raises a soft limit that
/// is in the way, and otherwise fails with an error that names the limit.
pub fn zeroed<T: Pod>(len: usize) -> Result<Vec<T>> {
    limits::zeroed(len, "of memory").map_err(Error)
}

/// Which of the launcher's programs this rank runs, from 0, if the launcher says.
pub fn program_number(job: &crate::Job) -> Option<u32> {
    job.inner.with_cards(|cards| cards.bootstrap().ok()?.program())
}

/// [`Group::send`] of `len` bytes.
///
/// # Safety
/// See [the contract](self#the-contract).
#[inline(always)]
pub unsafe fn send(group: &Group<'_>, to: usize, tag: u32, data: *const u8, len: usize) -> Result<()> {
    // SAFETY: the caller keeps the contract.
    unsafe { group.send_bytes(to, tag, RawBuf::new(data.cast_mut(), len)) }
}

/// [`Group::ssend`] of `len` bytes.
///
/// # Safety
/// See [the contract](self#the-contract).
pub unsafe fn ssend(group: &Group<'_>, to: usize, tag: u32, data: *const u8, len: usize) -> Result<()> {
    // SAFETY: the caller keeps the contract.
    unsafe { data::ssend(group, to, tag, &RawBuf::new(data.cast_mut(), len).into()) }
}

/// [`Group::recv`] of up to `len` bytes. The status is also given for a message that was truncated.
///
/// # Safety
/// See [the contract](self#the-contract).
#[inline(always)]
pub unsafe fn recv(
    group: &Group<'_>,
    from: Option<usize>,
    tag: Option<u32>,
    into: *mut u8,
    len: usize,
) -> (Status, Result<()>) {
    // SAFETY: the caller keeps the contract.
    unsafe { group.recv_bytes(from, tag, RawBuf::new(into, len)) }
}

/// [`Group::isend`] of `len` bytes.
///
/// # Safety
/// See [the contract](self#the-contract).
#[inline(always)]
pub unsafe fn isend<'job>(
    group: &Group<'job>,
    to: usize,
    tag: u32,
    data: *const u8,
    len: usize,
) -> Result<Request<'job>> {
    let key = group.send_key(to, tag)?;
    let mut endpoint = group.job.endpoint();
    // SAFETY: the caller keeps the contract.
    let op = unsafe { endpoint.channel.send(key, RawBuf::new(data.cast_mut(), len)) };
    Ok(Request::new(group.job, endpoint.started(op, Started::Send)))
}

/// [`Group::issend`] of `len` bytes.
///
/// # Safety
/// See [the contract](self#the-contract).
pub unsafe fn issend<'job>(
    group: &Group<'job>,
    to: usize,
    tag: u32,
    data: *const u8,
    len: usize,
) -> Result<Request<'job>> {
    // SAFETY: the caller keeps the contract.
    unsafe { data::issend(group, to, tag, &RawBuf::new(data.cast_mut(), len).into()) }
}

/// [`Group::irecv`] of up to `len` bytes.
///
/// # Safety
/// See [the contract](self#the-contract).
#[inline(always)]
pub unsafe fn irecv<'job>(
    group: &Group<'job>,
    from: Option<usize>,
    tag: Option<u32>,
    into: *mut u8,
    len: usize,
) -> Result<Request<'job>> {
    let key = group.receive_key(from, tag)?;
    let mut endpoint = group.job.endpoint();
    // SAFETY: the caller keeps the contract.
    let op = unsafe { endpoint.channel.receive(key, RawBuf::new(into, len)) };
    endpoint.alarm.note(Started::Other);
    drop(endpoint);
    Ok(Request::with_origin(group.job, op, Origin::of(group, from)))
}
