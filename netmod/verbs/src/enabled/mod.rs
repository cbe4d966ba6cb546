//! The netmod proper. A frame goes from `try_send` in `endpoint` through `frames` to the adapter.

mod adapter;
mod card;
mod choice;
mod connecting;
mod counters;
mod dial;
mod endpoint;
mod failure;
mod frames;
mod greeter;
mod inbox;
mod link;
mod memory;
mod peers;
mod pool;
mod reason;
mod rendezvous;
mod rma;
mod transfers;
mod wire;

pub(crate) use endpoint::Verbs;
