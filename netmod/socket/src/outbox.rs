//! What waits to be written to one connection: frames, requests to fetch, and the data that the peer has fetched.

use std::collections::VecDeque;
use std::io::{self, IoSlice};
use std::ops::Range;

use nemra_base::{OpId, RawBuf};
use nemra_netmod::{Frame, Header, Outcome, PackedFrame, Portion};
use slab::Slab;
use socket2::Socket;

use crate::link::Shared;
use crate::queue::CAPACITY;
use crate::unwritten::Unwritten;
use crate::{syscalls, wire};

/// Frames are held until they add up to this much, which still fits the largest packet.
const BATCH: usize = 60 << 10;
/// A frame this long is worth a system call of its own, to save copying it.
const LONG_FRAME: usize = 32 << 10;
/// Up to here, copying parts together costs less than having the kernel gather them.
const SHORT: usize = 2 << 10;
/// Frames stop short of filling the queue, so that they cannot starve bulk transfers.
const FRAME_ROOM: usize = CAPACITY * 3 / 4;
/// The most fetched data that goes between two frames.
const CHUNK: usize = 1 << 20;
/// The lengths that are worth sending from where they lie, and receiving where they belong.
pub(crate) const ZERO_COPY_LENGTHS: Range<usize> = LONG_FRAME..CHUNK + 1;
/// Zero-copy data is held until it adds up to this much, since each write ends in a packet that is not full.
const ZERO_COPY_BATCH: usize = 512 << 10;
/// The most parts that one write gathers.
const PARTS: usize = 32;

/// Whether the socket takes bytes.
#[derive(Debug, Default)]
pub(crate) enum Flow {
    #[default]
    Open,
    /// Not until it turns writable.
    Full,
    Broken(io::Error),
}

struct Offer {
    /// Tells this offer from earlier ones in the same slot.
    serial: u32,
    data: RawBuf,
    op: OpId,
    /// How many of the fetched ranges are its.
    fetches: u32,
    /// How far the stream must be written for its other ranges to have left.
    written_by: u64,
    is_ended: bool,
}

#[derive(Default)]
pub(crate) struct Outbox {
    pub(crate) flow: Flow,
    unwritten: Unwritten,
    /// Frames ask to be acknowledged at once.
    pub(crate) wants_acknowledgements: bool,
    /// How far the stream has been written.
    pub(crate) written: u64,
    /// Operations that complete once the stream has been written up to there.
    marks: VecDeque<(u64, OpId)>,
    /// Fetches that have yet to enter the queue: the offer, where in it, and the length.
    requests: VecDeque<(u64, Portion, u64)>,
    offers: Slab<Offer>,
    serial: u32,
    /// What is left of the ranges that the peer has fetched, oldest first, with the slots of their offers.
    fetched: VecDeque<(RawBuf, usize)>,
}

impl Outbox {
    /// Whether [`Outbox::pump`] would write anything.
    #[inline]
    pub(crate) fn has_work(&self) -> bool {
        self.is_open() && (self.unwritten.len() > 0 || !self.requests.is_empty() || !self.fetched.is_empty())
    }

    /// Sends or queues a frame. Unless it is `urgent`, a short one is held to share a write with later ones.
    #[inline]
    pub(crate) fn send(
        &mut self,
        socket: &Socket,
        frame: Frame<'_>,
        op: Option<OpId>,
        urgent: bool,
        shared: &mut Shared,
    ) -> Outcome {
        let head = wire::frame_head(frame.header, frame.body_len(), self.wants_acknowledgements);
        let len = head.len() + frame.body_len();
        if !self.make_room(socket, len, shared) {
            return Outcome::Refused;
        }
        if len > SHORT && self.is_due(len, urgent) {
            let parts = [&head, frame.prefix, frame.payload];
            if !self.write(socket, parts, shared).into_iter().all(|rest| self.copy(rest, shared)) {
                return Outcome::Refused;
            }
            shared.counters.frames_sent += 1;
            return self.outcome(op);
        }
        self.queue(
            socket,
            (head, frame.body_len()),
            op,
            urgent,
            shared,
            #[inline(always)]
            |body| {
                let (prefix, payload) = body.split_at_mut(frame.prefix.len());
                // SAFETY: both are exclusive slices. `fill` spares short parts a call to `memcpy`.
                unsafe {
                    RawBuf::of_mut(prefix).fill(frame.prefix);
                    RawBuf::of_mut(payload).fill(frame.payload);
                }
            },
        )
    }

    /// Like `send`. The frame is packed into the queue.
    pub(crate) fn send_packed(
        &mut self,
        socket: &Socket,
        frame: PackedFrame<'_>,
        op: Option<OpId>,
        urgent: bool,
        shared: &mut Shared,
    ) -> Outcome {
        let head = wire::frame_head(frame.header, frame.body_len(), false);
        if !self.make_room(socket, head.len() + frame.body_len(), shared) {
            return Outcome::Refused;
        }
        self.queue(socket, (head, frame.body_len()), op, urgent, shared, |body| frame.write_body(body))
    }

    /// Whether a record of `len` bytes is to be written now.
    #[inline(always)]
    fn is_due(&self, len: usize, urgent: bool) -> bool {
        self.is_open() && (urgent || len >= LONG_FRAME || self.unwritten.copied.len() + len >= BATCH)
    }

    /// Adds a frame for which there is room, and writes the queue if it is due.
    #[inline(always)]
    fn queue(
        &mut self,
        socket: &Socket,
        (head, body_len): ([u8; wire::HEAD], usize),
        op: Option<OpId>,
        urgent: bool,
        shared: &mut Shared,
        write_body: impl FnOnce(&mut [u8]),
    ) -> Outcome {
        let len = head.len() + body_len;
        let is_due = self.is_due(len, urgent);
        let (front, body) = match self.unwritten.copied.room(len, &mut shared.pool) {
            Ok(room) => room[..len].split_at_mut(head.len()),
            Err(error) => {
                self.flow = Flow::Broken(error);
                return Outcome::Refused;
            }
        };
        front.copy_from_slice(&head);
        write_body(body);
        self.unwritten.copied.grow(len);
        if is_due {
            self.write(socket, [&[]; 3], shared);
        }
        shared.counters.frames_sent += 1;
        self.outcome(op)
    }

    /// Like `send` of `lead`, and then of `data` from where it lies.
    ///
    /// # Safety
    /// `data` must stay readable and unchanged until it has left, which `op` reports unless this does.
    pub(crate) unsafe fn send_zero_copy(
        &mut self,
        socket: &Socket,
        (lead, rest, data): (Frame<'_>, Header, RawBuf),
        op: OpId,
        urgent: bool,
        shared: &mut Shared,
    ) -> Outcome {
        let len = 2 * wire::HEAD + lead.body_len();
        if !self.make_room(socket, len, shared) || self.unwritten.borrowed_len() >= CHUNK {
            return Outcome::Refused;
        }
        let heads = (wire::frame_head(lead.header, lead.body_len(), false), wire::lent_head(rest, data.len()));
        if ![&heads.0, lead.prefix, lead.payload, &heads.1].into_iter().all(|part| self.copy(part, shared)) {
            return Outcome::Refused;
        }
        // SAFETY: the caller vouches for `data`.
        unsafe { self.unwritten.borrow(data) };
        if urgent || self.unwritten.len() >= ZERO_COPY_BATCH {
            self.write(socket, [&[]; 3], shared);
        }
        shared.counters.frames_sent += 1;
        self.outcome(Some(op))
    }

    #[inline]
    fn outcome(&mut self, op: Option<OpId>) -> Outcome {
        if self.unwritten.len() == 0 {
            return Outcome::Sent;
        }
        if let Some(op) = op {
            self.mark(op);
        }
        Outcome::Queued
    }

    /// Keeps `data` until the peer fetches it, and returns the name to ask by.
    ///
    /// # Safety
    /// `data` must stay readable and unchanged until `op` completes or the outbox is gone.
    pub(crate) unsafe fn offer(&mut self, data: RawBuf, op: OpId) -> u64 {
        self.serial = self.serial.wrapping_add(1);
        let offer = Offer { serial: self.serial, data, op, fetches: 0, written_by: 0, is_ended: false };
        (self.offers.insert(offer) as u64) << 32 | u64::from(self.serial)
    }

    /// Asks the peer for `len` bytes of its offer.
    pub(crate) fn request(&mut self, offer: u64, portion: Portion, len: usize) {
        self.requests.push_back((offer, portion, len as u64));
    }

    /// How many of the latest requests the peer cannot have seen.
    pub(crate) fn unsent_requests(&self) -> usize {
        self.requests.len()
    }

    /// Takes the peer's request for `len` bytes of an offer. Returns whether there is such an offer.
    pub(crate) fn serve(&mut self, name: u64, portion: Portion, len: u64) -> bool {
        let Some((slot, offer)) = self.open_offer(name) else { return false };
        let Some(range) = offer.data.part(portion.offset, len as usize) else { return false };
        (offer.fetches, offer.is_ended) = (offer.fetches + 1, portion.is_last);
        self.fetched.push_back((range, slot));
        true
    }

    /// Writes what waits, with about one chunk's worth of fetched data, as far as there is room.
    pub(crate) fn pump(&mut self, socket: &Socket, shared: &mut Shared) {
        while self.unwritten.copied.len() + wire::HEAD + SHORT <= CAPACITY {
            if let Some((offer, portion, len)) = self.requests.pop_front() {
                if !self.copy(&wire::fetch(offer, portion, len), shared) {
                    break;
                }
            } else if self.unwritten.borrowed_len() >= CHUNK || !self.start_chunk(shared) {
                break;
            }
        }
        self.write(socket, [&[]; 3], shared);
    }

    /// Ends an offer, if it is open, once the ranges that have been asked for are written.
    pub(crate) fn withdraw(&mut self, name: u64, shared: &mut Shared) {
        let Some((slot, offer)) = self.open_offer(name) else { return };
        offer.is_ended = true;
        if offer.fetches == 0 {
            let Offer { op, written_by, .. } = self.offers.remove(slot);
            if written_by <= self.written { shared.completed.push(op) } else { self.mark(op) }
        }
    }

    fn open_offer(&mut self, name: u64) -> Option<(usize, &mut Offer)> {
        let slot = (name >> 32) as usize;
        Some((slot, self.offers.get_mut(slot).filter(|offer| offer.serial == name as u32 && !offer.is_ended)?))
    }

    /// Says goodbye, if that can be done at once.
    pub(crate) fn say_goodbye(&mut self, socket: &Socket, shared: &mut Shared) {
        if self.unwritten.len() == 0 {
            self.write(socket, [&wire::goodbye(), &[], &[]], shared);
        }
    }

    /// The operations that have not completed.
    pub(crate) fn into_operations(self) -> impl Iterator<Item = OpId> {
        self.marks.into_iter().map(|(_, op)| op).chain(self.offers.into_iter().map(|(_, offer)| offer.op))
    }

    #[inline]
    fn is_open(&self) -> bool {
        matches!(self.flow, Flow::Open)
    }

    #[inline]
    fn mark(&mut self, op: OpId) {
        self.marks.push_back((self.written + self.unwritten.len() as u64, op));
    }

    #[inline]
    fn make_room(&mut self, socket: &Socket, len: usize, shared: &mut Shared) -> bool {
        if self.unwritten.copied.len() + len > FRAME_ROOM {
            self.write(socket, [&[]; 3], shared);
        }
        self.unwritten.copied.len() + len <= FRAME_ROOM && !matches!(self.flow, Flow::Broken(_))
    }

    /// Queues a copy of `bytes`, and returns whether it could. If not, the stream has a gap, so the link must end.
    #[inline]
    fn copy(&mut self, bytes: &[u8], shared: &mut Shared) -> bool {
        self.unwritten.copied.push(bytes, &mut shared.pool).map_err(|error| self.flow = Flow::Broken(error)).is_ok()
    }

    fn start_chunk(&mut self, shared: &mut Shared) -> bool {
        let Some((rest, slot)) = self.fetched.front_mut() else { return false };
        let chunk = rest.first(CHUNK);
        *rest = rest.skip(CHUNK);
        let finished = rest.is_empty().then_some(*slot);
        if !self.copy(&wire::chunk_head(chunk.len()), shared) {
            return false;
        }
        if chunk.len() <= SHORT {
            // SAFETY: the offer has not completed, so its memory is readable.
            let bytes = unsafe { chunk.as_slice() };
            // It cannot fail, since the head has got the queue its buffer.
            self.copy(bytes, shared);
        } else {
            // SAFETY: the offer completes only once its last chunk has been written.
            unsafe { self.unwritten.borrow(chunk) };
        }
        if let Some(slot) = finished {
            self.fetched.pop_front();
            let offer = &mut self.offers[slot];
            (offer.fetches, offer.written_by) = (offer.fetches - 1, self.written + self.unwritten.len() as u64);
            if offer.is_ended && offer.fetches == 0 {
                let op = self.offers.remove(slot).op;
                self.mark(op);
            }
        }
        true
    }

    /// Writes what is unwritten and then `extra`, until the socket is full. Returns what is left of `extra`.
    fn write<'a>(&mut self, socket: &Socket, mut extra: [&'a [u8]; 3], shared: &mut Shared) -> [&'a [u8]; 3] {
        while self.is_open() {
            let (mut parts, mut count, mut total) = ([IoSlice::new(&[]); PARTS], 0, 0);
            for part in self.unwritten.parts().chain(extra) {
                let len = part.len().min(shared.longest_message.unwrap_or(usize::MAX) - total);
                if len > 0 && count < PARTS {
                    parts[count] = IoSlice::new(&part[..len]);
                    (count, total) = (count + 1, total + len);
                }
            }
            if total == 0 {
                break;
            }
            shared.counters.send_syscalls += 1;
            match syscalls::send(socket, &parts[..count]) {
                Ok(sent) => {
                    let mut beyond = self.advance(sent, shared);
                    for part in &mut extra {
                        let taken = beyond.min(part.len());
                        (*part, beyond) = (&part[taken..], beyond - taken);
                    }
                    if sent < total {
                        self.flow = Flow::Full;
                    }
                }
                Err(error) if syscalls::must_wait(&error) => self.flow = Flow::Full,
                Err(error) => self.flow = Flow::Broken(error),
            }
        }
        extra
    }

    /// Accounts for `sent` bytes, and returns how many of them came after all that was unwritten.
    fn advance(&mut self, sent: usize, shared: &mut Shared) -> usize {
        self.written += sent as u64;
        shared.counters.bytes_sent += sent as u64;
        while let Some(&(_, op)) = self.marks.front().filter(|(position, _)| *position <= self.written) {
            self.marks.pop_front();
            shared.completed.push(op);
        }
        self.unwritten.consume(sent, &mut shared.pool)
    }
}
