//! The netmod for InfiniBand and RoCE adapters.
//!
//! This crate is internal to nemra: use the `nemra` crate.

use nemra_netmod::{Error, ErrorKind, Netmod, Result, Setup};

/// Opens the netmod.
pub fn open(_setup: &Setup) -> Result<Box<dyn Netmod>> {
    Err(Error::new(
        ErrorKind::Unavailable,
        "this build lacks the `verbs` feature; install cmake and libclang-dev, and rebuild with `--features verbs`",
    ))
}

/// Whether the kernel has an RDMA device, whatever this build can do with it.
pub fn device_present() -> bool {
    std::fs::read_dir("/sys/class/infiniband").is_ok_and(|mut devices| devices.next().is_some())
}
