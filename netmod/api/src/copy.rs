//! Copying a frame's worth of bytes that another CPU has just written, or is about to read.

use std::cell::Cell;

thread_local!(static TAKE_OVER: Cell<bool> = const { Cell::new(false) });

/// Says whether this thread will soon write to the memory that it is about to copy from. If so, the copy takes those
/// cache lines from the other CPU, where it would otherwise share them. It affects only speed.
#[inline]
pub fn take_over_sources(take: bool) {
    TAKE_OVER.set(take);
}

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
        if len >= x86::AHEAD && len <= x86::longest() && std::is_x86_feature_detected!("avx2") {
            return x86::copy(from, to, len);
        }
        from.copy_to_nonoverlapping(to, len);
    }
}

#[cfg(target_arch = "x86_64")]
mod x86 {
    use std::arch::asm;

    use crate::cpu::{has_chiplets, prefetch_for_write};

    pub(super) const AHEAD: usize = 1024;
    const LINE: usize = 64;
    /// From here on, each third of a copy has a page to itself.
    const LEAST_WOVEN: usize = 12 << 10;

    /// Beyond this, `memcpy` is the faster.
    #[inline(always)]
    pub(super) fn longest() -> usize {
        if super::TAKE_OVER.get() && !has_chiplets() { (16 << 10) + LINE } else { 32 << 10 }
    }

    /// # Safety
    /// As for the outer `copy`, with at least `AHEAD` bytes.
    #[target_feature(enable = "avx2")]
    #[inline(never)]
    pub(super) unsafe fn copy(from: *const u8, to: *mut u8, len: usize) {
        // SAFETY: the caller vouches for the memory, and a prefetch has no effect on the program.
        unsafe {
            if len >= LEAST_WOVEN && has_chiplets() {
                copy_woven(from, to, len);
            } else if super::TAKE_OVER.get() {
                copy_lines(from, to, len, prefetch_for_write);
            } else {
                copy_lines(
                    from,
                    to,
                    len,
                    |line| asm!("prefetcht0 [{}]", in(reg) line, options(nostack, preserves_flags)),
                );
            }
        }
    }

    /// Copies the three thirds side by side. AMD's own prefetcher then has more lines on their way between chiplets.
    ///
    /// # Safety
    /// As for `copy`.
    #[inline(always)]
    unsafe fn copy_woven(from: *const u8, to: *mut u8, len: usize) {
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
