//! All that depends on the make of the processor. `docs/shm.md` gives the reasons for each choice.

/// How to move data between two CPUs of one node. Every tuning gives right results on every processor.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CpuTuning {
    /// The value of the parameter `cpu_tuning` that selects it.
    pub name: &'static str,
    /// From this length on, copies and reductions read the three thirds of their data side by side.
    pub interleave_from: Option<u16>,
    /// Beyond this length, `memcpy` beats a copy that takes its source's cache lines over.
    pub longest_takeover: u16,
    /// Whether a sender writes to a ring's next free slots, to have their lines by the time that it fills them.
    pub claims_slots_early: bool,
    /// Whether a burst of frames takes blocks that have left the receiver's cache.
    pub bursts_use_cold_blocks: bool,
    /// Whether a copy into a block that is in the sender's cache already still prefetches.
    pub prefetches_cached_blocks: bool,
    /// A peer whose cache lines take more clock ticks than this to arrive is on another chiplet.
    pub far_peer_ticks: Option<u64>,
    /// The longest message that a lone sender streams through blocks, in place of the kernel's single copy.
    pub longest_lone_stream: usize,
}

impl CpuTuning {
    /// For processors whose cores all share one cache.
    pub const INTEL: Self = Self {
        name: "intel",
        interleave_from: None,
        longest_takeover: (16 << 10) + 64,
        claims_slots_early: false,
        bursts_use_cold_blocks: false,
        prefetches_cached_blocks: false,
        far_peer_ticks: None,
        longest_lone_stream: 512 << 10,
    };

    /// For processors whose cores share a cache only within a chiplet.
    pub const AMD: Self = Self {
        name: "amd",
        // Each third then has a page to itself.
        interleave_from: Some(12 << 10),
        longest_takeover: 32 << 10,
        claims_slots_early: true,
        bursts_use_cold_blocks: true,
        prefetches_cached_blocks: true,
        // A line comes from the same chiplet in some 30 ns, and from another in over 100. The clock runs at 2 to 4 GHz,
        // and reading it takes time too.
        far_peer_ticks: Some(260),
        longest_lone_stream: 8 << 20,
    };

    /// The one for this machine.
    pub fn detect() -> Self {
        // No other maker has this extension.
        #[cfg(target_arch = "x86_64")]
        if std::is_x86_feature_detected!("sse4a") {
            return Self::AMD;
        }
        Self::INTEL
    }
}

/// Asks early for the cache line at `address`, which is about to be read.
#[inline(always)]
pub fn prefetch_for_read<T>(address: *const T) {
    // SAFETY: a prefetch has no effect on the program.
    #[cfg(target_arch = "x86_64")]
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(address.cast());
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = address;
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
