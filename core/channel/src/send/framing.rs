//! An entry of a backlog, and how it becomes frames.

use std::ops::Range;

use nemra_base::{OpId, Rank, RawBuf};
use nemra_layout::Data;
use nemra_netmod::{Frame, Header, Netmod, Outcome, PackedFrame};
use nemra_reduce::WHOLE_ELEMENTS;

use crate::ops::Ops;
use crate::wire::{self, Begin, ENVELOPE_BYTES, OfferedBlock, Prefix, ReadyToSend, Throttle, USER_HANDLERS};

/// Frames are cut at whole cache lines, so that later pieces are copied as aligned as the first.
const LINE: usize = 64;

/// How the data of an [`Outgoing`] is to travel.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Form {
    /// In one frame, or several.
    Frames,
    /// In further frames: the first has gone.
    Rest,
    /// In frames of whole elements that each repeat the prefix, and add their position in the data to the word.
    Pieces,
    /// In frames with the same header, which other entries may come between.
    Stream,
    /// It stays here, and an RTS takes the place of the prefix.
    Rendezvous,
    /// Likewise, with an [`OfferedBlock`].
    Block,
    /// A tagged message: in frames or by rendezvous, whichever suits when its turn comes.
    Tagged,
}

pub(crate) struct Outgoing {
    header: Header,
    prefix: Prefix,
    /// What is left to send. It lies in `copy`, or stays readable until `op` finishes.
    data: Data,
    copy: Vec<u8>,
    form: Form,
    op: Option<OpId>,
}

/// The lengths that decide how a message goes to one peer.
pub(super) struct Sizes {
    pub(super) eager: usize,
    pub(super) zero_copy: Range<usize>,
}

impl Sizes {
    pub(super) fn of(transport: &dyn Netmod, to: Rank) -> Self {
        let carrier = transport.carrier(to).unwrap_or(transport);
        Self { eager: carrier.limits().eager, zero_copy: carrier.zero_copy_lengths() }
    }
}

/// What one call of [`Outgoing::send_next`] has done.
pub(super) enum Sent {
    /// The transport has no room.
    Nothing,
    /// More frames follow.
    Part { bytes: usize },
    /// The entry is over. The operation in `finished` is the caller's to end; any other is the transport's.
    Last { bytes: usize, finished: Option<OpId> },
}

impl Outgoing {
    /// `data` must stay readable until `op` finishes, or the operation of a later entry of the same backlog.
    pub(crate) fn new(header: Header, prefix: &[u8], data: Data, form: Form, op: Option<OpId>) -> Self {
        Self { header, prefix: Prefix::NONE.and(prefix), data, copy: Vec::new(), form, op }
    }

    /// An entry that owns its data.
    pub(crate) fn owning(header: Header, prefix: &[u8], copy: Vec<u8>, form: Form, op: Option<OpId>) -> Self {
        Self { header, prefix: Prefix::NONE.and(prefix), data: RawBuf::of(&copy).into(), copy, form, op }
    }

    /// The operation that must fail if the entry is never sent.
    pub(super) fn op(&self) -> Option<OpId> {
        self.op
    }

    /// Whether later entries may overtake what is left of it.
    pub(super) fn may_yield(&self) -> bool {
        self.form == Form::Stream
    }

    /// Its own buffer, for reuse.
    pub(super) fn take_copy(&mut self) -> Vec<u8> {
        std::mem::take(&mut self.copy)
    }

    /// What it counts against the limit on handlers' replies, which are the users' frames that have no operation.
    pub(super) fn reply_cost(&self) -> usize {
        let is_reply = self.op.is_none() && USER_HANDLERS.contains(&self.header.handler);
        if is_reply { self.copy.len() + ENVELOPE_BYTES } else { 0 }
    }

    /// Hands the transport the next frame.
    pub(super) fn send_next(
        &mut self,
        transport: &mut dyn Netmod,
        to: Rank,
        throttle: Throttle,
        ops: &mut Ops,
    ) -> Sent {
        let (Sizes { eager, zero_copy }, len) = (Sizes::of(transport, to), self.data.len());
        let is_held_back = self.form == Form::Tagged && (throttle.holds_back(self.header.handler, len) || len > eager);
        if is_held_back || matches!(self.form, Form::Rendezvous | Form::Block) {
            self.announce(transport, to, ops);
        }
        match (self.form, self.op, self.data.as_contiguous()) {
            // An entry's own copy is recycled as soon as the entry leaves the backlog.
            (Form::Tagged | Form::Frames, Some(op), Some(data)) if self.copy.is_empty() && zero_copy.contains(&len) => {
                self.send_zero_copy(transport, to, data, op)
            }
            (Form::Stream | Form::Pieces, _, None) => {
                let longest = transport.longest_packed();
                self.send_frame(transport, to, longest)
            }
            _ => {
                let longest = transport.frame_for(self.data.len());
                self.send_frame(transport, to, longest)
            }
        }
    }

    /// Leaves the data with the transport, or if it has gaps with its operation, and turns the entry into the frame that
    /// says so.
    fn announce(&mut self, transport: &mut dyn Netmod, to: Rank, ops: &mut Ops) {
        let op = self.op.take().expect("a rendezvous has an operation");
        let (data, is_block) = (std::mem::replace(&mut self.data, Data::EMPTY), self.form == Form::Block);
        let memory = data.as_contiguous().or(data.is_empty().then_some(RawBuf::EMPTY));
        // SAFETY: the data stays readable until its operation finishes, which the transport now has a share in.
        let ticket = memory.map(|memory| unsafe { transport.offer(to, memory, op) });
        self.form = Form::Frames;
        if let Some(ticket) = ticket.filter(|_| is_block) {
            self.prefix = Prefix::of(&OfferedBlock { len: data.len() as u64, ticket });
            return;
        }
        let signature = wire::split(self.prefix.bytes()).map_or(0, |(signature, _)| signature);
        self.prefix = Prefix::of(&ReadyToSend::new(data.len(), ticket, op.0, signature));
        self.header.handler = wire::RTS;
        ops.give_data(op, memory.map_or(data, Data::from));
    }

    fn send_zero_copy(&mut self, transport: &mut dyn Netmod, to: Rank, data: RawBuf, op: OpId) -> Sent {
        let (begin, header) = (self.beginning(), |handler| Header { handler, ..self.header });
        let lead = Frame::new(header(wire::BEGIN), begin.bytes());
        // SAFETY: the data stays readable until its operation finishes, which the transport decides if it queues it.
        match unsafe { transport.try_send_zero_copy(to, lead, header(wire::MORE), data, op) } {
            Outcome::Refused => Sent::Nothing,
            Outcome::Sent => Sent::Last { bytes: data.len(), finished: Some(op) },
            Outcome::Queued => Sent::Last { bytes: data.len(), finished: None },
        }
    }

    fn send_frame(&mut self, transport: &mut dyn Netmod, to: Rank, longest: usize) -> Sent {
        let begin;
        let (own_handler, own_prefix) = (self.header.handler, self.prefix.bytes());
        let (handler, prefix, room) = match self.form {
            Form::Rest => (wire::MORE, &[][..], longest),
            Form::Stream => (own_handler, &[][..], longest),
            Form::Pieces => (own_handler, own_prefix, (longest - own_prefix.len()) / WHOLE_ELEMENTS * WHOLE_ELEMENTS),
            _ if own_prefix.len() + self.data.len() <= longest => (own_handler, own_prefix, self.data.len()),
            _ => {
                begin = self.beginning();
                (wire::BEGIN, begin.bytes(), (longest - begin.bytes().len()) / LINE * LINE)
            }
        };
        let (bytes, is_last) = (room.min(self.data.len()), room >= self.data.len());
        let (header, op) = (Header { handler, ..self.header }, self.op.filter(|_| is_last));
        // SAFETY: the data lies in the entry's own copy, or stays readable until its operation finishes. It is also
        // unchanged, unless it is a get's reply from a segment: see the note on races in `remote`.
        let outcome = unsafe {
            match self.data.as_contiguous() {
                Some(data) => {
                    transport.try_send(to, Frame { header, prefix, payload: data.first(bytes).as_slice() }, op)
                }
                None => {
                    let pack = &|room: &mut [u8]| self.data.pack(0, room);
                    transport.try_send_packed(to, PackedFrame { header, prefix, len: bytes, pack }, op)
                }
            }
        };
        match outcome {
            Outcome::Refused => Sent::Nothing,
            Outcome::Sent if is_last => Sent::Last { bytes, finished: self.op },
            Outcome::Queued if is_last => Sent::Last { bytes, finished: None },
            Outcome::Sent | Outcome::Queued => {
                self.data.advance(bytes);
                match self.form {
                    Form::Pieces => self.header.word += bytes as u64,
                    Form::Stream => {}
                    _ => self.form = Form::Rest,
                }
                Sent::Part { bytes }
            }
        }
    }

    /// What precedes the data if it does not travel in one frame.
    fn beginning(&self) -> Prefix {
        let (prefix, handler) = (self.prefix.bytes(), self.header.handler.into());
        Prefix::of(&Begin { len: (prefix.len() + self.data.len()) as u64, handler }).and(prefix)
    }
}
