//! Turns one connection's bytes into frames, requests and fetched data.

use std::collections::VecDeque;
use std::io;

use nemra_base::{OpId, Rank, RawBuf};
use nemra_netmod::{Header, Sink};
use socket2::Socket;

use crate::link::{Loss, Shared};
use crate::outbox::Outbox;
use crate::queue::Queue;
use crate::reactor::RECEIVE_ROOM;
use crate::syscalls;
use crate::wire::{self, Parsed, Record};

/// A fetch this long is worth extra system calls, to save copying it.
const LONG_FETCH: usize = 32 << 10;
/// How far a read goes past the current record while a long fetch is due, or lent data is likely.
const LOOKAHEAD: usize = 1 << 10;
/// The most reads in one call.
const READS: usize = 8;

/// Where the contents of records go.
pub(crate) struct Delivery<'a> {
    pub(crate) peer: Rank,
    pub(crate) sink: &'a mut dyn Sink,
    pub(crate) outbox: &'a mut Outbox,
    pub(crate) shared: &'a mut Shared,
}

struct Fetch {
    /// The part that has yet to arrive.
    into: RawBuf,
    op: OpId,
    long: bool,
}

/// The data that comes between records: that of the fetches that have not completed, and what the peer lends.
#[derive(Default)]
struct Bulk {
    waiting: VecDeque<Fetch>,
    long: usize,
    /// How many bytes of the stream, from here on, belong to the oldest.
    chunk: usize,
    /// Or how many are lent, and under which header.
    lent: Option<(Header, u32)>,
    /// Lent data has come, and no run of short frames since.
    expects_lent: bool,
}

#[derive(Default)]
pub(crate) struct Inbox {
    /// The start of a record. It is empty inside a chunk or lent data.
    partial: Queue,
    bulk: Bulk,
}

impl Inbox {
    /// Expects the answer to a request.
    ///
    /// # Safety
    /// `into` must stay writable and otherwise unused until `op` completes or the inbox is gone.
    pub(crate) unsafe fn expect(&mut self, into: RawBuf, op: OpId) {
        let long = into.len() >= LONG_FETCH;
        self.bulk.long += usize::from(long);
        self.bulk.waiting.push_back(Fetch { into, op, long });
    }

    /// Whether data is due that should go straight from the socket to its place.
    #[inline]
    pub(crate) fn expects_bulk(&self) -> bool {
        self.bulk.long > 0
    }

    /// Reads the socket, and delivers what is whole. Returns whether anything came.
    #[inline]
    pub(crate) fn read(&mut self, socket: &Socket, to: &mut Delivery<'_>) -> Result<bool, Loss> {
        for round in 0..READS {
            let landing = match self.bulk.lent {
                Some((header, len)) => {
                    let room = to.sink.room(to.peer, header);
                    RawBuf::new(room.as_mut_ptr().cast(), room.len()).first(len as usize)
                }
                None => self.bulk.landing(),
            };
            // A socket that keeps boundaries discards what a short read leaves.
            let wary = (self.expects_bulk() || self.bulk.expects_lent) && to.shared.longest_message.is_none();
            let most = if wary { self.lacks() + LOOKAHEAD } else { usize::MAX };
            let room = self.partial.room(RECEIVE_ROOM, &mut to.shared.pool).map_err(Loss::Failed)?;
            let most = most.min(room.len());
            to.shared.counters.receive_syscalls += 1;
            // SAFETY: the landing place belongs to a fetch that has not completed, or the sink has just lent it.
            let count = match unsafe { syscalls::receive(socket, landing, &mut room[..most]) } {
                Ok(0) => return Err(Loss::Closed),
                Ok(count) => count,
                Err(error) => return self.read_failed(error, to).map(|()| round > 0),
            };
            to.shared.counters.bytes_received += count as u64;
            let landed = count.min(landing.len());
            if landed > 0 {
                to.shared.counters.bytes_landed += landed as u64;
                if self.bulk.pass_lent(landed).is_some() {
                    // SAFETY: the kernel has written that much of the room.
                    unsafe { to.sink.filled(to.peer, landed) };
                } else {
                    self.bulk.advance(landed, to);
                }
            }
            self.partial.grow(count - landed);
            // Unless the next lent data begins in what was read, short reads no longer pay.
            self.bulk.expects_lent &= count - landed < most;
            self.deliver_partial(to)?;
            // Another read would most likely find nothing, unless this one was cut short on purpose.
            if !wary || count - landed < most {
                break;
            }
        }
        Ok(true)
    }

    /// Delivers bytes that have been read already, where they are if possible.
    pub(crate) fn feed(&mut self, mut bytes: &[u8], to: &mut Delivery<'_>) -> Result<(), Loss> {
        to.shared.counters.bytes_received += bytes.len() as u64;
        while !self.partial.is_empty() && !bytes.is_empty() {
            let (lacking, rest) = bytes.split_at(self.lacks().min(bytes.len()));
            self.partial.push(lacking, &mut to.shared.pool).map_err(Loss::Failed)?;
            self.deliver_partial(to)?;
            bytes = rest;
        }
        let used = self.bulk.deliver(bytes, to)?;
        self.partial.push(&bytes[used..], &mut to.shared.pool).map_err(Loss::Failed)
    }

    /// The operations that have not completed.
    pub(crate) fn into_operations(self) -> impl Iterator<Item = OpId> {
        self.bulk.waiting.into_iter().map(|fetch| fetch.op)
    }

    fn lacks(&self) -> usize {
        if let Parsed::Lacks(more) = wire::parse(self.partial.bytes()) { more } else { 0 }
    }

    #[inline]
    fn deliver_partial(&mut self, to: &mut Delivery<'_>) -> Result<(), Loss> {
        let used = self.bulk.deliver(self.partial.bytes(), to)?;
        self.partial.consume(used, &mut to.shared.pool);
        Ok(())
    }

    #[inline]
    fn read_failed(&mut self, error: io::Error, to: &mut Delivery<'_>) -> Result<(), Loss> {
        self.partial.consume(0, &mut to.shared.pool);
        if syscalls::must_wait(&error) { Ok(()) } else { Err(Loss::Failed(error)) }
    }
}

impl Bulk {
    /// Where the next bytes of the stream belong. It is empty outside a chunk.
    #[inline]
    fn landing(&self) -> RawBuf {
        self.waiting.front().map_or(RawBuf::EMPTY, |fetch| fetch.into.first(self.chunk))
    }

    /// Accounts for `len` bytes of lent data, and returns their header, if the stream is inside any.
    fn pass_lent(&mut self, len: usize) -> Option<Header> {
        let (header, left) = self.lent?;
        self.lent = Some((header, left - len as u32)).filter(|&(_, left)| left > 0);
        Some(header)
    }

    /// Accounts for `len` bytes that have reached the landing place.
    fn advance(&mut self, len: usize, to: &mut Delivery<'_>) {
        let Some(fetch) = self.waiting.front_mut() else { return };
        self.chunk -= len;
        fetch.into = fetch.into.skip(len);
        if fetch.into.is_empty() {
            self.long -= usize::from(fetch.long);
            to.shared.completed.push(fetch.op);
            self.waiting.pop_front();
        }
    }

    /// Acts on the whole records and the bulk data in `bytes`, and returns how many bytes they take.
    fn deliver(&mut self, bytes: &[u8], to: &mut Delivery<'_>) -> Result<usize, Loss> {
        let mut rest = bytes;
        while !rest.is_empty() {
            if self.chunk > 0 {
                let len = self.chunk.min(rest.len());
                // SAFETY: the landing place belongs to a fetch that has not completed.
                unsafe { self.landing().fill(rest) };
                self.advance(len, to);
                rest = &rest[len..];
                continue;
            }
            if let Some((header, left)) = self.lent {
                let piece;
                (piece, rest) = rest.split_at(rest.len().min(left as usize));
                self.pass_lent(piece.len());
                to.sink.frame(to.peer, header, piece);
                continue;
            }
            let (record, len) = match wire::parse(rest) {
                Parsed::Whole(record, len) => (record, len),
                Parsed::Lacks(_) => break,
                Parsed::Malformed => return Err(Loss::Violation("sent a malformed frame")),
            };
            rest = &rest[len..];
            match record {
                Record::Frame { header, body, acknowledge } => {
                    to.shared.owes_acknowledgement |= acknowledge;
                    to.shared.counters.frames_received += 1;
                    to.sink.frame(to.peer, header, body);
                }
                Record::Lent(header, len) => {
                    (self.lent, self.expects_lent) = ((len > 0).then_some((header, len as u32)), true)
                }
                Record::Fetch { offer, portion, len } if to.outbox.serve(offer, portion, len) => {}
                Record::Fetch { .. } => return Err(Loss::Violation("fetched data that was not offered")),
                Record::Goodbye => return Err(Loss::Goodbye),
                Record::Chunk(len) => {
                    if self.waiting.len() <= to.outbox.unsent_requests() || len > self.waiting[0].into.len() {
                        return Err(Loss::Violation("sent data that was not fetched"));
                    }
                    self.chunk = len;
                    // A fetch of nothing ends here.
                    self.advance(0, to);
                }
            }
        }
        Ok(bytes.len() - rest.len())
    }
}
