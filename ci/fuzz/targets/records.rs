//! A socket's record is exactly what its writer would have made, and no part of it parses as anything.
#![no_main]

use nemra_netmod_socket::wire::{Parsed, Record, chunk_head, fetch, frame_head, goodbye, lent_head, parse};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let mut rest = bytes;
    while let Parsed::Whole(record, len) = parse(rest) {
        let written = match record {
            Record::Frame { header, body, acknowledge } => {
                [&frame_head(header, body.len(), acknowledge), body].concat()
            }
            Record::Lent(header, len) => lent_head(header, len).to_vec(),
            Record::Fetch { offer, portion, len } => fetch(offer, portion, len).to_vec(),
            Record::Chunk(len) => chunk_head(len).to_vec(),
            Record::Goodbye => goodbye().to_vec(),
        };
        assert_eq!(written, rest[..len]);
        assert_eq!(parse(&rest[..len - 1]), Parsed::Lacks(1));
        rest = &rest[len..];
    }
});
