//! Fast, safe communication between the processes of a parallel job.
//!
//! A job is a number of processes, its *ranks*. Each reaches each peer by the fastest way that works: shared memory
//! within a node, and InfiniBand, TIPC or TCP between nodes. Start a program with `nemra run -n 4 ./program`, under
//! a cluster's launcher, or alone as a job of one rank.
//!
//! ```
//! let job = nemra::init()?;
//! let world = job.world();
//! let next = (world.rank() + 1) % world.size();
//! let previous = (world.rank() + world.size() - 1) % world.size();
//!
//! let sent = world.isend(next, 7, vec![world.rank() as u64])?;
//! let mut heard = [0u64];
//! world.recv(previous, 7, &mut heard)?;
//! sent.wait()?;
//! assert_eq!(heard, [previous as u64]);
//! # Ok::<(), nemra::Error>(())
//! ```
//!
//! # Buffers
//!
//! Elements are any [`Pod`] type. No program without `unsafe` can make nemra touch memory that it should not.
//!
//! | Form | Its buffer | Example |
//! |---|---|---|
//! | Blocking | borrowed for the call | [`Group::send`] |
//! | Nonblocking | owned by the request, and handed back, also on error | [`Group::isend`] |
//! | Scoped | borrowed until the scope ends, so it may be part of an array | [`Job::scope`] |
//! | Persistent | owned by the request, and open to the program between starts | [`Group::send_init`] |
//!
//! A struct of your own derives `Pod` like this, with no dependency on `bytemuck`:
//!
//! ```
//! #[derive(Clone, Copy, nemra::Pod, nemra::Zeroable)]
//! #[bytemuck(crate = "nemra::bytemuck")]
//! #[repr(C)]
//! struct Particle {
//!     position: [f64; 3],
//!     id: u64,
//! }
//! ```
//!
//! There are calls for [single values](Group#single-values), and with the feature `serde` for values of any type.
//! A [`View`] picks a column or a face out of a grid; with the feature `ndarray`, that crate's views do too.
//!
//! # Progress and threads
//!
//! | Handle | Belongs to | While the program computes |
//! |---|---|---|
//! | [`Job`] | one thread | Sends leave. All else waits for the next call that waits or tests, such as [`Job::progress`]. |
//! | [`shared::Job`] | any threads and async tasks | All goes on, and handlers run. |
//!
//! That is the work of a helper thread. It never runs a plain `Job`'s handlers and reductions. The parameter
//! `background_progress` turns it off, or has it do all else for a plain `Job` too.
//!
//! # Failure
//!
//! When a peer dies, the operations that need it return an [`Error`] that names it. The other ranks can
//! [go on](Group#going-on-after-a-failure).
//!
//! # Stability
//!
//! What these pages show keeps working in later releases. Hidden items, such as the methods of the private supertraits
//! that seal [`Buffer`] and its like, may change.
#![warn(missing_debug_implementations)]

mod active;
mod background;
mod buffer;
mod call;
mod collectives;
mod contexts;
mod endpoint;
mod error;
mod fatal;
mod group;
mod growing;
mod hang;
pub mod info;
mod job;
mod leave;
mod messages;
#[cfg(doctest)]
mod misuse;
mod persistent;
mod plain;
pub mod raw;
mod recovery;
mod registered;
mod releases;
mod request;
mod scope;
mod segment;
pub mod shared;
mod split;
mod start;
mod steps;
mod threads;
#[cfg(feature = "serde")]
mod values;
mod view;
mod wait;

pub use active::{ActiveMessage, MAX_HANDLER};
pub use buffer::{Buffer, BufferMut};
/// Version 1, for deriving [`Pod`].
pub use bytemuck;
pub use bytemuck::{Pod, Zeroable};
pub use collectives::{
    BitAnd, BitOr, BitXor, Buffers, Custom, LogicalAnd, LogicalOr, LogicalXor, Max, Min, Product, Reduction, Slices,
    Sum,
};
pub use error::{BufferError, Error, ErrorKind, Result};
pub use group::Group;
pub use job::Job;
pub use messages::{ANY_SOURCE, ANY_TAG, MAX_TAG, Status};
pub use persistent::Persistent;
pub use plain::Plain;
pub use recovery::Agreement;
pub use registered::Registered;
pub use request::{Pending, Receive, Request};
pub use scope::{Scope, ScopedReceive};
pub use segment::{Accumulation, Atomics, Replace, Segment, SegmentLock};
pub use start::{Builder, init};
pub use view::{View, ViewMut};
