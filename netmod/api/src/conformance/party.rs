//! One side of a case: its netmod, what the netmod has reported, and the link to the other side.

use std::cell::Cell;
use std::collections::{HashMap, HashSet, VecDeque};
use std::fs::File;
use std::io::{Read, Write};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};
use std::time::{Duration, Instant};

use nix::poll::{PollFd, PollFlags, poll};

use super::{Open, Scale};
use crate::{Frame, Header, Netmod, Outcome, PackedFrame, Portion, Setup, Sink, Ticket, sleep_on};
use nemra_base::{Error, JobKey, OpId, Rank, RawBuf, Result, nonce};

const TIMEOUT: Duration = Duration::from_secs(90);
pub(super) const PEER_TIMEOUT: Duration = Duration::from_secs(3);

/// The events so far. It panics at any that the contract forbids.
#[derive(Default)]
pub(super) struct Log {
    pub(super) connected: bool,
    pub(super) unreachable: bool,
    pub(super) lost: Option<Error>,
    pub(super) closed: bool,
    pub(super) frames: VecDeque<(Header, Vec<u8>)>,
    pub(super) pending: HashSet<OpId>,
    results: HashMap<OpId, Result<()>>,
    /// Where lent data may go, and the header that it was last asked for with.
    room: (Vec<u8>, Option<Header>),
}

impl Sink for Log {
    fn connected(&mut self, _: Rank) {
        assert!(!self.connected, "connected twice");
        self.connected = true;
    }

    fn unreachable(&mut self, _: Rank, cause: Error) {
        assert!(!self.connected, "a connected peer is unreachable: {cause}");
        self.unreachable = true;
    }

    fn frame(&mut self, _: Rank, header: Header, body: &[u8]) {
        assert!(self.connected && self.lost.is_none() && !self.closed, "a frame from a peer that is not connected");
        self.frames.push_back((header, body.to_vec()));
    }

    fn room(&mut self, _: Rank, header: Header) -> &mut [MaybeUninit<u8>] {
        self.room = (Vec::with_capacity(20_000), Some(header));
        self.room.0.spare_capacity_mut()
    }

    unsafe fn filled(&mut self, peer: Rank, len: usize) {
        let (mut body, header) = std::mem::take(&mut self.room);
        assert!(len <= body.capacity(), "more was filled than there was room for");
        // SAFETY: the caller has written that much.
        unsafe { body.set_len(len) };
        self.frame(peer, header.expect("room was asked for"), &body);
    }

    fn completed(&mut self, op: OpId, result: Result<()>) {
        assert!(self.pending.remove(&op), "{op:?} completed, but was not pending");
        self.results.insert(op, result);
    }

    fn lost(&mut self, peer: Rank, cause: Error) {
        assert!(self.connected && self.lost.is_none() && !self.closed, "lost a peer that was not connected: {cause}");
        assert_eq!(cause.peer(), Some(peer), "the error must name the peer: {cause}");
        self.lost = Some(cause);
    }

    fn broken(&mut self, peer: Rank, cause: Error) {
        self.silent(peer, cause);
    }

    fn silent(&mut self, peer: Rank, cause: Error) {
        if self.connected { self.lost(peer, cause) } else { self.unreachable(peer, cause) }
    }
}

pub(super) struct Party {
    pub(super) peer: Rank,
    pub(super) peer_card: Vec<u8>,
    pub(super) log: Log,
    netmod: Option<Box<dyn Netmod>>,
    /// Memory lent to the netmod. Declared after it, so that it outlives the netmod when a case panics.
    lent: Vec<Vec<u8>>,
    link: File,
    scale: Scale,
    next_op: u32,
}

impl Party {
    pub(super) fn new(rank: Rank, link: OwnedFd, scale: Scale, open: Open<'_>) -> Self {
        let mut party = Self {
            peer: Rank(1 - rank.0),
            peer_card: Vec::new(),
            log: Log::default(),
            netmod: None,
            lent: Vec::new(),
            link: link.into(),
            scale,
            next_op: 0,
        };
        let mine = nonce();
        let secret: Vec<u8> = party.swap_idle(&mine).iter().zip(mine).map(|(theirs, mine)| theirs ^ mine).collect();
        let mut setup = Setup::new(rank, 2, JobKey::from_secret(&secret));
        setup.settings.set("peer_timeout", &format!("{}ms", PEER_TIMEOUT.as_millis())).expect("it is a duration");
        let netmod = open(&setup);
        party.peer_card = party.swap_idle(&netmod.card());
        party.netmod = Some(netmod);
        party
    }

    pub(super) fn is_first(&self) -> bool {
        self.peer == Rank(1)
    }

    pub(super) fn scaled(&self, full: usize, small: usize) -> usize {
        if self.scale == Scale::Full { full } else { small }
    }

    pub(super) fn netmod(&mut self) -> &mut dyn Netmod {
        self.netmod.as_deref_mut().expect("the netmod is open")
    }

    pub(super) fn drop_netmod(&mut self) {
        self.netmod = None;
    }

    /// Keeps `bytes` alive for as long as the netmod.
    pub(super) fn lend(&mut self, bytes: Vec<u8>) -> RawBuf {
        self.lent.push(bytes);
        RawBuf::of_mut(self.lent.last_mut().expect("just pushed"))
    }

    /// What a lent buffer holds, while no operation is writing it.
    pub(super) fn read(&self, lent: RawBuf) -> Vec<u8> {
        // SAFETY: `lent` keeps the memory alive, and the cases read it only between operations.
        unsafe { lent.as_slice() }.to_vec()
    }

    pub(super) fn new_op(&mut self) -> OpId {
        self.next_op += 1;
        self.log.pending.insert(OpId(self.next_op));
        OpId(self.next_op)
    }

    pub(super) fn poll(&mut self) -> bool {
        self.netmod.as_mut().is_some_and(|netmod| netmod.poll(&mut self.log))
    }

    /// Polls until `done`. It sleeps whenever nothing moves, so a missed wake-up fails the case.
    pub(super) fn wait(&mut self, what: &str, mut done: impl FnMut(&mut Self) -> bool) {
        self.wait_with_link(what, false, &mut done);
    }

    fn wait_with_link(&mut self, what: &str, link_wakes: bool, done: &mut dyn FnMut(&mut Self) -> bool) {
        let deadline = Instant::now() + TIMEOUT;
        loop {
            let moved = self.poll();
            if done(self) {
                return;
            }
            let now = Instant::now();
            assert!(now < deadline, "timed out waiting for {what}; lost: {:?}", self.log.lost);
            let link = link_wakes.then(|| self.link.as_fd());
            let Some(netmod) = &mut self.netmod else {
                sleep_on(link, deadline - now);
                continue;
            };
            let wake = netmod.tick(now).map_or(deadline, |timer| timer.min(deadline));
            if !moved && let Some(descriptor) = netmod.arm() {
                sleep_on([descriptor].into_iter().chain(link), wake.saturating_duration_since(now));
                assert!(Instant::now() < deadline, "slept through {what}");
            }
        }
    }

    /// Exchanges a few bytes with the other side, and makes no call on the netmod meanwhile.
    pub(super) fn swap_idle(&mut self, mine: &[u8]) -> Vec<u8> {
        self.tell(mine);
        self.hear()
    }

    /// Exchanges a few bytes with the other side, and polls meanwhile.
    pub(super) fn swap(&mut self, mine: &[u8]) -> Vec<u8> {
        self.tell(mine);
        self.wait_with_link("the other side", true, &mut |party| readable(party.link.as_fd(), Duration::ZERO));
        self.hear()
    }

    pub(super) fn meet(&mut self) {
        self.swap(&[]);
    }

    fn tell(&mut self, bytes: &[u8]) {
        let message = [&(bytes.len() as u32).to_le_bytes(), bytes].concat();
        self.link.write_all(&message).expect("the other side is there");
    }

    fn hear(&mut self) -> Vec<u8> {
        assert!(readable(self.link.as_fd(), TIMEOUT), "the other side is silent");
        let mut len = [0; 4];
        self.link.read_exact(&mut len).expect("the other side is there");
        let mut bytes = vec![0; u32::from_le_bytes(len) as usize];
        self.link.read_exact(&mut bytes).expect("the other side is there");
        bytes
    }

    pub(super) fn dial(&mut self) {
        let (peer, card) = (self.peer, self.peer_card.clone());
        self.netmod().connect(peer, &card).expect("the card is usable");
    }

    /// Connects the two. Only the first dials, so the second never shows its netmod a card.
    pub(super) fn connect(&mut self) {
        if self.is_first() {
            self.dial();
        }
        self.wait("the connection", |party| party.log.connected);
        self.meet();
    }

    pub(super) fn try_send(&mut self, frame: Frame<'_>) -> Outcome {
        let (peer, op) = (self.peer, self.new_op());
        let outcome = self.netmod().try_send(peer, frame, Some(op));
        if outcome != Outcome::Queued {
            self.log.pending.remove(&op);
        }
        outcome
    }

    pub(super) fn send(&mut self, frame: Frame<'_>) {
        if self.try_send(frame) == Outcome::Refused {
            self.wait("room for a frame", |party| party.try_send(frame) != Outcome::Refused);
        }
    }

    pub(super) fn send_packed(&mut self, header: Header, prefix: &[u8], payload: &[u8]) {
        let (peer, packings) = (self.peer, Cell::new(0));
        let pack = &|room: &mut [u8]| {
            room.copy_from_slice(payload);
            packings.update(|count| count + 1);
        };
        let frame = PackedFrame { header, prefix, len: payload.len(), pack };
        self.wait("room for a frame", |party| party.netmod().try_send_packed(peer, frame, None) != Outcome::Refused);
        assert_eq!(packings.get(), 1, "a frame must be packed once");
    }

    /// Sends `lead`, and then `bytes` without a copy.
    pub(super) fn send_lent(&mut self, lead: Frame<'_>, rest: Header, bytes: Vec<u8>) {
        let (peer, data, op) = (self.peer, self.lend(bytes), self.new_op());
        // SAFETY: lent memory outlives the netmod.
        let attempt = |party: &mut Self| unsafe { party.netmod().try_send_zero_copy(peer, lead, rest, data, op) };
        let mut outcome = attempt(self);
        if outcome == Outcome::Refused {
            self.wait("room for lent data", |party| {
                outcome = attempt(party);
                outcome != Outcome::Refused
            });
        }
        if outcome == Outcome::Sent {
            self.log.pending.remove(&op);
        }
    }

    pub(super) fn receive(&mut self) -> (Header, Vec<u8>) {
        if self.log.frames.is_empty() {
            self.wait("a frame", |party| !party.log.frames.is_empty());
        }
        self.log.frames.pop_front().expect("one has arrived")
    }

    /// Offers `bytes`, and sends the ticket in a frame as the channel does.
    pub(super) fn offer(&mut self, bytes: Vec<u8>) -> OpId {
        let (ticket, op) = self.offer_quietly(bytes);
        self.send(Frame::new(Header { handler: 0, word: 0 }, bytemuck::bytes_of(&ticket)));
        op
    }

    pub(super) fn offer_quietly(&mut self, bytes: Vec<u8>) -> (Ticket, OpId) {
        let (peer, from, op) = (self.peer, self.lend(bytes), self.new_op());
        // SAFETY: lent memory outlives the netmod.
        (unsafe { self.netmod().offer(peer, from, op) }, op)
    }

    pub(super) fn receive_ticket(&mut self) -> Ticket {
        bytemuck::pod_read_unaligned(&self.receive().1)
    }

    pub(super) fn fetch(&mut self, ticket: Ticket, into: RawBuf) -> OpId {
        self.fetch_portion(ticket, Portion::LAST, into)
    }

    pub(super) fn fetch_portion(&mut self, ticket: Ticket, portion: Portion, into: RawBuf) -> OpId {
        let (peer, op) = (self.peer, self.new_op());
        // SAFETY: the cases fetch only into lent memory, which outlives the netmod.
        unsafe { self.netmod().fetch(peer, ticket, portion, into, op) };
        op
    }

    pub(super) fn result(&mut self, op: OpId) -> Result<()> {
        if self.log.pending.contains(&op) {
            self.wait("an operation", |party| !party.log.pending.contains(&op));
        }
        self.log.results.remove(&op).expect("it has completed")
    }

    pub(super) fn drain(&mut self) {
        self.wait("all operations", |party| party.log.pending.is_empty());
    }

    pub(super) fn finish(mut self) {
        if self.netmod.is_some() {
            self.drain();
        }
        self.meet();
        assert!(self.log.frames.is_empty(), "frames arrived that were never sent");
    }
}

pub(super) fn readable(descriptor: impl AsFd, within: Duration) -> bool {
    let deadline = Instant::now() + within;
    loop {
        // A signal, or io_uring's task work, may end a sleep early.
        sleep_on([descriptor.as_fd()], deadline.saturating_duration_since(Instant::now()));
        let ready = poll(&mut [PollFd::new(descriptor.as_fd(), PollFlags::POLLIN)], 0u8) == Ok(1);
        if ready || Instant::now() >= deadline {
            return ready;
        }
    }
}

/// Bytes that differ from those of any other seed or offset.
pub(super) fn pattern(seed: usize, len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len.next_multiple_of(8)];
    for (index, word) in bytes.chunks_exact_mut(8).enumerate() {
        let mixed = (index as u64 + ((seed as u64) << 32) + seed as u64 + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        word.copy_from_slice(&mixed.to_le_bytes());
    }
    bytes.truncate(len);
    bytes
}
