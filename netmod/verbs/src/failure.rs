//! Finding out that peers are dead or out of reach, and ending their links.

use std::fmt::Display;
use std::time::{Duration, Instant};
use std::{io, mem};

use nemra_base::{Error, OpId, Rank};
use nemra_netmod::Sink;
use nemra_verbs::{Event, Status};

use crate::dial::{Dial, ROUNDS};
use crate::endpoint::Verbs;
use crate::greeter::kind;
use crate::link::{Connection, Failure, Outlook, State};

/// How long a failed queue pair's last completions may take: not every adapter says when it has drained. Destroying
/// it sooner would discard them, with their frames and receive slots.
pub(crate) const DRAIN: Duration = Duration::from_millis(10);

/// The most peers that one sweep probes.
const MOST_PROBES: u32 = 64;
/// After how many sweeps a rank asks about peers that have no connection. Each question costs the subnet manager, and a
/// job that waits for a dead rank soon falls quiet.
const ASK_EVERY_WHILE_QUIET: u32 = ROUNDS;
const ASK_EVERY_WHILE_BUSY: u32 = ROUNDS * 20;

/// The regular look for peers whose death would otherwise go unseen.
pub(crate) struct Sweep {
    pub(crate) next: Instant,
    /// The poll at which the last one was, and the ranks at which its probes and its questions stopped.
    epoch: u64,
    cursors: [u32; 2],
    since_questions: u32,
}

impl Sweep {
    pub(crate) fn new() -> Self {
        Self { next: Instant::now(), epoch: 0, cursors: [0; 2], since_questions: 0 }
    }
}

impl Verbs {
    pub(crate) fn blame(&self, peer: Rank, what: impl Display) -> Error {
        let (device, port) = (&self.adapter.choice.device, self.adapter.choice.port.number);
        match self.is_port_down {
            true => Error::peer_failed(peer, format_args!("{what}; port {port} of {device} is down here")),
            false => Error::peer_failed(peer, what),
        }
    }

    /// Starts to end a link. What has arrived is still delivered.
    #[cold]
    pub(crate) fn fail(&mut self, peer: Rank, outlook: Outlook, what: impl Display) {
        self.fail_with(peer, outlook, self.blame(peer, what));
    }

    pub(crate) fn fail_with(&mut self, peer: Rank, outlook: Outlook, cause: Error) {
        let Some(link) = self.peers.link(peer) else { return };
        if let State::Failing(failure) = &mut link.state {
            if (failure.outlook, outlook) == (Outlook::Broken, Outlook::Final) {
                (failure.outlook, failure.cause) = (outlook, cause);
            }
            return;
        }
        // If this fails the adapter is gone, and destroying the queue pair is still a fence.
        _ = link.connection.as_ref().map(|it| it.queue.pair.abort());
        let (next_life, since, late_ops) = (link.life + 1, Instant::now(), Vec::new());
        link.state = State::Failing(Failure {
            cause,
            outlook,
            next_life,
            is_rebuff: false,
            deaf: false,
            closed: false,
            since,
            settled: None,
            late_ops,
        });
        self.failing.push(peer);
    }

    pub(crate) fn failure(&mut self, peer: Rank) -> Option<&mut Failure> {
        if let State::Failing(failure) = &mut self.peers.link(peer)?.state { Some(failure) } else { None }
    }

    /// Fails an operation that has come when the peer has no open link, but not before the link's end is reported.
    #[cold]
    pub(crate) fn refuse_op(&mut self, peer: Rank, op: OpId) {
        match self.failure(peer) {
            Some(failure) => failure.late_ops.push(op),
            None => self.shared.done.push_back((op, Err(self.peers.why_not_open(peer)))),
        }
    }

    /// Ends a link from this side, tells the peer, and takes nothing more from it.
    #[cold]
    pub(crate) fn reject(&mut self, peer: Rank, what: &str) {
        self.say_goodbye(peer, kind::CUT_OFF);
        self.fail(peer, Outlook::Final, what);
        if let Some(failure) = self.failure(peer) {
            failure.deaf = true;
        }
    }

    pub(crate) fn close(&mut self, peer: Rank) {
        const WHAT: &str = "was cut off by this rank";
        self.reject(peer, WHAT);
        self.failed_dials.retain(|entry| entry.0 != peer);
        self.peers.link(peer).into_iter().for_each(|link| link.dialled = false);
        match self.failure(peer) {
            Some(failure) => failure.closed = true,
            None => drop(self.peers.remove(peer, Error::peer_failed(peer, WHAT))),
        }
    }

    /// Ends a link for the caller, who hears no more of it and may dial again.
    pub(crate) fn discard(&mut self, peer: Rank) {
        self.fail(peer, Outlook::Broken, "has lost its end of a verbs connection");
        if let Some(failure) = self.failure(peer) {
            (failure.deaf, failure.closed) = (true, true);
        }
    }

    #[cold]
    pub(crate) fn request_failed(&mut self, peer: Rank, status: Status) {
        // The peer may have ended the connection, and only its acknowledgement be missing. If not, a dial finds out.
        if self.peers.link(peer).is_some_and(|link| link.has_swapped_closes()) {
            return self.finish_close(peer);
        }
        self.read_events();
        match status {
            Status::NO_ANSWER => self.fail(peer, Outlook::Broken, "does not answer over verbs"),
            Status::REMOTE_ACCESS => self.reject(peer, "refused an access to memory that it has not registered"),
            status => self.fail(peer, Outlook::Broken, format_args!("lost its verbs connection: {status}")),
        }
    }

    #[cold]
    pub(crate) fn post_failed(&mut self, peer: Rank, cause: io::Error) {
        self.fail(peer, Outlook::Broken, format_args!("lost its verbs connection: cannot post a request: {cause}"));
    }

    /// Ends all links, for a reason that lies with this node.
    #[cold]
    pub(crate) fn fail_all(&mut self, why: impl Display) {
        let what = format!("is out of reach of {}: {why}", self.adapter.choice.device);
        for peer in self.peers.linked() {
            if self.peers.link(peer).is_some_and(|link| link.announced || link.connection.is_some()) {
                self.fail(peer, Outlook::Broken, &what);
            }
        }
    }

    /// Ends all links, and makes no more.
    #[cold]
    pub(crate) fn break_down(&mut self, why: impl Display) {
        self.fail_all(&why);
        self.greeter.fault = Some(why.to_string());
    }

    fn read_events(&mut self) {
        let port = self.adapter.choice.port.number;
        while let Some(event) = self.adapter.domain.device().next_event() {
            match event {
                Event::PortDown(number) if number == port => self.is_port_down = true,
                Event::PortUp(number) if number == port => self.is_port_down = false,
                Event::QueuePairFailed(number) => {
                    if let Some(peer) = self.peers.owner(number) {
                        self.fail(peer, Outlook::Broken, "has a queue pair here that the adapter has failed");
                    }
                }
                Event::Fatal(part) => self.break_down(format_args!("{part} has failed")),
                _ => {}
            }
        }
    }

    /// Reads the adapter's events, and checks on a bounded number of the peers that have been quiet.
    pub(crate) fn sweep_if_due(&mut self, now: Instant) {
        if now < self.sweep.next {
            return;
        }
        self.sweep.next = now + self.rail_timeout / ROUNDS;
        self.read_events();
        if self.is_port_down {
            self.fail_all("the link is down");
        }
        let size = self.peers.size();
        let from = |first: u32| (first..size).chain(0..first).map(Rank);
        let is_quiet = self.peers.connected().all(|link| link.heard_in <= self.sweep.epoch);
        self.sweep.since_questions += 1;
        let asks = self.sweep.since_questions >= if is_quiet { ASK_EVERY_WHILE_QUIET } else { ASK_EVERY_WHILE_BUSY };
        if asks {
            self.sweep.since_questions = 0;
        }
        // Each rank looks at its next neighbour every time, so that in a job of any size someone soon sees each death.
        let is_watched = |peer: &Rank| self.peers.usable(*peer).is_some_and(|link| link.watched);
        if let Some(neighbour) = from(self.rank.0 + 1).find(is_watched) {
            _ = self.probe(neighbour, now) || (asks && self.ask_about(neighbour, now));
        }
        type Check = fn(&mut Verbs, Rank, Instant) -> bool;
        let checks: [(Check, u32); 2] = [(Self::probe, MOST_PROBES), (Self::ask_about, 1)];
        for (index, (check, most)) in checks.into_iter().enumerate().take(1 + usize::from(asks)) {
            let last =
                from(self.sweep.cursors[index]).filter(|&peer| check(self, peer, now)).take(most as usize).last();
            self.sweep.cursors[index] = last.map_or(0, |peer| peer.0 + 1);
        }
        self.sweep.epoch = self.epoch;
    }

    /// Has the adapter try a quiet connection that something depends on. Returns whether it did.
    fn probe(&mut self, peer: Rank, now: Instant) -> bool {
        let Some(link) = self.peers.link(peer).filter(|link| link.last_used() <= self.sweep.epoch) else {
            return false;
        };
        let is_needed = link.watched || link.rendezvous.is_pending() || link.is_waiting();
        let Some(Connection { queue, since, .. }) = &mut link.connection else { return false };
        let result = match link.state {
            State::Open if is_needed || queue.holds_slots() => queue.probe(&mut self.shared),
            State::Closing(_) => queue.probe(&mut self.shared),
            // Its dialler may have died, or given up.
            State::Calling | State::Listening if link.dial.is_none() && now > *since + self.rail_timeout / ROUNDS => {
                self.start_dial(peer);
                Ok(())
            }
            _ => return false,
        };
        result.unwrap_or_else(|cause| self.post_failed(peer, cause));
        true
    }

    /// Asks the kernel of a peer whose connection was closed for room. Returns whether it did.
    fn ask_about(&mut self, peer: Rank, now: Instant) -> bool {
        let Some(link) = self.peers.usable(peer).filter(|link| link.connection.is_none()) else { return false };
        let asks = link.dial.is_none() && link.card.beacon != 0 && (link.watched || link.rendezvous.is_pending());
        if asks {
            link.dial = Some(Dial::new(now, self.rail_timeout, self.random.fork()));
            self.list_dial(peer, now);
        }
        asks
    }

    /// Ends the failing links whose last completions have been seen. `emptied` tells whether the poll just before
    /// found the end of the completion queue.
    #[cold]
    pub(crate) fn reap(&mut self, emptied: bool, sink: &mut dyn Sink) {
        let (now, polled, capacity) = (Instant::now(), self.polled, u64::from(self.completions.capacity()));
        for peer in mem::take(&mut self.failing) {
            let failure = self.failure(peer).expect("a failing link stays until it is reaped");
            if failure.settled.is_none_or(|all_seen| !emptied && polled < all_seen) {
                if now >= failure.since + DRAIN {
                    failure.settled.get_or_insert(polled + capacity);
                }
                self.failing.push(peer);
                continue;
            }
            let &mut Failure { ref cause, outlook, next_life, closed, is_rebuff, .. } = failure;
            let cause = cause.clone();
            let link = self.peers.remove(peer, cause.clone()).expect("it has a link");
            let (is_met, dialled) = (link.announced || link.is_met, link.dialled);
            let is_awaited = dialled || (link.announced && !closed);
            if outlook == Outlook::Broken {
                self.peers.insert(link.successor(next_life));
            }
            link.dismantle(&mut self.shared, &cause);
            match outlook {
                // The caller has dialled since it discarded the link.
                Outlook::Broken if closed && dialled => self.begin_dial(peer),
                Outlook::Broken if is_awaited => sink.broken(peer, cause),
                Outlook::Final if is_rebuff && (dialled || (is_met && !closed)) => sink.silent(peer, cause),
                Outlook::Final if is_met && (dialled || !closed) => sink.lost(peer, cause),
                Outlook::Final if dialled => sink.unreachable(peer, cause),
                Outlook::Broken | Outlook::Final => {}
            }
            self.has_work = true;
            self.budget.reconsider();
        }
    }
}
