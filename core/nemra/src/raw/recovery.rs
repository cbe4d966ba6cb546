//! Agreements that run while the caller does something else, and the failures that a group has acknowledged.

use nemra_base::Rank;
use nemra_channel::Vote;

use super::{Request, Watch};
use crate::background::Started;
use crate::{Agreement, Error, Group, Job, Result};

/// An agreement that is under way. From [`iagree`].
#[must_use = "its outcome is kept until `wait` takes it"]
#[derive(Debug)]
pub struct Agreeing<'job> {
    group: Group<'job>,
    request: Request<'job>,
    number: u32,
}

/// Starts [`Group::agree`].
pub fn iagree<'job>(group: &Group<'job>, flags: u32) -> Agreeing<'job> {
    Agreeing::start(group, flags, 0)
}

/// The members that this rank knows to have failed, in the order in which it learnt of them. For [`other_side`](super::other_side),
/// they are ranks in the whole.
pub fn failed_members(group: &Group<'_>) -> Vec<usize> {
    let endpoint = group.job.endpoint();
    endpoint.channel.failures().iter().filter_map(|cause| group.roster.whole().position(cause.peer()?)).collect()
}

/// Makes deaths act as in ULFM: until one is acknowledged, it interrupts every receive from any source in the groups
/// that hold the rank. Such a receive stays posted but counts as finished, and its `wait` fails it. Probes fail too.
pub fn await_acknowledgements(job: &Job) {
    job.inner.endpoint().channel.await_acknowledgements();
}

/// Acknowledges the first `count` of the [`failed_members`], and returns how many are now acknowledged. Once all are,
/// they no longer fail or interrupt a receive from any source.
pub fn acknowledge_failures(group: &Group<'_>, count: usize) -> usize {
    let (known, acknowledged) = (failed_members(group).len(), &group.roster.whole().acknowledged);
    acknowledged.update(|so_far| so_far.max(count.min(known)));
    if acknowledged.get() == known {
        group.job.endpoint().channel.acknowledge_failures(group.roster.context);
    }
    acknowledged.get()
}

impl<'job> Agreeing<'job> {
    pub(super) fn start(group: &Group<'job>, flags: u32, least: u32) -> Self {
        let whole = group.roster.whole();
        let failed: Vec<Rank> = failed_members(group).into_iter().map(|rank| whole.ranks[rank]).collect();
        let vote = Vote { flags, least, acknowledged: failed[..whole.acknowledged.get()].to_vec(), failed };
        let mut endpoint = group.job.endpoint();
        let (op, number) = endpoint.channel.agree(whole.context, &whole.ranks, vote);
        endpoint.progress();
        Self { group: group.clone(), request: Request::new(group.job, endpoint.started(op, Started::Other)), number }
    }

    /// As [`Request::watch`].
    pub fn watch(&self) -> Watch<'job> {
        self.request.watch()
    }

    /// Waits for the outcome. Beside it is the failure of a member that not all had acknowledged, if there is one.
    pub fn wait(self) -> Result<(Agreement, Option<Error>)> {
        let group = self.group.clone();
        let (Vote { flags, acknowledged, failed, .. }, whole) = (self.outcome()?, group.roster.whole());
        let unacknowledged = failed.iter().find(|rank| !acknowledged.contains(rank)).map(|&rank| {
            let known = group.job.endpoint().channel.failure(rank).cloned();
            Error(known.unwrap_or_else(|| nemra_base::Error::peer_failed(rank, "took no part in the agreement")))
        });
        let mut failed = Vec::from_iter(failed.iter().filter_map(|&rank| whole.position(rank)));
        failed.sort_unstable();
        Ok((Agreement { flags, failed }, unacknowledged))
    }

    pub(super) fn outcome(self) -> Result<Vote> {
        self.request.wait().1?;
        let mut endpoint = self.group.job.endpoint();
        // The others may still wait for what this rank has to send them.
        endpoint.progress();
        Ok(endpoint.channel.take_outcome(self.group.roster.context, self.number).expect("the agreement has ended"))
    }
}
