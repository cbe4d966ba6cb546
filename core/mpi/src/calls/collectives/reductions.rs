//! The collectives that combine data.

use nemra::raw::{Collective, Layout};

use super::form::{Call, Form};
use crate::argument::{Arg, Buffer, In, Int, Out, Root};
use crate::comm::Role;
use crate::data::{Buffers, Data, Region};
use crate::error::Result;
use crate::handle::{CommHandle, InfoHandle, OpHandle, RequestHandle, TypeHandle};
use crate::library::Library;
use crate::op::Reduction;

/// The buffers of a reduction whose input is like its `output`.
#[inline(always)]
fn operands(call: Call<'_>, sendbuf: Arg<Buffer>, output: Region, reduction: &Reduction) -> Result<Buffers> {
    let input = match sendbuf.unless_in_place() {
        Some(buffer) => Some(Region { buffer, ..output }.data(call.types())?),
        None => None,
    };
    Ok(Buffers { combine: reduction.keep(), ..Buffers::of(input, output.data(call.types())?) })
}

/// The buffers of a member that gets no result.
fn contribution(call: Call<'_>, input: Region, reduction: &Reduction) -> Result<Buffers> {
    Ok(Buffers { combine: reduction.keep(), ..Buffers::new(input.data(call.types())?, Data::NONE) })
}

/// `layout` divides `total` elements, of which this member gets `mine`.
fn reduce_scatter(
    call: Call<'_>,
    (sendbuf, recvbuf): (Arg<Buffer>, Arg<Buffer>),
    (layout, total, mine): (Layout<'_>, usize, usize),
    datatype: Arg<TypeHandle>,
    op: Arg<OpHandle>,
) -> Result<()> {
    let reduction = call.library.reduction(op, datatype, total)?;
    let data = |buffer, count| Data::counted(buffer, count, datatype, call.types());
    let input = sendbuf.unless_in_place().map(|sendbuf| data(sendbuf, total)).transpose()?;
    let output = data(recvbuf, if input.is_some() { mine } else { total })?;
    let buffers = Buffers { combine: reduction.keep(), ..Buffers::of(input, output) };
    let collective = Collective::reduce_scatter(buffers.source(), layout, buffers.output.start, reduction.reducer());
    // SAFETY: the collective is made of these buffers.
    unsafe { call.run(&collective, buffers) }
}

collectives! {
    allreduce iallreduce allreduce_init(
        sendbuf: Arg<Buffer>, recvbuf: Arg<Buffer>, count: Int, datatype: Arg<TypeHandle>, op: Arg<OpHandle>,
    ) |call| {
        let reduction = call.library.reduction(op, datatype, count.count()?)?;
        let buffers = operands(call, sendbuf, Region::new(recvbuf, count, datatype), &reduction)?;
        let Data { start, len, .. } = buffers.output;
        let collective = Collective::allreduce(buffers.source(), start, len, reduction.reducer());
        // SAFETY: the collective is made of these buffers.
        unsafe { call.run(&collective, buffers) }
    }

    reduce ireduce reduce_init(
        sendbuf: Arg<Buffer>, recvbuf: Arg<Buffer>, count: Int, datatype: Arg<TypeHandle>, op: Arg<OpHandle>,
        root: Arg<Root>,
    ) |call| {
        let Role { root, is_root, has_share } = call.comm.role(root)?;
        let reduction = match is_root || has_share {
            true => call.library.reduction(op, datatype, count.count()?)?,
            false => Reduction::of_nothing(),
        };
        let result = Region::new(recvbuf, count, datatype);
        let buffers = match (is_root, has_share) {
            (true, true) => operands(call, sendbuf, result, &reduction)?,
            (false, true) => contribution(call, Region::new(sendbuf, count, datatype), &reduction)?,
            (true, false) => Buffers { combine: reduction.keep(), ..Buffers::new(Data::NONE, result.data(call.types())?) },
            (false, false) => Buffers::NONE,
        };
        let (output, len) = (buffers.output.start, buffers.input.len.max(buffers.output.len));
        let collective = Collective::reduce(root, buffers.source(), output, len, reduction.reducer());
        // SAFETY: the collective is made of these buffers.
        unsafe { call.run(&collective, buffers) }
    }

    scan iscan scan_init(
        sendbuf: Arg<Buffer>, recvbuf: Arg<Buffer>, count: Int, datatype: Arg<TypeHandle>, op: Arg<OpHandle>,
    ) |call| {
        call.comm.check_intra()?;
        let reduction = call.library.reduction(op, datatype, count.count()?)?;
        let buffers = operands(call, sendbuf, Region::new(recvbuf, count, datatype), &reduction)?;
        let Data { start, len, .. } = buffers.output;
        let collective = Collective::scan(buffers.source(), start, len, reduction.reducer());
        // SAFETY: the collective is made of these buffers.
        unsafe { call.run(&collective, buffers) }
    }

    exscan iexscan exscan_init(
        sendbuf: Arg<Buffer>, recvbuf: Arg<Buffer>, count: Int, datatype: Arg<TypeHandle>, op: Arg<OpHandle>,
    ) |call| {
        call.comm.check_intra()?;
        let reduction = call.library.reduction(op, datatype, count.count()?)?;
        let buffers = match sendbuf.unless_in_place() {
            Some(sendbuf) if call.comm.group.rank() == 0 => {
                contribution(call, Region::new(sendbuf, count, datatype), &reduction)?
            }
            _ => operands(call, sendbuf, Region::new(recvbuf, count, datatype), &reduction)?,
        };
        let (output, len) = (buffers.output.start, buffers.input.len.max(buffers.output.len));
        let collective = Collective::exclusive_scan(buffers.source(), output, len, reduction.reducer());
        // SAFETY: the collective is made of these buffers.
        unsafe { call.run(&collective, buffers) }
    }

    reduce_scatter_block ireduce_scatter_block reduce_scatter_block_init(
        sendbuf: Arg<Buffer>, recvbuf: Arg<Buffer>, recvcount: Int, datatype: Arg<TypeHandle>, op: Arg<OpHandle>,
    ) |call| {
        let each = recvcount.count()?;
        let datatype = datatype.counted(each);
        let layout = Layout::Even(each.saturating_mul(call.types().get(datatype)?.size));
        let shares = (layout, each.saturating_mul(call.comm.local().len()), each);
        reduce_scatter(call, (sendbuf, recvbuf), shares, datatype, op)
    }

    reduce_scatter ireduce_scatter reduce_scatter_init(
        sendbuf: Arg<Buffer>, recvbuf: Arg<Buffer>, recvcounts: In<isize>, datatype: Arg<TypeHandle>, op: Arg<OpHandle>,
    ) |call| {
        let counts = &recvcounts.each(call.comm.local().len(), Int::count)?;
        let total = counts.iter().copied().fold(0, usize::saturating_add);
        let datatype = datatype.counted(total);
        let layout = Layout::Counts { counts, size: call.types().get(datatype)?.size };
        let shares = (layout, total, counts[call.comm.group.rank()]);
        reduce_scatter(call, (sendbuf, recvbuf), shares, datatype, op)
    }
}
