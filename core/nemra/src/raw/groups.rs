//! Ways to make groups that only bindings need: without blocking, with a tag, and as one side of another.

use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use nemra_base::Rank;
use nemra_collective::{Collective, Reducer};
use nemra_reduce::{Op, Scalar};

use super::recovery::Agreeing;
use super::{Request, Watch, start_round};
use crate::call::{OpenCall, Purpose};
use crate::group::Roster;
use crate::{Error, ErrorKind, Group, Result};

/// Like [`Group::subgroup`], for threads that may make several subgroups of the same ranks at once. Such calls must
/// differ in `group` or `tag`.
///
/// It fails if `parent` is revoked, before or meanwhile.
pub fn subgroup<'job>(
    group: &Group<'job>,
    ranks: &[usize],
    tag: u32,
    parent: Option<&Group<'_>>,
) -> Result<Group<'job>> {
    group.form(ranks, Some(tag), parent.map(|parent| parent.roster.context))
}

/// Whether a message may name `rank`: it is a member, and the group is not known to be revoked.
#[inline(always)]
pub fn reaches(group: &Group<'_>, rank: usize) -> bool {
    group.reaches(rank)
}

/// For messages between the members of `group` below `cut` and the rest, as in MPI's intercommunicators.
///
/// The result's members are those on the other side, while its `rank` is this process's within its own side. Its
/// messages take the place of the group's. It has no collectives: run them on `group`, [across](Collective::across) it.
pub fn other_side<'job>(group: &Group<'job>, cut: usize) -> Result<Group<'job>> {
    if !(1..group.size()).contains(&cut) {
        return Err(Error::invalid(format!("a cut at rank {cut} of {} leaves one side empty", group.size())));
    }
    Ok(Group { job: group.job, roster: Roster::other_side(&group.roster, cut).publish(&mut group.job.endpoint()) })
}

/// A group that is being made. From [`iduplicate`] or [`ishrink`].
#[must_use = "the group exists only once `wait` has returned it"]
#[derive(Debug)]
pub struct Forming<'job> {
    proposal: Proposal<'job>,
    step: Step<'job>,
}

#[derive(Debug)]
enum Step<'job> {
    /// The lowest proposal, once the request has finished.
    Duplicate(Request<'job>, Arc<AtomicU32>),
    Shrink(Agreeing<'job>),
}

/// This rank's context for a group that is made from `parent`. Other members may use the winner before this one has heard.
#[derive(Debug)]
struct Proposal<'job> {
    parent: Group<'job>,
    context: u32,
}

impl<'job> Proposal<'job> {
    fn new(parent: &Group<'job>) -> Self {
        let mut endpoint = parent.job.endpoint();
        endpoint.engine.expect_team(true);
        Self { parent: parent.clone(), context: endpoint.contexts.propose_unique() }
    }

    fn open(&self, lowest: u32, members: Rc<[Rank]>) -> Result<Group<'job>> {
        let job = self.parent.job;
        let context = job.endpoint().contexts.take_unique(self.context, lowest)?;
        let left_out = || Error::new(ErrorKind::PeerFailed, "the other members take this rank for failed");
        let roster = Roster::new(job, context, members).ok_or_else(left_out)?;
        let mut endpoint = job.endpoint();
        roster.open(&mut endpoint.channel);
        Ok(Group { job, roster: roster.publish(&mut endpoint) })
    }
}

impl Drop for Proposal<'_> {
    fn drop(&mut self) {
        self.parent.job.release(|endpoint| endpoint.engine.expect_team(false));
    }
}

/// Starts [`Group::duplicate`], as a nonblocking collective. All members must use this form.
pub fn iduplicate<'job>(group: &Group<'job>) -> Result<Forming<'job>> {
    let (call, proposal) = (OpenCall::begin(group, Purpose::StartDuplicate)?, Proposal::new(group));
    let lowest = Arc::new(AtomicU32::new(proposal.context));
    let min = Reducer::builtin(Op::Min, Scalar::U32).expect("integers have a minimum");
    let reduce = Collective::allreduce(None, lowest.as_ptr().cast(), size_of::<u32>(), min);
    // SAFETY: the collective keeps the number, which is read only once it has finished.
    let request = unsafe { start_round(group, &reduce, call.round(0), Some(Box::new(lowest.clone()))) }?;
    Ok(Forming { proposal, step: Step::Duplicate(request, lowest) })
}

/// Starts [`Group::shrink`].
pub fn ishrink<'job>(group: &Group<'job>) -> Forming<'job> {
    let proposal = Proposal::new(group);
    Forming { step: Step::Shrink(Agreeing::start(group, 0, proposal.context)), proposal }
}

impl<'job> Forming<'job> {
    /// As [`Request::watch`].
    pub fn watch(&self) -> Watch<'job> {
        match &self.step {
            Step::Duplicate(request, _) => request.watch(),
            Step::Shrink(agreeing) => agreeing.watch(),
        }
    }

    /// Waits for the group.
    pub fn wait(self) -> Result<Group<'job>> {
        let members = &self.proposal.parent.roster.whole().ranks;
        match self.step {
            Step::Duplicate(request, lowest) => {
                request.wait().1?;
                self.proposal.open(lowest.load(Ordering::Relaxed), members.clone())
            }
            Step::Shrink(agreeing) => {
                let outcome = agreeing.outcome()?;
                let rank = self.proposal.parent.job.endpoint().channel.rank();
                if outcome.failed.contains(&rank) {
                    let text = format!("the other members go on without {rank}, since one of them has no path to it");
                    return Err(Error::new(ErrorKind::PeerFailed, text));
                }
                let survivors = members.iter().filter(|member| outcome.failed.binary_search(member).is_err());
                self.proposal.open(outcome.least, survivors.copied().collect())
            }
        }
    }
}
