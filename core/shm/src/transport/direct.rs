//! The calls that the channel makes directly. A caller that waits for one particular frame looks at that peer's ring alone.

use nemra_base::{Copier, Rank, RawBuf, Result};
use nemra_netmod::{Direction, Frame, Header, Local, SharedMemory, Sink, YieldToPeer};

use super::blocks::Blocks;
use super::bulk::Common;
use super::link::{Label, Link, kind, read_body};
use super::node::Node;
use super::pool::LONG_FRAME;
use super::shared::Shared;
use super::shm::Shm;
use crate::sync::light_fence;

/// How often a caller that may spin looks for its frame.
const LOOKS: u32 = 2000;

impl Local for Shm {
    const LONGEST_PUSH: usize = LONG_FRAME;

    type Memory = Shared;

    fn reaches(&self, peer: Rank) -> bool {
        self.shares_memory_with(peer)
    }

    #[inline]
    fn is_crowded(&self) -> bool {
        self.has_more_ranks_awake_than_cpus()
    }

    #[inline]
    fn allow_spinning(&mut self, allow: bool) {
        self.looks = if allow { LOOKS } else { 0 };
    }

    #[inline(always)]
    fn push(&mut self, peer: Rank, frame: Frame<'_>) -> bool {
        self.push_frame(peer, frame)
    }

    #[inline(always)]
    fn poll_into<S: Sink + ?Sized>(&mut self, sink: &mut S) -> bool {
        self.deliver(sink)
    }

    #[inline(always)]
    fn take_frame<R>(&mut self, peer: Rank, take: impl FnOnce(Header, &[u8], Copier) -> Option<R>) -> Option<R> {
        let (link, node, common) = self.await_slot(peer)?;
        let taken = link.incoming.peek(
            #[inline(always)]
            |label, contents| {
                let label = Label::unpack(label);
                match label.kind {
                    kind::INLINE => take(label.header(contents), contents.bytes.get(..label.len)?, Copier::PLAIN),
                    // SAFETY: the closure has no pool.
                    kind::POOLED => unsafe {
                        read_body(
                            &mut link.blocks,
                            common,
                            label,
                            contents,
                            #[inline(always)]
                            |body, copier, _| take(label.header(contents), body, copier),
                        )
                    },
                    _ => None,
                }
            },
        )??;
        link.finish_slot(node);
        Some(taken)
    }

    /// It takes a block that the peer has given.
    fn answer_frame(
        &mut self,
        peer: Rank,
        header: Header,
        prefix: &[u8],
        len: usize,
        rewrite: impl FnOnce(&mut [u8], Copier),
    ) -> bool {
        let Some((link, node, common)) = self.await_slot(peer) else { return false };
        let len = prefix.len() + len;
        let gift = link.incoming.peek(|label, contents| {
            let label = Label::unpack(label);
            let is_due = label.kind == kind::POOLED && label.len == len && label.header(contents) == header;
            if is_due { Blocks::gift(&mut common.pool, contents, len).map(|gift| (label, gift)) } else { None }
        });
        let Some((label, (place, body))) = gift.flatten() else { return false };
        // SAFETY: it is mapped, and a gift is this rank's alone until it is given back.
        let (found, payload) = unsafe { body.as_mut_slice() }.split_at_mut(prefix.len());
        if found != prefix || !link.outgoing.has_room() {
            return false;
        }
        rewrite(payload, Copier::taking_over(&node.tuning));
        link.push_place(node, label, header.word, place);
        link.finish_slot(node);
        true
    }

    fn allocate(&self, len: usize) -> Result<Shared> {
        self.node.allocate(len)
    }

    fn map(&self, place: u64, len: usize) -> Result<Shared> {
        self.node.map(place, len)
    }

    fn allocate_for_program(&self, len: usize) -> Option<Box<dyn SharedMemory>> {
        let is_wanted = self.shares_user_memory && !self.common.pool.is_under_valgrind;
        Some(Box::new(is_wanted.then(|| self.node.allocate_for_program(len))??))
    }

    fn address_for_peers(&self, memory: RawBuf) -> u64 {
        self.node.address_for_peers(memory)
    }

    unsafe fn copy_across(&mut self, peer: Rank, direction: Direction, here: RawBuf, blocks: &[(u64, usize)]) -> bool {
        let may = blocks.iter().all(|&(address, _)| self.common.may_access(address));
        let Some(member) = self.node.member(peer).filter(|_| may) else { return false };
        // SAFETY: the caller vouches for the memory.
        unsafe { self.common.copy_across(&self.node, member, direction, here, blocks) }
    }

    fn yield_to_peer(&self) -> YieldToPeer {
        self.node.yield_to_peer.clone()
    }
}

impl Shm {
    /// The link to `peer`, once its ring has a slot to read.
    #[inline(always)]
    fn await_slot(&mut self, peer: Rank) -> Option<(&mut Link, &Node, &mut Common)> {
        let link = self.links.get_mut(peer.index())?.as_deref_mut().filter(|link| link.is_watched)?;
        let mut looked = 0;
        while !link.incoming.is_ready() {
            if looked == self.looks || self.deferred.pending || self.bell.is_rung() {
                return None;
            }
            looked += 1;
        }
        Some((link, &self.node, &mut self.common))
    }
}

impl Link {
    #[inline(always)]
    fn finish_slot(&mut self, node: &Node) {
        self.incoming.advance();
        self.active = true;
        if self.incoming.release(light_fence) {
            self.wake_peer(node);
        }
    }
}
