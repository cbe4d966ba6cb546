//! A transfer whose caller makes or takes the bytes as it goes, as a conversion does. They pass through one buffer.

use nemra::{SegmentLock, raw};

use crate::error::Result;
use crate::file::{File, Place};
use crate::storage::{Direction, Memory};

const PIECE: usize = 4 << 20;

/// From [`File::stream`]. It must end with `finish`, whatever fails.
pub struct Stream<'a, 'job> {
    file: &'a File<'job>,
    direction: Direction,
    /// Of the next piece.
    position: usize,
    /// How many bytes are in no piece yet.
    left: usize,
    /// Present if the pieces are collective: how many the member with the most has left.
    rounds: Option<u64>,
    piece: Vec<u8>,
    /// How much of it has been put or taken.
    used: usize,
    _lock: Option<SegmentLock<'a, 'job>>,
}

impl<'job> File<'job> {
    /// Like [`transfer`](Self::transfer), for `len` bytes that the stream is given or asked for.
    pub fn stream(&self, direction: Direction, place: Place, len: usize, together: bool) -> Result<Stream<'_, 'job>> {
        let (position, mut rounds) = (self.advance(place, len)?, [len.div_ceil(PIECE) as u64]);
        let is_aggregated = together && self.aggregates();
        if is_aggregated {
            self.group().allreduce(&mut rounds, nemra::Max)?;
        }
        let (rounds, piece) = (is_aggregated.then_some(rounds[0]), raw::zeroed(PIECE.min(len))?);
        let used = if direction == Direction::Read { piece.len() } else { 0 };
        Ok(Stream { file: self, direction, position, left: len, rounds, piece, used, _lock: self.lock(direction)? })
    }
}

impl Stream<'_, '_> {
    /// Writes the next bytes.
    pub fn put(&mut self, mut bytes: &[u8]) -> Result<()> {
        while !bytes.is_empty() && self.left != 0 {
            let (len, start) = (PIECE.min(self.left), self.used);
            let part = bytes.split_off(..bytes.len().min(len - start)).expect("it is no longer");
            self.used += part.len();
            self.piece[start..self.used].copy_from_slice(part);
            if self.used == len {
                self.move_piece(len)?;
            }
        }
        Ok(())
    }

    /// Reads the next bytes as far as the file reaches, and returns how many.
    pub fn take(&mut self, into: &mut [u8]) -> Result<usize> {
        let mut filled = 0;
        while filled < into.len() && (self.used < self.piece.len() || self.left != 0) {
            if self.used == self.piece.len() {
                let moved = self.move_piece(PIECE.min(self.left))?;
                self.left = if moved < PIECE { 0 } else { self.left };
                self.piece.truncate(moved);
            }
            let len = (into.len() - filled).min(self.piece.len() - self.used);
            into[filled..][..len].copy_from_slice(&self.piece[self.used..][..len]);
            (filled, self.used) = (filled + len, self.used + len);
        }
        Ok(filled)
    }

    /// Takes part in the rounds that other members still have.
    pub fn finish(mut self) -> Result<()> {
        while self.rounds.is_some_and(|rounds| rounds > 0) {
            self.move_piece(0)?;
        }
        Ok(())
    }

    fn move_piece(&mut self, len: usize) -> Result<usize> {
        let (memory, position) = (Memory::of(&mut self.piece[..len]), self.position);
        (self.position, self.left, self.used) = (position + len, self.left - len, 0);
        // SAFETY: the memory is the stream's own.
        let moved = unsafe { self.file.transfer_at(self.direction, position, &memory, self.rounds.is_some()) };
        // A round that fails does so at all members, and is their last.
        self.rounds = self.rounds.map(|rounds| if moved.is_ok() { rounds - 1 } else { 0 });
        moved
    }
}
