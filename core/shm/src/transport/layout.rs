//! How large the parts of a node's shared memory are. Every member works out the same from the list of members.

use nix::unistd::{SysconfVar, sysconf};

use super::node::Member;
use super::{pair, pool};

/// The most files that the arena is spread over, to get round a limit on the size of each.
pub(super) const MOST_FILES: usize = 64;
/// Pages are numbered in 32 bits, and the last few numbers have other meanings.
pub(super) const MOST_PAGES: usize = u32::MAX as usize - 16;
/// A pair's rings then fit in one page.
const LEAST_SLOTS: usize = 16;

#[derive(Clone, Copy)]
pub(super) struct Layout {
    pub(super) members: usize,
    /// The bytes in a page.
    pub(super) page: usize,
    /// How many files the arena has, and how many pages each may grow to.
    pub(super) files: usize,
    pub(super) file_pages: usize,
    /// The slots in a ring.
    pub(super) slots: usize,
    /// The most blocks that one member may make.
    pub(super) blocks: usize,
}

impl Layout {
    /// Under a low limit on file size, rings get at most half of the arena and blocks a quarter, if they can do with it.
    pub(super) fn new(members: &[Member]) -> Self {
        let page = sysconf(SysconfVar::PAGE_SIZE).ok().flatten().expect("Linux has a page size") as usize;
        let least = |limit: fn(&Member) -> u64| members.iter().map(limit).min().unwrap_or_default() as usize;
        let file_pages = (least(|member| member.most_file_bytes) / page).clamp(1, MOST_PAGES);
        let most_files = (least(|member| member.most_descriptors) / 8).clamp(1, MOST_FILES);

        let members = members.len();
        let pairs = members * (members + 1) / 2;
        let pair_pages = |slots| pair::bytes(slots).div_ceil(page);
        let block_pages = pool::chunk_bytes(1).div_ceil(page);
        // Shorter rings on bigger nodes keep each rank's incoming rings near 1 MiB in all.
        let mut slots = (16_384 / members.next_power_of_two()).clamp(64, 1024);
        let wanted = (2 * pairs * pair_pages(slots)).max(4 * members * pool::most_blocks(members) * block_pages);
        let files = wanted.div_ceil(file_pages).min(most_files).min(MOST_PAGES / file_pages);
        while slots > LEAST_SLOTS && 2 * pairs > files * (file_pages / pair_pages(slots)) {
            slots /= 2;
        }
        let blocks = (files * (file_pages / block_pages) / (4 * members)).clamp(1, pool::most_blocks(members));
        Self { members, page, files, file_pages, slots, blocks }
    }

    /// How many pages hold `len` bytes. Even none take one, so that each piece has a number of its own.
    pub(super) fn pages(self, len: usize) -> usize {
        len.div_ceil(self.page).max(1)
    }
}
