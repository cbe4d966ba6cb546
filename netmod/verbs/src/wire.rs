//! The messages on a reliable queue pair, and the ids of work requests.

use nemra_base::Rank;
use nemra_netmod::Header;
use nemra_verbs::Target;

/// A word, a kind, a handler, and the limit of the receiver's credit.
pub(crate) const HEAD: usize = 12;
/// The longest body: 8 KiB of payload, and room for the channel's prefix.
pub(crate) const BODY: usize = 8192 + 64;
/// The size of every send and receive buffer.
pub(crate) const SLOT: usize = (HEAD + BODY).next_multiple_of(64);

#[derive(Clone, Copy)]
pub(crate) struct Head {
    word: u64,
    kind: u8,
    handler: u8,
    limit: u16,
}

impl Head {
    #[inline]
    pub(crate) fn with_limit(self, limit: u16) -> Self {
        Self { limit, ..self }
    }

    #[inline]
    pub(crate) fn bytes(self) -> [u8; HEAD] {
        let mut bytes = [self.kind; HEAD];
        bytes[..8].copy_from_slice(&self.word.to_le_bytes());
        bytes[9] = self.handler;
        bytes[10..].copy_from_slice(&self.limit.to_le_bytes());
        bytes
    }
}

const FRAME: u8 = 1;
const DATA: u8 = 2;
const READY: u8 = 3;
const WANT: u8 = 4;
const PIECE: u8 = 5;
const PIECE_READ: u8 = 6;
const DONE: u8 = 7;
const GRANT: u8 = 8;
const CLOSE: u8 = 9;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Message<'a> {
    /// The channel's.
    Frame(Header, &'a [u8]),
    /// The next bytes of a fetch.
    Data {
        fetch: u32,
        bytes: &'a [u8],
    },
    Control(Control),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Control {
    /// The sender's queue pair is connected.
    Ready,
    /// Asks for a range of an offer whose memory is not registered.
    Want { offer: u32, fetch: u32, offset: u64, len: u64 },
    /// The next bytes of a fetch can be read here.
    Piece { fetch: u32, key: u32, address: u64, len: u64 },
    /// The oldest piece has been read.
    PieceRead,
    /// An offer has been fetched.
    Done { offer: u32 },
    /// Carries only its head's limit.
    Grant,
    /// The sender's last message on this connection.
    Close,
}

#[inline]
fn head(kind: u8, handler: u8, word: u64) -> Head {
    Head { word, kind, handler, limit: 0 }
}

#[inline]
pub(crate) fn frame_head(header: Header) -> Head {
    head(FRAME, header.handler, header.word)
}

pub(crate) fn data_head(fetch: u32) -> Head {
    head(DATA, 0, fetch.into())
}

impl Control {
    pub(crate) fn piece(fetch: u32, at: Target, len: usize) -> Self {
        Self::Piece { fetch, key: at.key, address: at.address, len: len as u64 }
    }

    pub(crate) fn encode(self) -> (Head, [u8; 16]) {
        let (kind, low, high, body) = match self {
            Self::Ready => (READY, 0, 0, [0, 0]),
            Self::Want { offer, fetch, offset, len } => (WANT, fetch, offer, [offset, len]),
            Self::Piece { fetch, key, address, len } => (PIECE, fetch, key, [address, len]),
            Self::PieceRead => (PIECE_READ, 0, 0, [0, 0]),
            Self::Done { offer } => (DONE, offer, 0, [0, 0]),
            Self::Grant => (GRANT, 0, 0, [0, 0]),
            Self::Close => (CLOSE, 0, 0, [0, 0]),
        };
        (head(kind, 0, u64::from(high) << 32 | u64::from(low)), bytemuck::cast(body.map(u64::to_le)))
    }
}

impl<'a> Message<'a> {
    /// The message, and the limit in its head.
    #[inline]
    pub(crate) fn parse(bytes: &'a [u8]) -> Option<(u16, Self)> {
        let (&[word @ .., kind, handler, low, high], body) =
            bytes.split_first_chunk::<HEAD>().filter(|it| it.1.len() <= BODY)?;
        Some((u16::from_le_bytes([low, high]), Self::of(kind, handler, u64::from_le_bytes(word), body)?))
    }

    #[inline]
    pub(crate) fn takes_credit(&self) -> bool {
        !matches!(self, Self::Control(Control::Grant | Control::Close))
    }

    #[inline]
    fn of(kind: u8, handler: u8, word: u64, body: &'a [u8]) -> Option<Self> {
        if kind == FRAME {
            return Some(Self::Frame(Header { handler, word }, body));
        }
        let (low, high) = (word as u32, (word >> 32) as u32);
        if kind == DATA {
            return Some(Self::Data { fetch: low, bytes: body });
        }
        let [address, len] = bytemuck::try_pod_read_unaligned::<[u64; 2]>(body).ok()?.map(u64::from_le);
        Some(Self::Control(match kind {
            READY => Control::Ready,
            WANT => Control::Want { offer: high, fetch: low, offset: address, len },
            PIECE => Control::Piece { fetch: low, key: high, address, len },
            PIECE_READ => Control::PieceRead,
            DONE => Control::Done { offer: low },
            GRANT => Control::Grant,
            CLOSE => Control::Close,
            _ => return None,
        }))
    }
}

/// What a work request was for. Of a failed one, little but its id is known.
#[derive(Clone, Copy)]
pub(crate) enum Work {
    /// A receive into this slot of the inbox.
    Receive(u32),
    /// A request of a peer's send queue.
    Request { peer: Rank, serial: u8, sequence: u16 },
    /// A receive into this slot of the greeter.
    GreetingIn(u32),
    /// The greeter's oldest send.
    GreetingOut,
}

impl Work {
    #[inline]
    pub(crate) fn id(self) -> u64 {
        let (kind, serial, sequence, index): (u64, u8, u16, u32) = match self {
            Self::Receive(slot) => (0, 0, 0, slot),
            Self::Request { peer, serial, sequence } => (1, serial, sequence, peer.0),
            Self::GreetingIn(slot) => (2, 0, 0, slot),
            Self::GreetingOut => (3, 0, 0, 0),
        };
        Self::numbered(kind << 56 | u64::from(serial) << 48 | u64::from(index), sequence)
    }

    /// Puts `sequence` into an id whose sequence number is zero.
    #[inline]
    pub(crate) fn numbered(id: u64, sequence: u16) -> u64 {
        id | u64::from(sequence) << 32
    }

    #[inline]
    pub(crate) fn of(id: u64) -> Self {
        match id >> 56 {
            0 => Self::Receive(id as u32),
            1 => Self::Request { peer: Rank(id as u32), serial: (id >> 48) as u8, sequence: (id >> 32) as u16 },
            2 => Self::GreetingIn(id as u32),
            _ => Self::GreetingOut,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn controls_parse_only_when_whole() {
        for control in [
            Control::Ready,
            Control::Want { offer: 1, fetch: u32::MAX, offset: 3, len: 1 << 40 },
            Control::Piece { fetch: 2, key: u32::MAX, address: 1 << 47, len: 5 },
            Control::PieceRead,
            Control::Done { offer: 3 },
            Control::Grant,
            Control::Close,
        ] {
            let (head, body) = control.encode();
            let bytes = [&head.with_limit(258).bytes()[..], &body].concat();
            assert_eq!(Message::parse(&bytes), Some((258, Message::Control(control))));
            assert!((0..bytes.len()).all(|len| Message::parse(&bytes[..len]).is_none()));
        }
    }

    #[test]
    fn unknown_kinds_and_overlong_frames_do_not_parse() {
        assert_eq!(Message::parse(&[0xff; HEAD + 16]), None);
        assert!(Message::parse(&[FRAME; HEAD + BODY]).is_some());
        assert_eq!(Message::parse(&[FRAME; HEAD + BODY + 1]), None);
    }
}
