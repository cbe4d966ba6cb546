//! One netmod made of several [`Rail`](nemra_netmod::Rail)s, which outlives the loss of any connection.
//!
//! A *link* is one rail as far as one peer goes. Frames take the best link that is up, the *carrier*, and are kept
//! until the peer has acknowledged them, so that another carrier can replay them. The receiver of a long message
//! pulls ranges of it over all links of the best kind, and pulls again what fails. Puts and gets are striped likewise
//! over the links that have an adapter.
//!
//! The data of a zero-copy send is kept as a *loan*: by reference at first, and as a copy if the acknowledgement is slow.
//! Timers count *sweeps*, which come every 100 ms.
//!
//! It does no I/O and reads no clock of its own, so it runs the same way in a seeded simulation.
//!
//! This crate is internal to nemra: use the `nemra` crate.

mod accesses;
mod adapters;
mod arrivals;
mod bond;
mod calls;
pub mod card;
mod fetches;
mod host;
mod incoming;
mod links;
mod notices;
mod offers;
mod operations;
mod outgoing;
mod pace;
mod peer;
mod peers;
mod rails;
mod report;
mod shared;
mod striping;
pub mod wire;

pub use bond::Bond;
pub use host::{Host, Tuning};
pub use report::{Counter, LinkReport, LinkState};
