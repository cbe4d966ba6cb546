//! Collectives on bytes, in their three forms.

use std::any::Any;

use nemra_base::OpId;
use nemra_channel::DONE;
use nemra_collective::{Collective, Pace, Reducer, Round, Sequence};

use super::{Persistent, Request};
use crate::background::Started;
use crate::endpoint::Endpoint;
use crate::{Error, Group, Result};

/// What a collective's callbacks need, to be dropped when they are no longer called.
pub(crate) type Keep = Option<Box<dyn Any>>;

/// Takes part in a collective, and returns when this member's part is done.
///
/// ```
/// use nemra::raw::{self, Collective, Op, Reducer, Scalar};
/// # let job = nemra::init()?;
/// let mut count = [1u32];
/// let sum = Reducer::builtin(Op::Sum, Scalar::U32).expect("integers have a sum");
/// // SAFETY: `count` has 4 bytes, and outlives the call.
/// unsafe { raw::collective(&job.world(), &Collective::allreduce(None, count.as_mut_ptr().cast(), 4, sum)) }?;
/// assert_eq!(count, [job.size() as u32]);
/// # Ok::<(), nemra::Error>(())
/// ```
///
/// # Safety
/// [The contract](super#the-contract) holds for the collective's memory, of which the input, the output and the
/// output's blocks must not overlap. Its callbacks must live as long, and must neither unwind nor call into nemra.
#[inline]
pub unsafe fn collective(group: &Group<'_>, collective: &Collective<'_>) -> Result<()> {
    // SAFETY: the caller keeps the contract.
    unsafe { run_round(group, collective, Round::ONLY) }
}

/// # Safety
/// As for [`collective`].
#[inline(always)]
pub(crate) unsafe fn run_round(group: &Group<'_>, collective: &Collective<'_>, round: Round) -> Result<()> {
    let mut endpoint = group.job.endpoint();
    // SAFETY: the caller keeps the contract.
    let op = unsafe { start(&mut endpoint, group, collective, round, Pace::Direct, None) }?;
    if op == DONE {
        // Or the next call's frame would be held back, and need a poll to complete, which keeps TCP from gathering a run.
        endpoint.flush();
        return Ok(());
    }
    drop(endpoint);
    Request::new(group.job, op).wait().1
}

/// Starts a collective. Its layouts are copied.
///
/// # Safety
/// As for [`collective`], until the operation has finished.
#[inline]
pub unsafe fn icollective<'job>(group: &Group<'job>, collective: &Collective<'_>) -> Result<Request<'job>> {
    // SAFETY: the caller keeps the contract.
    unsafe { start_round(group, collective, Round::ONLY, None) }
}

/// Like [`icollective`], in [`Sequence::Apart`].
///
/// # Safety
/// As for that.
#[inline]
pub unsafe fn icollective_apart<'job>(group: &Group<'job>, collective: &Collective<'_>) -> Result<Request<'job>> {
    // SAFETY: the caller keeps the contract.
    unsafe { start_round(group, collective, Round::APART, None) }
}

/// Sets up a persistent collective. Its layouts are copied.
///
/// # Safety
/// As for [`collective`], for each start.
pub unsafe fn collective_init<'job>(group: &Group<'job>, collective: &Collective<'_>) -> Result<Persistent<'job>> {
    // SAFETY: the caller keeps the contract.
    unsafe { Persistent::collective(group, collective, None) }
}

/// Passes over the group's next call in `sequence`, whose arguments the binding has found wrong.
///
/// Members that need this one for it get an error, and the group's later collectives are not disturbed. An error from
/// nemra's own calls has the same effect already.
#[cold]
pub fn refuse_collective(group: &Group<'_>, sequence: Sequence) {
    let mut endpoint = group.job.endpoint();
    // Without a team, this rank can start no collective on the group at all.
    if let Ok(team) = group.roster.team(&mut endpoint) {
        endpoint.engine.refuse(team, sequence);
    }
}

/// Sets each element of `right` to `left op right`, with no communication.
pub fn reduce_local(reducer: &Reducer<'_>, left: &[u8], right: &mut [u8]) -> Result<()> {
    nemra_collective::reduce_local(reducer, left, right).map_err(Error)
}

/// # Safety
/// As for [`icollective`].
pub(crate) unsafe fn start_round<'job>(
    group: &Group<'job>,
    collective: &Collective<'_>,
    round: Round,
    keep: Keep,
) -> Result<Request<'job>> {
    let mut endpoint = group.job.endpoint();
    // SAFETY: the caller keeps the contract.
    let op = unsafe { start(&mut endpoint, group, collective, round, Pace::Post, keep) }?;
    Ok(Request::new(group.job, endpoint.started(op, Started::Other)))
}

/// # Safety
/// As for [`icollective`].
#[inline(always)]
unsafe fn start(
    endpoint: &mut Endpoint,
    group: &Group<'_>,
    collective: &Collective<'_>,
    round: Round,
    pace: Pace,
    keep: Keep,
) -> Result<OpId> {
    let team = group.roster.team(endpoint)?;
    // SAFETY: the caller keeps the contract.
    unsafe { endpoint.engine.start_round(&mut endpoint.channel, team, collective, round, pace, keep) }.map_err(Error)
}
