//! What the failed attempts of a dial say of the peer: that it is gone, or only that no way leads to it now.

use std::fmt::{self, Display};
use std::io;

use nemra_base::{Error, ErrorKind, Rank};

use super::Dialled;

/// Why a handshake has not ended in a welcome.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Refusal {
    Impostor,
    CutOff,
    Full,
}

impl Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Impostor => "something other than that rank of this job listens there",
            Self::CutOff => "it has cut this rank off",
            Self::Full => "it is at its limit of open files; raise `ulimit -n`",
        })
    }
}

impl std::error::Error for Refusal {}

#[derive(Default)]
pub(super) struct Failures {
    /// Each address with its cause.
    texts: Vec<String>,
    /// A cause that is not the peer's death: a limit of this process, or a refusal by the peer itself.
    obstacle: Option<Error>,
    /// A node has said that the peer does not listen there.
    has_refusal: bool,
    /// That was the node on which it had been found before.
    has_proof: bool,
    /// The peer has said that it has cut this rank off.
    has_rebuff: bool,
    /// An attempt has left this node or was meant for that one, and had no such answer.
    has_silence: bool,
    /// Something has hung up again and again.
    has_resets: bool,
}

impl Failures {
    /// Adds an attempt to do `action`. It `has_left` unless the kernel failed it at once, and its address `is_proven` if
    /// the peer has been connected at that node.
    pub(super) fn note(
        &mut self,
        action: impl Display,
        address: impl Display,
        error: io::Error,
        has_left: bool,
        is_proven: bool,
    ) {
        self.texts.push(format!("{address}: {error}"));
        let (kind, refusal) = (error.kind(), error.get_ref().and_then(|it| it.downcast_ref::<Refusal>()).copied());
        let error = Error::system(action, error);
        if kind == io::ErrorKind::ConnectionRefused || refusal == Some(Refusal::Impostor) {
            self.has_refusal = true;
            self.has_proof |= is_proven;
        } else if refusal.is_some() || error.kind() == ErrorKind::Exhausted {
            self.has_rebuff |= refusal == Some(Refusal::CutOff);
            self.obstacle = Some(error);
        } else if matches!(kind, io::ErrorKind::ConnectionReset | io::ErrorKind::BrokenPipe) {
            self.has_resets = true;
        } else {
            self.has_silence |= has_left || is_proven;
        }
    }

    /// Whether the other attempts need not be waited for.
    pub(super) fn are_final(&self) -> bool {
        self.has_proof || self.has_rebuff
    }

    fn cause(&self, peer: Rank, netmod: &str, is_gone: bool) -> Error {
        let texts = self.texts.join("; ");
        match &self.obstacle {
            _ if is_gone => {
                Error::peer_failed(peer, format_args!("closed its {netmod} connection, and takes no other: {texts}"))
            }
            Some(obstacle) => obstacle.clone(),
            None => Error::peer_failed(peer, format_args!("cannot be reached over {netmod}: {texts}")),
        }
    }

    /// What a dial with no attempt left comes to. The peer `is_met` if it has been connected before.
    pub(super) fn outcome(&self, peer: Rank, netmod: &str, is_met: bool) -> Dialled {
        let is_refused = self.has_refusal && !self.has_silence;
        if is_met && self.has_rebuff {
            Dialled::Rebuffed(Error::peer_failed(peer, "has cut this rank off; its own error says why"))
        } else if is_met && (self.has_proof || (is_refused && !self.has_resets)) {
            Dialled::Gone(self.cause(peer, netmod, true))
        } else if !is_met && (is_refused || self.obstacle.is_some() || (self.has_resets && !self.has_silence)) {
            Dialled::Unreachable(self.cause(peer, netmod, false))
        } else {
            Dialled::Broken(self.cause(peer, netmod, false))
        }
    }
}

#[cfg(test)]
mod tests {
    use io::ErrorKind::{ConnectionRefused, NetworkUnreachable};

    use super::*;

    /// Each attempt is its error, and whether it went to the node at which the peer was met.
    fn outcome<const N: usize>(attempts: [(io::Error, bool); N]) -> Dialled {
        let mut failures = Failures::default();
        for (error, is_proven) in attempts {
            let has_left = error.kind() != NetworkUnreachable;
            failures.note("dial", "there", error, has_left, is_proven);
        }
        failures.outcome(Rank(1), "tcp", true)
    }

    #[test]
    fn only_its_own_node_can_say_that_a_peer_is_gone() {
        let (refused, unreachable) = (|| ConnectionRefused.into(), || NetworkUnreachable.into());
        assert!(matches!(outcome([(refused(), true), (unreachable(), false)]), Dialled::Gone(_)));
        assert!(matches!(outcome([(refused(), false), (unreachable(), true)]), Dialled::Broken(_)));
    }

    #[test]
    fn a_peer_that_turns_this_rank_away_is_not_gone() {
        assert!(matches!(outcome([(io::Error::other(Refusal::CutOff), true)]), Dialled::Rebuffed(_)));
    }
}
