//! Dropping the netmod: the wait for what it has sent, and the goodbyes.

use std::os::fd::AsFd;
use std::time::Instant;

use nemra_base::{Error, OpId, Rank, Result};
use nemra_netmod::{Header, Netmod, Sink, sleep_on};

use crate::dial::ROUNDS;
use crate::endpoint::Verbs;
use crate::failure::DRAIN;
use crate::greeter::kind;

impl Verbs {
    /// Makes progress until `done` or the deadline, and discards the events.
    fn linger(&mut self, deadline: Instant, mut done: impl FnMut(&mut Self) -> bool) {
        while !done(self) && Instant::now() < deadline {
            self.tick(Instant::now());
            if !self.poll(&mut Discard) && self.arm().is_some() {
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
                verbs.peers.usable(peer).is_some_and(|link| {
                    let queue = link.connection.as_mut().map(|it| &mut it.queue).filter(|queue| !queue.is_idle());
                    match queue {
                        Some(queue) => queue.make_room(&mut verbs.shared).is_ok(),
                        None => !link.rendezvous.controls.is_empty(),
                    }
                })
            });
            unsettled.is_empty()
        });
        self.peers.linked().into_iter().for_each(|peer| self.say_goodbye(peer, kind::GOODBYE));
        self.linger(Instant::now() + self.rail_timeout / ROUNDS, |verbs| verbs.greeter.is_idle());
    }
}

struct Discard;

impl Sink for Discard {
    fn connected(&mut self, _: Rank) {}
    fn unreachable(&mut self, _: Rank, _: Error) {}
    fn frame(&mut self, _: Rank, _: Header, _: &[u8]) {}
    fn completed(&mut self, _: OpId, _: Result<()>) {}
    fn lost(&mut self, _: Rank, _: Error) {}
}
