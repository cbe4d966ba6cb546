//! Matched probes.

use std::time::Duration;

use nemra_channel::{Key, Matched};
use nemra_layout::Data;

use super::{Origin, Request};
use crate::background::Started;
use crate::endpoint::{Channel, Endpoint};
use crate::job::Inner;
use crate::{Group, Result, Status};

/// A message that only its own [`irecv`](Self::irecv) can receive. Dropping it discards the message.
#[must_use = "the message is lost unless it is received"]
pub struct Message<'job> {
    job: &'job Inner,
    /// Absent once it is being received.
    matched: Option<Matched>,
    status: Status,
}

/// Like [`Group::try_probe`], or without a `timeout` like [`Group::probe`], and matches the message. Its data stays where
/// it is, so a synchronous send goes on waiting.
pub fn mprobe<'job>(
    group: &Group<'job>,
    from: Option<usize>,
    tag: Option<u32>,
    timeout: Option<Duration>,
) -> Result<Option<Message<'job>>> {
    let found = group.look_for(group.receive_key(from, tag)?, timeout, Channel::probe_and_match)?;
    Ok(found.map(|found| Message::new(group, found)))
}

impl<'job> Message<'job> {
    fn new(group: &Group<'job>, (matched, found): (Matched, nemra_channel::Status)) -> Self {
        Self { job: group.job, matched: Some(matched), status: group.status(found) }
    }

    /// Matches a message that has arrived, with no progress made.
    pub(crate) fn take(group: &Group<'job>, key: Key) -> Result<Option<Self>> {
        let mut endpoint = group.job.endpoint();
        let found = endpoint.channel.probe_and_match(key).map_err(|cause| endpoint.error(cause))?;
        Ok(found.map(|found| Self::new(group, found)))
    }

    /// Its sender, tag and length.
    pub fn status(&self) -> Status {
        self.status
    }

    /// Starts to receive it into `into`.
    ///
    /// # Safety
    /// See [the contract](super#the-contract).
    pub unsafe fn irecv(mut self, into: &Data) -> Request<'job> {
        let (mut endpoint, matched) = (self.job.endpoint(), self.matched.take().expect("only this takes it"));
        // SAFETY: the caller keeps the contract.
        let op = unsafe { endpoint.channel.receive_matched(matched, into) };
        Request::with_origin(self.job, endpoint.started(op, Started::Other), Origin::Named(self.status.source))
    }
}

impl Drop for Message<'_> {
    fn drop(&mut self) {
        if let Some(matched) = self.matched.take() {
            self.job.release(|Endpoint { channel, alarm, .. }| {
                channel.discard_matched(matched);
                alarm.note(Started::Other);
            });
        }
    }
}

impl std::fmt::Debug for Message<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Message").field("status", &self.status).finish_non_exhaustive()
    }
}
