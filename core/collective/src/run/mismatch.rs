//! The errors of a run whose members have not all made the same call.

use nemra_base::{Error, ErrorKind, Rank};
use nemra_channel::Status;

use super::Run;
use crate::signature::Signature;

impl Run {
    /// Fails the run for a message that is not the one that was due.
    #[cold]
    pub(super) fn reject(&mut self, Status { source: peer, len, signature, .. }: Status, due: usize) {
        let (theirs, name) = (Signature(signature), self.schedule.kind.name());
        if theirs == Signature::FAILED {
            return self.fail(Error::peer_failed(peer, format_args!("met an error in the {name}")));
        }
        if theirs.kind() == Some(self.schedule.kind) && len != due {
            let kind = if len > due { ErrorKind::Truncated } else { ErrorKind::InvalidArgument };
            let text = format!("{peer} sent {len} bytes in the {name} where {due} were due; all counts must agree");
            self.fail(Error::new(kind, text));
        }
        if theirs != self.signature {
            self.disagree(peer, theirs);
        }
    }

    /// Makes the run void, since `peer` has not made the same call. The caller must cancel its receives.
    #[cold]
    pub(crate) fn disagree(&mut self, peer: Rank, theirs: Signature) {
        let name = self.schedule.kind.name();
        let what = match theirs.kind() {
            None => format!("takes no part in this {name}: a member has refused it, or the members disagree about it"),
            Some(kind) if kind == self.schedule.kind => {
                format!("gave the {name} other counts, or another root or reduction")
            }
            Some(kind) => format!("is in the collective `{}` while this rank is in `{name}`", kind.name()),
        };
        self.fail(Error::new(
            ErrorKind::InvalidArgument,
            format!("{peer} {what}; all members must make the same calls"),
        ));
        self.is_void = true;
    }
}
