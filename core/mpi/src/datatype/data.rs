//! A program's buffer as the bytes that nemra moves: the buffer itself if it has no gaps, and else a packed copy.

use std::ptr::copy_nonoverlapping;
use std::rc::Rc;

use nemra::bytemuck;

use super::predefined::plain_size;
use super::{Datatype, too_large};
use crate::abi::*;
use crate::error::Result;
use crate::export::Arg;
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
    pub(crate) fn within(buffer: Arg<*mut void>, offset: isize, count: usize, datatype: Rc<Datatype>) -> Result<Self> {
        let len = count.checked_mul(datatype.size).filter(|&len| len <= isize::MAX as usize).ok_or_else(too_large)?;
        let origin = (buffer.raw() as isize).wrapping_add(offset);
        if len > 0 && buffer.raw() == MPI_IN_PLACE {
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
    pub(crate) pieces: Vec<Elements>,
}

/// The bytes of one buffer argument.
pub(crate) struct Data {
    pub(crate) start: *mut u8,
    pub(crate) len: usize,
    pub(crate) staging: Option<Box<Staging>>,
}

impl Data {
    pub(crate) const NONE: Self = Self { start: std::ptr::null_mut(), len: 0, staging: None };

    /// The length in bytes of a valid buffer of a predefined datatype without gaps.
    #[inline(always)]
    pub(crate) fn plain(buffer: Arg<*mut void>, count: Arg<int>, datatype: Arg<MPI_Datatype>) -> Option<usize> {
        let len = usize::try_from(count.raw()).ok()? * plain_size(datatype.raw())?;
        if buffer.raw() as isize > 0 {
            return Some(len);
        }
        rarely();
        (len == 0).then_some(0)
    }

    #[inline(always)]
    pub(crate) fn of(buffer: Arg<*mut void>, count: Arg<int>, datatype: Arg<MPI_Datatype>) -> Result<Self> {
        Self::times(1, buffer, count, datatype)
    }

    /// A buffer that holds `count` elements for each of `members`.
    #[inline(always)]
    pub(crate) fn times(members: usize, buffer: Arg<*mut void>, count: Arg<int>, datatype: Arg<int>) -> Result<Self> {
        match Self::plain(buffer, count, datatype) {
            Some(len) => Ok(Self { start: buffer.raw().cast(), len: len * members, staging: None }),
            None => Self::derived(buffer, count.count()? * members, datatype),
        }
    }

    #[inline(never)]
    pub(crate) fn derived(buffer: Arg<*mut void>, count: usize, datatype: Arg<MPI_Datatype>) -> Result<Self> {
        let elements = Elements::within(buffer, 0, count, datatype.counted(count).committed()?)?;
        match elements.contiguous() {
            Some(start) => Ok(Self { start, len: elements.len(), staging: None }),
            None => Self::staged(vec![elements]),
        }
    }

    pub(crate) fn elements(buffer: Arg<*mut void>, count: Arg<int>, datatype: Arg<MPI_Datatype>) -> Result<Elements> {
        let count = count.count()?;
        Elements::within(buffer, 0, count, datatype.counted(count).committed()?)
    }

    pub(crate) fn staged(pieces: Vec<Elements>) -> Result<Self> {
        let len = pieces.iter().map(Elements::len).try_fold(0, usize::checked_add).ok_or_else(too_large)?;
        Self::room(len, pieces)
    }

    /// `len` bytes of the library's own, which stand for `pieces`.
    pub(crate) fn room(len: usize, pieces: Vec<Elements>) -> Result<Self> {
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

/// Keeps the branch that calls it out of the common path.
#[cold]
fn rarely() {}
