//! Remote memory over any netmod: accesses travel in frames, and the owner does them.
//!
//! Long data is cut into pieces that each stand alone, with their position in the frame's word. So neither side
//! assembles anything, and since frames keep their order, the answer to a ping shows that all before it has landed.

use bytemuck::{Pod, Zeroable};
use nemra_netmod::{Error, ErrorKind, Header, OpId, Rank, RawBuf};

use super::{Access, Action, Update, What};
use crate::channel::{Channel, Core};
use crate::ops::Activity;
use crate::outbox::{Form, Outgoing, Peer};
use crate::reduce::{Op, Scalar};
use crate::wire::{self, Prefix};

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

/// A request whose reply is due.
pub(super) struct Asked {
    pub(super) peer: Rank,
    pub(super) op: OpId,
    /// Stays writable until `op` finishes.
    into: RawBuf,
    missed: bool,
    /// How many entries must have left the peer's backlog for the whole request to have.
    sent_after: u64,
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

    fn action(self) -> Option<Action> {
        match self.action {
            0 => Some(Action::Read),
            1 => Some(Action::Replace),
            2 => Some(Action::CompareAndSwap(self.value.to_ne_bytes())),
            3 => Op::from_code(self.op).map(Action::Accumulate),
            _ => None,
        }
    }

    fn carrying(self, position: u64, data: RawBuf, op: Option<OpId>) -> Outgoing {
        let outgoing = Outgoing::new(Header { handler: wire::REMOTE, word: position }, data, Form::Pieces, op);
        Outgoing { prefix: Prefix::of(&self), ..outgoing }
    }
}

impl Channel {
    pub(super) fn through_frames(&mut self, Access { peer, segment, offset, what, op, .. }: Access) {
        if let Some(cause) = self.failure(peer).cloned() {
            return self.core.ops.finish(op, Err(cause));
        }
        self.core.remote.link(peer).dirty = true;
        let fields = Fields { kind: PUT, token: NO_REPLY, segment, offset: offset as u64, ..Fields::default() };
        match what {
            What::Put(data, None) => self.submit(peer, fields.carrying(0, data, Some(op))),
            What::Put(data, Some(then)) => {
                // The backlog keeps its order and fails as a whole, so the message's `op` covers the data too.
                self.submit(peer, fields.carrying(0, data, None));
                self.notify(peer, then, op);
            }
            What::Get(into) => {
                self.ask(peer, Fields { kind: GET, value: into.len() as u64, ..fields }, RawBuf::EMPTY, into, op)
            }
            What::Update(update) if update.previous.is_empty() => {
                self.submit(peer, fields.with_update(&update).carrying(0, update.operand, Some(op)));
            }
            What::Update(update) => self.ask(peer, fields.with_update(&update), update.operand, update.previous, op),
        }
    }

    /// Finishes `op` once the peer has acted on all frames so far.
    pub(super) fn ping(&mut self, peer: Rank, op: OpId) {
        self.ask(peer, Fields { kind: PING, ..Fields::default() }, RawBuf::EMPTY, RawBuf::EMPTY, op);
    }

    /// The last reply comes after the last piece of `data` has been sent, so `op` covers both.
    fn ask(&mut self, peer: Rank, fields: Fields, data: RawBuf, into: RawBuf, op: OpId) {
        let Peer { dequeued, backlog, .. } = self.core.outbox.peer(peer);
        let sent_after = *dequeued + backlog.len() as u64 + 1;
        let token = self.core.remote.asked.insert(Asked { peer, op, into, missed: false, sent_after }) as u32;
        self.submit(peer, Fields { token, ..fields }.carrying(0, data, None));
    }
}

impl Core {
    /// `None` means that the frame is malformed.
    pub(crate) fn on_remote(&mut self, peer: Rank, position: u64, body: &[u8]) -> Option<()> {
        let (fields, data): (Fields, _) = wire::split(body)?;
        let reply = Fields { kind: REPLY, token: fields.token, ..Fields::default() };
        let len = match fields.kind {
            REPLY | MISSED => return self.on_reply(peer, fields, position as usize, data),
            PING => {
                let kind = if std::mem::take(&mut self.remote.link(peer).missed) { MISSED } else { REPLY };
                return self.answer(peer, Fields { kind, ..reply }.carrying(0, RawBuf::EMPTY, None));
            }
            GET => fields.value as usize,
            UPDATE if fields.action()? == Action::Read => fields.value as usize,
            PUT | UPDATE => data.len(),
            _ => return None,
        };

        let scalar = Scalar::from_code(fields.scalar)?;
        let (offset, span) = (fields.offset as usize, Update::span(scalar, len));
        let offset = offset.checked_add(Update::span(scalar, position as usize))?;
        let exposed = self.remote.exposed.get(&fields.segment);
        let Some((exposed, memory)) = exposed.and_then(|exposed| Some((exposed, exposed.memory.part(offset, span)?)))
        else {
            if fields.token == NO_REPLY {
                self.remote.link(peer).missed = true;
                return Some(());
            }
            return self.answer(
                peer,
                Fields { kind: MISSED, value: len as u64, ..reply }.carrying(position, RawBuf::EMPTY, None),
            );
        };
        match fields.kind {
            // SAFETY: exposed memory is valid and open to peers' writes.
            PUT => unsafe { memory.fill(data) },
            GET if !self.outbox.sealed => {
                // The data is sent from where it lies, so the operation keeps the memory alive.
                let op = self.ops.start_plain(Activity::Remote, peer);
                self.ops.detach(op, exposed.backing.clone());
                self.outbox.enqueue(peer, reply.carrying(0, memory, Some(op)));
            }
            UPDATE => {
                let mut copy = Vec::new();
                if fields.token != NO_REPLY {
                    copy = match self.outbox.buffers.take(len) {
                        Ok(room) => room,
                        Err(cause) => {
                            self.fail_for_memory(peer, &cause);
                            return Some(());
                        }
                    };
                    copy.resize(len, 0);
                }
                let action = fields.action()?;
                let update = Update { action, scalar, operand: RawBuf::of(data), previous: RawBuf::of_mut(&mut copy) };
                update.check().ok().filter(|()| update.len() == len)?;
                // SAFETY: as for a put; shared memory is padded to whole words, and the other buffers are our own.
                unsafe { update.apply(memory, exposed.lock) };
                if fields.token != NO_REPLY {
                    self.answer(peer, Outgoing { copy, ..reply.carrying(position, update.previous, None) });
                }
            }
            _ => {}
        }
        Some(())
    }

    fn answer(&mut self, peer: Rank, outgoing: Outgoing) -> Option<()> {
        if !self.outbox.sealed {
            self.outbox.enqueue(peer, outgoing);
        }
        Some(())
    }

    fn on_reply(&mut self, peer: Rank, fields: Fields, position: usize, data: &[u8]) -> Option<()> {
        let asked = self.remote.asked.get_mut(fields.token as usize).filter(|asked| asked.peer == peer)?;
        asked.missed |= fields.kind == MISSED;
        let len = if fields.kind == MISSED { fields.value as usize } else { data.len() };
        // SAFETY: `into` stays writable until the operation finishes, below.
        unsafe { asked.into.part(position, len)?.fill(data) };
        if position + len == asked.into.len() {
            // An early end would free an operand that the backlog still points to.
            (self.outbox.peer(peer).dequeued >= asked.sent_after).then_some(())?;
            let Asked { op, missed, .. } = self.remote.asked.remove(fields.token as usize);
            let miss =
                || Error::new(ErrorKind::OutOfBounds, format!("{peer} has freed a segment that was still accessed"));
            self.ops.finish(op, if missed { Err(miss()) } else { Ok(()) });
        }
        Some(())
    }
}
