//! No hello opens without the key, and a meeting's messages and entries are exactly what their writers would have made.
#![no_main]

#[allow(dead_code)]
#[path = "../../../core/bootstrap/src/meeting/wire.rs"]
mod wire;

use nemra_base::JobKey;
use wire::{Hello, Message, pop_entry, push_entry};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    assert!(Hello::open(bytes, &JobKey::from_secret(b"unknown to the input"), &[1; 16]).is_none());

    let (mut rest, mut written) = (bytes, Vec::new());
    while let Some((rank, name, value)) = pop_entry(&mut rest) {
        push_entry(&mut written, rank, name, value);
    }
    assert!(bytes.starts_with(&written));

    let (mut rest, mut written) = (bytes, Vec::new());
    if let Ok(message) = Message::receive(&mut rest) {
        message.send(&mut written).unwrap();
        let is_mended = matches!(&message, Message::Failure(reason) if reason.contains(char::REPLACEMENT_CHARACTER));
        assert!(is_mended || [&written, rest].concat() == bytes);
    }
});
