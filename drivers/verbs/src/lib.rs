//! An owning wrapper on libibverbs. It knows nothing of ranks or messages.
//!
//! Every resource holds those that it was made from, so they can be dropped in any order. A forked child that drops
//! one leaves it to the parent. Only lending memory to the adapter is `unsafe`.
//!
//! This crate is internal to nemra: use the `nemra` crate.

mod address;
mod beacon;
mod completion;
mod device;
mod event;
mod imitate;
mod memory;
mod port;
mod queue_pair;
mod receive;
mod request;
mod sys;

pub use address::{AddressHandle, GlobalRoute, Route};
pub use beacon::{Answer, Beacon, BeaconAddress, Question};
pub use completion::{Completion, CompletionQueue, Status};
pub use device::{Device, DeviceLimits, Devices};
pub use event::Event;
pub use memory::{Access, Buffer, Domain, Pages, Region, Span};
pub use port::{Gid, GidEntry, GidKind, LinkLayer, Mtu, Port};
pub use queue_pair::{Attachment, Connection, DATAGRAM_PREFIX, QueuePair, Shape};
pub use receive::{Receive, SharedReceiveQueue};
pub use request::{Request, Target};
