//! The netmod for InfiniBand and RoCE adapters. It knows nothing of matching, groups or launchers.
//!
//! Without the `verbs` feature it only says that it is unavailable.
//!
//! This crate is internal to nemra: use the `nemra` crate.

#[cfg(feature = "verbs")]
mod enabled;
mod params;

use nemra_base::Result;
use nemra_netmod::{Factory, Netmod, Setup};

/// This netmod, for the list of all.
pub static FACTORY: Factory = Factory { name: "verbs", params: params::Params::TABLE, open, has_hardware };

/// Opens the netmod on the best active port, or on the one that the parameters name.
#[cfg(feature = "verbs")]
fn open(setup: &Setup) -> Result<Box<dyn Netmod>> {
    Ok(Box::new(enabled::Verbs::open(setup)?))
}

/// Says that this build cannot open the netmod.
#[cfg(not(feature = "verbs"))]
fn open(_setup: &Setup) -> Result<Box<dyn Netmod>> {
    Err(nemra_base::Error::new(
        nemra_base::ErrorKind::Unavailable,
        "this build lacks the `verbs` feature; install cmake and libclang-dev, and rebuild with `--features verbs`",
    ))
}

/// Whether the kernel has an RDMA device, whatever this build can do with it.
fn has_hardware() -> bool {
    std::fs::read_dir("/sys/class/infiniband").is_ok_and(|mut devices| devices.next().is_some())
}
