//! The collectives along the edges of a topology.

use nemra::raw::{Collective, Neighbours};

use super::division::Division;
use super::form::{Call, Form};
use crate::argument::{Arg, Buffer, In, Int, Out};
use crate::constants::ErrorClass::MPI_ERR_TOPOLOGY;
use crate::data::{Buffers, Region};
use crate::error::{Error, Result};
use crate::handle::{CommHandle, InfoHandle, RequestHandle, TypeHandle};
use crate::library::Library;

fn neighbours(call: Call<'_>) -> Result<&Neighbours> {
    let topology = call.comm.topology.as_ref();
    Ok(&topology.ok_or_else(|| Error::new(MPI_ERR_TOPOLOGY, "the communicator has no topology"))?.neighbours)
}

fn allgather(call: Call<'_>, sent: Region, to: Arg<Buffer>, by: Division) -> Result<()> {
    let neighbours = neighbours(call)?;
    let input = sent.data_times(neighbours.destinations().len().min(1), call.types())?;
    let (output, shares) = by.among(call, to, neighbours.sources().len())?;
    let collective = Collective::neighbour_allgather(neighbours, input.start, input.len, output.start, shares.layout());
    // SAFETY: the collective is made of these buffers.
    unsafe { call.run(&collective, Buffers::new(input, output)) }
}

fn all_to_all(call: Call<'_>, from: (Arg<Buffer>, Division), to: (Arg<Buffer>, Division)) -> Result<()> {
    let neighbours = neighbours(call)?;
    let (input, sent) = from.1.among(call, from.0, neighbours.destinations().len())?;
    let (output, received) = to.1.among(call, to.0, neighbours.sources().len())?;
    let collective =
        Collective::neighbour_all_to_all(neighbours, input.start, sent.layout(), output.start, received.layout());
    // SAFETY: the collective is made of these buffers.
    unsafe { call.run(&collective, Buffers::new(input, output)) }
}

collectives! {
    neighbor_allgather ineighbor_allgather neighbor_allgather_init(
        sendbuf: Arg<Buffer>, sendcount: Int, sendtype: Arg<TypeHandle>, recvbuf: Arg<Buffer>, recvcount: Int,
        recvtype: Arg<TypeHandle>,
    ) |call| {
        allgather(call, Region::new(sendbuf, sendcount, sendtype), recvbuf, Division::Even(recvcount, recvtype))
    }

    neighbor_allgatherv ineighbor_allgatherv neighbor_allgatherv_init(
        sendbuf: Arg<Buffer>, sendcount: Int, sendtype: Arg<TypeHandle>, recvbuf: Arg<Buffer>, recvcounts: In<isize>,
        displs: In<isize>, recvtype: Arg<TypeHandle>,
    ) |call| {
        let division = Division::Varying(recvcounts, displs, recvtype);
        allgather(call, Region::new(sendbuf, sendcount, sendtype), recvbuf, division)
    }

    neighbor_alltoall ineighbor_alltoall neighbor_alltoall_init(
        sendbuf: Arg<Buffer>, sendcount: Int, sendtype: Arg<TypeHandle>, recvbuf: Arg<Buffer>, recvcount: Int,
        recvtype: Arg<TypeHandle>,
    ) |call| {
        let from = (sendbuf, Division::Even(sendcount, sendtype));
        all_to_all(call, from, (recvbuf, Division::Even(recvcount, recvtype)))
    }

    neighbor_alltoallv ineighbor_alltoallv neighbor_alltoallv_init(
        sendbuf: Arg<Buffer>, sendcounts: In<isize>, sdispls: In<isize>, sendtype: Arg<TypeHandle>,
        recvbuf: Arg<Buffer>, recvcounts: In<isize>, rdispls: In<isize>, recvtype: Arg<TypeHandle>,
    ) |call| {
        let from = (sendbuf, Division::Varying(sendcounts, sdispls, sendtype));
        all_to_all(call, from, (recvbuf, Division::Varying(recvcounts, rdispls, recvtype)))
    }

    neighbor_alltoallw ineighbor_alltoallw neighbor_alltoallw_init(
        sendbuf: Arg<Buffer>, sendcounts: In<isize>, sdispls: In<isize>, sendtypes: In<TypeHandle>,
        recvbuf: Arg<Buffer>, recvcounts: In<isize>, rdispls: In<isize>, recvtypes: In<TypeHandle>,
    ) |call| {
        let from = (sendbuf, Division::Mixed(sendcounts, sdispls, sendtypes));
        all_to_all(call, from, (recvbuf, Division::Mixed(recvcounts, rdispls, recvtypes)))
    }
}
