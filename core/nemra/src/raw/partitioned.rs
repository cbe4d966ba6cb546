//! Partitioned messages: persistent sends whose parts leave as they become ready.
//!
//! Sends and receives with the same tag pair up once, in the order in which they are set up, and meet no other kind of
//! message. The two sides may have different numbers of partitions. Small partitions travel together.

use std::ops::Range;

use nemra_layout::Data;

use super::Persistent;
use super::persistent::Plan;
use crate::background::Started;
use crate::{Error, Group, Result, Status};

/// Sets up a send of `data` in equal partitions. After each start, it takes each partition as that is made [ready].
///
/// # Safety
/// [The contract](super#the-contract) holds for each partition, from when it is ready.
///
/// [ready]: Persistent::mark_ready
pub unsafe fn psend_init<'job>(
    group: &Group<'job>,
    to: usize,
    tag: u32,
    data: &Data,
    partitions: usize,
) -> Result<Persistent<'job>> {
    let (key, mut endpoint) = (group.send_key(to, tag)?, group.job.endpoint());
    let side = endpoint.channel.partitioned_send(key, data.clone(), partitions).map_err(Error)?;
    endpoint.alarm.note(Started::Send);
    Ok(Persistent::new(group, Plan::Partitioned(side, None)))
}

/// Sets up the receive of such a send.
///
/// # Safety
/// [The contract](super#the-contract) holds for each start, but a partition that has arrived may be read.
pub unsafe fn precv_init<'job>(
    group: &Group<'job>,
    from: usize,
    tag: u32,
    into: &Data,
    partitions: usize,
) -> Result<Persistent<'job>> {
    let key = group.receive_key(Some(from), Some(tag))?;
    let side = group.job.endpoint().channel.partitioned_receive(key, into.clone(), partitions).map_err(Error)?;
    Ok(Persistent::new(group, Plan::Partitioned(side, Some(Status { source: from as u32, tag, bytes: 0 }))))
}

impl Persistent<'_> {
    /// Lets partitions of an active partitioned send leave.
    pub fn mark_ready(&self, partitions: Range<usize>) -> Result<()> {
        let (Plan::Partitioned(side, _), true) = (&self.plan, self.is_active()) else {
            return Err(Error::invalid("the request is not a partitioned send that has been started"));
        };
        let mut endpoint = self.job.endpoint();
        endpoint.channel.mark_ready(*side, partitions).map_err(Error)?;
        endpoint.alarm.note(Started::Send);
        Ok(())
    }

    /// Whether a partition of a partitioned receive is complete, with no progress made. It is true if it is not active.
    pub fn has_arrived(&self, partition: usize) -> Result<bool> {
        let Plan::Partitioned(side, Some(_)) = self.plan else {
            return Err(Error::invalid("the request is not a partitioned receive"));
        };
        if self.is_active() {
            self.job.endpoint().channel.has_arrived(side, partition).map_err(Error)
        } else {
            Ok(true)
        }
    }
}
