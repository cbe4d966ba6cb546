//! The bytes of a meeting.
//!
//! Rank 0 opens with [`GREETING`] and a challenge, and the dialler answers with a [`Hello`]. Rank 0 replies with
//! [`REFUSAL`] or its own proof: it proves nothing to a stranger, who could use that to guess at the secret.
//! [`Message`]s follow.

use std::io::{self, BufWriter, Read, Write};

use nemra_base::{JobKey, Nonce, Proof, Rank, limits, nonce};

/// The last byte is the protocol's version.
pub(super) const GREETING: [u8; 8] = *b"nemra m1";
pub(super) const REFUSAL: Proof = [0; 32];

pub(super) const PURPOSE: &str = "for the values that the ranks have published";
const FIRST_READ: usize = 64 << 10;

const DIALLER: &str = "meeting dialler";
const HOST: &str = "meeting host";

/// Who a dialler is.
pub(super) struct Hello {
    pub(super) rank: Rank,
    pub(super) size: u32,
    nonce: Nonce,
}

impl Hello {
    pub(super) const LEN: usize = 4 + 4 + size_of::<Nonce>() + size_of::<Proof>();

    pub(super) fn new(rank: Rank, size: u32) -> Self {
        Self { rank, size, nonce: nonce() }
    }

    fn claim(&self) -> Vec<u8> {
        [&self.rank.0.to_le_bytes()[..], &self.size.to_le_bytes(), &self.nonce].concat()
    }

    pub(super) fn seal(&self, key: &JobKey, challenge: &Nonce) -> Vec<u8> {
        let claim = self.claim();
        [&claim[..], &key.prove(DIALLER, &[challenge, &claim])].concat()
    }

    /// Reads a hello, if it was sealed with this key for this challenge.
    pub(super) fn open(mut bytes: &[u8], key: &JobKey, challenge: &Nonce) -> Option<Self> {
        let rest = &mut bytes;
        let hello = Self { rank: Rank(pop_number(rest)?), size: pop_number(rest)?, nonce: pop(rest)? };
        key.verify(DIALLER, &[challenge, &hello.claim()], &pop(rest)?).then_some(hello)
    }

    /// Rank 0's proof in return.
    pub(super) fn welcome(&self, key: &JobKey, challenge: &Nonce) -> Proof {
        key.prove(HOST, &[challenge, &self.claim()])
    }

    pub(super) fn is_welcomed(&self, key: &JobKey, challenge: &Nonce, proof: &Proof) -> bool {
        key.verify(HOST, &[challenge, &self.claim()], proof)
    }
}

/// What members of the job say to each other: a kind, a length and a body.
pub(super) enum Message {
    /// One side of a barrier, with the values published since the last. The first says that all ranks have come.
    Entries(Vec<u8>),
    /// Why the job cannot go on.
    Failure(String),
}

impl Message {
    pub(super) fn send(&self, link: impl Write) -> io::Result<()> {
        let (kind, body) = match self {
            Self::Entries(entries) => (b'E', &entries[..]),
            Self::Failure(reason) => (b'F', reason.as_bytes()),
        };
        // A short message leaves in one write, and a long one is not copied.
        let mut link = BufWriter::new(link);
        [&[kind][..], &(body.len() as u64).to_le_bytes(), body].iter().try_for_each(|part| link.write_all(part))?;
        link.flush()
    }

    pub(super) fn receive(mut link: impl Read) -> io::Result<Self> {
        let mut head = [0; 9];
        link.read_exact(&mut head)?;
        let [kind, len @ ..] = head;
        let (len, mut body) = (u64::from_le_bytes(len), Vec::new());
        // The body grows as it arrives, so a wrong length allocates little.
        while (body.len() as u64) < len {
            let (start, more) = (body.len(), (len - body.len() as u64).min(body.len().max(FIRST_READ) as u64) as usize);
            limits::reserve(&mut body, more, PURPOSE)
                .map_err(|error| io::Error::new(io::ErrorKind::OutOfMemory, error))?;
            body.resize(start + more, 0);
            link.read_exact(&mut body[start..])?;
        }
        match kind {
            b'E' => Ok(Self::Entries(body)),
            b'F' => Ok(Self::Failure(String::from_utf8_lossy(&body).into_owned())),
            _ => Err(io::ErrorKind::InvalidData.into()),
        }
    }
}

pub(super) fn push_entry(entries: &mut Vec<u8>, rank: Rank, name: &str, value: &[u8]) {
    entries.extend(rank.0.to_le_bytes());
    for part in [name.as_bytes(), value] {
        entries.extend((part.len() as u32).to_le_bytes());
        entries.extend(part);
    }
}

pub(super) fn pop_entry<'a>(entries: &mut &'a [u8]) -> Option<(Rank, &'a str, &'a [u8])> {
    let rank = Rank(pop_number(entries)?);
    let mut part = || pop_number(entries).and_then(|len| entries.split_off(..len as usize));
    Some((rank, str::from_utf8(part()?).ok()?, part()?))
}

fn pop_number(bytes: &mut &[u8]) -> Option<u32> {
    pop(bytes).map(u32::from_le_bytes)
}

fn pop<const N: usize>(bytes: &mut &[u8]) -> Option<[u8; N]> {
    bytes.split_off(..N)?.try_into().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_hello_cannot_be_replayed_altered_or_reflected() {
        let (key, challenge, hello) = (JobKey::generate(), nonce(), Hello::new(Rank(1), 2));
        let sealed = hello.seal(&key, &challenge);
        assert_eq!(sealed.len(), Hello::LEN);
        assert!(Hello::open(&sealed, &key, &challenge).is_some());
        assert!(Hello::open(&sealed, &key, &nonce()).is_none());
        for index in 0..sealed.len() {
            let mut altered = sealed.clone();
            altered[index] ^= 1;
            assert!(Hello::open(&altered, &key, &challenge).is_none());
        }
        assert!(!hello.is_welcomed(&key, &challenge, sealed.last_chunk().unwrap()));
    }

    #[test]
    fn an_entry_that_is_cut_short_is_refused() {
        let mut entry = Vec::new();
        push_entry(&mut entry, Rank(7), "card", b"abc");
        assert_eq!(pop_entry(&mut &entry[..]), Some((Rank(7), "card", &b"abc"[..])));
        assert!((0..entry.len()).all(|len| pop_entry(&mut &entry[..len]).is_none()));
    }
}
