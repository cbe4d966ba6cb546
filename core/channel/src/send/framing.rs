//! An entry of a backlog, and how it becomes frames.

use nemra_base::{OpId, Rank, RawBuf};
use nemra_netmod::{Frame, Header, Netmod, Outcome};
use nemra_reduce::WHOLE_ELEMENTS;

use crate::wire::{self, Begin, ENVELOPE_BYTES, Prefix, ReadyToSend, Throttle, USER_HANDLERS};

/// How the data of an [`Outgoing`] is to travel.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Form {
    /// In one frame, or several.
    Frames,
    /// In further frames: the first has gone.
    Rest,
    /// In frames of whole elements that each repeat the prefix, and add their position in the data to the word.
    Pieces,
    /// It stays here, and an RTS takes the place of the prefix.
    Rendezvous,
    /// A tagged message: in frames or by rendezvous, whichever suits when its turn comes.
    Tagged,
}

pub(crate) struct Outgoing {
    header: Header,
    prefix: Prefix,
    /// What is left to send. It lies in `copy`, or stays readable until `op` finishes.
    data: RawBuf,
    copy: Vec<u8>,
    form: Form,
    op: Option<OpId>,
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
    pub(crate) fn new(header: Header, prefix: &[u8], data: RawBuf, form: Form, op: Option<OpId>) -> Self {
        Self { header, prefix: Prefix::NONE.and(prefix), data, copy: Vec::new(), form, op }
    }

    /// An entry that owns its data.
    pub(crate) fn owning(header: Header, prefix: &[u8], copy: Vec<u8>, form: Form, op: Option<OpId>) -> Self {
        let data = RawBuf::of(&copy);
        Self { copy, ..Self::new(header, prefix, data, form, op) }
    }

    /// The operation that must fail if the entry is never sent.
    pub(super) fn op(&self) -> Option<OpId> {
        self.op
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
    pub(super) fn send_next(&mut self, transport: &mut dyn Netmod, to: Rank, throttle: Throttle) -> Sent {
        let (limits, len) = (transport.limits(), self.data.len());
        let is_held_back = self.form == Form::Tagged && (throttle.holds_back(len) || len > limits.eager);
        if is_held_back || self.form == Form::Rendezvous {
            self.offer(transport, to);
        }
        match (self.form, self.op) {
            // An entry's own copy is recycled as soon as the entry leaves the backlog.
            (Form::Tagged | Form::Frames, Some(op))
                if self.copy.is_empty() && transport.zero_copy_lengths().contains(&self.data.len()) =>
            {
                self.send_zero_copy(transport, to, op)
            }
            _ => self.send_frame(transport, to, limits.frame),
        }
    }

    /// Leaves the data with the transport, and turns the entry into the RTS that announces it.
    fn offer(&mut self, transport: &mut dyn Netmod, to: Rank) {
        let op = self.op.take().expect("a rendezvous has an operation");
        // SAFETY: the data stays readable until its operation finishes, which the transport now decides.
        let ticket = unsafe { transport.offer(to, self.data, op) };
        let signature = wire::split(self.prefix.bytes()).map_or(0, |(signature, _)| signature);
        self.prefix = Prefix::of(&ReadyToSend { len: self.data.len() as u64, ticket, send: op.0, signature });
        self.header.handler = wire::RTS;
        self.form = Form::Frames;
        self.data = RawBuf::EMPTY;
    }

    fn send_zero_copy(&mut self, transport: &mut dyn Netmod, to: Rank, op: OpId) -> Sent {
        let (begin, header) = (self.beginning(), |handler| Header { handler, ..self.header });
        let lead = Frame::new(header(wire::BEGIN), begin.bytes());
        // SAFETY: the data stays readable until its operation finishes, which the transport decides if it queues it.
        match unsafe { transport.try_send_zero_copy(to, lead, header(wire::MORE), self.data, op) } {
            Outcome::Refused => Sent::Nothing,
            Outcome::Sent => Sent::Last { bytes: self.data.len(), finished: Some(op) },
            Outcome::Queued => Sent::Last { bytes: self.data.len(), finished: None },
        }
    }

    fn send_frame(&mut self, transport: &mut dyn Netmod, to: Rank, longest: usize) -> Sent {
        let begin;
        let (own_handler, own_prefix) = (self.header.handler, self.prefix.bytes());
        let (handler, prefix, room) = match self.form {
            Form::Rest => (wire::MORE, &[][..], longest),
            Form::Pieces => (own_handler, own_prefix, (longest - own_prefix.len()) / WHOLE_ELEMENTS * WHOLE_ELEMENTS),
            _ if own_prefix.len() + self.data.len() <= longest => (own_handler, own_prefix, self.data.len()),
            _ => {
                begin = self.beginning();
                // Whole cache lines, so that later pieces are copied as aligned as the first.
                (wire::BEGIN, begin.bytes(), (longest - begin.bytes().len()) / 64 * 64)
            }
        };
        // SAFETY: the data lies in the entry's own copy, or stays readable until its operation finishes. It is also
        // unchanged, unless it is a get's reply from a segment: see the note on races in `remote`.
        let payload = unsafe { self.data.first(room).as_slice() };
        let (bytes, is_last) = (payload.len(), payload.len() == self.data.len());
        let frame = Frame { header: Header { handler, ..self.header }, prefix, payload };
        match transport.try_send(to, frame, self.op.filter(|_| is_last)) {
            Outcome::Refused => Sent::Nothing,
            Outcome::Sent if is_last => Sent::Last { bytes, finished: self.op },
            Outcome::Queued if is_last => Sent::Last { bytes, finished: None },
            Outcome::Sent | Outcome::Queued => {
                self.data = self.data.skip(bytes);
                match self.form {
                    Form::Pieces => self.header.word += bytes as u64,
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
