//! The library's own handlers, and the fields that their frames carry.

use std::ops::RangeInclusive;

use bytemuck::{Pod, Zeroable};
use nemra_base::Rank;
use nemra_netmod::Ticket;

use crate::rejection::Rejection;

/// The handler tags that are free for users. The rest belong to the library.
pub const USER_HANDLERS: RangeInclusive<u8> = 0..=223;

/// A tagged message. The word is its context and tag.
pub(crate) const EAGER: u8 = 224;
/// Begins a rendezvous: a tagged message whose data stays with the sender. The body is a [`ReadyToSend`].
pub(crate) const RTS: u8 = 225;
/// The first frame of a body that needs several. It starts with a [`Begin`].
pub(crate) const BEGIN: u8 = 226;
/// The rest of that body. Nothing else comes between.
pub(crate) const MORE: u8 = 227;
/// The word is a [`Throttle`]: which messages the sender of this frame wants only by rendezvous from now on.
pub(crate) const THROTTLE: u8 = 228;
/// The rank in the word's low half has died, as the one in its high half saw. The body says how. If that rank is
/// the receiver, it is being cut off.
pub(crate) const DEATH: u8 = 229;
/// The sender has begun to shut down, and sends no more tagged messages.
pub(crate) const LEAVING: u8 = 230;
/// The sender and all live ranks below it have begun to shut down, and their sends are complete.
pub(crate) const TOKEN: u8 = 231;
/// That is true of all live ranks, and this is the sender's last frame.
pub(crate) const BYE: u8 = 232;
/// A piece of an access to a segment, or of its reply. The word is the piece's position.
pub(crate) const REMOTE: u8 = 233;
/// A tagged message whose data follows a signature.
pub(crate) const SIGNED: u8 = 234;
/// The sender asks to take back the RTS that has the word as its `send`.
pub(crate) const RECALL: u8 = 235;
/// No receive had matched it, and none will. The body is the [`ReadyToSend`].
pub(crate) const RECALLED: u8 = 236;
/// The sender has marked that send as cancelled, so an empty fetch may now end it. The body is the [`ReadyToSend`].
pub(crate) const RELEASE: u8 = 237;
/// A [`Query`](crate::Query). The word is its context and tag.
pub(crate) const QUERY: u8 = 238;
/// A receive has matched an RTS, and wants its data sent. The body is a [`Clear`].
pub(crate) const CLEAR: u8 = 239;
/// The next bytes for the receive that the word names.
pub(crate) const PIECE: u8 = 240;
/// Likewise, but they are to be fetched. The body is an [`OfferedBlock`].
pub(crate) const BLOCK: u8 = 241;
/// About the right to update a segment through the adapter.
pub(crate) const PERMIT: u8 = 242;
/// The context in the word's high half is revoked, in the group whose first member is in its low half.
pub(crate) const REVOKE: u8 = 243;
/// A step of an agreement. The word is its context and its number there.
pub(crate) const AGREE: u8 = 244;
/// The sender has set up a partitioned send with the word's context and tag. The body says how its data will come.
pub(crate) const PARTITIONS: u8 = 245;
/// The rank in the word's high half has no way to the one in its low half.
pub(crate) const PATH: u8 = 246;

/// What a message costs its receiver beside its data, for the budget of unexpected messages.
pub(crate) const ENVELOPE_BYTES: usize = 128;

/// Announces data that stays with its sender. It fits a slot of shared memory.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct ReadyToSend {
    len: u64,
    ticket: Ticket,
    /// The sender's operation.
    pub(crate) send: u32,
    pub(crate) signature: u32,
}

impl ReadyToSend {
    /// A bit of `len`: the data has gaps, and so has not been offered to the transport.
    const NO_TICKET: u64 = 1 << 63;

    pub(crate) fn new(len: usize, ticket: Option<Ticket>, send: u32, signature: u32) -> Self {
        let len = len as u64 | if ticket.is_none() { Self::NO_TICKET } else { 0 };
        Self { len, ticket: ticket.unwrap_or_default(), send, signature }
    }

    pub(crate) fn len(&self) -> usize {
        (self.len & !Self::NO_TICKET) as usize
    }

    pub(crate) fn ticket(&self) -> Option<Ticket> {
        (self.len & Self::NO_TICKET == 0).then_some(self.ticket)
    }
}

/// Asks for the first `len` bytes of a send, which may be none.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Clear {
    pub(crate) len: u64,
    /// The word of the frames that answer.
    pub(crate) receive: u64,
    pub(crate) send: u32,
    /// Not zero if the receive's blocks are long enough to fetch.
    pub(crate) takes_offers: u32,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct OfferedBlock {
    pub(crate) len: u64,
    pub(crate) ticket: Ticket,
}

/// How short of memory a receiver is.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Throttle {
    Off,
    /// Only the program's tiny messages may come with their data, since it counts on those never waiting for a receive.
    /// A collective may always wait, and a member that only sends would otherwise run ahead by millions of calls.
    AllButTiny,
    /// So many messages wait that the sender would otherwise soon be cut off. Empty ones are signals, and still pass.
    AllButEmpty,
}

impl Throttle {
    /// The data of such a message takes about as much memory as its RTS would.
    const TINY: usize = 256;

    pub(crate) fn from_word(word: u64) -> Result<Self, Rejection> {
        let found =
            [Self::Off, Self::AllButTiny, Self::AllButEmpty].into_iter().find(|&throttle| throttle as u64 == word);
        found.ok_or(Rejection::Malformed("an unknown throttle"))
    }

    pub(crate) fn holds_back(self, handler: u8, len: usize) -> bool {
        match self {
            Self::Off => false,
            Self::AllButTiny if handler != SIGNED => len > Self::TINY,
            Self::AllButTiny | Self::AllButEmpty => len != 0,
        }
    }
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Begin {
    /// The length of the whole body.
    pub(crate) len: u64,
    /// The handler that it is for.
    pub(crate) handler: u64,
}

/// The word of a frame that names two ranks.
pub(crate) fn pair_word(high: Rank, low: Rank) -> u64 {
    u64::from(high.0) << 32 | u64::from(low.0)
}

/// The reverse of `pair_word`, for two different ranks of a job of `size`.
pub(crate) fn parse_pair(word: u64, size: u32) -> Result<(Rank, Rank), Rejection> {
    let (high, low) = (Rank((word >> 32) as u32), Rank(word as u32));
    if high == low || high.max(low).0 >= size {
        return Err(Rejection::Malformed("it does not name two ranks of the job"));
    }
    Ok((high, low))
}

/// Takes a `T` off the front of `body`.
#[inline]
pub(crate) fn split<T: Pod>(body: &[u8]) -> Result<(T, &[u8]), Rejection> {
    let (front, rest) =
        body.split_at_checked(size_of::<T>()).ok_or(Rejection::Malformed("its fields are cut short"))?;
    Ok((bytemuck::pod_read_unaligned(front), rest))
}

/// A frame's protocol fields, kept without an allocation.
#[derive(Clone, Copy)]
pub(crate) struct Prefix {
    bytes: [u8; 95],
    len: u8,
}

impl Prefix {
    pub(crate) const NONE: Self = Self { bytes: [0; _], len: 0 };

    pub(crate) fn of<T: Pod>(fields: &T) -> Self {
        Self::NONE.and(bytemuck::bytes_of(fields))
    }

    pub(crate) fn and(mut self, more: &[u8]) -> Self {
        self.bytes[self.len.into()..][..more.len()].copy_from_slice(more);
        self.len += more.len() as u8;
        self
    }

    pub(crate) fn bytes(&self) -> &[u8] {
        &self.bytes[..self.len.into()]
    }
}
