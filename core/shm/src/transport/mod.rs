//! The transport that is built on the rings, doorbells and claims.

mod bulk;
mod direct;
mod distance;
mod inbound;
mod layout;
mod link;
mod meeting;
mod node;
mod pool;
mod shm;
#[cfg(all(test, not(loom)))]
mod wrap_tests;

pub use meeting::Meeting;
pub use node::{Node, Shared};
pub use shm::Shm;
