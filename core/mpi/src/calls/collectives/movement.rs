//! The collectives that only move data.

use nemra::raw::Collective;

use super::division::{Division, Shares};
use super::form::{Call, Form};
use crate::argument::{Arg, Buffer, In, Int, Out, Root};
use crate::comm::Role;
use crate::data::{Buffers, Data, Region};
use crate::error::Result;
use crate::handle::{CommHandle, InfoHandle, RequestHandle, TypeHandle};
use crate::library::Library;

/// A member's own data, unless it `may` be in place and is.
fn own(call: Call<'_>, region: Region, may: bool) -> Result<Option<Data>> {
    if may && !call.comm.is_inter() && region.buffer.is_in_place() {
        Ok(None)
    } else {
        region.data(call.types()).map(Some)
    }
}

/// With no `root`, every member gathers.
fn gather(call: Call<'_>, root: Option<Arg<Root>>, sent: Region, to: Arg<Buffer>, by: Division) -> Result<()> {
    let root = root.map(|root| call.comm.role(root)).transpose()?;
    let gathers = root.is_none_or(|role| role.is_root);
    let input = if root.is_none_or(|role| role.has_share) { own(call, sent, gathers)? } else { Some(Data::NONE) };
    let len = input.as_ref().map(|input| input.len);
    let (output, shares) = if gathers { by.apply(call, to)? } else { by.unused(len.unwrap_or(0)) };
    let rank = call.comm.group.rank();
    // Programs pass their own block of an allgather in place of `MPI_IN_PLACE`. Only rank 0 would see equal buffers.
    let own_block = match output.gaps() {
        _ if root.is_some() || call.comm.is_inter() => None,
        None => Some(output.start.wrapping_offset(shares.offset_of(rank))),
        Some(_) => Some(to.start().wrapping_offset(by.piece(call, to, rank)?.bounds().start)),
    };
    let input = input.filter(|input| !(Some(input.start) == own_block && input.len == shares.len_of(rank)));
    let (len, buffers) = (len.unwrap_or_else(|| shares.len_of(rank)), Buffers::of(input, output));
    let collective = match root {
        Some(Role { root, .. }) => {
            Collective::gather(root, buffers.source(), len, buffers.output.start, shares.layout())
        }
        None => Collective::allgather(buffers.source(), len, buffers.output.start, shares.layout()),
    };
    // SAFETY: the collective is made of these buffers.
    unsafe { call.run(&collective, buffers) }
}

fn scatter(call: Call<'_>, root: Arg<Root>, from: Arg<Buffer>, by: Division, mine: Region) -> Result<()> {
    let Role { root, is_root, has_share } = call.comm.role(root)?;
    let output = if has_share { own(call, mine, is_root)? } else { Some(Data::NONE) };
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
        buffer: Arg<Buffer>, count: Int, datatype: Arg<TypeHandle>, root: Arg<Root>,
    ) |call| {
        let Role { root, is_root, has_share } = call.comm.role(root)?;
        let data = if is_root || has_share { Region::new(buffer, count, datatype).data(call.types())? } else { Data::NONE };
        let collective = Collective::broadcast(root, data.start, data.len);
        let (input, output) = if is_root { (data, Data::NONE) } else { (Data::NONE, data) };
        // SAFETY: the collective is made of these buffers.
        unsafe { call.run(&collective, Buffers::new(input, output)) }
    }

    gather igather gather_init(
        sendbuf: Arg<Buffer>, sendcount: Int, sendtype: Arg<TypeHandle>, recvbuf: Arg<Buffer>, recvcount: Int,
        recvtype: Arg<TypeHandle>, root: Arg<Root>,
    ) |call| {
        let division = Division::Even(recvcount, recvtype);
        gather(call, Some(root), Region::new(sendbuf, sendcount, sendtype), recvbuf, division)
    }

    gatherv igatherv gatherv_init(
        sendbuf: Arg<Buffer>, sendcount: Int, sendtype: Arg<TypeHandle>, recvbuf: Arg<Buffer>, recvcounts: In<isize>,
        displs: In<isize>, recvtype: Arg<TypeHandle>, root: Arg<Root>,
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
        recvtype: Arg<TypeHandle>, root: Arg<Root>,
    ) |call| {
        let division = Division::Even(sendcount, sendtype);
        scatter(call, root, sendbuf, division, Region::new(recvbuf, recvcount, recvtype))
    }

    scatterv iscatterv scatterv_init(
        sendbuf: Arg<Buffer>, sendcounts: In<isize>, displs: In<isize>, sendtype: Arg<TypeHandle>, recvbuf: Arg<Buffer>,
        recvcount: Int, recvtype: Arg<TypeHandle>, root: Arg<Root>,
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
