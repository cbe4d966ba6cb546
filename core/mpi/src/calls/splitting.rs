//! Making communicators of some of another's members.

use std::path::Path;

use nemra::{Group, raw};

use super::sessions::{SELF_SET, WORLD_SET};
use crate::argument::{Arg, Choice, Int, Out, Tag};
use crate::comm::Comm;
use crate::constants::ErrorClass::{MPI_ERR_ARG, MPI_ERR_OTHER};
use crate::constants::SplitType::{self, *};
use crate::error::{Error, Result};
use crate::handle::{CommHandle, GroupHandle, Handle, InfoHandle};
use crate::hardware::{RESOURCES, Resource};
use crate::info::Info;
use crate::library::Library;
use crate::window;

const RESOURCE_KEY: &str = "mpi_hw_resource_type";

/// What the members of a new communicator have in common.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Criterion {
    Memory,
    /// That part of their node.
    Part(u32),
    /// The largest kind of part that divides them.
    LargestPart,
    Job,
    Nothing,
}

impl Criterion {
    fn of(split_type: SplitType, hints: &Info) -> Option<Self> {
        let guided = || match hints.hint(RESOURCE_KEY)?.as_str() {
            "mpi_shared_memory" => Some(Self::Memory),
            name => Resource::named(name)?.own().map(Self::Part),
        };
        // The members on one node certainly see the same directory, so that is the neighbourhood.
        let by_folder = || Path::new(&hints.hint("nbhd_common_dirname")?).is_dir().then_some(Self::Part(0));
        match split_type {
            MPI_COMM_TYPE_SHARED => Some(Self::Memory),
            MPI_COMM_TYPE_HW_GUIDED => guided(),
            MPI_COMM_TYPE_HW_UNGUIDED => Some(Self::LargestPart),
            MPI_COMM_TYPE_RESOURCE_GUIDED => match hints.hint("mpi_pset_name") {
                Some(name) if name.eq_ignore_ascii_case(WORLD_SET) => Some(Self::Job),
                Some(name) => name.eq_ignore_ascii_case(SELF_SET).then_some(Self::Nothing),
                // In MPICH 4, this number means a neighbourhood.
                None => guided().or_else(by_folder),
            },
            MPIX_COMM_TYPE_NEIGHBORHOOD => by_folder(),
        }
    }
}

/// Splits `within`, which has some of `comm`'s members in their order, and keeps an intercommunicator's sides apart.
fn split(comm: &Comm, within: &Group<'static>, colour: Option<u32>, key: isize) -> Result<Option<Group<'static>>> {
    Ok(within.split(colour, ((comm.local().start.min(1) as i64) << 33) + key as i64)?)
}

/// The first kind of part that `all` do not share, and this member's part. `node` has those on this node.
fn largest_dividing(all: &Group<'_>, node: &Group<'_>) -> Result<Option<(Resource, u32)>> {
    if node.size() < all.size() {
        return Ok(Some((RESOURCES[0], 0)));
    }
    let mut parts = vec![RESOURCES.map(|resource| resource.own().unwrap_or(u32::MAX)); all.size()];
    let own = parts[0];
    all.allgather(&mut parts)?;
    let level = (0..RESOURCES.len()).find(|&level| parts.iter().any(|other| other[level] != own[level]));
    Ok(level.filter(|&level| own[level] != u32::MAX).map(|level| (RESOURCES[level], own[level])))
}

impl Library {
    pub fn comm_create(&self, comm: Arg<CommHandle>, group: Arg<GroupHandle>, newcomm: Out<CommHandle>) -> Result<()> {
        let make = |comm: &Comm, ranks: Vec<usize>| {
            // Members of an intracommunicator may give different groups, which do not overlap. The first member names each.
            let position = ranks.iter().position(|&rank| rank == comm.group.rank());
            let colour = position.map(|_| if comm.is_inter() { 0 } else { ranks[0] as u32 });
            self.add_comm(
                split(comm, &comm.all, colour, position.unwrap_or(0) as isize)?.and_then(|all| comm.part(all)),
            )
        };
        self.construct_comm(comm, newcomm, |comm| self.ranks_among(group, self.local_members(comm)?), make)
    }

    pub fn comm_create_group(
        &self,
        comm: Arg<CommHandle>,
        group: Arg<GroupHandle>,
        tag: Arg<Tag>,
        newcomm: Out<CommHandle>,
    ) -> Result<()> {
        let comm = self.comm(&comm)?;
        let ranks = comm.check_intra().and_then(|()| self.ranks_in(group, &comm.group))?;
        let checked = tag.given().and(newcomm.check());
        if !ranks.contains(&comm.group.rank()) {
            return checked.and_then(|()| newcomm.set(Handle::Null));
        }
        // A member that refuses still takes part, so that the others get an error and do not meet its next call.
        let (subgroup, mut refusals) = (
            raw::subgroup(&comm.group, &ranks, tag.given().unwrap_or(0), Some(&comm.group))?,
            [u32::from(checked.is_err())],
        );
        subgroup.allreduce(&mut refusals, nemra::Sum)?;
        checked?;
        match refusals {
            [0] => newcomm.set(self.add_comm(Some(comm.heir(subgroup)))?),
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
            let group = split(comm, &comm.all, colour.map(|colour| colour as u32), key.value())?;
            self.add_comm(group.and_then(|all| comm.part(all)))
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
        let check = |_: &Comm| {
            let check = |given| split_type.holding(given).chosen(MPI_ERR_ARG, "a split type or MPI_UNDEFINED");
            let (split_type, hints) = (split_type.value().map(check).transpose()?, self.hints(info)?);
            Ok((split_type.and_then(|split_type| Criterion::of(split_type, &hints)), hints))
        };
        self.construct_comm(comm, newcomm, check, |comm, (criterion, hints)| {
            // Members that join nothing take the others' steps too.
            let mut wanted =
                [Criterion::Memory, Criterion::LargestPart, Criterion::Job].map(|it| u8::from(criterion == Some(it)));
            comm.all.allreduce(&mut wanted, nemra::Max)?;
            let node = if wanted[2] == 1 { comm.all.clone() } else { comm.all.split_by_node()? };
            let shares_memory = wanted[0] == 1 && window::shares_memory(&node)?;
            let largest = if wanted[1] == 1 { largest_dividing(&comm.all, &node)? } else { None };
            let colour = criterion.and_then(|criterion| match criterion {
                Criterion::Memory if shares_memory => Some(0),
                Criterion::Memory | Criterion::Nothing => Some(node.rank() as u32),
                Criterion::Part(part) => Some(part),
                Criterion::LargestPart => {
                    largest.inspect(|it| hints.set(RESOURCE_KEY.as_bytes(), it.0.name.as_bytes())).map(|it| it.1)
                }
                Criterion::Job => Some(0),
            });
            let handle = self.add_comm(split(comm, &node, colour, key.value())?.and_then(|all| comm.part(all)))?;
            Ok(self.with_hints(handle, &hints))
        })
    }
}
