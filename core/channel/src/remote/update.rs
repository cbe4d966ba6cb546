//! Atomic updates of elements, and how a CPU does them.
//!
//! An element that lies within one aligned word is updated by the word's atomic instructions. Any other is updated
//! under the lock of its part. That depends only on its type and place, so all who update it take the same way.

use std::ops::Range;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;

use nemra_base::{Error, ErrorKind, Lock, RawBuf, Result};
use nemra_reduce::{Op, Scalar, kernel};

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

/// An update of consecutive elements.
#[derive(Clone, Copy)]
pub struct Update {
    /// What it does to each.
    pub action: Action,
    /// Their type.
    pub scalar: Scalar,
    /// One value for each.
    pub operand: RawBuf,
    /// Gets their former values, unless it is empty.
    pub previous: RawBuf,
}

/// The part of an update that falls in one aligned word.
pub(super) struct Piece {
    /// Where the word starts, from the first word on.
    pub(super) word_at: usize,
    within: Range<usize>,
    data_at: usize,
}

impl Update {
    /// The length of the elements in bytes.
    #[inline]
    pub(crate) fn len(&self) -> usize {
        if self.action == Action::Read { self.previous.len() } else { self.operand.len() }
    }

    /// How many bytes of a segment the first `len` bytes of the operand concern.
    #[inline]
    pub(crate) fn span(scalar: Scalar, len: usize) -> usize {
        if scalar == Scalar::IndexedI16 { (len / 6).saturating_mul(8) } else { len }
    }

    /// Whether each element lies within one aligned word, if the first is `offset` bytes after one.
    #[inline]
    pub(crate) fn fits_words(&self, offset: usize) -> bool {
        let size = self.scalar.size();
        8usize.is_multiple_of(size) && offset.is_multiple_of(size)
    }

    #[inline]
    pub(crate) fn check(&self) -> Result<()> {
        let (size, scalar) = (self.scalar.size(), self.scalar);
        let problem = match self.action {
            Action::Accumulate(op) if kernel(op, scalar).is_none() => format!("{op:?} is not defined for {scalar:?}"),
            Action::CompareAndSwap(_) if size > 8 => format!("{scalar:?} is too wide to compare and swap"),
            _ if !self.len().is_multiple_of(size) => format!("{} bytes are no whole number of {scalar:?}", self.len()),
            _ if !self.previous.is_empty() && self.previous.len() != self.len() => {
                format!("an update of {} bytes was given {} for their former values", self.len(), self.previous.len())
            }
            _ => return Ok(()),
        };
        Err(Error::new(ErrorKind::InvalidArgument, problem))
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

    /// Does a checked update of `memory`. If that has a `lock`, other processes update it too.
    ///
    /// # Safety
    /// `memory` must be writable and as long as the update's `span`. With a lock, that must be valid, and the whole
    /// words around the memory writable too. The operand must be readable and `previous` writable, and the three must
    /// not overlap.
    #[inline]
    pub(crate) unsafe fn apply(&self, memory: RawBuf, lock: Option<Lock>) {
        let skew = memory.as_ptr().addr() % 8;
        // SAFETY: the caller vouches for all three buffers, and words are reached at multiples of 8.
        unsafe {
            match lock {
                None => return self.apply_alone(memory),
                Some(lock) if !self.fits_words(skew) => return lock.hold(|| self.apply_alone(memory)),
                Some(_) => {}
            }
            for piece in (0..).map_while(|index| self.piece(skew, index)) {
                let word = AtomicU64::from_ptr(memory.as_ptr().sub(skew).add(piece.word_at).cast());
                let former = match self.as_addition() {
                    _ if self.action == Action::Read => word.load(SeqCst),
                    Some(addend) => word.fetch_add(addend, SeqCst),
                    None => word
                        .fetch_update(SeqCst, SeqCst, |old| Some(self.updated(&piece, old)))
                        .unwrap_or_else(|old| old),
                };
                self.record(&piece, former);
            }
        }
    }

    /// # Safety
    /// As for `apply`, and nobody else may update the elements meanwhile.
    unsafe fn apply_alone(&self, memory: RawBuf) {
        // SAFETY: the caller vouches for all three buffers.
        unsafe {
            if self.scalar != Scalar::IndexedI16 {
                self.previous.fill(memory.as_slice());
                return self.change(memory.as_mut_slice(), self.operand.as_slice());
            }
            for (at, stored) in (0..).step_by(6).zip(memory.as_mut_slice().as_chunks_mut::<8>().0) {
                let [a, b, _, _, c, d, e, f] = *stored;
                let mut element = [a, b, c, d, e, f];
                self.previous.skip(at).fill(&element);
                self.change(&mut element, self.operand.skip(at).first(6).as_slice());
                stored[..2].copy_from_slice(&element[..2]);
                stored[4..].copy_from_slice(&element[2..]);
            }
        }
    }
}
