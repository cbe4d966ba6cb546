//! The collectives that combine data.

use nemra::raw::{Collective, Layout};

use super::Form;
use crate::abi::*;
use crate::comm::Comm;
use crate::datatype::data::Data;
use crate::error::Result;
use crate::export::Arg;
use crate::op::Reduction;
use crate::request::Buffers;

/// The buffers of a reduction whose input and output are alike.
#[inline(always)]
fn operands(
    (sendbuf, recvbuf): (Arg<*const void>, Arg<*mut void>),
    count: Arg<int>,
    datatype: Arg<MPI_Datatype>,
    reduction: &Reduction,
) -> Result<Buffers> {
    let input = match sendbuf.unless_in_place() {
        Some(sendbuf) => Some(Data::of(sendbuf, count, datatype)?),
        None => None,
    };
    Ok(Buffers { combine: reduction.keep(), ..Buffers::of(input, Data::of(recvbuf, count, datatype)?) })
}

/// The buffers of a member that gets no result.
fn contribution(buffer: Arg<*mut void>, count: Arg<int>, datatype: Arg<int>, reduction: &Reduction) -> Result<Buffers> {
    Ok(Buffers { combine: reduction.keep(), ..Buffers::new(Data::of(buffer, count, datatype)?, Data::NONE) })
}

/// `layout` divides `total` elements, of which this member gets `mine`.
fn reduce_scatter(
    form: Form,
    comm: &Comm,
    (sendbuf, recvbuf): (Arg<*const void>, Arg<*mut void>),
    (layout, total, mine): (Layout<'_>, usize, usize),
    datatype: Arg<MPI_Datatype>,
    op: Arg<MPI_Op>,
) -> Result<()> {
    let (reduction, result_len) = (Reduction::of(op, datatype, total)?, mine * datatype.datatype()?.size);
    let input = sendbuf.unless_in_place().map(|sendbuf| Data::derived(sendbuf, total, datatype)).transpose()?;
    let output = Data::derived(recvbuf, if input.is_some() { mine } else { total }, datatype)?;
    let buffers = Buffers { combine: reduction.keep(), result_len, ..Buffers::of(input, output) };
    let collective = Collective::reduce_scatter(buffers.source(), layout, buffers.output.start, reduction.reducer());
    // SAFETY: the collective is made of these buffers.
    unsafe { form.run(comm, &collective, buffers) }
}

collectives! {
    MPI_Allreduce MPI_Iallreduce MPI_Allreduce_init(
        sendbuf: *const void, recvbuf: *mut void, count: int, datatype: MPI_Datatype, op: MPI_Op, comm: MPI_Comm,
    ) |form| {
        let (comm, reduction) = (comm.comm()?, Reduction::of(op, datatype, count.count()?)?);
        let buffers = operands((sendbuf, recvbuf), count, datatype, &reduction)?;
        let Data { start, len, .. } = buffers.output;
        let collective = Collective::allreduce(buffers.source(), start, len, reduction.reducer());
        // SAFETY: the collective is made of these buffers.
        unsafe { form.run(comm, &collective, buffers) }
    }

    MPI_Reduce MPI_Ireduce MPI_Reduce_init(
        sendbuf: *const void, recvbuf: *mut void, count: int, datatype: MPI_Datatype, op: MPI_Op, root: int,
        comm: MPI_Comm,
    ) |form| {
        let (comm, reduction) = (comm.comm()?, Reduction::of(op, datatype, count.count()?)?);
        let (root, is_root) = comm.root(root)?;
        let buffers = match is_root {
            true => operands((sendbuf, recvbuf), count, datatype, &reduction)?,
            false => contribution(sendbuf.cast_mut(), count, datatype, &reduction)?,
        };
        let (output, len) = (buffers.output.start, buffers.input.len.max(buffers.output.len));
        let collective = Collective::reduce(root, buffers.source(), output, len, reduction.reducer());
        // SAFETY: the collective is made of these buffers.
        unsafe { form.run(comm, &collective, buffers) }
    }

    MPI_Scan MPI_Iscan MPI_Scan_init(
        sendbuf: *const void, recvbuf: *mut void, count: int, datatype: MPI_Datatype, op: MPI_Op, comm: MPI_Comm,
    ) |form| {
        let (comm, reduction) = (comm.comm()?, Reduction::of(op, datatype, count.count()?)?);
        let buffers = operands((sendbuf, recvbuf), count, datatype, &reduction)?;
        let Data { start, len, .. } = buffers.output;
        let collective = Collective::scan(buffers.source(), start, len, reduction.reducer());
        // SAFETY: the collective is made of these buffers.
        unsafe { form.run(comm, &collective, buffers) }
    }

    MPI_Exscan MPI_Iexscan MPI_Exscan_init(
        sendbuf: *const void, recvbuf: *mut void, count: int, datatype: MPI_Datatype, op: MPI_Op, comm: MPI_Comm,
    ) |form| {
        let (comm, reduction) = (comm.comm()?, Reduction::of(op, datatype, count.count()?)?);
        let buffers = match sendbuf.unless_in_place() {
            Some(sendbuf) if comm.group.rank() == 0 => contribution(sendbuf, count, datatype, &reduction)?,
            _ => operands((sendbuf, recvbuf), count, datatype, &reduction)?,
        };
        let (output, len) = (buffers.output.start, buffers.input.len.max(buffers.output.len));
        let collective = Collective::exclusive_scan(buffers.source(), output, len, reduction.reducer());
        // SAFETY: the collective is made of these buffers.
        unsafe { form.run(comm, &collective, buffers) }
    }

    MPI_Reduce_scatter_block MPI_Ireduce_scatter_block MPI_Reduce_scatter_block_init(
        sendbuf: *const void, recvbuf: *mut void, recvcount: int, datatype: MPI_Datatype, op: MPI_Op, comm: MPI_Comm,
    ) |form| {
        let (comm, each) = (comm.comm()?, recvcount.count()?);
        let datatype = datatype.counted(each);
        let layout = Layout::Even(each.saturating_mul(datatype.datatype()?.size));
        reduce_scatter(form, comm, (sendbuf, recvbuf), (layout, each * comm.group.size(), each), datatype, op)
    }

    MPI_Reduce_scatter MPI_Ireduce_scatter MPI_Reduce_scatter_init(
        sendbuf: *const void, recvbuf: *mut void, recvcounts: *const int, datatype: MPI_Datatype, op: MPI_Op,
        comm: MPI_Comm,
    ) |form| {
        let comm = comm.comm()?;
        let counts = &recvcounts.each(comm.group.size(), Arg::count)?;
        let datatype = datatype.counted(counts.iter().sum());
        let layout = Layout::Counts { counts, size: datatype.datatype()?.size };
        let shares = (layout, counts.iter().sum(), counts[comm.group.rank()]);
        reduce_scatter(form, comm, (sendbuf, recvbuf), shares, datatype, op)
    }
}
