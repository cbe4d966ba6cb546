//! Offers and fetches between two local ranks.
//!
//! The receiver reads the sender's memory with `process_vm_readv`, and invites the sender to write the other end
//! with `process_vm_writev`. Memory that lies in the arena takes a plain copy in place of those. Where the kernel denies
//! the read, the receiver asks the sender to stream the data through the pool.
//!
//! Two copies in the cache beat one through the kernel if the data is short, or in an exchange, where both CPUs are
//! busy either way. The receiver then first proposes a stream. If the sender does not take that up at once, or
//! pauses, it may be computing, and the receiver copies the rest by itself. Outside an exchange, a sender promises only
//! the part that it can write now. Both sides then cut that part off the fetch.

mod cross_copy;
mod fetch;
mod serve;

use std::collections::VecDeque;

use bytemuck::{Pod, Zeroable};
use nemra_base::{Copier, Error, OpId, Rank, RawBuf, Result};
use nemra_netmod::{Frame, Header, Portion, Ticket};
use slab::Slab;

use super::cpu;
use super::link::{Link, kind};
use super::node::Node;
use super::pool::Pool;
use super::user_memory::ArenaView;
use crate::claims::Claims;

/// How many frames of an exchange go between two polls, so that sending and receiving take turns.
const EXCHANGE_TURN: usize = 2;

/// What is wrong with a slot.
pub(super) struct Malformed(pub(super) &'static str);

/// What the two sides of a link share with all other links.
pub(super) struct Common {
    pub(super) pool: Pool,
    pub(super) offers: Slab<Offer>,
    pub(super) completions: Vec<(OpId, Result<()>)>,
    /// Whether the kernel may be asked to copy between the processes.
    pub(super) single_copy: bool,
    pub(super) arena_view: ArenaView,
    /// Streams of this many bytes and their source take half of a cache that other cores need too,
    /// so they are better written past it.
    pub(super) least_uncached: usize,
    /// How many links have transfers under way.
    pub(super) busy_links: usize,
    /// Room for the arguments of a copy through the kernel.
    pub(super) iovecs: Vec<nix::libc::iovec>,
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
    offset: u64,
    /// Where a helper is to write.
    address: u64,
    len: u64,
    /// Not zero if the fetch ends the offer.
    is_last: u64,
}

impl Note {
    const HELP: u32 = 0;
    const STREAM: u32 = 1;
    const DONE: u32 = 2;
    /// Stream all of it, unless the proposal is withdrawn.
    const EXCHANGE: u32 = 3;
    /// The same, part by part as there is room.
    const PROPOSE: u32 = 4;

    fn new(what: u32, fetch: &Fetch) -> Self {
        let Fetch { offer, portion, into, .. } = *fetch;
        let (offset, is_last) = (portion.offset as u64, portion.is_last.into());
        Self { what, turn: 0, offer, offset, address: 0, len: into.len() as u64, is_last }
    }
}

struct Fetch {
    offer: u64,
    /// Where the offer begins in the peer.
    address: u64,
    portion: Portion,
    into: RawBuf,
    op: OpId,
}

#[derive(Clone, Copy)]
struct Stream {
    offer: u64,
    rest: RawBuf,
    /// Absent while more of the offer remains.
    op: Option<OpId>,
    is_exchange: bool,
    /// How long it was at first.
    len: usize,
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

impl Phase {
    /// The more there is to gain, the longer the receiver waits: a small part of the time that the copy takes.
    fn proposed(len: usize) -> Self {
        Self::Proposed((len / 4096).max(256) as u32)
    }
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
    /// The bytes that fetches still lack, and the most of that since it was last zero.
    lacking: usize,
    burst: usize,

    invitation: Option<Note>,
    outbound: &'static Claims,
    streams: VecDeque<Stream>,
    /// An exchange has begun before this rank has fetched its half, so the stream waits for one poll. The request for that
    /// half would otherwise lie behind data, and the peer would read all that before it wrote anything.
    is_stream_held: bool,
}

impl Bulk {
    pub(super) fn new(inbound: &'static Claims, outbound: &'static Claims) -> Self {
        let (fetches, awaited, unsent, streams) = Default::default();
        Self {
            fetches,
            phase: Phase::Idle,
            turn: 0,
            inbound,
            awaited,
            unsent,
            lacking: 0,
            burst: 0,
            invitation: None,
            outbound,
            streams,
            is_stream_held: false,
        }
    }

    #[cfg(test)]
    pub(super) fn skip_to(&mut self, turn: u32) {
        self.turn = turn;
    }

    pub(super) fn add_fetch(&mut self, [offer, address, ..]: Ticket, portion: Portion, into: RawBuf, op: OpId) {
        self.burst = if self.lacking == 0 { into.len() } else { self.burst.max(self.lacking + into.len()) };
        self.lacking += into.len();
        self.fetches.push_back(Fetch { offer, address, portion, into, op });
    }

    /// Whether `advance` has anything to do, now or once the peer has moved.
    pub(super) fn has_work(&self) -> bool {
        !(self.fetches.is_empty() && self.unsent.is_empty() && self.streams.is_empty() && self.invitation.is_none())
    }

    /// Whether `advance` can copy something without the peer moving first.
    pub(super) fn can_copy(&self) -> bool {
        let can_fetch = |fetch: &Fetch| match self.phase {
            Phase::Proposed(_) => self.inbound.left() as usize == fetch.into.len(),
            _ => !self.inbound.is_helping(),
        };
        self.invitation.is_some_and(|note| note.what == Note::HELP) || self.fetches.front().is_some_and(can_fetch)
    }

    /// Whether it is time to send, after so many slots have been read. Otherwise a peer that keeps this rank reading
    /// would turn an exchange into two transfers, one after the other.
    pub(super) fn wants_turn(&self, taken: usize) -> bool {
        taken >= EXCHANGE_TURN && !self.streams.is_empty()
    }

    /// Ends the peer's help, and returns whether it can still write to this rank's memory.
    pub(super) fn revoke(&self, node: &Node, member: usize) -> bool {
        self.phase != Phase::Idle && {
            self.inbound.revoke();
            self.inbound.is_helping() && node.lives.is_alive(member)
        }
    }

    /// Leaves the oldest fetch to the sender's stream.
    fn await_stream(&mut self) {
        self.awaited.extend(self.fetches.pop_front());
        self.phase = Phase::Idle;
    }

    fn begin_stream(&mut self, note: Note, rest: RawBuf, common: &mut Common) {
        let is_exchange = note.what == Note::EXCHANGE;
        self.is_stream_held = is_exchange && self.lacking == 0 && self.streams.is_empty();
        let is_end = note.is_last != 0 && rest.len() as u64 == note.len;
        let op = is_end.then(|| common.offers.remove(note.offer as usize).op);
        self.streams.push_back(Stream { offer: note.offer, rest, op, is_exchange, len: rest.len() });
    }

    /// Acts on a slot of kind `NOTE` or `DATA`.
    pub(super) fn receive(
        &mut self,
        peer: Rank,
        slot: u8,
        body: &[u8],
        copier: Copier,
        common: &mut Common,
    ) -> Result<(), Malformed> {
        if slot == kind::DATA {
            return self.receive_data(body, copier, common);
        }
        let note = bytemuck::try_pod_read_unaligned(body).ok().filter(|_| slot == kind::NOTE);
        let note: Note = note.ok_or(Malformed("it is of no known kind"))?;
        let wanted = common.offered(peer, note).ok_or(Malformed("it asks for what was not offered"))?;
        self.invitation = self.invitation.filter(|invitation| invitation.offer != note.offer);
        match note.what {
            Note::HELP | Note::PROPOSE => self.invitation = Some(note),
            Note::EXCHANGE if !self.outbound.promise(note.turn, note.len as u32) => {}
            Note::STREAM | Note::EXCHANGE => self.begin_stream(note, wanted, common),
            Note::DONE if note.is_last == 0 => {}
            Note::DONE if self.streams.iter().any(|stream| stream.op.is_none() && stream.offer == note.offer) => {
                return Err(Malformed("it ends an offer that is being streamed"));
            }
            Note::DONE => common.completions.push((common.offers.remove(note.offer as usize).op, Ok(()))),
            _ => return Err(Malformed("its note is of no known kind")),
        }
        Ok(())
    }

    fn receive_data(&mut self, body: &[u8], copier: Copier, common: &mut Common) -> Result<(), Malformed> {
        let is_proposed = self.awaited.is_empty() && matches!(self.phase, Phase::Proposed(_));
        let queue = if is_proposed { &mut self.fetches } else { &mut self.awaited };
        let fetch = queue.front_mut().filter(|fetch| body.len() <= fetch.into.len());
        let fetch = fetch.ok_or(Malformed("it has data that was not fetched"))?;
        // SAFETY: the caller of `fetch` keeps the memory writable until it completes.
        unsafe {
            let written = if self.burst >= common.least_uncached { cpu::bypass_cache(fetch.into, body) } else { 0 };
            copier.fill(fetch.into.skip(written), &body[written..]);
        }
        fetch.into = fetch.into.skip(body.len());
        fetch.portion.offset += body.len();
        self.lacking -= body.len();
        if is_proposed {
            self.phase = if fetch.into.is_empty() { Phase::Idle } else { Phase::proposed(fetch.into.len()) };
        }
        common.completions.extend(queue.pop_front_if(|fetch| fetch.into.is_empty()).map(|fetch| (fetch.op, Ok(()))));
        Ok(())
    }
}

impl Common {
    /// The range of an offer to `peer` that a note names.
    fn offered(&self, peer: Rank, note: Note) -> Option<RawBuf> {
        let offer = self.offers.get(note.offer as usize).filter(|offer| offer.peer == peer)?;
        offer.memory.part(note.offset as usize, note.len as usize)
    }
}

impl Link {
    /// Does one step of this link's transfers, and returns whether anything moved.
    pub(super) fn advance(&mut self, node: &Node, common: &mut Common) -> bool {
        // A rank's own fetch comes first: when two swap buffers, each then writes only to its own memory.
        let mut moved = self.advance_fetch(node, common) || self.help(node, common);
        while let Some(&note) = self.bulk.unsent.front()
            && self.push_note(node, note)
        {
            self.bulk.unsent.pop_front();
            moved = true;
        }
        self.consider_proposal(common);
        std::mem::take(&mut self.bulk.is_stream_held) || self.stream(node, common) || moved
    }

    /// Fails every transfer, unless the peer can still write to this rank's memory. Returns whether it did.
    pub(super) fn fail_transfers(&mut self, node: &Node, common: &mut Common, cause: &Error) -> bool {
        let bulk = &mut self.bulk;
        if bulk.revoke(node, self.member) {
            return false;
        }
        let fetches = bulk.fetches.drain(..).chain(bulk.awaited.drain(..)).map(|fetch| fetch.op);
        let ops = fetches.chain(bulk.streams.drain(..).filter_map(|stream| stream.op));
        common.completions.extend(ops.map(|op| (op, Err(cause.clone()))));
        *bulk = Bulk::new(bulk.inbound, bulk.outbound);
        true
    }

    fn push_note(&mut self, node: &Node, note: Note) -> bool {
        self.push_inline(node, kind::NOTE, Frame::new(Header { handler: 0, word: 0 }, bytemuck::bytes_of(&note)))
    }
}
