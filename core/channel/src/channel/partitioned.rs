//! Partitioned messages.

use std::ops::Range;

use nemra_base::{OpId, Result};
use nemra_layout::Data;
use nemra_netmod::Local;

use super::Channel;
use crate::matching::Key;
use crate::partitions::Partitioned;
use crate::protocols::Protocols;

impl<L: Local> Channel<L> {
    /// Sets up a send of `data` in equal partitions. It pairs with the receives of its key in the order of setting up.
    pub fn partitioned_send(&mut self, key: Key, data: Data, partitions: usize) -> Result<Partitioned> {
        self.protocols.partitions.add_send(&mut self.protocols.services, key, data, partitions)
    }

    /// Sets up the other side, which may have other partitions. `key` has no wildcard.
    pub fn partitioned_receive(&mut self, key: Key, into: Data, partitions: usize) -> Result<Partitioned> {
        self.protocols.partitions.add_receive(key, into, partitions)
    }

    /// Starts a side whose last operation has been collected.
    ///
    /// # Safety
    /// As for `receive`; or as for `send`, for each partition from when it is ready.
    pub unsafe fn start_partitioned(&mut self, it: Partitioned) -> OpId {
        let Protocols { services, receives, partitions, .. } = &mut self.protocols;
        let op = partitions.start(services, receives, it);
        self.send_ready(it);
        op
    }

    /// Lets partitions of a started send leave.
    pub fn mark_ready(&mut self, it: Partitioned, partitions: Range<usize>) -> Result<()> {
        self.protocols.partitions.mark_ready(it, partitions).map(|()| self.send_ready(it))
    }

    /// Whether a partition of a started receive is complete. Its operation must not have been collected.
    pub fn has_arrived(&self, it: Partitioned, partition: usize) -> Result<bool> {
        self.protocols.partitions.has_arrived(&self.protocols.services, it, partition)
    }

    /// How many bytes a receive gets with each start, once it has finished one.
    pub fn partitioned_len(&self, it: Partitioned) -> usize {
        self.protocols.partitions.len(it)
    }

    /// Frees a side. Pieces that are under way run on.
    pub fn release_partitioned(&mut self, it: Partitioned) {
        self.protocols.partitions.release(&mut self.protocols.services, it);
    }

    fn send_ready(&mut self, it: Partitioned) {
        while let Some((index, key, data)) = self.protocols.partitions.take_ready(&mut self.protocols.services, it) {
            // SAFETY: whoever started it vouches for the partitions that are ready.
            let op = unsafe { self.send_data(key, None, &data) };
            self.protocols.partitions.note_sent(&mut self.protocols.services, it, index, op);
        }
        self.flush();
    }
}
