//! A program's buffer as the bytes that nemra moves: the buffer itself if it has no gaps, and else a packed copy.

use std::ptr::copy_nonoverlapping;
use std::rc::Rc;

use nemra::bytemuck;
use nemra::raw::Combine;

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

    fn bytes(&mut self) -> &mut [u8] {
        bytemuck::cast_slice_mut(&mut self.0)
    }
}

/// Consecutive elements in the program's memory.
#[derive(Clone)]
pub(crate) struct Elements {
    origin: isize,
    count: usize,
    pub(crate) datatype: Rc<Datatype>,
}

impl Elements {
    /// # Safety
    /// The elements must be there whenever they are packed or unpacked.
    pub(crate) unsafe fn new(origin: isize, count: usize, datatype: Rc<Datatype>) -> Self {
        Self { origin, count, datatype }
    }

    /// The elements that lie `offset` bytes into `buffer`, which may be `MPI_BOTTOM`.
    pub(crate) fn within(buffer: Arg<Buffer>, offset: isize, count: usize, datatype: Rc<Datatype>) -> Result<Self> {
        let len = count.checked_mul(datatype.size).filter(|&len| len <= isize::MAX as usize).ok_or_else(too_large)?;
        let origin = (buffer.start() as isize).wrapping_add(offset);
        if len > 0 && buffer.is_in_place() {
            return Err(buffer.error(MPI_ERR_BUFFER, "cannot be MPI_IN_PLACE here"));
        }
        if len > 0 && origin == 0 && datatype.true_lb == 0 {
            return Err(buffer.error(MPI_ERR_BUFFER, "is a null pointer"));
        }
        Ok(Self { origin, count, datatype })
    }

    pub(crate) fn len(&self) -> usize {
        self.count * self.datatype.size
    }

    /// Where the data starts, if it has no gaps.
    pub(crate) fn contiguous(&self) -> Option<*mut u8> {
        self.datatype.is_contiguous(self.count).then(|| self.origin.wrapping_add(self.datatype.true_lb) as *mut u8)
    }

    /// Pairs each run with its offset in the packed form, as far as `limit`.
    #[inline(always)]
    fn pair_up(&self, limit: usize, mut visit: impl FnMut(*mut u8, usize, usize)) {
        let mut done = 0;
        self.datatype.runs(self.origin, self.count, &mut |address, len| {
            let len = len.min(limit - done);
            // A copy of a known length is one instruction, and most runs are one number.
            match len {
                0 => {}
                4 => visit(address as *mut u8, done, 4),
                8 => visit(address as *mut u8, done, 8),
                _ => visit(address as *mut u8, done, len),
            }
            done += len;
        });
    }

    pub(crate) fn pack(&self, packed: &mut [u8]) {
        let to = packed.as_mut_ptr();
        // SAFETY: the elements' maker vouches for the runs, and `pair_up` stays within `packed`.
        self.pair_up(packed.len(), |run, at, len| unsafe { copy_nonoverlapping(run, to.add(at), len) });
    }

    /// Fills as many of the elements as `packed` has data for.
    pub(crate) fn unpack(&self, packed: &[u8]) {
        // SAFETY: as in `pack`.
        self.pair_up(packed.len(), |run, at, len| unsafe { copy_nonoverlapping(packed.as_ptr().add(at), run, len) });
    }
}

/// A packed copy of some pieces of the program's memory, one after the other.
pub(crate) struct Staging {
    scratch: Scratch,
    pieces: Vec<Elements>,
}

/// The bytes of one buffer argument.
pub(crate) struct Data {
    pub(crate) start: *mut u8,
    pub(crate) len: usize,
    pub(crate) staging: Option<Box<Staging>>,
}

impl Data {
    pub(crate) const NONE: Self = Self { start: std::ptr::null_mut(), len: 0, staging: None };

    /// Like [`Region::data`], for a count that is no argument.
    #[inline(never)]
    pub(crate) fn counted(
        buffer: Arg<Buffer>,
        count: usize,
        datatype: Arg<TypeHandle>,
        types: &Datatypes,
    ) -> Result<Self> {
        let elements = Elements::within(buffer, 0, count, types.committed(datatype.counted(count))?)?;
        match elements.contiguous() {
            Some(start) => Ok(Self { start, len: elements.len(), staging: None }),
            None => Self::staged(vec![elements]),
        }
    }

    pub(crate) fn staged(pieces: Vec<Elements>) -> Result<Self> {
        let len = pieces.iter().map(Elements::len).try_fold(0, usize::checked_add).ok_or_else(too_large)?;
        let mut staging = Box::new(Staging { scratch: Scratch::new(len)?, pieces });
        Ok(Self { start: staging.scratch.start(), len, staging: Some(staging) })
    }

    /// Brings the packed copy, if there is one, up to date.
    #[inline(always)]
    pub(crate) fn pack(&mut self) {
        if let Some(staging) = &mut self.staging {
            staging.each_piece(self.len, Elements::pack);
        }
    }

    #[inline(always)]
    pub(crate) fn packed(mut self) -> Self {
        self.pack();
        self
    }

    /// Hands the first `len` bytes of the packed copy, if there is one, to the program.
    #[inline(always)]
    pub(crate) fn unpack(&mut self, len: usize) {
        if let Some(staging) = &mut self.staging {
            staging.each_piece(len.min(self.len), |piece, packed| piece.unpack(packed));
        }
    }
}

impl Staging {
    #[inline(never)]
    fn each_piece(&mut self, len: usize, copy: impl Fn(&Elements, &mut [u8])) {
        let mut rest = &mut self.scratch.bytes()[..len];
        for piece in &self.pieces {
            let (packed, others) = rest.split_at_mut(piece.len().min(rest.len()));
            copy(piece, packed);
            rest = others;
        }
    }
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
            Some(len) => Ok(Data { start: self.buffer.start(), len, staging: None }),
            None => Data::counted(self.buffer, self.count.count()?.saturating_mul(members), self.datatype, types),
        }
    }

    pub(crate) fn elements(self, types: &Datatypes) -> Result<Elements> {
        let count = self.count.count()?;
        Elements::within(self.buffer, 0, count, types.committed(self.datatype.counted(count))?)
    }

    /// Room for a packed copy, also if it has no gaps.
    pub(crate) fn copy(self, types: &Datatypes) -> Result<Data> {
        Data::staged(vec![self.elements(types)?])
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
    /// How much of the output the program gets.
    pub(crate) result_len: usize,
    pub(crate) combine: Option<Rc<Combine<'static>>>,
    /// Lets a window count the requests of its accesses.
    #[allow(dead_code, reason = "the window counts the references")]
    pub(crate) access: Option<Rc<()>>,
}

impl Buffers {
    #[inline(always)]
    pub(crate) fn new(input: Data, output: Data) -> Self {
        Self { result_len: output.len, input, output, in_place: false, combine: None, access: None }
    }

    #[inline(always)]
    pub(crate) fn is_plain(&self) -> bool {
        self.input.staging.is_none() && self.output.staging.is_none() && self.combine.is_none()
    }

    #[inline(always)]
    pub(crate) fn pack(&mut self) {
        self.input.pack();
        if self.in_place {
            self.output.pack();
        }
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
