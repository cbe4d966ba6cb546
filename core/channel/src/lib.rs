//! The channel: one rank's routes to its peers, and the protocols that run over them.
//!
//! It picks a transport for each peer, keeps what a transport refuses, runs handlers, matches tagged messages, and
//! spreads the news of a death. It names ranks by their number in the job. It makes no system call and reads no clock
//! itself, so many ranks can run in one thread over simulated transports. No call waits for a peer, but the first dial
//! of one waits for the [`Directory`].
//!
//! Each part owns its state, and imports only parts from the rows below its own:
//!
//! | Row | Modules |
//! |---|---|
//! | What the layers above call | `channel` |
//! | What the transports call | `inbox` |
//! | What concerns several protocols | `protocols` |
//! | What builds on tagged messages | `partitions` |
//! | The protocols | `receive`, `remote`, `failure`, `revocation`, `agreement`, `shutdown`, `paths`, `assembly`, `streams`, `query` |
//! | What those build on | `active`, `rendezvous` |
//! | What every protocol uses | `services`, which holds `send`, `peers`, `ops`, `buffers` and `deferred` |
//! | Vocabulary | `transports`, `matching`, `wire`, `rejection`, `params` |
//!
//! This crate is internal to nemra: use the `nemra` crate.

mod active;
mod agreement;
mod assembly;
mod buffers;
mod channel;
mod deferred;
mod failure;
mod inbox;
pub mod matching;
mod ops;
mod params;
mod partitions;
mod paths;
mod peers;
mod protocols;
mod query;
mod receive;
mod rejection;
mod remote;
mod rendezvous;
mod revocation;
mod send;
mod services;
mod shutdown;
mod streams;
mod transports;
mod wire;

pub use active::{Handler, Replies};
pub use agreement::Vote;
pub use channel::Channel;
pub use matching::{Context, Key};
pub use ops::{Completion, DONE, Listener, Room, Status};
pub use params::Params;
pub use partitions::{PIECES, Partitioned};
pub use query::Query;
pub use receive::{Matched, Traffic};
pub use remote::{Action, Atomics, Exposure, Guards, Segment, SegmentCard, Source, Update, What};
pub use revocation::group_revoked;
pub use shutdown::has_shut_down;
pub use transports::{Directory, Transports};
pub use wire::USER_HANDLERS;
