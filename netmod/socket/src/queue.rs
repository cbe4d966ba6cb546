//! Byte queues that hold memory only while they hold bytes, so that an idle connection costs little.

use std::io;

use nemra_base::limits;

/// The most that a queue holds.
pub(crate) const CAPACITY: usize = 256 << 10;
/// Buffers that the pool keeps however long they go unused.
const KEPT: usize = 4;

/// The buffers that no queue needs now.
#[derive(Default)]
pub(crate) struct Pool {
    spare: Vec<Box<[u8]>>,
    /// The fewest there have been since the last trim.
    unused: usize,
}

impl Pool {
    #[inline]
    fn take(&mut self) -> io::Result<Box<[u8]>> {
        let buffer = self.spare.pop().map_or_else(Self::allocate, Ok)?;
        self.unused = self.unused.min(self.spare.len());
        Ok(buffer)
    }

    /// Each peer may need a buffer at the same time, so together they can reach a limit on memory.
    #[cold]
    fn allocate() -> io::Result<Box<[u8]>> {
        limits::zeroed(CAPACITY, "for a connection's queue").map(Vec::into_boxed_slice).map_err(io::Error::other)
    }

    /// Frees the buffers that nobody has needed since the last call.
    pub(crate) fn trim(&mut self) {
        self.spare.drain(..self.unused.saturating_sub(KEPT));
        self.unused = self.spare.len();
    }
}

#[derive(Default)]
pub(crate) struct Queue {
    buffer: Box<[u8]>,
    start: usize,
    end: usize,
}

impl Queue {
    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.end - self.start
    }

    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.start == self.end
    }

    #[inline]
    pub(crate) fn bytes(&self) -> &[u8] {
        &self.buffer[self.start..self.end]
    }

    /// The space after the bytes: at least `least`, which must fit within [`CAPACITY`].
    #[inline]
    pub(crate) fn room(&mut self, least: usize, pool: &mut Pool) -> io::Result<&mut [u8]> {
        if self.buffer.is_empty() {
            self.buffer = pool.take()?;
        } else if self.end + least > CAPACITY {
            self.buffer.copy_within(self.start..self.end, 0);
            (self.start, self.end) = (0, self.len());
        }
        Ok(&mut self.buffer[self.end..])
    }

    /// Adds the first `len` bytes of the room.
    #[inline]
    pub(crate) fn grow(&mut self, len: usize) {
        self.end += len;
    }

    #[inline]
    pub(crate) fn push(&mut self, bytes: &[u8], pool: &mut Pool) -> io::Result<()> {
        if !bytes.is_empty() {
            self.room(bytes.len(), pool)?[..bytes.len()].copy_from_slice(bytes);
            self.grow(bytes.len());
        }
        Ok(())
    }

    /// Removes the first `len` bytes, and returns the buffer to the pool if none is left.
    #[inline]
    pub(crate) fn consume(&mut self, len: usize, pool: &mut Pool) {
        self.start += len;
        if self.is_empty() && !self.buffer.is_empty() {
            pool.spare.push(std::mem::take(self).buffer);
        }
    }
}
