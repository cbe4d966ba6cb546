//! Whatever two ranks send, the PMI server of `nemra run` neither panics nor blames a rank that does not exist.
#![no_main]

#[allow(dead_code)]
#[path = "../../../core/cli/src/run/pmi.rs"]
mod pmi;

use std::io::Write;
use std::os::unix::net::UnixStream;

// The ranks take turns at each zero byte.
libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let mut server = pmi::Server::new(2);
    let ranks = [(); 2].map(|()| {
        let (theirs, ours) = UnixStream::pair().unwrap();
        theirs.set_nonblocking(true).unwrap();
        server.add(theirs, 0);
        ours
    });
    for (turn, rank) in bytes.split(|byte| *byte == 0).zip((0..2).cycle()) {
        (&ranks[rank]).write_all(turn).unwrap();
        server.serve(rank);
        assert!(server.clients[rank].blames.is_none_or(|(peer, _)| peer < ranks.len()));
    }
    server.fail_barrier(0);
    assert!(!server.has_waiters());
});
