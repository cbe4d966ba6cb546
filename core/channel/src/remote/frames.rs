//! Remote memory over any netmod: accesses travel in frames, and the owner does them.
//!
//! Long data is cut into pieces that each stand alone, with their position in the frame's word. So neither side
//! assembles anything, and since frames keep their order, the answer to a ping shows that all before it has landed.

use std::collections::BTreeMap;

use bytemuck::{Pod, Zeroable};
use nemra_base::{Copier, Error, ErrorKind, OpId, Rank, RawBuf};
use nemra_netmod::{Header, Local};
use nemra_reduce::{Coded, Op, Scalar};
use slab::Slab;

use super::access::{Access, What};
use super::exposure::Exposures;
use super::update::{Action, Update};
use crate::ops::{Activity, Ops};
use crate::rejection::Rejection::{self, Malformed};
use crate::send::{Form, Outgoing};
use crate::services::Services;
use crate::transports::Transports;
use crate::wire;

const PUT: u8 = 0;
const GET: u8 = 1;
const UPDATE: u8 = 2;
const PING: u8 = 3;
const REPLY: u8 = 4;
/// In place of a reply of `value` bytes, or of a ping's.
const MISSED: u8 = 5;

const NO_REPLY: u32 = u32::MAX;

#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
struct Fields {
    kind: u8,
    action: u8,
    op: u8,
    scalar: u8,
    /// The asker's name for the request.
    token: u32,
    segment: u64,
    offset: u64,
    /// The length of a get or a read, or what a compare-and-swap expects.
    value: u64,
}

impl Fields {
    fn with_update(self, update: &Update) -> Self {
        let (action, op, value) = match update.action {
            Action::Read => (0, 0, update.len() as u64),
            Action::Replace => (1, 0, 0),
            Action::CompareAndSwap(expected) => (2, 0, u64::from_ne_bytes(expected)),
            Action::Accumulate(op) => (3, op.code(), 0),
        };
        Self { kind: UPDATE, action, op, scalar: update.scalar.code(), value, ..self }
    }

    fn action(self) -> Result<Action, Rejection> {
        let action = match self.action {
            0 => Some(Action::Read),
            1 => Some(Action::Replace),
            2 => Some(Action::CompareAndSwap(self.value.to_ne_bytes())),
            3 => Op::from_code(self.op).map(Action::Accumulate),
            _ => None,
        };
        action.ok_or(Malformed("an unknown update"))
    }

    fn carrying(self, position: u64, data: RawBuf, op: Option<OpId>) -> Outgoing {
        let header = Header { handler: wire::REMOTE, word: position };
        Outgoing::new(header, bytemuck::bytes_of(&self), data, Form::Pieces, op)
    }

    fn owning(self, position: u64, copy: Vec<u8>) -> Outgoing {
        let header = Header { handler: wire::REMOTE, word: position };
        Outgoing::owning(header, bytemuck::bytes_of(&self), copy, Form::Pieces, None)
    }

    /// The fields of the answer to this request.
    fn answer(self, kind: u8) -> Self {
        Self { kind, token: self.token, ..Self::default() }
    }
}

/// A request whose reply is due.
struct Asked {
    peer: Rank,
    op: OpId,
    /// Stays writable until `op` finishes.
    into: RawBuf,
    has_missed: bool,
    is_ping: bool,
    /// The number of the request's entry in the peer's backlog.
    entry: u64,
}

#[derive(Default)]
struct PeerState {
    /// Accesses have gone to it since the last ping.
    is_dirty: bool,
    /// Until they are answered, earlier accesses may not have landed either, which matters to a second flush.
    open_pings: usize,
    /// One of its puts or updates has missed, and the answer to its next ping must say so.
    has_missed: bool,
}

impl PeerState {
    fn needs_ping(&self) -> bool {
        self.is_dirty || self.open_pings > 0
    }
}

/// The accesses in frames, on both the asking and the owning side.
#[derive(Default)]
pub(super) struct Frames {
    asked: Slab<Asked>,
    /// Ordered, so that a simulation runs the same way every time.
    peers: BTreeMap<Rank, PeerState>,
}

/// The asking side.
impl Frames {
    pub(super) fn start(&mut self, services: &mut Services, transports: &mut Transports<impl Local>, access: Access) {
        let Access { peer, segment, offset, what, op, .. } = access;
        if let Some(cause) = services.peers.failure(peer) {
            return services.ops.finish(op, Err(cause.clone()));
        }
        self.peers.entry(peer).or_default().is_dirty = true;
        let fields = Fields { kind: PUT, token: NO_REPLY, segment, offset: offset as u64, ..Fields::default() };
        let outgoing = match what {
            What::Put(data, None) => fields.carrying(0, data, Some(op)),
            What::Put(data, Some(notification)) => {
                // The backlog keeps its order and fails as a whole, so the message's `op` covers the data too.
                services.submit(transports, peer, fields.carrying(0, data, None));
                return notification.send(services, transports, peer, op);
            }
            What::Get(into) => {
                let token = self.expect_reply(services, peer, into, op);
                Fields { kind: GET, value: into.len() as u64, token, ..fields }.carrying(0, RawBuf::EMPTY, None)
            }
            What::Update(update) if update.previous.is_empty() => {
                fields.with_update(&update).carrying(0, update.operand, Some(op))
            }
            // The last reply comes after the last piece of the operand has been sent, so `op` covers both.
            What::Update(update) => {
                let token = self.expect_reply(services, peer, update.previous, op);
                Fields { token, ..fields.with_update(&update) }.carrying(0, update.operand, None)
            }
        };
        services.submit(transports, peer, outgoing);
    }

    /// Finishes `op` once a live peer has acted on all frames so far.
    pub(super) fn ping(
        &mut self,
        services: &mut Services,
        transports: &mut Transports<impl Local>,
        peer: Rank,
        op: OpId,
    ) {
        let token = self.expect_reply(services, peer, RawBuf::EMPTY, op);
        self.asked[token as usize].is_ping = true;
        let state = self.peers.entry(peer).or_default();
        (state.is_dirty, state.open_pings) = (false, state.open_pings + 1);
        let fields = Fields { kind: PING, token, ..Fields::default() };
        services.submit(transports, peer, fields.carrying(0, RawBuf::EMPTY, None));
    }

    /// Whether accesses have gone to `peer` that no ping has confirmed.
    pub(super) fn is_dirty(&self, peer: Rank) -> bool {
        self.peers.get(&peer).is_some_and(PeerState::needs_ping)
    }

    pub(super) fn dirty_peers(&self) -> impl Iterator<Item = Rank> {
        self.peers.iter().filter(|(_, state)| state.needs_ping()).map(|(&peer, _)| peer)
    }

    /// Notes that a flush has reported the loss of those accesses.
    pub(super) fn mark_clean(&mut self, peer: Rank) {
        self.peers.entry(peer).and_modify(|state| state.is_dirty = false);
    }

    /// Fails the requests that a peer has not answered.
    pub(super) fn fail(&mut self, ops: &mut Ops, peer: Rank, cause: &Error) {
        self.asked.retain(|_, asked| {
            if asked.peer == peer {
                ops.finish(asked.op, Err(cause.clone()));
            }
            asked.peer != peer
        });
        self.peers.entry(peer).and_modify(|state| state.open_pings = 0);
    }

    /// Returns the token for the request that is sent to `peer` next.
    fn expect_reply(&mut self, services: &Services, peer: Rank, into: RawBuf, op: OpId) -> u32 {
        self.asked.insert(Asked {
            peer,
            op,
            into,
            has_missed: false,
            is_ping: false,
            entry: services.outbox.next_number(peer),
        }) as u32
    }

    fn on_reply(&mut self, services: &mut Services, piece: Piece<'_>) -> Result<(), Rejection> {
        let Piece { peer, fields, data, .. } = piece;
        let (token, position) = (fields.token as usize, piece.position as usize);
        let asked = self.asked.get_mut(token).filter(|asked| asked.peer == peer);
        let asked = asked.ok_or(Malformed("it answers no request"))?;
        asked.has_missed |= fields.kind == MISSED;
        let len = if fields.kind == MISSED { fields.value as usize } else { data.len() };
        let into = asked.into.part(position, len).ok_or(Malformed("it answers with more than was asked for"))?;
        // SAFETY: `into` stays writable until the operation finishes, below.
        unsafe { piece.copier.fill(into, data) };
        if position + len < asked.into.len() {
            return Ok(());
        }
        // An early end would free an operand that the backlog still points to.
        if !services.outbox.has_sent(peer, asked.entry) {
            return Err(Malformed("it answers a request that has not been sent whole"));
        }
        let Asked { op, has_missed, is_ping, .. } = self.asked.remove(token);
        if is_ping {
            self.peers.entry(peer).and_modify(|state| state.open_pings -= 1);
        }
        let miss = || Error::new(ErrorKind::OutOfBounds, format!("{peer} has freed a segment that was still accessed"));
        services.ops.finish(op, if has_missed { Err(miss()) } else { Ok(()) });
        Ok(())
    }
}

/// A frame that has arrived.
#[derive(Clone, Copy)]
pub(super) struct Piece<'a> {
    peer: Rank,
    fields: Fields,
    position: u64,
    data: &'a [u8],
    copier: Copier,
}

impl<'a> Piece<'a> {
    pub(super) fn parse(peer: Rank, position: u64, body: &'a [u8], copier: Copier) -> Result<Self, Rejection> {
        let (fields, data) = wire::split(body)?;
        Ok(Self { peer, fields, position, data, copier })
    }
}

/// The owning side.
impl Frames {
    pub(super) fn on_piece(
        &mut self,
        services: &mut Services,
        exposures: &Exposures,
        piece: Piece<'_>,
    ) -> Result<(), Rejection> {
        let Piece { peer, fields, data, .. } = piece;
        match fields.kind {
            REPLY | MISSED => self.on_reply(services, piece),
            PING => {
                let has_missed = std::mem::take(&mut self.peers.entry(peer).or_default().has_missed);
                let answer = fields.answer(if has_missed { MISSED } else { REPLY });
                services.post_entry(peer, answer.carrying(0, RawBuf::EMPTY, None));
                Ok(())
            }
            GET => self.serve(services, exposures, piece, fields.value as usize),
            UPDATE if fields.action()? == Action::Read => self.serve(services, exposures, piece, fields.value as usize),
            PUT | UPDATE => self.serve(services, exposures, piece, data.len()),
            _ => Err(Malformed("an unknown kind of access")),
        }
    }

    /// Does a put, a get or an update of `len` bytes.
    fn serve(
        &mut self,
        services: &mut Services,
        exposures: &Exposures,
        piece: Piece<'_>,
        len: usize,
    ) -> Result<(), Rejection> {
        let Piece { peer, fields, position, data, copier } = piece;
        let scalar = Scalar::from_code(fields.scalar).ok_or(Malformed("an unknown type of element"))?;
        let offset = (fields.offset as usize).checked_add(Update::span(scalar, position as usize));
        let offset = offset.ok_or(Malformed("its offset overflows"))?;
        let exposed = exposures.get(fields.segment);
        let memory = exposed.and_then(|exposed| exposed.memory.part(offset, Update::span(scalar, len)));
        let Some((exposed, memory)) = exposed.zip(memory) else {
            self.note_miss(services, piece, len);
            return Ok(());
        };
        match fields.kind {
            // SAFETY: exposed memory is valid and open to peers' writes.
            PUT => unsafe { copier.fill(memory, data) },
            GET if services.outbox.is_sealed() => {}
            GET => {
                // The data is sent from where it lies, so the operation keeps the memory alive.
                let op = services.ops.start_plain(Activity::Remote, peer);
                services.ops.detach(op, exposed.backing.clone());
                services.enqueue(peer, fields.answer(REPLY).carrying(0, memory, Some(op)));
            }
            _ => {
                let mut previous = Vec::new();
                if fields.token != NO_REPLY {
                    previous = services.buffers.take(len).map_err(Rejection::NoMemory)?;
                    previous.resize(len, 0);
                }
                let (action, operand) = (fields.action()?, RawBuf::of(data));
                let update = Update { action, scalar, operand, previous: RawBuf::of_mut(&mut previous) };
                if update.check().is_err() || update.len() != len {
                    return Err(Malformed("an update that does not suit its elements"));
                }
                // SAFETY: as for a put; shared memory is padded to whole words, and the other buffers are our own.
                unsafe { update.apply(memory, exposed.lock) };
                if fields.token != NO_REPLY {
                    services.post_entry(peer, fields.answer(REPLY).owning(position, previous));
                }
            }
        }
        Ok(())
    }

    /// Tells the peer, now or at its next ping, that an access lay outside every segment.
    fn note_miss(&mut self, services: &mut Services, Piece { peer, fields, position, .. }: Piece<'_>, len: usize) {
        if fields.token == NO_REPLY {
            self.peers.entry(peer).or_default().has_missed = true;
        } else {
            let answer = Fields { value: len as u64, ..fields.answer(MISSED) };
            services.post_entry(peer, answer.carrying(position, RawBuf::EMPTY, None));
        }
    }
}
