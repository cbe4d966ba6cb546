//! One rank's netmod. Copy this file to start a new one.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;

use nemra_base::{Error, OpId, Rank, RawBuf, Result};
use nemra_netmod::{Frame, Header, Limits, Netmod, Outcome, PackedFrame, Portion, Rail, Sink, Ticket};
use nix::sys::eventfd::{EfdFlags, EventFd};

use crate::fabric::{Epoch, Fabric, Packet};

enum Link {
    Dialling(Epoch),
    Up(Epoch),
    Down(Error),
}

/// An open offer or fetch.
struct Transfer {
    memory: RawBuf,
    op: OpId,
}

/// A rank's netmod on a [`Fabric`]. Dropping it simulates the rank's death.
pub struct Sim {
    name: &'static str,
    rank: Rank,
    fabric: Fabric,
    links: BTreeMap<Rank, Link>,
    /// The peers that it has ever been connected to.
    met: BTreeSet<Rank>,
    offers: BTreeMap<(Rank, u64), Transfer>,
    fetches: BTreeMap<(Rank, u64), Transfer>,
    next_id: u64,
    /// Events go to the sink only during `poll`, so completions wait here.
    completions: Vec<(OpId, Result<()>)>,
    /// The operations of frames that count as queued until the next poll.
    queued: Vec<(Rank, OpId)>,
    refused: BTreeSet<Rank>,
    wake: Option<Arc<EventFd>>,
    frames_sent: u64,
    bytes_sent: u64,
}

impl Sim {
    /// Puts `rank` on the fabric.
    pub fn open(fabric: &Fabric, rank: Rank) -> Self {
        Self {
            name: "sim",
            rank,
            fabric: fabric.clone(),
            links: BTreeMap::new(),
            met: BTreeSet::new(),
            offers: BTreeMap::new(),
            fetches: BTreeMap::new(),
            next_id: 0,
            completions: Vec::new(),
            queued: Vec::new(),
            refused: BTreeSet::new(),
            wake: None,
            frames_sent: 0,
            bytes_sent: 0,
        }
    }

    /// Makes it pass for another kind of netmod.
    pub fn named(mut self, name: &'static str) -> Self {
        self.name = name;
        self
    }

    pub(crate) fn push(&self, peer: Rank, packet: Packet) {
        let mut wire = self.fabric.wire();
        let epoch = match self.links.get(&peer) {
            Some(Link::Dialling(epoch) | Link::Up(epoch)) => *epoch,
            Some(Link::Down(_)) | None => wire.epoch(self.rank, peer),
        };
        wire.push(self.rank, peer, epoch, packet);
    }

    /// Dials a peer, and takes the connection for made.
    pub(crate) fn connect_at_once(&mut self, peer: Rank) -> Result<()> {
        match self.links.get(&peer) {
            Some(Link::Down(cause)) => return Err(cause.clone()),
            Some(Link::Up(_)) => {}
            Some(Link::Dialling(_)) | None => {
                self.links.insert(peer, Link::Up(self.fabric.wire().dial(self.rank, peer)));
            }
        }
        Ok(())
    }

    pub(crate) fn is_up(&self, peer: Rank) -> bool {
        matches!(self.links.get(&peer), Some(Link::Up(_)))
    }

    /// Sends a frame of any length, and returns false if it is refused.
    pub(crate) fn transmit(&mut self, peer: Rank, frame: Frame<'_>) -> bool {
        let pack = &|room: &mut [u8]| room.copy_from_slice(frame.payload);
        self.transmit_packed(
            peer,
            PackedFrame { header: frame.header, prefix: frame.prefix, len: frame.payload.len(), pack },
        )
    }

    pub(crate) fn transmit_packed(&mut self, peer: Rank, frame: PackedFrame<'_>) -> bool {
        if !self.is_up(peer) {
            return false;
        }
        let mut wire = self.fabric.wire();
        if !wire.has_room(self.rank, peer) || wire.refuses() {
            self.refused.insert(peer);
            return false;
        }
        self.refused.remove(&peer);
        let mut body = vec![0; frame.body_len()];
        frame.write_body(&mut body);
        drop(wire);
        self.push(peer, Packet::Frame(frame.header, body));
        self.frames_sent += 1;
        self.bytes_sent += frame.body_len() as u64;
        true
    }

    /// The outcome of a frame that has been transmitted.
    fn accept(&mut self, peer: Rank, op: Option<OpId>) -> Outcome {
        if !self.fabric.wire().delays() {
            return Outcome::Sent;
        }
        self.queued.extend(op.map(|op| (peer, op)));
        Outcome::Queued
    }

    /// Names a new transfer, or fails it if its peer is gone.
    fn admit(&mut self, peer: Rank, op: OpId) -> Option<u64> {
        if let Some(Link::Down(cause)) = self.links.get(&peer) {
            self.completions.push((op, Err(cause.clone())));
            return None;
        }
        assert!(self.is_up(peer), "a transfer needs a connection");
        self.next_id += 1;
        Some(self.next_id)
    }

    fn cut_off(&mut self, peer: Rank, cause: Error) {
        self.push(peer, Packet::Hangup);
        self.disconnect(peer, &cause);
        self.links.insert(peer, Link::Down(cause));
    }

    /// Ends a connection or a dial so that another can be made, and returns why its transfers have failed.
    fn break_link(&mut self, peer: Rank) -> Error {
        let cause = Error::peer_failed(peer, format_args!("has stopped answering over {}", self.name));
        self.disconnect(peer, &cause);
        let unsent = self.queued.extract_if(.., |(other, _)| *other == peer);
        self.completions.extend(unsent.map(|(_, op)| (op, Err(cause.clone()))));
        cause
    }

    /// Fails the peer's transfers. Only `poll` touches their memory, so forgetting them is the fence.
    fn disconnect(&mut self, peer: Rank, cause: &Error) {
        for transfers in [&mut self.offers, &mut self.fetches] {
            transfers.retain(|&(owner, _), transfer| {
                if owner == peer {
                    self.completions.push((transfer.op, Err(cause.clone())));
                }
                owner != peer
            });
        }
        self.links.remove(&peer);
    }

    fn welcome(&mut self, peer: Rank, epoch: Epoch, sink: &mut (impl Sink + ?Sized)) {
        self.links.insert(peer, Link::Up(epoch));
        self.met.insert(peer);
        self.push(peer, Packet::Accept(epoch));
        sink.connected(peer);
    }

    fn has_completions(&self) -> bool {
        !(self.queued.is_empty() && self.completions.is_empty())
    }

    pub(crate) fn poll_into(&mut self, sink: &mut (impl Sink + ?Sized)) -> bool {
        let packets = self.fabric.wire().take(self.rank);
        let moved = !packets.is_empty() || self.has_completions();
        for (peer, packet) in packets {
            if let Err(what) = self.receive(peer, packet, sink) {
                let cause = Error::peer_failed(peer, what);
                self.cut_off(peer, cause.clone());
                sink.lost(peer, cause);
            }
        }
        self.queued.drain(..).for_each(|(_, op)| sink.completed(op, Ok(())));
        self.completions.drain(..).for_each(|(op, result)| sink.completed(op, result));
        moved
    }

    /// Acts on one packet. An error says why the peer is lost.
    fn receive(&mut self, peer: Rank, packet: Packet, sink: &mut (impl Sink + ?Sized)) -> Result<(), &'static str> {
        match (self.links.get(&peer), packet) {
            (None, Packet::Dial(epoch)) => self.welcome(peer, epoch, sink),
            (Some(&Link::Dialling(own)), Packet::Dial(epoch) | Packet::Accept(epoch)) if epoch >= own => {
                self.welcome(peer, epoch, sink);
            }
            (Some(&Link::Up(own)), Packet::Dial(epoch)) if epoch > own => {
                sink.broken(peer, self.break_link(peer));
                self.welcome(peer, epoch, sink);
            }
            (Some(&(Link::Dialling(own) | Link::Up(own))), Packet::Break(epoch)) if epoch >= own => {
                sink.broken(peer, self.break_link(peer));
            }
            (Some(Link::Down(_)), Packet::Dial(_)) => self.push(peer, Packet::Reject),
            (Some(Link::Dialling(_)), Packet::Reject | Packet::Hangup) if self.met.contains(&peer) => {
                return Err("left the sim fabric");
            }
            (Some(Link::Dialling(_)), Packet::Reject | Packet::Hangup) => {
                self.links.remove(&peer);
                sink.unreachable(peer, Error::peer_failed(peer, "does not answer on sim"));
            }
            (Some(Link::Up(_)), Packet::Frame(header, body)) => sink.frame(peer, header, &body),
            (Some(Link::Up(_)), Packet::ZeroCopy(header, data)) => {
                let room = sink.room(peer, header);
                match room.get_mut(..data.len()) {
                    Some(room) => {
                        room.write_copy_of_slice(&data);
                        // SAFETY: that much has just been written.
                        unsafe { sink.filled(peer, data.len()) };
                    }
                    None => sink.frame(peer, header, &data),
                }
            }
            (Some(Link::Up(_)), Packet::Fetch { offer, fetch, portion, len }) => {
                let found = self.offers.get(&(peer, offer)).and_then(|offer| offer.memory.part(portion.offset, len));
                // SAFETY: the caller of `offer` keeps the memory readable until the offer completes, below.
                let bytes = unsafe { found.ok_or("fetched what was never offered")?.as_slice() }.to_vec();
                self.bytes_sent += len as u64;
                self.push(peer, Packet::Data { fetch, bytes });
                if portion.is_last {
                    self.completions.extend(self.offers.remove(&(peer, offer)).map(|offer| (offer.op, Ok(()))));
                }
            }
            (Some(Link::Up(_)), Packet::Data { fetch, bytes }) => {
                let fetch = self.fetches.remove(&(peer, fetch)).ok_or("sent data that was never fetched")?;
                // SAFETY: the caller of `fetch` keeps the memory writable until the fetch completes, below.
                unsafe { fetch.memory.fill(&bytes) };
                self.completions.push((fetch.op, Ok(())));
            }
            (Some(Link::Up(_)), Packet::Hangup | Packet::Reject) => return Err("left the sim fabric"),
            _ => {}
        }
        Ok(())
    }
}

impl Netmod for Sim {
    fn name(&self) -> &'static str {
        self.name
    }

    fn limits(&self) -> Limits {
        self.fabric.wire().config.limits
    }

    fn card(&self) -> Vec<u8> {
        self.rank.0.to_le_bytes().to_vec()
    }

    fn connect(&mut self, peer: Rank, card: &[u8]) -> Result<()> {
        if card != peer.0.to_le_bytes() {
            return Err(Error::peer_failed(peer, "has a malformed sim card"));
        }
        if !self.links.contains_key(&peer) {
            self.links.insert(peer, Link::Dialling(self.fabric.wire().dial(self.rank, peer)));
        }
        Ok(())
    }

    fn try_send(&mut self, peer: Rank, frame: Frame<'_>, op: Option<OpId>) -> Outcome {
        assert!(frame.body_len() <= self.limits().frame, "the frame is over the limit");
        if self.transmit(peer, frame) { self.accept(peer, op) } else { Outcome::Refused }
    }

    fn try_send_packed(&mut self, peer: Rank, frame: PackedFrame<'_>, op: Option<OpId>) -> Outcome {
        assert!(frame.body_len() <= self.limits().frame, "the frame is over the limit");
        if self.transmit_packed(peer, frame) { self.accept(peer, op) } else { Outcome::Refused }
    }

    // A netmod may leave out this and `try_send_zero_copy`.
    fn zero_copy_lengths(&self) -> Range<usize> {
        self.limits().frame / 2..self.limits().frame * 3 / 2
    }

    unsafe fn try_send_zero_copy(
        &mut self,
        peer: Rank,
        lead: Frame<'_>,
        rest: Header,
        data: RawBuf,
        op: OpId,
    ) -> Outcome {
        let outcome = self.try_send(peer, lead, Some(op));
        if outcome != Outcome::Refused {
            // SAFETY: the caller keeps the memory readable during this call.
            let (front, back) = unsafe { data.as_slice() }.split_at(data.len() / 3);
            self.push(peer, Packet::ZeroCopy(rest, front.to_vec()));
            self.push(peer, Packet::Frame(rest, back.to_vec()));
            self.bytes_sent += data.len() as u64;
        }
        outcome
    }

    unsafe fn offer(&mut self, peer: Rank, from: RawBuf, op: OpId) -> Ticket {
        let Some(id) = self.admit(peer, op) else { return Ticket::default() };
        self.offers.insert((peer, id), Transfer { memory: from, op });
        [id, 0, 0, 0]
    }

    unsafe fn fetch(&mut self, peer: Rank, ticket: Ticket, portion: Portion, into: RawBuf, op: OpId) {
        let Some(id) = self.admit(peer, op) else { return };
        self.fetches.insert((peer, id), Transfer { memory: into, op });
        self.push(peer, Packet::Fetch { offer: ticket[0], fetch: id, portion, len: into.len() });
    }

    fn poll(&mut self, sink: &mut dyn Sink) -> bool {
        self.poll_into(sink)
    }

    fn arm(&mut self) -> Option<BorrowedFd<'_>> {
        let mut wire = self.fabric.wire();
        let refusals = self.refused.len();
        self.refused.retain(|&peer| !wire.has_room(self.rank, peer));
        if self.refused.len() < refusals || self.has_completions() || wire.has_packets(self.rank) {
            return None;
        }
        let open =
            || Arc::new(EventFd::from_flags(EfdFlags::EFD_NONBLOCK | EfdFlags::EFD_CLOEXEC).expect("an eventfd"));
        let wake = self.wake.get_or_insert_with(open);
        // Clears an earlier wake-up; fails if there was none.
        let _ = wake.read();
        wire.wake_through(self.rank, wake.clone());
        Some((**wake).as_fd())
    }

    fn close_peer(&mut self, peer: Rank) {
        self.cut_off(peer, Error::peer_failed(peer, "was cut off"));
    }

    fn describe(&self) -> Vec<String> {
        vec![format!("{:?}", self.fabric.wire().config)]
    }

    fn counters(&self) -> Vec<(&'static str, u64)> {
        vec![("frames_sent", self.frames_sent), ("bytes_sent", self.bytes_sent)]
    }
}

impl Rail for Sim {
    fn label(&self) -> String {
        self.name.to_owned()
    }

    fn affinity(&self, _: &[u8]) -> Option<u8> {
        Some(0)
    }

    // A rail may leave out this and `try_prepend`. Here half of the ranks can, so that tests meet both kinds.
    fn can_prepend(&self) -> bool {
        self.rank.0.is_multiple_of(2)
    }

    fn try_prepend(&mut self, peer: Rank, frame: Frame<'_>) -> bool {
        self.try_send(peer, frame, None) != Outcome::Refused
    }

    fn reset(&mut self, peer: Rank) {
        if let Some(&Link::Up(epoch)) = self.links.get(&peer) {
            self.break_link(peer);
            let mut wire = self.fabric.wire();
            if wire.epoch(self.rank, peer) == epoch {
                wire.snap(self.rank, peer);
            }
        }
    }

    fn withdraw(&mut self, peer: Rank, ticket: Ticket) {
        self.completions.extend(self.offers.remove(&(peer, ticket[0])).map(|offer| (offer.op, Ok(()))));
    }
}

impl Drop for Sim {
    fn drop(&mut self) {
        self.links.keys().for_each(|&peer| self.push(peer, Packet::Hangup));
        self.fabric.wire().leave(self.rank);
    }
}
