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
mod rail;
mod reason;
mod rendezvous;
mod rma;
mod shared;
mod shutdown;
mod sizes;
mod transfers;
mod watcher;
mod wire;

use nemra_base::{Result, notice};
use nemra_netmod::{Factory, Rails, Setup};

/// This netmod, for the list of all.
pub static FACTORY: Factory =
    Factory { name: "verbs", params: params::Params::TABLE, open, has_hardware: adapter::has_hardware };

/// Opens a rail on each of the best active ports that the parameters allow.
fn open(setup: &Setup) -> Result<Rails> {
    let params = params::Params::read(&setup.settings);
    let adapters = adapter::Adapter::open_all(&params, setup)?;
    let (count, mut rails) = (adapters.len(), Rails::new());
    for adapter in adapters {
        let label = adapter.label();
        match endpoint::Verbs::open(setup, &params, adapter, count) {
            Ok(rail) => rails.push(Box::new(rail)),
            Err(cause) if rails.is_empty() => return Err(cause),
            Err(cause) => notice(setup.rank, format_args!("not using the rail {label}: {cause}")),
        }
    }
    Ok(rails)
}
