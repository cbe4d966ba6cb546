//! The channel: one rank's routes to its peers, and the protocols that run over them.
//!
//! It picks a transport for each peer, keeps what a transport refuses, runs handlers, matches tagged messages,
//! and spreads the news of a death. No call blocks, does I/O of its own or reads a clock, so many ranks can run in
//! one thread over the simulated netmod. It names ranks by their number in the job, and moves only bytes.
//!
//! This crate is internal to nemra: use the `nemra` crate.

mod active;
mod buffers;
mod channel;
mod contexts;
mod failure;
mod fallback;
mod inbox;
pub mod matching;
mod ops;
mod outbox;
mod query;
mod recall;
mod receive;
pub mod reduce;
mod remote;
mod report;
mod routing;
mod send;
mod shortcuts;
mod shutdown;
mod wire;

pub use active::{Handler, Replies};
pub use channel::Channel;
pub use contexts::Traffic;
pub use matching::{Context, Key};
pub use ops::{Completion, DONE, Status};
pub use query::Query;
pub use remote::{Action, Atomics, Exposure, Segment, SegmentCard, Update};
pub use routing::{Directory, Transports};
pub use wire::USER_HANDLERS;
