//! Going on after a failure: revoking a group, agreeing, and shrinking it.

use crate::{Group, Result, raw};

/// What the members have agreed on. From [`Group::agree`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Agreement {
    pub(crate) flags: u32,
    pub(crate) failed: Vec<usize>,
}

impl Agreement {
    /// The bits that every member which took part has set.
    pub fn flags(&self) -> u32 {
        self.flags
    }

    /// The members that have failed, as far as any knew, in ascending order. They include all that took no part.
    pub fn failed(&self) -> &[usize] {
        &self.failed
    }
}

/// # Going on after a failure
///
/// A death fails some members' calls, and may leave others waiting for a member that has given up. So a member that
/// meets an error revokes the group, which gets all out of their calls. They then shrink it.
///
/// ```
/// # let job = nemra::init()?;
/// let mut group = job.world().duplicate()?;
/// let total = loop {
///     let mut sum = [1.0];
///     let outcome = group.allreduce(&mut sum, nemra::Sum);
///     if outcome.is_err() {
///         group.revoke();
///     }
///     if group.agree(outcome.is_ok().into())?.flags() == 1 {
///         break sum;
///     }
///     group = group.shrink()?;
/// };
/// assert_eq!(total, [group.size() as f64]);
/// # Ok::<(), nemra::Error>(())
/// ```
impl<'job> Group<'job> {
    /// Ends the group's messages and collectives at all members, now and later, with
    /// [`ErrorKind::Revoked`](crate::ErrorKind::Revoked). Any member may call it alone.
    ///
    /// A send that waits for its receive fails when the receiver next makes progress. One whose data has left succeeds,
    /// though nobody receives it. Groups and segments that were made from this one go on.
    pub fn revoke(&self) {
        let mut endpoint = self.job.endpoint();
        endpoint.channel.revoke(self.roster.context);
        endpoint.channel.revoke(self.roster.collective_context());
        endpoint.tell_failures();
        endpoint.progress();
    }

    /// Whether this rank has heard that the group is revoked.
    pub fn is_revoked(&self) -> bool {
        self.job.poll();
        self.job.endpoint().tell_failures();
        self.roster.is_revoked()
    }

    /// Gives all live members the same outcome, whoever dies before or meanwhile. It works in a revoked group.
    ///
    /// All members call `agree` and `shrink` in the same order. One that shuts down instead counts as failed.
    pub fn agree(&self, flags: u32) -> Result<Agreement> {
        raw::iagree(self, flags).wait().map(|(agreement, _)| agreement)
    }

    /// A new group of the members that have not failed, in the same order. It is an agreement, like [`agree`](Self::agree).
    pub fn shrink(&self) -> Result<Self> {
        raw::ishrink(self).wait()
    }
}
