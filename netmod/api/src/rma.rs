//! Remote memory in hardware.

use nemra_base::{OpId, Rank, RawBuf, Result};

/// What a peer needs, beside an address, to reach registered memory. A rail uses the first word, and a bond one word
/// for each of its adapters.
pub type RegionKey = [u64; 4];

/// The word of a [`RegionKey`] for an adapter through which peers cannot reach the memory.
pub const NO_KEY: u64 = u64::MAX;

/// Memory that is registered with an adapter.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Region {
    /// The netmod's name for the registration.
    pub id: u64,
    /// What peers reach it by.
    pub key: RegionKey,
}

/// A place in a peer's region.
#[derive(Clone, Copy, Debug)]
pub struct Remote {
    /// The address in the peer's process.
    pub address: u64,
    /// The region's [`Region::key`].
    pub key: RegionKey,
}

/// An update of one aligned 64-bit word.
#[derive(Clone, Copy, Debug)]
pub enum Atomic {
    /// Adds, wrapping.
    Add(u64),
    /// Stores `new` if the word is `expected`.
    CompareSwap {
        /// What the word must be.
        expected: u64,
        /// What it then becomes.
        new: u64,
    },
}

/// One-sided access to connected peers, of which this rank itself may be one.
///
/// Operations are never refused, have any length, and complete through [`Sink::completed`](crate::Sink::completed)
/// in any order, with no call by the target. Local memory need not be registered, but is faster if it is.
///
/// A put or a get fails as [`Unavailable`](nemra_base::ErrorKind::Unavailable) if no adapter reaches the peer just now.
/// Part of it may have been done, and frames can do all of it again.
pub trait Rma {
    /// Registers `memory` until `deregister`.
    ///
    /// If it is `exposed`, peers may read, write and update it. Otherwise this rank's transfers from and to it copy and
    /// register nothing, and it may be read-only memory.
    ///
    /// # Safety
    /// `memory` must stay mapped until it is deregistered or the netmod is dropped. If `exposed`, it must also be
    /// writable, and no reference may cover it while a peer could write it.
    unsafe fn register(&mut self, memory: RawBuf, exposed: bool) -> Result<Region>;

    /// Ends a registration. Peers can no longer reach exposed memory when this returns. Other memory must not be in
    /// use by a pending operation.
    fn deregister(&mut self, region: Region);

    /// Writes `from` to the peer. `op` completes once the peer's adapter has the data: later accesses through this
    /// netmod, and frames, come after it.
    ///
    /// # Safety
    /// `from` must stay readable and unchanged until `op` completes or the netmod is dropped.
    unsafe fn put(&mut self, peer: Rank, from: RawBuf, to: Remote, op: OpId);

    /// Completes `op` once the puts to `peer` that have completed are in its memory, for its CPUs and all other ways in.
    fn confirm_puts(&mut self, peer: Rank, op: OpId);

    /// Reads from the peer.
    ///
    /// # Safety
    /// `into` must stay writable and otherwise unused until `op` completes or the netmod is dropped.
    unsafe fn get(&mut self, peer: Rank, from: Remote, into: RawBuf, op: OpId);

    /// Whether the adapter can do `atomic`, and may.
    fn has_atomics(&self) -> bool;

    /// Whether an `atomic` would have to wait for a lost link to `peer`, or fail for want of one.
    fn lacks_link_for_atomics(&self, _peer: Rank) -> bool {
        false
    }

    /// Updates a word of the peer, atomically against other calls of this method but not against a CPU.
    ///
    /// # Safety
    /// As for `get`; `previous` is 8 bytes long and gets the word's former value.
    unsafe fn atomic(&mut self, peer: Rank, at: Remote, update: Atomic, previous: RawBuf, op: OpId);
}
