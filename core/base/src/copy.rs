//! Copying a frame's worth of bytes that another CPU has just written, or is about to read.

use crate::{CpuTuning, RawBuf};

/// A way to copy. All give the same result: for a few KiB, some ask early for cache lines, which `memcpy` does not.
#[derive(Clone, Copy, Debug)]
pub struct Copier {
    /// Longer copies are left to `memcpy`.
    longest: u16,
    interleave_from: u16,
    takes_over_source: bool,
}

impl Copier {
    /// For memory that no other CPU has in its cache.
    pub const PLAIN: Self = Self { longest: 0, interleave_from: u16::MAX, takes_over_source: false };

    /// For a copy to or from memory that another CPU uses too.
    #[inline]
    pub fn sharing(tuning: &CpuTuning) -> Self {
        Self {
            longest: u16::MAX,
            interleave_from: tuning.interleave_from.unwrap_or(u16::MAX),
            takes_over_source: false,
        }
    }

    /// For a copy from memory that another CPU has written, and that this one will write next. It takes those cache
    /// lines from the other CPU, where `sharing` would leave them in both caches.
    #[inline]
    pub fn taking_over(tuning: &CpuTuning) -> Self {
        Self { longest: tuning.longest_takeover, takes_over_source: true, ..Self::sharing(tuning) }
    }

    /// Whether data of this length is best read in three parts side by side.
    #[inline]
    pub fn interleaves(self, len: usize) -> bool {
        self.interleave_from != u16::MAX && len >= self.interleave_from.into()
    }

    /// Copies as much of `bytes` as fits to the start of `into`.
    ///
    /// # Safety
    /// As for [`RawBuf::fill`].
    #[inline(always)]
    pub unsafe fn fill(self, into: RawBuf, bytes: &[u8]) {
        // SAFETY: the caller vouches for the memory, and AVX2 is detected. `prefetchw` is not, but every CPU with AVX2
        // either has it or, as Haswell does, takes it for a no-op.
        unsafe {
            #[cfg(target_arch = "x86_64")]
            if let len @ x86::AHEAD.. = bytes.len().min(into.len())
                && len <= self.longest.into()
                && std::is_x86_feature_detected!("avx2")
            {
                return x86::copy(self, bytes.as_ptr(), into.as_ptr(), len);
            }
            into.fill(bytes);
        }
    }
}

#[cfg(target_arch = "x86_64")]
mod x86 {
    use super::Copier;
    use crate::{prefetch_for_read, prefetch_for_write};

    pub(super) const AHEAD: usize = 1024;
    const LINE: usize = 64;

    /// # Safety
    /// As for [`std::ptr::copy_nonoverlapping`], with at least `AHEAD` bytes.
    #[target_feature(enable = "avx2")]
    #[inline(never)]
    pub(super) unsafe fn copy(copier: Copier, from: *const u8, to: *mut u8, len: usize) {
        // SAFETY: the caller vouches for the memory, and a prefetch has no effect on the program.
        unsafe {
            if copier.interleaves(len) {
                copy_interleaved(from, to, len);
            } else if copier.takes_over_source {
                copy_lines(from, to, len, prefetch_for_write);
            } else {
                copy_lines(from, to, len, prefetch_for_read);
            }
        }
    }

    /// Copies the three thirds side by side. AMD's own prefetcher then has more lines on their way between chiplets.
    ///
    /// # Safety
    /// As for `copy`.
    #[inline(always)]
    unsafe fn copy_interleaved(from: *const u8, to: *mut u8, len: usize) {
        let third = len / 3 / LINE * LINE;
        // SAFETY: the thirds and the rest lie within `len`.
        unsafe {
            for at in (0..third).step_by(LINE) {
                for at in [at, at + third, at + 2 * third] {
                    from.add(at).copy_to_nonoverlapping(to.add(at), LINE);
                }
            }
            from.add(3 * third).copy_to_nonoverlapping(to.add(3 * third), len - 3 * third);
        }
    }

    /// # Safety
    /// As for `copy`.
    #[inline(always)]
    unsafe fn copy_lines(from: *const u8, to: *mut u8, len: usize, prefetch_source: impl Fn(*const u8)) {
        // SAFETY: every line that is copied lies within `len`, and a prefetch has no effect on the program.
        unsafe {
            let prefetch = |at: usize| {
                prefetch_source(from.wrapping_add(at));
                prefetch_for_write(to.wrapping_add(at));
            };
            let copy_line = |at: usize| from.add(at).copy_to_nonoverlapping(to.add(at), LINE);
            (0..AHEAD / LINE).for_each(|line| prefetch(line * LINE));
            for at in (0..len - LINE).step_by(LINE) {
                // Never past the end, where the lines may be those that the other CPU is using.
                if at + AHEAD < len {
                    prefetch(at + AHEAD);
                }
                copy_line(at);
            }
            copy_line(len - LINE);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_copier_copies_exactly_its_bytes_at_any_length_and_alignment() {
        let mut random = fastrand::Rng::with_seed(1);
        let source: Vec<u8> = (0..40_000).map(|_| random.u8(1..)).collect();
        let tuned = [CpuTuning::INTEL, CpuTuning::AMD].map(|it| [Copier::sharing(&it), Copier::taking_over(&it)]);
        let edges = [1 << 10, 12 << 10, (16 << 10) + 64, 32 << 10].map(|edge| edge - 2..edge + 3);
        for len in (0..70).chain(edges.into_iter().flatten()).chain((0..35_000).step_by(347)) {
            for copier in tuned.into_iter().flatten().chain([Copier::PLAIN]) {
                let (from, at) = (&source[random.usize(..64)..][..len], random.usize(..64));
                let mut memory = vec![0; at + len + 64];
                // SAFETY: the memory is this test's own.
                unsafe { copier.fill(RawBuf::of_mut(&mut memory[at..]), from) };
                assert!(memory == [&vec![0; at], from, &[0; 64]].concat(), "{len} bytes at {at} by {copier:?}");
            }
        }
    }
}
