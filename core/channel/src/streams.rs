//! The data of a rendezvous, if either side has gaps.
//!
//! | Sender | Receiver | The data |
//! |---|---|---|
//! | no gaps | long blocks | is fetched from the offer, a range for each block |
//! | long blocks | long blocks, or no gaps | is offered block by block, and each offer is fetched likewise |
//! | any other pair | | is streamed: packed into frames, and unpacked out of them |
//!
//! A sender with gaps offers nothing with its RTS. Except in the first case, the receiver answers with a [`Clear`].

use nemra_base::{Copier, Error, OpId, Rank, RawBuf};
use nemra_layout::Data;
use nemra_netmod::{Header, Portion, Ticket};
use slab::Slab;

use crate::deferred::Deferred;
use crate::ops::{Activity, Listener, Ops};
use crate::rejection::Rejection::{self, Malformed};
use crate::send::{Form, Outgoing};
use crate::services::Services;
use crate::transports::Via;
use crate::wire::{self, Clear, OfferedBlock, ReadyToSend};

/// From this mean length on, a transfer for each block is worth it to save a copy.
const LONG_BLOCK: usize = 256 << 10;

#[derive(Clone, Copy)]
struct Offer {
    peer: Rank,
    via: Via,
    ticket: Ticket,
}

impl Offer {
    fn fetch(self, services: &mut Services, portion: Portion, into: RawBuf, op: OpId) {
        let Self { peer, via, ticket } = self;
        services.deferred.push_back(Deferred::Fetch { peer, via, ticket, portion, into, op });
    }
}

/// A receive that has sent its `Clear`.
struct Incoming {
    peer: Rank,
    op: OpId,
    /// The part for which nothing has come yet. It stays writable until `op` finishes.
    rest: Data,
    /// The sender's, which a fetch must end.
    offer: Option<Offer>,
}

pub(crate) struct Streams {
    incoming: Slab<Incoming>,
    /// The offers whose ranges are being fetched, and what ends with each. The key is the token that `listener` gets.
    fetching: Slab<(Offer, OpId)>,
    listener: Listener,
}

/// The receiving side.
impl Streams {
    pub(crate) fn new(ops: &mut Ops) -> Self {
        Self { incoming: Slab::new(), fetching: Slab::new(), listener: ops.add_listener() }
    }

    /// Gets the data of a message for the receive `op`. `into` stays writable until that finishes.
    pub(crate) fn begin(
        &mut self,
        services: &mut Services,
        peer: Rank,
        via: Via,
        rts: ReadyToSend,
        into: Data,
        op: OpId,
    ) {
        let (offer, takes_offers) =
            (rts.ticket().map(|ticket| Offer { peer, via, ticket }), into.has_blocks_of(LONG_BLOCK));
        if let Some(cause) = services.peers.failure(peer) {
            return services.ops.finish(op, Err(cause.clone()));
        }
        if let Some(offer) = offer.filter(|_| takes_offers || into.is_empty()) {
            return self.fetch_blocks(services, offer, &into, op);
        }
        let (len, receive) = (into.len() as u64, self.incoming.insert(Incoming { peer, op, rest: into, offer }));
        let clear = Clear { len, receive: receive as u64, send: rts.send, takes_offers: takes_offers.into() };
        services.post(peer, wire::CLEAR, 0, bytemuck::bytes_of(&clear));
        self.end_if_complete(services, receive);
    }

    pub(crate) fn on_piece(
        &mut self,
        services: &mut Services,
        peer: Rank,
        receive: u64,
        piece: &[u8],
        copier: Copier,
    ) -> Result<(), Rejection> {
        let rest = &mut self.expecting(peer, receive, piece.len())?.rest;
        // SAFETY: it stays writable until the operation finishes, which is below at the earliest.
        unsafe { rest.fill(0, piece, copier) };
        rest.advance(piece.len());
        self.end_if_complete(services, receive as usize);
        Ok(())
    }

    pub(crate) fn on_block(
        &mut self,
        services: &mut Services,
        peer: Rank,
        via: Via,
        receive: u64,
        body: &[u8],
    ) -> Result<(), Rejection> {
        let (OfferedBlock { len, ticket }, _) = wire::split(body)?;
        let Incoming { op, rest, .. } = self.expecting(peer, receive, len as usize)?;
        let (into, part) = (rest.part(0, len as usize), services.ops.start_part(*op));
        rest.advance(into.len());
        self.fetch_blocks(services, Offer { peer, via, ticket }, &into, part);
        self.end_if_complete(services, receive as usize);
        Ok(())
    }

    pub(crate) fn has_completions(&self, ops: &Ops) -> bool {
        ops.has_completions_for(self.listener)
    }

    /// Ends the offers whose ranges have all been fetched.
    pub(crate) fn take_completions(&mut self, services: &mut Services) {
        while let Some((token, completion)) = services.ops.next_completion(self.listener) {
            let (offer, op) = self.fetching.remove(token as usize);
            completion.result.unwrap_or_else(|cause| services.ops.set_error(op, cause));
            offer.fetch(services, Portion::LAST, RawBuf::EMPTY, op);
        }
    }

    /// Fails the receives that a peer was streaming to, and the sends that waited for its `Clear`.
    pub(crate) fn on_peer_failed(&mut self, ops: &mut Ops, peer: Rank, cause: &Error) {
        self.incoming.retain(|_, incoming| {
            if incoming.peer == peer {
                ops.end_share(incoming.op, Err(cause.clone()));
            }
            incoming.peer != peer
        });
        let sends = ops.pending().filter(|&(_, activity, key)| activity == Activity::Send && key.peer == peer);
        for op in Vec::from_iter(sends.map(|(op, ..)| op)) {
            if ops.take_data(op).has_gaps() {
                ops.finish(op, Err(cause.clone()));
            }
        }
    }

    fn expecting(&mut self, peer: Rank, receive: u64, len: usize) -> Result<&mut Incoming, Rejection> {
        let incoming = self.incoming.get_mut(receive as usize).filter(|it| it.peer == peer && len <= it.rest.len());
        incoming.ok_or(Malformed("it has data that was not asked for"))
    }

    fn end_if_complete(&mut self, services: &mut Services, receive: usize) {
        if self.incoming[receive].rest.is_empty() {
            match self.incoming.remove(receive) {
                Incoming { offer: Some(offer), op, .. } => offer.fetch(services, Portion::LAST, RawBuf::EMPTY, op),
                Incoming { op, .. } => services.ops.end_share(op, Ok(())),
            }
        }
    }

    /// Fetches the start of an offer, and ends that and `op`.
    fn fetch_blocks(&mut self, services: &mut Services, offer: Offer, into: &Data, op: OpId) {
        if let Some(memory) = into.as_contiguous().or(into.is_empty().then_some(RawBuf::EMPTY)) {
            return offer.fetch(services, Portion::LAST, memory, op);
        }
        let ranges = services.ops.start_plain(Activity::Other, offer.peer);
        services.ops.listen(ranges, self.listener, self.fetching.insert((offer, op)) as u32);
        into.for_each_block(|position, block| {
            let part = services.ops.start_part(ranges);
            offer.fetch(services, Portion::at(position), block, part);
        });
        services.ops.end_share(ranges, Ok(()));
    }
}

/// Sends what a receiver has asked for.
pub(crate) fn on_clear(services: &mut Services, receiver: Rank, body: &[u8]) -> Result<(), Rejection> {
    let (Clear { len, receive, send, takes_offers }, _) = wire::split(body)?;
    let op = OpId(send);
    if services.ops.key_if(op, Activity::Send).is_none_or(|key| key.peer != receiver) {
        return Err(Malformed("it names no send to that rank"));
    }
    let whole = services.ops.take_data(op);
    let (data, is_valid) = (whole.part(0, len as usize), !whole.is_empty() && len <= whole.len() as u64);
    let mut post = |handler, data, form| {
        let part = services.ops.start_part(op);
        services.enqueue(receiver, Outgoing::new(Header { handler, word: receive }, &[], data, form, Some(part)));
    };
    if is_valid && !data.is_empty() {
        if takes_offers != 0 && data.has_gaps() && data.has_blocks_of(LONG_BLOCK) {
            data.for_each_block(|_, block| post(wire::BLOCK, block.into(), Form::Block));
        } else {
            post(wire::PIECE, data, Form::Stream);
        }
    }
    let refusal = || Malformed("it asks for data that was not announced");
    // Data without gaps has been offered, and the fetch that ends the offer then ends the send.
    if whole.has_gaps() {
        let cause = || refusal().into_failure(services.rank, receiver, wire::CLEAR);
        services.ops.end_share(op, is_valid.then_some(()).ok_or_else(cause));
    }
    is_valid.then_some(()).ok_or_else(refusal)
}
