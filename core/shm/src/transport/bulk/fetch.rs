//! The receiver's side of a transfer: it proposes a stream, or copies and invites the sender to help.

use nemra_base::CpuTuning;
use nemra_netmod::Direction;

use super::cross_copy::{Division, LEAST_CLAIM};
use super::{Common, Note, Phase};
use crate::claims::{MAX_TURN, MAX_UNITS};
use crate::sync::{Ordering, fence};
use crate::transport::link::Link;
use crate::transport::node::Node;
use crate::transport::user_memory::is_in_arena;
use crate::transport::valgrind;

/// Longer data gains from both sides sharing a single copy, so a stream is proposed only by a lone sender's receiver, as
/// far as the tuning says...
const MOST_PROPOSED: usize = 512 << 10;
const _: () = assert!(CpuTuning::AMD.longest_lone_stream <= MAX_UNITS as usize);
/// ...and in an exchange, as long as it stays in the cache.
const MOST_EXCHANGED: usize = 2 << 20;

impl Link {
    pub(super) fn advance_fetch(&mut self, node: &Node, common: &mut Common) -> bool {
        let Some(fetch) = self.bulk.fetches.front() else { return false };
        let (into, address, claims) =
            (fetch.into, fetch.address.wrapping_add(fetch.portion.offset as u64), self.bulk.inbound);
        if self.bulk.phase == Phase::Idle {
            if into.is_empty() || (self.member == node.me && self.copy_from_self(common)) {
                return self.end_fetch(Note::DONE, common);
            }
            if !common.single_copy && !is_in_arena(address) {
                return self.end_fetch(Note::STREAM, common);
            }
            let is_exchange = !(common.offers.is_empty() && self.bulk.streams.is_empty());
            let what = match into.len() {
                // Streams are asked for in the order of their fetches, which a proposal must not overtake.
                _ if !self.bulk.unsent.is_empty() => Note::HELP,
                _ if is_in_arena(address) => Note::HELP,
                ..=MOST_EXCHANGED if is_exchange => Note::EXCHANGE,
                ..=MOST_PROPOSED => Note::PROPOSE,
                // Several senders write faster than one receiver reads.
                len if len <= node.tuning.longest_lone_stream && !is_exchange && common.busy_links == 1 => {
                    Note::PROPOSE
                }
                _ => Note::HELP,
            };
            self.begin_turn(node, Note::new(what, &self.bulk.fetches[0]));
        }
        if let Phase::Proposed(polls) = self.bulk.phase {
            if claims.left() == 0 {
                self.bulk.await_stream();
            } else if polls > 0 {
                self.bulk.phase = Phase::Proposed(polls - 1);
            } else if claims.withdraw(into.len() as u32) {
                self.begin_turn(node, Note::new(Note::HELP, &self.bulk.fetches[0]));
            } else {
                return false;
            }
            return true;
        }

        let division = Division::of(into.len());
        let mut moved = false;
        if self.bulk.phase == Phase::Copying
            && let Some(units) = claims.claim_front(|left| division.share(left))
        {
            // SAFETY: the caller of `fetch` keeps the memory writable, and these units are ours alone.
            let copied = unsafe { self.copy(node, common, Direction::FromPeer, into, address, division.bytes(units)) };
            if !copied {
                claims.revoke();
                self.bulk.phase = Phase::Revoked;
            }
            moved = true;
        }
        match self.bulk.phase {
            Phase::Copying if claims.is_finished() => {
                // A sender closes its ring before it takes its memory back, so what was read before is good.
                fence(Ordering::SeqCst);
                valgrind::mark_written(into);
                self.end_fetch(if self.incoming.is_closed() { Note::STREAM } else { Note::DONE }, common)
            }
            Phase::Revoked if !claims.is_helping() => self.end_fetch(Note::STREAM, common),
            _ => moved,
        }
    }

    fn copy_from_self(&self, common: &Common) -> bool {
        let fetch = &self.bulk.fetches[0];
        let from = common.offered(self.peer, Note::new(Note::DONE, fetch));
        // SAFETY: the callers of `offer` and `fetch` keep the one readable and the other writable and apart.
        from.map(|from| unsafe { fetch.into.fill(from.as_slice()) }).is_some()
    }

    fn begin_turn(&mut self, node: &Node, invitation: Note) {
        let proposes = invitation.what != Note::HELP;
        // Only invitations that are sent use up a turn, so no two that the helper can still see have the same.
        let invite = (proposes || invitation.len as usize >= 2 * LEAST_CLAIM) && self.outgoing.has_room();
        let turn = if invite { self.bulk.turn % MAX_TURN + 1 } else { 0 };
        let len = invitation.len as usize;
        let (phase, units) = if invite && proposes {
            (Phase::proposed(len), len as u32)
        } else {
            (Phase::Copying, Division::of(len).units)
        };
        self.bulk.inbound.begin(turn, units);
        self.bulk.phase = phase;
        if invite {
            self.bulk.turn = turn;
            let address = if proposes { 0 } else { node.address_for_peers(self.bulk.fetches[0].into) };
            self.push_note(node, Note { turn, address, ..invitation });
        }
    }

    /// Takes the oldest fetch off the direct path, as `DONE` or to `STREAM`.
    fn end_fetch(&mut self, what: u32, common: &mut Common) -> bool {
        let fetch = self.bulk.fetches.pop_front().expect("a fetch is under way");
        self.bulk.phase = Phase::Idle;
        self.bulk.unsent.push_back(Note::new(what, &fetch));
        match what {
            Note::DONE => {
                self.bulk.lacking -= fetch.into.len();
                common.completions.push((fetch.op, Ok(())));
            }
            _ => self.bulk.awaited.push_back(fetch),
        }
        true
    }
}
