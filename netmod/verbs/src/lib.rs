//! The netmod for InfiniBand and RoCE adapters. It knows nothing of matching, groups or launchers.
//!
//! A frame goes from `try_send` in `endpoint` through `queue` to the adapter. A *link* is all that this rank knows of
//! a peer. It has a *connection*, one reliable queue pair, while it is in use and the budget allows.
//!
//! This crate is internal to nemra: use the `nemra` crate.

mod adapter;
mod budget;
mod cache;
mod card;
mod choice;
mod connecting;
mod counters;
mod credit;
mod dial;
mod endpoint;
mod failure;
mod greeter;
mod inbox;
mod link;
mod memory;
mod params;
mod peers;
mod pool;
mod queue;
mod reason;
mod rendezvous;
mod rma;
mod shared;
mod sizes;
mod transfers;
mod watcher;
mod wire;

use nemra_base::Result;
use nemra_netmod::{Factory, Netmod, Setup};

/// This netmod, for the list of all.
pub static FACTORY: Factory =
    Factory { name: "verbs", params: params::Params::TABLE, open, has_hardware: adapter::has_hardware };

/// Opens the netmod on the best active port, or on the one that the parameters name.
fn open(setup: &Setup) -> Result<Box<dyn Netmod>> {
    Ok(Box::new(endpoint::Verbs::open(setup)?))
}
