//! Asking about communicators, duplicating them and freeing them.

use std::rc::Rc;

use nemra::raw;

use super::groups::compare;
use crate::argument::{Arg, InOut, Out};
use crate::comm::{Blueprint, Comm};
use crate::constants::Comparison::{self, MPI_CONGRUENT, MPI_IDENT, MPI_UNEQUAL};
use crate::constants::ErrorClass::MPI_ERR_COMM;
use crate::error::{Error, Result};
use crate::handle::{CommHandle, GroupHandle, Handle, InfoHandle, Object, RequestHandle};
use crate::info::Info;
use crate::library::Library;
use crate::request::Then;
use crate::topology::Topology;

impl Library {
    pub fn comm_rank(&self, comm: Arg<CommHandle>, rank: Out<usize>) -> Result<()> {
        rank.set(self.comm(&comm)?.group.rank())
    }

    pub fn comm_size(&self, comm: Arg<CommHandle>, size: Out<usize>) -> Result<()> {
        size.set(self.comm(&comm)?.local().len())
    }

    pub fn comm_group(&self, comm: Arg<CommHandle>, group: Out<GroupHandle>) -> Result<()> {
        let comm = self.comm(&comm)?;
        group.set_with(|| Ok(self.add_group(self.local_members(comm)?, &comm.session)))
    }

    pub fn comm_compare(&self, comm1: Arg<CommHandle>, comm2: Arg<CommHandle>, result: Out<Comparison>) -> Result<()> {
        let (first, second) = (self.comm(&comm1)?, self.comm(&comm2)?);
        let local = compare(&self.local_members(first)?, &self.local_members(second)?);
        result.set(match local.max(compare(&self.members(&first.group)?, &self.members(&second.group)?)) {
            _ if first.is_inter() != second.is_inter() => MPI_UNEQUAL,
            MPI_IDENT if comm1.value() != comm2.value() => MPI_CONGRUENT,
            other => other,
        })
    }

    pub fn comm_dup(&self, comm: Arg<CommHandle>, newcomm: Out<CommHandle>) -> Result<()> {
        self.comm_dup_with_info(comm, comm.holding(Handle::Null), newcomm)
    }

    pub fn comm_dup_with_info(
        &self,
        comm: Arg<CommHandle>,
        info: Arg<InfoHandle>,
        newcomm: Out<CommHandle>,
    ) -> Result<()> {
        let make = |comm: &Comm, hints: Rc<Info>| {
            let plan =
                comm.part(comm.all.duplicate()?).map(|plan| Blueprint { topology: comm.topology.clone(), ..plan });
            self.with_attributes(comm, self.with_hints(self.add_comm(plan)?, &hints))
        };
        self.construct_comm(comm, newcomm, |_| self.hints(info), make)
    }

    pub fn comm_idup(
        &'static self,
        comm: Arg<CommHandle>,
        newcomm: Out<CommHandle>,
        request: Out<RequestHandle>,
    ) -> Result<()> {
        self.comm_idup_with_info(comm, comm.holding(Handle::Null), newcomm, request)
    }

    pub fn comm_idup_with_info(
        &'static self,
        comm: Arg<CommHandle>,
        info: Arg<InfoHandle>,
        newcomm: Out<CommHandle>,
        request: Out<RequestHandle>,
    ) -> Result<()> {
        let make = |comm: &Comm, hints: Rc<Info>| {
            let forming = raw::iduplicate(&comm.all)?;
            let handle = self.with_attributes(comm, self.with_hints(self.add_stand_in(comm), &hints))?;
            request.set(self.complete_later(comm, handle, forming, comm.topology.clone())).map(|()| handle)
        };
        self.construct_comm(comm, newcomm, |_| request.check().and(self.hints(info)), make)
    }

    /// The handle of a communicator that is still being made from `parent`.
    pub(super) fn add_stand_in(&self, parent: &Comm) -> CommHandle {
        self.comms.insert(parent.stand_in(self.comms.next_handle()))
    }

    /// A request that puts the real communicator in the place of a stand-in.
    pub(super) fn complete_later(
        &'static self,
        parent: &Comm,
        handle: CommHandle,
        forming: raw::Forming<'static>,
        topology: Option<Rc<Topology>>,
    ) -> RequestHandle {
        let (watch, stand_in) = (forming.watch(), self.comms.find(handle).expect("it was just added"));
        let finish = move || {
            let plan = forming.wait().map_err(Error::from).and_then(|all| stand_in.survivors(all));
            if self.comms.find(handle).is_some_and(|current| Rc::ptr_eq(&current, &stand_in)) {
                let plan = plan.inspect_err(|_| self.discard_comm(handle))?;
                self.comms.replace(handle, Comm::new(handle, Blueprint { topology, ..plan })?);
                self.with_hints(handle, &stand_in.hints());
            }
            Ok(())
        };
        self.requests.insert_compound(Some(parent), Then::new(vec![watch], finish))
    }

    fn discard_comm(&self, handle: CommHandle) {
        drop((self.attributes.delete_all(Object::Comm(handle)), self.comms.remove(handle)));
    }

    /// Gives a new communicator the attributes of its `original`, or else frees it.
    fn with_attributes(&self, original: &Comm, handle: CommHandle) -> Result<CommHandle> {
        let copied = self.attributes.copy_all(Object::Comm(original.handle), Object::Comm(handle));
        copied.map(|()| handle).inspect_err(|_| self.discard_comm(handle))
    }

    /// Gives a new communicator its hints, unless it is the null one.
    pub(super) fn with_hints(&self, handle: CommHandle, hints: &Info) -> CommHandle {
        self.comms.find(handle).inspect(|comm| comm.read_hints(hints));
        handle
    }

    pub fn comm_free(&self, comm: InOut<CommHandle>) -> Result<()> {
        let found = self.comms.get(comm.get()?)?;
        let free = || match found.handle {
            CommHandle::WORLD | CommHandle::SELF => {
                Err(comm.get()?.error(MPI_ERR_COMM, "is predefined, and cannot be freed"))
            }
            handle => {
                self.attributes.delete_all(Object::Comm(handle))?;
                found.buffered.detach().and(self.comms.free(comm)).map(drop)
            }
        };
        free().map_err(|error| found.own(error))
    }

    pub fn comm_disconnect(&self, comm: InOut<CommHandle>) -> Result<()> {
        let found = self.comms.get(comm.get()?)?;
        found.all.barrier().map_err(|cause| found.own(cause.into()))?;
        self.comm_free(comm)
    }

    pub fn comm_get_parent(&self, parent: Out<CommHandle>) -> Result<()> {
        parent.set(Handle::Null)
    }

    pub fn comm_set_info(&self, comm: Arg<CommHandle>, info: Arg<InfoHandle>) -> Result<()> {
        let comm = self.comm(&comm)?;
        self.hints(info).map(|hints| comm.read_hints(&hints))
    }

    pub fn comm_get_info(&self, comm: Arg<CommHandle>, info_used: Out<InfoHandle>) -> Result<()> {
        info_used.set_with(|| Ok(self.infos.insert(self.comm(&comm)?.hints())))
    }
}
