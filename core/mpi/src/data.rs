//! A program's buffer as the data that nemra moves.

use std::rc::Rc;

use nemra::raw::{self, Combine, DataLayout};

use crate::argument::{Arg, Buffer, Int};
use crate::constants::ErrorClass::MPI_ERR_BUFFER;
use crate::datatype::{Datatype, Datatypes, too_large};
use crate::error::Result;
use crate::handle::TypeHandle;
use crate::memory;

/// Zeroed memory that is aligned for every predefined datatype.
pub(crate) struct Scratch(Vec<u128>);

impl Scratch {
    pub(crate) fn new(len: usize) -> Result<Self> {
        memory::zeroed(len.div_ceil(size_of::<u128>())).map(Self)
    }

    /// Unlike a pointer from `bytes`, it stays valid through later calls of that.
    pub(crate) fn start(&mut self) -> *mut u8 {
        self.0.as_mut_ptr().cast()
    }

    pub(crate) fn bytes(&mut self) -> &mut [u8] {
        nemra::bytemuck::cast_slice_mut(&mut self.0)
    }
}

/// The layout of `count` elements that lie `offset` bytes into `buffer`, which may be `MPI_BOTTOM`.
#[inline]
pub(crate) fn layout_within(
    buffer: Arg<Buffer>,
    offset: isize,
    count: usize,
    datatype: &Datatype,
) -> Result<DataLayout> {
    let layout = datatype.layout_of(count)?.shifted(offset).ok_or_else(too_large)?;
    if !layout.is_empty() && buffer.is_in_place() {
        return Err(buffer.error(MPI_ERR_BUFFER, "cannot be MPI_IN_PLACE here"));
    }
    if !layout.is_empty() && (buffer.start() as isize).wrapping_add(offset) == 0 && datatype.true_lb == 0 {
        return Err(buffer.error(MPI_ERR_BUFFER, "is a null pointer"));
    }
    Ok(layout)
}

/// The data at an address that the program gave as a number, or that is `MPI_BOTTOM`.
#[inline]
pub(crate) fn data_at(origin: *mut u8, layout: DataLayout) -> raw::Data {
    raw::Data::new(std::ptr::with_exposed_provenance_mut(origin.expose_provenance()), layout)
}

/// One buffer argument of an operation that may outlast its call.
pub(crate) struct Data {
    /// Its lowest address.
    pub(crate) start: *mut u8,
    pub(crate) len: usize,
    extra: Option<Box<Extra>>,
}

enum Extra {
    Gaps(raw::Data),
    /// It is the library's own.
    Copy(#[expect(dead_code, reason = "it only owns the memory")] Scratch),
}

impl Data {
    pub(crate) const NONE: Self = Self::plain(std::ptr::null_mut(), 0);

    #[inline(always)]
    pub(crate) const fn plain(start: *mut u8, len: usize) -> Self {
        Self { start, len, extra: None }
    }

    pub(crate) fn new(origin: *mut u8, layout: DataLayout) -> Self {
        let start = (origin as isize).wrapping_add(layout.bounds().start) as *mut u8;
        Self {
            start,
            len: layout.len(),
            extra: layout.has_gaps().then(|| Box::new(Extra::Gaps(data_at(origin, layout)))),
        }
    }

    /// Like [`Region::data`], for a count that is no argument.
    #[inline(never)]
    pub(crate) fn counted(
        buffer: Arg<Buffer>,
        count: usize,
        datatype: Arg<TypeHandle>,
        types: &Datatypes,
    ) -> Result<Self> {
        Ok(Self::new(buffer.start(), layout_within(buffer, 0, count, &*types.committed(datatype.counted(count))?)?))
    }

    /// A packed copy of what the program's buffer holds now.
    ///
    /// # Safety
    /// `data` must be readable.
    pub(crate) unsafe fn copy_of(data: &raw::Data) -> Result<Self> {
        let mut copy = Scratch::new(data.len())?;
        // SAFETY: the caller vouches for `data`.
        unsafe { data.pack(0, copy.bytes()) };
        Ok(Self { start: copy.start(), len: data.len(), extra: Some(Box::new(Extra::Copy(copy))) })
    }

    /// Where its bytes are, if it has gaps. That stays in place when this is moved.
    #[inline(always)]
    pub(crate) fn gaps(&self) -> Option<&raw::Data> {
        if let Extra::Gaps(data) = self.extra.as_deref()? { Some(data) } else { None }
    }

    pub(crate) fn to_raw(&self) -> raw::Data {
        self.gaps().cloned().unwrap_or_else(|| plain_data(self.start, self.len))
    }
}

#[inline(always)]
fn plain_data(start: *mut u8, len: usize) -> raw::Data {
    raw::Data::new(start, DataLayout::contiguous(len).unwrap_or_default())
}

/// The three arguments that describe a program's data.
#[derive(Clone, Copy)]
pub(crate) struct Region {
    pub(crate) buffer: Arg<Buffer>,
    pub(crate) count: Int,
    pub(crate) datatype: Arg<TypeHandle>,
}

impl Region {
    #[inline(always)]
    pub(crate) fn new(buffer: Arg<Buffer>, count: Int, datatype: Arg<TypeHandle>) -> Self {
        Self { buffer, count, datatype }
    }

    /// The length in bytes, if it is valid and has a predefined datatype without gaps.
    #[inline(always)]
    pub(crate) fn plain_len(self) -> Option<usize> {
        let len = usize::try_from(self.count.value()).ok()?.checked_mul(self.datatype.plain_size()?)?;
        // Neither null nor in place.
        if self.buffer.start() as isize > 0 {
            return Some(len);
        }
        rarely();
        (len == 0).then_some(0)
    }

    #[inline(always)]
    pub(crate) fn data(self, types: &Datatypes) -> Result<Data> {
        self.data_times(1, types)
    }

    /// For a buffer that holds `count` elements for each of `members`.
    #[inline(always)]
    pub(crate) fn data_times(self, members: usize, types: &Datatypes) -> Result<Data> {
        match self.plain_len().and_then(|len| len.checked_mul(members)) {
            Some(len) => Ok(Data::plain(self.buffer.start(), len)),
            None => Data::counted(self.buffer, self.count.count()?.saturating_mul(members), self.datatype, types),
        }
    }

    /// For a call that keeps its own clone.
    #[inline]
    pub(crate) fn raw(self, types: &Datatypes) -> Result<raw::Data> {
        if let Some(len) = self.plain_len().filter(|&len| len <= isize::MAX as usize) {
            return Ok(plain_data(self.buffer.start(), len));
        }
        let count = self.count.count()?;
        let layout = layout_within(self.buffer, 0, count, &*types.committed(self.datatype.counted(count))?)?;
        Ok(data_at(self.buffer.start(), layout))
    }

    /// A packed copy of what it holds now.
    pub(crate) fn copy(self, types: &Datatypes) -> Result<Data> {
        // SAFETY: by the contract, the buffer is readable.
        unsafe { Data::copy_of(&self.raw(types)?) }
    }
}

/// Keeps the branch that calls it out of the common path.
#[cold]
pub(crate) fn rarely() {}

/// The memory of an operation, and what must live as long.
pub(crate) struct Buffers {
    pub(crate) input: Data,
    pub(crate) output: Data,
    /// The output holds input too.
    pub(crate) in_place: bool,
    pub(crate) combine: Option<Rc<Combine<'static>>>,
    /// Lets a window count the requests of its accesses.
    #[allow(dead_code, reason = "the window counts the references")]
    pub(crate) access: Option<Rc<()>>,
}

impl Buffers {
    pub(crate) const NONE: Self = Self::new(Data::NONE, Data::NONE);

    #[inline(always)]
    pub(crate) const fn new(input: Data, output: Data) -> Self {
        Self { input, output, in_place: false, combine: None, access: None }
    }

    /// Whether an operation on them needs nothing kept.
    #[inline(always)]
    pub(crate) fn is_plain(&self) -> bool {
        self.input.extra.is_none() && self.output.extra.is_none() && self.combine.is_none()
    }

    /// With no `input`, a collective is in place.
    #[inline(always)]
    pub(crate) fn of(input: Option<Data>, output: Data) -> Self {
        Self { in_place: input.is_none(), ..Self::new(input.unwrap_or(Data::NONE), output) }
    }

    #[inline(always)]
    pub(crate) fn source(&self) -> Option<*const u8> {
        (!self.in_place).then_some(self.input.start)
    }
}
