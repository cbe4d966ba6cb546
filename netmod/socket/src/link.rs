//! A connection to a peer, and who reads it.

use std::io;
use std::time::{Duration, Instant};

use nemra_base::{Error, OpId, Rank};
use nemra_netmod::Sink;
use nemra_uring::Readiness;
use socket2::Socket;

use crate::inbox::{Delivery, Inbox};
use crate::outbox::{Flow, Outbox};
use crate::queue::Pool;
use crate::reactor::{Reactor, Token};
use crate::{Family, Pulse};

/// So many short frames that each leave at once, with no poll between them, are taken for the start of many.
const RUN: u8 = 4;
/// The reader's pause grows with the run, so that it delays the end of one by little of its length.
const PAUSE_STEP: Duration = Duration::from_micros(2);
const MOST_PAUSE_STEPS: u8 = 10;

/// What all links use.
#[derive(Default)]
pub(crate) struct Shared {
    pub(crate) longest_message: Option<usize>,
    pub(crate) pool: Pool,
    /// Operations that have succeeded since the last report.
    pub(crate) completed: Vec<OpId>,
    /// The link that is being read has brought a frame that asks for the kernel's acknowledgement at once.
    pub(crate) owes_acknowledgement: bool,
    pub(crate) counters: Counters,
}

#[derive(Default)]
pub(crate) struct Counters {
    pub(crate) frames_sent: u64,
    pub(crate) frames_received: u64,
    pub(crate) bytes_sent: u64,
    pub(crate) bytes_received: u64,
    /// Fetched and lent bytes that the kernel put straight in their place.
    pub(crate) bytes_landed: u64,
    pub(crate) send_syscalls: u64,
    pub(crate) receive_syscalls: u64,
    pub(crate) connections: u64,
}

/// Why a link has ended.
#[derive(Debug)]
pub(crate) enum Loss {
    /// The peer has closed it for good.
    Goodbye,
    /// The stream has ended without a goodbye.
    Closed,
    Failed(io::Error),
    Violation(&'static str),
    CutOff,
}

impl Loss {
    /// Whether a new connection may do better.
    pub(crate) fn is_break(&self) -> bool {
        match self {
            Self::Closed => true,
            Self::Failed(error) => match error.raw_os_error() {
                Some(errno) => errno != libc::EFAULT,
                None => error.kind() == io::ErrorKind::TimedOut,
            },
            Self::Goodbye | Self::Violation(_) | Self::CutOff => false,
        }
    }

    #[cold]
    pub(crate) fn error(&self, peer: Rank, netmod: &str) -> Error {
        use io::ErrorKind::{BrokenPipe, ConnectionReset, NotConnected, TimedOut};
        let what = match self {
            Self::Goodbye | Self::Closed => format!("closed its {netmod} connection"),
            Self::Failed(error) if matches!(error.kind(), BrokenPipe | ConnectionReset | NotConnected) => {
                format!("closed its {netmod} connection, or the link to it is down: {error}")
            }
            Self::Failed(error) if error.kind() != TimedOut => format!("was lost over {netmod}: {error}"),
            Self::Failed(_) => format!("has stopped answering over {netmod}"),
            Self::Violation(what) => format!("{what} over {netmod}"),
            Self::CutOff => format!("is no longer connected over {netmod}"),
        };
        Error::peer_failed(peer, what)
    }
}

/// Who reads a link's socket. There is only ever one reader, which keeps the stream in order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Reader {
    /// The reactor: an idle link costs nothing.
    Reactor,
    /// The reactor still, which has been told to stop.
    Stopping,
    /// Every poll: data arrives soonest, and fetched data is not copied.
    Poll,
    /// Nobody, until the socket is readable. Then every poll.
    Nobody,
}

pub(crate) struct Link {
    peer: Rank,
    pub(crate) serial: u16,
    pub(crate) socket: Socket,
    pub(crate) outbox: Outbox,
    pub(crate) inbox: Inbox,
    pub(crate) reader: Reader,
    /// Grows while polls read it in vain.
    pub(crate) misses: u32,
    /// The round in which it last sent.
    pub(crate) sent_in: u64,
    /// The poll after which it last sent a short frame at once, and how many it has sent so since.
    singles_since: u32,
    pub(crate) singles: u8,
    /// When it last acknowledged frames of a run, and by how many steps the pause after that has grown.
    pause: Option<(Instant, u8)>,
    /// Whether it is on the list of links to pump.
    pub(crate) listed: bool,
    pub(crate) awaits_room: bool,
    pub(crate) awaits_hangup: bool,
    /// The latest pulse, and how much had been written by then.
    pub(crate) pulse: (Pulse, u64),
}

// The docs promise that an idle connection is small.
const _: () = assert!(size_of::<Link>() <= 512);

impl Link {
    pub(crate) fn new(peer: Rank, serial: u16, socket: Socket, reactor: &mut Reactor) -> Self {
        let mut link = Self {
            peer,
            serial,
            socket,
            outbox: Outbox::default(),
            inbox: Inbox::default(),
            reader: Reader::Nobody,
            misses: 0,
            sent_in: 0,
            singles_since: 0,
            singles: 0,
            pause: None,
            listed: false,
            awaits_room: false,
            awaits_hangup: false,
            pulse: (Pulse::Outstanding, 0),
        };
        link.rest(reactor);
        link
    }

    pub(crate) fn token(&self) -> Token {
        Token::Link(self.peer, self.serial)
    }

    /// Delivers `bytes`, or else what the socket holds. Returns whether anything came.
    #[inline]
    pub(crate) fn receive<F: Family>(
        &mut self,
        bytes: Option<&[u8]>,
        shared: &mut Shared,
        sink: &mut dyn Sink,
    ) -> Result<bool, Loss> {
        let mut delivery = Delivery { peer: self.peer, sink, outbox: &mut self.outbox, shared };
        let came = match bytes {
            Some(bytes) => self.inbox.feed(bytes, &mut delivery).map(|()| true),
            None => self.inbox.read(&self.socket, &mut delivery),
        };
        if std::mem::take(&mut shared.owes_acknowledgement) {
            F::acknowledge(&self.socket);
            self.pause = Some((Instant::now(), self.pause.map_or(0, |(_, steps)| MOST_PAUSE_STEPS.min(steps + 1))));
        } else if let Ok(true) = came {
            self.pause = None;
        }
        came
    }

    /// Whether the next read should wait. Each acknowledgement costs the sender a packet, so a reader that kept up with a
    /// run of frames would leave it no time to gather any.
    #[inline]
    pub(crate) fn is_pausing(&self) -> bool {
        self.pause.is_some_and(|(since, steps)| since.elapsed() < PAUSE_STEP * steps.into())
    }

    /// Counts a short frame that leaves by itself after poll number `polls`. Returns whether a run of them begins.
    #[inline]
    pub(crate) fn count_single(&mut self, polls: u32) -> bool {
        self.singles = if self.singles_since == polls { self.singles.saturating_add(1) } else { 1 };
        self.singles_since = polls;
        self.singles == RUN
    }

    #[inline]
    pub(crate) fn is_broken(&self) -> bool {
        matches!(self.outbox.flow, Flow::Broken(_))
    }

    /// Starts to take the socket from the reactor, if that has it.
    pub(crate) fn wake(&mut self, reactor: &mut Reactor) {
        if self.reader == Reader::Reactor {
            self.reader = Reader::Stopping;
            reactor.stop(self.token());
        }
    }

    /// Leaves the waiting to the reactor. Nobody else may be reading.
    pub(crate) fn rest(&mut self, reactor: &mut Reactor) {
        let token = self.token();
        if self.inbox.expects_bulk() {
            self.reader = Reader::Nobody;
            return reactor.watch(&self.socket, token, Readiness::Readable);
        }
        self.reader = Reader::Reactor;
        reactor.receive(&self.socket, token);
        if !std::mem::replace(&mut self.awaits_hangup, true) {
            reactor.watch(&self.socket, token, Readiness::HungUp);
        }
    }
}
