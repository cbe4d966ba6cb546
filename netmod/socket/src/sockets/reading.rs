//! Which links are read how: quiet ones through the reactor, and *hot* ones directly, by every poll.

use nemra_base::Rank;
use nemra_netmod::Sink;
use nemra_uring::{Event, Readiness};

use super::Sockets;
use crate::Family;
use crate::link::{Loss, Reader};
use crate::outbox::Flow;
use crate::reactor::Token;

/// Polls read a link themselves once it has been the only one to deliver, this many times in a row...
const STREAK: u32 = 4;
/// ...with no more rounds than this in between.
const STREAK_GAP: u64 = 1 << 16;
/// They stop after this many misses. A read in vain is one.
const MOST_MISSES: u32 = 1024;
/// What a read in vain adds while several links are read, and what a delivery by another link adds.
const MISSES_PER_RIVAL: u32 = 64;
/// The most events that one poll handles.
const EVENTS: usize = 256;

/// The link that delivered last, how often in a row, and in which round.
pub(super) struct Streak {
    peer: Rank,
    length: u32,
    round: u64,
}

impl Streak {
    pub(super) fn new(me: Rank) -> Self {
        Self { peer: me, length: 0, round: 0 }
    }
}

impl<F: Family> Sockets<F> {
    /// Has every poll read a link, as soon as the reactor has let go of it.
    pub(super) fn heat(&mut self, peer: Rank) {
        let Some(link) = &mut self.links[peer.index()] else { return };
        link.wake(&mut self.reactor);
        if link.reader == Reader::Nobody {
            (link.reader, link.misses) = (Reader::Poll, 0);
            self.hot.push(peer);
        }
    }

    /// Reads the hot links, and returns whether anything came.
    #[inline]
    pub(super) fn read_hot(&mut self, sink: &mut dyn Sink) -> bool {
        let mut moved = false;
        let cost = if self.hot.len() > 1 { MISSES_PER_RIVAL } else { 1 };
        // Backwards, since links leave the list on the way.
        for index in (0..self.hot.len()).rev() {
            let peer = self.hot[index];
            let Some(link) = self.links[peer.index()].as_mut().filter(|link| !link.is_pausing() || sink.must_drain())
            else {
                continue;
            };
            match link.receive::<F>(None, &mut self.shared, sink) {
                Ok(true) => {
                    (link.misses, self.streak.length, moved) = (0, 0, true);
                    self.schedule(peer);
                }
                Ok(false) if link.is_broken() => self.lose(peer, Loss::Closed),
                Ok(false) if link.misses < MOST_MISSES => link.misses += cost,
                Ok(false) => {
                    link.rest(&mut self.reactor);
                    self.hot.swap_remove(index);
                }
                Err(loss) => self.lose(peer, loss),
            }
        }
        moved
    }

    pub(super) fn handle_events(&mut self, sink: &mut dyn Sink) {
        for _ in 0..EVENTS {
            match self.reactor.next_event() {
                Some((Token::Link(peer, serial), event)) => self.handle_link_event(peer, serial, event, sink),
                Some((token, event)) => self.connector.handle(token, event, &mut self.reactor),
                None => break,
            }
        }
    }

    fn handle_link_event(&mut self, peer: Rank, serial: u16, event: Event, sink: &mut dyn Sink) {
        let Some(link) = self.links[peer.index()].as_mut().filter(|link| link.serial == serial) else { return };
        match event {
            Event::Received => match link.receive::<F>(self.reactor.received(), &mut self.shared, sink) {
                Ok(_) => self.note_delivery(peer),
                Err(loss) => self.lose(peer, loss),
            },
            Event::Stopped if link.reader == Reader::Reactor => link.rest(&mut self.reactor),
            Event::Stopped => {
                link.reader = Reader::Nobody;
                self.heat(peer);
            }
            Event::Ready(Readiness::Writable) => {
                link.awaits_room = false;
                if !link.is_broken() {
                    link.outbox.flow = Flow::Open;
                }
            }
            Event::Ready(readiness) => {
                link.awaits_hangup &= readiness != Readiness::HungUp;
                self.heat(peer);
            }
            Event::Ended(result) => self.lose(peer, result.map_or_else(Loss::Failed, |()| Loss::Closed)),
        }
        self.schedule(peer);
    }

    /// Heats a link that alone is busy, and counts misses against the hot ones if it is not alone.
    fn note_delivery(&mut self, peer: Rank) {
        let goes_on = self.streak.peer == peer && self.round - self.streak.round <= STREAK_GAP;
        let length = if goes_on { self.streak.length.saturating_add(1) } else { 1 };
        self.streak = Streak { peer, length, round: self.round };
        if length >= STREAK && self.hot.is_empty() {
            self.streak.length = 0;
            return self.heat(peer);
        }
        for rival in &self.hot {
            if let Some(link) = &mut self.links[rival.index()] {
                link.misses = link.misses.saturating_add(MISSES_PER_RIVAL);
            }
        }
    }

    /// Leaves all links to the reactor, before a sleep. Returns false if one is broken, and must be read first.
    pub(super) fn cool_all(&mut self) -> bool {
        while let Some(peer) = self.hot.last() {
            match &mut self.links[peer.index()] {
                Some(link) if link.is_broken() => return false,
                Some(link) => link.rest(&mut self.reactor),
                None => {}
            }
            self.hot.pop();
        }
        // A rank that sleeps between frames gains nothing from reading directly.
        self.streak.length = 0;
        true
    }
}
