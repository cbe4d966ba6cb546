//! Keeping within the budget of connections: who gets the next queue pair, and whose is closed to make room.
//!
//! A dial holds a queue pair until the peer has one for it too. So where the budget is less than the job, dials take at
//! most half of it, or ranks that dial each other in a circle would wait for ever. An open connection can always be closed.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use nemra_base::{Error, Rank, notice};
use nemra_netmod::Sink;

use crate::endpoint::Verbs;
use crate::greeter::Greeting;
use crate::link::State;
use crate::sizes::FEWEST_CONNECTIONS;

/// A connection stays for this long at least, since making it took milliseconds. A peer that has not agreed to close
/// one by then is computing, and the next is asked.
const GRACE: Duration = Duration::from_millis(10);

pub(crate) struct Budget {
    pub(crate) connections: u32,
    /// The peers that this rank is yet to dial, and the hellos that it is yet to answer.
    wanted: VecDeque<Rank>,
    callers: VecDeque<Greeting>,
    /// Whether `admit` may have something to do.
    pub(crate) is_due: bool,
    next_look: Instant,
    is_dials_turn: bool,
    has_given_notice: bool,
}

impl Budget {
    pub(crate) fn new(connections: u32) -> Self {
        Self {
            connections,
            wanted: VecDeque::new(),
            callers: VecDeque::new(),
            is_due: false,
            next_look: Instant::now(),
            is_dials_turn: false,
            has_given_notice: false,
        }
    }

    fn is_awaited(&self) -> bool {
        !self.wanted.is_empty() || !self.callers.is_empty()
    }

    /// Notes that a connection has been answered or has ended.
    pub(crate) fn reconsider(&mut self) {
        self.is_due |= self.is_awaited();
    }

    /// Returns when it next wants a look, since time alone makes a connection old enough to close.
    pub(crate) fn tick(&mut self, now: Instant) -> Option<Instant> {
        if now >= self.next_look {
            self.next_look = now + GRACE;
            self.reconsider();
        }
        self.is_awaited().then_some(self.next_look)
    }

    pub(crate) fn add_caller(&mut self, hello: Greeting) {
        match self.callers.iter_mut().find(|earlier| earlier.from == hello.from) {
            Some(earlier) => *earlier = hello,
            None => self.callers.push_back(hello),
        }
        self.is_due = true;
    }
}

impl Verbs {
    /// Sees to it that a link without a connection gets one.
    #[cold]
    pub(crate) fn want(&mut self, peer: Rank) {
        let Some(link) = self.peers.link(peer).filter(|link| matches!(link.state, State::Idle)) else { return };
        if !std::mem::replace(&mut link.wanted, true) {
            self.budget.wanted.push_back(peer);
            if self.budget.wanted.len() == 1
                && self.budget.callers.is_empty()
                && self.has_room()
                && self.free_dials() > 0
            {
                self.dial_next();
            }
            self.budget.reconsider();
        }
    }

    fn has_room(&self) -> bool {
        self.peers.connection_count() < self.budget.connections as usize
    }

    fn free_dials(&self) -> usize {
        let calling = self.peers.connected().filter(|link| matches!(link.state, State::Calling)).count();
        let Budget { connections, .. } = self.budget;
        (if connections < self.peers.size() { connections / 2 } else { connections } as usize).saturating_sub(calling)
    }

    /// Whether a dial waits for another to end.
    pub(crate) fn are_dials_scarce(&self) -> bool {
        !self.budget.wanted.is_empty() && self.free_dials() == 0
    }

    fn is_idle(&mut self, peer: Rank) -> bool {
        self.peers.link(peer).is_some_and(|link| matches!(link.state, State::Idle))
    }

    /// Hands out the queue pairs that are free, in turns to callers and to dials, and asks for as many more as needed.
    ///
    /// It comes first in a poll, so whoever waited for a connection has been able to send before that is closed again.
    #[cold]
    pub(crate) fn admit(&mut self, sink: &mut dyn Sink) {
        while self.has_room() {
            let may_dial = !self.budget.wanted.is_empty() && self.free_dials() > 0;
            if may_dial && (self.budget.is_dials_turn || self.budget.callers.is_empty()) {
                self.budget.is_dials_turn = false;
                self.dial_next();
            } else if let Some(hello) = self.budget.callers.pop_front() {
                self.budget.is_dials_turn = true;
                self.answer(hello, sink);
            } else {
                break;
            }
        }
        self.budget.is_due = false;
        let Self { peers, budget, .. } = self;
        budget.wanted.retain(|&peer| {
            peers.link(peer).is_some_and(|link| {
                link.wanted = matches!(link.state, State::Idle);
                link.wanted
            })
        });
        self.close_for_room(self.budget.callers.len() + self.budget.wanted.len().min(self.free_dials()));
    }

    fn answer(&mut self, hello: Greeting, sink: &mut dyn Sink) {
        let peer = Rank(hello.from);
        if self.peers.link(peer).is_none_or(|link| (link.life, link.generation) != (hello.life, hello.generation)) {
            return;
        }
        match if self.is_idle(peer) { self.make_connection(peer) } else { Ok(()) } {
            Ok(()) => self.join(peer, &hello, sink),
            Err(cause) if self.shrink_budget(&cause) => self.budget.callers.push_front(hello),
            Err(cause) => self.refuse(peer, &hello.card, &cause),
        }
    }

    fn dial_next(&mut self) {
        let Some(peer) = self.budget.wanted.pop_front() else { return };
        let result = if self.is_idle(peer) { self.make_connection(peer) } else { Ok(()) };
        if result.as_ref().is_err_and(|cause| self.shrink_budget(cause)) {
            return self.budget.wanted.push_front(peer);
        }
        let Some(link) = self.peers.link(peer) else { return };
        link.wanted = false;
        match result {
            Ok(()) => self.start_dial(peer),
            Err(cause) => self.give_up_for_room(peer, cause),
        }
    }

    /// Makes do with the queue pairs that this rank has, if some of them can be closed. Other jobs may hold the rest.
    fn shrink_budget(&mut self, cause: &Error) -> bool {
        let held = self.peers.connection_count() as u32;
        let can = held >= FEWEST_CONNECTIONS && self.peers.connected().any(|it| !matches!(it.state, State::Calling));
        if can {
            if !std::mem::replace(&mut self.budget.has_given_notice, true) {
                notice(
                    self.rank,
                    format_args!("keeps at most {held} verbs connections, and closes idle ones: {cause}"),
                );
            }
            self.budget.connections = held;
        }
        can
    }

    /// Begins to close the connections that were used least recently, until `needed` are about to end.
    fn close_for_room(&mut self, needed: usize) {
        if needed == 0 {
            return;
        }
        let now = Instant::now();
        let (mut ending, mut open) = (0, Vec::new());
        for link in self.peers.connected() {
            let is_recent = link.connection.as_ref().is_some_and(|it| now < it.since + GRACE);
            match link.state {
                State::Open if !is_recent => {
                    open.push((link.is_waiting() || link.transfers.has_posted(), link.last_used(), link.peer));
                }
                State::Closing(_) | State::Failing(_) => ending += usize::from(is_recent),
                _ => {}
            }
        }
        open.sort_unstable();
        for (.., peer) in open.into_iter().take(needed.saturating_sub(ending)) {
            self.peers.link(peer).expect("it is open").begin_close();
            self.push(peer);
        }
    }
}
