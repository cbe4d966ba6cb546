//! Communicators.

use std::cell::Cell;
use std::rc::{Rc, Weak};

use nemra::{Group, Job};

use crate::abi::*;
use crate::collective::taking_part;
use crate::environment::job;
use crate::error::{Error, Result};
use crate::export::Arg;
use crate::table::Table;
use crate::topology::Grid;
use crate::{attribute, group, info, window};

pub(crate) static COMMS: Table<Comm> = Table::new(MPI_COMM_WORLD, "a communicator", MPI_ERR_COMM);

pub(crate) struct Comm {
    pub(crate) group: Group<'static>,
    pub(crate) handle: MPI_Comm,
    pub(crate) errhandler: Cell<MPI_Errhandler>,
    pub(crate) grid: Option<Grid>,
    this: Weak<Self>,
}

fn register(group: Group<'static>, errhandler: MPI_Errhandler, grid: Option<Grid>) -> MPI_Comm {
    let (handle, errhandler) = (COMMS.next_handle(), errhandler.into());
    COMMS.insert(Rc::new_cyclic(|this| Comm { group, handle, errhandler, grid, this: this.clone() }))
}

/// The first two handles of the table are `MPI_COMM_WORLD` and `MPI_COMM_SELF`.
pub(crate) fn create_predefined(job: &'static Job) -> Result<()> {
    register(job.world(), MPI_ERRORS_ARE_FATAL, None);
    register(job.world().subgroup(&[job.rank()])?, MPI_ERRORS_ARE_FATAL, None);
    Ok(())
}

/// The members' ranks in the world.
pub(crate) fn members(group: &Group<'_>) -> Result<Vec<usize>> {
    let world = job()?.world();
    (0..group.size()).map(|rank| Ok(group.translate(rank, &world)?.expect("all are in the world"))).collect()
}

impl Arg<MPI_Comm> {
    #[inline(always)]
    pub(crate) fn comm(&self) -> Result<&Comm> {
        COMMS.lend(self)
    }
}

impl Comm {
    #[inline(always)]
    pub(crate) fn member(&self, rank: Arg<int>) -> Result<usize> {
        rank.below(self.group.size(), MPI_ERR_RANK)
    }

    /// Keeps it for an operation that may outlive its handle.
    pub(crate) fn keep(&self) -> Rc<Self> {
        self.this.upgrade().expect("it is borrowed from its `Rc`")
    }

    /// As `keep`, but the world needs no keeping.
    #[inline(always)]
    pub(crate) fn share(&self) -> Option<Rc<Self>> {
        (self.handle != MPI_COMM_WORLD).then(|| self.keep())
    }

    /// A communicator that inherits from this one, or `MPI_COMM_NULL`.
    pub(crate) fn derive(&self, group: Option<Group<'static>>, grid: Option<Grid>) -> MPI_Comm {
        group.map_or(MPI_COMM_NULL, |group| register(group, self.errhandler.get(), grid))
    }

    /// Makes a communicator for each colour. Members' arguments have been checked.
    pub(crate) fn split(&self, colour: Option<u32>, key: int, grid: Option<Grid>) -> Result<MPI_Comm> {
        Ok(self.derive(self.group.split(colour, key.into())?, grid))
    }
}

/// Makes a communicator from `comm`, by a collective call whose arguments `check` looks at first.
pub(crate) fn construct<T>(
    comm: Arg<MPI_Comm>,
    newcomm: Arg<*mut MPI_Comm>,
    check: impl FnOnce(&Comm) -> Result<T>,
    make: impl FnOnce(&Comm, T) -> Result<MPI_Comm>,
) -> Result<()> {
    let checked = taking_part(comm, false, || newcomm.checked().and(check(comm.comm()?)))?;
    newcomm.set(make(comm.comm()?, checked)?)
}

fn duplicate(comm: &Comm, (): ()) -> Result<MPI_Comm> {
    let handle = comm.derive(Some(comm.group.duplicate()?), comm.grid.clone());
    attribute::copy_all(comm.handle, handle).map(|()| handle).inspect_err(|_| drop(COMMS.remove(handle)))
}

fn free(place: Arg<*mut MPI_Comm>) -> Result<()> {
    let comm = COMMS.get(place.get()?)?;
    match comm.handle {
        MPI_COMM_WORLD | MPI_COMM_SELF => Err(place.error(MPI_ERR_COMM, "is predefined, and cannot be freed")),
        handle => attribute::delete_all(handle).and_then(|()| COMMS.free(place, MPI_COMM_NULL)).map(drop),
    }
    .map_err(|error| error.owned_by(comm.handle, comm.errhandler.get()))
}

functions! {
    fn MPI_Comm_rank(comm: MPI_Comm, rank: *mut int) {
        rank.set(comm.comm()?.group.rank() as int)
    }

    fn MPI_Comm_size(comm: MPI_Comm, size: *mut int) {
        size.set(comm.comm()?.group.size() as int)
    }

    fn MPI_Comm_group(comm: MPI_Comm, group: *mut MPI_Group) {
        group.set_with(|| members(&comm.comm()?.group).map(group::create))
    }

    fn MPI_Comm_compare(comm1: MPI_Comm, comm2: MPI_Comm, result: *mut int) {
        result.set(match group::compare(&members(&comm1.comm()?.group)?, &members(&comm2.comm()?.group)?) {
            MPI_IDENT if comm1.raw() != comm2.raw() => MPI_CONGRUENT,
            other => other,
        })
    }

    fn MPI_Comm_dup(comm: MPI_Comm, newcomm: *mut MPI_Comm) {
        construct(comm, newcomm, |_| Ok(()), duplicate)
    }

    fn MPI_Comm_dup_with_info(comm: MPI_Comm, info: MPI_Info, newcomm: *mut MPI_Comm) {
        construct(comm, newcomm, |_| info.hints(), duplicate)
    }

    fn MPI_Comm_create(comm: MPI_Comm, group: MPI_Group, newcomm: *mut MPI_Comm) {
        construct(comm, newcomm, |comm| group.ranks_among(&members(&comm.group)?), |comm, ranks| {
            // Members may give different groups, which do not overlap. So the first member names each.
            let position = ranks.iter().position(|&rank| rank == comm.group.rank());
            comm.split(position.map(|_| ranks[0] as u32), position.unwrap_or(0) as int, None)
        })
    }

    fn MPI_Comm_create_group(comm: MPI_Comm, group: MPI_Group, tag: int, newcomm: *mut MPI_Comm) {
        let comm = comm.comm()?;
        let ranks = group.ranks_among(&members(&comm.group)?)?;
        // The tag only tells apart calls from concurrent threads.
        let checked = tag.natural(MPI_ERR_TAG).and(newcomm.checked());
        if !ranks.contains(&comm.group.rank()) {
            return checked.and_then(|_| newcomm.set(MPI_COMM_NULL));
        }
        // A member that refuses still takes part, so that the others get an error and do not meet its next call.
        let (subgroup, mut refusals) = (comm.group.subgroup(&ranks)?, [u32::from(checked.is_err())]);
        subgroup.allreduce(&mut refusals, nemra::Sum)?;
        checked?;
        match refusals {
            [0] => newcomm.set(comm.derive(Some(subgroup), None)),
            _ => Err(Error::new(MPI_ERR_OTHER, "another member has refused the call for its arguments")),
        }
    }

    fn MPI_Comm_split(comm: MPI_Comm, color: int, key: int, newcomm: *mut MPI_Comm) {
        let colour = |_: &Comm| (color.raw() != MPI_UNDEFINED).then(|| color.natural(MPI_ERR_ARG)).transpose();
        construct(comm, newcomm, colour, |comm, colour| comm.split(colour.map(|colour| colour as u32), key.raw(), None))
    }

    fn MPI_Comm_split_type(comm: MPI_Comm, split_type: int, key: int, info: MPI_Info, newcomm: *mut MPI_Comm) {
        let joins = |_: &Comm| match split_type.raw() {
            MPI_COMM_TYPE_SHARED | MPI_UNDEFINED => info.hints().map(|()| split_type.raw() == MPI_COMM_TYPE_SHARED),
            _ => Err(split_type.is_not(MPI_ERR_ARG, "MPI_COMM_TYPE_SHARED or MPI_UNDEFINED")),
        };
        construct(comm, newcomm, joins, |comm, joins| {
            let node = comm.group.split_by_node()?;
            let island = if window::shares_memory(&node)? { 0 } else { node.rank() as u32 };
            Ok(comm.derive(node.split(joins.then_some(island), key.raw().into())?, None))
        })
    }

    fn MPI_Comm_free(handle: *mut MPI_Comm) {
        free(handle)
    }

    fn MPI_Comm_disconnect(handle: *mut MPI_Comm) {
        handle.get()?.comm()?.group.barrier()?;
        free(handle)
    }

    fn MPI_Comm_test_inter(comm: MPI_Comm, flag: *mut int) {
        comm.comm()?;
        flag.set_flag(false)
    }

    fn MPI_Comm_get_parent(parent: *mut MPI_Comm) {
        parent.set(MPI_COMM_NULL)
    }

    fn MPI_Comm_set_info(comm: MPI_Comm, info: MPI_Info) {
        comm.comm().and(info.hints())
    }

    fn MPI_Comm_get_info(comm: MPI_Comm, info_used: *mut MPI_Info) {
        info_used.set_with(|| comm.comm().map(|_| info::empty()))
    }
}
