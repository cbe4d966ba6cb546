//! Work that needs a transport, and arises while one is being polled. The channel does it once the poll has returned.

use nemra_base::{Error, OpId, Rank, RawBuf};
use nemra_layout::Data;
use nemra_netmod::{Portion, Ticket};

use crate::transports::Via;
use crate::wire::ReadyToSend;

pub(crate) enum Deferred {
    /// Find a route to a peer, unless it has one by then.
    Dial(Rank),
    /// The same, for a peer that another rank has lost the way to.
    Doubt(Rank),
    Connected(Rank, Via),
    /// The network's dial has failed.
    Unreachable(Rank, Error),
    /// Every path of the network to a peer has been silent for too long.
    Silent(Rank, Error),
    /// Get the data of a rendezvous. `into` stays writable until `op` finishes.
    Fetch {
        peer: Rank,
        via: Via,
        ticket: Ticket,
        portion: Portion,
        into: RawBuf,
        op: OpId,
    },
    /// The same, if either side has gaps.
    Stream {
        peer: Rank,
        via: Via,
        rts: ReadyToSend,
        into: Data,
        op: OpId,
    },
    /// Active messages have arrived while a helper thread had the channel.
    Handle,
    /// Other ranks have reported deaths.
    Judge,
    /// A peer has been cut off. It is told so through its route, if it had one.
    Close(Rank, Option<Via>),
    /// A transport has finished something that a protocol listens to.
    Completions,
    /// The accesses to a peer's segments can take another step.
    Remote(Rank),
}
