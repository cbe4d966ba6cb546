//! The collectives that only move data.

use nemra::raw::{Block, Collective, Layout};

use super::Form;
use crate::abi::*;
use crate::comm::Comm;
use crate::datatype::data::{Data, Elements};
use crate::datatype::predefined::MPI_BYTE;
use crate::datatype::too_large;
use crate::error::Result;
use crate::export::Arg;
use crate::request::Buffers;

type Ints = Arg<*const int>;
/// A buffer, a count and a datatype.
type Whole = (Arg<*mut void>, Arg<int>, Arg<MPI_Datatype>);

/// The arguments that divide a buffer among the members.
#[derive(Clone, Copy)]
enum Division {
    Even(Arg<int>, Arg<MPI_Datatype>),
    /// Counts, and displacements in extents.
    Varying(Ints, Ints, Arg<MPI_Datatype>),
    /// Counts, displacements in bytes, and datatypes.
    Mixed(Ints, Ints, Ints),
}

/// Where each member's bytes are.
enum Shares {
    Even(usize),
    Blocks(Vec<Block>),
}

impl Shares {
    fn layout(&self) -> Layout<'_> {
        match self {
            Self::Even(len) => Layout::Even(*len),
            Self::Blocks(blocks) => Layout::Blocks(blocks),
        }
    }

    fn offset_of(&self, member: usize) -> isize {
        match self {
            Self::Even(len) => (len * member) as isize,
            Self::Blocks(blocks) => blocks[member].offset,
        }
    }

    fn len_of(&self, member: usize) -> usize {
        match self {
            Self::Even(len) => *len,
            Self::Blocks(blocks) => blocks[member].len,
        }
    }
}

impl Division {
    fn apply(self, comm: &Comm, buffer: Arg<*mut void>) -> Result<(Data, Shares)> {
        let members = comm.group.size();
        let (counts, displs, datatypes) = match self {
            Self::Even(count, datatype) => {
                let data = Data::times(members, buffer, count, datatype)?;
                let each = data.len / members;
                return Ok((data, Shares::Even(each)));
            }
            Self::Varying(counts, displs, datatype) => (counts, displs, vec![datatype; members]),
            Self::Mixed(counts, displs, datatypes) => (counts, displs, datatypes.each(members, Ok)?),
        };
        let piece = |((count, &displ), datatype): ((usize, &int), Arg<int>)| {
            // Programs leave the datatypes of empty blocks null.
            let datatype = if count == 0 { datatype.holding(MPI_BYTE) } else { datatype };
            let datatype = datatype.committed()?;
            let unit = if matches!(self, Self::Mixed(..)) { 1 } else { datatype.extent() };
            Elements::within(buffer, unit.checked_mul(displ as isize).ok_or_else(too_large)?, count, datatype)
        };
        let pieces =
            counts.each(members, Arg::count)?.into_iter().zip(displs.slice(members)?).zip(datatypes).map(piece);
        blocks(pieces.collect::<Result<_>>()?)
    }

    /// What a member passes for a division that only the root's arguments describe.
    fn unused(self, len: usize) -> (Data, Shares) {
        (Data::NONE, if matches!(self, Self::Even(..)) { Shares::Even(len) } else { Shares::Blocks(Vec::new()) })
    }
}

/// The pieces where they are if none has gaps, and else a packed copy of them all.
fn blocks(pieces: Vec<Elements>) -> Result<(Data, Shares)> {
    let mut end = 0usize;
    let next = |piece: &Elements| {
        let offset = end as isize;
        end = end.saturating_add(piece.len());
        Block { offset, len: piece.len() }
    };
    let mut blocks: Vec<_> = pieces.iter().map(next).collect();
    if pieces.iter().any(|piece| piece.contiguous().is_none()) {
        return Ok((Data::staged(pieces)?, Shares::Blocks(blocks)));
    }
    let starts = || pieces.iter().map(|piece| piece.contiguous().filter(|_| piece.len() > 0));
    let start = starts().flatten().min().unwrap_or_default();
    for (block, own) in blocks.iter_mut().zip(starts()) {
        block.offset = own.map_or(0, |own| (own.addr() - start.addr()) as isize);
    }
    Ok((Data { start, len: end, staging: None }, Shares::Blocks(blocks)))
}

/// A member's own data, unless it `may` be in place and is.
fn own((buffer, count, datatype): Whole, may: bool) -> Result<Option<Data>> {
    if may && buffer.raw() == MPI_IN_PLACE { Ok(None) } else { Data::of(buffer, count, datatype).map(Some) }
}

/// With no `root`, every member gathers.
fn gather(
    form: Form,
    comm: &Comm,
    root: Option<Arg<int>>,
    sent: Whole,
    to: Arg<*mut void>,
    by: Division,
) -> Result<()> {
    let root = root.map(|root| comm.root(root)).transpose()?;
    let gathers = root.is_none_or(|(_, is_root)| is_root);
    let input = own(sent, gathers)?;
    let len = input.as_ref().map(|input| input.len);
    let (output, shares) = if gathers { by.apply(comm, to)? } else { by.unused(len.unwrap_or(0)) };
    let rank = comm.group.rank();
    // Programs pass their own block of an allgather in place of `MPI_IN_PLACE`. Only rank 0 would see equal buffers.
    let is_own_block = |input: &Data| {
        root.is_none()
            && input.start == output.start.wrapping_offset(shares.offset_of(rank))
            && input.len == shares.len_of(rank)
    };
    let input = input.filter(|input| !is_own_block(input));
    let (len, buffers) = (len.unwrap_or_else(|| shares.len_of(rank)), Buffers::of(input, output));
    let collective = match root {
        Some((root, _)) => Collective::gather(root, buffers.source(), len, buffers.output.start, shares.layout()),
        None => Collective::allgather(buffers.source(), len, buffers.output.start, shares.layout()),
    };
    // SAFETY: the collective is made of these buffers.
    unsafe { form.run(comm, &collective, buffers) }
}

fn scatter(form: Form, comm: &Comm, root: Arg<int>, from: Arg<*const void>, by: Division, mine: Whole) -> Result<()> {
    let (root, is_root) = comm.root(root)?;
    let output = own(mine, is_root)?;
    let (start, len) = output.as_ref().map(|output| (output.start, output.len)).unzip();
    let (input, shares) = if is_root { by.apply(comm, from.cast_mut())? } else { by.unused(len.unwrap_or(0)) };
    let len = len.unwrap_or_else(|| shares.len_of(root));
    let collective = Collective::scatter(root, input.start, shares.layout(), start, len);
    // SAFETY: the collective is made of these buffers.
    unsafe { form.run(comm, &collective, Buffers::new(input, output.unwrap_or(Data::NONE))) }
}

fn all_to_all(
    form: Form,
    comm: &Comm,
    from: (Arg<*const void>, Division),
    to: (Arg<*mut void>, Division),
) -> Result<()> {
    let (input, sent) = from.0.unless_in_place().map(|buffer| from.1.apply(comm, buffer)).transpose()?.unzip();
    let (output, received) = to.1.apply(comm, to.0)?;
    let buffers = Buffers::of(input, output);
    let input = buffers.source().zip(sent.as_ref().map(Shares::layout));
    let collective = Collective::all_to_all(input, buffers.output.start, received.layout());
    // SAFETY: the collective is made of these buffers.
    unsafe { form.run(comm, &collective, buffers) }
}

collectives! {
    MPI_Barrier MPI_Ibarrier MPI_Barrier_init(comm: MPI_Comm) |form| {
        // SAFETY: the collective is made of these buffers.
        unsafe { form.run(comm.comm()?, &Collective::barrier(), Buffers::new(Data::NONE, Data::NONE)) }
    }

    MPI_Bcast MPI_Ibcast MPI_Bcast_init(
        buffer: *mut void, count: int, datatype: MPI_Datatype, root: int, comm: MPI_Comm,
    ) |form| {
        let (comm, data) = (comm.comm()?, Data::of(buffer, count, datatype)?);
        let (root, is_root) = comm.root(root)?;
        let collective = Collective::broadcast(root, data.start, data.len);
        let (input, output) = if is_root { (data, Data::NONE) } else { (Data::NONE, data) };
        // SAFETY: the collective is made of these buffers.
        unsafe { form.run(comm, &collective, Buffers::new(input, output)) }
    }

    MPI_Gather MPI_Igather MPI_Gather_init(
        sendbuf: *const void, sendcount: int, sendtype: MPI_Datatype, recvbuf: *mut void, recvcount: int,
        recvtype: MPI_Datatype, root: int, comm: MPI_Comm,
    ) |form| {
        let division = Division::Even(recvcount, recvtype);
        gather(form, comm.comm()?, Some(root), (sendbuf.cast_mut(), sendcount, sendtype), recvbuf, division)
    }

    MPI_Gatherv MPI_Igatherv MPI_Gatherv_init(
        sendbuf: *const void, sendcount: int, sendtype: MPI_Datatype, recvbuf: *mut void, recvcounts: *const int,
        displs: *const int, recvtype: MPI_Datatype, root: int, comm: MPI_Comm,
    ) |form| {
        let division = Division::Varying(recvcounts, displs, recvtype);
        gather(form, comm.comm()?, Some(root), (sendbuf.cast_mut(), sendcount, sendtype), recvbuf, division)
    }

    MPI_Allgather MPI_Iallgather MPI_Allgather_init(
        sendbuf: *const void, sendcount: int, sendtype: MPI_Datatype, recvbuf: *mut void, recvcount: int,
        recvtype: MPI_Datatype, comm: MPI_Comm,
    ) |form| {
        let division = Division::Even(recvcount, recvtype);
        gather(form, comm.comm()?, None, (sendbuf.cast_mut(), sendcount, sendtype), recvbuf, division)
    }

    MPI_Allgatherv MPI_Iallgatherv MPI_Allgatherv_init(
        sendbuf: *const void, sendcount: int, sendtype: MPI_Datatype, recvbuf: *mut void, recvcounts: *const int,
        displs: *const int, recvtype: MPI_Datatype, comm: MPI_Comm,
    ) |form| {
        let division = Division::Varying(recvcounts, displs, recvtype);
        gather(form, comm.comm()?, None, (sendbuf.cast_mut(), sendcount, sendtype), recvbuf, division)
    }

    MPI_Scatter MPI_Iscatter MPI_Scatter_init(
        sendbuf: *const void, sendcount: int, sendtype: MPI_Datatype, recvbuf: *mut void, recvcount: int,
        recvtype: MPI_Datatype, root: int, comm: MPI_Comm,
    ) |form| {
        scatter(form, comm.comm()?, root, sendbuf, Division::Even(sendcount, sendtype), (recvbuf, recvcount, recvtype))
    }

    MPI_Scatterv MPI_Iscatterv MPI_Scatterv_init(
        sendbuf: *const void, sendcounts: *const int, displs: *const int, sendtype: MPI_Datatype, recvbuf: *mut void,
        recvcount: int, recvtype: MPI_Datatype, root: int, comm: MPI_Comm,
    ) |form| {
        let division = Division::Varying(sendcounts, displs, sendtype);
        scatter(form, comm.comm()?, root, sendbuf, division, (recvbuf, recvcount, recvtype))
    }

    MPI_Alltoall MPI_Ialltoall MPI_Alltoall_init(
        sendbuf: *const void, sendcount: int, sendtype: MPI_Datatype, recvbuf: *mut void, recvcount: int,
        recvtype: MPI_Datatype, comm: MPI_Comm,
    ) |form| {
        let from = (sendbuf, Division::Even(sendcount, sendtype));
        all_to_all(form, comm.comm()?, from, (recvbuf, Division::Even(recvcount, recvtype)))
    }

    MPI_Alltoallv MPI_Ialltoallv MPI_Alltoallv_init(
        sendbuf: *const void, sendcounts: *const int, sdispls: *const int, sendtype: MPI_Datatype, recvbuf: *mut void,
        recvcounts: *const int, rdispls: *const int, recvtype: MPI_Datatype, comm: MPI_Comm,
    ) |form| {
        let from = (sendbuf, Division::Varying(sendcounts, sdispls, sendtype));
        all_to_all(form, comm.comm()?, from, (recvbuf, Division::Varying(recvcounts, rdispls, recvtype)))
    }

    MPI_Alltoallw MPI_Ialltoallw MPI_Alltoallw_init(
        sendbuf: *const void, sendcounts: *const int, sdispls: *const int, sendtypes: *const MPI_Datatype,
        recvbuf: *mut void, recvcounts: *const int, rdispls: *const int, recvtypes: *const MPI_Datatype, comm: MPI_Comm,
    ) |form| {
        let from = (sendbuf, Division::Mixed(sendcounts, sdispls, sendtypes));
        all_to_all(form, comm.comm()?, from, (recvbuf, Division::Mixed(recvcounts, rdispls, recvtypes)))
    }
}
