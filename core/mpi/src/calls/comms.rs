//! Communicators.

use nemra::raw;

use super::groups::compare;
use crate::argument::{Arg, Choice, InOut, Int, Out, Tag};
use crate::comm::Comm;
use crate::constants::Comparison::{self, MPI_CONGRUENT, MPI_IDENT};
use crate::constants::ErrorClass::{MPI_ERR_ARG, MPI_ERR_COMM, MPI_ERR_OTHER};
use crate::constants::SplitType;
use crate::error::{Error, Result};
use crate::handle::{CommHandle, GroupHandle, Handle, InfoHandle, Object};
use crate::info::Info;
use crate::library::Library;
use crate::window;

impl Library {
    pub fn comm_rank(&self, comm: Arg<CommHandle>, rank: Out<usize>) -> Result<()> {
        rank.set(self.comm(&comm)?.group.rank())
    }

    pub fn comm_size(&self, comm: Arg<CommHandle>, size: Out<usize>) -> Result<()> {
        size.set(self.comm(&comm)?.group.size())
    }

    pub fn comm_group(&self, comm: Arg<CommHandle>, group: Out<GroupHandle>) -> Result<()> {
        group.set_with(|| Ok(self.add_group(self.members(&self.comm(&comm)?.group)?)))
    }

    pub fn comm_compare(&self, comm1: Arg<CommHandle>, comm2: Arg<CommHandle>, result: Out<Comparison>) -> Result<()> {
        result.set(
            match compare(&self.members(&self.comm(&comm1)?.group)?, &self.members(&self.comm(&comm2)?.group)?) {
                MPI_IDENT if comm1.value() != comm2.value() => MPI_CONGRUENT,
                other => other,
            },
        )
    }

    pub fn comm_dup(&self, comm: Arg<CommHandle>, newcomm: Out<CommHandle>) -> Result<()> {
        self.construct_comm(comm, newcomm, |_| Ok(()), |comm, ()| self.duplicate(comm))
    }

    pub fn comm_dup_with_info(
        &self,
        comm: Arg<CommHandle>,
        info: Arg<InfoHandle>,
        newcomm: Out<CommHandle>,
    ) -> Result<()> {
        self.construct_comm(comm, newcomm, |_| self.hints(info), |comm, _| self.duplicate(comm))
    }

    fn duplicate(&self, comm: &Comm) -> Result<CommHandle> {
        let handle = self.derive_comm(comm, Some(comm.group.duplicate()?), comm.grid.clone());
        let copied = self.attributes.copy_all(Object::Comm(comm.handle), Object::Comm(handle));
        copied.map(|()| handle).inspect_err(|_| drop(self.comms.remove(handle)))
    }

    pub fn comm_create(&self, comm: Arg<CommHandle>, group: Arg<GroupHandle>, newcomm: Out<CommHandle>) -> Result<()> {
        let make = |comm: &Comm, ranks: Vec<usize>| {
            // Members may give different groups, which do not overlap. So the first member names each.
            let position = ranks.iter().position(|&rank| rank == comm.group.rank());
            let group = comm.group.split(position.map(|_| ranks[0] as u32), position.unwrap_or(0) as i64)?;
            Ok(self.derive_comm(comm, group, None))
        };
        self.construct_comm(comm, newcomm, |comm| self.ranks_in(group, &comm.group), make)
    }

    pub fn comm_create_group(
        &self,
        comm: Arg<CommHandle>,
        group: Arg<GroupHandle>,
        tag: Arg<Tag>,
        newcomm: Out<CommHandle>,
    ) -> Result<()> {
        let comm = self.comm(&comm)?;
        let ranks = self.ranks_in(group, &comm.group)?;
        let checked = tag.given().and(newcomm.check());
        if !ranks.contains(&comm.group.rank()) {
            return checked.and_then(|()| newcomm.set(Handle::Null));
        }
        // A member that refuses still takes part, so that the others get an error and do not meet its next call.
        let (subgroup, mut refusals) =
            (raw::subgroup(&comm.group, &ranks, tag.given().unwrap_or(0))?, [u32::from(checked.is_err())]);
        subgroup.allreduce(&mut refusals, nemra::Sum)?;
        checked?;
        match refusals {
            [0] => newcomm.set(self.derive_comm(comm, Some(subgroup), None)),
            _ => Err(Error::new(MPI_ERR_OTHER, "another member has refused the call for its arguments")),
        }
    }

    pub fn comm_split(
        &self,
        comm: Arg<CommHandle>,
        color: Arg<Option<isize>>,
        key: Int,
        newcomm: Out<CommHandle>,
    ) -> Result<()> {
        let colour = |_: &Comm| color.value().map(|given| color.holding(given).natural(MPI_ERR_ARG)).transpose();
        self.construct_comm(comm, newcomm, colour, |comm, colour| {
            let group = comm.group.split(colour.map(|colour| colour as u32), key.value() as i64)?;
            Ok(self.derive_comm(comm, group, None))
        })
    }

    pub fn comm_split_type(
        &self,
        comm: Arg<CommHandle>,
        split_type: Arg<Option<Choice<SplitType>>>,
        key: Int,
        info: Arg<InfoHandle>,
        newcomm: Out<CommHandle>,
    ) -> Result<()> {
        let joins = |_: &Comm| {
            let check = |given| split_type.holding(given).chosen(MPI_ERR_ARG, "MPI_COMM_TYPE_SHARED or MPI_UNDEFINED");
            let joins = split_type.value().map(check).transpose()?.is_some();
            self.hints(info).map(|_| joins)
        };
        self.construct_comm(comm, newcomm, joins, |comm, joins| {
            let node = comm.group.split_by_node()?;
            let island = if window::shares_memory(&node)? { 0 } else { node.rank() as u32 };
            Ok(self.derive_comm(comm, node.split(joins.then_some(island), key.value() as i64)?, None))
        })
    }

    pub fn comm_free(&self, comm: InOut<CommHandle>) -> Result<()> {
        let found = self.comms.get(comm.get()?)?;
        let freed = match found.handle {
            CommHandle::WORLD | CommHandle::SELF => {
                Err(comm.get()?.error(MPI_ERR_COMM, "is predefined, and cannot be freed"))
            }
            handle => self.attributes.delete_all(Object::Comm(handle)).and_then(|()| self.comms.free(comm)).map(drop),
        };
        freed.map_err(|error| found.own(error))
    }

    pub fn comm_disconnect(&self, comm: InOut<CommHandle>) -> Result<()> {
        self.comm(&comm.get()?)?.group.barrier()?;
        self.comm_free(comm)
    }

    pub fn comm_test_inter(&self, comm: Arg<CommHandle>, flag: Out<bool>) -> Result<()> {
        self.comm(&comm)?;
        flag.set(false)
    }

    pub fn comm_get_parent(&self, parent: Out<CommHandle>) -> Result<()> {
        parent.set(Handle::Null)
    }

    pub fn comm_set_info(&self, comm: Arg<CommHandle>, info: Arg<InfoHandle>) -> Result<()> {
        self.comm(&comm)?;
        self.hints(info).map(drop)
    }

    pub fn comm_get_info(&self, comm: Arg<CommHandle>, info_used: Out<InfoHandle>) -> Result<()> {
        info_used.set_with(|| self.comm(&comm).map(|_| self.infos.insert(Info::default())))
    }
}
