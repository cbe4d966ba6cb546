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
//! # Progress and threads
//!
//! Nothing advances outside calls into nemra. Every call that waits or tests moves all operations on, and
//! [`Job::progress`] does only that. A [`Job`] and its handles belong to one thread.
//!
//! # Failure
//!
//! When a peer dies, the operations that need it return an [`Error`] that names it. The other ranks can go on.
//!
//! # Stability
//!
//! What these pages show keeps working in later releases. Hidden items, such as the methods of the private supertraits
//! that seal [`Buffer`] and its like, may change.
#![warn(missing_debug_implementations)]

mod active;
mod buffer;
mod collectives;
mod endpoint;
mod error;
mod fatal;
mod group;
mod hang;
pub mod info;
mod job;
mod leave;
mod messages;
#[cfg(doctest)]
mod misuse;
mod persistent;
pub mod raw;
mod registered;
mod releases;
mod request;
mod scope;
mod segment;
mod split;
mod start;
mod wait;

pub use active::{ActiveMessage, MAX_HANDLER};
pub use buffer::{Buffer, BufferMut};
/// Version 1, for deriving [`Pod`].
pub use bytemuck;
pub use bytemuck::Pod;
pub use collectives::{
    BitAnd, BitOr, BitXor, Buffers, Custom, LogicalAnd, LogicalOr, LogicalXor, Max, Min, Product, Reduction, Slices,
    Sum,
};
pub use error::{BufferError, Error, ErrorKind, Result};
pub use group::Group;
pub use job::Job;
pub use messages::{ANY_SOURCE, ANY_TAG, MAX_TAG, Status};
pub use persistent::Persistent;
pub use registered::Registered;
pub use request::{Pending, Receive, Request};
pub use scope::{Scope, ScopedReceive};
pub use segment::{Accumulation, Atomics, Replace, Segment, SegmentLock};
pub use start::{Builder, init};
