//! Remote memory, by the adapter alone.

use std::mem;

use nemra_base::params::Size;
use nemra_base::{Error, ErrorKind, OpId, Rank, RawBuf, Result};
use nemra_netmod::{Atomic, NO_KEY, Region, Remote, Rma};
use nemra_verbs::Target;

use crate::endpoint::{Verbs, list};
use crate::queue::BATCH;
use crate::transfers::{Action, Finish};

impl Verbs {
    /// # Safety
    /// `local` must be fit for `action` until `op` completes or the netmod is dropped.
    unsafe fn access(&mut self, peer: Rank, action: Action, local: RawBuf, remote: Remote, op: OpId) {
        let result = match (self.peers.usable(peer), u32::try_from(remote.key[0])) {
            (None, _) => return self.refuse_op(peer, op),
            _ if local.is_empty() && !matches!(action, Action::Flush) => Ok(()),
            (_, Err(_)) => Err(Error::new(ErrorKind::OutOfBounds, format!("{peer} has not exposed that memory"))),
            (Some(link), Ok(key)) => {
                // SAFETY: promised by the caller.
                unsafe { link.transfers.push(action, local, Target { address: remote.address, key }, Finish::Op(op)) };
                // As with frames, the first leaves at once, and those that follow share a doorbell.
                let is_first = mem::replace(&mut link.sent_in, self.epoch) != self.epoch;
                return match is_first || link.transfers.waiting().is_multiple_of(BATCH) {
                    true => self.push(peer),
                    false => list(&mut self.sending, link),
                };
            }
        };
        self.shared.done.push_back((op, result));
    }
}

impl Rma for Verbs {
    unsafe fn register(&mut self, memory: RawBuf, exposed: bool) -> Result<Region> {
        if memory.is_empty() {
            // Adapters refuse empty regions. No registration has this id.
            return Ok(Region { id: 0, key: [NO_KEY; _] });
        }
        // SAFETY: promised by the caller.
        let (id, key) = unsafe { self.shared.memory.register(memory, exposed) }.map_err(|cause| {
            self.shared.counters.failed_registrations += 1;
            self.adapter.failed(format_args!("register {}", Size(memory.len())), cause)
        })?;
        self.shared.counters.registrations += 1;
        Ok(Region { id, key: [if exposed { key.into() } else { NO_KEY }, NO_KEY, NO_KEY, NO_KEY] })
    }

    fn deregister(&mut self, region: Region) {
        self.shared.memory.deregister(region.id);
    }

    unsafe fn put(&mut self, peer: Rank, from: RawBuf, to: Remote, op: OpId) {
        // SAFETY: promised by the caller.
        unsafe { self.access(peer, Action::Write, from, to, op) }
    }

    unsafe fn get(&mut self, peer: Rank, from: Remote, into: RawBuf, op: OpId) {
        // SAFETY: promised by the caller.
        unsafe { self.access(peer, Action::Read, into, from, op) }
    }

    fn confirm_puts(&mut self, peer: Rank, op: OpId) {
        // SAFETY: it touches none of the caller's memory.
        unsafe { self.access(peer, Action::Flush, RawBuf::EMPTY, Remote { address: 0, key: [0; _] }, op) }
    }

    fn has_atomics(&self) -> bool {
        self.offers_atomics && self.adapter.limits().atomics
    }

    unsafe fn atomic(&mut self, peer: Rank, at: Remote, update: Atomic, previous: RawBuf, op: OpId) {
        // The adapter would answer either mistake by ending the connection.
        let error = if !self.has_atomics() {
            Error::new(ErrorKind::Unavailable, format!("{} has no atomics", self.adapter.choice.device))
        } else if !at.address.is_multiple_of(8) || previous.len() != 8 {
            Error::new(
                ErrorKind::OutOfBounds,
                "an atomic needs a word of 8 bytes at an address that is a multiple of 8",
            )
        } else {
            // SAFETY: promised by the caller.
            return unsafe { self.access(peer, Action::Update(update), previous, at, op) };
        };
        self.shared.done.push_back((op, Err(error)));
    }
}
