//! Why a frame could not be acted on. Its sender is cut off, since dropping only the frame would lose it in silence.

use nemra_base::{Error, Rank};

#[derive(Debug)]
pub(crate) enum Rejection {
    /// The frame breaks the protocol in this way.
    Malformed(&'static str),
    /// This rank cannot hold the message.
    NoMemory(Error),
    /// The sender has passed this limit, and this is the remedy.
    OverLimit(String),
}

impl Rejection {
    /// The failure of `peer`, whose frame for `handler` has been rejected by `rank`.
    #[cold]
    pub(crate) fn into_failure(self, rank: Rank, peer: Rank, handler: u8) -> Error {
        let what = match self {
            Self::Malformed(how) => format!("was cut off: it sent a malformed frame for handler {handler}: {how}"),
            Self::NoMemory(cause) => format!("was cut off by {rank}: {cause}"),
            Self::OverLimit(limit) => format!("was cut off: {limit}"),
        };
        Error::peer_failed(peer, what)
    }
}
