//! Finding and delivering what has arrived.
//!
//! A rank polls the rings of its few busy peers directly, and learns of all others through its doorbell. So neither
//! the time of a poll nor the memory that it touches grows with idle peers.

use nemra_base::{Error, Rank};
use nemra_netmod::Sink;

use super::bulk::Malformed;
use super::link::{Label, State, kind, read_body};
use super::shm::{Shm, link};
use crate::ring::Consumer;
use crate::sync::{Ordering, fence, heavy_fence, light_fence};

/// The most rings that are polled directly.
const MOST_WATCHED: usize = 8;
/// The most slots that one poll takes from one ring.
const BATCH: usize = 64;
/// Blocks go back in the course of a batch, so that their sender can refill them before this rank runs dry.
const RELEASE_EVERY: usize = 8;
/// After this many doorbells that found no place among the watched rings, the idle ones give theirs up.
const REVIEW_AFTER: u32 = 1024;

impl Shm {
    /// Delivers what has arrived, and does the deferred work. Returns whether anything moved.
    #[inline(always)]
    pub(super) fn deliver<S: Sink + ?Sized>(&mut self, sink: &mut S) -> bool {
        let mut moved = false;
        for index in 0..self.watched.len() {
            let peer = self.watched[index];
            if link(&mut self.links, peer).incoming.is_ready() {
                self.drain(peer, sink, light_fence);
                moved = true;
            }
        }
        if self.deferred.pending || self.bell.is_rung() {
            moved |= self.poll_rest(sink);
        }
        moved
    }

    /// Delivers a batch of slots, and returns whether the ring may hold more.
    #[inline]
    pub(super) fn drain<S: Sink + ?Sized>(&mut self, peer: Rank, sink: &mut S, fence: impl FnOnce()) -> bool {
        let link = link(&mut self.links, peer);
        let (mut taken, mut has_enough) = (0, false);
        while taken < BATCH && !has_enough {
            if link.incoming.peek(|label, _| Label::unpack(label).kind) == Some(kind::INLINE) {
                let before = taken;
                (taken, has_enough) = deliver_inline(&mut link.incoming, peer, sink, taken);
                if taken != before {
                    continue;
                }
            }
            let bulk = &mut link.bulk;
            let Some(outcome) = link.incoming.peek(|label, contents| {
                let label = Label::unpack(label);
                // SAFETY: taking in a transfer's note or data needs no block.
                unsafe {
                    read_body(
                        &mut link.blocks,
                        &mut self.common,
                        label,
                        contents,
                        #[inline(always)]
                        |body, copier, common| {
                            if label.kind <= kind::POOLED {
                                sink.shared_frame(peer, label.header(contents), body, copier);
                                return Some(Ok(()));
                            }
                            self.deferred.note_transfers(peer);
                            Some(bulk.receive(peer, label.kind, body, copier, common))
                        },
                    )
                }
            }) else {
                break;
            };
            if let Err(Malformed(why)) = outcome.unwrap_or(Err(Malformed("its body lies nowhere"))) {
                let what = format_args!("sent a malformed slot through shm: {why}");
                self.deferred.note_loss(peer, Error::peer_failed(peer, what));
                break;
            }
            link.incoming.advance();
            taken += 1;
            if taken.is_multiple_of(RELEASE_EVERY) {
                link.incoming.release_early();
            }
            has_enough = sink.has_enough() || link.bulk.wants_turn(taken);
        }
        link.active = true;
        if link.incoming.release(fence) {
            link.wake_peer(&self.node);
        }
        taken == BATCH || has_enough
    }

    #[inline(never)]
    fn poll_rest<S: Sink + ?Sized>(&mut self, sink: &mut S) -> bool {
        let mut moved = false;
        self.bell.take(|member| moved |= self.answer_bell(member, sink));
        if self.deferred.pending {
            moved |= self.run_deferred(sink);
        }
        moved
    }

    fn answer_bell<S: Sink + ?Sized>(&mut self, member: usize, sink: &mut S) -> bool {
        let peer = self.node.members.get(member).map(|member| Rank(member.rank));
        let Some(peer) = peer.filter(|&peer| self.shares_memory_with(peer)) else { return false };
        if let Err(cause) = self.open_link(peer) {
            self.deferred.note_loss(peer, cause);
        }
        if !self.announce(peer, sink) {
            return false;
        }
        self.consider_watching(peer);
        if self.drain(peer, sink, || fence(Ordering::SeqCst)) && link(&mut self.links, peer).incoming.is_ready() {
            self.bell.ring(member);
        }
        true
    }

    /// Tells the sink of a peer that it has not heard of, and returns whether the peer is up.
    pub(super) fn announce<S: Sink + ?Sized>(&mut self, peer: Rank, sink: &mut S) -> bool {
        let link = link(&mut self.links, peer);
        if let State::Unused = link.state {
            link.state = State::Up;
            self.in_use.push(peer);
            sink.connected(peer);
        }
        !link.is_down()
    }

    fn consider_watching(&mut self, peer: Rank) {
        if !self.light_fences || link(&mut self.links, peer).is_watched {
            return;
        }
        if self.watched.len() == MOST_WATCHED {
            self.passed_over += 1;
            if self.passed_over.is_multiple_of(REVIEW_AFTER) {
                self.unwatch_idle();
            }
            return;
        }
        let link = link(&mut self.links, peer);
        link.is_watched = true;
        link.incoming.set_watched(true);
        self.watched.push(peer);
    }

    /// Moves the rings that have been idle since the last review back to the doorbell.
    fn unwatch_idle(&mut self) {
        let mut leaving = false;
        for &peer in &self.watched {
            let link = link(&mut self.links, peer);
            if !std::mem::take(&mut link.active) {
                link.is_watched = false;
                link.incoming.set_watched(false);
                leaving = true;
            }
        }
        if leaving {
            // Pairs with the light fence in `Producer::is_watched`.
            heavy_fence();
        }
        self.watched.retain(|&peer| {
            let link = link(&mut self.links, peer);
            if !link.is_watched && link.incoming.is_ready() {
                self.bell.ring(link.member);
            }
            link.is_watched
        });
    }
}

/// Delivers the run of inline frames at the ring's head. Returns `taken` with their number added, and whether the sink
/// has enough. It is a function of its own so that the loop's state stays in registers.
#[inline(never)]
fn deliver_inline<S: Sink + ?Sized>(ring: &mut Consumer<'_>, peer: Rank, sink: &mut S, taken: usize) -> (usize, bool) {
    for taken in taken..BATCH {
        let delivered = ring.peek(
            #[inline(always)]
            |label, contents| {
                let label = Label::unpack(label);
                let body = contents.bytes.get(..label.len).filter(|_| label.kind == kind::INLINE);
                body.map(|body| sink.frame(peer, label.header(contents), body)).is_some()
            },
        );
        if delivered != Some(true) {
            return (taken, false);
        }
        ring.advance();
        if sink.has_enough() {
            return (taken + 1, true);
        }
    }
    (BATCH, false)
}
