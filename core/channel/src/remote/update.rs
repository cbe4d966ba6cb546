//! Atomic updates of elements, and how a CPU does them.
//!
//! A few elements that each lie within one aligned word are updated by the words' atomic instructions. Any other update
//! has its part to itself, and runs the vector kernel.

use std::mem::MaybeUninit;
use std::ops::Range;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;

use nemra_base::{Error, ErrorKind, RawBuf, Result};
use nemra_layout::Data;
use nemra_reduce::{Op, Scalar, WHOLE_ELEMENTS, kernel};

use super::guard::Guard;

/// The longest update that is done word by word.
pub(super) const LONGEST_BY_WORDS: usize = 64;
/// Elements with gaps are gathered and updated in pieces of this length.
const GATHERED: usize = 4 * WHOLE_ELEMENTS;

// Public: `nemra` re-exports it, so its `pub` items and trait impls must stay.
/// What an update does to each element.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Action {
    /// Nothing. The update has no operand.
    Read,
    /// Stores the operand.
    Replace,
    /// Stores the operand if the element's bytes are the first ones of this word.
    CompareAndSwap([u8; 8]),
    /// Stores `element op operand`.
    Accumulate(Op),
}

/// An update of elements. `M` is this rank's memory: a [`RawBuf`], or [`Data`].
#[derive(Clone, Copy)]
pub struct Update<M = RawBuf> {
    /// What it does to each.
    pub action: Action,
    /// Their type.
    pub scalar: Scalar,
    /// One value for each.
    pub operand: M,
    /// Gets their former values, unless it is empty.
    pub previous: M,
}

/// The part of an update that falls in one aligned word.
pub(super) struct Piece {
    /// Where the word starts, from the first word on.
    pub(super) word_at: usize,
    within: Range<usize>,
    data_at: usize,
}

impl<M> Update<M> {
    /// Whether each element lies within one aligned word, if the first is `offset` bytes after one.
    #[inline(always)]
    pub(crate) fn fits_words(&self, offset: usize) -> bool {
        let size = self.scalar.size();
        matches!(size, 1 | 2 | 4 | 8) && offset & (size - 1) == 0
    }

    #[inline(always)]
    fn check_lengths(&self, len: usize, previous: usize) -> Result<()> {
        let (size, scalar) = (self.scalar.size(), self.scalar);
        let problem = match self.action {
            Action::Accumulate(op) if kernel(op, scalar).is_none() => format!("{op:?} is not defined for {scalar:?}"),
            Action::CompareAndSwap(_) if size > 8 => format!("{scalar:?} is too wide to compare and swap"),
            _ if len != size && !len.is_multiple_of(size) => format!("{len} bytes are no whole number of {scalar:?}"),
            _ if previous != 0 && previous != len => {
                format!("an update of {len} bytes was given {previous} for their former values")
            }
            _ => return Ok(()),
        };
        Err(Error::new(ErrorKind::InvalidArgument, problem))
    }
}

impl From<Update> for Update<Data> {
    fn from(Update { action, scalar, operand, previous }: Update) -> Self {
        Self { action, scalar, operand: operand.into(), previous: previous.into() }
    }
}

impl Update<Data> {
    /// The length of the elements in bytes.
    pub(crate) fn len(&self) -> usize {
        if self.action == Action::Read { self.previous.len() } else { self.operand.len() }
    }

    pub(crate) fn check(&self) -> Result<()> {
        self.check_lengths(self.len(), self.previous.len())
    }

    pub(crate) fn as_contiguous(&self) -> Option<Update> {
        let (operand, previous) = (self.operand.as_contiguous()?, self.previous.as_contiguous()?);
        Some(Update { action: self.action, scalar: self.scalar, operand, previous })
    }

    /// Does a checked update of the start of `memory`.
    ///
    /// # Safety
    /// As for [`Update::apply`].
    pub(crate) unsafe fn apply(&self, memory: &Data, guard: Option<Guard<'_>>) {
        // SAFETY: the caller makes the same promise, and the guard keeps others out.
        unsafe {
            match (self.as_contiguous().zip(memory.as_contiguous()), guard) {
                (Some((update, memory)), _) => _ = update.apply(memory.first(update.len()), guard),
                (None, Some(guard)) => guard.exclusively(|| self.apply_in_pieces(memory)),
                (None, None) => self.apply_in_pieces(memory),
            }
        }
    }

    /// # Safety
    /// As for `apply`, and nobody else may update the elements meanwhile.
    unsafe fn apply_in_pieces(&self, memory: &Data) {
        let mut room = [MaybeUninit::<[u8; GATHERED]>::uninit(); 2];
        let [for_elements, for_operand] = room.each_mut().map(|it| RawBuf::new(it.as_mut_ptr().cast(), GATHERED));
        for position in (0..self.len()).step_by(GATHERED) {
            let len = GATHERED.min(self.len() - position);
            // SAFETY: the caller vouches for all three buffers, and the room is written before it is read.
            unsafe {
                let gather = |data: &Data, room: RawBuf| {
                    let in_place = data.as_contiguous().map(|whole| whole.skip(position).first(len));
                    in_place.unwrap_or_else(|| {
                        data.pack_into(position, room.first(len));
                        room.first(len)
                    })
                };
                let (elements, operand) = (gather(memory, for_elements), gather(&self.operand, for_operand));
                self.previous.unpack(position, elements.as_slice());
                let update = Update { action: self.action, scalar: self.scalar, operand, previous: RawBuf::EMPTY };
                update.apply_alone(elements);
                if memory.has_gaps() && self.action != Action::Read {
                    memory.unpack(position, elements.as_slice());
                }
            }
        }
    }
}

impl Update {
    /// The length of the elements in bytes.
    #[inline(always)]
    pub(crate) fn len(&self) -> usize {
        if self.action == Action::Read { self.previous.len() } else { self.operand.len() }
    }

    #[inline(always)]
    pub(crate) fn check(&self) -> Result<()> {
        self.check_lengths(self.len(), self.previous.len())
    }

    /// Whether it adds to exactly one word, which CPUs and adapters do in one step. If so, what it adds.
    ///
    /// # Safety
    /// The operand must be readable.
    #[inline]
    pub(super) unsafe fn as_addition(&self) -> Option<u64> {
        match (self.action, self.scalar, self.len()) {
            (Action::Read, Scalar::I64 | Scalar::U64 | Scalar::F64, 8) => Some(0),
            (Action::Accumulate(Op::Sum), Scalar::I64 | Scalar::U64, 8) => {
                // SAFETY: the caller vouches for the operand.
                Some(bytemuck::pod_read_unaligned(unsafe { self.operand.as_slice() }))
            }
            _ => None,
        }
    }

    /// Its share of the word numbered `index`, if its first element lies `skew` bytes into word 0.
    pub(super) fn piece(&self, skew: usize, index: usize) -> Option<Piece> {
        let word_at = index * 8;
        let (start, end) = (word_at.max(skew), (word_at + 8).min(skew + self.len()));
        (start < end).then(|| Piece { word_at, within: start - word_at..end - word_at, data_at: start - skew })
    }

    /// What `word` becomes.
    ///
    /// # Safety
    /// The operand must be readable.
    pub(super) unsafe fn updated(&self, piece: &Piece, word: u64) -> u64 {
        let mut bytes = word.to_ne_bytes();
        // SAFETY: the caller vouches for the operand.
        self.change(&mut bytes[piece.within.clone()], unsafe {
            self.operand.skip(piece.data_at).first(piece.within.len()).as_slice()
        });
        u64::from_ne_bytes(bytes)
    }

    /// Hands the caller its share of a word's former value.
    ///
    /// # Safety
    /// `previous` must be writable.
    pub(super) unsafe fn record(&self, piece: &Piece, former: u64) {
        // SAFETY: the caller vouches for `previous`.
        unsafe { self.previous.skip(piece.data_at).fill(&former.to_ne_bytes()[piece.within.clone()]) };
    }

    fn change(&self, elements: &mut [u8], operand: &[u8]) {
        let size = self.scalar.size();
        match self.action {
            Action::Read => {}
            Action::Replace => elements.copy_from_slice(operand),
            Action::CompareAndSwap(expected) => {
                let pairs = elements.chunks_exact_mut(size).zip(operand.chunks_exact(size));
                pairs
                    .filter(|(element, _)| **element == expected[..size])
                    .for_each(|(element, new)| element.copy_from_slice(new));
            }
            Action::Accumulate(op) => kernel(op, self.scalar).expect("`check` has found it").fold(elements, operand),
        }
    }

    /// Does a checked update of `memory`. If that has a `guard`, other processes update it too. Returns whether it
    /// took atomic instructions, which need no fence after them.
    ///
    /// # Safety
    /// `memory` must be writable and as long as the update. With a guard, the whole words around it must be writable too.
    /// The operand must be readable and `previous` writable, and the three must not overlap.
    #[inline(always)]
    pub(crate) unsafe fn apply(&self, memory: RawBuf, guard: Option<Guard<'_>>) -> bool {
        // SAFETY: the caller vouches for all three buffers, and the guard keeps the two ways apart.
        unsafe {
            let Some(guard) = guard else {
                self.apply_alone(memory);
                return false;
            };
            let suits_words = self.len() <= LONGEST_BY_WORDS && self.fits_words(memory.as_ptr().addr());
            let by_words = || {
                guard.visit(
                    #[inline(always)]
                    || self.apply_by_words(memory),
                )
            };
            let is_done = suits_words && by_words().is_some();
            if !is_done {
                guard.exclusively(|| self.apply_alone(memory));
            }
            is_done
        }
    }

    /// # Safety
    /// As for `apply` with a guard, and each element must lie within one aligned word.
    #[inline(always)]
    unsafe fn apply_by_words(&self, memory: RawBuf) {
        let skew = memory.as_ptr().addr() % 8;
        // SAFETY: the caller vouches for all three buffers, and words are reached at multiples of 8.
        unsafe {
            let word_at = |offset| AtomicU64::from_ptr(memory.as_ptr().sub(skew).add(offset).cast());
            if let Some(addend) = self.as_addition().filter(|_| self.action != Action::Read) {
                return self.previous.fill(&word_at(0).fetch_add(addend, SeqCst).to_ne_bytes());
            }
            for piece in (0..).map_while(|index| self.piece(skew, index)) {
                let (word, change) =
                    (word_at(piece.word_at), |old| (self.action != Action::Read).then(|| self.updated(&piece, old)));
                self.record(&piece, word.fetch_update(SeqCst, SeqCst, change).unwrap_or_else(|old| old));
            }
        }
    }

    /// # Safety
    /// As for `apply`, and nobody else may update the elements meanwhile.
    unsafe fn apply_alone(&self, memory: RawBuf) {
        // SAFETY: the caller vouches for all three buffers.
        unsafe {
            self.previous.fill(memory.as_slice());
            self.change(memory.as_mut_slice(), self.operand.as_slice());
        }
    }
}
