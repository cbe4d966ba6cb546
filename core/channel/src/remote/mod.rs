//! Remote memory.

use nemra_netmod::{RawBuf, Region, Rma};

use crate::channel::Channel;
use crate::routing::Transports;

impl Transports {
    /// The first netmod with remote memory in hardware, and its index.
    fn adapter(&mut self) -> Option<(u8, &mut dyn Rma)> {
        (0..).zip(&mut self.netmods).find_map(|(index, netmod)| Some((index, netmod.rma()?)))
    }
}

impl Channel {
    /// Registers memory with the adapter, if there is one and its limits allow. Transfers work either way.
    ///
    /// # Safety
    /// `memory` must stay mapped until it is deregistered or the channel is dropped.
    pub unsafe fn register_memory(&mut self, memory: RawBuf) -> Option<Region> {
        let (_, adapter) = self.transports.adapter().filter(|_| !memory.is_empty())?;
        // SAFETY: the caller vouches for `memory`.
        unsafe { adapter.register(memory, false) }.inspect_err(|cause| tracing::info!("{cause}")).ok()
    }

    /// Ends a registration that no pending operation uses.
    pub fn deregister_memory(&mut self, region: Region) {
        if let Some((_, adapter)) = self.transports.adapter() {
            adapter.deregister(region);
        }
    }
}
