//! A TCP card that parses says the same when it is written and read again.
#![no_main]

use nemra_netmod_tcp::Card;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    if let Some(card) = Card::parse(bytes) {
        assert_eq!(Card::parse(&card.to_bytes()), Some(card));
    }
});
