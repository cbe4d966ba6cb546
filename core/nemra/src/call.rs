//! Calls that consist of several collectives, and take one turn in their group.

use nemra_channel::Context;
use nemra_collective::{Call, Collective, Round, TeamId};

use crate::endpoint::Endpoint;
use crate::{Error, Group, Result, raw};

/// What a call is for. Members that differ in it get an error.
#[derive(Clone, Copy)]
pub(crate) enum Purpose {
    Duplicate = 1,
    Split,
    SplitByNode,
    Subgroup,
    Segment,
    /// Another try at any of those.
    Retry,
    /// A duplicate that takes one round.
    StartDuplicate,
    #[cfg(feature = "serde")]
    Values,
}

/// Once it is dropped, members that wait for a round which this one has not started get an error.
pub(crate) struct OpenCall<'job> {
    pub(crate) group: Group<'job>,
    team: TeamId,
    call: Call,
}

impl<'job> OpenCall<'job> {
    pub(crate) fn begin(group: &Group<'job>, purpose: Purpose) -> Result<Self> {
        let mut endpoint = group.job.endpoint();
        let team = group.roster.team(&mut endpoint)?;
        Ok(Self { group: group.clone(), team, call: endpoint.engine.begin_call(team, purpose as u8) })
    }

    pub(crate) fn round(&self, index: u8) -> Round {
        self.call.round(index)
    }

    /// Takes part in the round with that index.
    ///
    /// # Safety
    /// As for [`raw::collective`].
    pub(crate) unsafe fn run(&self, round: u8, collective: &Collective<'_>) -> Result<()> {
        // SAFETY: the caller keeps the contract.
        unsafe { raw::run_round(&self.group, collective, self.call.round(round)) }
    }

    /// Like `run`, and it fails once `context` is closed.
    ///
    /// # Safety
    /// As for `run`.
    pub(crate) unsafe fn run_while_open(
        &self,
        round: u8,
        collective: &Collective<'_>,
        context: Option<Context>,
    ) -> Result<()> {
        // SAFETY: the caller keeps the contract.
        let Some(context) = context else { return unsafe { self.run(round, collective) } };
        // SAFETY: likewise, and it is waited for below.
        let request = unsafe { self.start(round, collective) }?;
        let (op, mut closure) = (request.id(), None);
        self.group.job.wait_until(None, |Endpoint { channel, engine, .. }, _| {
            closure = channel.context_failure(context).cloned();
            if closure.is_some() {
                engine.interrupt(channel, self.team);
            }
            channel.is_finished(op)
        });
        let outcome = request.wait().1;
        closure.map_or(outcome, |cause| Err(Error(cause)))
    }

    /// Starts that round.
    ///
    /// # Safety
    /// As for [`raw::icollective`].
    pub(crate) unsafe fn start(&self, round: u8, collective: &Collective<'_>) -> Result<raw::Request<'job>> {
        // SAFETY: the caller keeps the contract.
        unsafe { raw::start_round(&self.group, collective, self.call.round(round), None) }
    }
}

impl Drop for OpenCall<'_> {
    fn drop(&mut self) {
        let (team, call) = (self.team, self.call);
        self.group.job.release(move |endpoint| endpoint.engine.end_call(team, call));
    }
}
