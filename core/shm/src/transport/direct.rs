//! The shortest way for a caller that waits for one particular frame: it looks at that peer's ring alone.

use nemra_netmod::{Header, Rank};

use super::blocks::Blocks;
use super::bulk::Common;
use super::link::{Label, Link, kind, read_body};
use super::node::Node;
use super::shm::Shm;
use crate::sync::light_fence;

impl Shm {
    /// Offers the next frame from `peer` to `take`, which consumes it by returning something.
    ///
    /// It gives up, with `None`, after `spins` looks, or as soon as a poll would have anything else to do.
    #[inline(always)]
    pub fn await_frame<R>(
        &mut self,
        peer: Rank,
        spins: u32,
        take: impl FnOnce(Header, &[u8]) -> Option<R>,
    ) -> Option<R> {
        let (link, node, common) = self.await_slot(peer, spins)?;
        let taken = link.incoming.peek(
            #[inline(always)]
            |label, contents| {
                let label = Label::unpack(label);
                match label.kind {
                    kind::INLINE => take(label.header(contents), contents.bytes.get(..label.len)?),
                    kind::POOLED => read_body(
                        &mut link.blocks,
                        common,
                        label,
                        contents,
                        #[inline(always)]
                        |body, _| take(label.header(contents), body),
                    ),
                    _ => None,
                }
            },
        )??;
        link.finish_slot(node);
        Some(taken)
    }

    /// Like `await_frame` for a frame with `header`, `prefix` and `len` more bytes, which goes back once `rewrite` has
    /// changed those. That saves a copy, but takes a block that the peer has given: `None` leaves the frame where it was.
    pub fn answer_frame(
        &mut self,
        peer: Rank,
        header: Header,
        prefix: &[u8],
        len: usize,
        spins: u32,
        rewrite: impl FnOnce(&mut [u8]),
    ) -> Option<()> {
        let (link, node, common) = self.await_slot(peer, spins)?;
        link.outgoing.has_room().then_some(())?;
        let len = prefix.len() + len;
        let (label, (place, body)) = link.incoming.peek(|label, contents| {
            let label = Label::unpack(label);
            (label.kind == kind::POOLED && label.len == len && label.header(contents) == header).then_some(())?;
            Some((label, Blocks::gift(&mut common.pool, contents, len)?))
        })??;
        // SAFETY: it is mapped, and a gift is this rank's alone until it is given back.
        let (found, payload) = unsafe { body.as_mut_slice() }.split_at_mut(prefix.len());
        if found != prefix {
            return None;
        }
        rewrite(payload);
        link.push_place(node, label, header.word, place);
        link.finish_slot(node);
        Some(())
    }

    #[inline(always)]
    fn await_slot(&mut self, peer: Rank, spins: u32) -> Option<(&mut Link, &Node, &mut Common)> {
        let link = self.links.get_mut(peer.index())?.as_deref_mut().filter(|link| link.is_watched)?;
        let mut left = spins;
        while !link.incoming.is_ready() {
            if left == 0 || self.chores.pending || self.bell.is_rung() {
                return None;
            }
            left -= 1;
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
            self.nudge(node);
        }
    }
}
