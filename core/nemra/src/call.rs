//! Calls that consist of several collectives, and take one turn in their group.

use nemra_collective::{Call, Collective, TeamId};

use crate::{Group, Result, raw};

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

    /// Takes part in the round with that index.
    ///
    /// # Safety
    /// As for [`raw::collective`].
    pub(crate) unsafe fn run(&self, round: u8, collective: &Collective<'_>) -> Result<()> {
        // SAFETY: the caller keeps the contract.
        unsafe { raw::run_round(&self.group, collective, self.call.round(round)) }
    }

    /// Starts that round.
    ///
    /// # Safety
    /// As for [`raw::icollective`].
    #[cfg(feature = "serde")]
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
