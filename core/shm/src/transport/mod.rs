//! The transport that is built on the rings, doorbells and claims.

mod arena;
mod blocks;
mod bulk;
mod contest;
mod cpu;
mod direct;
mod directory;
mod distance;
mod factory;
mod file;
mod health;
mod inbound;
mod layout;
mod ledger;
mod life;
mod link;
mod meeting;
mod node;
mod pair;
mod params;
mod pool;
mod shared;
mod shm;
mod sleep;
mod user_memory;
mod valgrind;
mod views;
mod votes;
#[cfg(test)]
mod wrap_tests;

pub use factory::FACTORY;
pub use meeting::Meeting;
pub use node::Node;
pub use params::Params;
pub use shared::Shared;
pub use shm::Shm;
