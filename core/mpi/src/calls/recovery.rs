//! Going on after a failure, as the proposal for user-level failure mitigation (ULFM) has it.

use nemra::raw;

use crate::argument::{Arg, InOut, Int, Out};
use crate::comm::Comm;
use crate::constants::ErrorClass::MPI_ERR_ARG;
use crate::error::Result;
use crate::handle::{CommHandle, GroupHandle, RequestHandle};
use crate::library::Library;
use crate::request::{Operation, Then};

/// Each side of an intercommunicator gets what the other has given, so there each side has an agreement of its own.
fn agreement(comm: &Comm, flag: InOut<isize>) -> Result<Then> {
    let (own, is_first_side) = (flag.get()?.value() as u32, comm.local().start == 0);
    let (given, wanted) = match comm.is_inter() {
        false => (vec![own], 0),
        true if is_first_side => (vec![own, u32::MAX], 1),
        true => (vec![u32::MAX, own], 0),
    };
    let started = Vec::from_iter(given.into_iter().map(|flags| raw::iagree(&comm.all, flags)));
    Ok(Then::new(started.iter().map(raw::Agreeing::watch).collect(), move || {
        let mut outcomes = started.into_iter().map(raw::Agreeing::wait).collect::<nemra::Result<Vec<_>>>()?;
        // By the contract, the flag is there until the request has finished.
        flag.set(outcomes[wanted].0.flags() as i32 as isize)?;
        outcomes.pop().and_then(|(_, unacknowledged)| unacknowledged).map_or(Ok(()), |cause| Err(cause.into()))
    }))
}

impl Library {
    pub fn comm_revoke(&self, comm: Arg<CommHandle>) -> Result<()> {
        self.comm(&comm).map(|comm| comm.group.revoke())
    }

    pub fn comm_is_revoked(&self, comm: Arg<CommHandle>, flag: Out<bool>) -> Result<()> {
        flag.set(self.comm(&comm)?.group.is_revoked())
    }

    pub fn comm_get_failed(&self, comm: Arg<CommHandle>, failedgrp: Out<GroupHandle>) -> Result<()> {
        self.job()?.progress();
        self.failed_group(self.comm(&comm)?, usize::MAX, failedgrp)
    }

    pub fn comm_ack_failed(&self, comm: Arg<CommHandle>, num_to_ack: Int, num_acked: Out<usize>) -> Result<()> {
        num_acked.set(raw::acknowledge_failures(&self.comm(&comm)?.all, num_to_ack.natural(MPI_ERR_ARG)?))
    }

    pub fn comm_failure_ack(&self, comm: Arg<CommHandle>) -> Result<()> {
        self.comm(&comm).map(|comm| raw::acknowledge_failures(&comm.all, usize::MAX)).map(drop)
    }

    pub fn comm_failure_get_acked(&self, comm: Arg<CommHandle>, failedgrp: Out<GroupHandle>) -> Result<()> {
        let comm = self.comm(&comm)?;
        self.failed_group(comm, raw::acknowledge_failures(&comm.all, 0), failedgrp)
    }

    pub fn comm_agree(&self, comm: Arg<CommHandle>, flag: InOut<isize>) -> Result<()> {
        let agreement = agreement(self.comm(&comm)?, flag)?;
        agreement.wait();
        agreement.outcome().1
    }

    pub fn comm_iagree(&self, comm: Arg<CommHandle>, flag: InOut<isize>, request: Out<RequestHandle>) -> Result<()> {
        let comm = self.comm(&comm)?;
        request.set_with(|| Ok(self.requests.insert_compound(Some(comm), agreement(comm, flag)?)))
    }

    pub fn comm_shrink(&self, comm: Arg<CommHandle>, newcomm: Out<CommHandle>) -> Result<()> {
        let comm = self.comm(&comm)?;
        newcomm.set_with(|| self.add_comm(Some(comm.survivors(comm.all.shrink()?)?)))
    }

    pub fn comm_ishrink(
        &'static self,
        comm: Arg<CommHandle>,
        newcomm: Out<CommHandle>,
        request: Out<RequestHandle>,
    ) -> Result<()> {
        let comm = newcomm.check().and(request.check()).and(self.comm(&comm))?;
        let handle = self.add_stand_in(comm);
        newcomm.set(handle).and(request.set(self.complete_later(comm, handle, raw::ishrink(&comm.all), None)))
    }

    /// The first `count` members that this one has found to have failed.
    fn failed_group(&self, comm: &Comm, count: usize, group: Out<GroupHandle>) -> Result<()> {
        let members = self.members(&comm.all)?;
        let failed = raw::failed_members(&comm.all).into_iter().take(count).map(|rank| members[rank]);
        group.set_with(|| Ok(self.add_group(failed.collect(), &comm.session)))
    }
}
