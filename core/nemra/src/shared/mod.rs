//! A job for threads and async tasks.
//!
//! Its handles are `Send + Sync + 'static`, so they can live in structs, closures and tasks. They have the methods of their
//! namesakes at the crate's root, and share their implementation. Transfers go on while the program computes.
//!
//! ```
//! let job = nemra::shared::init()?;
//! let world = job.world();
//! let next = (world.rank() + 1) % world.size();
//!
//! let listener = std::thread::spawn({
//!     let world = world.clone();
//!     move || world.recv_vec::<u8>(nemra::ANY_SOURCE, 0)
//! });
//! world.send(next, 0, b"hello")?;
//! assert_eq!(listener.join().unwrap()?.0, b"hello");
//! # Ok::<(), nemra::Error>(())
//! ```
//!
//! # Futures
//!
//! A method whose name starts with `i` starts its operation at once, and returns something to await. That works on any
//! executor. The other methods block their thread.
//!
//! ```
//! # tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(async {
//! # let job = nemra::shared::init()?;
//! # let (world, peer) = (job.world(), 0);
//! let receive = world.irecv(peer, 0, vec![0.0])?;
//! world.isend(peer, 0, vec![1.5])?.await?;
//! let (heard, _) = receive.await?;
//! let sum = world.iallreduce(heard, nemra::Sum)?.await?;
//! assert_eq!(sum, [1.5 * world.size() as f64]);
//! # Ok::<(), nemra::Error>(())
//! # }).unwrap();
//! ```
//!
//! One future at a time polls, for up to the parameter `spin`, and lets other tasks run in between. After that, waiting
//! takes no CPU.
//!
//! # Dropping a future
//!
//! It is always sound, since an operation owns its buffers.
//!
//! | Dropped | Effect |
//! |---|---|
//! | A send, a collective, an access to a segment | It runs on. |
//! | A receive | It is cancelled. **A message that had matched it by then is lost.** |
//! | [`Group::improbe`], [`Persistent::iwait`] | None. |
//! | A lock that has not been granted | It is released as soon as it is. |
//! | A collective of values, a fence | The other members get an error, or wait for this one's next fence. |
//!
//! So make a receive outside a `select!` loop, and poll it by reference. To be rid of it, [`cancel`](Receive::cancel) it and
//! await it, which gives the message if one has matched. Or select on `improbe`, which takes nothing until it is ready.
//!
//! ```
//! # tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap().block_on(async {
//! # let job = nemra::shared::init()?;
//! # let (world, peer) = (job.world(), 0);
//! let mut receive = world.irecv(peer, 0, vec![0u8])?;
//! let (message, _) = loop {
//!     tokio::select! {
//!         received = &mut receive => break received?,
//!         () = tokio::time::sleep(std::time::Duration::from_millis(1)) => world.send(peer, 0, &[7u8])?,
//!     }
//! };
//! assert_eq!(message, [7]);
//! # Ok::<(), nemra::Error>(())
//! # }).unwrap();
//! ```
//!
//! # Threads
//!
//! - Any number may send, receive and wait at once. Messages from one thread to one rank keep their order.
//! - A group's collectives must start in the same order at all members. Give each thread a [duplicate](Group::duplicate).
//! - Handlers and reductions run on any thread, also while the program computes.
//! - A receive that no other rank can match any more goes on waiting, since another thread may send its message.

mod bound;
mod collectives;
mod future;
mod group;
mod job;
mod message;
mod persistent;
mod request;
mod segment;
#[cfg(feature = "serde")]
mod values;

pub use collectives::Custom;
pub use future::Task;
pub use group::Group;
pub use job::{Job, init};
pub use message::Message;
pub use persistent::Persistent;
pub use request::{Receive, Request};
pub use segment::{Segment, SegmentLock};
