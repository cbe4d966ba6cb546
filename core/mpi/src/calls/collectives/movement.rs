//! The collectives that only move data.

use nemra::raw::{Block, Collective, DataLayout, Layout};

use super::form::{Call, Form};
use crate::argument::{Arg, Buffer, In, Int, Out};
use crate::constants::PredefinedType::MPI_BYTE;
use crate::data::{Buffers, Data, Region, layout_within};
use crate::datatype::{scaled, too_large};
use crate::error::Result;
use crate::handle::{CommHandle, Handle, InfoHandle, RequestHandle, TypeHandle};
use crate::library::Library;

/// The arguments that divide a buffer among the members.
#[derive(Clone, Copy)]
enum Division {
    Even(Int, Arg<TypeHandle>),
    /// Counts, and displacements in extents.
    Varying(In<isize>, In<isize>, Arg<TypeHandle>),
    /// Counts, displacements in bytes, and datatypes.
    Mixed(In<isize>, In<isize>, In<TypeHandle>),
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
    fn apply(self, call: Call<'_>, buffer: Arg<Buffer>) -> Result<(Data, Shares)> {
        let members = call.comm.group.size();
        if let Self::Even(count, datatype) = self {
            let data = Region::new(buffer, count, datatype).data_times(members, call.types())?;
            let each = data.len / members;
            return Ok((data, Shares::Even(each)));
        }
        blocks(buffer.start(), (0..members).map(|member| self.piece(call, buffer, member)).collect::<Result<_>>()?)
    }

    /// Where in the buffer a member's block lies.
    fn piece(self, call: Call<'_>, buffer: Arg<Buffer>, member: usize) -> Result<DataLayout> {
        let (count, displacement, datatype) = match self {
            Self::Even(count, datatype) => (count, scaled(count.value(), member as isize)?, datatype),
            Self::Varying(counts, displs, datatype) => {
                (counts.get_at(member)?, displs.get_at(member)?.value(), datatype)
            }
            Self::Mixed(counts, displs, datatypes) => {
                (counts.get_at(member)?, displs.get_at(member)?.value(), datatypes.get_at(member)?)
            }
        };
        let count = count.count()?;
        // Programs leave the datatypes of empty blocks null.
        let datatype = if count == 0 { datatype.holding(Handle::Predefined(MPI_BYTE)) } else { datatype };
        let datatype = call.types().committed(datatype)?;
        let unit = if matches!(self, Self::Mixed(..)) { 1 } else { datatype.extent() };
        layout_within(buffer, scaled(displacement, unit)?, count, &datatype)
    }

    /// What a member passes for a division that only the root's arguments describe.
    fn unused(self, len: usize) -> (Data, Shares) {
        (Data::NONE, if matches!(self, Self::Even(..)) { Shares::Even(len) } else { Shares::Blocks(Vec::new()) })
    }
}

/// The blocks of `pieces`: in memory if none has gaps, and else within the data that they make one after the other.
fn blocks(origin: *mut u8, pieces: Vec<DataLayout>) -> Result<(Data, Shares)> {
    let mut end = 0usize;
    let next = |piece: &DataLayout| {
        let offset = end as isize;
        end = end.saturating_add(piece.len());
        Block { offset, len: piece.len() }
    };
    let mut blocks: Vec<_> = pieces.iter().map(next).collect();
    if pieces.iter().any(DataLayout::has_gaps) {
        return Ok((Data::new(origin, DataLayout::joined(pieces).ok_or_else(too_large)?), Shares::Blocks(blocks)));
    }
    let starts = || pieces.iter().map(|piece| (!piece.is_empty()).then_some(piece.bounds().start));
    let first = starts().flatten().min().unwrap_or(0);
    for (block, own) in blocks.iter_mut().zip(starts()) {
        block.offset = own.map_or(0, |own| own.saturating_sub(first));
    }
    Ok((Data::plain((origin as isize).wrapping_add(first) as *mut u8, end), Shares::Blocks(blocks)))
}

/// A member's own data, unless it `may` be in place and is.
fn own(call: Call<'_>, region: Region, may: bool) -> Result<Option<Data>> {
    if may && region.buffer.is_in_place() { Ok(None) } else { region.data(call.types()).map(Some) }
}

/// With no `root`, every member gathers.
fn gather(call: Call<'_>, root: Option<Int>, sent: Region, to: Arg<Buffer>, by: Division) -> Result<()> {
    let root = root.map(|root| call.comm.root(root)).transpose()?;
    let gathers = root.is_none_or(|(_, is_root)| is_root);
    let input = own(call, sent, gathers)?;
    let len = input.as_ref().map(|input| input.len);
    let (output, shares) = if gathers { by.apply(call, to)? } else { by.unused(len.unwrap_or(0)) };
    let rank = call.comm.group.rank();
    // Programs pass their own block of an allgather in place of `MPI_IN_PLACE`. Only rank 0 would see equal buffers.
    let own_block = match output.gaps() {
        _ if root.is_some() => None,
        None => Some(output.start.wrapping_offset(shares.offset_of(rank))),
        Some(_) => Some(to.start().wrapping_offset(by.piece(call, to, rank)?.bounds().start)),
    };
    let input = input.filter(|input| !(Some(input.start) == own_block && input.len == shares.len_of(rank)));
    let (len, buffers) = (len.unwrap_or_else(|| shares.len_of(rank)), Buffers::of(input, output));
    let collective = match root {
        Some((root, _)) => Collective::gather(root, buffers.source(), len, buffers.output.start, shares.layout()),
        None => Collective::allgather(buffers.source(), len, buffers.output.start, shares.layout()),
    };
    // SAFETY: the collective is made of these buffers.
    unsafe { call.run(&collective, buffers) }
}

fn scatter(call: Call<'_>, root: Int, from: Arg<Buffer>, by: Division, mine: Region) -> Result<()> {
    let (root, is_root) = call.comm.root(root)?;
    let output = own(call, mine, is_root)?;
    let (start, len) = output.as_ref().map(|output| (output.start, output.len)).unzip();
    let (input, shares) = if is_root { by.apply(call, from)? } else { by.unused(len.unwrap_or(0)) };
    let len = len.unwrap_or_else(|| shares.len_of(root));
    let collective = Collective::scatter(root, input.start, shares.layout(), start, len);
    // SAFETY: the collective is made of these buffers.
    unsafe { call.run(&collective, Buffers::new(input, output.unwrap_or(Data::NONE))) }
}

fn all_to_all(call: Call<'_>, from: (Arg<Buffer>, Division), to: (Arg<Buffer>, Division)) -> Result<()> {
    let (input, sent) = from.0.unless_in_place().map(|buffer| from.1.apply(call, buffer)).transpose()?.unzip();
    let (output, received) = to.1.apply(call, to.0)?;
    let buffers = Buffers::of(input, output);
    let input = buffers.source().zip(sent.as_ref().map(Shares::layout));
    let collective = Collective::all_to_all(input, buffers.output.start, received.layout());
    // SAFETY: the collective is made of these buffers.
    unsafe { call.run(&collective, buffers) }
}

collectives! {
    barrier ibarrier barrier_init() |call| {
        // SAFETY: the collective is made of these buffers.
        unsafe { call.run(&Collective::barrier(), Buffers::NONE) }
    }

    bcast ibcast bcast_init(
        buffer: Arg<Buffer>, count: Int, datatype: Arg<TypeHandle>, root: Int,
    ) |call| {
        let data = Region::new(buffer, count, datatype).data(call.types())?;
        let (root, is_root) = call.comm.root(root)?;
        let collective = Collective::broadcast(root, data.start, data.len);
        let (input, output) = if is_root { (data, Data::NONE) } else { (Data::NONE, data) };
        // SAFETY: the collective is made of these buffers.
        unsafe { call.run(&collective, Buffers::new(input, output)) }
    }

    gather igather gather_init(
        sendbuf: Arg<Buffer>, sendcount: Int, sendtype: Arg<TypeHandle>, recvbuf: Arg<Buffer>, recvcount: Int,
        recvtype: Arg<TypeHandle>, root: Int,
    ) |call| {
        let division = Division::Even(recvcount, recvtype);
        gather(call, Some(root), Region::new(sendbuf, sendcount, sendtype), recvbuf, division)
    }

    gatherv igatherv gatherv_init(
        sendbuf: Arg<Buffer>, sendcount: Int, sendtype: Arg<TypeHandle>, recvbuf: Arg<Buffer>, recvcounts: In<isize>,
        displs: In<isize>, recvtype: Arg<TypeHandle>, root: Int,
    ) |call| {
        let division = Division::Varying(recvcounts, displs, recvtype);
        gather(call, Some(root), Region::new(sendbuf, sendcount, sendtype), recvbuf, division)
    }

    allgather iallgather allgather_init(
        sendbuf: Arg<Buffer>, sendcount: Int, sendtype: Arg<TypeHandle>, recvbuf: Arg<Buffer>, recvcount: Int,
        recvtype: Arg<TypeHandle>,
    ) |call| {
        let division = Division::Even(recvcount, recvtype);
        gather(call, None, Region::new(sendbuf, sendcount, sendtype), recvbuf, division)
    }

    allgatherv iallgatherv allgatherv_init(
        sendbuf: Arg<Buffer>, sendcount: Int, sendtype: Arg<TypeHandle>, recvbuf: Arg<Buffer>, recvcounts: In<isize>,
        displs: In<isize>, recvtype: Arg<TypeHandle>,
    ) |call| {
        let division = Division::Varying(recvcounts, displs, recvtype);
        gather(call, None, Region::new(sendbuf, sendcount, sendtype), recvbuf, division)
    }

    scatter iscatter scatter_init(
        sendbuf: Arg<Buffer>, sendcount: Int, sendtype: Arg<TypeHandle>, recvbuf: Arg<Buffer>, recvcount: Int,
        recvtype: Arg<TypeHandle>, root: Int,
    ) |call| {
        let division = Division::Even(sendcount, sendtype);
        scatter(call, root, sendbuf, division, Region::new(recvbuf, recvcount, recvtype))
    }

    scatterv iscatterv scatterv_init(
        sendbuf: Arg<Buffer>, sendcounts: In<isize>, displs: In<isize>, sendtype: Arg<TypeHandle>, recvbuf: Arg<Buffer>,
        recvcount: Int, recvtype: Arg<TypeHandle>, root: Int,
    ) |call| {
        let division = Division::Varying(sendcounts, displs, sendtype);
        scatter(call, root, sendbuf, division, Region::new(recvbuf, recvcount, recvtype))
    }

    alltoall ialltoall alltoall_init(
        sendbuf: Arg<Buffer>, sendcount: Int, sendtype: Arg<TypeHandle>, recvbuf: Arg<Buffer>, recvcount: Int,
        recvtype: Arg<TypeHandle>,
    ) |call| {
        let from = (sendbuf, Division::Even(sendcount, sendtype));
        all_to_all(call, from, (recvbuf, Division::Even(recvcount, recvtype)))
    }

    alltoallv ialltoallv alltoallv_init(
        sendbuf: Arg<Buffer>, sendcounts: In<isize>, sdispls: In<isize>, sendtype: Arg<TypeHandle>,
        recvbuf: Arg<Buffer>, recvcounts: In<isize>, rdispls: In<isize>, recvtype: Arg<TypeHandle>,
    ) |call| {
        let from = (sendbuf, Division::Varying(sendcounts, sdispls, sendtype));
        all_to_all(call, from, (recvbuf, Division::Varying(recvcounts, rdispls, recvtype)))
    }

    alltoallw ialltoallw alltoallw_init(
        sendbuf: Arg<Buffer>, sendcounts: In<isize>, sdispls: In<isize>, sendtypes: In<TypeHandle>,
        recvbuf: Arg<Buffer>, recvcounts: In<isize>, rdispls: In<isize>, recvtypes: In<TypeHandle>,
    ) |call| {
        let from = (sendbuf, Division::Mixed(sendcounts, sdispls, sendtypes));
        all_to_all(call, from, (recvbuf, Division::Mixed(recvcounts, rdispls, recvtypes)))
    }
}
