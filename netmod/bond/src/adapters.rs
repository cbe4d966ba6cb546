//! The bond's remote memory: each region is registered with the adapters of all its rails.

use nemra_base::{OpId, Rank, RawBuf, Result};
use nemra_netmod::{Atomic, NO_KEY, Region, RegionKey, Remote, Rma};

use crate::Bond;
use crate::accesses::{Access, Action};

/// A registration, with each adapter that has taken it.
pub(crate) type Registration = Vec<(usize, Region)>;

impl Bond {
    /// # Safety
    /// `local` must be fit for `action` until `op` completes or the bond is dropped.
    #[inline]
    unsafe fn access(&mut self, peer: Rank, action: Action, local: RawBuf, remote: Remote, op: OpId) {
        let access = Access { action, local, whole: local, remote, hold: self.shared.operations.begin(op) };
        // SAFETY: the caller makes the same promise.
        unsafe { self.peers.meet(peer).access(access, &mut self.rails, &mut self.shared) };
    }
}

impl Rma for Bond {
    unsafe fn register(&mut self, memory: RawBuf, exposed: bool) -> Result<Region> {
        let (mut key, mut regions): (RegionKey, _) = ([NO_KEY; _], Registration::new());
        for (rail, word) in self.rails.adapters().to_vec().into_iter().zip(&mut key) {
            // SAFETY: the caller makes the same promise.
            match unsafe { self.rails.adapter(rail).register(memory, exposed) } {
                Ok(region) => {
                    *word = region.key[0];
                    regions.push((rail, region));
                }
                // Atomics need the first. Without the others, it is only slower.
                Err(cause) if regions.is_empty() => return Err(cause),
                Err(cause) => tracing::info!("{cause}"),
            }
        }
        Ok(Region { id: self.registrations.insert(regions) as u64, key })
    }

    fn deregister(&mut self, region: Region) {
        for (rail, region) in self.registrations.remove(region.id as usize) {
            self.rails.adapter(rail).deregister(region);
        }
    }

    unsafe fn put(&mut self, peer: Rank, from: RawBuf, to: Remote, op: OpId) {
        // SAFETY: the caller makes the same promise.
        unsafe { self.access(peer, Action::Put, from, to, op) }
    }

    fn confirm_puts(&mut self, peer: Rank, op: OpId) {
        self.peers.meet(peer).confirm_puts(op, &mut self.rails, &mut self.shared);
    }

    unsafe fn get(&mut self, peer: Rank, from: Remote, into: RawBuf, op: OpId) {
        // SAFETY: the caller makes the same promise.
        unsafe { self.access(peer, Action::Get, into, from, op) }
    }

    fn has_atomics(&self) -> bool {
        self.has_atomics
    }

    fn lacks_link_for_atomics(&self, peer: Rank) -> bool {
        self.peers.get(peer).is_some_and(|peer| peer.lacks_link_for_atomics(&self.rails))
    }

    unsafe fn atomic(&mut self, peer: Rank, at: Remote, update: Atomic, previous: RawBuf, op: OpId) {
        // SAFETY: the caller makes the same promise.
        unsafe { self.access(peer, Action::Atomic(update), previous, at, op) }
    }
}
