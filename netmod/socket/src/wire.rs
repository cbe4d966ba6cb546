//! The records that follow the handshake. Nothing here does I/O.
//!
//! | Bytes | Frame | Fetch | Chunk | Lent |
//! |---|---|---|---|---|
//! | 0 | 1 | 2 | 3 | 4 |
//! | 1 | handler | 1 if it ends the offer, else 0 | 0 | handler |
//! | 2..4 | 1 if an acknowledgement is wanted, else 0 | 0 | 0 | 0 |
//! | 4..8 | length of the body | 16 | length of the data | length of the data |
//! | 8..16 | word | offer | 0 | word |
//! | then | body | offset and length wanted | data | data |
//!
//! Numbers are little-endian. Fetches are answered in order, so a chunk belongs to the oldest unfinished one. A goodbye
//! is a head of zeroes but for a 5 in its first byte. *Lent* data is that of a zero-copy send.

use nemra_netmod::{Header, Portion};

/// The length of the part that all records have.
pub const HEAD: usize = 16;
/// The longest frame body. With its head and an acknowledgement it fits the largest packet, of about 65,160 bytes.
pub const LONGEST_FRAME: usize = 65_024;
/// The length of the body of a fetch.
const RANGE: usize = 16;

const FRAME: u32 = 1;
const FETCH: u32 = 2;
const CHUNK: u32 = 3;
const LENT: u32 = 4;
const GOODBYE: u32 = 5;
const HANDLER: u32 = 0xff00;
const ENDS_OFFER: u32 = 1 << 8;
const ACKNOWLEDGE: u32 = 1 << 16;

/// One unit of the stream.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Record<'a> {
    /// A frame of the channel.
    Frame {
        /// Its header.
        header: Header,
        /// Its body.
        body: &'a [u8],
        /// The sender's kernel may hold later frames back until this one is acknowledged.
        acknowledge: bool,
    },
    /// A request for a range of an offer.
    Fetch {
        /// The first word of the offer's ticket.
        offer: u64,
        /// Where it begins.
        portion: Portion,
        /// How many bytes are wanted.
        len: u64,
    },
    /// This many bytes of fetched data follow. They are no part of the record, so that they can land elsewhere.
    Chunk(usize),
    /// Likewise, this many bytes of a zero-copy send follow. They are delivered as frames with this header.
    Lent(Header, usize),
    /// The sender closes the connection for good. One that ends without this may be made again.
    Goodbye,
}

/// What some bytes begin with.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Parsed<'a> {
    /// A record, and how many bytes it takes.
    Whole(Record<'a>, usize),
    /// The start of a record that lacks at least this many bytes.
    Lacks(usize),
    /// Something that no rank sends.
    Malformed,
}

/// Reads the record at the start of `bytes`.
#[inline]
pub fn parse(bytes: &[u8]) -> Parsed<'_> {
    let Some((head, rest)) = bytes.split_first_chunk::<HEAD>() else { return Parsed::Lacks(HEAD - bytes.len()) };
    let head = u128::from_le_bytes(*head);
    let (kind, len, word) = (head as u32, (head >> 32) as u32 as usize, (head >> 64) as u64);
    let (header, acknowledge) = (Header { handler: (kind >> 8) as u8, word }, kind & ACKNOWLEDGE != 0);
    if kind & !(HANDLER | ACKNOWLEDGE) == FRAME && len <= LONGEST_FRAME {
        match rest.get(..len) {
            Some(body) => Parsed::Whole(Record::Frame { header, body, acknowledge }, HEAD + len),
            None => Parsed::Lacks(len - rest.len()),
        }
    } else if kind & !ENDS_OFFER == FETCH && len == RANGE {
        let Some(range) = rest.first_chunk().copied().map(u128::from_le_bytes) else {
            return Parsed::Lacks(RANGE - rest.len());
        };
        let portion = Portion { offset: range as usize, is_last: kind & ENDS_OFFER != 0 };
        Parsed::Whole(Record::Fetch { offer: word, portion, len: (range >> 64) as u64 }, HEAD + RANGE)
    } else if kind == CHUNK && word == 0 {
        Parsed::Whole(Record::Chunk(len), HEAD)
    } else if kind & !HANDLER == LENT {
        Parsed::Whole(Record::Lent(header, len), HEAD)
    } else if head == GOODBYE.into() {
        Parsed::Whole(Record::Goodbye, HEAD)
    } else {
        Parsed::Malformed
    }
}

/// What precedes a frame's body of `len` bytes.
#[inline]
pub fn frame_head(header: Header, len: usize, acknowledge: bool) -> [u8; HEAD] {
    head(FRAME | u32::from(header.handler) << 8 | if acknowledge { ACKNOWLEDGE } else { 0 }, len, header.word)
}

/// What precedes `len` bytes of lent data.
pub fn lent_head(header: Header, len: usize) -> [u8; HEAD] {
    head(LENT | u32::from(header.handler) << 8, len, header.word)
}

/// What precedes `len` bytes of fetched data.
pub fn chunk_head(len: usize) -> [u8; HEAD] {
    head(CHUNK, len, 0)
}

/// A whole [`Record::Goodbye`].
pub fn goodbye() -> [u8; HEAD] {
    head(GOODBYE, 0, 0)
}

/// A whole [`Record::Fetch`].
pub fn fetch(offer: u64, portion: Portion, len: u64) -> [u8; HEAD + RANGE] {
    let mut record = [0; _];
    record[..HEAD].copy_from_slice(&head(FETCH | if portion.is_last { ENDS_OFFER } else { 0 }, RANGE, offer));
    record[HEAD..].copy_from_slice(&(portion.offset as u128 | u128::from(len) << 64).to_le_bytes());
    record
}

#[inline]
fn head(kind: u32, len: usize, word: u64) -> [u8; HEAD] {
    (u128::from(kind) | u128::from(len as u32) << 32 | u128::from(word) << 64).to_le_bytes()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_record_parses_only_once_it_is_whole() {
        let header = Header { handler: 255, word: u64::MAX - 1 };
        let cases = [
            (
                [&frame_head(header, 3, true)[..], b"abc"].concat(),
                Record::Frame { header, body: b"abc", acknowledge: true },
            ),
            (lent_head(header, 1 << 20).to_vec(), Record::Lent(header, 1 << 20)),
            (
                fetch(7, Portion::LAST, 1 << 40).to_vec(),
                Record::Fetch { offer: 7, portion: Portion::LAST, len: 1 << 40 },
            ),
            (
                fetch(7, Portion::at(1 << 41), 0).to_vec(),
                Record::Fetch { offer: 7, portion: Portion::at(1 << 41), len: 0 },
            ),
            (chunk_head(1 << 20).to_vec(), Record::Chunk(1 << 20)),
            (goodbye().to_vec(), Record::Goodbye),
        ];
        for (bytes, record) in cases {
            assert_eq!(parse(&bytes), Parsed::Whole(record, bytes.len()));
            for cut in 0..bytes.len() {
                assert!(matches!(parse(&bytes[..cut]), Parsed::Lacks(more) if more > 0 && cut + more <= bytes.len()));
            }
        }
    }

    #[test]
    fn an_overlong_frame_or_an_unknown_kind_is_malformed() {
        assert_eq!(parse(&head(FRAME, LONGEST_FRAME + 1, 0)), Parsed::Malformed);
        assert_eq!(parse(&head(FETCH, 9, 0)), Parsed::Malformed);
        assert_eq!(parse(&[0; HEAD]), Parsed::Malformed);
    }

    #[test]
    fn no_bytes_make_the_parser_reach_past_them_or_ask_for_more_than_a_frame() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..100_000 {
            let bytes: Vec<u8> = (0..random.usize(..40)).map(|_| random.u8(..4) * random.u8(..2)).collect();
            match parse(&bytes) {
                Parsed::Whole(_, len) => assert!((HEAD..=bytes.len()).contains(&len)),
                Parsed::Lacks(more) => assert!(bytes.len() + more <= HEAD + LONGEST_FRAME),
                Parsed::Malformed => assert!(bytes.len() >= HEAD),
            }
        }
    }
}
