//! Work that needs a transport, and arises while one is being polled. The channel does it once the poll has returned.

use nemra_base::{Error, OpId, Rank, RawBuf};
use nemra_netmod::Ticket;

use crate::transports::Via;

pub(crate) enum Deferred {
    /// Find a route to a peer, unless it has one by then.
    Dial(Rank),
    Connected(Rank, Via),
    Unreachable(Rank, Via, Error),
    /// Get the data of a rendezvous. `into` stays writable until `op` finishes.
    Fetch {
        peer: Rank,
        via: Via,
        ticket: Ticket,
        into: RawBuf,
        op: OpId,
    },
    /// Active messages have arrived while a helper thread had the channel.
    Handle,
    /// Other ranks have reported deaths.
    Judge,
    /// A peer has been cut off. It is told so through its route, if it had one.
    Close(Rank, Option<Via>),
    /// The adapter has finished some accesses to segments.
    AdapterFinished,
    /// The accesses to a peer's segments can take another step.
    Remote(Rank),
}
