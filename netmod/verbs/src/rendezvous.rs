//! Offers and fetches between this rank and one peer.
//!
//! The ticket of registered memory says where to read. For other memory the fetching side sends `Want`, and the
//! offering side answers, in order, with a `Piece` to read for what it could pin and with `Data` for the rest. Either
//! way, `Done` follows a last fetch, and ends the offer.

use std::collections::VecDeque;
use std::io;

use nemra_base::{OpId, RawBuf};
use nemra_netmod::{Portion, Ticket};
use nemra_verbs::{Access, Target};
use slab::Slab;

use crate::memory::{Cursor, RegionRef, Way};
use crate::pool::Use;
use crate::queue::SendQueue;
use crate::shared::Shared;
use crate::transfers::{Action, Finish, Transfers};
use crate::wire::{BODY, Control, data_head};

/// How the peer has broken the protocol, in words that follow its name.
pub(crate) type Violation = &'static str;

const BAD_TICKET: Violation = "sent a malformed verbs ticket";
const NO_SUCH_FETCH: Violation = "sent verbs data that this rank has not asked for";
const NO_SUCH_OFFER: Violation = "named verbs data that this rank does not offer";

/// A ticket's words are the key and the offer, the kind and the length, and the address. These are the kinds.
const READABLE: u64 = 0x72;
const ON_REQUEST: u64 = 0x77;
const LENGTH_BITS: u32 = 56;

struct Offer {
    op: OpId,
    memory: RawBuf,
    _held: Option<RegionRef>,
    /// The streams and pieces that still use the memory.
    users: u32,
    /// It ends with its last user.
    is_withdrawn: bool,
}

struct Fetch {
    op: OpId,
    /// The offer that it ends, if any.
    ends: Option<u32>,
    /// The part for which neither a read is queued nor data has come.
    unclaimed: RawBuf,
    missing: usize,
}

/// The answer to a `Want`.
struct Stream {
    offer: u32,
    fetch: u32,
    cursor: Cursor,
}

#[derive(Default)]
pub(crate) struct Rendezvous {
    offers: Slab<Offer>,
    fetches: Slab<Fetch>,
    streams: VecDeque<Stream>,
    /// The pieces that the peer has yet to read, with their offers.
    lent: VecDeque<(u32, RegionRef)>,
    pub(crate) controls: VecDeque<Control>,
}

impl Rendezvous {
    /// # Safety
    /// As for [`Netmod::offer`](nemra_netmod::Netmod::offer).
    pub(crate) unsafe fn offer(&mut self, shared: &mut Shared, memory: RawBuf, op: OpId) -> Ticket {
        let held = shared.memory.for_offer(memory, &mut shared.counters);
        let (kind, address, key) =
            held.as_ref().map_or((ON_REQUEST, 0, 0), |held| (READABLE, memory.address(), held.region().remote_key()));
        let offer = self.offers.insert(Offer { op, memory, _held: held, users: 0, is_withdrawn: false });
        [u64::from(key) << 32 | offer as u64, kind << LENGTH_BITS | memory.len() as u64, address, 0]
    }

    /// As [`Rail::withdraw`](nemra_netmod::Rail::withdraw). The word that a piece has been read may still be on its way.
    pub(crate) fn withdraw(&mut self, shared: &mut Shared, [name, ..]: Ticket) {
        if let Some(offer) = self.offers.get_mut(name as u32 as usize) {
            offer.is_withdrawn = true;
            self.end_if_withdrawn(shared, name as u32);
        }
    }

    fn end_if_withdrawn(&mut self, shared: &mut Shared, offer: u32) {
        if matches!(self.offers[offer as usize], Offer { users: 0, is_withdrawn: true, .. }) {
            shared.done.push_back((self.offers.remove(offer as usize).op, Ok(())));
        }
    }

    /// Takes on `op` even if the ticket is malformed.
    ///
    /// # Safety
    /// As for [`Netmod::fetch`](nemra_netmod::Netmod::fetch).
    pub(crate) unsafe fn fetch(
        &mut self,
        shared: &mut Shared,
        transfers: &mut Transfers,
        [name, extent, address, _]: Ticket,
        portion: Portion,
        into: RawBuf,
        op: OpId,
    ) -> Result<(), Violation> {
        let (key, offer, len) = ((name >> 32) as u32, name as u32, into.len() as u64);
        let (kind, offered) = (extent >> LENGTH_BITS, extent % (1 << LENGTH_BITS));
        let (offset, ends) = (portion.offset as u64, portion.is_last.then_some(offer));
        let fetch = self.fetches.insert(Fetch { op, ends, unclaimed: into, missing: into.len() }) as u32;
        match kind {
            _ if offset.saturating_add(len) > offered => Err(BAD_TICKET),
            READABLE | ON_REQUEST if len == 0 => self.arrived(shared, fetch, 0),
            READABLE => {
                let from = Target { address: address.wrapping_add(offset), key };
                self.read(transfers, fetch, from, len, false)
            }
            ON_REQUEST => {
                self.controls.push_back(Control::Want { offer, fetch, offset, len });
                Ok(())
            }
            _ => Err(BAD_TICKET),
        }
    }

    /// The place of the next `len` bytes of a fetch.
    fn claim(&mut self, fetch: u32, len: u64) -> Option<RawBuf> {
        let unclaimed = &mut self.fetches.get_mut(fetch as usize)?.unclaimed;
        let part = unclaimed.part(0, len.try_into().ok()?).filter(|part| !part.is_empty())?;
        *unclaimed = unclaimed.skip(part.len());
        Some(part)
    }

    fn read(
        &mut self,
        transfers: &mut Transfers,
        fetch: u32,
        from: Target,
        len: u64,
        piece: bool,
    ) -> Result<(), Violation> {
        let into = self.claim(fetch, len).ok_or(NO_SUCH_FETCH)?;
        // SAFETY: the part belongs to a fetch, which does not end before the part has arrived.
        unsafe { transfers.push(Action::Read, into, from, Finish::Fetch { fetch, len: into.len(), piece }) };
        Ok(())
    }

    pub(crate) fn arrived(&mut self, shared: &mut Shared, fetch: u32, len: usize) -> Result<(), Violation> {
        let missing = &mut self.fetches.get_mut(fetch as usize).ok_or(NO_SUCH_FETCH)?.missing;
        *missing -= len;
        if *missing == 0 {
            let Fetch { op, ends, .. } = self.fetches.remove(fetch as usize);
            self.controls.extend(ends.map(|offer| Control::Done { offer }));
            shared.done.push_back((op, Ok(())));
        }
        Ok(())
    }

    pub(crate) fn on_data(&mut self, shared: &mut Shared, fetch: u32, bytes: &[u8]) -> Result<(), Violation> {
        let into = self.claim(fetch, bytes.len() as u64).ok_or(NO_SUCH_FETCH)?;
        // SAFETY: the part belongs to a pending fetch, and was claimed by nothing else.
        unsafe { into.fill(bytes) };
        shared.counters.bytes_copied += bytes.len() as u64;
        self.arrived(shared, fetch, bytes.len())
    }

    pub(crate) fn on_control(
        &mut self,
        shared: &mut Shared,
        transfers: &mut Transfers,
        it: Control,
    ) -> Result<(), Violation> {
        match it {
            Control::Ready | Control::Grant | Control::Close => {}
            Control::Want { offer, fetch, offset, len } => {
                let wanted = self.offers.get_mut(offer as usize).ok_or(NO_SUCH_OFFER)?;
                let part = wanted.memory.part(offset as usize, len as usize);
                let part = part.filter(|part| !part.is_empty()).ok_or(NO_SUCH_OFFER)?;
                wanted.users += 1;
                self.streams.push_back(Stream { offer, fetch, cursor: Cursor::new(part) });
            }
            Control::Piece { fetch, key, address, len } => {
                self.read(transfers, fetch, Target { address, key }, len, true)?;
            }
            Control::PieceRead => {
                let (offer, _) = self.lent.pop_front().ok_or(NO_SUCH_OFFER)?;
                self.offers[offer as usize].users -= 1;
                self.end_if_withdrawn(shared, offer);
            }
            Control::Done { offer } => {
                self.offers.get(offer as usize).filter(|offer| offer.users == 0).ok_or(NO_SUCH_OFFER)?;
                shared.done.push_back((self.offers.remove(offer as usize).op, Ok(())));
            }
        }
        Ok(())
    }

    /// Whether something is yet to be sent.
    pub(crate) fn is_waiting(&self) -> bool {
        !self.controls.is_empty() || !self.streams.is_empty()
    }

    /// Whether an operation depends on the peer.
    pub(crate) fn is_pending(&self) -> bool {
        !self.offers.is_empty() || !self.fetches.is_empty()
    }

    /// Sends what there is room for, but for the last batch.
    pub(crate) fn pump(&mut self, shared: &mut Shared, queue: &mut SendQueue) -> io::Result<()> {
        loop {
            // A piece's control must leave before the data that follows it.
            let staged = if let Some(control) = self.controls.front().copied() {
                let (head, body) = control.encode();
                queue.stage(shared, head, [&body[..], &[]], Use::Frame) && self.controls.pop_front().is_some()
            } else if let Some(Stream { offer, fetch, cursor }) = self.streams.front_mut().filter(|_| !shared.closing) {
                // This piece's control leaves before the next piece is pinned.
                queue.post(shared)?;
                let (pinned, counters) = (self.lent.len(), &mut shared.counters);
                // SAFETY: the offer does not end while a piece is lent.
                match unsafe { shared.memory.way(cursor, usize::MAX, Access::REMOTE_READ, pinned, counters) } {
                    Way::Wait => return Ok(()),
                    Way::Direct(held, len) => {
                        let at = Target { address: cursor.advance(len).address(), key: held.region().remote_key() };
                        self.controls.push_back(Control::piece(*fetch, at, len));
                        self.lent.push_back((*offer, held));
                        self.offers[*offer as usize].users += 1;
                    }
                    Way::Copy => {
                        // SAFETY: the offer does not end while it has a stream.
                        let bytes = unsafe { cursor.rest.first(BODY).as_slice() };
                        if !queue.stage(shared, data_head(*fetch), [bytes, &[]], Use::Bulk) {
                            return queue.make_room(shared);
                        }
                        cursor.advance(BODY);
                    }
                }
                if cursor.rest.is_empty() {
                    let offer = *offer;
                    self.offers[offer as usize].users -= 1;
                    self.streams.pop_front();
                    self.end_if_withdrawn(shared, offer);
                }
                true
            } else {
                return Ok(());
            };
            if !staged {
                return queue.make_room(shared);
            }
            if queue.is_due() {
                queue.post(shared)?;
            }
        }
    }

    /// Releases all memory, and returns the pending operations. The queue pair must be gone.
    pub(crate) fn dismantle(self) -> Vec<OpId> {
        self.offers.iter().map(|entry| entry.1.op).chain(self.fetches.iter().map(|entry| entry.1.op)).collect()
    }
}
