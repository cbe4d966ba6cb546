//! The clock and the stores that have no portable form.

pub(super) use self::arch::{bypass_cache, ticks};

#[cfg(target_arch = "x86_64")]
mod arch {
    use std::arch::x86_64::{__m256i, _mm_lfence, _mm_mfence, _mm_sfence, _mm256_stream_si256, _rdtsc};

    use nemra_base::RawBuf;

    use crate::transport::pool::LINE;

    #[inline(never)]
    pub(crate) fn ticks() -> u64 {
        // SAFETY: every x86-64 CPU has these instructions. The fences end earlier stores and loads, and hold later ones back.
        unsafe {
            _mm_mfence();
            _mm_lfence();
            let ticks = _rdtsc();
            _mm_lfence();
            ticks
        }
    }

    /// Writes the payload straight to memory, up to the last line that it fills. Returns how many bytes it wrote, which
    /// may be none.
    ///
    /// # Safety
    /// `room` must be writable, and lie apart from `payload`.
    pub(crate) unsafe fn bypass_cache(room: RawBuf, payload: &[u8]) -> usize {
        let lead = room.as_ptr().addr().wrapping_neg() % LINE;
        if !(lead..=room.len()).contains(&payload.len()) || !is_x86_feature_detected!("avx") {
            return 0;
        }
        let (lines, _) = payload[lead..].as_chunks();
        // SAFETY: the caller vouches for `room`, which is long enough, and aligned after `lead`. AVX is detected.
        unsafe {
            room.fill(&payload[..lead]);
            stream(room.as_ptr().add(lead).cast(), lines);
        }
        lead + size_of_val(lines)
    }

    /// # Safety
    /// `to` must be aligned, and writable for as many bytes as `lines` has.
    #[target_feature(enable = "avx")]
    unsafe fn stream(to: *mut __m256i, lines: &[[u8; LINE]]) {
        for (index, &line) in lines.iter().enumerate() {
            for (half, bytes) in bytemuck::cast::<_, [__m256i; 2]>(line).into_iter().enumerate() {
                // SAFETY: the caller vouches for `to`.
                unsafe { _mm256_stream_si256(to.add(2 * index + half), bytes) };
            }
        }
        // It orders these stores before a slot's mark or a completion, as a Release alone does not.
        _mm_sfence();
    }
}

#[cfg(not(target_arch = "x86_64"))]
mod arch {
    pub(crate) fn ticks() -> u64 {
        0
    }

    pub(crate) unsafe fn bypass_cache(_: nemra_base::RawBuf, _: &[u8]) -> usize {
        0
    }
}
