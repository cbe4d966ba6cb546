//! Finding out that peers are dead, and ending their links.

use std::fmt::Display;
use std::os::fd::AsFd;
use std::time::{Duration, Instant};
use std::{io, mem};

use nemra_base::{Error, OpId, Rank, Result};
use nemra_netmod::{Header, Netmod, Sink, sleep_on};
use nemra_verbs::{Event, Status};

use super::dial::ROUNDS;
use super::endpoint::Verbs;
use super::greeter::kind;
use super::link::{Failure, State};

/// How long a failed queue pair's last completions may take: not every adapter says when it has drained. Destroying
/// it sooner would discard them, with their frames and receive slots.
const DRAIN: Duration = Duration::from_millis(10);

impl Verbs {
    pub(super) fn blame(&self, peer: Rank, what: impl Display) -> Error {
        let (device, port) = (&self.adapter.choice.device, self.adapter.choice.port.number);
        match self.port_down {
            Some(_) => Error::peer_failed(peer, format_args!("{what}; port {port} of {device} is down here")),
            None => Error::peer_failed(peer, what),
        }
    }

    /// Starts to end a link. What has arrived is still delivered.
    #[cold]
    pub(super) fn fail(&mut self, peer: Rank, what: impl Display) {
        let cause = self.blame(peer, what);
        let Some(link) = self.peers.link(peer).filter(|link| !matches!(link.state, State::Failing(_))) else { return };
        // If this fails the adapter is gone, and destroying the queue pairs is still a fence.
        _ = (link.frames.pair.abort(), link.transfers.pair.abort());
        link.state =
            State::Failing(Failure { cause, deaf: false, closed: false, since: Instant::now(), settled: None });
        self.failing.push(peer);
    }

    fn failure(&mut self, peer: Rank) -> Option<&mut Failure> {
        if let State::Failing(failure) = &mut self.peers.link(peer)?.state { Some(failure) } else { None }
    }

    /// Ends a link from this side, tells the peer, and takes nothing more from it.
    #[cold]
    pub(super) fn reject(&mut self, peer: Rank, what: &str) {
        self.say_goodbye(peer);
        self.fail(peer, what);
        if let Some(failure) = self.failure(peer) {
            failure.deaf = true;
        }
    }

    /// A goodbye only saves time: if it is lost, the peer's next send or probe goes unanswered.
    fn say_goodbye(&mut self, peer: Rank) {
        if self.peers.link(peer).is_some_and(|link| link.address.is_some()) {
            _ = self.greet(peer, kind::GOODBYE);
        }
    }

    pub(super) fn close(&mut self, peer: Rank) {
        const WHAT: &str = "was cut off by this rank";
        self.reject(peer, WHAT);
        self.unreachable.retain(|entry| entry.0 != peer);
        match self.failure(peer) {
            Some(failure) => failure.closed = true,
            None => drop(self.peers.remove(peer, Error::peer_failed(peer, WHAT))),
        }
    }

    #[cold]
    pub(super) fn request_failed(&mut self, peer: Rank, status: Status) {
        self.read_events();
        match status {
            Status::NO_ANSWER => self.fail(peer, "does not answer over verbs: it has died, or the path to it is down"),
            Status::REMOTE_ACCESS => self.fail(peer, "refused an access to memory that it has not registered"),
            status => self.fail(peer, format_args!("lost its verbs connection: {status}")),
        }
    }

    #[cold]
    pub(super) fn post_failed(&mut self, peer: Rank, cause: io::Error) {
        self.fail(peer, format_args!("lost its verbs connection: cannot post a request: {cause}"));
    }

    /// Ends all links, for a reason that lies with this node.
    #[cold]
    pub(super) fn fail_all(&mut self, why: impl Display) {
        let what = format!("is out of reach of {}: {why}", self.adapter.choice.device);
        self.peers.linked().into_iter().for_each(|peer| self.fail(peer, &what));
    }

    /// Ends all links, and makes no more.
    #[cold]
    pub(super) fn break_down(&mut self, why: impl Display) {
        self.fail_all(&why);
        self.greeter.fault = Some(why.to_string());
    }

    fn read_events(&mut self) {
        let port = self.adapter.choice.port.number;
        while let Some(event) = self.adapter.domain.device().next_event() {
            match event {
                Event::PortDown(number) if number == port => _ = self.port_down.get_or_insert_with(Instant::now),
                Event::PortUp(number) if number == port => self.port_down = None,
                Event::QueuePairFailed(number) => {
                    if let Some(peer) = self.peers.owner(number) {
                        self.reject(peer, "broke its verbs connection, as an access outside registered memory does");
                    }
                }
                Event::Fatal(part) => self.break_down(format_args!("{part} has failed")),
                _ => {}
            }
        }
    }

    /// Reads the adapter's events, and probes the peers whose death would otherwise go unseen.
    pub(super) fn sweep(&mut self, now: Instant) {
        self.next_sweep = now + self.peer_timeout / ROUNDS;
        self.read_events();
        // A port that comes back soon loses nothing, since the adapter retries.
        if self.port_down.is_some_and(|since| now.saturating_duration_since(since) > self.peer_timeout * 3 / 4) {
            self.fail_all("the link has not come back");
        }
        for peer in (0..self.peers.size()).map(Rank) {
            if let Some(link) = self.peers.open(peer)
                && (link.watched || link.rendezvous.is_pending() || link.frames.holds_slots())
                && let Err(cause) = link.frames.probe(&mut self.shared)
            {
                self.post_failed(peer, cause);
            }
        }
    }

    /// Ends the failing links whose last completions have been seen. `emptied` tells whether the poll just before
    /// found the end of the completion queue.
    #[cold]
    pub(super) fn reap(&mut self, emptied: bool, sink: &mut dyn Sink) {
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
            let (cause, closed) = (failure.cause.clone(), failure.closed);
            let link = self.peers.remove(peer, cause.clone()).expect("it has a link");
            let (announced, dialled) = (link.announced, link.dial.is_some());
            link.dismantle(&mut self.shared, &cause);
            if announced && !closed {
                sink.lost(peer, cause);
            } else if dialled && !closed {
                sink.unreachable(peer, cause);
            }
            self.has_work = true;
        }
    }

    /// Polls for nobody until `done` or the deadline.
    fn linger(&mut self, deadline: Instant, mut done: impl FnMut(&mut Self) -> bool) {
        while !done(self) && Instant::now() < deadline {
            if !self.poll(&mut Nobody) && self.arm().is_some() {
                sleep_on([self.completions.as_fd()], DRAIN);
            }
        }
    }
}

impl Drop for Verbs {
    /// Frames that have left must arrive, but destroying a queue pair discards what is not yet acknowledged.
    fn drop(&mut self) {
        if self.adapter.domain.device().is_inherited() {
            return;
        }
        self.shared.closing = true;
        let mut unsettled = self.peers.linked();
        self.linger(Instant::now() + self.peer_timeout, |verbs| {
            unsettled.retain(|&peer| {
                verbs.peers.open(peer).is_some_and(|link| {
                    let settled = link.frames.is_idle() && link.rendezvous.controls.is_empty();
                    !settled && link.frames.make_room(&mut verbs.shared).is_ok()
                })
            });
            unsettled.is_empty()
        });
        self.peers.linked().into_iter().for_each(|peer| self.say_goodbye(peer));
        self.linger(Instant::now() + self.peer_timeout / ROUNDS, |verbs| verbs.greeter.is_idle());
    }
}

struct Nobody;

impl Sink for Nobody {
    fn connected(&mut self, _: Rank) {}
    fn unreachable(&mut self, _: Rank, _: Error) {}
    fn frame(&mut self, _: Rank, _: Header, _: &[u8]) {}
    fn completed(&mut self, _: OpId, _: Result<()>) {}
    fn lost(&mut self, _: Rank, _: Error) {}
}
