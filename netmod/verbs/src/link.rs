//! All that this rank knows of one peer, and its connection while it has one.
//!
//! Offers, fetches and waiting transfers belong to the link, so they outlast a connection that is closed for room.

use std::io;
use std::rc::Rc;
use std::time::Instant;

use nemra_base::{Error, OpId, Rank};
use nemra_netmod::Sink;
use nemra_verbs::{AddressHandle, Domain};

use crate::card::{Card, Path};
use crate::dial::Dial;
use crate::queue::{SendQueue, is_covered};
use crate::rendezvous::{Rendezvous, Violation};
use crate::shared::Shared;
use crate::transfers::{Finish, Transfers};
use crate::wire::{Control, Message};

pub(crate) enum State {
    /// There is no queue pair.
    Idle,
    /// The queue pair exists, but not the number of the peer's.
    Calling,
    /// It can receive. The peer's may not yet, and a send would count as unanswered.
    Listening,
    Open,
    /// Nothing new is sent. Each end's last message is `Close`, so nothing is lost or overtaken.
    Closing(Closing),
    /// The queue pair is in the error state, and its last completions are on the way.
    Failing(Failure),
}

#[derive(Default)]
pub(crate) struct Closing {
    /// The sequence number of this end's `Close`.
    sent: Option<u16>,
    is_acknowledged: bool,
    /// The peer's has arrived.
    is_answered: bool,
}

/// What a failure means for the next dial.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Outlook {
    /// The path or a queue pair has failed, and the peer may be dialled again.
    Broken,
    /// The peer has ended or has broken the protocol, or one end has cut the other off.
    Final,
}

pub(crate) struct Failure {
    pub(crate) cause: Error,
    pub(crate) outlook: Outlook,
    /// The life of the link that takes this one's place.
    pub(crate) next_life: u32,
    /// The peer has said that it has cut this rank off, and so it lives.
    pub(crate) is_rebuff: bool,
    /// Whether what the peer has sent is thrown away.
    pub(crate) deaf: bool,
    /// Whether the caller asked for this, and hears no more of the link.
    pub(crate) closed: bool,
    pub(crate) since: Instant,
    /// Once the adapter has written the last completions: the count of polled ones by which all have been seen.
    pub(crate) settled: Option<u64>,
    /// The operations that have come since.
    pub(crate) late_ops: Vec<OpId>,
}

pub(crate) struct Connection {
    pub(crate) queue: SendQueue,
    /// The first packet sequence number that it sends.
    pub(crate) sequence: u32,
    /// When it was made, opened, or began to close.
    pub(crate) since: Instant,
}

pub(crate) struct Link {
    // It comes first, so that the queue pair is destroyed before any memory is released.
    pub(crate) connection: Option<Connection>,
    pub(crate) transfers: Transfers,
    pub(crate) rendezvous: Rendezvous,
    pub(crate) peer: Rank,
    pub(crate) state: State,
    /// Goes up when a link breaks, and its offers and frames are lost. The peer's end then breaks too, and follows.
    pub(crate) life: u32,
    /// Whether an earlier life has been reported as connected.
    pub(crate) is_met: bool,
    /// Within a life, both ends number their connections alike, so that a late greeting is known as one.
    pub(crate) generation: u32,
    /// Counts this end's queue pairs, for the ids of requests.
    pub(crate) serial: u8,
    /// The polls or flushes after which it last sent something at once, and last received something.
    pub(crate) sent_in: u64,
    pub(crate) heard_in: u64,
    /// Whether it is in the list of links with something to send, and in that of those which want a connection.
    pub(crate) listed: bool,
    pub(crate) wanted: bool,
    /// Whether the caller waits to hear how its dial ends.
    pub(crate) dialled: bool,
    /// Whether `connected` has been reported.
    pub(crate) announced: bool,
    pub(crate) watched: bool,
    pub(crate) card: Card,
    pub(crate) path: Path,
    /// Kept through all lives: to resolve an absent RoCE neighbour again would block the rank for a second.
    pub(crate) address: Option<Rc<AddressHandle>>,
    /// A try at that has failed.
    pub(crate) was_unresolved: bool,
    pub(crate) dial: Option<Dial>,
}

impl Link {
    pub(crate) fn new(peer: Rank, card: Card, path: Path) -> Self {
        Self {
            connection: None,
            transfers: Transfers::default(),
            rendezvous: Rendezvous::default(),
            peer,
            state: State::Idle,
            life: 0,
            is_met: false,
            generation: 0,
            serial: 0,
            sent_in: 0,
            heard_in: 0,
            listed: false,
            wanted: false,
            dialled: false,
            announced: false,
            watched: false,
            card,
            path,
            address: None,
            was_unresolved: false,
            dial: None,
        }
    }

    /// The link that takes the place of this one, which has broken.
    pub(crate) fn successor(&self, life: u32) -> Self {
        Self {
            life,
            is_met: self.is_met || self.announced,
            serial: self.serial,
            address: self.address.clone(),
            was_unresolved: self.was_unresolved,
            ..Self::new(self.peer, self.card, self.path)
        }
    }

    pub(crate) fn resolve(&mut self, domain: &Domain) -> io::Result<Rc<AddressHandle>> {
        if let Some(address) = &self.address {
            return Ok(address.clone());
        }
        let address = AddressHandle::new(domain, &self.path.route);
        self.was_unresolved = address.is_err();
        Ok(self.address.insert(Rc::new(address?)).clone())
    }

    pub(crate) fn is_failing(&self) -> bool {
        matches!(self.state, State::Failing(_))
    }

    /// Its send queue, if it takes new messages.
    #[inline]
    pub(crate) fn open_queue(&mut self) -> Option<&mut SendQueue> {
        self.connection.as_mut().filter(|_| matches!(self.state, State::Open)).map(|it| &mut it.queue)
    }

    pub(crate) fn last_used(&self) -> u64 {
        self.sent_in.max(self.heard_in)
    }

    fn enter(&mut self, state: State) {
        self.state = state;
        self.connection.as_mut().expect("it has a queue pair").since = Instant::now();
    }

    /// Notes that the peer's queue pair is connected.
    #[cold]
    pub(crate) fn open(&mut self, shared: &mut Shared, sink: &mut dyn Sink) {
        if matches!(self.state, State::Listening) {
            self.enter(State::Open);
            shared.counters.connections += 1;
        }
        (self.dial, self.dialled) = (None, false);
        if !std::mem::replace(&mut self.announced, true) {
            sink.connected(self.peer);
        }
    }

    pub(crate) fn begin_close(&mut self) {
        if matches!(self.state, State::Open) {
            self.enter(State::Closing(Closing::default()));
        }
    }

    /// Whether each end has sent its last message, and the peer's is here.
    pub(crate) fn has_swapped_closes(&self) -> bool {
        matches!(self.state, State::Closing(Closing { sent: Some(_), is_answered: true, .. }))
    }

    /// Whether neither end needs the queue pair any more.
    #[inline]
    pub(crate) fn is_closed(&self) -> bool {
        matches!(self.state, State::Closing(Closing { is_acknowledged: true, is_answered: true, .. }))
    }

    /// Acts on a message, and returns whether the link now has something to do.
    #[inline]
    pub(crate) fn receive(
        &mut self,
        shared: &mut Shared,
        bytes: &[u8],
        sink: &mut dyn Sink,
    ) -> Result<bool, Violation> {
        let was_open = matches!(self.state, State::Open);
        match self.state {
            State::Failing(Failure { deaf: true, .. }) => return Ok(false),
            State::Listening | State::Failing(_) => self.open(shared, sink),
            _ => {}
        }
        let (limit, message) = Message::parse(bytes).ok_or("sent a malformed verbs message")?;
        let credit = &mut self.connection.as_mut().expect("a message came through it").queue.credit;
        credit.on_limit(limit);
        if message.takes_credit() && !credit.on_message() {
            return Err("sent more verbs messages than it had credit for");
        }
        let is_grant_due = credit.is_grant_due();
        match message {
            Message::Frame(header, body) => {
                sink.frame(self.peer, header, body);
                // What waited for credit is on the list of senders already.
                return Ok(is_grant_due || !was_open);
            }
            Message::Data { fetch, bytes } => self.rendezvous.on_data(shared, fetch, bytes)?,
            Message::Control(Control::Close) => {
                self.begin_close();
                if let State::Closing(closing) = &mut self.state {
                    closing.is_answered = true;
                }
            }
            Message::Control(control) => self.rendezvous.on_control(shared, &mut self.transfers, control)?,
        }
        Ok(true)
    }

    /// Notes the success of all requests up to `sequence`.
    #[inline]
    pub(crate) fn completed(&mut self, shared: &mut Shared, sequence: u16) {
        let Some(connection) = &mut self.connection else { return };
        connection.queue.completed(shared, sequence);
        while let Some(finish) = self.transfers.next_finished(shared, sequence) {
            match finish {
                Finish::Op(op) => shared.done.push_back((op, Ok(()))),
                Finish::Fetch { fetch, len, piece } => {
                    self.rendezvous.controls.extend(piece.then_some(Control::PieceRead));
                    self.rendezvous.arrived(shared, fetch, len).expect("a fetch outlasts its reads");
                }
            }
        }
        if let State::Closing(closing) = &mut self.state {
            closing.is_acknowledged |= closing.sent.is_some_and(|close| is_covered(close, sequence));
        }
    }

    /// Whether controls, data or transfers are yet to be posted.
    #[inline]
    pub(crate) fn is_waiting(&self) -> bool {
        self.rendezvous.is_waiting() || self.transfers.waiting() > 0
    }

    /// Posts all that there is room for. Returns whether its connection has more to post once there is.
    pub(crate) fn pump(&mut self, shared: &mut Shared) -> io::Result<bool> {
        let Some(Connection { queue, .. }) = &mut self.connection else { return Ok(false) };
        if queue.is_due() {
            queue.post(shared)?;
        }
        let is_held_up = match &mut self.state {
            State::Open => {
                self.rendezvous.pump(shared, queue)?;
                if !shared.closing {
                    self.transfers.pump(shared, queue)?;
                }
                queue.credit.is_grant_due() && queue.stage_free(shared, Control::Grant).is_none()
            }
            // With no transfer in doubt, a `Close` that is never acknowledged loses nothing.
            State::Closing(Closing { sent: sent @ None, .. }) => {
                if !self.transfers.has_posted() {
                    *sent = queue.stage_free(shared, Control::Close);
                }
                sent.is_none()
            }
            _ => return Ok(false),
        };
        if is_held_up { queue.make_room(shared) } else { queue.post(shared) }?;
        Ok(is_held_up || (matches!(self.state, State::Open) && self.is_waiting()))
    }

    /// Destroys a queue pair on which nothing is under way.
    pub(crate) fn disconnect(&mut self, shared: &mut Shared) {
        let unsent = self.connection.take().map(|connection| connection.queue.dismantle(shared));
        debug_assert!(unsent.is_none_or(|ops| ops.is_empty()) && !self.transfers.has_posted());
        (self.state, self.dial) = (State::Idle, None);
    }

    /// Destroys the queue pair and registrations, which fences all memory, and then fails what was pending.
    pub(crate) fn dismantle(self, shared: &mut Shared, cause: &Error) {
        let unsent = self.connection.map(|connection| connection.queue.dismantle(shared)).unwrap_or_default();
        let late = if let State::Failing(failure) = self.state { failure.late_ops } else { Vec::new() };
        let ops = [unsent, self.transfers.dismantle(shared), self.rendezvous.dismantle(), late];
        shared.done.extend(ops.into_iter().flatten().map(|op| (op, Err(cause.clone()))));
    }
}
