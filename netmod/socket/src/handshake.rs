//! How the two ends of a connection prove that they are ranks of one job. Nothing here does I/O.
//!
//! | From | Message | Contents |
//! |---|---|---|
//! | dialler | hello | magic, its rank, its last connection to the acceptor, a nonce |
//! | acceptor | challenge | magic, a nonce, a proof |
//! | dialler | response | a proof |
//! | acceptor | verdict | one byte |
//!
//! Each proof covers its side's role, both ranks, that connection and both nonces. The acceptor always proves its own rank, so a
//! dialler that has reached the wrong listener finds out, and does not mistake it for a reset.

use nemra_base::{JobKey, Nonce, Proof, Rank};

// The last byte is the version of the wire format.
const HELLO_MAGIC: &[u8; 8] = b"nemra->\x02";
const CHALLENGE_MAGIC: &[u8; 8] = b"nemra<-\x02";

/// The length of a hello.
pub const HELLO: usize = 8 + 4 + 8 + size_of::<Nonce>();
/// The length of a challenge, which is the longest message.
pub const CHALLENGE: usize = 8 + size_of::<Nonce>() + size_of::<Proof>();
/// The length of a response.
pub const RESPONSE: usize = size_of::<Proof>();

/// What an acceptor tells a dialler that has proved itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// Records follow.
    Welcome = 1,
    /// The acceptor has lost or closed this rank, for good.
    CutOff = 2,
    /// The acceptor has no descriptor to spare.
    Full = 3,
}

impl Verdict {
    /// The verdict that `byte` stands for.
    pub fn parse(byte: u8) -> Option<Self> {
        [Self::Welcome, Self::CutOff, Self::Full].into_iter().find(|verdict| *verdict as u8 == byte)
    }
}

/// Whether `bytes` can be the start of a hello.
pub fn begins_hello(bytes: &[u8]) -> bool {
    bytes.iter().zip(HELLO_MAGIC).all(|(got, wanted)| got == wanted)
}

/// Whether `bytes` can be the start of a challenge.
pub fn begins_challenge(bytes: &[u8]) -> bool {
    bytes.iter().zip(CHALLENGE_MAGIC).all(|(got, wanted)| got == wanted)
}

/// What both ends call a connection, so that a dial can say which one has broken.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ConnectionId([u8; 8]);

impl ConnectionId {
    /// Stands for no connection.
    pub const NONE: Self = Self([0; 8]);
}

/// What the proofs of one handshake cover.
#[derive(Clone, Copy, Debug)]
pub struct Transcript {
    /// The rank that the dialler claims to be.
    pub dialler: Rank,
    acceptor: Rank,
    /// The last connection that the dialler has had to the acceptor.
    pub former: ConnectionId,
    dialler_nonce: Nonce,
    acceptor_nonce: Nonce,
}

impl Transcript {
    /// Starts as the dialler. Returns the hello to send.
    pub fn hello(dialler: Rank, acceptor: Rank, former: ConnectionId, nonce: Nonce) -> (Self, Vec<u8>) {
        let transcript = Self { dialler, acceptor, former, dialler_nonce: nonce, acceptor_nonce: Nonce::default() };
        (transcript, [&HELLO_MAGIC[..], &dialler.0.to_le_bytes(), &former.0, &nonce].concat())
    }

    /// Starts as the acceptor, if `hello` is one. Returns the challenge to send.
    pub fn challenge(key: &JobKey, acceptor: Rank, nonce: Nonce, hello: &[u8]) -> Option<(Self, Vec<u8>)> {
        let (dialler, rest) = hello.strip_prefix(HELLO_MAGIC)?.split_first_chunk()?;
        let (former, dialler_nonce) = rest.split_first_chunk()?;
        let (dialler, former) = (Rank(u32::from_le_bytes(*dialler)), ConnectionId(*former));
        let transcript =
            Self { dialler, acceptor, former, dialler_nonce: dialler_nonce.try_into().ok()?, acceptor_nonce: nonce };
        let proof = key.prove("socket accept", &[&transcript.bytes()]);
        Some((transcript, [&CHALLENGE_MAGIC[..], &nonce, &proof].concat()))
    }

    /// The response to send, if `challenge` proves the rank that was dialled.
    pub fn respond(mut self, key: &JobKey, challenge: &[u8]) -> Option<Proof> {
        let (nonce, proof) = challenge.strip_prefix(CHALLENGE_MAGIC)?.split_first_chunk()?;
        self.acceptor_nonce = *nonce;
        let bytes = self.bytes();
        key.verify("socket accept", &[&bytes], proof.try_into().ok()?).then(|| key.prove("socket dial", &[&bytes]))
    }

    /// Whether `response` proves the dialler's claim.
    pub fn admits(&self, key: &JobKey, response: &[u8]) -> bool {
        response.try_into().is_ok_and(|proof| key.verify("socket dial", &[&self.bytes()], proof))
    }

    /// The name of the connection that this handshake makes.
    pub fn connection(&self) -> ConnectionId {
        ConnectionId(*self.dialler_nonce.first_chunk().expect("a nonce is longer"))
    }

    fn bytes(&self) -> Vec<u8> {
        let [dialler, acceptor] = [self.dialler, self.acceptor].map(|rank| rank.0.to_le_bytes());
        [&dialler[..], &acceptor, &self.former.0, &self.dialler_nonce, &self.acceptor_nonce].concat()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Runs a handshake from rank 0 to rank 1, with one bit flipped in all that is sent, counted from the hello on.
    fn succeeds(keys: [&JobKey; 2], listener: Rank, mut flipped: usize) -> bool {
        let mut carry = |mut message: Vec<u8>| {
            if let Some(byte) = message.get_mut(flipped / 8) {
                *byte ^= 1 << (flipped % 8);
            }
            flipped = flipped.wrapping_sub(8 * message.len());
            message
        };
        let (dialler, hello) = Transcript::hello(Rank(0), Rank(1), ConnectionId::NONE, [1; 16]);
        Transcript::challenge(keys[1], listener, [2; 16], &carry(hello)).is_some_and(|(acceptor, challenge)| {
            let response = dialler.respond(keys[0], &carry(challenge));
            response.is_some_and(|response| acceptor.admits(keys[1], &carry(response.to_vec())))
        })
    }

    #[test]
    fn only_the_right_key_the_right_rank_and_intact_messages_succeed() {
        let (key, bits) = (JobKey::generate(), 8 * (HELLO + CHALLENGE + RESPONSE));
        assert!(succeeds([&key, &key], Rank(1), bits));
        assert!(!succeeds([&key, &key], Rank(2), bits));
        assert!(!succeeds([&key, &JobKey::generate()], Rank(1), bits));
        assert!((0..bits).all(|bit| !succeeds([&key, &key], Rank(1), bit)));
    }

    #[test]
    fn the_acceptors_own_proof_is_no_response() {
        let key = JobKey::generate();
        let (_, hello) = Transcript::hello(Rank(0), Rank(1), ConnectionId::NONE, [1; 16]);
        let (acceptor, challenge) = Transcript::challenge(&key, Rank(1), [2; 16], &hello).unwrap();
        assert!(!acceptor.admits(&key, &challenge[CHALLENGE - RESPONSE..]));
    }
}
