//! The two rings between this rank and one local peer, and what their slots mean.

use nemra_base::{Copier, Error, Rank, RawBuf};
use nemra_netmod::{Frame, Header, PackedFrame};

use super::blocks::Blocks;
use super::bulk::{Bulk, Common};
use super::contest::{Contest, Way};
use super::distance::Distance;
use super::node::Node;
use super::pair::Pair;
use super::pool::{LINE, LONG_FRAME, LONGEST_FRAME, MOST_LENT, Place, Pool, STRIDE};
use crate::bell::Bell;
use crate::ring::{Consumer, Contents, INLINE, Producer};

/// What a slot holds.
pub(super) mod kind {
    /// A frame whose body is in the slot.
    pub(crate) const INLINE: u8 = 0;
    /// A frame whose body is in a block.
    pub(crate) const POOLED: u8 = 1;
    /// A piece of an offer, in a block.
    pub(crate) const DATA: u8 = 2;
    /// A `Note` about an offer.
    pub(crate) const NOTE: u8 = 3;
}

/// The 32 bits that travel in a slot's mark.
#[derive(Clone, Copy)]
pub(super) struct Label {
    pub(super) kind: u8,
    pub(super) handler: u8,
    pub(super) len: usize,
}

impl Label {
    #[inline(always)]
    fn pack(self) -> u32 {
        (self.len as u32) << 16 | u32::from(self.handler) << 8 | u32::from(self.kind)
    }

    #[inline(always)]
    pub(super) fn unpack(label: u32) -> Self {
        Self { kind: label as u8, handler: (label >> 8) as u8, len: (label >> 16) as usize }
    }

    #[inline(always)]
    pub(super) fn header(self, contents: &Contents) -> Header {
        Header { handler: self.handler, word: contents.word }
    }
}

pub(super) enum State {
    /// The sink has not heard of the peer.
    Unused,
    Up,
    Down(Error),
}

pub(super) struct Link {
    pub(super) outgoing: Producer<'static>,
    pub(super) incoming: Consumer<'static>,
    pub(super) peer: Rank,
    pub(super) member: usize,
    pub(super) state: State,
    pub(super) is_watched: bool,
    /// A slot has arrived since the watched rings were last reviewed.
    pub(super) active: bool,
    /// The consumer's position when a send was last refused.
    pub(super) refused_at: Option<u32>,
    pub(super) bell: Bell<'static>,
    pub(super) blocks: Blocks,
    distance: Distance,
    gift_writes: Contest,
    pub(super) bulk: Bulk,
    /// Last, because the rings and the claims point into it.
    _pair: Pair,
}

impl Link {
    pub(super) fn new(node: &Node, member: usize, pair: Pair) -> Self {
        let (outbound, inbound) = (pair.lane(node.me, member), pair.lane(member, node.me));
        Self {
            outgoing: Producer::new(outbound.ring).claiming_early(node.tuning.claims_slots_early),
            incoming: Consumer::new(inbound.ring),
            peer: Rank(node.members[member].rank),
            member,
            state: State::Unused,
            is_watched: false,
            active: false,
            refused_at: None,
            bell: node.directory.bell(member),
            blocks: Blocks::default(),
            distance: Distance::new(&node.tuning),
            gift_writes: Contest::default(),
            bulk: Bulk::new(inbound.claims, outbound.claims),
            _pair: pair,
        }
    }

    pub(super) fn is_down(&self) -> bool {
        matches!(self.state, State::Down(_))
    }

    /// Sends a frame whose body fits in a slot.
    #[inline(always)]
    pub(super) fn push_inline(&mut self, node: &Node, kind: u8, frame: Frame<'_>) -> bool {
        let label = Label { kind, handler: frame.header.handler, len: frame.body_len() };
        self.push_slot(
            node,
            label,
            frame.header.word,
            // SAFETY: the slot is ours to write, and lies apart from the caller's memory.
            #[inline(always)]
            |bytes| unsafe { write_body(RawBuf::of_mut(bytes), frame) },
        )
    }

    #[inline(always)]
    fn push_slot(&mut self, node: &Node, label: Label, word: u64, write: impl FnOnce(&mut [u8; INLINE])) -> bool {
        let pushed = self.outgoing.push(
            label.pack(),
            #[inline(always)]
            |contents| {
                contents.word = word;
                write(&mut contents.bytes);
            },
        );
        if !pushed {
            self.note_refusal();
        } else if !self.outgoing.is_watched() {
            self.ring_bell(node);
        }
        pushed
    }

    /// The longest frame in an exchange of `len` bytes. `memcpy` is slow to start, and so gains from fewer of them.
    pub(super) fn exchanged_frame(&self, len: usize) -> usize {
        if self.gift_writes.verdict() == Way::Plain && len >= 4 * LONGEST_FRAME { LONGEST_FRAME } else { LONG_FRAME }
    }

    /// How many of so many frames can go through blocks now.
    pub(super) fn room_for(&mut self, frames: usize, pool: &mut Pool) -> usize {
        let room = |link: &Self, pool: &mut Pool| link.blocks.available(pool, frames.min(link.outgoing.known_room()));
        if room(self, pool) < frames {
            self.consumed();
            self.reclaim(pool);
        }
        room(self, pool)
    }

    /// Sends a frame through a block, unless that would be a loan beyond `most_lent`.
    pub(super) fn push_pooled(
        &mut self,
        node: &Node,
        pool: &mut Pool,
        kind: u8,
        frame: Frame<'_>,
        most_lent: usize,
    ) -> bool {
        let Some((place, room)) = self.take_block(pool, most_lent, frame.prefix.len(), frame.body_len()) else {
            return false;
        };
        // SAFETY: the block is ours alone until its slot is pushed.
        unsafe {
            room.fill(frame.prefix);
            let room = room.skip(frame.prefix.len()).first(frame.payload.len());
            if !place.is_gift() {
                self.distance.write(room, frame.payload);
                self.blocks.are_written_plainly = self.distance.contest.verdict() == Way::Plain;
            } else if node.tuning.prefetches_cached_blocks {
                let copy = |way: Way| way.copier(Copier::sharing(&node.tuning)).fill(room, frame.payload);
                self.gift_writes.run(frame.payload.len(), copy);
            } else {
                room.fill(frame.payload);
            }
        }
        let label = Label { kind, handler: frame.header.handler, len: frame.body_len() };
        self.push_place(node, label, frame.header.word, place);
        true
    }

    /// Sends a frame that is packed straight into its slot or block.
    pub(super) fn push_packed(&mut self, node: &Node, pool: &mut Pool, frame: PackedFrame<'_>) -> bool {
        let label = |kind| Label { kind, handler: frame.header.handler, len: frame.body_len() };
        if frame.body_len() <= INLINE {
            return self.push_slot(node, label(kind::INLINE), frame.header.word, |bytes| frame.write_body(bytes));
        }
        let Some((place, room)) = self.take_block(pool, MOST_LENT, frame.prefix.len(), frame.body_len()) else {
            return false;
        };
        // SAFETY: the block is ours alone until its slot is pushed.
        frame.write_body(unsafe { room.first(frame.body_len()).as_mut_slice() });
        self.push_place(node, label(kind::POOLED), frame.header.word, place);
        true
    }

    /// A block for the next slot, as from [`Blocks::take`]. If there is none or no slot, that counts as a refusal.
    #[inline(always)]
    fn take_block(
        &mut self,
        pool: &mut Pool,
        most_lent: usize,
        prefix_len: usize,
        len: usize,
    ) -> Option<(Place, RawBuf)> {
        assert!(prefix_len.wrapping_neg() % LINE + len <= STRIDE, "the frame is over the limit");
        let position = self.outgoing.position();
        let mut may_reclaim = true;
        while self.outgoing.has_room() {
            if let Some(block) = self.blocks.take(pool, position, most_lent, prefix_len, len) {
                return Some(block);
            }
            if !std::mem::take(&mut may_reclaim) {
                break;
            }
            self.reclaim(pool);
        }
        self.note_refusal();
        None
    }

    /// Sends a frame whose body is in its block. The ring must have room.
    pub(super) fn push_place(&mut self, node: &Node, label: Label, word: u64, place: Place) {
        let place = bytemuck::bytes_of(&place);
        self.push_slot(node, label, word, |bytes| bytes[..place.len()].copy_from_slice(place));
    }

    #[cold]
    pub(super) fn ring_bell(&self, node: &Node) {
        if self.bell.ring(node.me) {
            node.wake(self.member);
        }
    }

    /// Wakes the peer if it sleeps.
    #[cold]
    pub(super) fn wake_peer(&self, node: &Node) {
        if self.bell.claim_wake() {
            node.wake(self.member);
        }
    }

    #[cold]
    pub(super) fn note_refusal(&mut self) {
        self.refused_at = Some(self.outgoing.last_consumed());
    }

    fn consumed(&mut self) -> u32 {
        self.distance.observe(self.outgoing.last_consumed(), || self.outgoing.consumed())
    }

    /// Ends all loans, for a peer that is cut off. Unless it is dead, it may still read the blocks.
    pub(super) fn end_loans(&mut self, node: &Node, pool: &mut Pool) {
        if node.lives.is_alive(self.member) {
            self.reclaim(pool);
            self.blocks.write_off(pool);
        } else {
            self.blocks.reclaim(pool, |_| true);
        }
    }

    /// Returns to the pool the blocks that the peer has finished with.
    pub(super) fn reclaim(&mut self, pool: &mut Pool) {
        if self.blocks.has_loans() {
            let position = self.outgoing.position();
            let in_flight = position.wrapping_sub(self.consumed());
            self.blocks.reclaim(pool, |lent_at| position.wrapping_sub(lent_at) > in_flight);
        }
    }
}

/// Shows the body that an incoming slot holds or points to, with the fastest copier for it. If `read` returns something,
/// the slot must not be read again. If the slot is malformed, `read` is not called.
///
/// # Safety
/// `read` must not use the pool, which could unmap the body.
#[inline(always)]
pub(super) unsafe fn read_body<R>(
    blocks: &mut Blocks,
    common: &mut Common,
    label: Label,
    contents: &Contents,
    read: impl FnOnce(&[u8], Copier, &mut Common) -> Option<R>,
) -> Option<R> {
    let is_pooled = label.kind == kind::POOLED || label.kind == kind::DATA;
    let (body, copier) = if is_pooled {
        let (body, copier) = Blocks::begin_reading(&mut common.pool, contents, label.len)?;
        // SAFETY: it stays mapped until the pool is next used, which `read` does not do. The peer leaves a block alone
        // until its slot is released or it is given back.
        (unsafe { body.as_slice() }, copier)
    } else {
        (contents.bytes.get(..label.len)?, Copier::PLAIN)
    };
    let result = blocks.reads.run(
        body.len(),
        #[inline(always)]
        |way| read(body, way.copier(copier), common),
    )?;
    if is_pooled {
        blocks.finish_reading(contents, label.len);
    }
    Some(result)
}

/// Whether a frame's body fits in a slot.
#[inline(always)]
pub(super) fn fits_inline(frame: &Frame<'_>) -> bool {
    frame.body_len() <= INLINE
}

/// # Safety
/// `into` must be writable, and lie apart from the frame's memory.
#[inline(always)]
unsafe fn write_body(into: RawBuf, frame: Frame<'_>) {
    // SAFETY: the caller vouches for `into`, and `fill` stays inside it.
    unsafe {
        into.fill(frame.prefix);
        into.skip(frame.prefix.len()).fill(frame.payload);
    }
}
