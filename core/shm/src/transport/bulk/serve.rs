//! The sender's side of a transfer: it helps with the copy, or streams the data through the pool.

use nemra_netmod::{Direction, Frame, Header};

use super::cross_copy::{Division, MOST_CLAIM};
use super::{Common, EXCHANGE_TURN, Note, Stream};
use crate::transport::link::{Link, kind};
use crate::transport::node::Node;
use crate::transport::pool::{LINE, LONG_FRAME, MOST_LENT};

/// A promise moves a cache line between the two sides, so it covers at least this many frames, or all that are left.
const LEAST_PROMISED: usize = 8;
/// The most frames in one poll. A fast receiver would otherwise keep the sender until the end.
const MOST_AT_ONCE: usize = MOST_CLAIM / LONG_FRAME;

/// The next frame's length, if `rest` is cut evenly. A short last frame would leave most of a gift in the wrong cache.
fn even_frame(rest: usize, longest: usize) -> usize {
    rest.div_ceil(rest.div_ceil(longest).max(1)).next_multiple_of(LINE)
}

impl Link {
    /// Takes up as much of a proposal as can go in this poll, so that the receiver never waits for a later one.
    pub(super) fn consider_proposal(&mut self, common: &mut Common) {
        let Some(note) = self.bulk.invitation.filter(|note| note.what == Note::PROPOSE) else { return };
        let frames = (note.len as usize).div_ceil(LONG_FRAME).min(MOST_AT_ONCE);
        let room = self.room_for(frames, &mut common.pool);
        if !self.bulk.streams.is_empty() || room < frames.min(LEAST_PROMISED) {
            return;
        }
        self.bulk.invitation = None;
        let len = note.len.min((room * LONG_FRAME) as u64);
        if let Some(part) = common.offered(self.peer, Note { len, ..note })
            && self.bulk.outbound.promise(note.turn, len as u32)
        {
            self.bulk.begin_stream(note, part, common);
            self.bulk.invitation =
                Some(Note { offset: note.offset + len, len: note.len - len, ..note }).filter(|rest| rest.len > 0);
        }
    }

    pub(super) fn help(&mut self, node: &Node, common: &mut Common) -> bool {
        let note = self.bulk.invitation.take_if(|note| note.what == Note::HELP);
        let Some(note) = note.filter(|note| common.may_access(note.address)) else { return false };
        let Some(from) = common.offered(self.peer, note) else { return false };
        let division = Division::of(from.len());
        let Some(units) = self.bulk.outbound.claim_back(note.turn, |left| division.share(left)) else { return false };
        let count = units.len() as u32;
        // SAFETY: the caller of `offer` keeps the memory readable, and this call only reads it. It writes the peer's
        // buffer, which the peer keeps for its fetch until `finish_help` ends the claim on these units.
        let copied = unsafe { self.copy(node, common, Direction::ToPeer, from, note.address, division.bytes(units)) };
        self.bulk.outbound.finish_help(if copied { 0 } else { count });
        self.bulk.invitation = copied.then_some(note);
        self.wake_peer(node);
        true
    }

    pub(super) fn stream(&mut self, node: &Node, common: &mut Common) -> bool {
        for pushed in 0..MOST_AT_ONCE {
            let Some(&Stream { rest, op, is_exchange, len, .. }) = self.bulk.streams.front() else {
                return pushed > 0;
            };
            if is_exchange && pushed >= EXCHANGE_TURN {
                break;
            }
            // While the peer streams too, blocks soon come back as gifts, and few in use stay in the cache.
            let most_lent = if is_exchange && !self.bulk.awaited.is_empty() { EXCHANGE_TURN } else { MOST_LENT };
            let len = if is_exchange { even_frame(rest.len(), self.exchanged_frame(len)) } else { LONG_FRAME };
            // SAFETY: the caller of `offer` keeps the memory readable until it completes, below.
            let piece = unsafe { rest.first(len).as_slice() };
            if !self.push_pooled(
                node,
                &mut common.pool,
                kind::DATA,
                Frame::new(Header { handler: 0, word: 0 }, piece),
                most_lent,
            ) {
                return pushed > 0;
            }
            common.bytes_streamed += piece.len() as u64;
            self.bulk.streams[0].rest = rest.skip(len);
            if rest.len() <= len {
                self.bulk.streams.pop_front();
                common.completions.extend(op.map(|op| (op, Ok(()))));
            }
        }
        true
    }
}
