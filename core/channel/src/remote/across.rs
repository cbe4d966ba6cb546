//! Puts and gets of memory that a local peer owns and nobody else can map. The kernel copies, and the owner does nothing.

use nemra_base::{Rank, RawBuf};
use nemra_layout::{Data, DataLayout};
use nemra_netmod::{Direction, Local};

use super::guard::Guard;
use crate::buffers::Buffers;

/// The kernel looks each block's pages up anew. Many short ones are far quicker in frames.
const FEW_BLOCKS: usize = 32;
const LONG_BLOCK: usize = 2 << 10;
/// The most blocks in one system call.
const MOST_BLOCKS: usize = 256;
/// Data with gaps is packed in pieces of this length, which stay in the cache.
const PACKED_PIECE: usize = 128 << 10;
/// The most in one visit, since the owner may be waiting for that to end.
const LONGEST_VISIT: usize = 16 << 20;

/// A local peer's part.
#[derive(Clone, Copy)]
pub(crate) struct Across<'a> {
    pub(super) peer: Rank,
    /// As from [`Local::address_for_peers`] there.
    pub(super) address: u64,
    pub(super) guard: Guard<'a>,
}

impl Across<'_> {
    /// Copies `data` to or from `target`. If it returns false, any part of it may have been copied.
    ///
    /// # Safety
    /// `data` must allow what `direction` does to it, and `target` must lie within the part.
    pub(crate) unsafe fn copy(
        self,
        local: &mut impl Local,
        buffers: &mut Buffers,
        direction: Direction,
        data: &Data,
        target: &DataLayout,
    ) -> bool {
        if target.blocks() > FEW_BLOCKS && target.len() / target.blocks() < LONG_BLOCK {
            return false;
        }
        if let Some(memory) = data.as_contiguous() {
            // SAFETY: the caller vouches for both.
            let copy =
                |at| unsafe { self.copy_piece(local, direction, memory.skip(at).first(LONGEST_VISIT), target, at) };
            return (0..memory.len()).step_by(LONGEST_VISIT).all(copy);
        }
        let Ok(mut buffer) = buffers.take(data.len().min(PACKED_PIECE)) else { return false };
        let is_copied = (0..data.len()).step_by(PACKED_PIECE).all(|at| {
            let piece = RawBuf::new(buffer.as_mut_ptr(), (data.len() - at).min(PACKED_PIECE));
            // SAFETY: the caller vouches for both. The piece lies in the buffer, and is written before it is read.
            unsafe {
                if direction == Direction::ToPeer {
                    data.pack_into(at, piece);
                }
                let is_copied = self.copy_piece(local, direction, piece, target, at);
                if is_copied && direction == Direction::FromPeer {
                    data.unpack(at, piece.as_slice());
                }
                is_copied
            }
        });
        buffers.give_back(buffer);
        is_copied
    }

    /// # Safety
    /// As for `copy`.
    unsafe fn copy_piece(
        self,
        local: &mut impl Local,
        direction: Direction,
        piece: RawBuf,
        target: &DataLayout,
        position: usize,
    ) -> bool {
        let copy_blocks = || {
            let (mut blocks, mut start, mut is_copied) = (smallvec::SmallVec::<[_; 8]>::new(), 0, true);
            target.for_each_block(position..position + piece.len(), &mut |offset, at, len| {
                blocks.push((self.address.wrapping_add(offset as u64), len));
                if blocks.len() == MOST_BLOCKS || at + len == piece.len() {
                    let here = piece.first(at + len).skip(start);
                    // SAFETY: the caller vouches for both, and the owner keeps its memory during a visit.
                    is_copied = is_copied && unsafe { local.copy_across(self.peer, direction, here, &blocks) };
                    blocks.clear();
                    start = at + len;
                }
            });
            is_copied
        };
        self.guard.visit_borrowed(copy_blocks) == Some(true)
    }
}
