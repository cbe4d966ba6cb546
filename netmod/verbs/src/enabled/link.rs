//! The connection to one peer.

use std::collections::VecDeque;
use std::io;
use std::rc::Rc;
use std::time::Instant;

use nemra_base::{Error, OpId, Rank, Result};
use nemra_netmod::Sink;
use nemra_verbs::AddressHandle;

use super::card::{Card, Path};
use super::counters::Counters;
use super::dial::Dial;
use super::frames::Frames;
use super::memory::Memory;
use super::pool::Pool;
use super::rendezvous::{Rendezvous, Violation};
use super::transfers::{Finish, Transfers};
use super::wire::{Control, Message};

/// What all links draw on and report to.
pub(super) struct Shared {
    pub(super) pool: Pool,
    pub(super) memory: Memory,
    pub(super) counters: Counters,
    /// Operations that have ended, for the next poll to report.
    pub(super) done: VecDeque<(OpId, Result<()>)>,
    /// Whether the netmod is being dropped, and starts no more bulk data.
    pub(super) closing: bool,
}

pub(super) enum State {
    /// The queue pairs exist, but not the numbers of the peer's.
    Calling,
    /// They can receive. The peer's may not yet, and a send would count as unanswered.
    Listening,
    Open,
    /// They are in the error state, and their last completions are on the way.
    Failing(Failure),
}

pub(super) struct Failure {
    pub(super) cause: Error,
    /// Whether what the peer has sent is thrown away.
    pub(super) deaf: bool,
    /// Whether the caller asked for this, and hears no more of the peer.
    pub(super) closed: bool,
    pub(super) since: Instant,
    /// Once the adapter has written the last completions: the count of polled ones by which all have been seen.
    pub(super) settled: Option<u64>,
}

pub(super) struct Link {
    // The queue pairs come first, so that they are destroyed before any memory is released.
    pub(super) frames: Frames,
    pub(super) transfers: Transfers,
    pub(super) rendezvous: Rendezvous,
    pub(super) peer: Rank,
    pub(super) state: State,
    /// The poll or flush after which it last sent a frame at once.
    pub(super) epoch: u64,
    /// Whether it is in the list of links with something to send.
    pub(super) listed: bool,
    /// Whether `connected` has been reported.
    pub(super) announced: bool,
    pub(super) watched: bool,
    pub(super) card: Card,
    pub(super) path: Path,
    pub(super) address: Option<Rc<AddressHandle>>,
    /// The first packet sequence number that it sends.
    pub(super) sequence: u32,
    pub(super) dial: Option<Dial>,
}

impl Link {
    #[inline]
    pub(super) fn is_open(&self) -> bool {
        matches!(self.state, State::Open)
    }

    /// Notes that the peer's queue pairs are connected.
    #[cold]
    pub(super) fn announce(&mut self, shared: &mut Shared, sink: &mut dyn Sink) {
        if matches!(self.state, State::Listening) {
            self.state = State::Open;
        }
        (self.announced, self.dial) = (true, None);
        shared.counters.connections += 1;
        sink.connected(self.peer);
    }

    #[inline]
    pub(super) fn receive(&mut self, shared: &mut Shared, bytes: &[u8], sink: &mut dyn Sink) -> Result<(), Violation> {
        if matches!(self.state, State::Failing(Failure { deaf: true, .. })) {
            return Ok(());
        }
        if !self.announced {
            self.announce(shared, sink);
        }
        match Message::parse(bytes).ok_or("sent a malformed verbs message")? {
            Message::Frame(header, body) => {
                sink.frame(self.peer, header, body);
                Ok(())
            }
            Message::Data { fetch, bytes } => self.rendezvous.on_data(shared, fetch, bytes),
            Message::Control(control) => self.rendezvous.on_control(shared, &mut self.transfers, control),
        }
    }

    /// Notes the success of the oldest read, write or atomic.
    pub(super) fn transferred(&mut self, shared: &mut Shared) {
        match self.transfers.completed(shared) {
            Some(Finish::Op(op)) => shared.done.push_back((op, Ok(()))),
            Some(Finish::Fetch { fetch, len, piece }) => {
                self.rendezvous.controls.extend(piece.then_some(Control::PieceRead));
                self.rendezvous.arrived(shared, fetch, len).expect("a fetch outlasts its reads");
            }
            None => {}
        }
    }

    /// Whether something other than held frames is yet to be posted.
    #[inline]
    pub(super) fn is_waiting(&self) -> bool {
        self.rendezvous.is_waiting() || self.transfers.is_waiting()
    }

    /// Posts all that there is room for.
    pub(super) fn pump(&mut self, shared: &mut Shared) -> io::Result<()> {
        self.rendezvous.pump(shared, &mut self.frames)?;
        self.frames.post(shared)?;
        if shared.closing { Ok(()) } else { self.transfers.pump(shared) }
    }

    /// Destroys the queue pairs and registrations, which fences all memory, and then fails what was pending.
    pub(super) fn dismantle(self, shared: &mut Shared, cause: &Error) {
        let ops = [self.frames.dismantle(shared), self.transfers.dismantle(shared), self.rendezvous.dismantle()];
        shared.done.extend(ops.into_iter().flatten().map(|op| (op, Err(cause.clone()))));
    }
}
