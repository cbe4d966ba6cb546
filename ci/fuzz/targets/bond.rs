//! A bond's card or note that parses is exactly what its writer would have made.
#![no_main]

use nemra_netmod_bond::card;
use nemra_netmod_bond::wire::Note;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    if let Some(entries) = card::parse(bytes) {
        assert_eq!(card::to_bytes(&entries), bytes);
    }
    if let Some((&word, body)) = bytes.split_first()
        && let Some(note) = Note::parse(word.into(), body)
    {
        let (header, written) = note.to_frame();
        assert_eq!((header.word, &written[..]), (word.into(), body));
    }
});
