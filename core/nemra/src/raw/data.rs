//! Messages and accesses on [`Data`], which may have gaps.
//!
//! Data is packed straight into the transport and unpacked straight out of it. The two sides of a transfer need not have the
//! same layout. A call keeps its own clone of the `Data`.
//!
//! ```
//! use nemra::raw::{self, Data, DataLayout};
//! # let job = nemra::init()?;
//! let mut cells = [1u8, 2, 3, 4, 5, 6];
//! let every_other = DataLayout::contiguous(1).and_then(|byte| byte.repeated(3, 2)).expect("it is small");
//! // SAFETY: the layout lies within `cells`, which outlives the call.
//! unsafe { raw::data::send(&job.world(), 0, 0, &Data::new(cells.as_mut_ptr(), every_other)) }?;
//! assert_eq!(job.world().recv_vec::<u8>(0, 0)?.0, [1, 3, 5]);
//! # Ok::<(), nemra::Error>(())
//! ```

use nemra_base::{OpId, RawBuf};
use nemra_channel::{Action, Update, What};
use nemra_layout::{Data, DataLayout};
use nemra_reduce::Scalar;

use super::persistent::Plan;
use super::{Origin, Persistent, Request, zeroed};
use crate::background::Started;
use crate::{Error, Group, Result, Segment, Status};

/// As [`raw::send`](super::send).
///
/// # Safety
/// See [the contract](super#the-contract).
pub unsafe fn send(group: &Group<'_>, to: usize, tag: u32, data: &Data) -> Result<()> {
    let key = group.send_key(to, tag)?;
    let mut endpoint = group.job.endpoint();
    // Another thread could take that receive away.
    let is_awaited =
        to != group.rank() || (group.job.threads.is_none() && endpoint.channel.check_receiver(key).is_ok());
    // SAFETY: the caller keeps the contract, and the channel keeps a copy until its operation has finished.
    let op = unsafe {
        if is_awaited {
            endpoint.channel.send_data(key, None, data)
        } else {
            // The receive may come only after this call, so waiting for it could never end.
            let mut copy = zeroed::<u8>(data.len())?;
            data.pack(0, &mut copy);
            let op = endpoint.channel.send(key, RawBuf::of(&copy));
            if !endpoint.channel.is_finished(op) {
                endpoint.channel.detach(op, copy);
                return Ok(());
            }
            op
        }
    };
    drop(endpoint);
    Request::new(group.job, op).wait().1
}

/// As [`raw::ssend`](super::ssend).
///
/// # Safety
/// See [the contract](super#the-contract).
pub unsafe fn ssend(group: &Group<'_>, to: usize, tag: u32, data: &Data) -> Result<()> {
    let key = group.send_key(to, tag)?;
    // Otherwise another thread may start the receive.
    if group.job.threads.is_none() {
        group.job.endpoint().channel.check_receiver(key).map_err(Error)?;
    }
    // SAFETY: the caller keeps the contract.
    let op = unsafe { group.job.endpoint().channel.send_synchronous(key, data.clone()) };
    group.job.finish(op)
}

/// As [`raw::recv`](super::recv).
///
/// # Safety
/// See [the contract](super#the-contract).
pub unsafe fn recv(group: &Group<'_>, from: Option<usize>, tag: Option<u32>, into: &Data) -> (Status, Result<()>) {
    if let Some(memory) = into.as_contiguous() {
        // SAFETY: the caller keeps the contract.
        return unsafe { group.recv_bytes(from, tag, memory) };
    }
    let key = match group.receive_key(from, tag) {
        Ok(key) => key,
        Err(error) => return (Status::default(), Err(error)),
    };
    let mut endpoint = group.job.endpoint();
    let taken = from.and_then(|from| {
        endpoint.channel.receive_with(key, |tag, body, _| {
            // SAFETY: the caller keeps the contract.
            (body.len() <= into.len()).then(|| unsafe { into.unpack(0, body) })?;
            Some(Status { source: from as u32, tag, bytes: body.len() })
        })
    });
    if let Some(status) = taken {
        return (status, Ok(()));
    }
    // SAFETY: the caller keeps the contract.
    let op = unsafe { endpoint.channel.receive_data(key, into) };
    drop(endpoint);
    let (status, result) = group.job.complete(op);
    (group.status(status), result)
}

/// As [`raw::isend`](super::isend).
///
/// # Safety
/// See [the contract](super#the-contract).
pub unsafe fn isend<'job>(group: &Group<'job>, to: usize, tag: u32, data: &Data) -> Result<Request<'job>> {
    let (key, mut endpoint) = (group.send_key(to, tag)?, group.job.endpoint());
    // SAFETY: the caller keeps the contract.
    let op = unsafe { endpoint.channel.send_data(key, None, data) };
    Ok(Request::new(group.job, endpoint.started(op, Started::Send)))
}

/// As [`raw::issend`](super::issend).
///
/// # Safety
/// See [the contract](super#the-contract).
pub unsafe fn issend<'job>(group: &Group<'job>, to: usize, tag: u32, data: &Data) -> Result<Request<'job>> {
    let (key, mut endpoint) = (group.send_key(to, tag)?, group.job.endpoint());
    // SAFETY: the caller keeps the contract.
    let op = unsafe { endpoint.channel.send_synchronous(key, data.clone()) };
    Ok(Request::new(group.job, endpoint.started(op, Started::Send)))
}

/// As [`raw::irecv`](super::irecv).
///
/// # Safety
/// See [the contract](super#the-contract).
pub unsafe fn irecv<'job>(
    group: &Group<'job>,
    from: Option<usize>,
    tag: Option<u32>,
    into: &Data,
) -> Result<Request<'job>> {
    let (key, mut endpoint) = (group.receive_key(from, tag)?, group.job.endpoint());
    // SAFETY: the caller keeps the contract.
    let op = unsafe { endpoint.channel.receive_data(key, into) };
    Ok(Request::with_origin(group.job, endpoint.started(op, Started::Other), Origin::of(group, from)))
}

/// As [`raw::send_init`](super::send_init).
///
/// # Safety
/// [The contract](super#the-contract) holds for each start.
pub unsafe fn send_init<'job>(group: &Group<'job>, to: usize, tag: u32, data: &Data) -> Result<Persistent<'job>> {
    let key = group.send_key(to, tag)?;
    Ok(Persistent::new(
        group,
        data.as_contiguous().map_or_else(|| Plan::SendData(key, data.clone()), |it| Plan::Send(key, it)),
    ))
}

/// As [`raw::ssend_init`](super::ssend_init).
///
/// # Safety
/// [The contract](super#the-contract) holds for each start.
pub unsafe fn ssend_init<'job>(group: &Group<'job>, to: usize, tag: u32, data: &Data) -> Result<Persistent<'job>> {
    Ok(Persistent::new(group, Plan::SendSynchronous(group.send_key(to, tag)?, data.clone())))
}

/// As [`raw::recv_init`](super::recv_init).
///
/// # Safety
/// [The contract](super#the-contract) holds for each start.
pub unsafe fn recv_init<'job>(
    group: &Group<'job>,
    from: Option<usize>,
    tag: Option<u32>,
    into: &Data,
) -> Result<Persistent<'job>> {
    Ok(Persistent::new(group, Plan::Receive(group.receive_key(from, tag)?, into.clone(), group.clone(), from)))
}

/// Writes `data` to the bytes that `target` picks from a member's part. The target may have room to spare.
///
/// # Safety
/// See [the contract](super#the-contract). The two must not overlap.
pub unsafe fn iput<'job>(
    segment: &Segment<'job>,
    rank: usize,
    target: DataLayout,
    data: &Data,
) -> Result<Request<'job>> {
    // SAFETY: the caller keeps the contract.
    unsafe { access(segment, rank, target, What::Put(data.clone(), None)) }.map(|op| segment.left_running(op))
}

/// Reads the bytes that `target` picks from a member's part. `into` may have room to spare.
///
/// # Safety
/// As for [`iput`].
pub unsafe fn iget<'job>(
    segment: &Segment<'job>,
    rank: usize,
    target: DataLayout,
    into: &Data,
) -> Result<Request<'job>> {
    let into = into.part(0, target.len());
    // SAFETY: the caller keeps the contract.
    unsafe { access(segment, rank, target, What::Get(into)) }.map(|op| segment.left_running(op))
}

/// Updates the elements that `target` picks from a member's part: all for [`Action::Read`], and otherwise as many as
/// `operand` has. `previous` is empty, or has room for their former values.
///
/// An element with an index has no padding here: the layouts say where its two numbers lie.
///
/// # Safety
/// See [the contract](super#the-contract). The three must not overlap.
pub unsafe fn iupdate<'job>(
    segment: &Segment<'job>,
    rank: usize,
    target: DataLayout,
    action: Action,
    scalar: Scalar,
    operand: &Data,
    previous: &Data,
) -> Result<Request<'job>> {
    let previous = previous.part(0, if action == Action::Read { target.len() } else { operand.len() });
    let update = Update { action, scalar, operand: operand.clone(), previous };
    // SAFETY: the caller keeps the contract.
    unsafe { access(segment, rank, target, What::Update(update)) }.map(|op| segment.left_running(op))
}

/// # Safety
/// As for [`iupdate`].
unsafe fn access(segment: &Segment<'_>, rank: usize, target: DataLayout, what: What) -> Result<OpId> {
    let (part, mut endpoint) = (&segment.parts().data, segment.job().endpoint());
    // SAFETY: the caller keeps the contract.
    let op = unsafe { endpoint.channel.access(part, rank, target, what) }.map_err(|cause| endpoint.error(cause))?;
    endpoint.note_read(op);
    Ok(op)
}
