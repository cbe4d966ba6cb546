//! Communicators.

use std::cell::Cell;
use std::rc::{Rc, Weak};

use nemra::{Group, Job};

use crate::abi::*;
use crate::environment::job;
use crate::error::Result;
use crate::export::Arg;
use crate::table::Table;
use crate::topology::Grid;
use crate::{attribute, group, info, request, window};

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
        request::tend();
        group.map_or(MPI_COMM_NULL, |group| register(group, self.errhandler.get(), grid))
    }

    fn duplicate(&self) -> Result<MPI_Comm> {
        let handle = self.derive(Some(self.group.duplicate()?), self.grid.clone());
        attribute::copy_all(self.handle, handle).map(|()| handle).inspect_err(|_| {
            drop(attribute::delete_all(handle));
            COMMS.remove(handle);
        })
    }

    fn subset(&self, group: Arg<MPI_Group>) -> Result<MPI_Comm> {
        let ranks = group.ranks_among(&members(&self.group)?)?;
        Ok(self.derive(ranks.contains(&self.group.rank()).then(|| self.group.subgroup(&ranks)).transpose()?, None))
    }
}

fn free(place: Arg<*mut MPI_Comm>) -> Result<()> {
    match place.get()?.comm()?.handle {
        MPI_COMM_WORLD | MPI_COMM_SELF => Err(place.error(MPI_ERR_COMM, "is predefined, and cannot be freed")),
        handle => attribute::delete_all(handle).and_then(|()| COMMS.free(place, MPI_COMM_NULL)).map(drop),
    }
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
        newcomm.set_with(|| comm.comm()?.duplicate())
    }

    fn MPI_Comm_dup_with_info(comm: MPI_Comm, info: MPI_Info, newcomm: *mut MPI_Comm) {
        info.hints()?;
        newcomm.set_with(|| comm.comm()?.duplicate())
    }

    fn MPI_Comm_create(comm: MPI_Comm, group: MPI_Group, newcomm: *mut MPI_Comm) {
        newcomm.set_with(|| comm.comm()?.subset(group))
    }

    fn MPI_Comm_create_group(comm: MPI_Comm, group: MPI_Group, tag: int, newcomm: *mut MPI_Comm) {
        // The tag only tells apart calls from concurrent threads.
        tag.natural(MPI_ERR_TAG)?;
        newcomm.set_with(|| comm.comm()?.subset(group))
    }

    fn MPI_Comm_split(comm: MPI_Comm, color: int, key: int, newcomm: *mut MPI_Comm) {
        let colour = if color.raw() == MPI_UNDEFINED { None } else { Some(color.natural(MPI_ERR_ARG)? as u32) };
        let comm = comm.comm()?;
        newcomm.set_with(|| Ok(comm.derive(comm.group.split(colour, key.raw().into())?, None)))
    }

    fn MPI_Comm_split_type(comm: MPI_Comm, split_type: int, key: int, info: MPI_Info, newcomm: *mut MPI_Comm) {
        let joins = match split_type.raw() {
            MPI_COMM_TYPE_SHARED => true,
            MPI_UNDEFINED => false,
            _ => return Err(split_type.is_not(MPI_ERR_ARG, "MPI_COMM_TYPE_SHARED or MPI_UNDEFINED")),
        };
        let comm = info.hints().and(comm.comm())?;
        let node = comm.group.split_by_node()?;
        let island = if window::shares_memory(&node)? { 0 } else { node.rank() as u32 };
        newcomm.set_with(|| Ok(comm.derive(node.split(joins.then_some(island), key.raw().into())?, None)))
    }

    fn MPI_Comm_free(handle: *mut MPI_Comm) {
        free(handle)
    }

    fn MPI_Comm_disconnect(handle: *mut MPI_Comm) {
        handle.get()?.comm()?.group.barrier()?;
        request::tend();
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
