//! The job's secret, and proofs of knowing it.

use std::fmt;

/// Random bytes that make one handshake's proofs useless in any other.
pub type Nonce = [u8; 16];

/// A keyed hash that only a member of the job can make.
pub type Proof = [u8; 32];

/// A fresh [`Nonce`].
pub fn nonce() -> Nonce {
    random()
}

fn random<const N: usize>() -> [u8; N] {
    let mut bytes = [0; N];
    getrandom::fill(&mut bytes).expect("the kernel gives random bytes");
    bytes
}

/// The secret that the ranks of one job share. It never prints.
#[derive(Clone)]
pub struct JobKey([u8; 32]);

impl JobKey {
    /// A key for a new job.
    pub fn generate() -> Self {
        Self(random())
    }

    /// The key that stands for a secret of any length.
    pub fn from_secret(secret: &[u8]) -> Self {
        Self(blake3::derive_key("nemra job key", secret))
    }

    /// Proves knowledge of the key over `parts`. A proof for one `purpose` is worthless for another.
    ///
    /// A proof reveals nothing of the key, so it also serves as a name that is unique to the job.
    pub fn prove(&self, purpose: &str, parts: &[&[u8]]) -> Proof {
        let mut hasher = blake3::Hasher::new_keyed(&self.0);
        for part in [purpose.as_bytes()].iter().chain(parts) {
            hasher.update(&(part.len() as u64).to_le_bytes()).update(part);
        }
        hasher.finalize().into()
    }

    /// Checks a proof, in constant time.
    pub fn verify(&self, purpose: &str, parts: &[&[u8]], proof: &Proof) -> bool {
        blake3::Hash::from(self.prove(purpose, parts)) == *proof
    }
}

impl fmt::Debug for JobKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("JobKey(..)")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_proof_holds_only_for_its_key_purpose_and_parts() {
        let key = JobKey::generate();
        let proof = key.prove("dial", &[b"ab", b"c"]);
        assert!(key.verify("dial", &[b"ab", b"c"], &proof));
        assert!(!key.verify("dial", &[b"a", b"bc"], &proof));
        assert!(!key.verify("accept", &[b"ab", b"c"], &proof));
        assert!(!JobKey::generate().verify("dial", &[b"ab", b"c"], &proof));
    }
}
