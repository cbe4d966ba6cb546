//! The part of a connection's stream that has not been written: copied bytes, with borrowed memory between them.

use std::collections::VecDeque;

use nemra_base::RawBuf;

use crate::queue::{Pool, Queue};

#[derive(Default)]
pub(crate) struct Unwritten {
    pub(crate) copied: Queue,
    /// Each with the number of copied bytes between it and the one before.
    borrowed: VecDeque<(usize, RawBuf)>,
    /// The sums of those numbers, and of their lengths.
    copied_between: u32,
    borrowed_bytes: u32,
}

impl Unwritten {
    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.copied.len() + self.borrowed_len()
    }

    #[inline]
    pub(crate) fn borrowed_len(&self) -> usize {
        self.borrowed_bytes as usize
    }

    /// Appends memory without copying it. All that is borrowed at one time must be under 4 GiB.
    ///
    /// # Safety
    /// `data` must stay readable and unchanged until it has been consumed, or this is gone.
    pub(crate) unsafe fn borrow(&mut self, data: RawBuf) {
        self.borrowed.push_back((self.copied.len() - self.copied_between as usize, data));
        self.copied_between = self.copied.len() as u32;
        self.borrowed_bytes += data.len() as u32;
    }

    /// The bytes, in order. Some parts may be empty.
    #[inline]
    pub(crate) fn parts(&self) -> impl Iterator<Item = &[u8]> {
        let (mut between, last) = self.copied.bytes().split_at(self.copied_between as usize);
        let pairs = self.borrowed.iter().flat_map(move |&(before, data)| {
            // SAFETY: the caller of `borrow` vouches for what has not been consumed.
            [between.split_off(..before).unwrap_or_default(), unsafe { data.as_slice() }]
        });
        pairs.chain([last])
    }

    /// Removes up to `len` bytes from the front, and returns by how many there were too few.
    #[inline]
    pub(crate) fn consume(&mut self, mut len: usize, pool: &mut Pool) -> usize {
        let mut of_copied = 0;
        while let Some((before, data)) = self.borrowed.front_mut() {
            let ahead = len.min(*before);
            let within = (len - ahead).min(data.len());
            (*before, *data, len) = (*before - ahead, data.skip(within), len - ahead - within);
            of_copied += ahead;
            self.copied_between -= ahead as u32;
            self.borrowed_bytes -= within as u32;
            if *before != 0 || !data.is_empty() {
                break;
            }
            self.borrowed.pop_front();
        }
        let after = len.min(self.copied.len() - of_copied);
        self.copied.consume(of_copied + after, pool);
        len - after
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn copied_and_borrowed_bytes_come_out_in_order_however_they_are_consumed() {
        let (source, mut random) = (Vec::from_iter(0..=255u8), fastrand::Rng::with_seed(1));
        let (mut unwritten, mut pool, mut model) = (Unwritten::default(), Pool::default(), Vec::new());
        for _ in 0..20_000 {
            let bytes = &source[random.usize(..200)..][..random.usize(..20)];
            match random.u8(..3) {
                0 => unwritten.copied.push(bytes, &mut pool).unwrap(),
                // SAFETY: `source` outlives `unwritten`.
                1 => unsafe { unwritten.borrow(RawBuf::of(bytes)) },
                _ => {
                    let len = random.usize(..45);
                    assert_eq!(unwritten.consume(len, &mut pool), len.saturating_sub(model.len()));
                    model.drain(..len.min(model.len()));
                    continue;
                }
            }
            model.extend(bytes);
            assert!(unwritten.parts().flatten().eq(&model) && unwritten.len() == model.len());
        }
    }
}
