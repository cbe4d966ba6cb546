//! Locks that cost their usual holder no atomic instruction.
//!
//! After a store to a peer's ring, an atomic instruction waits for that cache line, which takes as long as a message.
//! So the usual holder enters with plain stores, and any other thread pays for both with a `membarrier`.
//!
//! | Type | Keeps apart |
//! |---|---|
//! | [`Lendable`] | a value's owner, and a helper thread that visits while the owner is away |
//! | [`Gate`] | any number of threads, each with a [`Seat`] |
//!
//! It knows nothing of ranks or messages. This crate is internal to nemra: use the `nemra` crate.

mod gate;
mod lendable;
#[cfg(all(loom, test))]
mod loom_tests;
mod seat;
mod sync;

pub use gate::Gate;
pub use lendable::{Hold, Lendable, Visit};
pub use seat::Seat;
