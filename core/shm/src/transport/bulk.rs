//! Offers and fetches between two local ranks.
//!
//! The receiver reads the sender's memory with `process_vm_readv`, and invites the sender to write the other end
//! with `process_vm_writev`. Where its read is denied, it asks the sender to stream the data through the pool.
//!
//! Two copies in the cache beat one through the kernel if the data is short, or in an exchange, where both CPUs are
//! busy either way. The receiver then first proposes a stream. If the sender does not take that up at once, it may be
//! computing, and the receiver copies by itself. Outside an exchange, a sender agrees only to what it can write whole.

use std::collections::VecDeque;
use std::ops::Range;

use bytemuck::{Pod, Zeroable};
use nemra_netmod::{Error, Frame, Header, OpId, Rank, RawBuf, Result, Ticket, notice};
use nix::errno::Errno;
use nix::libc;
use slab::Slab;

use super::link::{Link, kind};
use super::node::{Life, Node};
use super::pool::{FRAME, MOST_LENT, Pool};
use crate::claims::{Claims, MAX_TURN, MAX_UNITS};
use crate::sync::{Ordering, fence};

/// Below this, a system call costs more than sharing the copy saves.
const LEAST_CLAIM: usize = 64 << 10;
/// Above this, one poll would keep other traffic waiting too long.
const MOST_CLAIM: usize = 1 << 20;
/// Longer data gains from both sides sharing a single copy, so a stream is not proposed...
const MOST_PROPOSED: usize = 512 << 10;
/// ...except in an exchange, as long as it stays in the cache.
const MOST_EXCHANGED: usize = 2 << 20;
/// How many frames of an exchange go between two polls, so that sending and receiving take turns.
const EXCHANGE_TURN: usize = 3;
/// For how many polls a proposal stands.
const PROPOSAL_POLLS: u32 = 256;

/// What the two sides of a link share with all other links.
pub(super) struct Common {
    pub(super) pool: Pool,
    pub(super) offers: Slab<Offer>,
    pub(super) completions: Vec<(OpId, Result<()>)>,
    pub(super) single_copy: bool,
    pub(super) bytes_copied_once: u64,
    pub(super) bytes_streamed: u64,
}

pub(super) struct Offer {
    pub(super) peer: Rank,
    pub(super) memory: RawBuf,
    pub(super) op: OpId,
}

/// What a receiver tells a sender about an offer.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Note {
    what: u32,
    turn: u32,
    offer: u64,
    address: u64,
    len: u64,
}

impl Note {
    const HELP: u32 = 0;
    const STREAM: u32 = 1;
    const DONE: u32 = 2;
    /// Stream, if ending the turn succeeds.
    const EXCHANGE: u32 = 3;
    /// The same, once there is room for all of it.
    const PROPOSE: u32 = 4;

    fn new(what: u32, fetch: &Fetch) -> Self {
        Self { what, turn: 0, offer: fetch.offer, address: fetch.into.address(), len: fetch.into.len() as u64 }
    }
}

struct Fetch {
    offer: u64,
    address: u64,
    into: RawBuf,
    op: OpId,
}

#[derive(Clone, Copy)]
struct Stream {
    rest: RawBuf,
    op: OpId,
    is_exchange: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    /// No fetch is under way.
    Idle,
    /// The sender may stream the oldest fetch, for this many more polls.
    Proposed(u32),
    /// That fetch is being copied.
    Copying,
    /// Its copy has failed, and the helper may still be writing.
    Revoked,
}

/// One link's transfers.
pub(super) struct Bulk {
    /// Fetches that are copied directly, one at a time.
    fetches: VecDeque<Fetch>,
    phase: Phase,
    turn: u32,
    inbound: &'static Claims,
    /// Fetches that the peer streams, in order; `into` is what is still empty.
    awaited: VecDeque<Fetch>,
    unsent: VecDeque<Note>,

    invitation: Option<Note>,
    outbound: &'static Claims,
    streams: VecDeque<Stream>,
}

impl Bulk {
    pub(super) fn new(inbound: &'static Claims, outbound: &'static Claims) -> Self {
        let (fetches, awaited, unsent, streams) = Default::default();
        Self { fetches, phase: Phase::Idle, turn: 0, inbound, awaited, unsent, invitation: None, outbound, streams }
    }

    #[cfg(all(test, not(loom)))]
    pub(super) fn skip_to(&mut self, turn: u32) {
        self.turn = turn;
    }

    pub(super) fn add_fetch(&mut self, [offer, address, ..]: Ticket, into: RawBuf, op: OpId) {
        self.fetches.push_back(Fetch { offer, address, into, op });
    }

    /// Whether `advance` has anything to do, now or once the peer has moved.
    pub(super) fn has_work(&self) -> bool {
        !(self.fetches.is_empty() && self.unsent.is_empty() && self.streams.is_empty() && self.invitation.is_none())
    }

    /// Whether `advance` can copy something without the peer moving first.
    pub(super) fn can_copy(&self) -> bool {
        self.invitation.is_some_and(|note| note.what == Note::HELP)
            || !(self.fetches.is_empty() || self.inbound.is_helping())
    }

    /// Ends the peer's help, and returns whether it can still write to this rank's memory.
    pub(super) fn revoke(&self, node: &Node, member: usize) -> bool {
        self.phase != Phase::Idle && {
            self.inbound.revoke();
            self.inbound.is_helping() && matches!(node.life(member), Life::Alive(_))
        }
    }

    /// Leaves the oldest fetch to the sender's stream.
    fn await_stream(&mut self) {
        self.awaited.extend(self.fetches.pop_front());
        self.phase = Phase::Idle;
    }

    fn begin_stream(&mut self, note: Note, rest: RawBuf, common: &mut Common) {
        let op = common.offers.remove(note.offer as usize).op;
        self.streams.push_back(Stream { rest, op, is_exchange: note.what == Note::EXCHANGE });
    }

    /// Acts on a slot of kind `NOTE` or `DATA`. `None` means that it is malformed.
    pub(super) fn receive(&mut self, peer: Rank, slot: u8, body: &[u8], common: &mut Common) -> Option<()> {
        if slot == kind::DATA {
            if self.awaited.is_empty() && matches!(self.phase, Phase::Proposed(_)) {
                self.await_stream();
            }
            let fetch = self.awaited.front_mut().filter(|fetch| body.len() <= fetch.into.len())?;
            // SAFETY: the caller of `fetch` keeps the memory writable until it completes.
            unsafe { fetch.into.fill(body) };
            fetch.into = fetch.into.skip(body.len());
            if fetch.into.is_empty() {
                common.completions.push((self.awaited.pop_front()?.op, Ok(())));
            }
            return Some(());
        }
        let note: Note = bytemuck::try_pod_read_unaligned(body).ok().filter(|_| slot == kind::NOTE)?;
        let wanted = common.offered(peer, note.offer, note.len)?;
        self.invitation = self.invitation.filter(|invitation| invitation.offer != note.offer);
        match note.what {
            Note::HELP | Note::PROPOSE => self.invitation = Some(note),
            Note::EXCHANGE if !self.outbound.end_turn(note.turn) => {}
            Note::STREAM | Note::EXCHANGE => self.begin_stream(note, wanted, common),
            Note::DONE => common.completions.push((common.offers.remove(note.offer as usize).op, Ok(()))),
            _ => return None,
        }
        Some(())
    }
}

impl Common {
    /// The first `len` bytes of an offer to `peer`.
    fn offered(&self, peer: Rank, offer: u64, len: u64) -> Option<RawBuf> {
        self.offers.get(offer as usize).filter(|offer| offer.peer == peer)?.memory.part(0, len as usize)
    }
}

impl Link {
    /// Does one step of this link's transfers, and returns whether anything moved.
    pub(super) fn advance(&mut self, node: &Node, common: &mut Common) -> bool {
        // A rank's own fetch comes first: when two swap buffers, each then writes only to its own memory.
        let mut moved = self.advance_fetch(node, common) || self.help(node, common);
        self.consider_proposal(common);
        while let Some(&note) = self.bulk.unsent.front()
            && self.push_note(node, note)
        {
            self.bulk.unsent.pop_front();
            moved = true;
        }
        self.stream(node, common) || moved
    }

    /// Fails every transfer, unless the peer can still write to this rank's memory. Returns whether it did.
    pub(super) fn fail_transfers(&mut self, node: &Node, common: &mut Common, cause: &Error) -> bool {
        let bulk = &mut self.bulk;
        if bulk.revoke(node, self.member) {
            return false;
        }
        let fetches = bulk.fetches.drain(..).chain(bulk.awaited.drain(..)).map(|fetch| fetch.op);
        let ops = fetches.chain(bulk.streams.drain(..).map(|stream| stream.op));
        common.completions.extend(ops.map(|op| (op, Err(cause.clone()))));
        *bulk = Bulk::new(bulk.inbound, bulk.outbound);
        true
    }

    fn push_note(&mut self, node: &Node, note: Note) -> bool {
        self.push_inline(node, kind::NOTE, Frame::new(Header { handler: 0, word: 0 }, bytemuck::bytes_of(&note)))
    }

    fn advance_fetch(&mut self, node: &Node, common: &mut Common) -> bool {
        let Some(fetch) = self.bulk.fetches.front() else { return false };
        let (into, address, claims) = (fetch.into, fetch.address, self.bulk.inbound);
        if self.bulk.phase == Phase::Idle {
            if into.is_empty() || (self.member == node.me && self.copy_from_self(common)) {
                return self.end_fetch(Note::DONE, common);
            }
            if !common.single_copy {
                return self.end_fetch(Note::STREAM, common);
            }
            let is_exchange = !(common.offers.is_empty() && self.bulk.streams.is_empty());
            let what = match into.len() {
                // Streams are asked for in the order of their fetches, which a proposal must not overtake.
                _ if !self.bulk.unsent.is_empty() => Note::HELP,
                ..=MOST_EXCHANGED if is_exchange => Note::EXCHANGE,
                ..=MOST_PROPOSED => Note::PROPOSE,
                _ => Note::HELP,
            };
            self.begin_turn(node, Note::new(what, fetch));
        }
        if let Phase::Proposed(polls) = self.bulk.phase {
            if polls > 0 && claims.is_turn(self.bulk.turn) {
                self.bulk.phase = Phase::Proposed(polls - 1);
            } else if claims.end_turn(self.bulk.turn) {
                self.begin_turn(node, Note::new(Note::HELP, &self.bulk.fetches[0]));
            } else {
                self.bulk.await_stream();
            }
            return true;
        }

        let division = Division::of(into.len());
        let mut moved = false;
        if self.bulk.phase == Phase::Copying
            && let Some(units) = claims.claim_front(|left| division.share(left))
        {
            // SAFETY: the caller of `fetch` keeps the memory writable, and these units are ours alone.
            let copied =
                unsafe { self.copy(node, common, libc::process_vm_readv, into, address, division.bytes(units)) };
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
                self.end_fetch(if self.incoming.is_closed() { Note::STREAM } else { Note::DONE }, common)
            }
            Phase::Revoked if !claims.is_helping() => self.end_fetch(Note::STREAM, common),
            _ => moved,
        }
    }

    fn copy_from_self(&self, common: &Common) -> bool {
        let fetch = &self.bulk.fetches[0];
        let from = common.offered(self.peer, fetch.offer, fetch.into.len() as u64);
        // SAFETY: the callers of `offer` and `fetch` keep the one readable and the other writable and apart.
        from.map(|from| unsafe { fetch.into.fill(from.as_slice()) }).is_some()
    }

    fn begin_turn(&mut self, node: &Node, invitation: Note) {
        let proposes = invitation.what != Note::HELP;
        // Only invitations that are sent use up a turn, so no two that the helper can still see have the same.
        let invite = (proposes || invitation.len as usize >= 2 * LEAST_CLAIM) && self.outgoing.has_room();
        let turn = if invite { self.bulk.turn % MAX_TURN + 1 } else { 0 };
        self.bulk.inbound.begin(turn, Division::of(invitation.len as usize).units);
        self.bulk.phase = if invite && proposes { Phase::Proposed(PROPOSAL_POLLS) } else { Phase::Copying };
        if invite {
            self.bulk.turn = turn;
            self.push_note(node, Note { turn, ..invitation });
        }
    }

    /// Takes the oldest fetch off the direct path, as `DONE` or to `STREAM`.
    fn end_fetch(&mut self, what: u32, common: &mut Common) -> bool {
        let fetch = self.bulk.fetches.pop_front().expect("a fetch is under way");
        self.bulk.phase = Phase::Idle;
        self.bulk.unsent.push_back(Note::new(what, &fetch));
        match what {
            Note::DONE => common.completions.push((fetch.op, Ok(()))),
            _ => self.bulk.awaited.push_back(fetch),
        }
        true
    }

    /// Takes up a proposal once all of its data can go in this poll, so that the receiver never depends on another.
    fn consider_proposal(&mut self, common: &mut Common) {
        let Some(note) = self.bulk.invitation.filter(|note| note.what == Note::PROPOSE) else { return };
        if self.bulk.streams.is_empty() && self.has_room_for((note.len as usize).div_ceil(FRAME), &mut common.pool) {
            self.bulk.invitation = None;
            if let Some(wanted) = common.offered(self.peer, note.offer, note.len)
                && self.bulk.outbound.end_turn(note.turn)
            {
                self.bulk.begin_stream(note, wanted, common);
            }
        }
    }

    fn help(&mut self, node: &Node, common: &mut Common) -> bool {
        let note = self.bulk.invitation.take_if(|note| note.what == Note::HELP);
        let Some(note) = note.filter(|_| common.single_copy) else { return false };
        let Some(from) = common.offered(self.peer, note.offer, note.len) else { return false };
        let division = Division::of(from.len());
        let Some(units) = self.bulk.outbound.claim_back(note.turn, |left| division.share(left)) else { return false };
        let count = units.len() as u32;
        // SAFETY: the caller of `offer` keeps the memory readable, and this call only reads it. It writes the peer's
        // buffer, which the peer keeps for its fetch until `finish_help` ends the claim on these units.
        let copied =
            unsafe { self.copy(node, common, libc::process_vm_writev, from, note.address, division.bytes(units)) };
        self.bulk.outbound.finish_help(if copied { 0 } else { count });
        self.bulk.invitation = copied.then_some(note);
        self.nudge(node);
        true
    }

    /// Copies `range` of a buffer that lies at `local` here and at `remote` in the peer. Returns whether it could.
    ///
    /// # Safety
    /// That range of `local` must allow what `call` does to it. For a write, this rank must hold the claim on the range.
    unsafe fn copy(
        &self,
        node: &Node,
        common: &mut Common,
        call: CrossCopy,
        local: RawBuf,
        remote: u64,
        range: Range<usize>,
    ) -> bool {
        // Asked anew for each copy, since pids are reused.
        let Life::Alive(Some(pid)) = node.life(self.member) else { return false };
        let Some(local) = local.part(range.start, range.len()) else { return false };
        let remote = std::ptr::without_provenance_mut((remote as usize).wrapping_add(range.start));
        let [here, there] =
            [local.as_ptr(), remote].map(|base| libc::iovec { iov_base: base.cast(), iov_len: local.len() });
        // SAFETY: the caller vouches for `here`, and the kernel checks that `there` is mapped.
        match Errno::result(unsafe { call(pid.as_raw(), &here, 1, &there, 1, 0) }) {
            Ok(copied) => {
                common.bytes_copied_once += copied as u64;
                return copied as usize == local.len();
            }
            Err(cause @ (Errno::EPERM | Errno::EACCES | Errno::ENOSYS)) => {
                common.single_copy = false;
                let advice = "large messages are copied twice; allow ptrace, or set NEMRA_SHM_SINGLE_COPY=false";
                let rank = Rank(node.members[node.me].rank);
                notice(rank, format_args!("cannot reach the memory of {} ({cause}), so {advice}", self.peer));
            }
            Err(_) => {}
        }
        false
    }

    fn stream(&mut self, node: &Node, common: &mut Common) -> bool {
        // A fast receiver would otherwise keep this rank here until the end.
        for pushed in 0..MOST_CLAIM / FRAME {
            let Some(&Stream { rest, op, is_exchange }) = self.bulk.streams.front() else { return pushed > 0 };
            if is_exchange && pushed >= EXCHANGE_TURN {
                break;
            }
            // While the peer streams too, blocks soon come back as gifts, and few in use stay in the cache.
            let most_lent = if is_exchange && !self.bulk.awaited.is_empty() { EXCHANGE_TURN } else { MOST_LENT };
            // SAFETY: the caller of `offer` keeps the memory readable until it completes, below.
            let piece = unsafe { rest.first(FRAME).as_slice() };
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
            self.bulk.streams[0].rest = rest.skip(FRAME);
            if rest.len() <= FRAME {
                self.bulk.streams.pop_front();
                common.completions.push((op, Ok(())));
            }
        }
        true
    }
}

type CrossCopy = unsafe extern "C" fn(
    libc::pid_t,
    *const libc::iovec,
    libc::c_ulong,
    *const libc::iovec,
    libc::c_ulong,
    libc::c_ulong,
) -> isize;

/// How both sides cut a copy into units.
#[derive(Clone, Copy)]
struct Division {
    len: usize,
    unit: usize,
    units: u32,
}

impl Division {
    fn of(len: usize) -> Self {
        let unit = len.div_ceil(MAX_UNITS as usize).next_power_of_two().max(4096);
        Self { len, unit, units: len.div_ceil(unit) as u32 }
    }

    /// Claims shrink towards the end, so that neither side waits long for the other's last.
    fn share(self, left: u32) -> u32 {
        let bytes = (left as usize * self.unit / 3).clamp(LEAST_CLAIM, MOST_CLAIM);
        let units = bytes.div_ceil(self.unit) as u32;
        if left < units + units / 2 { left } else { units }
    }

    fn bytes(self, units: Range<u32>) -> Range<usize> {
        (units.start as usize * self.unit).min(self.len)..(units.end as usize * self.unit).min(self.len)
    }
}
