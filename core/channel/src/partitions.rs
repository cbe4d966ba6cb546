//! Partitioned messages: a persistent send whose parts leave as they are declared ready, and its receive.
//!
//! The two are paired once, in the order in which they were set up: the sender offers a range of tags in a context that
//! is kept for this. Each start then moves the data as ordinary messages, a *piece* of one or more partitions each.

use std::collections::VecDeque;
use std::ops::Range;

use bytemuck::{Pod, Zeroable};
use nemra_base::{Error, ErrorKind, OpId, Result, limits};
use nemra_layout::Data;
use rustc_hash::{FxHashMap, FxHashSet};
use slab::Slab;

use crate::matching::{Context, Key};
use crate::ops::Activity;
use crate::receive::Receives;
use crate::rejection::Rejection;
use crate::services::Services;
use crate::{rendezvous, wire};

/// The context of all pieces. No group may have it.
pub const PIECES: Context = Context(u32::MAX);
/// More would cost more in messages than an earlier start gains.
const MOST_PIECES: u32 = 64;
/// The tags of a send start at `MOST_PIECES` times a number below this.
const NUMBERS: u32 = Key::ANY_TAG / MOST_PIECES;

/// In place of the count of a piece's missing partitions, once the piece has been sent.
const SENT: usize = usize::MAX;

/// One side of a partitioned message. It must go back to `release_partitioned`.
#[derive(Clone, Copy, Debug)]
pub struct Partitioned(usize);

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Offer {
    len: u64,
    piece_len: u64,
    number: u64,
}

impl Offer {
    fn pieces(self) -> usize {
        self.len.div_ceil(self.piece_len).max(1) as usize
    }
}

struct Side {
    key: Key,
    data: Data,
    partitions: usize,
    /// A receive has none until it is paired.
    offer: Option<Offer>,
    /// That of the latest start.
    op: OpId,
    /// Whether `op` has pieces that are still to be started.
    is_open: bool,
    /// By piece, the latest operation.
    pieces: Vec<Option<OpId>>,
    /// Present for a send.
    readiness: Option<Readiness>,
}

struct Readiness {
    is_ready: Vec<bool>,
    per_piece: usize,
    /// By piece, how many of its partitions are not ready, or `SENT`.
    missing: Vec<usize>,
}

#[derive(Default)]
pub(crate) struct Partitions {
    sides: Slab<Side>,
    /// The offers that have no receive yet.
    offers: FxHashMap<Key, VecDeque<Offer>>,
    /// The receives that have no offer yet. One that has been released still takes its turn.
    unpaired: FxHashMap<Key, VecDeque<Option<usize>>>,
    numbers_in_use: FxHashSet<u32>,
    last_number: u32,
}

fn take_oldest<T>(queues: &mut FxHashMap<Key, VecDeque<T>>, key: Key) -> Option<T> {
    let mut queue = queues.remove(&key)?;
    let oldest = queue.pop_front();
    if !queue.is_empty() {
        queues.insert(key, queue);
    }
    oldest
}

fn invalid(text: impl Into<String>) -> Error {
    Error::new(ErrorKind::InvalidArgument, text)
}

impl Side {
    fn new(key: Key, data: Data, partitions: usize) -> Result<Self> {
        if !data.len().is_multiple_of(partitions) {
            return Err(invalid(format!("{} bytes do not make {partitions} equal partitions", data.len())));
        }
        Ok(Self { key, data, partitions, offer: None, op: OpId(0), is_open: false, pieces: vec![], readiness: None })
    }

    fn piece(&self, offer: Offer, index: usize) -> (Key, Data) {
        let (tag, len) = (offer.number as u32 * MOST_PIECES + index as u32, offer.piece_len as usize);
        (Key::new(PIECES, self.key.peer, tag), self.data.part(index.saturating_mul(len), len))
    }

    fn check(&self, partitions: &Range<usize>) -> Result<()> {
        let outside = || invalid(format!("there is no partition {} among {}", partitions.end - 1, self.partitions));
        if partitions.end <= self.partitions { Ok(()) } else { Err(outside()) }
    }

    /// Lets the operation end with the pieces that have been started.
    fn close(&mut self, services: &mut Services, result: Result<()>) {
        if std::mem::take(&mut self.is_open) {
            services.ops.end_share(self.op, result);
        }
    }

    /// Starts the pieces of a receive, if it is started and paired.
    fn receive(&mut self, services: &mut Services, receives: &mut Receives) {
        let Some(offer) = self.offer.filter(|_| self.is_open) else { return };
        for index in 0..offer.pieces() {
            let (key, data) = self.piece(offer, index);
            // SAFETY: the caller of `start_partitioned` vouches for the memory until `self.op` ends, which is after its parts.
            let op = unsafe { receives.start_data(services, key, &data) };
            self.pieces.push(services.ops.adopt(op, self.op));
        }
        self.close(services, Ok(()));
    }
}

impl Partitions {
    pub(crate) fn add_send(
        &mut self,
        services: &mut Services,
        key: Key,
        data: Data,
        count: usize,
    ) -> Result<Partitioned> {
        let per_piece = if data.is_empty() { count } else { count.div_ceil(MOST_PIECES as usize) }.max(1);
        let (len, mut side) = (data.len(), Side::new(key, data, count)?);
        let mut is_ready = Vec::new();
        limits::reserve(&mut is_ready, count, "for partitions")?;
        side.readiness = Some(Readiness { is_ready, per_piece, missing: Vec::new() });
        // Numbers are taken in turn, since the pieces of a send that has been released may still wait for their receive.
        loop {
            self.last_number = (self.last_number + 1) % NUMBERS;
            if self.numbers_in_use.insert(self.last_number) {
                break;
            }
        }
        let piece_len = (len / count.max(1) * per_piece).max(1) as u64;
        let offer = *side.offer.insert(Offer { len: len as u64, piece_len, number: self.last_number.into() });
        services.post(key.peer, wire::PARTITIONS, key.word, bytemuck::bytes_of(&offer));
        Ok(Partitioned(self.sides.insert(side)))
    }

    pub(crate) fn add_receive(&mut self, key: Key, data: Data, count: usize) -> Result<Partitioned> {
        let mut side = Side::new(key, data, count)?;
        side.offer = take_oldest(&mut self.offers, key);
        if side.offer.is_none() {
            self.unpaired.entry(key).or_default().push_back(Some(self.sides.vacant_key()));
        }
        Ok(Partitioned(self.sides.insert(side)))
    }

    pub(crate) fn release(&mut self, services: &mut Services, Partitioned(id): Partitioned) {
        let mut side = self.sides.remove(id);
        side.close(services, Err(Error::new(ErrorKind::Cancelled, "the partitioned message was freed")));
        match side.offer {
            Some(offer) if side.readiness.is_some() => drop(self.numbers_in_use.remove(&(offer.number as u32))),
            Some(_) => {}
            None => {
                let turns = self.unpaired.get_mut(&side.key).into_iter().flatten();
                turns.filter(|turn| **turn == Some(id)).for_each(|turn| *turn = None);
            }
        }
    }

    pub(crate) fn start(&mut self, services: &mut Services, receives: &mut Receives, it: Partitioned) -> OpId {
        let side = &mut self.sides[it.0];
        (side.op, side.is_open) = (services.ops.start_plain(Activity::Other, side.key.peer), true);
        side.pieces.clear();
        if let (Some(readiness), Some(offer)) = (&mut side.readiness, side.offer) {
            readiness.is_ready.clear();
            readiness.is_ready.resize(side.partitions, false);
            let partitions_of = |piece| readiness.per_piece.min(side.partitions - piece * readiness.per_piece);
            readiness.missing = (0..offer.pieces()).map(partitions_of).collect();
            side.pieces.resize(offer.pieces(), None);
        }
        services.peers.want(side.key.peer);
        let absence = services.peers.absence(side.key.peer).filter(|_| side.offer.is_none());
        match receives.context_failure(side.key.context()).or(absence).cloned() {
            Some(cause) => side.close(services, Err(cause)),
            None if side.readiness.is_none() => side.receive(services, receives),
            None => {}
        }
        side.op
    }

    pub(crate) fn mark_ready(&mut self, it: Partitioned, partitions: Range<usize>) -> Result<()> {
        let side = &mut self.sides[it.0];
        side.check(&partitions)?;
        let readiness = side.readiness.as_mut().ok_or_else(|| invalid("only a send's partitions can be made ready"))?;
        if let Some(twice) = partitions.clone().find(|&partition| readiness.is_ready[partition]) {
            return Err(invalid(format!("partition {twice} is ready already")));
        }
        for partition in partitions {
            readiness.is_ready[partition] = true;
            readiness.missing[partition / readiness.per_piece] -= 1;
        }
        Ok(())
    }

    /// A piece that is ready to be sent. Its operation must go to `note_sent`.
    pub(crate) fn take_ready(&mut self, services: &mut Services, it: Partitioned) -> Option<(usize, Key, Data)> {
        let side = &mut self.sides[it.0];
        let missing = &mut side.readiness.as_mut().filter(|_| side.is_open)?.missing;
        let index = missing.iter().position(|&missing| missing == 0)?;
        missing[index] = SENT;
        // The send may poll, and hear of a failure that closes the start. It must not end before the piece.
        services.ops.add_share(side.op);
        let (key, data) = side.piece(side.offer?, index);
        Some((index, key, data))
    }

    pub(crate) fn note_sent(&mut self, services: &mut Services, it: Partitioned, index: usize, op: OpId) {
        let side = &mut self.sides[it.0];
        side.pieces[index] = services.ops.adopt(op, side.op);
        services.ops.end_share(side.op, Ok(()));
        if side.readiness.iter().flat_map(|it| &it.missing).all(|&missing| missing == SENT) {
            side.close(services, Ok(()));
        }
    }

    pub(crate) fn has_arrived(&self, services: &Services, it: Partitioned, partition: usize) -> Result<bool> {
        let side = &self.sides[it.0];
        side.check(&(partition..partition.saturating_add(1)))?;
        if side.readiness.is_some() {
            return Err(invalid("only a receive's partitions arrive"));
        }
        if let Some(cause) = services.ops.error_so_far(side.op) {
            return Err(cause.clone());
        }
        let Some(offer) = side.offer else { return Ok(false) };
        let (len, piece_len) = (side.data.len() / side.partitions, offer.piece_len as usize);
        let (first, last) = (partition * len / piece_len, ((partition + 1) * len).saturating_sub(1) / piece_len);
        let pieces = side.pieces.iter().take(last + 1).skip(first).flatten();
        Ok(!pieces.copied().any(|piece| services.ops.is_part_of(piece, side.op)))
    }

    /// The length of what a receive gets.
    pub(crate) fn len(&self, it: Partitioned) -> usize {
        let side = &self.sides[it.0];
        side.offer.map_or(0, |offer| side.data.len().min(offer.len as usize))
    }

    pub(crate) fn on_offer(
        &mut self,
        services: &mut Services,
        receives: &mut Receives,
        key: Key,
        body: &[u8],
    ) -> Result<(), Rejection> {
        let (offer, _): (Offer, _) = wire::split(body)?;
        if offer.piece_len == 0 || offer.pieces() > MOST_PIECES as usize || offer.number >= NUMBERS.into() {
            return Err(Rejection::Malformed("its pieces are out of range"));
        }
        match take_oldest(&mut self.unpaired, key) {
            None => self.offers.entry(key).or_default().push_back(offer),
            Some(None) => {}
            Some(Some(id)) => {
                self.sides[id].offer = Some(offer);
                self.sides[id].receive(services, receives);
            }
        }
        Ok(())
    }

    /// Ends the starts of those whose key passes `test`, as far as their pieces allow.
    pub(crate) fn fail(
        &mut self,
        services: &mut Services,
        receives: &mut Receives,
        cause: &Error,
        test: impl Fn(Key) -> bool,
    ) {
        for (_, side) in self.sides.iter_mut().filter(|(_, side)| test(side.key)) {
            for (index, piece) in side.pieces.iter().enumerate().filter_map(|(index, piece)| Some((index, (*piece)?))) {
                // The start may be long over, and both ids be another's.
                let is_own = side.offer.is_some_and(|offer| services.ops.has_key(piece, side.piece(offer, index).0));
                if is_own && !receives.fail(&mut services.ops, piece, || cause.clone()) {
                    rendezvous::recall(services, piece);
                }
            }
            side.close(services, Err(cause.clone()));
        }
    }

    /// Ends the starts that have pieces still to come, among those whose key passes `test`.
    pub(crate) fn close(&mut self, services: &mut Services, cause: &Error, test: impl Fn(Key) -> bool) {
        self.sides.iter_mut().filter(|it| test(it.1.key)).for_each(|it| it.1.close(services, Err(cause.clone())));
    }
}
