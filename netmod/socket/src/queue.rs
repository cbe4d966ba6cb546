//! Byte queues that hold memory only while they hold bytes, so that an idle connection costs little.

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
    fn take(&mut self) -> Box<[u8]> {
        let buffer = self.spare.pop().unwrap_or_else(|| vec![0; CAPACITY].into());
        self.unused = self.unused.min(self.spare.len());
        buffer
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
    pub(crate) fn room(&mut self, least: usize, pool: &mut Pool) -> &mut [u8] {
        if self.buffer.is_empty() {
            self.buffer = pool.take();
        } else if self.end + least > CAPACITY {
            self.buffer.copy_within(self.start..self.end, 0);
            (self.start, self.end) = (0, self.len());
        }
        &mut self.buffer[self.end..]
    }

    /// Adds the first `len` bytes of the room.
    #[inline]
    pub(crate) fn grow(&mut self, len: usize) {
        self.end += len;
    }

    #[inline]
    pub(crate) fn push(&mut self, bytes: &[u8], pool: &mut Pool) {
        if !bytes.is_empty() {
            self.room(bytes.len(), pool)[..bytes.len()].copy_from_slice(bytes);
            self.grow(bytes.len());
        }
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
