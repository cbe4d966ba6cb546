//! Copying a frame's worth of bytes that another CPU has just written, or is about to read.

/// Copies `len` bytes. For a few KiB, it asks early for both sides' cache lines, which `memcpy` does not.
///
/// # Safety
/// As for [`std::ptr::copy_nonoverlapping`].
#[inline(always)]
pub(crate) unsafe fn copy(from: *const u8, to: *mut u8, len: usize) {
    // SAFETY: the caller vouches for the memory, and AVX2 is detected. `prefetchw` is not, but every CPU with AVX2
    // either has it or, as Haswell does, takes it for a no-op.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        if (x86::AHEAD..=16 << 10).contains(&len) && std::is_x86_feature_detected!("avx2") {
            return x86::copy_prefetching(from, to, len);
        }
        from.copy_to_nonoverlapping(to, len);
    }
}

#[cfg(target_arch = "x86_64")]
mod x86 {
    use std::arch::asm;

    pub(super) const AHEAD: usize = 1024;
    const LINE: usize = 64;

    /// # Safety
    /// As for `copy`, with at least `AHEAD` bytes.
    #[target_feature(enable = "avx2")]
    pub(super) unsafe fn copy_prefetching(from: *const u8, to: *mut u8, len: usize) {
        // SAFETY: every line that is copied lies within `len`, and a prefetch has no effect on the program.
        unsafe {
            let prefetch = |at: usize| {
                let (from, to) = (from.wrapping_add(at), to.wrapping_add(at));
                asm!("prefetcht0 [{}]", "prefetchw [{}]", in(reg) from, in(reg) to, options(nostack, preserves_flags));
            };
            let copy_line = |at: usize| from.add(at).copy_to_nonoverlapping(to.add(at), LINE);
            (0..AHEAD / LINE).for_each(|line| prefetch(line * LINE));
            let mut at = 0;
            // Never past the end, where the lines may be those that the other CPU is using.
            while at + AHEAD < len {
                prefetch(at + AHEAD);
                copy_line(at);
                at += LINE;
            }
            from.add(at).copy_to_nonoverlapping(to.add(at), len - at);
        }
    }
}
