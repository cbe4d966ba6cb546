//! What the fast paths ask of the processor.

/// Whether this is an AMD processor. Its cores share a cache only in groups, and hand lines over in other ways than
/// Intel's, so other ways to copy are the fastest.
#[inline]
pub fn has_chiplets() -> bool {
    // No other maker has this extension. The flag lets tests take the other maker's paths, which work on any CPU.
    #[cfg(target_arch = "x86_64")]
    return std::is_x86_feature_detected!("sse4a") != cfg!(other_cpu);
    #[cfg(not(target_arch = "x86_64"))]
    false
}

/// Asks early for the cache line at `address`, which is about to be written, or read and then written.
#[inline(always)]
pub fn prefetch_for_write<T>(address: *const T) {
    // SAFETY: a prefetch has no effect on the program, and CPUs that lack this one take it for a no-op.
    #[cfg(target_arch = "x86_64")]
    unsafe {
        std::arch::asm!("prefetchw [{}]", in(reg) address.addr(), options(nostack, preserves_flags, readonly));
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = address;
}
