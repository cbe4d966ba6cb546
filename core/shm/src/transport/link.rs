//! The two rings between this rank and one local peer, and what their slots mean.

use std::collections::VecDeque;

use nemra_netmod::{Error, Frame, Header, Rank, RawBuf};

use super::bulk::Bulk;
use super::node::Node;
use super::pool::Pool;
use crate::bell::Bell;
use crate::ring::{Consumer, Contents, INLINE, Producer};

/// What a slot holds.
pub(super) mod kind {
    /// A frame whose body is in the slot.
    pub(crate) const INLINE: u8 = 0;
    /// A frame whose body is in the sender's pool.
    pub(crate) const POOLED: u8 = 1;
    /// A piece of an offer, in the sender's pool.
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
        u32::from(self.kind) << 24 | u32::from(self.handler) << 16 | self.len as u32
    }

    #[inline(always)]
    pub(super) fn unpack(label: u32) -> Self {
        Self { kind: (label >> 24) as u8, handler: (label >> 16) as u8, len: label as u16 as usize }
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
    pub(super) peer_pool: PeerPool,
    /// Blocks that the peer may still read, each with the position of its slot.
    lent: VecDeque<(u32, u32)>,
    pub(super) bulk: Bulk,
}

impl Link {
    pub(super) fn new(node: &Node, member: usize) -> Self {
        let (mapping, me) = (&node.mapping, node.me);
        Self {
            outgoing: Producer::new(mapping.ring(me, member)),
            incoming: Consumer::new(mapping.ring(member, me)),
            peer: Rank(node.members[member].rank),
            member,
            state: State::Unused,
            is_watched: false,
            active: false,
            refused_at: None,
            bell: mapping.bell(member),
            peer_pool: PeerPool(mapping.pool(member)),
            lent: VecDeque::new(),
            bulk: Bulk::new(mapping.claims(member, me), mapping.claims(me, member)),
        }
    }

    pub(super) fn is_down(&self) -> bool {
        matches!(self.state, State::Down(_))
    }

    /// Sends a frame whose body fits in a slot.
    #[inline(always)]
    pub(super) fn push_inline(&mut self, node: &Node, kind: u8, frame: Frame<'_>) -> bool {
        let label = Label { kind, handler: frame.header.handler, len: frame.body_len() };
        let pushed = self.outgoing.push(
            label.pack(),
            #[inline(always)]
            |contents| {
                contents.word = frame.header.word;
                // SAFETY: the slot is ours to write, and lies apart from the caller's memory.
                unsafe { write_body(RawBuf::of_mut(&mut contents.bytes), frame) };
            },
        );
        if !pushed {
            self.note_refusal();
        } else if !self.outgoing.is_watched() {
            self.ring_bell(node);
        }
        pushed
    }

    /// Sends a frame through a block of the pool.
    pub(super) fn push_pooled(&mut self, node: &Node, pool: &mut Pool, kind: u8, frame: Frame<'_>) -> bool {
        if !pool.allows(self.lent.len()) {
            self.reclaim(pool);
        }
        if !self.outgoing.has_room() || !pool.allows(self.lent.len()) {
            self.note_refusal();
            return false;
        }
        let block = pool.take();
        let start = block + frame.prefix.len().wrapping_neg() as u32 % 64;
        // SAFETY: a free block is ours alone, and has room for a frame after the padding.
        unsafe { write_body(pool.memory.skip(start as usize), frame) };
        self.lent.push_back((self.outgoing.position(), block));
        let label = Label { kind, handler: frame.header.handler, len: frame.body_len() };
        self.outgoing.push(label.pack(), |contents| {
            contents.word = frame.header.word;
            contents.bytes[..4].copy_from_slice(&start.to_ne_bytes());
        });
        if !self.outgoing.is_watched() {
            self.ring_bell(node);
        }
        true
    }

    #[cold]
    pub(super) fn ring_bell(&self, node: &Node) {
        if self.bell.ring(node.me) {
            node.wake(self.member);
        }
    }

    /// Wakes the peer if it sleeps.
    #[cold]
    pub(super) fn nudge(&self, node: &Node) {
        if self.bell.claim_wake() {
            node.wake(self.member);
        }
    }

    #[cold]
    fn note_refusal(&mut self) {
        self.refused_at = Some(self.outgoing.last_consumed());
    }

    /// Takes back all blocks, from a peer that is dead. One that is only cut off may still read them.
    pub(super) fn reclaim_all(&mut self, pool: &mut Pool) {
        self.lent.drain(..).for_each(|(_, block)| pool.give_back(block));
    }

    /// Returns to the pool the blocks that the peer has finished with.
    pub(super) fn reclaim(&mut self, pool: &mut Pool) {
        if self.lent.is_empty() {
            return;
        }
        let position = self.outgoing.position();
        let in_flight = position.wrapping_sub(self.outgoing.consumed());
        while let Some(&(lent_at, block)) = self.lent.front()
            && position.wrapping_sub(lent_at) > in_flight
        {
            pool.give_back(block);
            self.lent.pop_front();
        }
    }
}

/// A peer's pool, as its receiver sees it.
pub(super) struct PeerPool(RawBuf);

impl PeerPool {
    /// The body that an incoming slot holds or points to, unless the slot is malformed.
    #[inline(always)]
    pub(super) fn body<'a>(&self, label: Label, contents: &'a Contents) -> Option<&'a [u8]> {
        if label.kind != kind::POOLED && label.kind != kind::DATA {
            return contents.bytes.get(..label.len);
        }
        let start = u32::from_ne_bytes(*contents.bytes.first_chunk()?);
        // SAFETY: the part lies in the mapping, and the peer leaves a block alone until its slot is released.
        self.0.part(start as usize, label.len).map(|body| unsafe { body.as_slice() })
    }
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
