//! Recycled buffers, so that a warm channel does not allocate for messages that it must hold.

use nemra_base::{Result, limits};

/// The most memory that idle buffers keep.
const MOST_KEPT: usize = 8 << 20;
/// Every buffer has room for any small message, so that reuse in any order never grows one.
const LEAST_CAPACITY: usize = 256;

#[derive(Default)]
pub(crate) struct Buffers {
    idle: Vec<Vec<u8>>,
    kept: usize,
}

impl Buffers {
    /// An empty buffer with room for `len` bytes.
    pub(crate) fn take(&mut self, len: usize) -> Result<Vec<u8>> {
        let mut buffer = self.idle.pop().unwrap_or_default();
        self.kept -= buffer.capacity();
        // A small message in a large buffer would hold more memory than its budget shows.
        if buffer.capacity() / 16 > len.max(LEAST_CAPACITY) {
            buffer = Vec::new();
        }
        limits::reserve(&mut buffer, len.max(LEAST_CAPACITY), "for a message").map(|()| buffer)
    }

    pub(crate) fn copy(&mut self, bytes: &[u8]) -> Result<Vec<u8>> {
        let mut buffer = self.take(bytes.len())?;
        buffer.extend_from_slice(bytes);
        Ok(buffer)
    }

    pub(crate) fn give_back(&mut self, mut buffer: Vec<u8>) {
        if buffer.capacity() != 0 && self.kept + buffer.capacity() <= MOST_KEPT {
            buffer.clear();
            self.kept += buffer.capacity();
            self.idle.push(buffer);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_length_that_no_memory_holds_gets_no_buffer() {
        assert_eq!([1 << 60, usize::MAX].map(|len| Buffers::default().take(len).ok()), [None, None]);
    }
}
