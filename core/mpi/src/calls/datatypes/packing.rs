//! Packing on the program's behalf.

use std::ops::Range;

use crate::argument::{Arg, Buffer, InOut, Int, Out, Text};
use crate::constants::ErrorClass::{MPI_ERR_ARG, MPI_ERR_TRUNCATE, MPI_ERR_UNSUPPORTED_DATAREP};
use crate::data::Region;
use crate::datatype::{Conversion, Datatype};
use crate::error::Result;
use crate::handle::{CommHandle, TypeHandle};
use crate::library::Library;

/// Data is packed in pieces of this length, and converted from there.
const PIECE: usize = 64 << 10;
/// How many basic elements are converted at a time. So many of the largest fit half a piece.
const BATCH: usize = 512;

/// Where the `len` bytes from `position` on lie in a packed buffer.
fn span(size: Int, position: InOut<isize>, len: usize) -> Result<Range<usize>> {
    let (room, start) = (size.count()?, position.get()?.natural(MPI_ERR_ARG)?);
    if start.saturating_add(len) > room {
        return Err(size.error(MPI_ERR_TRUNCATE, format_args!("is {room}, but the data ends at byte {}", start + len)));
    }
    Ok(start..start + len)
}

/// Gives `convert` each batch of like elements, with its positions in the data and in the external form.
fn for_each_batch(
    datatype: &Datatype,
    count: usize,
    mut convert: impl FnMut(Conversion, Range<usize>, Range<usize>) -> Result<()>,
) -> Result<()> {
    let (mut native, mut external) = (0..0, 0..0);
    datatype.for_each_basic(count, &mut |name, count| {
        let conversion = Conversion::of(name);
        (0..count).step_by(BATCH).try_for_each(|done| {
            let (native_len, external_len) = conversion.lengths(BATCH.min(count - done));
            (native, external) = (native.end..native.end + native_len, external.end..external.end + external_len);
            convert(conversion, native.clone(), external.clone())
        })
    })
}

fn check_external(datarep: Arg<Text>) -> Result<()> {
    let unknown = || datarep.error(MPI_ERR_UNSUPPORTED_DATAREP, "must be \"external32\"");
    (datarep.bytes()? == b"external32").then_some(()).ok_or_else(unknown)
}

impl Library {
    pub fn pack_size(
        &self,
        incount: Int,
        datatype: Arg<TypeHandle>,
        comm: Arg<CommHandle>,
        size: Out<usize>,
    ) -> Result<()> {
        self.comm(&comm)?;
        let count = incount.count()?;
        size.set(count.saturating_mul(self.types.get(datatype.counted(count))?.size))
    }

    pub fn pack(
        &self,
        inbuf: Arg<Buffer>,
        incount: Int,
        datatype: Arg<TypeHandle>,
        outbuf: Arg<Buffer>,
        outsize: Int,
        position: InOut<isize>,
        comm: Arg<CommHandle>,
    ) -> Result<()> {
        self.comm(&comm)?;
        let data = Region::new(inbuf, incount, datatype).raw(&self.types)?;
        let Range { start, end } = span(outsize, position, data.len())?;
        // SAFETY: by the contract, the buffer is readable and lies apart from the other.
        unsafe { data.pack(0, &mut outbuf.bytes_mut(end)?[start..]) };
        position.set(end as isize)
    }

    pub fn unpack(
        &self,
        inbuf: Arg<Buffer>,
        insize: Int,
        position: InOut<isize>,
        outbuf: Arg<Buffer>,
        outcount: Int,
        datatype: Arg<TypeHandle>,
        comm: Arg<CommHandle>,
    ) -> Result<()> {
        self.comm(&comm)?;
        let data = Region::new(outbuf, outcount, datatype).raw(&self.types)?;
        let Range { start, end } = span(insize, position, data.len())?;
        // SAFETY: by the contract, the buffer is writable and lies apart from the other.
        unsafe { data.unpack(0, &inbuf.bytes(end)?[start..]) };
        position.set(end as isize)
    }

    pub fn pack_external_size(
        &self,
        datarep: Arg<Text>,
        incount: Int,
        datatype: Arg<TypeHandle>,
        size: Out<isize>,
    ) -> Result<()> {
        let count = check_external(datarep).and(incount.count())?;
        let len = count.checked_mul(self.types.get(datatype.counted(count))?.external_size);
        size.set(len.and_then(|len| len.try_into().ok()).ok_or_else(crate::datatype::too_large)?)
    }

    pub fn pack_external(
        &self,
        datarep: Arg<Text>,
        inbuf: Arg<Buffer>,
        incount: Int,
        datatype: Arg<TypeHandle>,
        outbuf: Arg<Buffer>,
        outsize: Int,
        position: InOut<isize>,
    ) -> Result<()> {
        check_external(datarep)?;
        let (data, count) = (Region::new(inbuf, incount, datatype).raw(&self.types)?, incount.count()?);
        let datatype = self.types.get(datatype.counted(count))?;
        let Range { start, end } = span(outsize, position, count * datatype.external_size)?;
        let packed = &mut outbuf.bytes_mut(end)?[start..];
        let (mut piece, mut held) = (vec![0; PIECE.min(data.len())], 0..0);
        for_each_batch(&datatype, count, |conversion, native, external| {
            if native.end > held.end {
                held = native.start..native.start + piece.len();
                // SAFETY: by the contract, the buffer is readable.
                unsafe { data.pack(held.start, &mut piece) };
            }
            conversion.write(&piece[native.start - held.start..][..native.len()], &mut packed[external])
        })?;
        position.set(end as isize)
    }

    pub fn unpack_external(
        &self,
        datarep: Arg<Text>,
        inbuf: Arg<Buffer>,
        insize: Int,
        position: InOut<isize>,
        outbuf: Arg<Buffer>,
        outcount: Int,
        datatype: Arg<TypeHandle>,
    ) -> Result<()> {
        check_external(datarep)?;
        let (data, count) = (Region::new(outbuf, outcount, datatype).raw(&self.types)?, outcount.count()?);
        let datatype = self.types.get(datatype.counted(count))?;
        let Range { start, end } = span(insize, position, count * datatype.external_size)?;
        let packed = &inbuf.bytes(end)?[start..];
        let (mut piece, mut held) = (vec![0; PIECE.min(data.len())], 0);
        for_each_batch(&datatype, count, |conversion, native, external| {
            conversion.read(&packed[external], &mut piece[native.start - held..][..native.len()]);
            if native.end - held > PIECE / 2 || native.end == data.len() {
                // SAFETY: by the contract, the buffer is writable.
                unsafe { data.unpack(held, &piece[..native.end - held]) };
                held = native.end;
            }
            Ok(())
        })?;
        position.set(end as isize)
    }
}
