//! What two bonds tell each other, and how they count frames. Nothing here does I/O.
//!
//! The channel's frames travel unchanged. Each has a *position* in the stream to its peer, which both ends work out
//! from the last [`Note::Start`] on that connection. The bond's own frames, *notes*, have the handler
//! [`Header::RESERVED`]. Their word gives the kind, and their body is four words, of which those unused are zero.

use nemra_netmod::{Header, Ticket};

/// What keeping a frame costs beside its body, for the window.
const UPKEEP: usize = 32;

/// One end's name for a connection, unique among its connections to that peer on all rails.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stamp(pub u32);

impl Stamp {
    /// No connection has it.
    pub(crate) const NONE: Self = Self(0);

    pub(crate) fn next(self) -> Self {
        Self(self.0.wrapping_add(1).max(1))
    }
}

/// The offering end's name for an offer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct OfferId(pub u32);

/// A frame of the bond's own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Note {
    /// The first frame on each connection: what its sender calls that.
    Hello(Stamp),
    /// The position of the next frame of the stream on this connection.
    Start(u64),
    /// All before this position has arrived.
    Acknowledge(u64),
    /// Asks for an offer to be made on this connection too.
    Want(OfferId),
    /// Answers `Want` with the rail's ticket.
    Grant(OfferId, Ticket),
    /// Answers `Want` for an offer that is not open.
    Deny(OfferId),
    /// Data comes fastest over this rail, so frames should take it.
    Prefer,
    /// The connection that the receiver calls so has broken.
    Broken(Stamp),
    /// The last fetch of an offer is complete.
    Done(OfferId),
    /// Asks for an acknowledgement at once.
    Confirm,
}

const HELLO: u64 = 1;
const START: u64 = 2;
const ACKNOWLEDGE: u64 = 3;
const WANT: u64 = 4;
const GRANT: u64 = 5;
const DENY: u64 = 6;
const PREFER: u64 = 7;
const BROKEN: u64 = 8;
const DONE: u64 = 9;
const CONFIRM: u64 = 10;

/// The body of a note.
pub type Body = [u8; 32];

impl Note {
    /// Whether it is part of the stream, and so is replayed. The others are lost with their connection.
    pub(crate) fn is_in_stream(self) -> bool {
        matches!(self, Self::Broken(_) | Self::Done(_) | Self::Confirm)
    }

    /// The note as it travels.
    pub fn to_frame(self) -> (Header, Body) {
        let (word, first, [a, b, c, _]) = match self {
            Self::Hello(stamp) => (HELLO, stamp.0.into(), [0; 4]),
            Self::Start(position) => (START, position, [0; 4]),
            Self::Acknowledge(position) => (ACKNOWLEDGE, position, [0; 4]),
            Self::Want(offer) => (WANT, offer.0.into(), [0; 4]),
            Self::Grant(offer, ticket) => (GRANT, offer.0.into(), ticket),
            Self::Deny(offer) => (DENY, offer.0.into(), [0; 4]),
            Self::Prefer => (PREFER, 0, [0; 4]),
            Self::Broken(stamp) => (BROKEN, stamp.0.into(), [0; 4]),
            Self::Done(offer) => (DONE, offer.0.into(), [0; 4]),
            Self::Confirm => (CONFIRM, 0, [0; 4]),
        };
        (Header { handler: Header::RESERVED, word }, bytemuck::cast([first, a, b, c].map(u64::to_le)))
    }

    /// The note in a frame with the reserved handler, if it is one.
    pub fn parse(word: u64, body: &[u8]) -> Option<Self> {
        let [first, a, b, c] = bytemuck::try_pod_read_unaligned::<[u64; 4]>(body).ok()?.map(u64::from_le);
        let short = u32::try_from(first).ok();
        let stamp = short.map(Stamp).filter(|stamp| *stamp != Stamp::NONE);
        match (word, [a, b, c]) {
            (GRANT, _) => Some(Self::Grant(OfferId(short?), [a, b, c, 0])),
            (HELLO, [0, 0, 0]) => stamp.map(Self::Hello),
            (START, [0, 0, 0]) => Some(Self::Start(first)),
            (ACKNOWLEDGE, [0, 0, 0]) => Some(Self::Acknowledge(first)),
            (WANT, [0, 0, 0]) => Some(Self::Want(OfferId(short?))),
            (DENY, [0, 0, 0]) => Some(Self::Deny(OfferId(short?))),
            (PREFER, [0, 0, 0]) if first == 0 => Some(Self::Prefer),
            (BROKEN, [0, 0, 0]) => stamp.map(Self::Broken),
            (DONE, [0, 0, 0]) => Some(Self::Done(OfferId(short?))),
            (CONFIRM, [0, 0, 0]) if first == 0 => Some(Self::Confirm),
            _ => None,
        }
    }
}

/// A bond's ticket. It holds that of one rail, so that the first fetch needs no round trip.
#[derive(Clone, Copy)]
pub(crate) struct BondTicket {
    pub(crate) offer: OfferId,
    /// The connection on which `of_rail` is valid.
    pub(crate) stamp: Stamp,
    pub(crate) of_rail: Ticket,
}

impl From<BondTicket> for Ticket {
    fn from(BondTicket { offer, stamp, of_rail: [a, b, c, _] }: BondTicket) -> Self {
        [a, b, c, u64::from(stamp.0) << 32 | u64::from(offer.0)]
    }
}

impl From<Ticket> for BondTicket {
    fn from([a, b, c, last]: Ticket) -> Self {
        Self { offer: OfferId(last as u32), stamp: Stamp((last >> 32) as u32), of_rail: [a, b, c, 0] }
    }
}

/// How far a frame with a body of `len` bytes moves the position. Bytes count, since a rail may cut lent data anywhere.
#[inline]
pub(crate) fn span(len: usize) -> u64 {
    len.max(1) as u64
}

/// How much of the window such a frame takes.
#[inline]
pub(crate) fn weight(len: usize) -> usize {
    len + UPKEEP
}

/// Whether one position is later than another. They wrap.
#[inline]
pub(crate) fn is_after(position: u64, other: u64) -> bool {
    position.wrapping_sub(other).cast_signed() > 0
}

/// What a peer has done that no bond does.
pub(crate) struct Violation(pub(crate) &'static str);
