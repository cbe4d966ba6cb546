//! Nobody without the key gets through either side of a socket's handshake.
#![no_main]

use nemra_netmod::{JobKey, Rank};
use nemra_netmod_socket::handshake::{HELLO, Transcript};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let key = JobKey::from_secret(b"unknown to the input");
    let (hello, response) = bytes.split_at(HELLO.min(bytes.len()));
    if let Some((acceptor, _)) = Transcript::challenge(&key, Rank(1), [2; 16], hello) {
        assert!(!acceptor.admits(&key, response));
    }
    assert!(Transcript::hello(Rank(0), Rank(1), [1; 16]).0.respond(&key, bytes).is_none());
});
